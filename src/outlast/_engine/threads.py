"""Blocking calls on threads, with their outcomes handed back to the event loop."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, Protocol, TypeAlias, TypeVar

from outlast._model.errors import EngineClosedError

T = TypeVar("T")

_ASK_FOR_A_THREAD_AGAIN_S = 0.1

OnDone: TypeAlias = Callable[[Any, BaseException | None], None]


class Threads(Protocol):
    def submit(self, work: Callable[[], object], on_done: OnDone) -> None:
        """Do `work`, then call `on_done(result, error)` from a plain callback of the loop."""

    def close(self) -> None: ...


async def call(threads: Threads, work: Callable[[], T]) -> T:
    future: asyncio.Future[T] = asyncio.get_running_loop().create_future()

    def on_done(result: T, error: BaseException | None) -> None:
        if future.done():
            return
        if error is None:
            future.set_result(result)
        else:
            future.set_exception(error)

    threads.submit(work, on_done)
    return await future


class ThreadPool:
    """Unlike `ThreadPoolExecutor`, it lets the process exit while a step is stuck."""

    def __init__(self, name: str, size: int) -> None:
        self._name = name
        self._size = size
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[[], object], OnDone] | None] = SimpleQueue()
        self._finished: deque[tuple[OnDone, object, BaseException | None]] = deque()
        self._loop_is_woken = False
        self._threads = 0
        self._unfinished = 0
        self._closed = False

    def submit(self, work: Callable[[], object], on_done: OnDone) -> None:
        if self._closed:
            self._loop.call_soon(on_done, None, EngineClosedError("The engine has closed."))
            return
        self._unfinished += 1
        self._jobs.put((work, on_done))
        if self._threads < min(self._unfinished, self._size):
            self._add_thread()

    def _add_thread(self) -> None:
        try:
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        except RuntimeError:  # the system has no thread to give: make do, or ask again soon
            if not self._threads:
                self._loop.call_later(_ASK_FOR_A_THREAD_AGAIN_S, self._add_first_thread)
        else:
            self._threads += 1

    def _add_first_thread(self) -> None:
        if not (self._threads or self._closed):
            self._add_thread()

    def close(self) -> None:
        self._closed = True
        for _ in range(self._threads):
            self._jobs.put(None)

    def _serve(self) -> None:
        while (job := self._jobs.get()) is not None:
            self._do(*job)
            del job

    def _do(self, work: Callable[[], object], on_done: OnDone) -> None:
        try:
            self._finished.append((on_done, work(), None))
        except BaseException as error:
            self._finished.append((on_done, None, error))
        # One wake-up serves all the jobs that finish before the loop gets to it.
        if not self._loop_is_woken:
            self._loop_is_woken = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._report)

    def _report(self) -> None:
        self._loop_is_woken = False
        try:
            while self._finished:
                on_done, result, error = self._finished.popleft()
                self._unfinished -= 1
                on_done(result, error)
        finally:
            if self._finished:
                self._loop.call_soon(self._report)


class NoThreads:
    """Does the work on the loop itself, for calls that never block."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()

    def submit(self, work: Callable[[], object], on_done: OnDone) -> None:
        try:
            result = work()
        except Exception as error:
            self._loop.call_soon(on_done, None, error)
        else:
            self._loop.call_soon(on_done, result, None)

    def close(self) -> None:
        """There is nothing to stop."""
