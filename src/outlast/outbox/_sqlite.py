"""The outbox's store in a SQLite file, which the threads and processes of one machine may share."""

import asyncio
import contextlib
import os
import sqlite3
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

from outlast._model.errors import InvalidOptionError, StoreError
from outlast.outbox import _tables
from outlast.outbox._errors import OutboxClosedError
from outlast.outbox._sql_store import SqlOutboxStore, Work
from outlast.stores.sqlite.connection import DURABLE, Connection, connect

T = TypeVar("T")
_Job: TypeAlias = tuple[Work[Any], Future[Any]]

_WRITES_PER_COMMIT = 256
_CLOSING_PATIENCE_S = 2.0

FORKED = (
    "This outbox was used before the process forked, and its thread and its connection cannot "
    "come along. Open it after the fork."
)


class SqliteOutboxStore(SqlOutboxStore):
    """Every commit is synced. With `create=False`, a file that holds no outbox is refused."""

    def __init__(self, path: str | os.PathLike[str], *, create: bool = True) -> None:
        name = os.fspath(path)
        if not name or "\0" in name:
            raise InvalidOptionError("The outbox's path names no file. Give one, as outbox.db.")
        self.path = Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111
        self._where = f'"{name}"'
        self._create = create
        self._lock = threading.Lock()  # so that no work is handed to a link that is closing
        self._link: _Link | None = None

    def _linked(self) -> "_Link":
        if self._link is None:
            self._link = _Link(_File(self.path, self._where, self._create))
        elif self._link.pid != os.getpid():
            raise OutboxClosedError(FORKED)
        return self._link

    async def _read(self, work: Work[T]) -> T:
        with self._lock:
            future = self._linked().read(work)
        return await asyncio.wrap_future(future)

    async def _write(self, work: Work[T]) -> T:
        with self._lock:
            future = self._linked().write(work)
        return await asyncio.wrap_future(future)

    async def close(self) -> None:
        with self._lock:
            link, self._link = self._link, None
        if link is not None and link.pid == os.getpid():
            await link.close()


class _Link:
    """A thread for the file. Writes that arrive during one commit share the next."""

    def __init__(self, file: "_File") -> None:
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
        if not jobs:
            return
        try:
            results = self._file.run(lambda db: [work(db) for work, _ in jobs], begin)
        except BaseException as error:
            for _, future in jobs:
                future.set_exception(error)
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


def _serve(
    calls: SimpleQueue[Callable[[], None] | None], file: "_File", closed: Future[None]
) -> None:
    """Outside `_Link`, so that one that is dropped unclosed is collected, and its thread ends."""
    closed.set_running_or_notify_cancel()
    try:
        while call := calls.get():
            call()
            del call
        file.disconnect()
    finally:
        closed.set_result(None)


class _File:
    """A connection that is made when it is needed, and made again if someone has closed it."""

    def __init__(self, path: Path, where: str, create: bool) -> None:
        self._path = path
        self._where = where
        self._create = create
        self._abandoned = False
        self._open: tuple[sqlite3.Connection, Connection] | None = None
        self._inode: int | None = None

    def run(self, work: Work[T], begin: str) -> T:
        result = self._connection().run(work, begin)
        # SQLite would go on committing to a file that nobody can find again.
        if self._inode != self._inode_now():
            self.disconnect()
            raise StoreError(
                f"{self._where} was deleted or replaced while it was open, and its items went "
                "with it. Write them again."
            )
        return result

    def disconnect(self) -> None:
        opened, self._open = self._open, None
        if opened is not None:
            opened[1].close()

    def abandon(self) -> None:
        """From any thread. Whatever waits for a lock fails."""
        self._abandoned = True
        self.disconnect()

    def _connection(self) -> Connection:
        if (opened := self._open) is not None:
            with contextlib.suppress(sqlite3.ProgrammingError):
                _ = opened[0].in_transaction  # raises once it is closed
                return opened[1]
        if self._abandoned:
            raise StoreError(f"{self._where} has been closed.")
        try:
            self._check_path()
            db = connect(
                f"{self._path.as_uri()}?mode={'rwc' if self._create else 'rw'}", self._where
            )
            self._open = db, (connection := Connection(db, self._where))
            self._prepare(connection)
        except BaseException as error:
            self.disconnect()
            if isinstance(error, OSError):
                raise StoreError(f"Cannot use {self._where}: {error.strerror}.") from None
            raise
        self._inode = self._inode_now()
        return connection

    def _inode_now(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except OSError:
            return None

    def _check_path(self) -> None:
        path, where = self._path, self._where
        if not (self._create or path.exists()):
            raise StoreError(f"There is no outbox at {where}. Check the path.")
        if not path.parent.is_dir():
            raise StoreError(f"The folder of {where} does not exist. Create it first.")
        # SQLite takes a file of one byte for an empty database, and would overwrite it.
        if path.exists() and (not path.is_file() or path.stat().st_size == 1):
            raise StoreError(f"{where} is not an outbox. Give the path of an outbox's file.")

    def _prepare(self, connection: Connection) -> None:
        """Look before writing anything, so that a file that is refused stays as it was."""
        where = self._where
        exists = connection.run(lambda db: _tables.exist(db, where), "BEGIN")
        if not (exists or self._create):
            raise StoreError(f"{where} is not an outbox. Give the path of an outbox's file.")
        connection.run(lambda db: db.executescript(DURABLE))
        mode = connection.run(lambda db: db.execute("PRAGMA journal_mode = WAL").fetchall())
        if mode != [("wal",)]:
            raise StoreError(f"{where} cannot keep a write-ahead log. Use a local disk.")
        if not exists:
            connection.run(lambda db: _tables.create(db, where), "BEGIN IMMEDIATE")
        # Not only when it is new: whoever made the file may have died before this point.
        _sync_folder(self._path.parent)


def _sync_folder(folder: Path) -> None:
    if os.name == "posix":  # Windows cannot open a folder, and journals its entries
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
