"""The commonest batches, in one round trip: pages for journals, a start, or a run's new status.

Each writes all of its batch, or finds that the run is not as it assumed and writes nothing.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from outlast._model.references import key_in, keys_in_lines
from outlast._model.status import Status
from outlast.stores.contract import Advance, Batch, Committed, Outcome, Start, Verdict
from outlast.stores.planning import Plan
from outlast.stores.postgres.clock import Clock, time_or
from outlast.stores.postgres.schema import NAME, TOUCHED, name_of
from outlast.stores.postgres.statements import Statement, columns
from outlast.stores.postgres.tables import NEXT_KEY
from outlast.stores.postgres.transaction import Transaction
from outlast.stores.postgres.unread import UnreadTables
from outlast.stores.tables import Head

# It queues statements, and gives what reads their answer: None if they wrote nothing.
Reading: TypeAlias = Callable[[], Committed | None]
Shortcut: TypeAlias = Callable[[Transaction], Reading]

# The row is locked, or a page could land after a new owner has read the journal. The owner is
# compared in a way that keeps the planner off its index.
_OWNED = f"{NAME} = $2::text AND owner IS NOT DISTINCT FROM $1::text AND epoch = $3::bigint"
_APPEND_ONE = Statement(
    f"""INSERT INTO @outlast_journal SELECT key, $4::bigint, $5::text FROM @outlast_runs
    WHERE {_OWNED} FOR SHARE RETURNING true"""
)
_APPEND = Statement(
    f"""WITH held AS (
        SELECT r.key, c.* FROM unnest($2::text[], $3::bigint[], $4::bigint[], $5::text[])
            AS c(name, epoch, page, entries),
            LATERAL (
                SELECT key FROM @outlast_runs WHERE {NAME} = c.name
                AND owner IS NOT DISTINCT FROM $1::text AND epoch = c.epoch FOR SHARE) r
    ), appended AS (INSERT INTO @outlast_journal SELECT key, page, entries FROM held)
    SELECT name, epoch FROM held"""
)
_REPORT = Statement(
    f"""WITH run AS (
        UPDATE @outlast_runs SET {TOUCHED}, updated_at = {time_or("$6")},
            status = $7::text, version = $8::text, owner = $9::text, epoch = $10::bigint,
            detail = $11::text, result = $12::text
        WHERE {_OWNED} AND ties IS NULL RETURNING key
    ), page AS (
        INSERT INTO @outlast_journal SELECT key, $4::bigint, $5::text FROM run
        WHERE $5::text IS NOT NULL)
    SELECT true FROM run"""
)
# A statement of its own, so that the next one sees whether a reaper came first. A longer wait, for
# this lock or for an id that an open transaction has taken, is left to the general way.
_LOCK_SENDER = Statement(
    "SELECT set_config('lock_timeout', '20ms', true), pg_advisory_xact_lock($1::bigint)"
)
_START = Statement(
    f"""WITH run AS (
        INSERT INTO @outlast_runs (
            key, created_at, updated_at, mail_count, mail_consumed, crashes, namespace, id,
            workflow, version, priority, tags, status, owner, epoch, ready, wake_at, detail, result)
        SELECT {NEXT_KEY}, at, at, 0, 0, 0, $2::text, $3::text, $4::text, $5::text, $6::bigint,
            $7::text[], $8::text, $9::text, $10::bigint, $11::boolean, $12::float8, $13::text,
            $14::text
        FROM (SELECT {time_or("$1")}) clock(at)
        WHERE $15::text IS NULL OR EXISTS (SELECT FROM @outlast_workers WHERE id = $15::text)
        ON CONFLICT ({NAME}) DO NOTHING RETURNING key
    ), input AS (INSERT INTO @outlast_inputs SELECT key, $16::text FROM run
    ), page AS (
        INSERT INTO @outlast_journal SELECT key, 0, $17::text FROM run WHERE $17::text IS NOT NULL
    ), tags AS (
        INSERT INTO @outlast_tags SELECT key, unnest($7::text[]) FROM run)
    SELECT true FROM run"""
)


class Shortcuts:
    def __init__(self, clock: Clock, announce: Callable[[str | None], None]) -> None:
        self._clock = clock
        self._announce = announce

    def find(self, batch: Batch) -> Shortcut | None:
        writes = batch.writes
        if batch.claim is not None or not writes:
            return None
        appends = [each for each in writes if isinstance(each, Advance) and each.only_appends]
        if len(appends) == len(writes):
            return partial(_append, batch, appends)
        if len(writes) > 1:
            return None
        if isinstance(write := writes[0], Start) and _is_plain_start(write):
            return partial(self._start, batch, write)
        if isinstance(write, Advance) and write.summary and not write.release and _is_own(write):
            return partial(self._report, batch, write)
        return None

    def _start(self, batch: Batch, start: Start, transaction: Transaction) -> Reading:
        plan = Plan(batch, UnreadTables(), self._clock.now())
        [head], first = plan.created, start.first
        transaction.queue(_LOCK_SENDER, transaction.link.address.lock_key("sender", batch.sender))
        created = transaction.queue(
            _START,
            self._clock.given(),
            *(batch.namespace, head.id, head.workflow, head.version, head.priority, start.tags),
            *(head.status.value, head.owner, head.epoch, head.ready, head.wake_at),
            *(head.detail, head.result, None if first is None else batch.sender),
            *(start.input, None if first is None else first.page),
        )
        return lambda: self._committed(batch, plan) if created else None

    def _report(self, batch: Batch, write: Advance, transaction: Transaction) -> Reading:
        sender, now = batch.sender, self._clock.now()
        # A run that has an owner may go to any status.
        head = Head(0, write.run_id, "", 0, None, Status.RUNNING, "", now, sender, write.epoch)
        plan = Plan(batch, UnreadTables(head), now)
        changed = transaction.queue(
            _REPORT,
            *(sender, name_of(batch.namespace, head.id), write.epoch),
            *(write.page_number, write.page, self._clock.given()),
            *(head.status.value, head.version, head.owner, head.epoch, head.detail, head.result),
        )
        return lambda: self._committed(batch, plan) if changed else None

    def _committed(self, batch: Batch, plan: Plan) -> Committed:
        if plan.changed or all(head.owner is None for head in plan.created):
            self._announce(batch.sender)
        return Committed(plan.outcomes, news=plan.news(with_ready=batch.report_ready))


def _append(batch: Batch, appends: Sequence[Advance], transaction: Transaction) -> Reading:
    rows = [(name_of(batch.namespace, a.run_id), a.epoch, a.page_number, a.page) for a in appends]
    if len(rows) == 1:
        appended = transaction.queue(_APPEND_ONE, batch.sender, *rows[0])
        return lambda: Committed([Verdict.APPLIED if appended else Verdict.STALE])
    held = transaction.queue(_APPEND, batch.sender, *columns(sorted(rows)))

    def read() -> Committed:
        fences = set(held)
        outcomes: list[Outcome] = [
            Verdict.APPLIED if row[:2] in fences else Verdict.STALE for row in rows
        ]
        return Committed(outcomes)

    return read


def _is_plain_start(start: Start) -> bool:
    has_ties = start.parent or start.follower or start.detached or start.singleton is not None
    if has_ties or start.origin or start.letters or start.pages or key_in(start.input):
        return False
    first = start.first
    return len(set(start.tags)) == len(start.tags) and (
        first is None or (first.page_number == 0 and _is_own(first))
    )


def _is_own(write: Advance) -> bool:
    """Whether it touches nothing but its run's journal and the summary in its row."""
    return not (
        write.mail_consumed
        or write.letters
        or write.then
        or write.tells
        or write.crashes is not None
        or write.next_journal is not None
        or write.singleton is not None
        or write.trace is not None
        or keys_in_lines(write.page or "")
        or (write.summary is not None and key_in(write.summary.result))
    )
