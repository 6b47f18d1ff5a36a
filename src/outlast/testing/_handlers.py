"""The test engine's transport, which can tell a handler at work from one that stays silent.

The difference is read from what a handler waits for, not from how long it takes, so that it is the
same on a loaded machine.
"""

import asyncio
import contextlib
import contextvars
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from itertools import dropwhile
from types import FrameType
from typing import Any

from outlast._engine.handlers import Handlers
from outlast.testing._frames import at_site, awaiters, is_users, package_of, stacks
from outlast.testing._mocks import with_plain_result
from outlast.transports.contract import Handler
from outlast.transports.database import DatabaseTransport
from outlast.transports.tasks import RemoteTask

_ASYNC_GATES = ("asyncio.locks", "asyncio.queues")
_THREAD_GATES = ("threading", "queue")


class WatchedTransport(DatabaseTransport):
    _served: Handlers

    def __init__(self) -> None:
        self.dispatched: set[str] = set()
        self._threads: dict[object, threading.Thread] = {}

    def serve_through(self, handlers: Handlers) -> None:
        """Those of the engine. Silent handlers must not keep others from beginning."""
        self._served = handlers
        handlers.offload, handlers.limit = self._on_own_thread, sys.maxsize
        handlers.on_offer = lambda task: self.dispatched.add(task.name)

    @property
    def unanswered(self) -> dict[asyncio.Task[None], RemoteTask]:
        """The handlers that have begun, until their replies are stored."""
        return dict(self._served.at_work)

    def has_handler(self, name: str) -> bool:
        return name in self._served.by_name

    def handle(self, name: str, handler: Handler) -> None:
        """Serve the remote steps of that name with a sync or async function of the input."""
        self._served.add(name, with_plain_result(handler))

    def site_of(self, handler: asyncio.Task[None]) -> str:
        return at_site(self._frames_of(handler))

    def gate_of(self, handler: asyncio.Task[None], long_s: float) -> object | None:
        """What a silent handler waits for: a gate of its own, or a sleep of `long_s` or more."""
        frames = self._frames_of(handler)
        if not frames:
            return None
        if handler in self._threads:
            return _thread_gate(frames, long_s)
        return _async_gate(handler, frames, long_s)

    def _frames_of(self, handler: asyncio.Task[None]) -> list[FrameType]:
        if (thread := self._threads.get(handler)) is None:
            return awaiters(handler)
        return stacks().get(thread.ident or 0, [])

    async def _on_own_thread(self, work: Callable[[], Any]) -> Any:
        """A daemon, since a handler that never answers must not keep the process from ending."""
        outcome: Future[Any] = Future()
        outcome.set_running_or_notify_cancel()

        def serve() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        handler, run = asyncio.current_task(), contextvars.copy_context().run
        thread = threading.Thread(target=run, args=[serve], name="outlast-handler", daemon=True)
        self._threads[handler] = thread
        try:
            thread.start()
            return await asyncio.wrap_future(outcome)
        finally:
            del self._threads[handler]


def _async_gate(task: asyncio.Task[None], frames: list[FrameType], long_s: float) -> object | None:
    awaited = getattr(task, "_fut_waiter", None)
    if type(awaited) is not asyncio.Future or awaited.done():
        return None
    if frames[0].f_code is asyncio.sleep.__code__:
        return awaited if frames[0].f_locals["delay"] >= long_s else None
    # A second callback ties the future to other work, such as a thread's.
    if len(awaited._callbacks or ()) > 1:
        return None
    # Libraries wait for their sockets on events too, so only the handler's own wait counts.
    caller = next(dropwhile(lambda frame: frame.f_globals["__name__"] in _ASYNC_GATES, frames))
    return awaited if is_users(caller) else None


def _thread_gate(frames: list[FrameType], long_s: float) -> object | None:
    if frames[0].f_code is not threading.Condition.wait.__code__:
        return None
    caller = next(dropwhile(lambda frame: package_of(frame) in _THREAD_GATES, frames), None)
    if caller is None or not is_users(caller):
        return None
    # Thread.start waits on an event too, but only for a moment.
    if any(frame.f_code is threading.Thread.start.__code__ for frame in frames):
        return None
    with contextlib.suppress(KeyError, RuntimeError):  # it is on its way in, or out
        names = frames[0].f_locals
        is_long = names["timeout"] is None or names["timeout"] >= long_s
        # Whoever opens the gate takes the waiter off this list, before the thread wakes.
        if is_long and names["waiter"] in names["self"]._waiters:
            gate: object = names["waiter"]
            return gate
    return None
