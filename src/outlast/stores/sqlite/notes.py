"""The statements on notes. SQLite's one write lock stands for the lock of every topic."""

import sqlite3
from collections.abc import Sequence

from outlast._model.journal import to_json

_BY_KEYS = "namespace = ? AND topic = ? AND key IN (SELECT value FROM json_each(?))"


class SqliteNotes:
    def __init__(self, db: sqlite3.Connection, namespace: str) -> None:
        self._db = db
        self._namespace = namespace

    def get(self, topic: str, keys: Sequence[str]) -> dict[str, str]:
        statement = f"SELECT key, CAST(body AS TEXT) FROM outlast_notes WHERE {_BY_KEYS}"
        return dict(self._db.execute(statement, (self._namespace, topic, to_json(list(keys)))))

    def scan(self, topic: str, start: str, stop: str, limit: int) -> list[tuple[str, str]]:
        statement = """
            SELECT key, CAST(body AS TEXT) FROM outlast_notes
            WHERE namespace = ? AND topic = ? AND key >= ? AND key < ? ORDER BY key LIMIT ?"""
        return self._db.execute(statement, (self._namespace, topic, start, stop, limit)).fetchall()

    def put(self, topic: str, key: str, body: str, owner: str | None = None) -> None:
        statement = "INSERT OR REPLACE INTO outlast_notes VALUES (?, ?, ?, ?, ?)"
        self._db.execute(statement, (self._namespace, topic, key, owner, body))

    def remove(self, topic: str, keys: Sequence[str]) -> None:
        statement = f"DELETE FROM outlast_notes WHERE {_BY_KEYS}"
        self._db.execute(statement, (self._namespace, topic, to_json(list(keys))))
