"""The private event loop on which a body runs: no I/O, no threads, and the journal's clock."""

import asyncio
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, NoReturn

from outlast._model.errors import WorkflowCodeError
from outlast._workflow import ordering

MAX_CALLBACKS_PER_TURN = 5_000_000

if TYPE_CHECKING:
    _LoopBase = Any  # the type stubs would demand every I/O method
else:
    _LoopBase = asyncio.AbstractEventLoop


class Callback:
    """What `call_soon` and `call_at` return."""

    __slots__ = ("_when", "args", "context", "function", "on_cancel")

    def __init__(
        self, function: Callable[..., object], args: tuple[Any, ...], context: Context | None
    ) -> None:
        self.function: Callable[..., object] | None = function
        self.args = args
        self.context = copy_context() if context is None else context
        self.on_cancel: Callable[[], None] | None = None
        self._when = 0.0

    def cancel(self) -> None:
        self.function, self.args = None, ()
        on_cancel, self.on_cancel = self.on_cancel, None
        if on_cancel is not None:
            on_cancel()

    def cancelled(self) -> bool:
        return self.function is None

    def when(self) -> float:
        return self._when


class BodyLoop(_LoopBase):  # type: ignore[misc]
    """Runs callbacks first in, first out, and hands its timers to the body as commands."""

    def __init__(
        self,
        start_timer: Callable[[float, Callback], None],
        report: Callable[[dict[str, Any]], None],
    ) -> None:
        self.now = 0.0
        self.ranks = ordering.ranks_below(0)  # for what is made outside any task
        self.tasks: dict[asyncio.Task[Any], None] = {}
        self.unwinding = False
        self._start_timer = start_timer
        self._report = report
        self._ready: deque[Callback] = deque()
        self._task_count = 0
        self._made_in_order: dict[object, asyncio.Task[Any]] = {}
        self._generators: list[AsyncGenerator[Any, Any]] = []
        self._prune_generators_at = 64

    def run_ready(self) -> None:
        """Run until nothing is ready. Call it from a plain callback, never from inside a task."""
        host = asyncio._get_running_loop()
        hooks = sys.get_asyncgen_hooks()
        asyncio._set_running_loop(self)
        sys.set_asyncgen_hooks(self._hold_generator, _leave_generator)
        ready = self._ready
        try:
            for _ in range(MAX_CALLBACKS_PER_TURN):
                if not ready:
                    return
                callback = ready.popleft()
                if callback.function is not None:
                    callback.context.run(callback.function, *callback.args)
            raise WorkflowCodeError(
                f"The body ran {MAX_CALLBACKS_PER_TURN:,} callbacks without coming to rest, as a "
                "loop around asyncio.sleep(0) does. Wait for a step, a timer or a signal instead."
            )
        finally:
            sys.set_asyncgen_hooks(*hooks)
            asyncio._set_running_loop(host)

    def make_ready(self, callback: Callback) -> None:
        self._ready.append(callback)

    @property
    def has_ready(self) -> bool:
        return bool(self._ready)

    @property
    def is_empty(self) -> bool:
        return not (self.tasks or self._generators or self._ready)

    def let_go(self) -> None:
        """Of its body, which has been unwound."""
        self._start_timer = self._report = _do_nothing

    def forget_ready(self) -> None:
        self._ready.clear()

    def close_generators(self) -> bool:
        """Start a task to close each async generator that was left open. False if none was."""
        left_open = [each for each in self._generators if getattr(each, "ag_frame", None)]
        self._generators = []
        for generator in reversed(left_open):
            self.create_task(_close_generator(generator), context=Context())
        return bool(left_open)

    def _hold_generator(self, generator: AsyncGenerator[Any, Any]) -> None:
        # Held, so that the garbage collector never decides when a generator's `finally` runs.
        self._generators.append(generator)
        if len(self._generators) >= self._prune_generators_at:
            self._generators = [g for g in self._generators if getattr(g, "ag_frame", None)]
            self._prune_generators_at = 64 + 2 * len(self._generators)

    # The part of asyncio's loop interface that a body may use

    def time(self) -> float:
        return self.now

    def call_soon(
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> Callback:
        handle = Callback(callback, args, context)
        if args and sys._getframe(1).f_code is ordering.AS_COMPLETED:
            self._insert_by_rank(handle)
        else:
            self._ready.append(handle)
        return handle

    def _insert_by_rank(self, handle: Callback) -> None:
        """`as_completed` finds finished futures in an order that its other arguments disturb."""
        ordering.require_ranked(handle.args, "as_completed")
        ready, later = self._ready, []
        while ready and ready[-1].function == handle.function:
            if hash(ready[-1].args[0]) < hash(handle.args[0]):
                break
            later.append(ready.pop())
        ready.extend((handle, *reversed(later)))

    def call_later(
        self,
        delay: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> Callback:
        return self.call_at(self.now + delay, callback, *args, context=context)

    def call_at(
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> Callback:
        handle = Callback(callback, args, context)
        handle._when = when
        if not self.unwinding:
            self._start_timer(when, handle)
        return handle

    def create_future(self) -> asyncio.Future[Any]:
        caller = sys._getframe(1)
        code = caller.f_code
        if code is ordering.WAIT and len(futures := caller.f_locals["fs"]) > 1:
            ordering.require_ranked(futures, "wait")
        elif code is ordering.WRAP_FUTURE:
            _refuse("threads", "asyncio.wrap_future")
        if caller.f_globals.get("__package__") == "asyncio" and code is not ordering.SHIELD:
            return asyncio.Future(loop=self)  # asyncio's own, which never gets into a set
        return ordering.RankedFuture(next(self._current_ranks()), self)

    def create_task(self, coro: Coroutine[Any, Any, Any], **options: Any) -> asyncio.Task[Any]:
        if coro not in self._made_in_order:
            maker = ordering.task_maker(sys._getframe(1))
            if maker is None:
                return self._new_task(coro, options.get("name"), options.get("context"))
            if maker.f_code is not ordering.AS_COMPLETED:
                # Only on Python 3.11 does `wait_for` make a task, so it must not take a rank.
                ranks = self._current_ranks()
                return self._hold(ordering.RankedTask(id(coro) >> 4, ranks, coro, loop=self))
            siblings = ordering.as_completed_coroutines(maker, coro)
            self._made_in_order = {each: self._new_task(each, None, None) for each in siblings}
        return self._made_in_order.pop(coro)

    def _new_task(
        self, coroutine: Coroutine[Any, Any, Any], name: str | None, context: Context | None
    ) -> asyncio.Task[Any]:
        rank = next(self._current_ranks())
        self._task_count += 1
        name = name or f"Task-{self._task_count}"  # asyncio's own counter is the process's
        return self._hold(
            ordering.RankedTask(
                rank, ordering.ranks_below(rank), coroutine, loop=self, name=name, context=context
            )
        )

    def _hold(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def _current_ranks(self) -> Iterator[int]:
        task = asyncio.current_task(self)
        return (
            task.child_ranks
            if isinstance(task, ordering.RankedTask) and task.get_loop() is self
            else self.ranks
        )

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        self._report(context)

    def get_debug(self) -> bool:
        return False

    def get_task_factory(self) -> None:
        return None

    def is_running(self) -> bool:
        return True

    def is_closed(self) -> bool:
        return False


def _do_nothing(*_arguments: object) -> None:
    pass


def _leave_generator(generator: AsyncGenerator[Any, Any]) -> None:
    """Without a finaliser, the collector would run the generator's `finally` itself."""


async def _close_generator(generator: AsyncGenerator[Any, Any]) -> None:
    await generator.aclose()


def _refuse(what: str, function: str) -> NoReturn:
    raise WorkflowCodeError(
        f"A workflow's body cannot use {what} ({function}), because it is run again on replay. "
        "Move the call into a step: await ctx.step(fn)."
    )


def _refusal(method: str, what: str) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_options: object) -> NoReturn:
        _refuse(what, f"loop.{method}")

    return refuse


for _method in vars(asyncio.AbstractEventLoop):
    if not _method.startswith("_") and _method not in vars(BodyLoop):
        if "thread" in _method or "executor" in _method:
            _what = "threads"
        elif _method.startswith("subprocess"):
            _what = "subprocesses"
        elif _method.startswith(("run_", "set_", "get_", "shutdown_", "stop", "close", "default_")):
            _what = "the controls of its event loop"
        else:
            _what = "sockets or other I/O"
        setattr(BodyLoop, _method, _refusal(_method, _what))
