"""A process's way to the database, on which commits are slow, fail and leave doubt."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from outlast._model.errors import (
    CommitUnknownError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast._model.mail import Letter
from outlast.stores.contract import (
    Batch,
    Committed,
    LoadedRun,
    RunQuery,
    StateStore,
    StoredRun,
    TransactionFailed,
    WorkerRecord,
    WouldWait,
)
from outlast.testing._simulation import executions
from outlast.testing._simulation.faults import LOSSES, Fault, Kind
from outlast.testing._simulation.node import Node
from outlast.testing._simulation.trace import Commit

T = TypeVar("T")

_WAITS = (Kind.SLOW, Kind.PAUSE)
_CLIENT_BEFORE = (Kind.SLOW, Kind.FAIL, Kind.UNKNOWN, Kind.LATE)
_CLIENT_AFTER = (Kind.SLOW, Kind.UNKNOWN)
_BEFORE = (*_CLIENT_BEFORE, Kind.FULL, *LOSSES)
_AFTER = (*_CLIENT_AFTER, *LOSSES)
_BEFORE_AT_ONCE = tuple(kind for kind in _BEFORE if kind not in _WAITS)
_AFTER_ON_LOOP = tuple(kind for kind in _AFTER if kind is not Kind.SLOW)
# With SQLite's lock held, a pause would stop the whole cluster.
_IN_A_TRANSACTION = (Kind.FAIL, Kind.UNKNOWN, Kind.CRASH, Kind.VANISH)
_READS = (Kind.SLOW, Kind.FAIL)


class Postponed(BaseException):
    """The thread's job is to begin again after so many seconds."""


class NodeStore(StateStore):
    def __init__(self, node: Node) -> None:
        self.local = node.is_worker and node.cluster.layout.commits_on_loop
        self._node = node
        self._cluster = node.cluster
        self._database = node.cluster.database
        self._postponed: tuple[Batch, Commit, Fault | None] | None = None

    def open(self) -> None:
        pass

    def close(self) -> None:
        pass

    def now(self) -> float:
        return self._database.now()

    def watch(self, sender: str, on_change: Callable[[], None]) -> Callable[[], None]:
        self._node.id, self._node.on_hint = sender, on_change
        return lambda: setattr(self._node, "on_hint", None)

    # Writing

    def commit(self, batch: Batch) -> Committed:
        node, cluster = self._node, self._cluster
        commit, fault = self._approach(batch)
        self._require_connection()
        if fault is not None and fault.kind is Kind.LATE:
            cluster.land_later(node, batch, commit, fault.seconds)
        _raise_for(fault)
        committed = cluster.land(node, batch, commit)
        kinds: Sequence[Kind] = _AFTER if batch.may_wait else _AFTER_ON_LOOP
        if not node.is_worker:
            kinds, node.delay_s = _CLIENT_AFTER, 5 * cluster.layout.latency_s
        self._answer(node.meet("after-commit", commit.place, kinds, commit))
        return committed

    def _approach(self, batch: Batch) -> tuple[Commit, Fault | None]:
        """Meet the site before a commit, once however often the commit is put off."""
        node = self._node
        may_postpone, node.may_postpone = node.may_postpone or not batch.may_wait, False
        if self._postponed is not None and self._postponed[0] is batch:
            (_, commit, fault), self._postponed = self._postponed, None
        else:
            self._require_connection()
            commit = Commit(self._cluster.place_of(node, batch), batch.writes)
            kinds = _BEFORE if may_postpone else _BEFORE_AT_ONCE
            kinds = kinds if node.is_worker else _CLIENT_BEFORE
            fault = node.meet("before-commit", commit.place, kinds, commit)
        if fault is None or fault.kind not in _WAITS:
            return commit, fault
        self._postponed = batch, commit, None if batch.may_wait else fault
        raise Postponed(fault.delay_s) if batch.may_wait else WouldWait

    def _answer(self, fault: Fault | None) -> None:
        if fault is not None:
            self._node.delay_s += fault.delay_s
            _raise_for(fault)

    def transact(
        self, namespace: str, sender: str, run_id: str, epoch: int, work: Callable[[Any], Letter]
    ) -> bool:
        node, cluster, execution = self._node, self._cluster, self._node.next_execution
        assert execution is not None
        commit = Commit(cluster.next_place(run_id, "commit"), (), execution)
        refusals: list[StoreError] = []

        def until_the_commit(connection: Any) -> Letter:
            letter = work(connection)
            try:
                _raise_for(node.meet("before-commit", commit.place, _IN_A_TRANSACTION, commit))
                self._require_connection()
            except StoreError as error:
                refusals.append(error)
                raise
            return letter

        self._require_connection()
        cluster.land_what_is_late()
        if (row := self._database.rows.get(run_id)) is not None and row.epoch == epoch:
            executions.begin(execution)  # here, where the checks can still read the database
        try:
            applied = self._database.transact(namespace, sender, run_id, epoch, until_the_commit)
        except TransactionFailed:
            if refusals:
                raise refusals[0] from None
            raise
        if applied:
            cluster.landed(node, commit)
            self._answer(node.meet("after-commit", commit.place, _AFTER, commit))
        return applied

    def heartbeat(self, worker_id: str, lease_s: float) -> bool:
        self._require_connection()
        self._cluster.land_what_is_late()
        return self._database.heartbeat(worker_id, lease_s)

    # Reading

    def load(self, namespace: str, run_id: str) -> LoadedRun | None:
        return self._read(self._database.load, namespace, run_id)

    def get_runs(self, namespace: str, run_ids: Sequence[str]) -> list[StoredRun]:
        return self._read(self._database.get_runs, namespace, run_ids)

    def list_runs(self, namespace: str, query: RunQuery) -> list[StoredRun]:
        return self._read(self._database.list_runs, namespace, query)

    def live_workers(self, namespace: str) -> list[WorkerRecord]:
        return self._read(self._database.live_workers, namespace)

    def ended_runs(
        self, namespace: str, after: tuple[float, str], before: float, limit: int
    ) -> list[StoredRun]:
        return self._read(self._database.ended_runs, namespace, after, before, limit)

    def read_notes(
        self, namespace: str, topic: str, start: str, stop: str, limit: int
    ) -> list[tuple[str, str]]:
        return self._read(self._database.read_notes, namespace, topic, start, stop, limit)

    def _read(self, read: Callable[..., T], *arguments: object) -> T:
        node = self._node
        self._require_connection()
        if node.is_worker:
            place = self._cluster.next_place(None, read.__name__.replace("_", ""))
            self._answer(node.meet("read", place, _READS, "a read"))
        return read(*arguments)

    def _require_connection(self) -> None:
        if self._node.is_cut_off or not self._node.is_alive:
            raise StoreUnavailableError("The simulated database cannot be reached.")


def _raise_for(fault: Fault | None) -> None:
    match fault and fault.kind:
        case Kind.FAIL:
            raise StoreUnavailableError("The simulated database refused.")
        case Kind.FULL:
            raise StoreFullError("The simulated disk is full.")
        case Kind.UNKNOWN | Kind.LATE:
            raise CommitUnknownError("The simulated database did not answer a commit.")
