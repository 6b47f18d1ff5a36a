"""An event loop on a thread of its own, for `SyncEngine`."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from outlast._model.errors import EngineClosedError

T = TypeVar("T")

_WAIT_FOR_THE_THREAD_S = 5.0  # an async step that ignores its cancellation keeps it alive


class Host:
    def __init__(self) -> None:
        self._pid = os.getpid()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._stop = asyncio.Event()
        self._lock = threading.Lock()  # so that no call is handed to a loop that will not run it
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, name="outlast-engine", daemon=True)
        self._thread.start()

    def _serve(self) -> None:
        with self._runner:
            try:
                self._runner.run(self._stop.wait())
            finally:
                self._stopping = True

    @property
    def is_inherited(self) -> bool:
        return os.getpid() != self._pid

    def check_caller(self) -> None:
        if self.is_inherited:
            raise EngineClosedError(
                "This SyncEngine was opened before the process forked, and its thread did not "
                "come along. Open it after the fork; until its first call it is safe to fork."
            )
        if threading.current_thread() is self._thread:
            raise EngineClosedError(
                "A SyncEngine was called from its own event loop, where it would wait for ever. "
                "Call it from a sync step."
            )

    def call(self, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def attempt() -> tuple[T] | Exception:
            # As a value: on its way between threads, asyncio would replace a TimeoutError.
            try:
                return (await make(),)
            except Exception as error:
                return error

        with self._lock:
            if self._stopping:
                raise EngineClosedError("The engine has been closed. Call open() to use it again.")
            future = asyncio.run_coroutine_threadsafe(attempt(), self._loop)
        try:
            outcome = future.result()
        except concurrent.futures.CancelledError:
            raise EngineClosedError("The engine was closed during this call.") from None
        finally:
            future.cancel()  # after Ctrl-C
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    def stop(self) -> None:
        with self._lock:
            if not self._stopping:
                self._stopping = True
                self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(_WAIT_FOR_THE_THREAD_S)
