"""The statements by which runs gain and lose their owners."""

import sqlite3
from collections.abc import Collection

from outlast._model.journal import to_json
from outlast._model.mail import Mail
from outlast.stores.contract import Batch, Claim, Claimed, WorkflowKey
from outlast.stores.sqlite.reads import WHOLE_RUN, run_from

_WAKES_PER_CLAIM = 10_000  # bounds a transaction when very many timers fall due together

_OF_WORKFLOW = (
    "workflow = json_extract(w.value, '$[0]') AND version = json_extract(w.value, '$[1]')"
)
_ASLEEP = """outlast_runs INDEXED BY outlast_runs_asleep
    WHERE namespace = ? AND wake_at IS NOT NULL AND NOT ready"""
_NEXT_WAKE = f"SELECT min(wake_at) FROM {_ASLEEP}"
_WAKE = f"""
    UPDATE outlast_runs SET ready = 1 WHERE key IN (
        SELECT key FROM {_ASLEEP} AND wake_at <= ? ORDER BY wake_at LIMIT {_WAKES_PER_CLAIM})"""
# The head of each workflow's queue, so that a backlog of other workflows costs nothing.
_PICK = f"""
    SELECT json_group_array(key) FROM (
        SELECT r.key FROM json_each(:workflows) w CROSS JOIN outlast_runs r ON r.key IN (
            SELECT key FROM outlast_runs INDEXED BY outlast_runs_ready
            WHERE ready AND namespace = :namespace AND {_OF_WORKFLOW}
            ORDER BY priority DESC, key LIMIT :limit)
        ORDER BY r.priority DESC, r.key LIMIT :limit)"""
_PICK_NAMED = f"""
    SELECT json_group_array(key) FROM (
        SELECT r.key FROM json_each(:only) j CROSS JOIN outlast_runs r
        ON namespace = :namespace AND r.id = j.value
        WHERE ready AND EXISTS (SELECT 1 FROM json_each(:workflows) w WHERE {_OF_WORKFLOW})
        ORDER BY r.priority DESC, r.key LIMIT :limit)"""
_TAKE = """
    UPDATE outlast_runs SET owner = ?, epoch = epoch + 1, ready = 0, updated_at = ?,
        status = iif(status = 'blocked', status, 'running'),
        detail = iif(status = 'suspended', NULL, detail)
    WHERE key IN (SELECT value FROM json_each(?))"""
_READ_TAKEN = f"""
    SELECT {WHOLE_RUN} FROM json_each(?) j CROSS JOIN outlast_runs r ON r.key = j.value
    ORDER BY r.priority DESC, r.key"""
_FORGET_WAKE = """
    UPDATE outlast_runs SET wake_at = NULL
    WHERE key IN (SELECT value FROM json_each(?)) AND wake_at IS NOT NULL"""
_OWNERS_MAIL = """
    SELECT r.id, number, sent_at, CAST(body AS TEXT)
    FROM outlast_runs r INDEXED BY outlast_runs_owned CROSS JOIN outlast_mail ON run = r.key
    WHERE owner = ? AND (mail_count > mail_consumed) = 1 AND body IS NOT NULL"""
_FREE = """
    UPDATE outlast_runs SET owner = NULL, epoch = epoch + 1, ready = 1,
        status = iif(status = 'suspended', status, 'pending')
    WHERE owner = ? AND id NOT IN (SELECT value FROM json_each(?))"""
_UNBLOCK = f"""
    UPDATE outlast_runs SET status = 'pending', ready = 1, wake_at = NULL
    WHERE namespace = ? AND status = 'blocked' AND owner IS NULL
        AND EXISTS (SELECT 1 FROM json_each(?) w WHERE {_OF_WORKFLOW})"""


def claim_runs(db: sqlite3.Connection, batch: Batch, claim: Claim, now: float) -> Claimed:
    if not db.execute("SELECT 1 FROM outlast_workers WHERE id = ?", (batch.sender,)).fetchall():
        return Claimed(as_of=now, registered=False)
    claimed = Claimed(as_of=now)
    if claim.holding is not None:
        free_runs(db, batch.sender, keep=claim.holding)
    (claimed.next_wake_at,) = db.execute(_NEXT_WAKE, (batch.namespace,)).fetchone()
    if claimed.next_wake_at is not None and claimed.next_wake_at <= now:
        claimed.more = db.execute(_WAKE, (batch.namespace, now)).rowcount == _WAKES_PER_CLAIM
        (claimed.next_wake_at,) = db.execute(_NEXT_WAKE, (batch.namespace,)).fetchone()
    if claim.limit > 0:
        wanted = {
            "namespace": batch.namespace,
            "workflows": to_json(list(claim.workflows)),
            "only": None if claim.only is None else to_json(list(claim.only)),
            "limit": claim.limit,
        }
        (keys,) = db.execute(_PICK if claim.only is None else _PICK_NAMED, wanted).fetchone()
        if keys != "[]":
            db.execute(_TAKE, (batch.sender, now, keys))
            claimed.runs = [run_from(row) for row in db.execute(_READ_TAKEN, (keys,))]
            if any(run.wake_at is not None for run in claimed.runs):
                db.execute(_FORGET_WAKE, (keys,))
    claimed.more |= len(claimed.runs) >= claim.limit
    for run_id, number, sent_at, body in sorted(db.execute(_OWNERS_MAIL, (batch.sender,))):
        claimed.mail.setdefault(run_id, []).append(Mail(number, sent_at, body))
    return claimed


def free_runs(db: sqlite3.Connection, worker_id: str, keep: Collection[str] = ()) -> None:
    """Make a worker's runs due for anyone, under a new epoch."""
    db.execute(_FREE, (worker_id, to_json(list(keep))))


def unblock(db: sqlite3.Connection, namespace: str, workflows: Collection[WorkflowKey]) -> None:
    db.execute(_UNBLOCK, (namespace, to_json(list(workflows))))
