"""`Resumable`: the steps of one long test, sync or async, under any runner."""

import inspect
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType, TracebackType
from typing import Any, Self, TypeVar, TypeVarTuple, overload

from outlast._model.errors import InvalidOptionError, SerializationError, WorkflowCodeError
from outlast.testing.resuming.awaiting import run_without_loop
from outlast.testing.resuming.calls import Call, name_of
from outlast.testing.resuming.progress import Plan, Progress
from outlast.testing.resuming.reporting import RESUME_VARIABLE, Reporter

T = TypeVar("T")
Args = TypeVarTuple("Args")

_YES = ("1", "true", "yes", "on")
_NO = ("", "0", "false", "no", "off")


class Resumable:
    """Saves each step of a test, so that after a failure the finished ones can be skipped.

    Use it in `with` or `async with`; a block that ends without an exception is a pass. `name`
    tells this test, and its parameters, from every other. `resume` defaults to the environment
    variable `OUTLAST_RESUME`. Steps are saved in `.outlast` under `root`, by default the current
    folder. `report` takes each line about a step; by default they go to standard error.
    """

    def __init__(
        self,
        name: str,
        *,
        resume: bool | None = None,
        root: str | os.PathLike[str] = ".",
        report: Callable[[str], object] | None = None,
    ) -> None:
        if not isinstance(name, str) or not name:
            raise InvalidOptionError(
                f"Invalid test name {name!r:.80}: give text that no other test uses, such as "
                "self.id() in unittest."
            )
        self._name = name
        self._resume = _asked_to_resume() if resume is None else resume
        self._root = Path(root).absolute()
        self._reporter = Reporter(name, report)
        self._progress: Progress | None = None
        self._threads = threading.RLock()
        self._current_step: ContextVar[str | None] = ContextVar("step", default=None)
        self._not_awaited: dict[Plan, Coroutine[Any, Any, Any]] = {}

    @overload
    def step(
        self,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        always: bool = False,
        rollback: Callable[[T | None], object] | None = None,
        returns: object = None,
    ) -> Coroutine[Any, Any, T]: ...

    @overload
    def step(
        self,
        fn: Callable[[*Args], T],
        *args: *Args,
        always: bool = False,
        rollback: Callable[[T | None], object] | None = None,
        returns: object = None,
    ) -> T: ...

    def step(
        self,
        fn: Callable[[*Args], Any],
        *args: *Args,
        always: bool = False,
        rollback: Callable[[Any], object] | None = None,
        returns: object = None,
    ) -> Any:
        """Give `fn(*args)`, or its saved result when resuming. Await it if `fn` is async.

        An `always` step runs every time, and its result is not compared where later steps use it.
        `rollback(result)` runs when a later run discards this step; it gets `None` if the step
        never finished. `returns` stands in for a return annotation.
        """
        __tracebackhide__ = True
        progress = self._opened()
        self._check(fn, rollback)
        with self._threads:
            progress.variables.observe(sys._getframe(1))
            digester = progress.digester
            call = Call(
                fn, args, always=always, rollback=rollback, returns=returns, digester=digester
            )
            plan = progress.plan(call)
            if plan.is_async:
                return self._to_await(plan, self._run_async(progress, plan))
            if plan.skipped:
                return plan.result
            with self._inside(plan):
                run_without_loop(progress.start(plan, blocking=True))
        with self._inside(plan):
            result = fn(*args)
        with self._threads:
            if inspect.isawaitable(result):
                progress.note_awaited(plan)
                return self._to_await(plan, self._run_async(progress, plan, result))
            try:
                return progress.finish(plan, result)
            except SerializationError:
                run_without_loop(progress.abandon(plan, result, blocking=True))
                raise

    def rerun_from_here(self) -> None:
        """Run every later step, even when resuming."""
        with self._threads:
            self._opened().rerun_from_here()

    def __enter__(self) -> Self:
        _refuse_unittest_cleanups(sys._getframe(1))
        self._open()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        run_without_loop(self._exit(passed=kind is None, blocking=True))

    async def __aenter__(self) -> Self:
        _refuse_unittest_cleanups(sys._getframe(1))
        self._open()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        await self._exit(passed=kind is None, blocking=False)

    async def _exit(self, *, passed: bool, blocking: bool) -> None:
        settled = False
        try:
            if passed:
                await self._settle(blocking=blocking)
                settled = True
        finally:
            self._close(passed=settled, how_to_resume=f"{RESUME_VARIABLE}=1")

    # The pytest plugin calls the next three itself, because a fixture sees no exception.

    def _open(self) -> None:
        if self._progress is not None:
            raise WorkflowCodeError(f'Resumable("{self._name}") is already open. Enter it once.')
        progress = Progress(self._name, self._root, self._reporter, resuming=self._resume)
        progress.open()
        self._progress = progress

    async def _settle(self, *, blocking: bool) -> None:
        for plan in self._not_awaited:
            raise WorkflowCodeError(
                f"The async {plan.step} was never awaited, so it did not run. Write "
                f"`await resumable.step({plan.step.name}, ...)` in an async test."
            )
        await self._opened().settle(blocking=blocking)

    def _close(self, *, passed: bool, how_to_resume: str) -> None:
        progress, self._progress = self._opened(), None
        while self._not_awaited:
            self._not_awaited.popitem()[1].close()
        progress.close(passed=passed, how_to_resume=how_to_resume)

    def _to_await(self, plan: Plan, work: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        self._not_awaited[plan] = work
        return work

    async def _run_async(
        self, progress: Progress, plan: Plan, started: Awaitable[object] | None = None
    ) -> Any:
        __tracebackhide__ = True
        del self._not_awaited[plan]
        if plan.skipped:
            return plan.result
        with self._inside(plan):
            if started is None:
                await progress.start(plan, blocking=False)
            result = plan.call.fn(*plan.call.args) if started is None else started
            if inspect.isawaitable(result):
                result = await result
        try:
            return progress.finish(plan, result)
        except SerializationError:
            await progress.abandon(plan, result, blocking=False)
            raise

    @contextmanager
    def _inside(self, plan: Plan) -> Iterator[None]:
        token = self._current_step.set(str(plan.step))
        try:
            yield
        finally:
            self._current_step.reset(token)

    def _opened(self) -> Progress:
        if self._progress is None:
            raise WorkflowCodeError(
                f'Resumable("{self._name}") is not open. Call its steps inside `with` or '
                "`async with`, or while the test that has the fixture runs."
            )
        return self._progress

    def _check(self, fn: object, rollback: object) -> None:
        if not callable(fn):
            if inspect.iscoroutine(fn):
                fn.close()
            raise WorkflowCodeError(
                f"A step must be a function, not a {type(fn).__name__}. Write step(fn, argument), "
                "not step(fn(argument))."
            )
        if (outer := self._current_step.get()) is not None:
            raise WorkflowCodeError(
                f"The step {name_of(fn)} was called inside {outer} or a rollback, where a resumed "
                "run would not reach it. Call it from the test, or as a plain function."
            )
        if rollback is not None and not _takes_one_argument(rollback):
            raise WorkflowCodeError(
                f"The rollback of {name_of(fn)} must be a function of one argument, the step's "
                "result. Bind any others with functools.partial or a lambda."
            )


def _takes_one_argument(rollback: Any) -> bool:
    # Checked now, because the first call of a rollback is in another run, when it is needed.
    try:
        inspect.signature(rollback, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:  # a built-in without a signature
        pass
    return True


def _asked_to_resume() -> bool:
    value = os.environ.get(RESUME_VARIABLE, "")
    if (word := value.strip().lower()) not in _YES + _NO:
        raise InvalidOptionError(
            f"Invalid {RESUME_VARIABLE}={value!r:.80}. Set it to 1 to resume, or to 0 or nothing "
            "to start afresh."
        )
    return word in _YES


def _refuse_unittest_cleanups(caller: FrameType) -> None:
    if str(caller.f_globals.get("__name__")).startswith("unittest."):
        raise WorkflowCodeError(
            "Resumable cannot be used with enterContext, which hides the test's failure from it. "
            "Write `with Resumable(self.id()) as resumable:` in the test."
        )
