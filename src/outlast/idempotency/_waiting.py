"""How a store waits without blocking, whichever event loop calls it."""

import asyncio
import contextlib
import contextvars
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from outlast._model.errors import StoreError, StoreUnavailableError

T = TypeVar("T")

MOST_WAITING_THREADS = 1_000

_waiting_threads: set[object] = set()


class Gate:
    """A semaphore that serves in order of arrival, and belongs to no one loop."""

    def __init__(self, places: int) -> None:
        self._free = places
        self._lock = threading.Lock()
        self._line: deque[asyncio.Future[None]] = deque()
        self._waiting: set[asyncio.Future[None]] = set()

    async def enter(self, timeout_s: float) -> None:
        """Raises `TimeoutError`."""
        with self._lock:
            if self._free:
                self._free -= 1
                return
            turn = asyncio.get_running_loop().create_future()
            self._line.append(turn)
            self._waiting.add(turn)
        try:
            async with asyncio.timeout(timeout_s):
                await turn
        except BaseException:
            with self._lock:
                was_let_in = turn not in self._waiting
                self._waiting.discard(turn)
            if was_let_in:
                self.leave()
            raise

    def leave(self) -> None:
        with self._lock:
            while self._line:
                turn = self._line.popleft()
                if turn in self._waiting:
                    self._waiting.remove(turn)
                    if turn.get_loop() is running_loop():
                        _wake(turn)
                        return
                    with contextlib.suppress(RuntimeError):  # its loop is closed
                        turn.get_loop().call_soon_threadsafe(_wake, turn)
                        return
            self._free += 1


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


@contextlib.contextmanager
def keeping_a_thread() -> Iterator[None]:
    """Around a wait on the event loop for which a handler's thread is blocked.

    FastAPI has 40 threads, by anyio's limiter. If waiters had them all, the request that they wait
    for could not get one to finish its answer. So the limit is higher by one for each waiter.
    """
    if len(_waiting_threads) >= MOST_WAITING_THREADS:
        raise StoreUnavailableError(
            f"{MOST_WAITING_THREADS:,} threads are already waiting in connection(). Keep "
            "transactions short, or wait without a thread, by Depends(request_connection)."
        )
    anyio = sys.modules.get("anyio.to_thread")
    limiter = anyio.current_default_thread_limiter() if anyio else None
    _waiting_threads.add(waiter := object())
    if limiter is not None:
        limiter.total_tokens += 1
    try:
        yield
    finally:
        _waiting_threads.remove(waiter)
        if limiter is not None:
            limiter.total_tokens -= 1


def _wake(turn: asyncio.Future[None]) -> None:
    if not turn.done():
        turn.set_result(None)


class Clerk:
    """Does jobs one after the other: on a thread of its own, or at once if they cannot block.

    The loop's executor would not do, since handlers can fill it while they wait for these jobs.
    """

    def __init__(self, *, threaded: bool) -> None:
        self._threaded = threaded
        self._lock = threading.RLock()
        self._executor: ThreadPoolExecutor | None = None
        self._process = 0

    async def do(self, job: Callable[[], T]) -> T:
        with self._lock:
            if not self._threaded:
                return job()
            done = self._thread().submit(contextvars.copy_context().run, job)
        return await asyncio.wrap_future(done)

    def do_later(self, job: Callable[[], object]) -> None:
        """Ahead of all later jobs, whatever becomes of the caller."""
        with self._lock:
            if self._threaded:
                with contextlib.suppress(StoreError):  # which `do` has reported
                    self._thread().submit(job)
            else:
                job()

    def close(self, last_job: Callable[[], object]) -> None:
        with self._lock:
            executor, self._executor = self._executor, None
            if executor is not None:
                executor.shutdown()
            last_job()

    def _thread(self) -> ThreadPoolExecutor:
        if self._executor is None:
            self._executor = ThreadPoolExecutor(1, "outlast-idempotency")
            self._process = os.getpid()
        if self._process != os.getpid():
            raise StoreError(
                "The idempotency store was used before this process was forked, and neither its "
                "threads nor its connections survive that. Call its close() before the fork."
            )
        return self._executor
