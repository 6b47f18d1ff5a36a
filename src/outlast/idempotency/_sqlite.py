"""The idempotency stores in a SQLite file and in memory.

SQLite has one writer, and a handler may be it for long. So renewals go to a second, small database.
Losing that one loses no answer: it only makes claims go stale.
"""

import asyncio
import contextlib
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from outlast._model.durations import Duration, format_seconds, to_seconds
from outlast._model.errors import StoreError, StoreUnavailableError
from outlast._model.limits import check_count, check_name
from outlast.idempotency import _rows
from outlast.idempotency._sqlite_desk import WRITE, has_tables
from outlast.idempotency._sqlite_desk import Desk as _Desk
from outlast.idempotency._sqlite_guard import LentSqlite
from outlast.idempotency._waiting import Clerk, Gate
from outlast.idempotency.contract import (
    PURGED_PER_CLAIM,
    IdempotencyStore,
    RecordId,
    Rule,
    Seen,
    Transaction,
)
from outlast.stores.contract import WouldWait
from outlast.stores.forks import LongHold
from outlast.stores.sqlite.connection import DURABLE, Connection, connect, explain, is_busy
from outlast.stores.sqlite.files import resolved

T = TypeVar("T")

_FIRST_PAUSE_S = 0.001
_LONGEST_PAUSE_S = 0.02
_GO_ON = "SELECT 1"  # in the place of a BEGIN, for a transaction that is open

_READ = f"SELECT {_rows.COLUMNS} FROM main.outlast_idempotency WHERE owner = ? AND key = ?"
_PUT = f"REPLACE INTO main.outlast_idempotency (owner, key, {_rows.COLUMNS}) VALUES (?{',?' * 11})"
_REMOVE = "DELETE FROM main.outlast_idempotency WHERE owner = ? AND key = ?"
_TOMBSTONE = f"UPDATE main.outlast_idempotency SET {_rows.ERASE} WHERE subject = ?"
_EXPIRED = "SELECT owner, key, state, token FROM main.outlast_idempotency WHERE expires_at <= ?"
_IS_RENEWED = "SELECT 1 FROM renewals WHERE token = ? AND until > ?"


class _Sqlite(IdempotencyStore):
    def __init__(
        self,
        path: Path | None,
        uris: tuple[str, str],
        where: str,
        clock: Callable[[], float],
        timeout: Duration,
    ) -> None:
        self._uri, self._where, self._clock = uris[0], where, clock
        self._timeout_s = to_seconds(timeout, "timeout")
        self._path, self._uris = path, uris
        self._set_up_desks()

    def _set_up_desks(self) -> None:
        place, threaded = (self._path, *self._uris, self._where), self._path is not None
        self._writer = _Desk(*place, Clerk(threaded=threaded))
        # In memory a read would lock a commit out, so there they take turns.
        self._reader = _Desk(*place, Clerk(threaded=True) if threaded else self._writer.clerk)
        self._gate = Gate(1)

    def local_time(self) -> float:
        return self._clock()

    async def read(self, id: RecordId) -> Seen:
        desk = self._reader
        return await self._patiently(desk, lambda: self._look(desk, desk.records(), id))

    async def update(self, id: RecordId, rule: Rule) -> Seen:
        return await self._write(lambda db: self._apply(db, id, rule))

    async def renew(self, token: str, lease_s: float) -> None:
        def renew(db: sqlite3.Connection) -> None:
            now = self._clock()
            db.execute("DELETE FROM renewals WHERE until < ?", (now,))
            db.execute("REPLACE INTO renewals VALUES (?, ?, ?)", (token, now, now + lease_s))

        desk = self._reader
        await self._patiently(desk, lambda: self._commit(desk.renewals(), renew, WRITE))

    async def begin(self) -> Transaction:
        await self._enter()
        transaction = _SqliteTransaction(self)
        try:
            await self._patiently(self._writer, transaction.open)
        except BaseException:
            transaction.drop()
            raise
        return transaction

    async def purge(self, limit: int = 1_000) -> int:
        check_count(limit, "limit")
        return await self._write(lambda db: self._purge(db, self._clock(), limit))

    def mark_deleted(self, connection: sqlite3.Connection, subject: str) -> None:
        """As `current_request().deleted(subject)`, in a transaction of your own."""
        subject = check_name(subject, "subject")
        if has_tables(connection, self._where):
            connection.execute(_TOMBSTONE, (subject,))

    def close(self) -> None:
        if self._reader.hold.is_inherited or self._writer.hold.is_inherited:
            self._set_up_desks()  # the old ones are the parent's, and may be locked for ever
        for desk in (self._reader, self._writer):
            desk.clerk.close(desk.hang_up)

    def _look(self, desk: _Desk, db: sqlite3.Connection, id: RecordId) -> Seen:
        rows = db.execute(_READ, id).fetchall()
        record = _rows.from_row(rows[0]) if rows else None
        if record is not None and record.state == "claimed":
            found = desk.renewals().execute(
                "SELECT at FROM renewals WHERE token = ?", [record.token]
            )
            for (at,) in found.fetchall():
                record = replace(record, renewed_at=at)
        return Seen(record, self._clock())

    def _apply(self, db: sqlite3.Connection, id: RecordId, rule: Rule) -> Seen:
        before, now = self._look(self._writer, db, id)
        after = rule(before, now)
        if after is None:
            db.execute(_REMOVE, id)
        elif after is not before:
            if after.state == "claimed":
                self._purge(db, now, PURGED_PER_CLAIM)
            db.execute(_PUT, (*id, *_rows.to_row(after)))
        return Seen(after, now)

    def _purge(self, db: sqlite3.Connection, now: float, limit: int) -> int:
        renewals = self._writer.renewals()
        with contextlib.closing(db.execute(_EXPIRED, (now,))) as expired:
            unheld = (
                (owner, key)
                for owner, key, state, token in expired
                if state != "claimed" or not renewals.execute(_IS_RENEWED, (token, now)).fetchall()
            )
            ids = list(islice(unheld, limit))
        db.executemany(_REMOVE, ids)
        return len(ids)

    def _commit(
        self, db: sqlite3.Connection, work: Callable[[sqlite3.Connection], T], begin: str
    ) -> T:
        return Connection(db, self._where).run(work, begin, wait=False)

    async def _write(self, work: Callable[[sqlite3.Connection], T]) -> T:
        desk = self._writer
        await self._enter()
        try:
            return await self._patiently(desk, lambda: self._commit(desk.records(), work, WRITE))
        finally:
            self._gate.leave()

    async def _enter(self) -> None:
        self._writer.hold.check_process()
        try:
            await self._gate.enter(self._timeout_s)
        except TimeoutError:
            raise self._too_busy() from None

    async def _patiently(self, desk: _Desk, job: Callable[[], T]) -> T:
        """Repeat `job` while others hold a lock. The thread is free in between."""
        waited_s, pause_s = 0.0, _FIRST_PAUSE_S
        while True:
            try:
                return await desk.do(job)
            except WouldWait:
                pass
            except sqlite3.Error as error:
                # In memory, a change of tables locks the other connections out until it commits.
                is_locked = getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_LOCKED
                if not (is_busy(error) or is_locked):
                    raise explain(error, self._where) from None
            if waited_s >= self._timeout_s:
                raise self._too_busy()
            await asyncio.sleep(pause_s)
            waited_s, pause_s = waited_s + pause_s, min(2 * pause_s, _LONGEST_PAUSE_S)

    def _too_busy(self) -> StoreError:
        return StoreUnavailableError(
            f"Others have been writing to {self._where} for {format_seconds(self._timeout_s)}. "
            "Keep transactions short, or raise the store's timeout."
        )


