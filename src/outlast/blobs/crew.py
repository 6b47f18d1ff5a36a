"""Threads that do blocking jobs for any event loop, and exist only while there are jobs."""

import asyncio
import contextlib
import threading
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable
from concurrent.futures import CancelledError, Future
from typing import Any, TypeAlias, TypeVar

from outlast._model.errors import StoreUnavailableError

T = TypeVar("T")

# Work calls this just before the step that others can see. It raises if the job was cancelled, and
# once it has returned the job can no longer be.
NoWayBack: TypeAlias = Callable[[], None]
Work: TypeAlias = Callable[[NoWayBack], T]


class Crew:
    """Jobs of one line run one at a time, in order. Its threads keep no process alive."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._lock = threading.Lock()
        self._threads = 0
        self._lines: dict[Hashable, OrderedDict[Future[Any], Work[Any]]] = {}
        self._ready: deque[tuple[Future[Any], Work[Any]]] = deque()

    def submit(self, work: Work[T], line: Hashable = None) -> Future[T]:
        job: Future[T] = Future()
        line = object() if line is None else line
        job.add_done_callback(lambda job: self._leave(line, job))
        with self._lock:
            if line not in self._lines:
                self._make_ready(job, work)
                self._lines[line] = OrderedDict()
            self._lines[line][job] = work
        return job

    def unfinished(self) -> list[Future[Any]]:
        with self._lock:
            return [job for jobs in self._lines.values() for job in jobs]

    def _leave(self, line: Hashable, job: Future[Any]) -> None:
        """A cancelled job can have no effect, so the next need not wait for its thread."""
        with self._lock:
            jobs = self._lines[line]
            was_first = next(iter(jobs)) is job
            del jobs[job]
            if not jobs:
                del self._lines[line]
            elif was_first:
                self._make_ready(*next(iter(jobs.items())))

    def _make_ready(self, job: Future[Any], work: Work[Any]) -> None:
        if self._threads < self._size:
            try:
                threading.Thread(target=self._serve, name="outlast-blobs", daemon=True).start()
                self._threads += 1
            except RuntimeError as error:
                if not self._threads:
                    raise StoreUnavailableError(
                        f"The blob store cannot start a thread just now ({error})."
                    ) from None
        self._ready.append((job, work))

    def _serve(self) -> None:
        while ready := self._take():
            _do(*ready)
            del ready  # outside the lock, since this may free a store and close it

    def _take(self) -> tuple[Future[Any], Work[Any]] | None:
        with self._lock:
            if self._ready:
                return self._ready.popleft()
            self._threads -= 1
            return None


def _do(job: Future[T], work: Work[T]) -> None:
    passed: bool | None = None

    def no_way_back() -> None:
        nonlocal passed
        if passed is None:
            passed = job.set_running_or_notify_cancel()
        if not passed:
            raise CancelledError

    if job.cancelled():
        return
    with contextlib.suppress(CancelledError):
        try:
            result = work(no_way_back)
        except BaseException as error:
            no_way_back()
            job.set_exception(error)
        else:
            no_way_back()
            job.set_result(result)


async def outcome(job: Future[T]) -> T:
    """Once cancelling this has ended it, the job has either had its effect or never will."""
    try:
        await ending(job)
    except asyncio.CancelledError:
        if not job.cancel():
            await ending(job)
        raise
    return job.result()


async def ending(job: Future[Any]) -> None:
    loop, ended = asyncio.get_running_loop(), asyncio.Event()

    def tell(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ended.set)

    job.add_done_callback(tell)
    await ended.wait()
