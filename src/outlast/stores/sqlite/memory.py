"""In-memory databases. A closed one is emptied and kept for the next store.

Creating the tables and preparing the statements would be half the cost of a unit test.
"""

import atexit
import os
import sqlite3
from collections import deque

from outlast.stores.sqlite import schema
from outlast.stores.sqlite.connection import Connection, connect

WHERE = "the in-memory database"

_MAX_SPARES = 4
_MAX_SPARE_PAGES = 1_000  # an emptied database keeps its memory

# Each with the migrations that made it, and its URI.
_spares: deque[tuple[object, str, sqlite3.Connection]] = deque()


class MemoryConnection(Connection):
    """Another connection may open `uri`, for as long as this one is kept idle."""

    def __init__(self) -> None:
        self._migrations = tuple(schema.MIGRATIONS)
        try:
            made_by, self.uri, db = _spares.pop()
        except IndexError:
            made_by, self.uri, db = None, *_new_database()
        if made_by not in (None, self._migrations):
            db.close()
            made_by, self.uri, db = None, *_new_database()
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
        _spares.append((self._migrations, self.uri, db))


def _new_database() -> tuple[str, sqlite3.Connection]:
    uri = f"file:outlast-{os.urandom(16).hex()}?mode=memory&cache=shared"
    return uri, connect(uri, WHERE)


def _schema_cookie(db: sqlite3.Connection) -> object:
    """It changes with every CREATE, ALTER and DROP."""
    return db.execute("PRAGMA schema_version").fetchone()


@atexit.register
def _close_spares() -> None:
    while _spares:
        _spares.pop()[-1].close()
