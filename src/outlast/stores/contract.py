"""The store contract: a few atomic operations on runs, journals, mail, notes and workers.

A store holds no rule of execution. Journal pages, mail, values and details are text that it keeps
unchanged, and `planning.Plan` works out what each write does. Its methods block, are called from
several threads, and raise only `StoreError`.
"""

from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, Protocol, TypeAlias

from outlast._model.errors import InvalidOptionError
from outlast._model.journal import LATEST_TIME
from outlast._model.mail import Letter, Mail
from outlast._model.references import keys_in_lines
from outlast._model.status import Status
from outlast._model.ties import NO_TIES, Follower, Ties
from outlast.stores.contents import Contents
from outlast.stores.notes import Notes

ANY_VERSION = ""  # of a run that was started by name alone, until a worker takes it
CRASHES_COUNTED = 2  # by the store; from there on, a run's workers count
_RUNS_PER_READ = 1_000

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
    parent: str | None = None
    ties: Ties = NO_TIES
    crashes: int = 0  # of workers that died while it ran, since it last made progress
    was_suspended: bool = False  # until the claim that gives it

    def as_claimed(self, now: float) -> "StoredRun":
        """Change it as a claim changes its row, but keep `wake_at` to tell what woke it."""
        self.epoch, self.updated_at = self.epoch + 1, now
        if self.status is Status.SUSPENDED:
            self.was_suspended, self.detail = True, None
        if self.status is not Status.BLOCKED:
            self.status = Status.RUNNING
        return self


@dataclass(frozen=True, slots=True)
class WorkerRecord:
    id: str
    workflows: tuple[WorkflowKey, ...]


# Writes


@dataclass(slots=True, kw_only=True)
class Start:
    """Create a pending run. The outcome is `APPLIED`, or the `StoredRun` that has the id.

    With `first`, the sender has the run at once, as by a claim, and that write is applied to it.
    A sender that is not a registered worker gets `STALE`, and creates nothing.
    """

    run_id: str
    workflow: str
    version: str
    input: str
    priority: int = 0
    tags: tuple[str, ...] = ()
    wake_at: float | None = None
    letters: Sequence[Letter] = ()
    pages: Sequence[str] = ()  # a journal to go on from
    singleton: str | None = None  # runs of one key take turns
    parent: str | None = None
    follower: Follower | None = None
    detached: bool = False
    origin: str | None = None  # for its ties
    first: "Advance | None" = None

    def with_first(self, first: "Advance") -> "Start":
        """Of a start that is due at once and has no past."""
        return Start(
            run_id=self.run_id,
            workflow=self.workflow,
            version=self.version,
            input=self.input,
            priority=self.priority,
            tags=self.tags,
            origin=self.origin,
            first=first,
        )


@dataclass(slots=True)
class Send:
    """Add mail, which wakes a suspended run: `APPLIED`, `DUPLICATE`, `NOT_FOUND` or `FINISHED`."""

    run_id: str
    letter: Letter


@dataclass(slots=True)
class Cancel:
    """Ask a run to stop, with the outcomes of a `Send`. One `id` counts once.

    A run that has yet to begin ends at once. With `force` any does, and its awaited children too.
    """

    run_id: str
    id: str
    force: bool = False


@dataclass(slots=True)
class Follow:
    """Have a run's ending sent to `follower` as mail, at once if it has ended or does not exist."""

    run_id: str
    follower: Follower


@dataclass(slots=True)
class Abandon:
    """Cancel a run if it is the follower's child. Otherwise stop following it, and say so."""

    run_id: str
    follower: Follower


@dataclass(slots=True)
class Emit:
    """Add values to a run's stream: `APPLIED`, `NOT_FOUND` or `FINISHED`."""

    run_id: str
    values: Sequence[str]
    mark: tuple[int, ...] | None = None  # `DUPLICATE` unless it is above the last one


@dataclass(slots=True, kw_only=True)
class Restart:
    """Make a run pending, as a new generation with this journal. One `id` counts once.

    `STALE` if it has an owner or its epoch has moved on.
    """

    run_id: str
    epoch: int
    id: str
    pages: Sequence[str]
    mail_consumed: int | None = None
    then: Sequence["Write"] = ()


@dataclass(slots=True)
class Delete:
    """Remove a run with all that it owns. `STALE` if an epoch is given and has moved on."""

    run_id: str
    epoch: int | None = None


class Desk(Protocol):
    """What an `Edit` works with."""

    @property
    def now(self) -> float: ...

    @property
    def notes(self) -> Notes: ...

    def apply(self, writes: Sequence["Write"]) -> list["Outcome"]:
        """In the same transaction. A `Start` whose id is taken is just `DUPLICATE`."""

    def status_of(self, run_id: str) -> Status | None: ...

    def has_received(self, run_id: str, letter_id: str) -> bool:
        """Whether the run's mail has that letter, or has had it."""

    def hold_blobs(self, run_id: str, place: str, *payloads: str | None) -> None:
        """Say what a note of the run now has in it, so that blobs are kept for as long as it is."""


