"""The `outlast_engine` fixture, and pytest's captured output as a search for faults needs it.

Every pytest run loads this, so it imports the kit only on use.
"""

import asyncio
import functools
import inspect
import io
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, cast

import pytest

from outlast.testing._captured import capturing

if TYPE_CHECKING:
    from outlast.testing._test_engine import SoloTestEngine

__tracebackhide__ = True


@pytest.fixture
def outlast_options() -> Mapping[str, Any]:
    """Override or parametrize it to give `outlast_engine` the options of `create_test_engine`."""
    return {}


@pytest.fixture
def outlast_engine(
    request: pytest.FixtureRequest, outlast_options: Mapping[str, Any]
) -> "Iterator[SoloTestEngine]":
    """A test engine on a virtual clock: `await outlast_engine.run(workflow, input)`."""
    from outlast.testing import create_test_engine

    options = dict(outlast_options)
    t = cast("SoloTestEngine", create_test_engine(*options.pop("workflows", ()), **options))
    item, test = request.node, getattr(request.node, "obj", None)
    if "anyio_backend" in request.fixturenames:
        backend = request.getfixturevalue("anyio_backend")
        if (backend if isinstance(backend, str) else backend[0]) != "asyncio":
            pytest.skip("Outlast runs on asyncio")
    # The engine opens and closes within the test itself: on whichever loop a plugin gives it, and
    # so that its last checks fail the test and not its teardown.
    if is_async := inspect.iscoroutinefunction(test):
        item.obj = _within(t, item.obj)
    try:
        yield t
    finally:
        if is_async:
            item.obj = test
        t._release()


def _within(t: "SoloTestEngine", test: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(test)
    async def test_within_engine(*args: Any, **fixtures: Any) -> Any:
        async with t:
            return await test(*args, **fixtures)

    return test_within_engine


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool | None:
    """Run an async test that uses the fixture, if no plugin has taken it."""
    test = pyfuncitem.obj
    if "outlast_engine" not in pyfuncitem.fixturenames or not inspect.iscoroutinefunction(test):
        return None
    wanted = pyfuncitem._fixtureinfo.argnames
    # With a factory, the runner leaves the thread's current event loop as it was.
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(test(**{name: pyfuncitem.funcargs[name] for name in wanted}))
    return True


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, Any, None]:
    with capturing(_Capture(item)):
        yield


class _Capture:
    """It leaves the streams in place, so that `capsys`, `caplog`, `-s` and a debugger work."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item

    def keep(self) -> None:
        for name, text in self._drained():
            self._item.add_report_section("call", name, text)

    def take(self) -> str:
        return "\n".join(text.removesuffix("\n") for _, text in self._drained() if text)

    def _drained(self) -> Iterator[tuple[str, str]]:
        plugins = self._item.config.pluginmanager  # either of the two can be turned off
        if (streams := plugins.get_plugin("capturemanager")) is not None:
            yield from zip(("stdout", "stderr"), streams.read_global_capture(), strict=True)
        if handler := getattr(plugins.get_plugin("logging-plugin"), "report_handler", None):
            yield "log", handler.setStream(io.StringIO()).getvalue().strip()
