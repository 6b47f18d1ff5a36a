"""The statements of a claim: wake timers, take runs, read mail, and set the next bookmark."""

from dataclasses import replace

from outlast._model.mail import Mail
from outlast.stores.contract import Batch, Claim, Claimed
from outlast.stores.postgres.bookmarks import END, Bookmark, touched_since
from outlast.stores.postgres.freeing import MADE_DUE
from outlast.stores.postgres.reads import WHOLE_RUN, run_from
from outlast.stores.postgres.schema import ASLEEP, NAME, PLACE, QUEUE, TOUCHED, name_of, queue_of
from outlast.stores.postgres.statements import Row, Statement, columns
from outlast.stores.postgres.transaction import Transaction

_WAKES_PER_CLAIM = 10_000  # bounds a transaction when very many timers fall due together
_LARGE_FAMILY = 256  # runs; a smaller one is listed, so that a backlog of others costs nothing

# The values begin with the sender, the namespace, the time, and the bookmark's snapshot.
_REGISTERED = "EXISTS (SELECT FROM @outlast_workers WHERE id = $1::text)"
_TOUCHED = f"(SELECT * FROM {touched_since('$4')} r WHERE namespace = $2::text) r"
_SLEEPERS = f"@outlast_runs WHERE namespace = $2::text AND {ASLEEP}"

# Then come the names and the versions of the workflows, and the bookmark's place.
_SERVED = "(workflow, version) IN (SELECT * FROM unnest($5::text[], $6::text[]))"
_NEWLY_READY = f"{_TOUCHED} WHERE ready AND {_SERVED} AND ({PLACE}) < ($7::bigint, $8::bigint)"


def _queue_heads(ending: str, condition: str = "true") -> str:
    """Each workflow has a queue, so that a backlog of other workflows costs nothing."""
    return f"""unnest($5::text[], $6::text[]) w(name, edition), LATERAL (
        SELECT * FROM @outlast_runs q
        WHERE {condition} AND ready AND {QUEUE} = {queue_of("$2::text", "w.name", "w.edition")}
            AND ({PLACE}) >= ($7::bigint, $8::bigint)
            AND namespace = $2::text AND workflow = w.name AND version = w.edition
        ORDER BY {PLACE} {ending}) r"""


def _take(among: str, limit: str, queues: str | None = None, given: str = "") -> Statement:
    # A locked row is read as it is now, and all else as of the statement's start. A run that had
    # another owner in between is left, since its journal would be misjudged.
    return Statement(
        f"""WITH {given} chosen AS (
            SELECT * FROM @outlast_runs q
            WHERE {among} AND namespace = $2::text AND ready IS NOT FALSE AND {_SERVED}
            ORDER BY {PLACE} LIMIT {limit} FOR UPDATE SKIP LOCKED
        ), queued AS (SELECT r.* FROM {queues or "chosen r WHERE false"}
        ), picked AS (
            SELECT * FROM (
                SELECT * FROM (TABLE chosen UNION ALL TABLE queued) r WHERE {_REGISTERED}
                ORDER BY {PLACE} LIMIT {limit}) r
            WHERE epoch = (SELECT epoch FROM @outlast_runs WHERE key = r.key)
        ), taken AS (
            UPDATE @outlast_runs SET {TOUCHED},
                owner = $1::text, epoch = epoch + 1, ready = false, updated_at = $3::float8,
                wake_at = NULL,
                status = CASE status WHEN 'blocked' THEN status ELSE 'running' END,
                detail = CASE status WHEN 'suspended' THEN NULL ELSE detail END
            WHERE key = ANY(ARRAY(SELECT key FROM picked)))
        SELECT {WHOLE_RUN} FROM picked r ORDER BY {PLACE}"""
    )


_NEW_KEYS = f"ARRAY(SELECT key FROM {_NEWLY_READY})"
_TAKE = _take(
    f"key = ANY({_NEW_KEYS})", "$9::bigint", _queue_heads("LIMIT $9::bigint FOR UPDATE SKIP LOCKED")
)
# The recursion goes only as far as its rows are asked for.
_FAMILY = f"""family AS (
    WITH RECURSIVE members(run) AS (
        SELECT unnest($10::text[]) COLLATE "C" UNION
        SELECT c.id FROM members, LATERAL (
            SELECT id FROM @outlast_runs WHERE namespace = $2::text AND parent = run
            ORDER BY key LIMIT {_LARGE_FAMILY}) c)
    SELECT run FROM members LIMIT {_LARGE_FAMILY}),"""
_IS_LARGE = f"(SELECT count(*) FROM family) = {_LARGE_FAMILY}"
_FAMILY_KEYS = f"""ARRAY(
    SELECT (SELECT key FROM @outlast_runs WHERE {NAME} = $2::text || chr(10) || run) FROM family)"""
# Upwards from each due run: downwards, every claim would cost as much as a large family.
_IS_KIN = f"""CASE WHEN q.id = ANY($10::text[]) THEN true WHEN q.parent IS NOT NULL THEN EXISTS (
        WITH RECURSIVE ancestors(run) AS (
            SELECT q.parent UNION
            SELECT (SELECT parent FROM @outlast_runs WHERE {NAME} = $2::text || chr(10) || run)
            FROM ancestors WHERE run IS NOT NULL)
        SELECT FROM ancestors WHERE run = ANY($10::text[])) END"""
