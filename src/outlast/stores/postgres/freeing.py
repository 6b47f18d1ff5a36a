"""The statements that make runs due again, when they lose their owners or are unblocked."""

from collections.abc import Collection

from outlast.stores.contract import CRASHES_COUNTED, Batch, ReadyRun, WorkflowKey
from outlast.stores.postgres.locks import TRY_KEYS, Locks
from outlast.stores.postgres.schema import LISTED, NAME, TOUCHED
from outlast.stores.postgres.statements import Row, Statement, columns
from outlast.stores.postgres.transaction import Transaction

MADE_DUE = "RETURNING namespace, id, workflow, version, priority"
_FREED = f"""{TOUCHED}, owner = NULL, epoch = epoch + 1, ready = true,
    status = CASE status WHEN 'suspended' THEN status ELSE 'pending' END"""
_BLAMED = f"crashes = crashes + (status <> 'suspended' AND crashes < {CRASHES_COUNTED})::integer"

_OWNED = Statement(f"SELECT {NAME} FROM @outlast_runs WHERE owner = ANY($1::text[])")
_FREE_STRAYS = Statement(
    f"""UPDATE @outlast_runs SET {_FREED}
    WHERE {NAME} = ANY($2::text[]) AND owner IS NOT DISTINCT FROM $1::text {MADE_DUE}"""
)
_LEAVE = Statement(
    f"""WITH struck AS (DELETE FROM @outlast_workers WHERE id = $1::text),
        unsighted AS (DELETE FROM @outlast_sightings WHERE worker = $1::text)
    UPDATE @outlast_runs SET {_FREED} WHERE owner = $1::text {MADE_DUE}"""
)
# Compare-and-set on the lease, so that a worker that has renewed it meanwhile keeps its runs.
_REAP = Statement(
    f"""WITH struck AS (
            DELETE FROM @outlast_workers
            WHERE (id, lease_until) IN (SELECT * FROM unnest($1::text[], $2::float8[]))
            RETURNING id),
        unsighted AS (DELETE FROM @outlast_sightings WHERE worker IN (SELECT id FROM struck))
    UPDATE @outlast_runs SET {_FREED}, {_BLAMED}
    WHERE owner = ANY(ARRAY(SELECT id FROM struck)) {MADE_DUE}"""
)
_UNBLOCK = Statement(
    f"""UPDATE @outlast_runs SET {TOUCHED}, status = 'pending', ready = true, wake_at = NULL
    WHERE key = ANY(ARRAY(
        SELECT key FROM @outlast_runs
        WHERE {LISTED} AND namespace = $1::text AND status = 'blocked' AND owner IS NULL
            AND (workflow, version) IN (SELECT * FROM unnest($2::text[], $3::text[]))
        FOR UPDATE SKIP LOCKED)) {MADE_DUE}"""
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


class Freeing:
    """For one batch. It only queues statements, and none of them waits for a run."""

    def __init__(self, transaction: Transaction, batch: Batch) -> None:
        self._transaction = transaction
        self._batch = batch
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

    def count_as_due(self, rows: list[Row]) -> None:
        self._made_due.append(rows)

    def _make_due(self, statement: Statement, *values: object) -> None:
        self.count_as_due(self._transaction.queue(statement, *values))
