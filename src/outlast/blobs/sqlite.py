"""Blobs in a table of a SQLite file, which may be the one that holds an engine's runs."""

import os
import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path

from outlast._model.limits import printable
from outlast.blobs.crew import NoWayBack
from outlast.blobs.threaded import ThreadedBlobStore
from outlast.stores.sqlite.connection import DURABLE, FileConnection
from outlast.stores.sqlite.files import check_path, resolved, use_wal, version_in

_VERSION = 1
_TABLES = (
    "CREATE TABLE outlast_blobs (key BLOB NOT NULL PRIMARY KEY, data BLOB NOT NULL)",
    "CREATE TABLE outlast_blobs_schema (version INTEGER NOT NULL)",
    f"INSERT INTO outlast_blobs_schema VALUES ({_VERSION})",
)
# Values go through `blobopen`. A parameter or a row is copied under the GIL, which stalls the loop.
_MAKE_ROOM = "INSERT OR REPLACE INTO outlast_blobs VALUES (?, zeroblob(?))"


class SqliteBlobStore(ThreadedBlobStore):
    """Blobs in a file that the processes of one machine may share. The first write creates it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = resolved(path, "blob database")
        super().__init__(partial(_Database, self.path), threads=1)

    def __repr__(self) -> str:
        return f"SqliteBlobStore({str(self.path)!r})"


class _Database:
    """For one reading thread and one writing thread at a time."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._where = f'"{printable(str(path))}"'
        self._reader = FileConnection(path.as_uri(), self._where)
        self._writer = FileConnection(path.as_uri(), self._where, DURABLE)
        self._is_durable = False

    def read(self, key: bytes) -> bytes | None:
        def select(db: sqlite3.Connection) -> bytes | None:
            if not self._has_tables(db):
                return None
            rows = db.execute("SELECT rowid FROM outlast_blobs WHERE key = ?", (key,)).fetchall()
            if not rows:
                return None
            with db.blobopen("outlast_blobs", "data", rows[0][0], readonly=True) as blob:
                return blob.read()

        if not self._reader.times_connected and not self._exists():
            return None
        return self._reader.run(select, "BEGIN")

    # SQLite does not sync a commit that changes no page. But what such a commit finds may be the
    # work of a process that died before its own sync, so both of these always change one.

    def write(self, key: bytes, data: bytes, no_way_back: NoWayBack) -> None:
        def replace(db: sqlite3.Connection) -> None:
            if not self._has_tables(db):
                for statement in _TABLES:
                    db.execute(statement)
            row = db.execute(_MAKE_ROOM, (key, len(data))).lastrowid or 0
            with db.blobopen("outlast_blobs", "data", row) as blob:
                blob.write(data)

        self._change(replace, no_way_back)

    def delete(self, key: bytes, no_way_back: NoWayBack) -> None:
        def remove(db: sqlite3.Connection) -> None:
            if self._has_tables(db):
                db.execute("INSERT OR IGNORE INTO outlast_blobs VALUES (?, x'')", (key,))
                db.execute("DELETE FROM outlast_blobs WHERE key = ?", (key,))

        if self._is_durable or self._exists():
            self._change(remove, no_way_back)

    def close(self) -> None:
        self._reader.close()
        self._writer.close()

    def _change(self, work: Callable[[sqlite3.Connection], None], no_way_back: NoWayBack) -> None:
        def transaction(db: sqlite3.Connection) -> None:
            work(db)
            no_way_back()

        writer = self._writer
        if not self._is_durable:
            self._exists()
            # Look before writing anything, so that a file that is refused stays as it was.
            writer.run(self._has_tables, "BEGIN")
            writer.run(lambda db: use_wal(db, self._where))
            self._is_durable = True
        writer.run(transaction, "BEGIN IMMEDIATE")

    def _exists(self) -> bool:
        """A path that cannot be a database is refused."""
        return check_path(self._path, self._where)

    def _has_tables(self, db: sqlite3.Connection) -> bool:
        """A newer format is refused."""
        return bool(version_in(db, "outlast_blobs_schema", _VERSION, "blobs", self._where))