_TAKE_FAMILY = _take(
    f"""key = ANY(CASE WHEN {_IS_LARGE} THEN {_NEW_KEYS} ELSE {_FAMILY_KEYS} END)
    AND CASE WHEN {_IS_LARGE} THEN {_IS_KIN} ELSE true END""",
    "$9::bigint",
    _queue_heads(
        f"LIMIT CASE WHEN {_IS_LARGE} THEN $9::bigint ELSE 0 END FOR UPDATE SKIP LOCKED", _IS_KIN
    ),
    given=_FAMILY,
)
_TAKE_NAMED = _take(f"{NAME} = ANY($4::text[])", "$7::bigint")  # names in place of the snapshot

_DUE = f"wake_at <= $3::float8 ORDER BY wake_at LIMIT {_WAKES_PER_CLAIM}"
_WAKE = Statement(
    f"""UPDATE @outlast_runs SET {TOUCHED}, ready = true WHERE key = ANY(ARRAY(
        SELECT key FROM @outlast_runs WHERE key = ANY(
                ARRAY(SELECT key FROM {_SLEEPERS} AND wake_at >= $5::float8 AND {_DUE})
                || ARRAY(SELECT key FROM {_TOUCHED} WHERE NOT ready AND {_DUE}))
            AND {_REGISTERED} AND ready IS NOT TRUE AND wake_at + 0 <= $3::float8
        FOR UPDATE SKIP LOCKED)) {MADE_DUE}"""
)
# A timer that is due and was skipped is in the hands of someone who will say so. To give it as the
# next would have this worker ask again without a pause.
_STANDING = Statement(
    f"""SELECT {_REGISTERED},
        (SELECT wake_at FROM {_SLEEPERS} AND wake_at > $3::float8 ORDER BY wake_at LIMIT 1),
        pg_current_snapshot()::text,
        (SELECT ARRAY[{PLACE}] FROM (
            SELECT priority, key FROM {_NEWLY_READY}
            UNION ALL SELECT priority, key FROM {_queue_heads("LIMIT 1")}) r
        ORDER BY {PLACE} LIMIT 1),
        least(
            $3::float8,
            (SELECT wake_at FROM {_SLEEPERS} AND wake_at >= $9::float8 ORDER BY wake_at LIMIT 1),
            (SELECT min(wake_at) FROM {_TOUCHED} WHERE NOT ready))"""
)
_HAS_MAIL = "mail_count > mail_consumed"
# A run whose mail is all known still gives a row, so that it stays in the bookmark.
_MAIL = Statement(
    f"""SELECT r.id, m.*, r.key FROM @outlast_runs r LEFT JOIN LATERAL (
        SELECT number, sent_at, body FROM @outlast_mail
        WHERE run = r.key AND body IS NOT NULL
            AND number > coalesce(($5::bigint[])[array_position($4::text[], r.id)], 0)
        ORDER BY number) m ON true
    WHERE owner IS NOT DISTINCT FROM $1::text AND {_HAS_MAIL} AND key = ANY(CASE
        WHEN $2::pg_snapshot IS NULL
        THEN ARRAY(SELECT key FROM @outlast_runs WHERE owner = $1::text AND {_HAS_MAIL})
        ELSE ARRAY(SELECT key FROM {touched_since("$2")} r WHERE owner = $1::text) || $3::bigint[]
    END)"""
)


class Claiming:
    """It only queues statements, and none of them waits for a run. Ask it once committed."""

    def __init__(
        self, transaction: Transaction, batch: Batch, claim: Claim, now: float, bookmark: Bookmark
    ) -> None:
        self._limit = claim.limit
        self._now = now
        self._bookmark = bookmark
        asker, snapshot = (batch.sender, batch.namespace, now), bookmark.snapshot
        workflows = columns(list(set(claim.workflows))) or [(), ()]
        queues = (*asker, snapshot, *workflows, *bookmark.first_ready)
        self.woken = transaction.queue(_WAKE, *asker, snapshot, bookmark.first_timer)
        self._taken: list[Row] = []
        if claim.limit > 0 and claim.only is None:
            self._taken = transaction.queue(_TAKE, *queues, claim.limit)
        elif claim.limit > 0 and claim.only and claim.descendants:
            self._taken = transaction.queue(_TAKE_FAMILY, *queues, claim.limit, list(claim.only))
        elif claim.limit > 0 and claim.only:
            names = [name_of(batch.namespace, run_id) for run_id in claim.only]
            self._taken = transaction.queue(_TAKE_NAMED, *asker, names, *workflows, claim.limit)
        # After every write, since a snapshot counts its own transaction as seen.
        self._standing = transaction.queue(_STANDING, *queues, bookmark.first_timer)
        known = list(claim.mail_known), list(claim.mail_known.values())
        self._mail = transaction.queue(_MAIL, batch.sender, snapshot, bookmark.with_mail, *known)

    def claimed(self, as_of: float, lost: list[str]) -> Claimed:
        registered, next_wake_at = self._standing[0][:2]
        if not registered:
            return Claimed(as_of=as_of, registered=False)
        claimed = Claimed(as_of=as_of, next_wake_at=next_wake_at, lost=lost)
        claimed.runs = [run_from(row).as_claimed(self._now) for row in self._taken]
        claimed.more = len(self._taken) >= self._limit or len(self.woken) >= _WAKES_PER_CLAIM
        for run_id, number, sent_at, body, _ in sorted(self._mail):
            if number is not None:
                claimed.mail.setdefault(run_id, []).append(Mail(number, sent_at, body))
        return claimed

    def next_bookmark(self) -> Bookmark:
        snapshot, first_ready, first_timer = self._standing[0][2:]
        return replace(
            self._bookmark,
            snapshot=snapshot,
            first_ready=tuple(first_ready or END),
            first_timer=first_timer,
            with_mail=tuple({row[-1] for row in self._mail}),
        )
