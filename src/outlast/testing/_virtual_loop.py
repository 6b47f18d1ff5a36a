"""An event loop whose clock moves only when nothing can run, shared by simulated processes."""

import asyncio
import contextlib
import heapq
import itertools
import math
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context, ContextVar, copy_context
from typing import Any, TypeAlias

_PROCESS: ContextVar["Process"] = ContextVar("outlast.simulated_process")

_Timer: TypeAlias = tuple[int, int, "Process", asyncio.TimerHandle]


class Process:
    """The owner of all that is scheduled in its context, or in any that derives from it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.is_running = True
        self.context = copy_context()
        self.context.run(_PROCESS.set, self)
        self.held: list[asyncio.Handle] = []  # that came due while it was not running


class VirtualLoop(asyncio.SelectorEventLoop):
    """Callbacks run first in, first out. When none is ready, `on_idle` must move time or stop it.

    Sockets work. A call that would go to an executor is made on the spot, so that it repeats.
    """

    _ready: deque[asyncio.Handle]  # the base's, where sockets and other threads put theirs
    _selector: Any

    def __init__(self) -> None:
        self.now_us = 0
        self.on_idle: Callable[[], None] = self._go_on
        self.on_task: Callable[[asyncio.Task[Any], Context], None] = lambda task, context: None
        self.current = Process("main")
        self._queue: deque[tuple[Process, asyncio.Handle]] = deque()
        self._timers: list[_Timer] = []
        self._routine_timers: list[_Timer] = []
        self._numbers = itertools.count()
        self._parts: dict[int, tuple[object, Process]] = {}  # by the id of each
        self._own_thread = threading.get_ident()
        super().__init__()
        self._sockets = self._selector.get_map()

    # Scheduling

    def time(self) -> float:
        return self.now_us / 1e6

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if context is None:
            part = self._parts.get(id(getattr(callback, "__self__", None)))
            context = copy_context() if part is None else part[1].context.copy()
        handle = asyncio.Handle(callback, args, self, context)
        self._queue.append((context.get(_PROCESS, self.current), handle))
        return handle

    def call_soon_threadsafe(  # type: ignore[override]
        self, callback: Callable[..., object], *args: Any, context: Context | None = None
    ) -> asyncio.Handle:
        if threading.get_ident() == self._own_thread:
            return self.call_soon(callback, *args, context=context)
        return super().call_soon_threadsafe(callback, *args, context=context)

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: Any,
        context: Context | None = None,
    ) -> asyncio.TimerHandle:
        return self._set(self._timers, when - self.time(), callback, args, context)

    def call_routinely(self, delay_s: float, callback: Callable[[], object]) -> asyncio.TimerHandle:
        """For polls and heartbeats, which never end and so are not work to wait for."""
        return self._set(self._routine_timers, delay_s, callback, (), None)

    def _set(
        self,
        timers: list[_Timer],
        delay_s: float,
        callback: Callable[..., object],
        args: tuple[Any, ...],
        context: Context | None,
    ) -> asyncio.TimerHandle:
        if context is None:
            context = copy_context()
        handle = asyncio.TimerHandle(self.time() + delay_s, callback, args, self, context)
        process = context.get(_PROCESS, self.current)
        if delay_s <= 0:
            self._queue.append((process, handle))
        elif delay_s < math.inf:
            # Never 0, or whoever waits for a fraction of a microsecond would spin.
            when_us = self.now_us + max(1, round(delay_s * 1e6))
            heapq.heappush(timers, (when_us, next(self._numbers), process, handle))
        return handle

    def create_task(self, coro: Any, **options: Any) -> asyncio.Task[Any]:
        task: asyncio.Task[Any] = super().create_task(coro, **options)
        context = options.get("context")
        self.on_task(task, copy_context() if context is None else context)
        return task

    def run_in_executor(  # type: ignore[override]
        self, executor: object, func: Callable[..., Any], *args: Any
    ) -> asyncio.Future[Any]:
        future = self.create_future()
        try:
            with as_on_a_thread():
                future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def assign(self, part: object, process: Process) -> None:
        """Its methods are called soon in that process, whichever asks for it."""
        self._parts[id(part)] = part, process

    def resume(self, process: Process) -> None:
        process.is_running = True
        self._queue += [(process, handle) for handle in process.held]
        process.held = []

    # Time

    def next_timer_us(self) -> int | None:
        heads = (_first(self._timers), _first(self._routine_timers))
        return min((each[0] for each in heads if each is not None), default=None)

    def work_timers(self) -> Iterator[tuple[int, Process, Context]]:
        """Those that are not routine, in no order."""
        for when, _, owner, handle in self._timers:
            if not handle.cancelled():
                yield when, owner, handle._context  # type: ignore[attr-defined]

    def advance_to(self, when_us: int) -> None:
        """The timers on the way all fire there, in their order."""
        self.now_us = when_us = max(self.now_us, when_us)
        due = []
        for timers in (self._timers, self._routine_timers):
            while timers and timers[0][0] <= when_us:
                due.append(heapq.heappop(timers))
        due.sort()
        self._queue += [(process, handle) for _, _, process, handle in due]

    def wait_for_real(self, seconds: float) -> bool:
        """Whether a socket or another thread has brought something by then."""
        self._process_events(self._selector.select(seconds))  # type: ignore[attr-defined]
        return bool(self._ready)

    def _go_on(self) -> None:
        if (when_us := self.next_timer_us()) is None:
            self.stop()
        else:
            self.advance_to(when_us)

    # Running

    def _run_once(self) -> None:
        queue = self._queue
        if len(self._sockets) > 1 and not self._ready:  # one is the loop's own
            self.wait_for_real(0)
        while self._ready:
            self._take_from_outside(self._ready.popleft())
        if not queue:
            self.on_idle()
        for _ in range(len(queue)):
            process, handle = queue.popleft()
            if handle._cancelled:
                continue
            if process.is_running:
                self.current = process
                handle._run()
            else:
                process.held.append(handle)

    def _take_from_outside(self, handle: asyncio.Handle) -> None:
        process = handle._context.get(_PROCESS, self.current)  # type: ignore[attr-defined]
        if process.is_running or handle not in process.held:  # a socket is ready until it is read
            self._queue.append((process, handle))


def _first(timers: list[_Timer]) -> _Timer | None:
    while timers and timers[0][3].cancelled():
        heapq.heappop(timers)
    return timers[0] if timers else None


@contextlib.contextmanager
def as_on_a_thread() -> Iterator[None]:
    """Code that expects a thread of its own may start a loop, or refuse to block one."""
    if (loop := asyncio._get_running_loop()) is None:
        yield
        return
    if (task := asyncio.current_task(loop)) is not None:
        asyncio._leave_task(loop, task)  # since Python 3.14, a thread has one current task
    asyncio._set_running_loop(None)
    try:
        yield
    finally:
        asyncio._set_running_loop(loop)
        if task is not None:
            asyncio._enter_task(loop, task)
