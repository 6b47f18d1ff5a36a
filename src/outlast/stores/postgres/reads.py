"""The queries that read runs, journals and mail."""

from collections.abc import Sequence
from functools import cache

from outlast._model.mail import Mail
from outlast._model.status import Status
from outlast._model.ties import read_ties
from outlast.stores.contract import LoadedRun, RunQuery, StoredRun
from outlast.stores.postgres.schema import ENDED, LISTED, NAME, name_of
from outlast.stores.postgres.statements import Row, Statement
from outlast.stores.postgres.transaction import BEGIN_SNAPSHOT, Transaction
from outlast.stores.scanning import WHOLE_WAY, Route
from outlast.stores.sqlite.reads import status_from

SUMMARY = """
    r.id, r.workflow, r.version, r.status, r.priority, r.tags, r.created_at, r.updated_at, r.epoch,
    r.wake_at, r.mail_count > r.mail_consumed,
    (SELECT true FROM @outlast_journal WHERE run = r.key LIMIT 1), r.detail, r.parent, r.ties,
    r.crashes"""
WHOLE_RUN = f"{SUMMARY}, (SELECT input FROM @outlast_inputs WHERE run = r.key), r.result"
_KEY = f"(SELECT key FROM @outlast_runs WHERE {NAME} = $1::text)"
BEFORE = f"(SELECT CASE WHEN $1::text IS NULL THEN {2**63 - 1} ELSE {_KEY} END)"
# Not as an equality. With one, the planner may as well walk the primary key, as it does once most
# runs share a status, and then reads every row to find those of a rare one.
OF_WANTED_STATUS = f"{LISTED} AND status BETWEEN wanted AND wanted"
NEWEST_OF_STATUS = "ORDER BY status DESC, key DESC"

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


def list_runs(
    transaction: Transaction, namespace: str, query: RunQuery, route: Route = WHOLE_WAY
) -> list[StoredRun]:
    statuses = list(Status if query.statuses is None else set(query.statuses))
    after = None if query.after is None else name_of(namespace, query.after)
    by_tag = query.tag is not None and not route.by_status
    statement = _listing(by_tag=by_tag, by_parent=query.parent is not None)
    filters = (query.workflow, query.tag, query.parent, route.last_key)
    rows = transaction.only(statement, after, namespace, statuses, query.limit, *filters)
    return [run_from(row) for row in rows]


@cache
def _listing(*, by_tag: bool, by_parent: bool) -> Statement:
    in_reach = f"key < {BEFORE} AND key >= $8::bigint"
    matches = """namespace = $2::text AND ($5::text IS NULL OR workflow = $5::text)
        AND ($7::text IS NULL OR parent = $7::text)"""
    newest = "ORDER BY key DESC LIMIT $4::bigint"
    if by_tag:
        found = f"""
            SELECT r.* FROM @outlast_tags t,
                LATERAL (SELECT * FROM @outlast_runs WHERE key = t.run LIMIT 1) r
            WHERE tag = $6::text AND run < {BEFORE} AND run >= $8::bigint
                AND {matches} AND status = ANY($3::text[])
            ORDER BY run DESC LIMIT $4::bigint"""
    elif by_parent:
        found = f"""
            SELECT * FROM @outlast_runs WHERE parent = $7::text AND {in_reach} AND {matches}
                AND status = ANY($3::text[]) AND $6::text IS NULL {newest}"""
    else:
        # The index holds each status in order of age. One short read for each, then a merge,
        # costs the same however many runs there are.
        found = f"""
            SELECT r.* FROM unnest($3::text[]) wanted, LATERAL (
                SELECT * FROM @outlast_runs
                WHERE {OF_WANTED_STATUS} AND {in_reach} AND {matches}
                    AND ($6::text IS NULL OR $6::text = ANY(tags))
                {NEWEST_OF_STATUS} LIMIT $4::bigint) r
            {newest}"""
    return Statement(f"SELECT {SUMMARY}, NULL, NULL FROM ({found}) r ORDER BY r.key DESC")


def ended_runs(
    transaction: Transaction, namespace: str, after: tuple[float, str], before: float, limit: int
) -> list[StoredRun]:
    rows = transaction.only(_ENDED_RUNS, namespace, *after, before, limit)
    return [run_from(row) for row in rows]
