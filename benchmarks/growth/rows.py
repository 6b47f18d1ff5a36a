"""All that these benchmarks know of the tables. Columns are read from the database.

It relies on this much: `outlast_runs` has `key`, `id` and `updated_at`, and another table's rows
belong to a run by a column `run`, or by a `slot` that begins with the run's key.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.growth.meters import parent_of
from benchmarks.growth.tables import Figures
from outlast.stores.sqlite.schema import PAGE_BITS

_RUNS = "outlast_runs"
_SQLITE_COLUMNS = """SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table'"""
_POSTGRES_COLUMNS = """SELECT table_name, column_name FROM information_schema.columns
    WHERE table_schema = 'outlast' AND is_generated = 'NEVER'"""
_SQLITE_SIZES = """SELECT type = 'index', sum(pgsize) FROM dbstat JOIN sqlite_master USING (name)
    GROUP BY 1"""
_POSTGRES_SIZES = """SELECT sum(pg_table_size(relid)), sum(pg_indexes_size(relid)),
    (SELECT sum(size) FROM pg_ls_waldir()) FROM pg_stat_user_tables"""


def is_sqlite(url: str) -> bool:
    return url.startswith("sqlite:")


def _file_of(url: str) -> str:
    return url.removeprefix("sqlite:///")


@contextmanager
def connected(url: str) -> Iterator[Any]:
    if is_sqlite(url):
        with closing(sqlite3.connect(_file_of(url), isolation_level=None)) as db:
            yield db
    else:
        with psycopg.connect(url, autocommit=True, options="-c search_path=outlast") as db:
            yield db


def server_of(url: str) -> int | None:
    """The id of the server's first process. The server is on this machine."""
    if is_sqlite(url):
        return None
    with connected(url) as db:
        return parent_of(db.info.backend_pid)


def clone(url: str, run_id: str, copies: int) -> None:
    """Add runs like this one, journal and all. Their ids are random, which indexes like least."""
    with connected(url) as db:
        tables: dict[str, list[str]] = {}
        for table, column in db.execute(_SQLITE_COLUMNS if is_sqlite(url) else _POSTGRES_COLUMNS):
            tables.setdefault(table, []).append(column)
        [(key,)] = db.execute(f"SELECT key FROM {_RUNS} WHERE id = '{run_id}'").fetchall()
        [(last,)] = db.execute(f"SELECT max(key) FROM {_RUNS}").fetchall()
        if is_sqlite(url):
            db.execute("PRAGMA cache_size = -500000")
            random_id = "lower(hex(randomblob(16)))"
        else:
            db.execute(f"SELECT setval('outlast_run_keys', {last + copies})")
            random_id = "replace(gen_random_uuid()::text, '-', '')"
        for table, columns in tables.items():
            if table == _RUNS:
                updated_at = f"updated_at - ({last + copies} - n) / 1e6"
                new, own = {"key": "n", "id": random_id, "updated_at": updated_at}, f"key = {key}"
            elif "run" in columns:
                new, own = {"run": "n"}, f"run = {key}"
            elif "slot" in columns:
                new = {"slot": f"slot + ((n - {key}) << {PAGE_BITS})"}
                own = f"slot >> {PAGE_BITS} = {key}"
            else:
                continue
            db.execute(
                f"""INSERT INTO {table} ({", ".join(columns)})
                WITH RECURSIVE original AS MATERIALIZED (SELECT * FROM {table} WHERE {own}),
                    keys(n) AS (
                        SELECT {last + 1} UNION ALL SELECT n + 1 FROM keys WHERE n < {last + copies}
                    )
                SELECT {", ".join(new.get(column, column) for column in columns)}
                FROM keys CROSS JOIN original"""
            )


def settle(url: str) -> None:
    """Do now what the database would otherwise do about the clones during a measurement."""
    with connected(url) as db:
        if is_sqlite(url):
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        else:
            db.execute("VACUUM ANALYZE")
            db.execute("CHECKPOINT")


def sizes_mb(url: str) -> Figures:
    with connected(url) as db:
        if is_sqlite(url):
            sizes = dict(db.execute(_SQLITE_SIZES))
            tables, indexes = sizes[False], sizes[True]
            log = Path(f"{_file_of(url)}-wal").stat().st_size
        else:
            tables, indexes, log = map(float, db.execute(_POSTGRES_SIZES).fetchone())
    return {"tables, MB": tables / 1e6, "indexes, MB": indexes / 1e6, "WAL, MB": log / 1e6}
