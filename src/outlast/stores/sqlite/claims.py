"""The statements by which runs gain and lose their owners."""

import sqlite3
from collections.abc import Collection, Mapping

from outlast._model.journal import to_json
from outlast._model.mail import Mail
from outlast.stores.contract import (
    CRASHES_COUNTED,
    Batch,
    Claim,
    Claimed,
    News,
    ReadyRun,
    StoredRun,
    WorkflowKey,
)
from outlast.stores.sqlite.reads import WHOLE_RUN, run_from

_WAKES_PER_CLAIM = 10_000  # bounds a transaction when very many timers fall due together
_LARGE_FAMILY = 256  # runs; a smaller one is listed, so that a backlog of others costs nothing

_OF_WORKFLOW = (
    "workflow = json_extract(w.value, '$[0]') AND version = json_extract(w.value, '$[1]')"
)
_ASLEEP = """outlast_runs INDEXED BY outlast_runs_asleep
    WHERE namespace = ? AND wake_at IS NOT NULL AND NOT ready"""
_NEXT_WAKE = f"SELECT min(wake_at) FROM {_ASLEEP}"
_DUE = f"""key IN (
    SELECT key FROM {_ASLEEP} AND wake_at <= ? ORDER BY wake_at LIMIT {_WAKES_PER_CLAIM})"""


def _pick(condition: str) -> str:
    """The head of each workflow's queue, so that a backlog of other workflows costs nothing."""
    return f"""
    SELECT json_group_array(key) FROM (
        SELECT r.key FROM json_each(:workflows) w CROSS JOIN outlast_runs r ON r.key IN (
            SELECT key FROM outlast_runs q INDEXED BY outlast_runs_ready
            WHERE ready AND namespace = :namespace AND {_OF_WORKFLOW} AND {condition}
            ORDER BY priority DESC, key LIMIT :limit)
        ORDER BY r.priority DESC, r.key LIMIT :limit)"""


_PICK = _pick("1")
# Upwards from each due run: downwards, every claim would cost as much as a large family.
_PICK_FAMILY = _pick(
    """(q.id IN (SELECT value FROM json_each(:only)) OR q.parent IS NOT NULL AND EXISTS (
        WITH RECURSIVE ancestors(id) AS (
            SELECT q.parent UNION SELECT p.parent FROM ancestors a
            CROSS JOIN outlast_runs p ON p.namespace = :namespace AND p.id = a.id)
        SELECT 1 FROM ancestors WHERE id IN (SELECT value FROM json_each(:only))))"""
)
_PICK_NAMED = f"""
    SELECT json_group_array(key) FROM (
        SELECT r.key FROM json_each(:only) j CROSS JOIN outlast_runs r
        ON namespace = :namespace AND r.id = j.value
        WHERE ready AND EXISTS (SELECT 1 FROM json_each(:workflows) w WHERE {_OF_WORKFLOW})
        ORDER BY r.priority DESC, r.key LIMIT :limit)"""
_TAKE = """
    UPDATE outlast_runs SET owner = ?, epoch = epoch + 1, ready = 0, updated_at = ?, wake_at = NULL,
        status = iif(status = 'blocked', status, 'running'),
        detail = iif(status = 'suspended', NULL, detail)
    WHERE key IN (SELECT value FROM json_each(?))"""
_READ = f"""
    SELECT {WHOLE_RUN} FROM json_each(?) j CROSS JOIN outlast_runs r ON r.key = j.value
    ORDER BY r.priority DESC, r.key"""
_OWNED_WITH_MAIL = """
    SELECT key, id FROM outlast_runs INDEXED BY outlast_runs_owned
    WHERE owner = ? AND (mail_count > mail_consumed) = 1"""
_MAIL_AFTER = """
    SELECT run, number, sent_at, CAST(body AS TEXT)
    FROM json_each(?) j CROSS JOIN outlast_mail INDEXED BY outlast_mail_unread
    ON run = json_extract(j.value, '$[0]') AND number > json_extract(j.value, '$[1]')
    WHERE body IS NOT NULL"""
_CHILDREN = """
    SELECT r.id FROM json_each(?) j CROSS JOIN outlast_runs r INDEXED BY outlast_runs_parent
    ON namespace = ? AND r.parent = j.value LIMIT ?"""
_FREED = """owner = NULL, epoch = epoch + 1, ready = 1,
    status = iif(status = 'suspended', status, 'pending')"""
_BLAMED = f"crashes = crashes + (status != 'suspended' AND crashes < {CRASHES_COUNTED})"
_BLOCKED = f"""namespace = ? AND status = 'blocked' AND owner IS NULL
    AND EXISTS (SELECT 1 FROM json_each(?) w WHERE {_OF_WORKFLOW})"""


