"""The raw rounds of one run of the benchmark, and the ratios that follow from them."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from benchmarks.lineup import BARE, ENGINES, WORKLOADS


@dataclass(frozen=True)
class Figure:
    store: str
    workload: str
    engine: str
    round: int
    value: float


@dataclass(frozen=True)
class Missing:
    engine: str
    reason: str
    store: str | None = None  # None for all of them
    workload: str | None = None


@dataclass
class Results:
    stores: list[str]
    workloads: list[str]
    engines: list[str]
    rounds: int
    versions: dict[str, str] = field(default_factory=dict)
    figures: list[Figure] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        results = cls(**json.loads(path.read_text()))
        results.figures = [Figure(**each) for each in results.figures]
        results.missing = [Missing(**each) for each in results.missing]
        return results

    def engines_on(self, store: str) -> list[str]:
        """The columns of that store's table."""
        return [name for name in self.engines if ENGINES[name].store_for(store, "many")]

    def by_round(self, store: str, workload: str, engine: str) -> dict[int, float]:
        where = store if engine == BARE else ENGINES[engine].store_for(store, workload)
        return {
            each.round: each.value
            for each in self.figures
            if (each.store, each.workload, each.engine) == (where, workload, engine)
        }

    def values(self, store: str, workload: str, engine: str) -> list[float]:
        return list(self.by_round(store, workload, engine).values())

    def median(self, store: str, workload: str, engine: str) -> float | None:
        values = self.values(store, workload, engine)
        return statistics.median(values) if values else None

    def fastest_peer(self, store: str, workload: str) -> str | None:
        """Temporal has a store of its own, and counts only where it beats those on this one."""
        medians = {
            name: median
            for name in self.engines_on(store)
            if ENGINES[name].is_peer and (median := self.median(store, workload, name)) is not None
        }
        best = max if WORKLOADS[workload].more_is_better else min
        return best(medians, key=medians.__getitem__, default=None)

    def ratio(self, store: str, workload: str, engine: str, other: str | None) -> float | None:
        """How many times better the engine's median is than the other's."""
        if other == BARE:
            shares = self.shares_of_bare(store, engine)
            return statistics.median(shares) if shares else None
        ours = self.median(store, workload, engine)
        theirs = other and self.median(store, workload, other)
        if not ours or not theirs:
            return None
        return ours / theirs if WORKLOADS[workload].more_is_better else theirs / ours

    def shares_of_bare(self, store: str, engine: str) -> list[float]:
        """Each round's `chain` over the same round's bare rate, since a disk's speed drifts."""
        bare = self.by_round(store, "chain", BARE)
        chains = self.by_round(store, "chain", engine)
        return [value / bare[number] for number, value in chains.items() if number in bare]
