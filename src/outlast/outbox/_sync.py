"""`SyncOutbox`: the outbox for code that does not use asyncio."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast

from outlast.outbox._errors import OutboxClosedError
from outlast.outbox._outbox import CLOSED, Outbox
from outlast.outbox._settings import Options
from outlast.outbox._sqlite import FORKED
from outlast.outbox.contract import OutboxStore
from outlast.stores.loop_thread import LoopThread, Refusals

if TYPE_CHECKING:
    import httpx

P = ParamSpec("P")
T = TypeVar("T")

_REFUSALS = Refusals(
    OutboxClosedError,
    after_a_fork=FORKED,
    on_own_thread="A SyncOutbox was called from its own on_report, where it would wait for ever. "
    "Hand the report to another thread.",
    after_closing=CLOSED,
    during_closing="The outbox was closed during this call.",
)


class _OverBlockingClient(Outbox):
    _blocking_client = True


def _blocking(
    method: Callable[Concatenate[Outbox, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["SyncOutbox", P], T]:
    @functools.wraps(method)
    def call(self: "SyncOutbox", /, *args: P.args, **options: P.kwargs) -> T:
        return self._call(lambda: method(self._outbox, *args, **options))

    return call


class SyncOutbox:
    """`Outbox` with blocking methods, which any thread may call, over an `httpx.Client`.

    It works on a thread of its own, from `with`, `open()` or the first call until `close()`.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | OutboxStore,
        *,
        client: "httpx.Client | None" = None,
        **options: Unpack[Options],
    ) -> None:
        self._outbox = _OverBlockingClient(store, client=cast(Any, client), **options)
        self._lock = threading.RLock()  # a signal's handler may close it, even while it closes
        self._thread: LoopThread | None = None
        self._closed = False

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def open(self) -> None:
        """Connect now, and create the file if it is missing. Otherwise the first call does."""
        with self._locked():
            self._closed = False
        try:
            self._call(self._outbox.open)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        """End `run` and `flush` on other threads. In a forked child it does nothing."""
        if (thread := self._thread) is not None and thread.is_inherited:
            return
        with self._locked():
            was_closed, self._closed = self._closed, True
            if not was_closed and (thread := self._thread) is not None:
                try:
                    thread.call(self._outbox.close)
                finally:
                    self._dismissal.detach()
                    thread.stop()
                    self._thread = None

    def _locked(self) -> AbstractContextManager[object]:
        """The lock, unless waiting for it could last for ever."""
        if (thread := self._thread) is not None:
            thread.check_caller()
        return self._lock

    def _call(self, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        with self._locked():
            if self._closed:
                raise OutboxClosedError(CLOSED)
            if (thread := self._thread) is None:
                thread = LoopThread("outlast-outbox", _REFUSALS)
                self._dismissal = weakref.finalize(self, thread.dismiss)
                self._dismissal.atexit = False  # a program may write as it exits
                self._thread = thread
        return thread.call(make)

    write = _blocking(Outbox.write)
    flush = _blocking(Outbox.flush)
    run = _blocking(Outbox.run)
    report = _blocking(Outbox.report)
    get = _blocking(Outbox.get)
    content = _blocking(Outbox.content)
    items = _blocking(Outbox.items)
    cancel = _blocking(Outbox.cancel)
    discard = _blocking(Outbox.discard)
    retry = _blocking(Outbox.retry)
    approve = _blocking(Outbox.approve)
