"""The statements by which runs gain and lose their owners."""

from collections.abc import Callable, Collection

from outlast._model.mail import Mail
from outlast.stores.contract import CRASHES_COUNTED, Batch, Claim, Claimed, ReadyRun, WorkflowKey
from outlast.stores.postgres.locks import TRY_KEYS, Locks
from outlast.stores.postgres.reads import WHOLE_RUN, run_from
from outlast.stores.postgres.schema import ASLEEP, LISTED, NAME, QUEUE, name_of, queue_of
from outlast.stores.postgres.statements import Row, Statement, columns
from outlast.stores.postgres.transaction import Transaction

_WAKES_PER_CLAIM = 10_000  # bounds a transaction when very many timers fall due together

_MADE_DUE = "RETURNING namespace, id, workflow, version, priority"
_FREED = """owner = NULL, epoch = epoch + 1, ready = true,
    status = CASE status WHEN 'suspended' THEN status ELSE 'pending' END"""
_BLAMED = f"crashes = crashes + (status <> 'suspended' AND crashes < {CRASHES_COUNTED})::integer"
_REGISTERED = "EXISTS (SELECT FROM @outlast_workers WHERE id = $1::text)"

_OWNED = Statement(f"SELECT {NAME} FROM @outlast_runs WHERE owner = ANY($1::text[])")
_FREE_STRAYS = Statement(
    f"""UPDATE @outlast_runs SET {_FREED}
    WHERE {NAME} = ANY($2::text[]) AND owner IS NOT DISTINCT FROM $1::text {_MADE_DUE}"""
)
_LEAVE = Statement(
    f"""WITH struck AS (DELETE FROM @outlast_workers WHERE id = $1::text),
        unsighted AS (DELETE FROM @outlast_sightings WHERE worker = $1::text)
    UPDATE @outlast_runs SET {_FREED} WHERE owner = $1::text {_MADE_DUE}"""
)
# Compare-and-set on the lease, so that a worker that has renewed it meanwhile keeps its runs.
_REAP = Statement(
    f"""WITH struck AS (
            DELETE FROM @outlast_workers
            WHERE (id, lease_until) IN (SELECT * FROM unnest($1::text[], $2::float8[]))
            RETURNING id),
        unsighted AS (DELETE FROM @outlast_sightings WHERE worker IN (SELECT id FROM struck))
    UPDATE @outlast_runs SET {_FREED}, {_BLAMED}
    WHERE owner = ANY(ARRAY(SELECT id FROM struck)) {_MADE_DUE}"""
)
_UNBLOCK = Statement(
    f"""UPDATE @outlast_runs SET status = 'pending', ready = true, wake_at = NULL
    WHERE key = ANY(ARRAY(
        SELECT key FROM @outlast_runs
        WHERE {LISTED} AND namespace = $1::text AND status = 'blocked' AND owner IS NULL
            AND (workflow, version) IN (SELECT * FROM unnest($2::text[], $3::text[]))
        FOR UPDATE SKIP LOCKED)) {_MADE_DUE}"""
)
_WAKE = Statement(
    f"""UPDATE @outlast_runs SET ready = true WHERE key = ANY(ARRAY(
        SELECT key FROM @outlast_runs
        WHERE {_REGISTERED} AND namespace = $2::text AND {ASLEEP} AND wake_at <= $3::float8
        ORDER BY wake_at LIMIT {_WAKES_PER_CLAIM} FOR UPDATE SKIP LOCKED)) {_MADE_DUE}"""
)
# A timer that is due and was skipped is in the hands of someone who will say so. To report it
# would have this worker ask again without a pause.
_STANDING = Statement(
    f"""SELECT {_REGISTERED}, (
        SELECT wake_at FROM @outlast_runs
        WHERE namespace = $2::text AND {ASLEEP} AND wake_at > $3::float8
        ORDER BY wake_at LIMIT 1)"""
)
_OWNERS_MAIL = Statement(
    """SELECT r.id, m.* FROM @outlast_runs r, LATERAL (
        SELECT number, sent_at, body FROM @outlast_mail
        WHERE run = r.key AND body IS NOT NULL ORDER BY number) m
    WHERE owner = $1::text AND mail_count > mail_consumed"""
)

_FIRST = "ORDER BY priority DESC, key LIMIT $6::bigint"


def _take(candidates: str) -> Statement:
    # A locked row is read as it is now, and all else as of the statement's start. A run that had
    # another owner in between is left, since its journal would be misjudged.
    return Statement(
        f"""WITH picked AS (
            SELECT * FROM (SELECT r.* FROM {candidates} WHERE {_REGISTERED} {_FIRST}) r
            WHERE epoch = (SELECT epoch FROM @outlast_runs WHERE key = r.key)
        ), taken AS (
            UPDATE @outlast_runs SET
                owner = $1::text, epoch = epoch + 1, ready = false, updated_at = $3::float8,
                wake_at = NULL,
                status = CASE status WHEN 'blocked' THEN status ELSE 'running' END,
                detail = CASE status WHEN 'suspended' THEN NULL ELSE detail END
            WHERE key = ANY(ARRAY(SELECT key FROM picked)))
        SELECT {WHOLE_RUN} FROM picked r ORDER BY priority DESC, key"""
    )


