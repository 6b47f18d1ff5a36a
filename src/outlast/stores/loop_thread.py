"""An event loop on a thread of its own, which blocking code calls into."""

import asyncio
import concurrent.futures
import os
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

_WAIT_FOR_THE_THREAD_S = 5.0  # a task that ignores its cancellation keeps it alive


class Refusals(NamedTuple):
    """What a caller is told when its call cannot be carried out."""

    error: type[Exception]
    after_a_fork: str
    on_own_thread: str
    after_closing: str
    during_closing: str


class LoopThread:
    def __init__(self, name: str, refusals: Refusals) -> None:
        self._refusals = refusals
        self._pid = os.getpid()
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._loop = self._runner.get_loop()
        self._stop = asyncio.Event()
        # So that no call is handed to a loop that will not run it. A signal's handler may re-enter.
        self._lock = threading.RLock()
        self._stopping = False
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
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
            raise self._refusals.error(self._refusals.after_a_fork)
        if threading.current_thread() is self._thread:
            raise self._refusals.error(self._refusals.on_own_thread)

    def call(self, make: Callable[[], Coroutine[Any, Any, T]]) -> T:
        async def attempt() -> tuple[T] | Exception:
            # As a value: on its way between threads, asyncio would replace a TimeoutError.
            try:
                return (await make(),)
            except Exception as error:
                return error

        with self._lock:
            if self._stopping:
                raise self._refusals.error(self._refusals.after_closing)
            future = asyncio.run_coroutine_threadsafe(attempt(), self._loop)
        try:
            outcome = future.result()
        except concurrent.futures.CancelledError:
            raise self._refusals.error(self._refusals.during_closing) from None
        finally:
            future.cancel()  # after Ctrl-C
        if isinstance(outcome, Exception):
            raise outcome
        return outcome[0]

    def dismiss(self) -> None:
        """Have the thread end, without waiting for it."""
        if self.is_inherited:
            return
        with self._lock:
            if not self._stopping:
                self._stopping = True
                self._loop.call_soon_threadsafe(self._stop.set)

    def stop(self) -> None:
        self.dismiss()
        self._thread.join(_WAIT_FOR_THE_THREAD_S)
