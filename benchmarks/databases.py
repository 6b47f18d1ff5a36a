"""A fresh database for each measurement, and the limit of each kind: bare commits in a row."""

import itertools
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psycopg

from tests.support.servers import PostgresServer

_WARM_UP = 1_100  # until SQLite's log is reused, each commit also lengthens the file
_COMMITS = 2_000


@dataclass(frozen=True)
class Databases:
    name: str
    fresh: Callable[[], AbstractContextManager[str]]  # gives a URL
    connect: Callable[[str], Any]  # each statement commits, durably

    def bare_commits_per_s(self) -> float:
        with self.fresh() as url, closing(self.connect(url)) as db:
            db.execute("CREATE TABLE t (n integer)")
            start = 0.0
            for n in range(_WARM_UP + _COMMITS):
                if n == _WARM_UP:
                    start = time.perf_counter()
                db.execute("INSERT INTO t VALUES (1)")
            return _COMMITS / (time.perf_counter() - start)


# Neither defaults to the system's temporary folder: that may be in memory, where a sync is free.


@contextmanager
def on_sqlite(parent: Path | None) -> Iterator[Databases]:
    @contextmanager
    def fresh() -> Iterator[str]:
        place = (parent or Path(__file__).parents[1]).resolve()
        with tempfile.TemporaryDirectory(prefix=".bench-", dir=place) as folder:
            yield f"sqlite:///{folder}/bench.db"

    def connect(url: str) -> sqlite3.Connection:
        db = sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
        return db

    yield Databases(f"SQLite {sqlite3.sqlite_version}", fresh, connect)


@contextmanager
def on_postgres(parent: Path | None) -> Iterator[Databases]:
    server = PostgresServer(shared_buffers="128MB", fsync="on", synchronous_commit="on")
    server.parent = (parent or Path("/var/tmp")).resolve()
    numbers = itertools.count()

    def connect(url: str) -> Any:
        return psycopg.connect(url, autocommit=True)

    with server, connect(server.url) as admin:

        @contextmanager
        def fresh() -> Iterator[str]:
            admin.execute(f"CREATE DATABASE {(name := f'bench_{next(numbers)}')}")
            yield f"{server.url.rpartition('/')[0]}/{name}"
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")

        (version,) = admin.execute("SHOW server_version").fetchone()
        yield Databases(f"PostgreSQL {version.split()[0]}", fresh, connect)
