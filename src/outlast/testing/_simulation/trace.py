"""What happened in a round, kept as it was and put into words only if someone asks."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from outlast._workflow.calls import StepCall
from outlast.stores.contract import Advance, Committed, Write
from outlast.testing._simulation.faults import Fault

if TYPE_CHECKING:
    from outlast.testing._simulation.node import Node


@dataclass(eq=False)
class Execution:
    """One call of a step's function or of a handler."""

    node: "Node"
    run_id: str
    name: str
    attempt: int
    call: StepCall | None = None  # None for a handler
    epoch: int = 0  # under which its worker believes that it has the run
    generation: int = 0  # of its run, when it began
    nonce: str = ""  # of its run's generation, if its worker did have the run
    place: str = ""
    key: str | None = None  # the idempotency key, once it has begun
    error: BaseException | None = None


@dataclass(eq=False)
class Commit:
    place: str
    writes: Sequence[Write]
    transaction: Execution | None = None
    committed: Committed | None = None
    changed: bool = False


Subject: TypeAlias = Execution | Commit | str


class Entry(NamedTuple):
    at_us: int
    who: str
    what: str  # "began", "ended", "committed", "note", or the site that it came to
    subject: Subject
    fault: Fault | None = None


def digest_of(trace: Sequence[Entry]) -> str:
    """The same for two rounds only if the same things happened at the same times."""
    facts = [(at, who, what, fault, _facts_of(subject)) for at, who, what, subject, fault in trace]
    return hashlib.blake2b(repr(facts).encode(), digest_size=8).hexdigest()


def _facts_of(subject: Subject) -> object:
    if isinstance(subject, Execution):
        return subject.run_id, subject.name, subject.key
    if not isinstance(subject, Commit):
        return subject
    claimed = subject.committed and subject.committed.claimed
    return (
        [(type(write).__name__, getattr(write, "run_id", "")) for write in subject.writes],
        [(w.page or "").count("\n") for w in subject.writes if isinstance(w, Advance)],
        [run.id for run in claimed.runs] if claimed else (),
    )
