"""`SqliteStore`: opens the database, and runs each operation as one transaction."""

import contextlib
import json
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from outlast._model.errors import InvalidOptionError, StoreError, StoreUnavailableError
from outlast._model.journal import to_json
from outlast._model.mail import Letter
from outlast._model.status import Status
from outlast.stores.contents import Contents
from outlast.stores.contract import (
    Batch,
    Committed,
    Join,
    Leave,
    LoadedRun,
    Outcome,
    RunQuery,
    Start,
    StateStore,
    StoredRun,
    WorkerRecord,
)
from outlast.stores.sqlite import borrowing, files, memory, reads, schema, surveys, writes
from outlast.stores.sqlite.claims import Claims
from outlast.stores.sqlite.connection import DURABLE, OLDEST_SQLITE, Connection, FileConnection
from outlast.stores.sqlite.contents import SqliteContents
from outlast.stores.sqlite.lending import Loan
from outlast.stores.sqlite.locks import WorkerLocks
from outlast.stores.sqlite.notes import SqliteNotes
from outlast.stores.sqlite.padding import LogPadding
from outlast.stores.sqlite.watcher import Watcher

T = TypeVar("T")

Setup: TypeAlias = Literal["always", "if-empty", "never"]

_PRAGMAS = f"{DURABLE}; PRAGMA temp_store = MEMORY"
_NOT_A_URL = "A URL goes to Engine(...) itself."

# While someone else holds the write lock nobody can renew a lease. After such a wait, the other
# workers get this long to do so.
_LOCKED_OUT_S = 0.5


def check_setup(setup: object) -> None:
    if setup not in get_args(Setup):
        raise InvalidOptionError(f'setup is {setup!r}. Give "always", "if-empty" or "never".')