def is_registered(db: sqlite3.Connection, worker_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM outlast_workers WHERE id = ?", (worker_id,)).fetchall())


class Claims:
    """For one batch."""

    def __init__(self, db: sqlite3.Connection, batch: Batch, news: News, now: float) -> None:
        self._db = db
        self._batch = batch
        self._news = news
        self._now = now

    def claim(self, claim: Claim) -> Claimed:
        db, now, sender = self._db, self._now, self._batch.sender
        if not is_registered(db, sender):
            return Claimed(as_of=now, registered=False)
        claimed = Claimed(as_of=now)
        if claim.holding is not None:
            claimed.lost = self._audit(claim.holding)
        namespace = self._batch.namespace
        (claimed.next_wake_at,) = db.execute(_NEXT_WAKE, (namespace,)).fetchone()
        if claimed.next_wake_at is not None and claimed.next_wake_at <= now:
            claimed.more = self._make_due("ready = 1", _DUE, namespace, now) == _WAKES_PER_CLAIM
            (claimed.next_wake_at,) = db.execute(_NEXT_WAKE, (namespace,)).fetchone()
        if claim.limit > 0:
            claimed.runs = self._take(claim)
        claimed.more |= len(claimed.runs) >= claim.limit
        claimed.mail = self._mail(claim.mail_known)
        return claimed

    def strike_off(self, worker_id: str, *, died: bool) -> None:
        """Forget a worker, and make its runs due for anyone, under a new epoch."""
        self._db.execute("DELETE FROM outlast_workers WHERE id = ?", (worker_id,))
        self._make_due(f"{_FREED}, {_BLAMED}" if died else _FREED, "owner = ?", worker_id)

    def unblock(self, workflows: Collection[WorkflowKey]) -> None:
        changes = "status = 'pending', ready = 1, wake_at = NULL"
        self._make_due(changes, _BLOCKED, self._batch.namespace, to_json(list(workflows)))

    def _audit(self, holding: Collection[str]) -> list[str]:
        sender = self._batch.sender
        rows = self._db.execute("SELECT id FROM outlast_runs WHERE owner = ?", (sender,))
        owned = {run_id for (run_id,) in rows}
        if strays := owned.difference(holding):
            among = "owner = ? AND id IN (SELECT value FROM json_each(?))"
            self._make_due(_FREED, among, sender, to_json(list(strays)))
        return [run_id for run_id in holding if run_id not in owned]

    def _mail(self, known: Mapping[str, int]) -> dict[str, list[Mail]]:
        mail: dict[str, list[Mail]] = {}
        if ids := dict(self._db.execute(_OWNED_WITH_MAIL, (self._batch.sender,)).fetchall()):
            after = to_json([(key, known.get(run_id, 0)) for key, run_id in ids.items()])
            for key, *letter in sorted(self._db.execute(_MAIL_AFTER, (after,))):
                mail.setdefault(ids[key], []).append(Mail(*letter))
        return mail

    def _small_family(self, roots: Collection[str]) -> set[str] | None:
        """Those runs and their descendants, or None if they are many."""
        family, youngest = set(roots), set(roots)
        while youngest and len(family) < _LARGE_FAMILY:
            values = to_json(list(youngest)), self._batch.namespace, _LARGE_FAMILY
            youngest = {run_id for (run_id,) in self._db.execute(_CHILDREN, values)} - family
            family |= youngest
        return family if len(family) < _LARGE_FAMILY else None

    def _take(self, claim: Claim) -> list[StoredRun]:
        only, pick = claim.only, _PICK if claim.only is None else _PICK_NAMED
        if only is not None and claim.descendants:
            family = self._small_family(only)
            only, pick = (only, _PICK_FAMILY) if family is None else (family, _PICK_NAMED)
        wanted = {
            "namespace": self._batch.namespace,
            "workflows": to_json(list(claim.workflows)),
            "only": None if only is None else to_json(list(only)),
            "limit": claim.limit,
        }
        (keys,) = self._db.execute(pick, wanted).fetchone()
        if keys == "[]":
            return []
        runs = [run_from(row).as_claimed(self._now) for row in self._db.execute(_READ, (keys,))]
        self._db.execute(_TAKE, (self._batch.sender, self._now, keys))
        return runs

    def _make_due(self, changes: str, condition: str, *values: object) -> int:
        if self._batch.report_ready:
            statement = f"""
                SELECT id, workflow, version, priority FROM outlast_runs
                WHERE {condition} AND namespace = ?"""
            rows = self._db.execute(statement, (*values, self._batch.namespace))
            self._news.ready += [ReadyRun(*row) for row in rows]
        update = f"UPDATE outlast_runs SET {changes} WHERE {condition}"
        return self._db.execute(update, values).rowcount
