"""Where the services are required, no test may be skipped."""

import os
import subprocess
import sys

import pytest

SUITES = {
    "a test": "import pytest\ndef test_it(): pytest.skip('no time')",
    "a module": "import pytest\npytest.skip('no time', allow_module_level=True)",
}


@pytest.mark.parametrize("suite", SUITES.values(), ids=SUITES)
def test_a_skip_fails_the_run(suite, tmp_path, pytestconfig):
    (tmp_path / "test_skipping.py").write_text(suite)
    (tmp_path / "test_passing.py").write_text("def test_it(): pass")
    settings = {
        "PYTHONPATH": str(pytestconfig.rootpath),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "OUTLAST_TEST_REQUIRE_SERVICES": "1",
    }
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.support.skips"],
        cwd=tmp_path,
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
    )
    assert ran.returncode == pytest.ExitCode.TESTS_FAILED, ran.stdout + ran.stderr
    assert "no time, so 1 test did not run" in ran.stdout
