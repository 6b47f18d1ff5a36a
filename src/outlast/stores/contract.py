"""The store contract: a few atomic operations on runs, journals, mail, notes and workers.

A store holds no rule of execution. Journal pages, mail, values and details are text that it keeps
unchanged, and `planning.Plan` works out what each write does. Its methods block, are called from
several threads, and raise only `StoreError`.
"""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from outlast._model.errors import InvalidOptionError
from outlast._model.journal import LATEST_TIME
from outlast._model.mail import Letter, Mail
from outlast._model.status import TERMINAL, Status
from outlast._model.ties import NO_TIES, Follower, Ties, read_ties
from outlast.stores.batches import Batch, Claim, Claimed, Committed, News, ReadyRun, Sent, WouldWait
from outlast.stores.contents import Contents
from outlast.stores.rows import (
    ANY_VERSION,
    CRASHES_COUNTED,
    LoadedRun,
    RunQuery,
    StoredRun,
    WorkerRecord,
    WorkflowKey,
)
from outlast.stores.writes import (
    Abandon,
    Advance,
    Cancel,
    Delete,
    Desk,
    Edit,
    Edited,
    Emit,
    Follow,
    Join,
    Leave,
    Outcome,
    Release,
    Restart,
    RunWrite,
    Send,
    Start,
    Summary,
    Verdict,
    Write,
)

__all__ = [
    "ANY_VERSION",
    "CRASHES_COUNTED",
    "NO_TIES",
    "TERMINAL",
    "Abandon",
    "Advance",
    "Batch",
    "Cancel",
    "Claim",
    "Claimed",
    "Committed",
    "Delete",
    "Desk",
    "Edit",
    "Edited",
    "Emit",
    "Follow",
    "Follower",
    "Join",
    "Leave",
    "Letter",
    "LoadedRun",
    "Mail",
    "News",
    "Outcome",
    "ReadyRun",
    "Release",
    "Restart",
    "RunQuery",
    "RunWrite",
    "Send",
    "Sent",
    "Start",
    "StateStore",
    "Status",
    "StoredRun",
    "Summary",
    "Ties",
    "TransactionFailed",
    "Verdict",
    "WorkerRecord",
    "WorkflowKey",
    "WouldWait",
    "Write",
    "read_ties",
]

_RUNS_PER_READ = 1_000


