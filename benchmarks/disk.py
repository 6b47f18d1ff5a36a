"""The disk's own limit: durable one-row commits, one after another."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

_WARM_UP = 1_100  # until the log is reused, each commit also lengthens the file
_COMMITS = 2_000


def bare_commits_per_s(folder: Path) -> float:
    with closing(sqlite3.connect(folder / "bare.db", isolation_level=None)) as db:
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE t (n)")
        start = 0.0
        for n in range(_WARM_UP + _COMMITS):
            if n == _WARM_UP:
                start = time.perf_counter()
            db.execute("INSERT INTO t VALUES (?)", (n,))
        return _COMMITS / (time.perf_counter() - start)
