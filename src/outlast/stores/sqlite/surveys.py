"""The queries that count and search runs, each with a bound on how much it reads."""

import sqlite3
from collections.abc import Collection

from outlast._model.status import Status
from outlast.stores.contract import RunQuery, StoredRun
from outlast.stores.notes import under
from outlast.stores.scanning import route_of
from outlast.stores.sqlite.reads import SUMMARY, list_runs, run_from, status_from
from outlast.stores.sqlite.schema import ENDED

_BEFORE = f"""(SELECT iif(:after IS NULL, {2**63 - 1},
    (SELECT key FROM outlast_runs WHERE namespace = :namespace AND id = :after)))"""
_OF_STATUS = "FROM outlast_runs WHERE namespace = :namespace AND status = :status"


class _Indexes:
    def __init__(self, db: sqlite3.Connection, namespace: str, after: str | None) -> None:
        self._db = db
        self._place = {"namespace": namespace, "after": after}

    def key_along_statuses(self, statuses: Collection[Status], skipped: int) -> int | None:
        statement = f"SELECT key {_OF_STATUS} AND key < {_BEFORE} ORDER BY key DESC"
        found = [self._key(statement, skipped, status=status.value) for status in statuses]
        return max((key for key in found if key is not None), default=None)

    def key_along_tag(self, tag: str, skipped: int) -> int | None:
        statement = f"SELECT run FROM outlast_tags WHERE tag = :tag AND run < {_BEFORE}"
        return self._key(f"{statement} ORDER BY run DESC", skipped, tag=tag)

    def newest_up_to(self, key: int) -> tuple[int, str] | None:
        statement = f"""
            SELECT key, CAST(id AS TEXT) {_OF_STATUS} AND key <= :key ORDER BY key DESC LIMIT 1"""
        values = [{**self._place, "key": key, "status": status.value} for status in Status]
        return max((row for v in values for row in self._db.execute(statement, v)), default=None)

    def _key(self, statement: str, skipped: int, **values: str) -> int | None:
        given = {**self._place, **values, "skipped": skipped}
        rows = self._db.execute(f"{statement} LIMIT 1 OFFSET :skipped", given).fetchall()
        return rows[0][0] if rows else None


def scan_runs(
    db: sqlite3.Connection, namespace: str, query: RunQuery, reach: int
) -> tuple[list[StoredRun], str | None]:
    route = route_of(_Indexes(db, namespace, query.after), query, reach)
    return list_runs(db, namespace, query, route), route.last_id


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
