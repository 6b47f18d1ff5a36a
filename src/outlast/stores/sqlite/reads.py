"""The queries that read runs, journals and mail."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from outlast._model.journal import to_json
from outlast._model.mail import Mail
from outlast._model.status import Status
from outlast._model.ties import read_ties
from outlast.stores.contract import LoadedRun, RunQuery, StoredRun
from outlast.stores.scanning import Found, Index, Route, scan, statuses_of
from outlast.stores.sqlite.schema import ENDED, PAGE_BITS

SLOTS_OF_RUN = f"slot BETWEEN r.key << {PAGE_BITS} AND ((r.key + 1) << {PAGE_BITS}) - 1"
RUNS_BY_ID = "json_each(?) j CROSS JOIN outlast_runs r ON r.namespace = ? AND r.id = j.value"

# A TEXT column also takes a blob. The casts keep a row that was damaged so from crashing readers.
SUMMARY = f"""
    CAST(r.id AS TEXT), CAST(r.workflow AS TEXT), CAST(r.version AS TEXT), r.status,
    CAST(r.priority AS INTEGER), r.tags, CAST(r.created_at AS REAL), CAST(r.updated_at AS REAL),
    r.epoch, CAST(r.wake_at AS REAL), r.mail_count > r.mail_consumed,
    EXISTS (SELECT 1 FROM outlast_journal WHERE {SLOTS_OF_RUN}), CAST(r.detail AS TEXT),
    CAST(r.parent AS TEXT), CAST(r.ties AS TEXT), CAST(r.crashes AS INTEGER)"""
WHOLE_RUN = f"""{SUMMARY},
    (SELECT CAST(input AS TEXT) FROM outlast_inputs WHERE run = r.key), CAST(r.result AS TEXT)"""

_IN_NAMESPACE = "r.namespace = :namespace"
_OF_STATUS = f"{_IN_NAMESPACE} AND r.status = :status"
# One step down the index for each workflow, however many runs it has.
_WORKFLOWS = f"""
    WITH RECURSIVE met(name) AS (
        SELECT min(workflow) FROM outlast_runs r WHERE {_OF_STATUS}
        UNION ALL
        SELECT (SELECT min(workflow) FROM outlast_runs r WHERE {_OF_STATUS} AND workflow > name)
        FROM met WHERE name IS NOT NULL)
    SELECT name FROM met WHERE name IS NOT NULL"""
_LANES = {
    Index.STATUS: f"""SELECT key FROM outlast_runs r INDEXED BY outlast_runs_status
        WHERE {_OF_STATUS} AND workflow = :workflow""",
    Index.TAG: "SELECT run AS key FROM outlast_tags WHERE tag = :tag",
    Index.PARENT: f"""SELECT key FROM outlast_runs r INDEXED BY outlast_runs_parent
        WHERE {_IN_NAMESPACE} AND parent = :parent""",
}
_SUMMARIES = f"""
    SELECT {SUMMARY}, NULL, NULL, r.key
    FROM json_each(?) j CROSS JOIN outlast_runs r ON r.key = j.value ORDER BY r.key DESC"""

_STATUSES = {status.value: status for status in Status}


def status_from(text: str) -> Status:
    return _STATUSES.get(text, Status.BLOCKED)


def run_from(row: Sequence[Any]) -> StoredRun:
    return StoredRun(
        id=row[0],
        workflow=row[1],
        version=row[2],
        status=status_from(row[3]),
        priority=row[4],
        tags=() if row[5] == "[]" else tags_from(row[5]),
        created_at=row[6],
        updated_at=row[7],
        epoch=row[8],
        wake_at=row[9],
        has_mail=bool(row[10]),
        has_journal=bool(row[11]),
        detail=row[12],
        parent=row[13],
        ties=read_ties(row[14]),
        crashes=row[15],
        input=row[16],
        result=row[17],
    )


def tags_from(text: str) -> tuple[str, ...]:
    try:
        return tuple(map(str, json.loads(text)))
    except (ValueError, TypeError):
        return ()


def get_runs(db: sqlite3.Connection, namespace: str, run_ids: Sequence[str]) -> list[StoredRun]:
    rows = db.execute(f"SELECT {WHOLE_RUN} FROM {RUNS_BY_ID}", (to_json(list(run_ids)), namespace))
    return [run_from(row) for row in rows]


def load(db: sqlite3.Connection, namespace: str, run_id: str) -> LoadedRun | None:
    runs = get_runs(db, namespace, [run_id])
    if not runs:
        return None
    this_run, identity = "r.namespace = ? AND r.id = ?", (namespace, run_id)
    pages = db.execute(
        f"""SELECT CAST(entries AS TEXT)
            FROM outlast_runs r CROSS JOIN outlast_journal ON {SLOTS_OF_RUN}
            WHERE {this_run} ORDER BY slot""",
        identity,
    ).fetchall()
    mail = db.execute(
        f"""SELECT number, sent_at, CAST(body AS TEXT)
            FROM outlast_runs r CROSS JOIN outlast_mail ON run = r.key
            WHERE {this_run} AND body IS NOT NULL ORDER BY number""",
        identity,
    ).fetchall()
    return LoadedRun(runs[0], [page for (page,) in pages], [Mail(*row) for row in mail])


def list_runs(db: sqlite3.Connection, namespace: str, query: RunQuery) -> list[StoredRun]:
    return scan(SqliteIndexes(db, namespace), query)[0]


class SqliteIndexes:
    """Use it inside a transaction."""

    def __init__(self, db: sqlite3.Connection, namespace: str) -> None:
        self._db = db
        self._namespace = namespace

    def key_of(self, run_id: str) -> int | None:
        statement = "SELECT key FROM outlast_runs WHERE namespace = ? AND id = ?"
        rows = self._db.execute(statement, (self._namespace, run_id)).fetchall()
        return rows[0][0] if rows else None

    def survey(self, query: RunQuery, route: Route) -> list[tuple[int, int]]:
        statement = f"""
            SELECT count(*), coalesce(min(key), 0)
            FROM ({_LANES[route.index]} AND key < :before ORDER BY key DESC LIMIT :stride)"""
        lanes = self._lanes(query, route)
        return [row for lane in lanes for row in self._db.execute(statement, lane)]

    def read(self, query: RunQuery, route: Route, limit: int) -> Found:
        statement = f"""
            SELECT key FROM ({_LANES[route.index]}) lane
            WHERE key < :before AND key >= :last_key AND {_other_filters(query, route.index)}
            ORDER BY key DESC LIMIT :limit"""
        keys: list[int] = []
        for lane in self._lanes(query, route):
            # Once the page is full, a lane is read only as far as it could still change it.
            last_key = keys[-1] if keys and len(keys) == limit else route.last_key
            rows = self._db.execute(statement, {**lane, "last_key": last_key, "limit": limit})
            keys = sorted(keys + [key for (key,) in rows], reverse=True)[:limit]
        return [(row[-1], run_from(row)) for row in self._db.execute(_SUMMARIES, (to_json(keys),))]

    def _lanes(self, query: RunQuery, route: Route) -> Iterator[dict[str, object]]:
        """For each lane, the values that its statements take."""
        values: dict[str, object] = {
            "namespace": self._namespace,
            "workflow": query.workflow,
            "tag": query.tag,
            "parent": query.parent,
            "before": route.before,
            "stride": route.stride,
        }
        if route.index is not Index.STATUS:
            yield values
            return
        for status in statuses_of(query):
            of_status = {**values, "status": status.value}
            if query.workflow is not None:
                yield of_status
            else:
                for (workflow,) in self._db.execute(_WORKFLOWS, of_status).fetchall():
                    yield {**of_status, "workflow": workflow}


def _other_filters(query: RunQuery, index: Index) -> str:
    """SQL for what a run in a lane of the index has yet to pass."""
    of_row, filters = [], []
    if index is not Index.STATUS:
        statuses = ", ".join(repr(status.value) for status in statuses_of(query))
        of_row += [_IN_NAMESPACE, f"r.status IN ({statuses})"]
        if query.workflow is not None:
            of_row.append("r.workflow = :workflow")
    if index is not Index.PARENT and query.parent is not None:
        of_row.append("r.parent = :parent")
    if of_row:
        row = "outlast_runs r NOT INDEXED WHERE r.key = lane.key"
        filters.append(f"EXISTS (SELECT 1 FROM {row} AND {' AND '.join(of_row)})")
    if index is not Index.TAG and query.tag is not None:
        filters.append("EXISTS (SELECT 1 FROM outlast_tags WHERE tag = :tag AND run = lane.key)")
    return " AND ".join(filters) or "true"


def ended_runs(
    db: sqlite3.Connection, namespace: str, after: tuple[float, str], before: float, limit: int
) -> list[StoredRun]:
    statement = f"""
        SELECT {SUMMARY}, NULL, NULL FROM outlast_runs r INDEXED BY outlast_runs_ended
        WHERE namespace = ? AND {ENDED} AND (updated_at, id) > (?, ?) AND updated_at < ?
        ORDER BY updated_at, id LIMIT ?"""
    return [run_from(row) for row in db.execute(statement, (namespace, *after, before, limit))]
