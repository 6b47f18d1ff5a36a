"""What can go wrong, where, and how a round decides that it does.

A site is named by its run's number and a count, such as `after-step/1.2`, so that leaving one
fault out moves few of the others.
"""

import math
import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from outlast._model.errors import InvalidOptionError

LEASE_S = 3.0  # short, since waiting one out costs every worker a poll for each second


class Kind(StrEnum):
    CRASH = "crash"  # SIGKILL, which the others see at once
    VANISH = "vanish"  # the machine is gone, which only the lease shows
    PAUSE = "pause"
    CUT = "cut"  # from the database, while its steps go on
    DRAIN = "drain"
    SLOW = "slow"
    FAIL = "fail"
    FULL = "full"
    UNKNOWN = "unknown"  # the commit's outcome; it has landed if the site is after it
    LATE = "late"  # a commit with an unknown outcome lands later, or a message arrives later
    LOSE = "lose"
    DOUBLE = "double"


# Each costs the worker its runs. After five in a row a run would rightly be declared dead.
LOSSES = (Kind.CRASH, Kind.VANISH, Kind.PAUSE, Kind.CUT, Kind.DRAIN)
MAX_LOSSES = 4
MAX_CLIENT_ERRORS = 3  # which a caller's own retries outlast

_LONGEST_MS = 600_000
_RANGES_MS = {
    Kind.PAUSE: (LEASE_S * 500, LEASE_S * 2_500),
    Kind.CUT: (100, LEASE_S * 2_500),
    Kind.DRAIN: (1, 500),
    Kind.SLOW: (1, 1_500),
    Kind.LATE: (1, 1_500),
}
_WRITTEN = re.compile(r"([a-z-]+/[a-z0-9]+\.\d{1,9})=([a-z]+)(?::(\d{1,9})ms)?")


class Fault(NamedTuple):
    site: str
    kind: Kind
    ms: int = 0

    def __str__(self) -> str:
        return f"{self.site}={self.kind}" + (f":{self.ms}ms" if self.ms else "")

    @property
    def seconds(self) -> float:
        return self.ms / 1000

    @property
    def delay_s(self) -> float:
        return self.seconds if self.kind is Kind.SLOW else 0.0


def parse_faults(text: object) -> list[Fault]:
    if not isinstance(text, str):
        raise InvalidOptionError(f"faults is {text!r:.60}. Give the text that a failure printed.")
    faults = []
    for word in text.split():
        found = _WRITTEN.fullmatch(word.lower())
        if found is None or found[2] not in list(Kind) or int(found[3] or 0) > _LONGEST_MS:
            raise InvalidOptionError(
                f"The fault {word!r:.60} is malformed. Copy the line that a failure printed, in "
                'which a fault reads like "after-step/1.2=slow:20ms".'
            )
        faults.append(Fault(found[1], Kind(found[2]), int(found[3] or 0)))
    return faults


class Plan(Protocol):
    def draw(self, site: str, kinds: Sequence[Kind]) -> Fault | None:
        """The fault at this site, which must be of one of these kinds."""


class GivenFaults:
    def __init__(self, faults: Iterable[Fault] = ()) -> None:
        self._by_site = {fault.site: fault for fault in faults}

    def draw(self, site: str, kinds: Sequence[Kind]) -> Fault | None:
        fault = self._by_site.get(site)
        return fault if fault is not None and fault.kind in kinds else None


class SeededFaults:
    """Each seed has its own few kinds and rates, since all kinds at once hide one another.

    Rates span orders of magnitude, so that short and long scenarios both get their share.
    """

    def __init__(self, seed: int) -> None:
        self._chance = chance = random.Random(f"faults {seed}")
        self._rates = {
            kind: _spread(chance, *_rate_range(kind)) for kind in Kind if chance.random() < 0.5
        }
        self._rates.setdefault(Kind.SLOW, _spread(chance, *_rate_range(Kind.SLOW)))

    def draw(self, site: str, kinds: Sequence[Kind]) -> Fault | None:
        luck = self._chance.random()
        # A round has only a few losses, and most is learnt from those that strike a step.
        weight = 6.0 if "-step/" in site else 0.25 if "/poll." in site else 1.0
        for kind in kinds:
            if (luck := luck - self._rates.get(kind, 0.0) * (weight if kind in LOSSES else 1)) < 0:
                span = _RANGES_MS.get(kind)
                return Fault(site, kind, round(_spread(self._chance, *span)) if span else 0)
        return None


def _rate_range(kind: Kind) -> tuple[float, float]:
    if kind is Kind.SLOW:
        return 0.02, 0.4
    if kind in (Kind.LOSE, Kind.DOUBLE):
        return 0.05, 0.6
    return (0.001, 0.05) if kind in LOSSES else (0.003, 0.1)


def _spread(chance: random.Random, least: float, most: float) -> float:
    return math.exp(chance.uniform(math.log(least), math.log(most)))


@dataclass(frozen=True)
class Layout:
    """How a round's cluster is put together."""

    workers: int = 1
    has_queue: bool = False  # or workers find their work in the database
    commits_on_loop: bool = False  # as on a quick local disk
    latency_s: float = 0.0  # of a hint; the scenario's own writes take five times as long

    @classmethod
    def of_seed(cls, seed: int, workers: int) -> "Layout":
        chance = random.Random(f"layout {seed}")
        return cls(workers, chance.random() < 0.3, chance.random() < 0.3, 0.001)
