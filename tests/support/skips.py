"""Makes skips loud. If OUTLAST_TEST_REQUIRE_SERVICES is set, any skip fails the run.

So a test that does not apply is left out when the tests are collected.
"""

import os
from collections import Counter

import pytest


def _reasons(config):
    skipped = config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", [])
    return Counter(str(report.longrepr[-1]).removeprefix("Skipped: ") for report in skipped)


def pytest_sessionfinish(session):
    is_required = os.environ.get("OUTLAST_TEST_REQUIRE_SERVICES")
    is_worker = hasattr(session.config, "workerinput")  # of xdist, whose controller judges
    if is_required and not is_worker and _reasons(session.config):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    for reason, count in sorted(_reasons(config).items()):
        line = f"{reason}, so {count} test{'' if count == 1 else 's'} did not run"
        terminalreporter.write_sep("!", line, red=True, bold=True)
