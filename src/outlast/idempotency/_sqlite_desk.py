"""The connections of a SQLite idempotency store, and the tables that they add on first use."""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from outlast._model.errors import StoreError
from outlast.idempotency import _rows
from outlast.idempotency._waiting import Clerk
from outlast.stores.forks import Hold
from outlast.stores.sqlite.connection import DURABLE, connect
from outlast.stores.sqlite.files import check_path, use_wal, version_in

T = TypeVar("T")

WRITE = "BEGIN IMMEDIATE"
_TABLES = (
    """CREATE TABLE outlast_idempotency (
        owner TEXT NOT NULL, key TEXT NOT NULL, state TEXT NOT NULL, fingerprint TEXT NOT NULL,
        token TEXT NOT NULL, renewed_at REAL NOT NULL, lease_s REAL NOT NULL,
        expires_at REAL NOT NULL, subject TEXT, status INTEGER, headers TEXT, body BLOB,
        PRIMARY KEY (owner, key)
    )""",
    "CREATE INDEX outlast_idempotency_expiry ON outlast_idempotency (expires_at)",
    """CREATE INDEX outlast_idempotency_subject
        ON outlast_idempotency (subject) WHERE subject IS NOT NULL""",
    f"CREATE TABLE outlast_idempotency_schema AS SELECT {_rows.VERSION} AS version",
)
_RENEWALS = """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS renewals (token TEXT PRIMARY KEY, at REAL, until REAL);
    CREATE INDEX IF NOT EXISTS renewals_until ON renewals (until)"""


def has_tables(db: sqlite3.Connection, where: str) -> bool:
    """Tables from a newer Outlast are refused."""
    return bool(version_in(db, "outlast_idempotency_schema", _rows.VERSION, _rows.WHAT, where))


class Desk:
    """A thread and its connections, each opened when it is needed and again if it was closed."""

    def __init__(
        self, path: Path | None, uri: str, renewals_uri: str, where: str, clerk: Clerk
    ) -> None:
        self._path = path
        self.clerk = clerk
        self.hold = Hold(uri, where)
        self.connections = self.hold.connections
        self._uri, self._renewals_uri, self._where = uri, renewals_uri, where

    async def do(self, job: Callable[[], T]) -> T:
        """No fork closes the connections while `job` runs."""

        def holding() -> T:
            with self.hold.lock:
                return job()

        self.hold.check_process()
        return await self.clerk.do(holding)

    def records(self) -> sqlite3.Connection:
        return self._open(self._uri, self._prepare)

    def renewals(self) -> sqlite3.Connection:
        try:
            return self._open(self._renewals_uri, lambda db: db.executescript(_RENEWALS))
        except sqlite3.DatabaseError as error:
            if type(error) is not sqlite3.DatabaseError:  # which is how damage is reported
                raise
            raise StoreError(
                f'The file of "-renewals" beside {self._where} is damaged ({error}). It holds no '
                "answers: stop your servers, and delete it."
            ) from None

    def hang_up(self) -> None:
        with self.hold.lock:
            self.hold.disconnect()
            self.hold.forget_process()

    def _open(
        self, uri: str, prepare: Callable[[sqlite3.Connection], object]
    ) -> sqlite3.Connection:
        with contextlib.suppress(KeyError, sqlite3.ProgrammingError):
            self.connections[uri].cursor()
            return self.connections[uri]
        self.hold.admit()
        if self._path is not None:
            check_path(self._path, self._where)
        db = connect(uri, self._where)
        try:
            prepare(db)
        except BaseException:
            db.close()
            raise
        self.connections[uri] = db
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        """Look before writing anything, so that a file that is refused stays as it was."""
        db.executescript(DURABLE)
        is_set_up = has_tables(db, self._where)
        if self._path is not None:
            use_wal(db, self._where)
        if not is_set_up:
            db.execute(WRITE)
            if not has_tables(db, self._where):
                for statement in _TABLES:
                    db.execute(statement)
            db.execute("COMMIT")