class _SqliteTransaction(Transaction):
    """It holds the store's gate, and has a connection that no later request will get."""

    def __init__(self, store: _Sqlite) -> None:
        self._store = store
        self._clerk = store._writer.clerk
        self._db: LentSqlite | None = None
        self._hold: LongHold | None = None
        self._is_over = False

    def open(self) -> None:
        store = self._store
        store._writer.records()
        store._writer.renewals()  # now, since the commit could not wait for another's setting it up
        self._close()
        self._hold = hold = LongHold(store._uri, store._where, wait=False)
        try:
            db = hold.connections[hold.uri] = LentSqlite._connect(hold.uri, hold.where)
            self.connection = self._db = db
            db.cursor().executescript(f"{DURABLE}; PRAGMA foreign_keys = ON; {WRITE}")
        except BaseException:
            self._close()  # so that one that waits for its turn holds up no fork
            raise
        self._db._lend()

    async def run(self, work: Callable[[Any], T]) -> T:
        return await self._clerk.do(lambda: work(self.connection))

    async def commit(
        self, change: tuple[RecordId, Rule] | None = None, deleted: Sequence[str] = ()
    ) -> None:
        def record(db: sqlite3.Connection) -> None:
            # First, since SQLite may give a new row the id of one that was just deleted.
            db.executemany(_TOMBSTONE, [(subject,) for subject in deleted])
            if change is not None:
                self._store._apply(db, *change)

        def commit() -> None:
            db, self._db = self.connection, None
            try:
                with db._taken_back():
                    db._require_transaction()
                    self._store._commit(db, record, _GO_ON)
            except WouldWait:
                raise self._store._too_busy() from None
            except sqlite3.Error as error:
                raise StoreUnavailableError(f"Lost {self._store._where} ({error}).") from None

        try:
            await self._clerk.do(commit)
        finally:
            self.drop()

    async def rollback(self) -> None:
        if not self._is_over:
            try:
                await self._clerk.do(self._close)
            finally:
                self.drop()

    def drop(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._clerk.do_later(self._close)
            self._store._gate.leave()

    def _close(self) -> None:
        db, self._db = self._db, None
        if db is not None:
            with contextlib.suppress(sqlite3.Error), db._taken_back():
                pass
        hold, self._hold = self._hold, None
        if hold is not None:
            hold.end()


class SqliteIdempotencyStore(_Sqlite):
    """Records in a file, beside your own tables. The processes of one machine may share it.

    `timeout` is how long a request waits for its turn to write.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        timeout: Duration = 30,
        clock: Callable[[], float] = time.time,
    ) -> None:
        otherwise = "A URL goes to the middleware's url=. For memory, use MemoryIdempotencyStore()."
        self.path = resolved(path, "idempotency database", otherwise)
        uri = self.path.as_uri()
        where = f'"{os.fspath(path)}"'
        super().__init__(self.path, (uri, f"{uri}-renewals"), where, clock, timeout)


class MemoryIdempotencyStore(_Sqlite):
    """SQLite in memory, for tests. It starts no thread, and keeps its data as long as it exists."""

    def __init__(self, *, timeout: Duration = 30, clock: Callable[[], float] = time.time) -> None:
        name, where = os.urandom(16).hex(), "the in-memory database"
        uris = [f"file:outlast-{name}-{part}?mode=memory&cache=shared" for part in "ab"]
        super().__init__(None, (uris[0], uris[1]), where, clock, timeout)
        for uri in uris:  # such a database lasts as long as some connection to it
            weakref.finalize(self, connect(uri, where).close)
        for desk in (self._reader, self._writer):
            weakref.finalize(self, desk.hang_up)
