"""The queries that read runs, journals and mail."""

import json
import sqlite3
from collections.abc import Sequence
from typing import Any

from outlast._model.journal import to_json
from outlast._model.mail import Mail
from outlast._model.status import Status
from outlast._model.ties import read_ties
from outlast.stores.contract import LoadedRun, RunQuery, StoredRun
from outlast.stores.scanning import WHOLE_WAY, Route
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


def list_runs(
    db: sqlite3.Connection, namespace: str, query: RunQuery, route: Route = WHOLE_WAY
) -> list[StoredRun]:
    values: dict[str, object] = {"namespace": namespace, "limit": query.limit, "tag": query.tag}
    source, age = "outlast_runs r", "r.key"
    conditions = ["r.namespace = :namespace"]
    by_tag = query.tag is not None and not route.by_status
    if by_tag:
        source, age = "outlast_tags t CROSS JOIN outlast_runs r ON r.key = t.run", "t.run"
        conditions.append("t.tag = :tag")
    elif query.tag is not None:
        conditions.append("EXISTS (SELECT 1 FROM outlast_tags WHERE tag = :tag AND run = r.key)")
    if route.last_id is not None:
        conditions.append(f"{age} >= :last_key")
        values["last_key"] = route.last_key
    if query.workflow is not None:
        conditions.append("r.workflow = :workflow")
        values["workflow"] = query.workflow
    if query.parent is not None:
        conditions.append("r.parent = :parent")
        values["parent"] = query.parent
        if query.tag is None:
            source += " INDEXED BY outlast_runs_parent"
    if query.after is not None:
        conditions.append(
            f"{age} < (SELECT key FROM outlast_runs WHERE namespace = :namespace AND id = :after)"
        )
        values["after"] = query.after
    # The status index holds each status in order of age. One short read for each, then a merge,
    # costs the same however many runs there are.
    statuses = list(Status if query.statuses is None else set(query.statuses))
    if not by_tag and query.parent is None:
        filters = [f"r.status = '{status.value}'" for status in statuses]
    else:
        filters = [f"r.status IN ({', '.join(repr(status.value) for status in statuses)})"]
    rows: list[Any] = []
    for status_filter in filters:
        rows += db.execute(
            f"""SELECT {SUMMARY}, NULL, NULL, r.key FROM {source}
                WHERE {" AND ".join([*conditions, status_filter])}
                ORDER BY {age} DESC LIMIT :limit""",
            values,
        )
    rows.sort(key=lambda row: -row[-1])
    return [run_from(row) for row in rows[: query.limit]]


def ended_runs(
    db: sqlite3.Connection, namespace: str, after: tuple[float, str], before: float, limit: int
) -> list[StoredRun]:
    statement = f"""
        SELECT {SUMMARY}, NULL, NULL FROM outlast_runs r INDEXED BY outlast_runs_ended
        WHERE namespace = ? AND {ENDED} AND (updated_at, id) > (?, ?) AND updated_at < ?
        ORDER BY updated_at, id LIMIT ?"""
    return [run_from(row) for row in db.execute(statement, (namespace, *after, before, limit))]
