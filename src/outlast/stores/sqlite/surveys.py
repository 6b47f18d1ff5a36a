"""The queries that count and search runs, each with a bound on how much it reads."""

import sqlite3

from outlast._model.status import Status
from outlast.stores.contract import RunQuery, StoredRun
from outlast.stores.notes import under
from outlast.stores.scanning import scan
from outlast.stores.sqlite.reads import SUMMARY, SqliteIndexes, run_from, status_from
from outlast.stores.sqlite.schema import ENDED

_OF_STATUS = "FROM outlast_runs WHERE namespace = :namespace AND status = :status"


def scan_runs(
    db: sqlite3.Connection, namespace: str, query: RunQuery, reach: int
) -> tuple[list[StoredRun], str | None]:
    return scan(SqliteIndexes(db, namespace), query, reach)


def find_runs(db: sqlite3.Connection, namespace: str, prefix: str, limit: int) -> list[StoredRun]:
    statement = f"""
        SELECT {SUMMARY}, NULL, NULL FROM outlast_runs r
        WHERE namespace = ? AND r.id >= ? AND r.id < ? ORDER BY r.id LIMIT ?"""
    return [run_from(row) for row in db.execute(statement, (namespace, *under(prefix), limit))]


def count_runs(db: sqlite3.Connection, namespace: str, status: Status, limit: int) -> int:
    values = {"namespace": namespace, "status": status.value, "limit": limit}
    [(count,)] = db.execute(f"SELECT count(*) FROM (SELECT 1 {_OF_STATUS} LIMIT :limit)", values)
    return int(count)


def count_ended(
    db: sqlite3.Connection, namespace: str, since: float, period_s: float, limit: int
) -> dict[tuple[int, Status], int]:
    statement = f"""
        SELECT CAST((updated_at - :since) / :period AS INTEGER), status, count(*) FROM (
            SELECT updated_at, status FROM outlast_runs INDEXED BY outlast_runs_ended
            WHERE namespace = :namespace AND {ENDED} AND updated_at >= :since
            ORDER BY updated_at DESC LIMIT :limit)
        GROUP BY 1, 2"""
    values = {"namespace": namespace, "since": since, "period": period_s, "limit": limit}
    return {(n, status_from(status)): count for n, status, count in db.execute(statement, values)}
