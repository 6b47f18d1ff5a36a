"""What the client was promised in one history, and whether the server's effects bear it out."""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime

from outlast._model.errors import InvalidOptionError
from outlast.testing._delivery.history import Trip
from outlast.testing._delivery.subject import Effect

_ROUNDING_S = 1e-5


class BrokenPromise(Exception):
    pass


@dataclass
class Write:
    label: str
    trips: deque[Trip]
    made_at: float  # by the server's clock, which is right
    written_at: float  # by the device's
    key: str = ""
    is_cancelled: bool = False
    is_being_cancelled: bool = False
    is_accepted: bool = False  # the server has said so, whether or not anyone heard
    arrivals: list[float] = field(default_factory=list)


def check_done(who: str, writes: Iterable[Write], now: float) -> None:
    """A write of this very instant may have come after the count."""
    for write in writes:
        is_excused = write.is_accepted or write.is_cancelled or write.is_being_cancelled
        if not is_excused and write.made_at < now:
            raise BrokenPromise(f"{who} reported done while {write.label} was still to be sent")


def check_effects(writes: dict[str, Write], effects: list[Effect]) -> None:
    found = list(map(_read, effects))
    counts = Counter(label for label, _ in found)
    for label in counts:
        if label not in writes:
            raise BrokenPromise(f"{label!r:.80} exists, and was never written")
    for label, write in writes.items():
        if write.is_cancelled and counts[label]:
            raise BrokenPromise(f"{label} was cancelled, and exists")
        if not write.is_cancelled and not counts[label]:
            raise BrokenPromise(f"{label} is lost")
        if counts[label] > 1:
            raise BrokenPromise(f"{label} exists {counts[label]} times")
    for label, stored_at in found:
        if stored_at is not None:
            _check_time(writes[label], stored_at)


def _check_time(write: Write, stored_at: float) -> None:
    right = [min(write.written_at, arrival) for arrival in write.arrivals]
    if not any(abs(stored_at - each) < _ROUNDING_S for each in right):
        off_s = min((stored_at - each for each in right), key=abs, default=0.0)
        which = "writing" if write.written_at in right else "arrival"
        raise BrokenPromise(f"{write.label} is stored {off_s:+.3f} s from its time of {which}")


def _read(effect: object) -> tuple[str, float | None]:
    match effect:
        case str(label) | [str(label)]:
            return label, None
        case [str(label), datetime() as when] if when.tzinfo is not None:
            return label, when.timestamp()
        case [str(label), int(seconds) | float(seconds)]:
            return label, seconds
    raise InvalidOptionError(
        f"effects gave {effect!r:.80}. For each thing that exists give its label, or its label "
        "and its time, in Unix seconds or as a datetime with a zone."
    )
