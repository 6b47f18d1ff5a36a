"""In-memory databases. A closed one is emptied and kept for the next store.

Creating the tables and preparing the statements would be half the cost of a unit test.
"""

import atexit
import sqlite3
from collections import deque

from outlast.stores.sqlite import schema
from outlast.stores.sqlite.connection import Connection, connect

WHERE = "the in-memory database"

_MAX_SPARES = 4
_MAX_SPARE_PAGES = 1_000  # an emptied database keeps its memory

# Each with the migrations that made it.
_spares: deque[tuple[object, sqlite3.Connection]] = deque()


class MemoryConnection(Connection):
    def __init__(self) -> None:
        self._migrations = tuple(schema.MIGRATIONS)
        try:
            made_by, db = _spares.pop()
        except IndexError:
            made_by, db = None, connect(":memory:", WHERE)
        if made_by not in (None, self._migrations):
            db.close()
            made_by, db = None, connect(":memory:", WHERE)
        super().__init__(db, WHERE)
        if made_by is None:
            self.run(lambda db: schema.migrate(db, WHERE), "BEGIN")
        self._pristine = _schema_cookie(db)

    def _dispose(self, db: sqlite3.Connection) -> None:
        (pages,) = db.execute("PRAGMA page_count").fetchone()
        has_room = len(_spares) < _MAX_SPARES and pages <= _MAX_SPARE_PAGES
        if not has_room or _schema_cookie(db) != self._pristine:
            db.close()
            return
        tables = "SELECT name FROM sqlite_master WHERE type = 'table' AND name != 'outlast_schema'"
        for (table,) in db.execute(tables).fetchall():
            db.execute(f"DELETE FROM {table}")
        _spares.append((self._migrations, db))


def _schema_cookie(db: sqlite3.Connection) -> object:
    """It changes with every CREATE, ALTER and DROP."""
    return db.execute("PRAGMA schema_version").fetchone()


@atexit.register
def _close_spares() -> None:
    while _spares:
        _spares.pop()[1].close()
