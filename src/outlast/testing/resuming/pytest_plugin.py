"""The `resumable` fixture and `--outlast-resume`.

Every pytest run loads this module, so the rest is imported only for a test that has the fixture.
"""

import inspect
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pytest

from outlast.testing.resuming.reporting import RESUME_FLAG, RESUME_VARIABLE

if TYPE_CHECKING:
    from outlast.testing.resuming.resumable import Resumable


@dataclass
class _Test:
    """A test that has the fixture, as far as it has come."""

    resumable: "Resumable"
    lines: list[str]
    outcomes: list[bool] = field(default_factory=list)  # of its call, and of any subtests
    passed: bool = False

    def settle(self) -> None:
        from outlast.testing.resuming.awaiting import run_without_loop

        if all(self.outcomes):
            run_without_loop(self.resumable._settle(blocking=True))
            self.passed = True


_TEST = pytest.StashKey[_Test]()
_LINES = "outlast_resume_lines"  # an attribute of a report, which xdist carries over with it


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("outlast").addoption(
        RESUME_FLAG,
        action="store_true",
        help="skip the steps that tests with the `resumable` fixture finished before they failed",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption(RESUME_FLAG):
        # Through the environment, so that it reaches `Resumable` in a unittest class too.
        patch = pytest.MonkeyPatch()
        patch.setenv(RESUME_VARIABLE, "1")
        config.add_cleanup(patch.undo)


@pytest.fixture
def resumable(request: pytest.FixtureRequest) -> Iterator["Resumable"]:
    """Saves each step of a long test, so that `--outlast-resume` can skip the finished ones."""
    from outlast.testing.resuming.resumable import Resumable

    lines: list[str] = []
    steps = Resumable(
        _identity(request.node),
        resume=request.config.getoption(RESUME_FLAG) or None,
        root=request.config.rootpath,
        report=lines.append,
    )
    test = request.node.stash[_TEST] = _Test(steps, lines)
    steps._open()
    yield steps
    steps._close(passed=test.passed, how_to_resume=RESUME_FLAG)


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run an async test that no async plugin has taken."""
    fn = pyfuncitem.obj
    if _TEST not in pyfuncitem.stash or not inspect.iscoroutinefunction(fn):
        return None
    if "outlast_engine" in pyfuncitem.fixturenames:  # its plugin runs the test beside the engine
        return None
    from outlast.testing.resuming.awaiting import block_on

    block_on(fn(**{name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}))
    return True


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # outermost, to see what xfail made of it
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    test = item.stash.get(_TEST, None)
    if test is None or outcome.excinfo is not None:
        return
    report = outcome.get_result()
    if report.when == "call":
        if not test.outcomes:
            # The last finalizer runs first, while the fixtures that rollbacks use are still there.
            item.addfinalizer(test.settle)
        test.outcomes.append(report.passed)
    elif report.when == "teardown":
        setattr(report, _LINES, test.lines)
        del item.stash[_TEST]


def pytest_terminal_summary(terminalreporter: Any) -> None:
    reports = [
        report
        for group in terminalreporter.stats.values()
        for report in group
        if getattr(report, _LINES, None)
    ]
    if reports:
        terminalreporter.section("resumable steps")
    for report in sorted(reports, key=lambda report: report.nodeid):
        terminalreporter.line(report.nodeid, bold=True)
        for line in getattr(report, _LINES):
            terminalreporter.line(f"  {line}")


def _identity(item: pytest.Item) -> str:
    # Not the node id, which xdist's groups change and which lacks the path outside the rootdir.
    root = item.config.rootpath
    path = item.path.relative_to(root) if item.path.is_relative_to(root) else item.path
    classes = [node.name for node in item.listchain() if isinstance(node, pytest.Class)]
    return "::".join([path.as_posix(), *classes, item.name])
