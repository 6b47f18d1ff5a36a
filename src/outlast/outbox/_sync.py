"""`SyncOutbox`: the outbox for code that does not use asyncio."""

import asyncio
import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack, cast

from outlast.outbox._errors import OutboxClosedError
from outlast.outbox._outbox import CLOSED, Outbox
from outlast.outbox._settings import Options
from outlast.outbox._sqlite import FORKED
from outlast.outbox.contract import OutboxStore

if TYPE_CHECKING:
    import httpx

P = ParamSpec("P")
T = TypeVar("T")


class _OverBlockingClient(Outbox):
    _blocking_client = True


class _LoopThread:
    def __init__(self) -> None:
        self.pid = os.getpid()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="outlast-outbox", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with self._runner:
            self._runner.run(self._stop.wait())

    def check_caller(self) -> None:
        if self.pid != os.getpid():
            raise OutboxClosedError(FORKED)
        if threading.current_thread() is self._thread:
            raise OutboxClosedError(
                "A SyncOutbox was called from its own on_report, where it would wait for ever. "
                "Hand the report to another thread."
            )

    def begin(self, call: Coroutine[Any, Any, T]) -> concurrent.futures.Future[T]:
        return asyncio.run_coroutine_threadsafe(call, self._loop)

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()


def _result(future: concurrent.futures.Future[T]) -> T:
    try:
        return future.result()
    except concurrent.futures.CancelledError:
        raise OutboxClosedError("The outbox was closed during this call.") from None
    finally:
        future.cancel()  # after Ctrl-C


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
        self._lock = threading.Lock()  # so that no call is handed to a loop that will not run it
        self._thread: _LoopThread | None = None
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
        if (thread := self._thread) is not None and thread.pid != os.getpid():
            return
        with self._locked():
            self._closed = True
            if (thread := self._thread) is not None:
                try:
                    _result(thread.begin(self._outbox.close()))
                finally:
                    thread.stop()
                    self._thread = None

    def _locked(self) -> threading.Lock:
        """The lock, unless waiting for it could last for ever."""
        if (thread := self._thread) is not None:
            thread.check_caller()
        return self._lock

    def _call(self, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        with self._locked():
            if self._closed:
                raise OutboxClosedError(CLOSED)
            self._thread = self._thread or _LoopThread()
            future = self._thread.begin(make())
        return _result(future)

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
