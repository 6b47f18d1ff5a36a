"""The queries that count and search runs, each with a bound on how much it reads."""

from outlast._model.status import Status
from outlast.stores.contract import RunQuery, StoredRun
from outlast.stores.notes import under
from outlast.stores.postgres.reads import SUMMARY, indexes_of, run_from
from outlast.stores.postgres.schema import ENDED, LISTED, NAME, name_of
from outlast.stores.postgres.statements import Statement
from outlast.stores.postgres.transaction import Transaction
from outlast.stores.scanning import scan
from outlast.stores.sqlite.reads import status_from

_BY_PREFIX = Statement(
    f"""SELECT {SUMMARY}, NULL, NULL FROM @outlast_runs r
    WHERE {NAME} >= $1::text AND {NAME} < $2::text ORDER BY {NAME} LIMIT $3::bigint"""
)
_COUNT = Statement(
    f"""SELECT count(*) FROM (
        SELECT FROM @outlast_runs WHERE {LISTED} AND status = $1::text AND namespace = $2::text
        ORDER BY workflow, key LIMIT $3::bigint) r"""
)
_COUNT_ENDED = Statement(
    f"""SELECT floor((updated_at - $2::float8) / $3::float8)::bigint, status, count(*) FROM (
        SELECT updated_at, status FROM @outlast_runs
        WHERE namespace = $1::text AND {ENDED} AND updated_at >= $2::float8
        ORDER BY updated_at DESC LIMIT $4::bigint) r
    GROUP BY 1, 2"""
)


def scan_runs(
    transaction: Transaction, namespace: str, query: RunQuery, reach: int
) -> tuple[list[StoredRun], str | None]:
    with indexes_of(transaction, namespace) as indexes:
        return scan(indexes, query, reach)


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
