"""Reads or fills a whole SQLite store, in one transaction on a connection of its own."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from outlast._model.errors import StoreError
from outlast._model.journal import to_json
from outlast.stores.contents import BYTES_PER_CHUNK, ROWS_PER_CHUNK, TABLES, Row, RunRow
from outlast.stores.forks import LongHold
from outlast.stores.sqlite.connection import DURABLE, Connection, connect
from outlast.stores.sqlite.locks import WorkerLocks
from outlast.stores.sqlite.reads import tags_from
from outlast.stores.sqlite.schema import PAGE_BITS

T = TypeVar("T")

# A TEXT column also takes a blob, which would arrive as Python's way of writing bytes.
_TEXTS = ("input", "entries", "body", "ties", "detail", "result")
_UNPACKED = {"run": f"slot >> {PAGE_BITS}", "page": f"slot & {(1 << PAGE_BITS) - 1}"}


class SqliteContents:
    def __init__(
        self, uri: str, where: str, locks: WorkerLocks, now: float, *, to_fill: bool
    ) -> None:
        self.where = where
        self._locks = locks
        self._now = now
        self._hold = LongHold(uri, where)
        try:
            db = self._hold.connections[uri] = connect(uri, where)
            self._connection = Connection(db, where)
            self._run(lambda db: db.executescript(DURABLE))
            self._ask("BEGIN IMMEDIATE" if to_fill else "BEGIN")
        except BaseException:
            self._hold.end()
            raise

    def living_workers(self) -> int:
        leased = self._ask("SELECT id FROM outlast_workers WHERE lease_until > ?", self._now)
        with_lease = {worker_id for (worker_id,) in leased}
        return len((with_lease | self._locks.names()) - self._locks.dead_workers())

    def count(self, table: str) -> int:
        return int(self._ask(f"SELECT count(*) FROM outlast_{table}")[0][0])

    def activity(self) -> Row:
        return self._ask("SELECT sum(epoch), max(updated_at) FROM outlast_runs")[0]

    def read(self, table: str) -> Iterator[list[Row]]:
        columns = [f"CAST({name} AS TEXT)" if name in _TEXTS else name for name in TABLES[table]]
        if table == "journal":
            columns = [_UNPACKED.get(name, name) for name in columns]
        cursor = self._run(
            lambda db: db.execute(f"SELECT {','.join(columns)} FROM outlast_{table}")
        )
        while rows := self._run(lambda _: _chunk(cursor)):
            yield list(map(_run_read, rows)) if table == "runs" else rows

    def add(self, table: str, rows: Sequence[Row]) -> None:
        columns = TABLES[table]
        if table == "runs":
            rows = list(map(_run_written, rows))
        elif table == "journal":
            if any(page >> PAGE_BITS or run >> (63 - PAGE_BITS) for run, page, _ in rows):
                raise StoreError(f"{self.where} cannot hold so many runs, or so long a journal.")
            columns = ("slot", "entries")
            rows = [(run << PAGE_BITS | page, entries) for run, page, entries in rows]
        values = ",".join("?" * len(columns))
        statement = f"INSERT INTO outlast_{table} ({','.join(columns)}) VALUES ({values})"
        self._run(lambda db: db.executemany(statement, rows))

    def commit(self) -> None:
        self._ask("COMMIT")

    def close(self) -> None:
        if not self._hold.is_inherited:
            self._connection.close()
        self._hold.end()

    def _ask(self, statement: str, *values: object) -> list[Row]:
        return self._run(lambda db: db.execute(statement, values).fetchall())

    def _run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        self._hold.check_process()
        return self._connection.run(work)


def _chunk(cursor: sqlite3.Cursor) -> list[Row]:
    rows: list[Row] = []
    size = 0
    for row in cursor:
        rows.append(row)
        size += sum(len(value) for value in row if type(value) is str)
        if size >= BYTES_PER_CHUNK or len(rows) == ROWS_PER_CHUNK:
            break
    return rows


def _run_read(row: Row) -> Row:
    run = RunRow(*row)
    return run._replace(tags=tags_from(str(run.tags)), ready=bool(run.ready))


def _run_written(row: Row) -> Row:
    run = RunRow(*row)
    return run._replace(tags=to_json(list(run.tags)))