class SqliteStore(StateStore):
    """A store in one file, which the processes of one machine may share; in memory without a path.

    `setup` says when to add Outlast's tables: `"always"`, even beside an application's own;
    `"if-empty"`, only to a new database; or `"never"`, which does not migrate old ones either.
    """

    local = True

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        setup: Setup = "always",
        clock: Callable[[], float] = time.time,
    ) -> None:
        if isinstance(path, str | os.PathLike) and os.fspath(path) == ":memory:":
            path = None
        self.path = None if path is None else files.resolved(path, "database", _NOT_A_URL)
        self.blocking = path is not None
        self._where = memory.WHERE if path is None else f'"{os.fspath(path)}"'
        self._setup = setup
        self._clock = clock
        self._trust_leases_until = 0.0
        self._begin_in_this_process()

    def _begin_in_this_process(self) -> None:
        self._pid = os.getpid()
        self._opening = threading.Lock()
        self._lending = threading.Lock()  # so that many steps do not crowd out the engine's commits
        self._writer: Connection | None = None
        self._reader: Connection | None = None
        self._locks = None if self.path is None else WorkerLocks(self.path)
        self._log = None if self.path is None else LogPadding(self.path)
        self._watcher = Watcher(None if self.path is None else self._outside_changes)

    def _leave_the_parents(self) -> None:
        """A forked child has none of its threads, and must not touch its connections."""
        if self.path is not None and self._pid != os.getpid():
            self._begin_in_this_process()

    def open(self) -> None:
        self._leave_the_parents()
        with self._opening:
            if self._reader is not None:
                return
            if sqlite3.sqlite_version_info < OLDEST_SQLITE:
                raise StoreError(
                    f"This Python has SQLite {sqlite3.sqlite_version}, and Outlast needs "
                    f"{'.'.join(map(str, OLDEST_SQLITE))} or later. Use a newer Python build."
                )
            if self.path is None:
                self._reader = self._writer = memory.MemoryConnection()
                return
            files.check_path(self.path, self._where, create=self._setup != "never")
            uri = self.path.as_uri()
            try:
                self._writer = FileConnection(uri, self._where, _PRAGMAS)
                self._prepare(self._writer)
                # A connection of its own, so that reads never queue behind a sync.
                self._reader = FileConnection(uri, self._where)
                self._reader.run(lambda _: None)
            except BaseException:
                self.close()
                raise

    def _prepare(self, writer: Connection) -> None:
        """Look before writing anything, so that a file that is refused stays as it was."""
        version = writer.run(self._accepted_version, "BEGIN")
        writer.run(lambda db: files.use_wal(db, self._where))
        if version < len(schema.MIGRATIONS):
            writer.run(lambda db: schema.migrate(db, self._where), "BEGIN IMMEDIATE")

    def _accepted_version(self, db: sqlite3.Connection) -> int:
        version = schema.stored_version(db, self._where)
        if self._setup == "always":
            return version
        has_tables = bool(db.execute("SELECT 1 FROM sqlite_master LIMIT 1").fetchall())
        if version == 0 and (has_tables or self._setup == "never"):
            raise StoreError(
                f"{self._where} is not an Outlast database. Give another path, or open it once "
                "with Engine(...) to add Outlast's tables to it."
            )
        if version < len(schema.MIGRATIONS) and self._setup == "never":
            raise StoreError(
                f"{self._where} is from an older Outlast (schema version {version}). Start a "
                "worker on it once to migrate it."
            )
        return version

    def close(self) -> None:
        self._leave_the_parents()
        self._watcher.close()
        connections = [self._reader, self._writer]
        self._reader = self._writer = None
        for connection in connections:
            if connection is not None:
                connection.close()
        if self._locks is not None:
            self._locks.close()

    def now(self) -> float:
        return self._clock()

    def commit(self, batch: Batch) -> Committed:
        asked_at = self._clock()
        departed: set[str] = set()

        def transaction(db: sqlite3.Connection) -> tuple[Committed, bool]:
            now, changes_before = self._clock(), db.total_changes
            if now - asked_at > _LOCKED_OUT_S:
                self._trust_leases_until = now + _LOCKED_OUT_S
            committed = writes.apply_writes(db, batch, now)
            claims = Claims(db, batch, committed.news, now)
            for write in batch.writes:
                if isinstance(write, Join):
                    self._join(db, batch, write, now)
                    claims.unblock(write.new_workflows)
                    departed.discard(batch.sender)
                elif isinstance(write, Leave):
                    claims.strike_off(batch.sender, died=False)
                    departed.add(batch.sender)
            if batch.claim is not None:
                if batch.claim.reap:
                    departed.update(self._reap(db, claims, batch.sender, now))
                committed.claimed = claims.claim(batch.claim)
            changed = db.total_changes != changes_before
            if changed and self._log is not None:
                self._log.note_commit(self._times_connected())
            return committed, changed

        committed, changed = self._write(transaction, batch.may_wait)
        if self._locks is not None:
            # Only now: until its runs are free, a worker's file is the proof of its death.
            for worker_id in departed:
                self._locks.remove(worker_id)
        if changed:
            self._watcher.notify(batch.sender)
        return committed

    def heartbeat(self, worker_id: str, lease_s: float) -> bool:
        def renew(db: sqlite3.Connection) -> bool:
            statement = "UPDATE outlast_workers SET lease_until = ? WHERE id = ?"
            return db.execute(statement, (self._clock() + lease_s, worker_id)).rowcount == 1

        return self._write(renew)

    def load(self, namespace: str, run_id: str) -> LoadedRun | None:
        return self._read(lambda db: reads.load(db, namespace, run_id), "BEGIN")

    def get_runs(self, namespace: str, run_ids: Sequence[str]) -> list[StoredRun]:
        return self._read(lambda db: reads.get_runs(db, namespace, run_ids))

    def list_runs(self, namespace: str, query: RunQuery) -> list[StoredRun]:
        return self._read(lambda db: reads.list_runs(db, namespace, query), "BEGIN")

    def live_workers(self, namespace: str) -> list[WorkerRecord]:
        statement = (
            "SELECT id, workflows FROM outlast_workers WHERE namespace = ? AND lease_until > ?"
        )
        rows = self._read(lambda db: db.execute(statement, (namespace, self._clock())).fetchall())
        dead = self._dead_workers()
        return [
            WorkerRecord(worker_id, tuple(map(tuple, json.loads(workflows))))
            for worker_id, workflows in rows
            if worker_id not in dead
        ]

    def ended_runs(
        self, namespace: str, after: tuple[float, str], before: float, limit: int
    ) -> list[StoredRun]:
        return self._read(lambda db: reads.ended_runs(db, namespace, after, before, limit))

    def scan_runs(
        self, namespace: str, query: RunQuery, reach: int
    ) -> tuple[list[StoredRun], str | None]:
        return self._read(lambda db: surveys.scan_runs(db, namespace, query, reach), "BEGIN")

    def find_runs(self, namespace: str, prefix: str, limit: int) -> list[StoredRun]:
        return self._read(lambda db: surveys.find_runs(db, namespace, prefix, limit))

    def count_runs(self, namespace: str, status: Status, limit: int) -> int:
        return self._read(lambda db: surveys.count_runs(db, namespace, status, limit))

    def count_ended(
        self, namespace: str, since: float, period_s: float, limit: int
    ) -> dict[tuple[int, Status], int]:
        return self._read(lambda db: surveys.count_ended(db, namespace, since, period_s, limit))

    def read_notes(
        self, namespace: str, topic: str, start: str, stop: str, limit: int
    ) -> list[tuple[str, str]]:
        return self._read(lambda db: SqliteNotes(db, namespace).scan(topic, start, stop, limit))

    def watch(self, sender: str, on_change: Callable[[], None]) -> Callable[[], None]:
        return self._watcher.add(sender, on_change)

    def contents(self, *, to_fill: bool = False) -> Contents:
        if self.path is None or self._locks is None:
            raise InvalidOptionError("A store in memory cannot be copied from or to. Give a file.")
        uri = f"{self.path.as_uri()}?mode=rw"
        return SqliteContents(uri, self._where, self._locks, self._clock(), to_fill=to_fill)

    def transact(
        self, namespace: str, sender: str, run_id: str, epoch: int, work: Callable[[Any], Letter]
    ) -> bool:
        def lend(uri: str) -> bool:
            loan = Loan(uri, self._where, lambda: self._opened(self._writer))
            with contextlib.closing(loan):
                return loan.transact(namespace, sender, run_id, epoch, work, self._clock)

        writer = self._opened(self._writer)
        if isinstance(writer, memory.MemoryConnection):
            applied = writer.run(lambda _: lend(writer.uri))
        else:
            assert self.path is not None
            assert isinstance(writer, FileConnection)
            writer.hold.check_process()
            with self._lending:
                applied = lend(f"{self.path.as_uri()}?mode=rw")
        if applied:
            self._watcher.notify(None)
        return applied

    def insert(self, connection: Any, namespace: str, start: Start) -> Outcome:
        if self.path is None:
            raise InvalidOptionError(
                "The store is in memory, where no connection of yours can reach it. To start a "
                "run in your own transaction, give the engine the path of your database file."
            )
        self._opened(self._writer)
        return borrowing.insert(connection, self.path, self._where, namespace, start, self._clock)

    def _execute(self, statement: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        """For a test's own tables."""
        return self._write(lambda db: db.execute(statement, parameters).fetchall())

    def _join(self, db: sqlite3.Connection, batch: Batch, join: Join, now: float) -> None:
        if self._locks is not None:
            self._locks.acquire(batch.sender)
        db.execute(
            "INSERT OR REPLACE INTO outlast_workers VALUES (?, ?, ?, ?)",
            (batch.sender, batch.namespace, now + join.lease_s, to_json(join.workflows)),
        )

    def _reap(self, db: sqlite3.Connection, claims: Claims, reaper: str, now: float) -> set[str]:
        """Gives the dead. One that only lost its lease keeps its lock file, for it may join again.

        Finding and freeing share a transaction, so no run can change hands between them.
        """
        gone = dead = self._dead_workers() - {reaper}
        if now >= self._trust_leases_until:
            expired = db.execute("SELECT id FROM outlast_workers WHERE lease_until <= ?", (now,))
            gone = dead | {worker_id for (worker_id,) in expired}
        for worker_id in sorted(gone - {reaper}):
            claims.strike_off(worker_id, died=True)
        return dead

    def _dead_workers(self) -> set[str]:
        return set() if self._locks is None else self._locks.dead_workers()

    def _outside_changes(self) -> object:
        # The writer's data_version moves only when another connection commits.
        writer = self._opened(self._writer)
        version = writer.run(lambda db: db.execute("PRAGMA data_version").fetchall())
        return version, self._times_connected(), self._dead_workers()

    def _times_connected(self) -> int:
        """After a fork the writer counts versions from the start, and may have a new log."""
        return writer.times_connected if isinstance(writer := self._writer, FileConnection) else 0

    def _write(self, work: Callable[[sqlite3.Connection], T], wait: bool = True) -> T:
        return self._opened(self._writer).run(work, "BEGIN IMMEDIATE", wait)

    def _read(self, work: Callable[[sqlite3.Connection], T], begin: str | None = None) -> T:
        return self._opened(self._reader).run(work, begin)

    def _opened(self, connection: Connection | None) -> Connection:
        if connection is None:
            raise StoreUnavailableError(f"The store at {self._where} is not open.")
        return connection
