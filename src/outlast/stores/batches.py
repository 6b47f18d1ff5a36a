"""One transaction: its writes and its claim, and the store's answer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from outlast._model.mail import Mail
from outlast.stores.rows import StoredRun, WorkflowKey
from outlast.stores.writes import Outcome, Write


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