class StateStore(ABC):
    """Where runs live."""

    blocking: bool = True
    """False if calls are too quick to be worth a thread."""

    local: bool = False
    """True if commits use no network and honour `Batch.may_wait`: quick ones need no thread."""

    @abstractmethod
    def open(self) -> None:
        """Connect, and create or migrate the schema. Calling it again does nothing."""

    @abstractmethod
    def close(self) -> None:
        """Disconnect. Calls that are waiting for the database fail."""

    @abstractmethod
    def now(self) -> float:
        """The one clock that governs timers and leases, in Unix seconds. It does no I/O."""

    @abstractmethod
    def commit(self, batch: Batch) -> Committed:
        """Apply a batch atomically. It is durable on return."""

    def send(self, batch: Batch) -> Sent | None:
        """Begin to commit a small batch without blocking, which spares it a thread, or decline."""
        return None

    @abstractmethod
    def heartbeat(self, worker_id: str, lease_s: float) -> bool:
        """Renew a lease. False if the worker has been struck off."""

    @abstractmethod
    def load(self, namespace: str, run_id: str) -> LoadedRun | None:
        """Everything about one run."""

    @abstractmethod
    def get_runs(self, namespace: str, run_ids: Sequence[str]) -> list[StoredRun]:
        """Those of the runs that exist, with their values, in any order."""

    @abstractmethod
    def list_runs(self, namespace: str, query: RunQuery) -> list[StoredRun]:
        """Matching runs without their values, newest first."""

    @abstractmethod
    def live_workers(self, namespace: str) -> list[WorkerRecord]:
        """The workers that are alive and hold a lease."""

    @abstractmethod
    def ended_runs(
        self, namespace: str, after: tuple[float, str], before: float, limit: int
    ) -> list[StoredRun]:
        """Runs that ended before a time, without values, by `(updated_at, id)` and past `after`."""

    @abstractmethod
    def read_notes(
        self, namespace: str, topic: str, start: str, stop: str, limit: int
    ) -> list[tuple[str, str]]:
        """As `Notes.scan`, with no lock."""

    @abstractmethod
    def watch(self, sender: str, on_change: Callable[[], None]) -> Callable[[], None]:
        """Call `on_change`, from any thread, soon after another sender commits or a worker dies.

        It is a hint: a missed call delays work and loses none. Returns a function that stops it.
        """

    def contents(self, *, to_fill: bool = False) -> Contents:
        """A snapshot, or the sole right to write, for `copy_store`. A store may go without."""
        raise InvalidOptionError(
            f"{type(self).__name__} cannot be copied from or to. Give a SQLite file or PostgreSQL."
        )

    # Surveys. These defaults are right but read much, so a store of many runs overrides them.

    def scan_runs(
        self, namespace: str, query: RunQuery, reach: int
    ) -> tuple[list[StoredRun], str | None]:
        """As `list_runs`, but it may give up once it has passed over about `reach` runs.

        Then it also gives the id of a run as far back as which, inclusive, it would have looked.
        """
        return self.list_runs(namespace, query), None

    def find_runs(self, namespace: str, prefix: str, limit: int) -> list[StoredRun]:
        """The first runs, by id, whose ids begin with `prefix`, without their values."""
        found, query = list[StoredRun](), RunQuery(limit=_RUNS_PER_READ)
        while page := self.list_runs(namespace, query):
            found += (run for run in page if run.id.startswith(prefix))
            found = sorted(found, key=lambda run: run.id)[:limit]
            query = RunQuery(after=page[-1].id, limit=_RUNS_PER_READ)
        return found

    def count_runs(self, namespace: str, status: Status, limit: int) -> int:
        """How many runs have that status, counting no further than `limit`."""
        return len(self.list_runs(namespace, RunQuery(statuses=[status], limit=limit)))

    def count_ended(
        self, namespace: str, since: float, period_s: float, limit: int
    ) -> dict[tuple[int, Status], int]:
        """The last `limit` runs to end, from `since` on, by period (from 0) and by status."""
        latest, after = deque[tuple[int, Status]](maxlen=limit), (since, "")
        while page := self.ended_runs(namespace, after, LATEST_TIME, _RUNS_PER_READ):
            latest += ((int((run.updated_at - since) / period_s), run.status) for run in page)
            after = page[-1].updated_at, page[-1].id
        return Counter(latest)

    # Users' own transactions, which a store may go without

    def transact(
        self, namespace: str, sender: str, run_id: str, epoch: int, work: Callable[[Any], Letter]
    ) -> bool:
        """Call `work(connection)` in a transaction of its own, and mail its letter in the same.

        `work` can neither commit nor roll back. If the epoch has moved on by the time it returns,
        or the run has had that letter, nothing is written and the answer is False. A serialisation
        failure is tried again. Any other error of `work` rolls back and comes out as
        `TransactionFailed`, so that it is never taken for the store's own.
        """
        raise self._no_transactions()

    def insert(self, connection: Any, namespace: str, start: Start) -> Outcome | Awaitable[Outcome]:
        """Apply a `Start` that has no singleton, in the caller's transaction and on their thread.

        It locks nothing that a worker needs. An async connection gives an awaitable.
        """
        raise self._no_transactions()

    def _no_transactions(self) -> InvalidOptionError:
        return InvalidOptionError(
            f"{type(self).__name__} cannot share a transaction with your code. Use a step with "
            "an idempotency key, or a SQLite or PostgreSQL store."
        )


class TransactionFailed(Exception):
    """The work of `transact` raised `error`, or its commit was refused with it. Nothing is kept."""

    def __init__(self, error: BaseException) -> None:
        super().__init__(error)
        self.error = error
