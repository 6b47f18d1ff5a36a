"""The store contract: a few atomic operations on runs, journals, mail and workers.

A store holds no rule of execution. Journal pages, mail, values and details are text that it keeps
unchanged. Its methods block, are called from several threads, and raise only `StoreError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import TypeAlias

from outlast._model.mail import Letter, Mail
from outlast._model.status import Status

ANY_VERSION = ""  # of a run that was started by name alone, until a worker takes it

WorkflowKey: TypeAlias = tuple[str, str]  # name and version


@dataclass(slots=True, kw_only=True)
class StoredRun:
    """A run's row: a summary of its journal."""

    id: str
    workflow: str
    version: str
    status: Status
    priority: int
    tags: tuple[str, ...]
    created_at: float
    updated_at: float
    epoch: int
    wake_at: float | None
    has_mail: bool  # that is not in the journal yet
    has_journal: bool
    detail: str | None
    input: str | None = None  # None in listings
    result: str | None = None  # the output or the failure record; None in listings


@dataclass(frozen=True, slots=True)
class WorkerRecord:
    id: str
    workflows: tuple[WorkflowKey, ...]


# Writes


@dataclass(slots=True, kw_only=True)
class Start:
    """Create a pending run. The outcome is `APPLIED`, or the `StoredRun` that has the id."""

    run_id: str
    workflow: str
    version: str
    input: str
    priority: int = 0
    tags: tuple[str, ...] = ()
    wake_at: float | None = None


@dataclass(slots=True)
class Send:
    """Add mail, which wakes a suspended run: `APPLIED`, `DUPLICATE`, `NOT_FOUND` or `FINISHED`."""

    run_id: str
    letter: Letter


@dataclass(frozen=True, slots=True)
class Summary:
    status: Status
    version: str
    detail: str | None = None
    result: str | None = None


@dataclass(frozen=True, slots=True)
class Release:
    """Give a run up until `wake_at`. If suspended, it is due at once for mail past `mail_known`."""

    wake_at: float | None
    mail_known: int


@dataclass(slots=True, kw_only=True)
class Advance:
    """The owner's write: `APPLIED`, or `STALE` and without effect if the epoch has moved on."""

    run_id: str
    epoch: int
    page: str | None = None
    page_number: int = 0  # counts from 0
    mail_consumed: int | None = None  # the number of the last mail that the journal now holds
    letters: Sequence[Letter] = ()  # to the run itself
    summary: Summary | None = None
    release: Release | None = None

    @property
    def only_appends(self) -> bool:
        return self.page is not None and not (
            self.mail_consumed or self.letters or self.summary or self.release
        )


@dataclass(slots=True)
class Join:
    """Register the batch's sender as a worker, and make its new workflows' blocked runs pending."""

    workflows: tuple[WorkflowKey, ...]
    new_workflows: tuple[WorkflowKey, ...]
    lease_s: float


@dataclass(slots=True)
class Leave:
    """Strike the batch's sender off the workers, and free its runs."""


Write: TypeAlias = Start | Send | Advance | Join | Leave


class Verdict(Enum):
    APPLIED = "applied"
    STALE = "stale"
    DUPLICATE = "duplicate"
    NOT_FOUND = "not found"
    FINISHED = "finished"


Outcome: TypeAlias = Verdict | StoredRun


@dataclass(slots=True, kw_only=True)
class Claim:
    """Take up to `limit` due runs, by priority and then age, each with a new epoch."""

    workflows: Collection[WorkflowKey]
    limit: int
    only: Collection[str] | None = None  # the ids of the only runs to take
    reap: bool = False  # first free the runs of other workers that have died or lost their lease
    holding: Collection[str] | None = None  # first free the sender's runs that are not among these


@dataclass(slots=True)
class Claimed:
    as_of: float  # all mail sent before this time is here
    registered: bool = True  # a sender that is not a registered worker gets nothing
    runs: list[StoredRun] = field(default_factory=list)
    mail: dict[str, list[Mail]] = field(
        default_factory=dict
    )  # unconsumed, of all the sender's runs
    next_wake_at: float | None = None
    more: bool = False  # whether due runs may have been left


@dataclass(slots=True)
class Batch:
    """One transaction: the writes in order, then the claim. A refused write spoils no other."""

    namespace: str
    sender: str
    writes: Sequence[Write]
    claim: Claim | None = None
    may_wait: bool = True  # for a lock; false only for a `local` store


class WouldWait(Exception):
    """A batch that may not wait met a lock. Nothing was written."""


@dataclass(slots=True)
class Committed:
    outcomes: list[Outcome]
    claimed: Claimed | None = None


# Reads


@dataclass(slots=True)
class LoadedRun:
    """A run with its journal and its unconsumed mail, as of one moment."""

    run: StoredRun
    pages: list[str]
    mail: list[Mail]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunQuery:
    statuses: Collection[Status] | None = None
    workflow: str | None = None
    tag: str | None = None
    after: str | None = None  # a run's id: only older runs match
    limit: int = 100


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
    def delete(self, namespace: str, run_ids: Sequence[str]) -> None:
        """Remove runs with all that they own."""

    @abstractmethod
    def watch(self, sender: str, on_change: Callable[[], None]) -> Callable[[], None]:
        """Call `on_change`, from any thread, soon after another sender commits or a worker dies.

        It is a hint: a missed call delays work and loses none. Returns a function that stops it.
        """