def _heads(condition: str) -> str:
    """The head of each workflow's queue, so that a backlog of other workflows costs nothing."""
    return f"""unnest($4::text[], $5::text[]) w(name, edition), LATERAL (
        SELECT * FROM @outlast_runs q
        WHERE ready AND {QUEUE} = {queue_of("$2::text", "w.name", "w.edition")}
            AND namespace = $2::text AND workflow = w.name AND version = w.edition AND {condition}
        {_FIRST} FOR UPDATE SKIP LOCKED) r"""


_TAKE = _take(_heads("true"))
# Upwards from each due run: downwards, every claim would cost as much as the whole family.
_TAKE_FAMILY = _take(
    _heads(
        f"""CASE WHEN q.id = ANY($7::text[]) THEN true WHEN q.parent IS NOT NULL THEN EXISTS (
            WITH RECURSIVE ancestors(run) AS (
                SELECT q.parent UNION
                SELECT (SELECT parent FROM @outlast_runs WHERE {NAME} = $2::text || chr(10) || run)
                FROM ancestors WHERE run IS NOT NULL)
            SELECT FROM ancestors WHERE run = ANY($7::text[])) END"""
    )
)
_TAKE_NAMED = _take(
    f"""(SELECT * FROM @outlast_runs
        WHERE {NAME} = ANY($7::text[]) AND namespace = $2::text AND ready IS NOT FALSE
            AND (workflow, version) IN (SELECT * FROM unnest($4::text[], $5::text[]))
        {_FIRST} FOR UPDATE SKIP LOCKED) r"""
)


def owned_by(transaction: Transaction, worker_ids: list[str]) -> list[Row]:
    """Queued. Each row has a run's name."""
    return transaction.queue(_OWNED, worker_ids)


def corner(transaction: Transaction, locks: Locks, gone: list[Row]) -> list[Row]:
    """Lock what it takes to reap workers, and give those for which that worked.

    With a worker's own lock in hand, no claim of it is under way and none can begin.
    """
    address = transaction.link.address
    locked = transaction.ask(TRY_KEYS, [address.lock_key("sender", row[0]) for row in gone])
    cornered = [row for row, (is_locked,) in zip(gone, locked, strict=True) if is_locked]
    if cornered:
        locks.runs([name for (name,) in transaction.ask(_OWNED, [row[0] for row in cornered])])
    return cornered


class Claims:
    """For one batch. It only queues statements, and none of them waits for a run."""

    def __init__(self, transaction: Transaction, batch: Batch, now: float) -> None:
        self._transaction = transaction
        self._batch = batch
        self._now = now
        self._made_due: list[list[Row]] = []

    def made_due(self) -> list[ReadyRun]:
        """Once committed. Of the batch's namespace."""
        rows = (row for rows in self._made_due for row in rows)
        return [ReadyRun(*row[1:]) for row in rows if row[0] == self._batch.namespace]

    def leave(self) -> None:
        self._make_due(_LEAVE, self._batch.sender)

    def reap(self, cornered: list[Row]) -> None:
        self._make_due(_REAP, *columns([row[:2] for row in cornered]))

    def free_strays(self, names: list[str]) -> None:
        self._make_due(_FREE_STRAYS, self._batch.sender, names)

    def unblock(self, workflows: Collection[WorkflowKey]) -> None:
        if workflows:
            self._make_due(_UNBLOCK, self._batch.namespace, *columns(list(workflows)))

    def claim(self, claim: Claim, as_of: float, lost: list[str]) -> Callable[[], Claimed]:
        """Gives how to read the answer, once committed."""
        transaction, namespace = self._transaction, self._batch.namespace
        asker = (self._batch.sender, namespace, self._now)
        woken = self._make_due(_WAKE, *asker)
        taken: list[Row] = []
        if claim.limit > 0 and claim.workflows:
            wanted = (*asker, *columns(list(set(claim.workflows))), claim.limit)
            if claim.only is None:
                taken = transaction.queue(_TAKE, *wanted)
            elif claim.descendants:
                taken = transaction.queue(_TAKE_FAMILY, *wanted, list(claim.only))
            else:
                names = [name_of(namespace, run_id) for run_id in claim.only]
                taken = transaction.queue(_TAKE_NAMED, *wanted, names)
        standing = transaction.queue(_STANDING, *asker)
        mail = transaction.queue(_OWNERS_MAIL, self._batch.sender)

        def answer() -> Claimed:
            [(registered, next_wake_at)] = standing
            if not registered:
                return Claimed(as_of=as_of, registered=False)
            claimed = Claimed(as_of=as_of, next_wake_at=next_wake_at, lost=lost)
            claimed.runs = [run_from(row).as_claimed(self._now) for row in taken]
            claimed.more = len(taken) >= claim.limit or len(woken) == _WAKES_PER_CLAIM
            for run_id, number, sent_at, body in sorted(mail):
                claimed.mail.setdefault(run_id, []).append(Mail(number, sent_at, body))
            return claimed

        return answer

    def _make_due(self, statement: Statement, *values: object) -> list[Row]:
        self._made_due.append(self._transaction.queue(statement, *values))
        return self._made_due[-1]
