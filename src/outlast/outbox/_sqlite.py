"""The outbox's store in a SQLite file, which the threads and processes of one machine may share."""

import asyncio
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from outlast._model.errors import StoreFullError
from outlast.outbox._errors import OutboxClosedError
from outlast.outbox._file import File
from outlast.outbox._sql_store import SqlOutboxStore, Work
from outlast.stores.sqlite.files import resolved

T = TypeVar("T")
_Job: TypeAlias = tuple[Work[Any], Future[Any]]

_WRITES_PER_COMMIT = 256
_CLOSING_PATIENCE_S = 2.0

FORKED = (
    "This outbox was used before the process forked, and its thread and its connection cannot "
    "come along. Make a new outbox, with a new client, after the fork."
)


class SqliteOutboxStore(SqlOutboxStore):
    """Items in a file, which the processes of one machine may share. Every commit is synced.

    With `create=False`, a file that holds no outbox is refused.
    """

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        self.path = resolved(path, "outbox", "For one in memory, use MemoryOutboxStore().")
        self._where = f'"{os.fspath(path)}"'
        self._create = create
        self._lock = threading.Lock()  # so that no work is handed to a link that is closing
        self._link: _Link | None = None

    def _hand_over(self, hand: Callable[["_Link"], Future[T]]) -> asyncio.Future[T]:
        if self._is_inherited():  # first, since the lock may have been held at the fork
            raise OutboxClosedError(FORKED)
        with self._lock:
            self._link = self._link or _Link(File(self.path, self._where, self._create))
            return asyncio.wrap_future(hand(self._link))

    def _is_inherited(self) -> bool:
        return (link := self._link) is not None and link.pid != os.getpid()

    async def _read(self, work: Work[T]) -> T:
        return await self._hand_over(lambda link: link.read(work))

    async def _write(self, work: Work[T]) -> T:
        return await self._hand_over(lambda link: link.write(work))

    async def close(self) -> None:
        if self._is_inherited():
            return
        with self._lock:
            link, self._link = self._link, None
        if link is not None:
            await link.close()


class _Link:
    """A thread for the file. Writes that arrive during one commit share the next."""

    def __init__(self, file: File) -> None:
        self.pid = os.getpid()
        self._file = file
        self._writes: deque[_Job] = deque()
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._closed: Future[None] = Future()
        # No executor, which would refuse the writes of a program that is about to exit.
        serving = (self._calls, file, self._closed)
        threading.Thread(target=_serve, args=serving, name="outlast-outbox", daemon=True).start()
        weakref.finalize(self, self._calls.put, None).atexit = False

    def read(self, work: Work[T]) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put(partial(self._carry_out, [(work, future)], "BEGIN"))
        return future

    def write(self, work: Work[T]) -> Future[T]:
        future: Future[T] = Future()
        self._writes.append((work, future))
        self._calls.put(self._commit)
        return future

    def _commit(self) -> None:
        waiting = min(len(self._writes), _WRITES_PER_COMMIT)
        self._carry_out([self._writes.popleft() for _ in range(waiting)], "BEGIN IMMEDIATE")

    def _carry_out(self, jobs: list[_Job], begin: str) -> None:
        jobs = [(work, future) for work, future in jobs if future.set_running_or_notify_cancel()]
        if jobs:
            self._transact(jobs, begin)

    def _transact(self, jobs: list[_Job], begin: str) -> None:
        try:
            results = self._file.run(lambda db: [work(db) for work, _ in jobs], begin)
        except BaseException as error:
            for job in jobs:
                if isinstance(error, StoreFullError) and len(jobs) > 1:
                    self._transact([job], begin)  # there may be room for all but a large one
                else:
                    job[1].set_exception(error)
        else:
            for (_, future), result in zip(jobs, results, strict=True):
                future.set_result(result)

    async def close(self) -> None:
        self._calls.put(None)
        closed = asyncio.wrap_future(self._closed)
        await asyncio.wait([closed], timeout=_CLOSING_PATIENCE_S)
        if not closed.done():  # it waits for another process's lock
            await asyncio.to_thread(self._file.abandon)
        await closed


def _serve(calls: SimpleQueue[Callable[[], None] | None], file: File, closed: Future[None]) -> None:
    """Outside `_Link`, so that one that is dropped unclosed is collected, and its thread ends."""
    closed.set_running_or_notify_cancel()
    try:
        while call := calls.get():
            call()
            del call
        file.close()
    finally:
        closed.set_result(None)
