"""Reads or fills a whole PostgreSQL store, in one transaction on a connection of its own."""

import math
from collections.abc import Callable, Iterator, Sequence

from outlast.stores.contents import BYTES_PER_CHUNK, ROWS_PER_CHUNK, TABLES, Row, RunRow
from outlast.stores.postgres.clock import Clock, time_or
from outlast.stores.postgres.errors import Lost, Refused, explain
from outlast.stores.postgres.notes import shelf_of
from outlast.stores.postgres.pool import Pool, hang_up, roll_back
from outlast.stores.postgres.statements import array, columns, command
from outlast.stores.postgres.transaction import BEGIN, BEGIN_SNAPSHOT, Transaction

# Each table's primary key, and the columns that can be large.
_ORDER_AND_BULK = {
    "runs": ("key", ("ties", "detail", "result")),
    "inputs": ("run", ("input",)),
    "journal": ("run, page", ("entries",)),
    "mail": ("run, id", ("body",)),
    "tags": ("tag, run", ("tag",)),
    "notes": ("shelf, key", ("body",)),
}
# The server knows the types of the columns, so they are not written down a second time.
_TYPES = """SELECT attname::text, format_type(atttypid, NULL) FROM pg_attribute
    WHERE attrelid = '@outlast_{}'::regclass AND attnum > 0 AND NOT attisdropped"""
_PATIENTLY = """SELECT set_config('statement_timeout', '0', true),
    set_config('idle_in_transaction_session_timeout', '0', true),
    set_config('enable_seqscan', 'on', true)"""
# Where there is no lock to ask, as behind a pooler or after a restart, the lease decides.
_LIVING = f"""SELECT count(*) FROM @outlast_workers w LEFT JOIN @outlast_sightings s
        ON s.worker = w.id AND s.server_started = pg_postmaster_start_time()
    WHERE CASE
        WHEN life_lock IS NULL THEN lease_until > {time_or("$1")}
        WHEN life_lock = $2::bigint THEN true
        ELSE EXISTS (
            SELECT FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ShareLock' AND granted
            AND (classid::bigint << 32 | objid::bigint) = life_lock) END"""
_CONTINUE_KEYS = """SELECT setval('@outlast_run_keys',
    greatest(max(key), nextval('@outlast_run_keys'))) FROM @outlast_runs"""


class PostgresContents:
    def __init__(self, pool: Pool, clock: Clock, *, to_fill: bool) -> None:
        self.where = f'the schema "{pool.address.schema}" of {pool.address.where}'
        self._pool = pool
        self._clock = clock
        try:
            self._transaction = Transaction(pool.connect())
        except (Refused, Lost) as error:
            raise explain(error, pool.address.where) from None
        try:
            self._begin(to_fill=to_fill)
        except BaseException:
            self.close()
            raise

    def _begin(self, *, to_fill: bool) -> None:
        self._transaction.begin(BEGIN if to_fill else BEGIN_SNAPSHOT)
        self._ask(_PATIENTLY)
        if to_fill:
            tables = ", ".join(f"@outlast_{name}" for name in (*TABLES, "workers"))
            self._ask(f"LOCK TABLE {tables} IN EXCLUSIVE MODE")
        self._transaction.link.timeout_s = math.inf  # a large table takes as long as it takes

    def living_workers(self) -> int:
        return int(self._ask(_LIVING, self._clock.given(), self._pool.life_lock)[0][0])

    def count(self, table: str) -> int:
        return int(self._ask(f"SELECT count(*) FROM @outlast_{table}")[0][0])

    def activity(self) -> Row:
        return self._ask("SELECT sum(epoch), max(updated_at) FROM @outlast_runs")[0]

    def read(self, table: str) -> Iterator[list[Row]]:
        """One cursor goes ahead for the sizes, so that the other fetches only what fits."""
        order, bulk = _ORDER_AND_BULK[table]
        size = " + ".join(f"coalesce(octet_length({name}), 0)" for name in bulk)
        for cursor, values in (("sizes", size), ("whole", ", ".join(TABLES[table]))):
            query = f"SELECT {values} FROM @outlast_{table} ORDER BY {order}"
            self._ask(f"DECLARE {cursor} NO SCROLL CURSOR FOR {query}")
        while sizes := self._ask(f"FETCH {ROWS_PER_CHUNK} FROM sizes"):
            for count in _chunk_lengths([each for (each,) in sizes]):
                rows = self._ask(f"FETCH {count} FROM whole")
                yield [_with_tags_as(tuple, row) for row in rows] if table == "runs" else rows
        self._ask("CLOSE ALL")

    def add(self, table: str, rows: Sequence[Row]) -> None:
        names = TABLES[table]
        if table == "runs":
            rows = [_with_tags_as(array, row) for row in rows]
        elif table == "notes":
            names, rows = (*names, "shelf"), [(*row, shelf_of(*row[:2])) for row in rows]
        types: dict[str, str] = dict(self._ask(_TYPES.format(table)))
        arrays = ", ".join(f"${number}::text[]" for number, _ in enumerate(names, 1))
        self._ask(
            f"""INSERT INTO @outlast_{table} ({", ".join(names)})
            SELECT {", ".join(f"{name}::{types[name]}" for name in names)}
            FROM unnest({arrays}) given({", ".join(names)})""",
            *columns(rows),
        )

    def commit(self) -> None:
        self._ask(_CONTINUE_KEYS)
        try:
            self._transaction.commit()
        except (Refused, Lost) as error:
            raise explain(error, self._pool.address.where) from None

    def close(self) -> None:
        link = self._transaction.link
        link.timeout_s = self._pool.timeout_s
        roll_back(link)
        hang_up(link)

    def _ask(self, sql: str, *values: object) -> list[Row]:
        try:
            return self._transaction.ask(command(sql), *values)
        except (Refused, Lost) as error:
            raise explain(error, self._pool.address.where) from None


def _with_tags_as(convert: Callable[[Sequence[str]], Sequence[str]], row: Row) -> Row:
    run = RunRow(*row)
    return run._replace(tags=convert(run.tags))


def _chunk_lengths(sizes: list[int]) -> Iterator[int]:
    length = total = 0
    for size in sizes:
        length, total = length + 1, total + size
        if total >= BYTES_PER_CHUNK:
            yield length
            length = total = 0
    if length:
        yield length
