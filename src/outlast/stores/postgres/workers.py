"""The statements on workers: their leases, and the locks that die with their processes.

A worker counts as gone only if it has been sighted since the server last started. One that has not
could neither renew its lease nor keep its lock, so the first reaper to meet it grants a new lease.
"""

import json

from outlast._model.journal import to_json
from outlast.stores.contract import Batch, Join, WorkerRecord
from outlast.stores.postgres.clock import Clock, time_or
from outlast.stores.postgres.statements import Row, Statement
from outlast.stores.postgres.transaction import Transaction

_NOW = time_or("$1")
_SIGHTED = """@outlast_workers w LEFT JOIN @outlast_sightings s
    ON s.worker = w.id AND s.server_started = pg_postmaster_start_time()"""
# A session can take a lock that it holds itself, so the asker's own is left out.
_IS_GONE = f"""CASE
    WHEN s.worker IS NULL THEN false
    WHEN lease_until < {_NOW} THEN true
    WHEN life_lock <> $2::bigint THEN pg_try_advisory_xact_lock(life_lock)
    ELSE false END"""


def _sight(life_lock: str) -> str:
    return f"""
        INSERT INTO @outlast_sightings SELECT id, pg_postmaster_start_time(), {life_lock} FROM seen
        ON CONFLICT (worker) DO UPDATE
        SET server_started = excluded.server_started, life_lock = excluded.life_lock
        RETURNING true"""


_JOIN = Statement(
    f"""WITH seen AS (
        INSERT INTO @outlast_workers
        VALUES ($3::text, $5::text, $4::float8, {_NOW} + $4::float8, $6::text)
        ON CONFLICT (id) DO UPDATE SET (namespace, lease_s, lease_until, workflows) =
            (excluded.namespace, excluded.lease_s, excluded.lease_until, excluded.workflows)
        RETURNING id)
    {_sight("$2::bigint")}"""
)
_RENEW = Statement(
    f"""WITH seen AS (
        UPDATE @outlast_workers SET lease_s = $4::float8, lease_until = {_NOW} + $4::float8
        WHERE id = $3::text RETURNING id)
    {_sight("$2::bigint")}"""
)
_REPRIEVE = Statement(
    f"""WITH seen AS (
        UPDATE @outlast_workers SET lease_until = {_NOW} + lease_s WHERE id = ANY(ARRAY(
            SELECT id FROM @outlast_workers WHERE id = ANY($2::text[]) FOR UPDATE SKIP LOCKED))
        RETURNING id)
    {_sight("NULL")}"""
)
_SUSPECTS = Statement(
    f"""SELECT id, lease_until, s.worker IS NOT NULL FROM {_SIGHTED}
    WHERE id <> $3::text AND (s.worker IS NULL OR {_IS_GONE})"""
)
_LIVE = Statement(
    f"""SELECT id, workflows FROM {_SIGHTED} WHERE namespace = $3::text AND CASE
        WHEN $4::boolean THEN NOT {_IS_GONE} AND (s.worker IS NULL OR lease_until > {_NOW})
        ELSE true END"""
)
GONE_COUNT = f"SELECT count(*) FROM {_SIGHTED} WHERE {_IS_GONE}"


class Workers:
    def __init__(self, clock: Clock, life_lock: int) -> None:
        self._clock = clock
        self._life_lock = life_lock

    def join(self, transaction: Transaction, batch: Batch, join: Join) -> None:
        worker = (batch.sender, join.lease_s, batch.namespace, to_json(join.workflows))
        transaction.queue(_JOIN, self._clock.given(), self._lock_held(transaction), *worker)

    def renew(self, transaction: Transaction, worker_id: str, lease_s: float) -> bool:
        lock = self._lock_held(transaction)
        return bool(transaction.only(_RENEW, self._clock.given(), lock, worker_id, lease_s))

    def suspects(self, transaction: Transaction, reaper: str) -> list[Row]:
        """Queued. A row has an id, the lease's end, and True if gone or False if unsighted."""
        return transaction.queue(_SUSPECTS, self._clock.given(), self._life_lock, reaper)

    def reprieve(self, transaction: Transaction, worker_ids: list[str]) -> None:
        transaction.queue(_REPRIEVE, self._clock.given(), worker_ids)

    def live(self, transaction: Transaction, namespace: str, *, judge: bool) -> list[WorkerRecord]:
        rows = transaction.only(_LIVE, self._clock.given(), self._life_lock, namespace, judge)
        return [
            WorkerRecord(worker_id, tuple(map(tuple, json.loads(workflows))))
            for worker_id, workflows in rows
        ]

    def _lock_held(self, transaction: Transaction) -> int | None:
        """Behind a pooler there is none, and the lease alone counts."""
        return self._life_lock if transaction.link.keeps_state else None