@dataclass(slots=True)
class Edit:
    """Run a rule inside the transaction. The outcome is `Edited`, with what it returns.

    `change` may be called on any thread, and again after a rollback, so it uses only its desk.
    """

    change: Callable[[Desk], Any]
    topics: Sequence[str] = ()  # that it is known to read
    letters: Sequence[tuple[str, str]] = ()  # a run's id and a letter's, that it sends or looks for
    runs: Sequence[str] = ()  # the ids of others that it looks at or changes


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
    then: Sequence["Write"] = ()  # applied with it, or not at all
    crashes: int | None = None
    next_journal: Sequence[str] | None = None  # begins a generation; it comes with a release
    singleton: str | None = None  # its key; with a release, one that has no turn yet asks for it
    tells: Sequence[str] = ()  # the runs that are known to follow it, if it ends
    trace: str | None = None  # for its ties

    @property
    def only_appends(self) -> bool:
        return self.page is not None and not (
            self.mail_consumed
            or self.letters
            or self.summary
            or self.release
            or self.then
            or self.crashes is not None
            or self.trace is not None
            or keys_in_lines(self.page)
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


RunWrite: TypeAlias = Start | Send | Advance | Cancel | Follow | Abandon | Emit | Restart | Delete
Write: TypeAlias = RunWrite | Edit | Join | Leave


class Verdict(Enum):
    APPLIED = "applied"
    STALE = "stale"
    DUPLICATE = "duplicate"
    NOT_FOUND = "not found"
    FINISHED = "finished"


@dataclass(frozen=True, slots=True)
class Edited:
    value: Any


Outcome: TypeAlias = Verdict | StoredRun | Edited


@dataclass(slots=True, kw_only=True)
class Claim:
    """Take up to `limit` due runs, by priority and then age, each with a new epoch.

    Reaping adds one to `crashes`, up to `CRASHES_COUNTED`, of each run that was not suspended.
    """

    workflows: Collection[WorkflowKey]
    limit: int
    only: Collection[str] | None = None  # the ids of the only runs to take
    descendants: bool = False  # with `only`: their children too, and theirs, by `parent`
    reap: bool = False  # first free the runs of other workers that have died or lost their lease
    holding: Collection[str] | None = None  # first free the sender's runs that are not among these
    # By run id: the mail up to this number is left out, even if the claim takes the run anew.
    mail_known: Mapping[str, int] = field(default_factory=dict)


@dataclass(slots=True)
class Claimed:
    as_of: float  # all mail sent before this time is here, or is within `mail_known`
    registered: bool = True  # a sender that is not a registered worker gets nothing
    runs: list[StoredRun] = field(default_factory=list)
    mail: dict[str, list[Mail]] = field(
        default_factory=dict
    )  # unconsumed, of all the sender's runs
    next_wake_at: float | None = None
    more: bool = False  # whether due runs may have been left
    lost: list[str] = field(default_factory=list)  # of `holding`, those that were not the sender's


@dataclass(slots=True)
class Batch:
    """One transaction: the writes in order, then the claim. A refused write spoils no other."""

    namespace: str
    sender: str
    writes: Sequence[Write]
    claim: Claim | None = None
    may_wait: bool = True  # for a lock; false only for a `local` store
    report_ready: bool = False


class WouldWait(Exception):
    """A call that may not block would have had to. If it was `commit`, nothing was written."""


@dataclass(frozen=True, slots=True)
class ReadyRun:
    id: str
    workflow: str
    version: str
    priority: int


@dataclass(slots=True)
class News:
    """What a batch did that its sender could not foresee."""

    stirred: bool = False  # its writes sent mail or made a run due
    ended: list[str] = field(default_factory=list)  # the runs that it ended without their owners
    # With `report_ready`: each run that it made due, by a write, a timer, a join or by freeing it.
    ready: list[ReadyRun] = field(default_factory=list)


@dataclass(slots=True)
class Committed:
    outcomes: list[Outcome]
    claimed: Claimed | None = None
    news: News = field(default_factory=News)


class Sent(Protocol):
    """A batch on its way to a server. It is over once a method has given `Committed`."""

    socket: int | None  # readable when there is news; None if only `finish` can go on

    def poll(self) -> Committed | None:
        """None while there is no answer. It never blocks: `WouldWait` asks for `finish`."""

    def finish(self) -> Committed:
        """Go on as `StateStore.commit` would."""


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
    parent: str | None = None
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
