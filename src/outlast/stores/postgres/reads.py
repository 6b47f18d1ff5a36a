"""The queries that read runs, journals and mail."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from outlast._model.mail import Mail
from outlast._model.ties import read_ties
from outlast.stores.contract import LoadedRun, RunQuery, StoredRun
from outlast.stores.postgres.schema import ENDED, LISTED, NAME, name_of
from outlast.stores.postgres.statements import Row, Statement
from outlast.stores.postgres.transaction import BEGIN_SNAPSHOT, Transaction
from outlast.stores.scanning import Found, Index, Route, scan, statuses_of
from outlast.stores.sqlite.reads import status_from

SUMMARY = """
    r.id, r.workflow, r.version, r.status, r.priority, r.tags, r.created_at, r.updated_at, r.epoch,
    r.wake_at, r.mail_count > r.mail_consumed,
    (SELECT true FROM @outlast_journal WHERE run = r.key LIMIT 1), r.detail, r.parent, r.ties,
    r.crashes"""
WHOLE_RUN = f"{SUMMARY}, (SELECT input FROM @outlast_inputs WHERE run = r.key), r.result"
_KEY = f"(SELECT key FROM @outlast_runs WHERE {NAME} = $1::text)"

RUNS = Statement(f"SELECT {WHOLE_RUN} FROM @outlast_runs r WHERE {NAME} = ANY($1::text[])")
_PAGES = Statement(f"SELECT entries FROM @outlast_journal WHERE run = {_KEY} ORDER BY page")
_MAIL = Statement(
    f"""SELECT number, sent_at, body FROM @outlast_mail
    WHERE run = {_KEY} AND body IS NOT NULL ORDER BY number"""
)
_ENDED_RUNS = Statement(
    f"""SELECT {SUMMARY}, NULL, NULL FROM @outlast_runs r
    WHERE namespace = $1::text AND {ENDED}
        AND (updated_at, id) > ($2::float8, $3::text) AND updated_at < $4::float8
    ORDER BY updated_at, id LIMIT $5::bigint"""
)
_KEY_OF = Statement(f"SELECT {_KEY}")

# The filters that `PostgresIndexes._ask` gives. The server wants a type even for an unused one.
_GIVEN = "WITH given AS (SELECT $1::text, $2::text[], $3::text, $4::text, $5::text)"
_OF_STATUS = f"FROM @outlast_runs WHERE {LISTED} AND namespace = $1::text AND status = wanted"
_BY_NAME = "ORDER BY workflow LIMIT 1"
# One step down the index for each workflow, however many runs it has.
_EVERY_WORKFLOW = f"""
    WITH RECURSIVE met(name) AS (
        (SELECT workflow {_OF_STATUS} {_BY_NAME})
        UNION ALL
        SELECT (SELECT workflow {_OF_STATUS} AND workflow > name {_BY_NAME})
        FROM met WHERE name IS NOT NULL)
    SELECT name FROM met WHERE name IS NOT NULL"""
# Not as equalities. With one, the planner may as well walk the primary key, as it does once most
# runs share a value, and then reads every row to find those of a rare one.
_STRIDES = {
    Index.STATUS: f"""
        SELECT key {_OF_STATUS} AND workflow >= name AND (workflow, key) < (name, $6::bigint)
        ORDER BY workflow DESC, key DESC LIMIT $7::bigint""",
    Index.PARENT: """
        SELECT key FROM @outlast_runs WHERE namespace = $1::text
            AND parent >= $5::text AND (parent, key) < ($5::text, $6::bigint)
        ORDER BY parent DESC, key DESC LIMIT $7::bigint""",
    Index.TAG: """
        SELECT run AS key FROM @outlast_tags WHERE tag = $4::text AND run < $6::bigint
        ORDER BY run DESC LIMIT $7::bigint""",
}


def run_from(row: Row) -> StoredRun:
    return StoredRun(
        id=row[0],
        workflow=row[1],
        version=row[2],
        status=status_from(row[3]),
        priority=row[4],
        tags=tuple(map(str, row[5])),
        created_at=row[6],
        updated_at=row[7],
        epoch=row[8],
        wake_at=row[9],
        has_mail=row[10],
        has_journal=bool(row[11]),
        detail=row[12],
        parent=row[13],
        ties=read_ties(row[14]),
        crashes=row[15],
        input=row[16],
        result=row[17],
    )


def get_runs(transaction: Transaction, namespace: str, run_ids: Sequence[str]) -> list[StoredRun]:
    names = [name_of(namespace, run_id) for run_id in run_ids]
    return [run_from(row) for row in transaction.only(RUNS, names)]


def load(transaction: Transaction, namespace: str, run_id: str) -> LoadedRun | None:
    name = name_of(namespace, run_id)
    transaction.begin(BEGIN_SNAPSHOT)
    runs = transaction.queue(RUNS, [name])
    pages, mail = transaction.queue(_PAGES, name), transaction.queue(_MAIL, name)
    transaction.commit()
    if not runs:
        return None
    return LoadedRun(run_from(runs[0]), [page for (page,) in pages], [Mail(*row) for row in mail])


def list_runs(transaction: Transaction, namespace: str, query: RunQuery) -> list[StoredRun]:
    with indexes_of(transaction, namespace) as indexes:
        return scan(indexes, query)[0]


class PostgresIndexes:
    def __init__(self, transaction: Transaction, namespace: str) -> None:
        self._transaction = transaction
        self._namespace = namespace

    def key_of(self, run_id: str) -> int | None:
        [(key,)] = self._transaction.ask(_KEY_OF, name_of(self._namespace, run_id))
        return None if key is None else int(key)

    def survey(self, query: RunQuery, route: Route) -> list[tuple[int, int]]:
        return self._ask(_survey(route.index, query.workflow is None), query, route)

    def read(self, query: RunQuery, route: Route, limit: int) -> Found:
        statement = _listing(route.index, query.workflow is None)
        rows = self._ask(statement, query, route, route.last_key, limit)
        return [(row[-1], run_from(row)) for row in rows]

    def _ask(self, statement: Statement, query: RunQuery, route: Route, *more: int) -> list[Row]:
        filters = (self._namespace, statuses_of(query), query.workflow, query.tag, query.parent)
        return self._transaction.ask(statement, *filters, route.before, route.stride, *more)


@contextmanager
def indexes_of(transaction: Transaction, namespace: str) -> Iterator[PostgresIndexes]:
    """In one snapshot, or runs could enter a lane after its survey and push others out of reach."""
    transaction.begin(BEGIN_SNAPSHOT)
    yield PostgresIndexes(transaction, namespace)
    transaction.commit()


def _in_each_lane(index: Index, of_any_workflow: bool, select: str) -> str:
    if index is not Index.STATUS:
        return select
    workflows = _EVERY_WORKFLOW if of_any_workflow else "SELECT $3::text AS name"
    return f"""
        SELECT lane.* FROM unnest($2::text[]) wanted,
            LATERAL ({workflows}) workflows, LATERAL ({select}) lane"""


@cache
def _survey(index: Index, of_any_workflow: bool) -> Statement:
    select = f"SELECT count(*), coalesce(min(key), 0) FROM ({_STRIDES[index]}) stride"
    return Statement(f"{_GIVEN} {_in_each_lane(index, of_any_workflow, select)}")


@cache
def _listing(index: Index, of_any_workflow: bool) -> Statement:
    """The keys are put in order first, so that rows are read only until the page is full."""
    has_tag = "true" if index is Index.TAG else "($4::text IS NULL OR $4::text = ANY(tags))"
    return Statement(
        f"""SELECT {SUMMARY}, NULL, NULL, r.key FROM (
            SELECT r.* FROM (
                SELECT key FROM ({_in_each_lane(index, of_any_workflow, _STRIDES[index])}) lanes
                WHERE key >= $8::bigint ORDER BY key DESC) newest,
                LATERAL (SELECT * FROM @outlast_runs WHERE key = newest.key LIMIT 1) r
            WHERE namespace = $1::text AND status = ANY($2::text[]) AND {has_tag}
                AND ($3::text IS NULL OR workflow = $3::text)
                AND ($5::text IS NULL OR parent = $5::text)
            ORDER BY newest.key DESC LIMIT $9::bigint) r
        ORDER BY r.key DESC"""
    )


def ended_runs(
    transaction: Transaction, namespace: str, after: tuple[float, str], before: float, limit: int
) -> list[StoredRun]:
    rows = transaction.only(_ENDED_RUNS, namespace, *after, before, limit)
    return [run_from(row) for row in rows]
