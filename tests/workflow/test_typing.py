"""In a user's program no `Any` leaks from a typed call, and a wrong argument is an error."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("typed_program.py").read_text()
LINES = SOURCE.splitlines()
BLOCKING_FROM = LINES.index("def blocking_main() -> None:")


@pytest.fixture(scope="module")
def report(tmp_path_factory, pytestconfig):
    folder = tmp_path_factory.mktemp("typing")
    (folder / "program.py").write_text(SOURCE)
    # What `make lint` has learnt of Outlast and its dependencies. mypy checks that it still holds.
    if (cache := pytestconfig.rootpath / ".mypy_cache").is_dir():
        shutil.copytree(cache, folder / cache.name)
    command = [sys.executable, "-m", "mypy", "--strict", "--config-file=", "program.py"]
    process = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return process.stdout + process.stderr


@pytest.mark.parametrize(
    "numbers",
    [range(1, BLOCKING_FROM), range(BLOCKING_FROM, len(LINES) + 1)],
    ids=["workflows and Engine", "SyncEngine"],
)
def test_mypy_strict_infers_every_type_and_reports_exactly_the_wrong_lines(report, numbers):
    reported = [LINES[n - 1] for n in numbers if re.search(rf"program\.py:{n}: error", report)]
    assert reported == [LINES[n - 1] for n in numbers if LINES[n - 1].endswith("# wrong")], report
