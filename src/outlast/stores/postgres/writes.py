"""The statements that carry out a plan."""

from outlast.stores.planning import Plan
from outlast.stores.postgres import mailboxes
from outlast.stores.postgres.clock import Clock, time_or
from outlast.stores.postgres.locks import CHANGING
from outlast.stores.postgres.schema import TOUCHED
from outlast.stores.postgres.statements import Statement, array, columns
from outlast.stores.postgres.tables import PostgresTables
from outlast.stores.postgres.transaction import Transaction, lock_timeout_ms, milliseconds

_CHANGING_ARRAYS = """$1::bigint[], $2::text[], $3::text[], $4::float8[], $5::text[], $6::bigint[],
    $7::boolean[], $8::float8[], $9::bigint[], $10::bigint[], $11::integer[], $12::text[],
    $13::text[], $14::text[]"""
_FIXED = "id, workflow, priority, parent"


def insert_runs(key: str) -> str:
    """SQL that takes `new_runs`. It goes by id, or two batches of the same ids could deadlock."""
    return f"""
        INSERT INTO @outlast_runs (key, {CHANGING}, {_FIXED}, tags, namespace, created_at)
        SELECT {key}, {CHANGING}, {_FIXED}, tags::text[], $20::text, updated_at FROM unnest(
            {_CHANGING_ARRAYS}, $15::text[], $16::text[], $17::bigint[], $18::text[], $19::text[]
        ) c(key, {CHANGING}, {_FIXED}, tags) ORDER BY id COLLATE "C" """


INSERT_RUNS = Statement(insert_runs("key"))
_WAIT_FOR_LOCKS = Statement("SELECT set_config('lock_timeout', $1::text, true)")
_INSERT_INPUTS = Statement(
    "INSERT INTO @outlast_inputs SELECT * FROM unnest($1::bigint[], $2::text[])"
)
_INSERT_TAGS = Statement("INSERT INTO @outlast_tags SELECT * FROM unnest($1::bigint[], $2::text[])")
# With a plain equals sign, the planner could walk the whole table to join it.
_UPDATE_RUNS = Statement(
    f"""UPDATE @outlast_runs r
    SET {TOUCHED},
        ({CHANGING}) = ({", ".join(f"c.{name.strip()}" for name in CHANGING.split(","))})
    FROM unnest({_CHANGING_ARRAYS}) c(key, {CHANGING}) WHERE r.key = ANY(ARRAY[c.key])"""
)
_INSERT_PAGES = Statement(
    "INSERT INTO @outlast_journal SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::text[])"
)
_INSERT_MAIL = Statement(
    f"""INSERT INTO @outlast_mail (sent_at, run, id, number, body)
    SELECT (SELECT {time_or("$1")}), *
    FROM unnest($2::bigint[], $3::text[], $4::bigint[], $5::text[])"""
)
# A consumed letter's id stays, so that a copy still counts once.
_CONSUME_MAIL = Statement(
    """UPDATE @outlast_mail SET body = NULL WHERE ctid = ANY(ARRAY(
        SELECT m.ctid FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) c(run, after, up_to),
        LATERAL (
            SELECT ctid FROM @outlast_mail WHERE run = c.run AND body IS NOT NULL
            AND number > c.after AND number <= c.up_to ORDER BY number) m))"""
)
_FORGET_MAIL = Statement(
    """DELETE FROM @outlast_mail WHERE ctid = ANY(ARRAY(
        SELECT m.ctid FROM unnest($1::bigint[], $2::text[], $3::text[]) c(run, start, stop),
        LATERAL (
            SELECT ctid FROM @outlast_mail WHERE run = c.run AND body IS NULL
            AND id >= c.start AND id < c.stop ORDER BY id) m))"""
)
_CLEAR_JOURNALS = Statement("DELETE FROM @outlast_journal WHERE run = ANY($1::bigint[])")
_DELETE_RUNS = Statement(
    """WITH runs AS (DELETE FROM @outlast_runs WHERE key = ANY($1::bigint[]) RETURNING key, tags),
        journal AS (DELETE FROM @outlast_journal WHERE run = ANY($1::bigint[])),
        inputs AS (DELETE FROM @outlast_inputs WHERE run = ANY($1::bigint[])),
        mail AS (DELETE FROM @outlast_mail WHERE run = ANY($1::bigint[])),
        tags AS (DELETE FROM @outlast_tags WHERE ctid = ANY(ARRAY(
            SELECT (SELECT ctid FROM @outlast_tags WHERE tag = given AND run = runs.key)
            FROM runs, unnest(runs.tags) given)))
    DELETE FROM @outlast_notes WHERE owner = ANY($2::text[]) AND namespace = $3::text"""
)


def create_runs(transaction: Transaction, plan: Plan, namespace: str, patience_s: float) -> None:
    """`patience_s` is for an open transaction that has inserted one of the ids."""
    transaction.queue(_WAIT_FOR_LOCKS, milliseconds(patience_s))
    transaction.queue(INSERT_RUNS, *new_runs(plan, namespace))
    transaction.queue(_WAIT_FOR_LOCKS, lock_timeout_ms(transaction.link))
    created = plan.created.items()
    transaction.queue(_INSERT_INPUTS, *columns([(h.key, start.input) for h, start in created]))
    if tags := [(head.key, tag) for head, start in created for tag in set(start.tags)]:
        transaction.queue(_INSERT_TAGS, *columns(tags))


def new_runs(plan: Plan, namespace: str) -> list[object]:
    rows = [
        (
            *head.key_and_changing(),
            head.id,
            head.workflow,
            head.priority,
            head.parent,
            array(start.tags),
        )
        for head, start in plan.created.items()
    ]
    return [*columns(rows), namespace]


def remove(transaction: Transaction, plan: Plan, namespace: str) -> None:
    if plan.deleted:
        keys_and_ids = columns([(head.key, head.id) for head in plan.deleted])
        transaction.queue(_DELETE_RUNS, *keys_and_ids, namespace)
    if plan.cleared:
        transaction.queue(_CLEAR_JOURNALS, plan.cleared)


def update(transaction: Transaction, plan: Plan, tables: PostgresTables, clock: Clock) -> None:
    """Commit with the same message, since it may lock mailboxes."""
    if plan.changed:
        transaction.queue(
            _UPDATE_RUNS, *columns([head.key_and_changing() for head in plan.changed])
        )
    if plan.pages:
        transaction.queue(_INSERT_PAGES, *columns(plan.pages))
    if plan.mail:
        recipients = filter(None, (tables.lent.get(key) for key, _ in plan.mail))
        mailboxes.enter(transaction, {head.owner for head in recipients if head.owner is not None})
        mail = [(*identity, *content) for identity, content in plan.mail.items()]
        transaction.queue(_INSERT_MAIL, clock.given(), *columns(mail))
    if plan.consumed:
        transaction.queue(_CONSUME_MAIL, *columns(plan.consumed))
    if plan.forgotten:
        transaction.queue(_FORGET_MAIL, *columns(plan.forgotten))
