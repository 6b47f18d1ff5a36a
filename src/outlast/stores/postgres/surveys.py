"""The queries that count and search runs, each with a bound on how much it reads."""

from collections.abc import Collection

from outlast._model.status import Status
from outlast.stores.contract import RunQuery, StoredRun
from outlast.stores.notes import under
from outlast.stores.postgres.reads import (
    BEFORE,
    NEWEST_OF_STATUS,
    OF_WANTED_STATUS,
    SUMMARY,
    list_runs,
    run_from,
)
from outlast.stores.postgres.schema import ENDED, NAME, name_of
from outlast.stores.postgres.statements import Statement
from outlast.stores.postgres.transaction import Transaction
from outlast.stores.scanning import route_of
from outlast.stores.sqlite.reads import status_from

_OF_STATUS = f"FROM @outlast_runs WHERE namespace = $2::text AND {OF_WANTED_STATUS}"
_ALONG_STATUSES = Statement(
    f"""SELECT max(r.key) FROM unnest($3::text[]) wanted, LATERAL (
        SELECT key {_OF_STATUS} AND key < {BEFORE}
        {NEWEST_OF_STATUS} LIMIT 1 OFFSET $4::bigint) r"""
)
_ALONG_TAG = Statement(
    f"""SELECT run FROM @outlast_tags WHERE tag = $2::text AND run < {BEFORE}
    ORDER BY run DESC LIMIT 1 OFFSET $3::bigint"""
)
_NEWEST_UP_TO = Statement(
    f"""SELECT r.* FROM unnest($3::text[]) wanted, LATERAL (
        SELECT key, id {_OF_STATUS} AND key <= $1::bigint {NEWEST_OF_STATUS} LIMIT 1) r
    ORDER BY key DESC LIMIT 1"""
)
_BY_PREFIX = Statement(
    f"""SELECT {SUMMARY}, NULL, NULL FROM @outlast_runs r
    WHERE {NAME} >= $1::text AND {NAME} < $2::text ORDER BY {NAME} LIMIT $3::bigint"""
)
_COUNT = Statement(
    f"""SELECT count(*) FROM (SELECT $1::text AS wanted) one, LATERAL (
        SELECT {_OF_STATUS} {NEWEST_OF_STATUS} LIMIT $3::bigint) r"""
)
_COUNT_ENDED = Statement(
    f"""SELECT floor((updated_at - $2::float8) / $3::float8)::bigint, status, count(*) FROM (
        SELECT updated_at, status FROM @outlast_runs
        WHERE namespace = $1::text AND {ENDED} AND updated_at >= $2::float8
        ORDER BY updated_at DESC LIMIT $4::bigint) r
    GROUP BY 1, 2"""
)


class _Indexes:
    def __init__(self, transaction: Transaction, namespace: str, after: str | None) -> None:
        self._only = transaction.only
        self._namespace = namespace
        self._after = None if after is None else name_of(namespace, after)

    def key_along_statuses(self, statuses: Collection[Status], skipped: int) -> int | None:
        [(key,)] = self._only(_ALONG_STATUSES, self._after, self._namespace, [*statuses], skipped)
        return None if key is None else int(key)

    def key_along_tag(self, tag: str, skipped: int) -> int | None:
        rows = self._only(_ALONG_TAG, self._after, tag, skipped)
        return rows[0][0] if rows else None

    def newest_up_to(self, key: int) -> tuple[int, str] | None:
        rows = self._only(_NEWEST_UP_TO, key, self._namespace, list(Status))
        return rows[0] if rows else None


def scan_runs(
    transaction: Transaction, namespace: str, query: RunQuery, reach: int
) -> tuple[list[StoredRun], str | None]:
    route = route_of(_Indexes(transaction, namespace, query.after), query, reach)
    return list_runs(transaction, namespace, query, route), route.last_id


def find_runs(transaction: Transaction, namespace: str, prefix: str, limit: int) -> list[StoredRun]:
    rows = transaction.only(_BY_PREFIX, *under(name_of(namespace, prefix)), limit)
    return [run_from(row) for row in rows]


def count_runs(transaction: Transaction, namespace: str, status: Status, limit: int) -> int:
    return int(transaction.only(_COUNT, status, namespace, limit)[0][0])


def count_ended(
    transaction: Transaction, namespace: str, since: float, period_s: float, limit: int
) -> dict[tuple[int, Status], int]:
    rows = transaction.only(_COUNT_ENDED, namespace, since, period_s, limit)
    return {(period, status_from(status)): count for period, status, count in rows}
