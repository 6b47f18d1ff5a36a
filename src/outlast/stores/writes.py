"""Each kind of write that a store takes, and what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Protocol, TypeAlias

from outlast._model.mail import Letter
from outlast._model.references import keys_in_lines
from outlast._model.status import Status
from outlast._model.ties import Follower
from outlast.stores.notes import Notes
from outlast.stores.rows import StoredRun, WorkflowKey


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
