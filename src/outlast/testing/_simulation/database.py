"""The one database of a round: the production store in memory, and a view of it for the checks."""

import json
import sqlite3
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from outlast._model.status import TERMINAL
from outlast._model.ties import Ties, read_ties
from outlast.stores.contract import LoadedRun, StoredRun
from outlast.stores.sqlite.claims import Claims
from outlast.stores.sqlite.store import SqliteStore

NAMESPACE = "default"

_ROWS = """
    SELECT id, workflow, version, status, owner, epoch, ready, wake_at, mail_count > mail_consumed,
        parent, detail, ties, result
    FROM outlast_runs ORDER BY key"""


class Row(NamedTuple):
    id: str
    workflow: str
    version: str
    status: str
    owner: str | None
    epoch: int
    ready: bool
    wake_at: float | None
    has_mail: bool
    parent: str | None
    detail: str | None
    ties_text: str | None
    result: str | None

    @property
    def has_ended(self) -> bool:
        return self.status in TERMINAL

    @property
    def ties(self) -> Ties:
        return _ties_in(self.ties_text)

    @property
    def waits(self) -> tuple[tuple[str, str, float | None], ...]:
        """The kind, the name and the end of each."""
        return _waits_in(self.detail) if self.status == "suspended" else ()

    @property
    def deadline(self) -> float | None:
        """By what the run says that it waits for, and not by when the store means to wake it."""
        if self.status == "pending":
            return self.wake_at
        return min((until for _, _, until in self.waits if until is not None), default=None)


_ties_in = lru_cache(256)(read_ties)


@lru_cache(256)
def _waits_in(detail: str | None) -> tuple[tuple[str, str, float | None], ...]:
    return tuple(map(tuple, json.loads(detail or "{}").get("waits", ())))


class Database(SqliteStore):
    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__(clock=clock)
        self.dead: set[str] = set()  # the workers whose locks have gone
        self.rows: dict[str, Row] = {}  # as of the latest `look`
        self._has_changed = False
        self.open()
        self.watch("", self._note_change)

    def look(self) -> bool:
        """Bring `rows` up to date. False if nothing has been written since."""
        if not self._has_changed:
            return False
        self._has_changed = False
        found = self._read(lambda db: db.execute(_ROWS).fetchall())
        self.rows = {row[0]: Row._make(row) for row in found}
        return True

    def members(self) -> set[str]:
        found = self._read(lambda db: db.execute("SELECT id FROM outlast_workers").fetchall())
        return {worker_id for (worker_id,) in found}

    def signals_sent_at(self, run_id: str) -> dict[int, float]:
        """By their numbers in the run's mail, also those that it has read."""
        statement = """
            SELECT number, sent_at FROM outlast_runs r CROSS JOIN outlast_mail m ON run = key
            WHERE namespace = ? AND r.id = ? AND m.id LIKE 'signal:%'"""
        return dict(self._read(lambda db: db.execute(statement, (NAMESPACE, run_id)).fetchall()))

    def loaded(self, run_id: str) -> LoadedRun | None:
        return self.load(NAMESPACE, run_id)

    def run(self, run_id: str) -> StoredRun | None:
        return next(iter(self.get_runs(NAMESPACE, [run_id])), None)

    def _note_change(self) -> None:
        self._has_changed = True

    def _dead_workers(self) -> set[str]:
        return set(self.dead)

    def _reap(self, db: sqlite3.Connection, claims: Claims, reaper: str, now: float) -> set[str]:
        reaped = super()._reap(db, claims, reaper, now)
        self.dead -= reaped
        return reaped
