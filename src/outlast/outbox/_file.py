"""The connection to an outbox's file: made when it is needed, and checked before it is used."""

import contextlib
import logging
import sqlite3
from pathlib import Path
from typing import TypeVar

from outlast._model.errors import StoreError, StoreUnavailableError
from outlast.blobs.disk import sync_directory
from outlast.outbox import _tables
from outlast.outbox._sql_store import Work
from outlast.stores.forks import Hold
from outlast.stores.sqlite.connection import DURABLE, Connection, FileConnection
from outlast.stores.sqlite.files import check_path, use_wal

T = TypeVar("T")

logger = logging.getLogger("outlast.outbox")


class File:
    """A connection that is made when it is needed, and made again if someone has closed it."""

    def __init__(self, path: Path, where: str, create: bool) -> None:
        self._path = path
        self._where = where
        self._create = create
        self._abandoned = False
        self._open: tuple[Hold, Connection] | None = None
        self._inode: int | None = None

    def run(self, work: Work[T], begin: str) -> T:
        result = self._run_connected(work, begin)
        # SQLite would go on committing to a file that nobody can find again.
        if self._inode != self._inode_now():
            self.close()
            self._inode = None
            loss = (
                f"{self._where} was deleted or replaced while it was open, and its items went "
                "with it. Write them again."
            )
            logger.error(loss)  # since only one caller is told, and the next finds it empty
            raise StoreError(loss)
        return result

    def _run_connected(self, work: Work[T], begin: str) -> T:
        while True:
            connection = self._connection()
            try:
                return connection.run(work, begin)
            except StoreUnavailableError:
                if self._open is not None:  # or it was disconnected, and nothing was committed
                    raise

    def close(self) -> None:
        opened, self._open = self._open, None
        if opened is not None:
            opened[1].close()

    def abandon(self) -> None:
        """From any thread. Whatever waits for a lock fails."""
        self._abandoned = True
        self.close()

    def _connection(self) -> Connection:
        if (opened := self._open) is not None:
            with contextlib.suppress(KeyError, sqlite3.ProgrammingError):
                _ = opened[0].connections[opened[0].uri].in_transaction  # raises once it is closed
                return opened[1]
            self.close()
        if self._abandoned:
            raise StoreError(f"{self._where} has been closed.")
        try:
            check_path(self._path, self._where, "outbox", create=self._create)
            uri = f"{self._path.as_uri()}?mode={'rwc' if self._create else 'rw'}"
            connection = FileConnection(uri, self._where, DURABLE)
            self._open = connection.hold, connection
            self._prepare(connection)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise StoreError(f"Cannot use {self._where}: {error.strerror}.") from None
            raise
        self._inode = self._inode or self._inode_now()
        return connection

    def _inode_now(self) -> int | None:
        try:
            return self._path.stat().st_ino
        except OSError:
            return None

    def _prepare(self, connection: Connection) -> None:
        """Look before writing anything, so that a file that is refused stays as it was."""
        where = self._where
        exists = connection.run(lambda db: _tables.exist(db, where), "BEGIN")
        if not (exists or self._create):
            raise StoreError(f"{where} is not an outbox. Give the path of an outbox's file.")
        connection.run(lambda db: use_wal(db, where))
        if not exists:
            connection.run(lambda db: _tables.create(db, where), "BEGIN IMMEDIATE")
        # Not only when it is new: whoever made the file may have died before this point.
        sync_directory(self._path.parent)
