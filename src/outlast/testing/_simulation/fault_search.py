"""`simulate`: rounds under seeded faults, and the story of the first that fails."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Unpack

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count
from outlast._workflow.decorator import AnyWorkflow
from outlast.testing._failure import SimulationFailure
from outlast.testing._simulation import story
from outlast.testing._simulation.audit import BrokenGuarantee
from outlast.testing._simulation.faults import (
    Fault,
    GivenFaults,
    Layout,
    SeededFaults,
    parse_faults,
)
from outlast.testing._simulation.rounds import Played, Stage
from outlast.testing._simulation.setup import Options, Scenario, setup_of
from outlast.testing._simulation.shrinking import shrunk
from outlast.testing._simulation.trace import Execution, digest_of

__tracebackhide__ = True

_MAX_WORKERS = 32
_FAULTS_SHOWN = 20
_KEEP_APART = (
    "Steps of several runs were interleaved. If one reads what another then writes, do both in "
    "one ctx.transaction, or make the write conditional on what was read."
)


@dataclass(frozen=True)
class SimulationReport:
    """`faults` counts those that struck, by kind. Equal digests mean that the same happened."""

    runs: int
    histories: int
    faults: Mapping[str, int]
    digest: str


def simulate(
    scenario: Scenario,
    *workflows: AnyWorkflow,
    runs: int = 200,
    seed: int = 0,
    workers: int = 3,
    shrink: bool = True,
    faults: str | None = None,
    **options: Unpack[Options],
) -> SimulationReport:
    """Run `async def scenario(t)` on several workers under faults, once for each seed from `seed`.

    Raises `SimulationFailure` with the fewest faults that make it fail. Given those as `faults`,
    it runs once, with no others.
    """
    check_count(runs, "runs", 1_000_000_000)
    check_count(workers, "workers", _MAX_WORKERS)
    if type(seed) is not int:
        raise InvalidOptionError(f"seed is {seed!r:.40}. Give a whole number.")
    given = None if faults is None else parse_faults(faults)
    stage = Stage(setup_of(scenario, workflows, options))
    search = _Search(stage, workers, shrinks=shrink)
    with stage.prepared():
        if given is not None:
            return search.repeat(seed, given)
        return search.explore(range(seed, seed + runs))


class _Search:
    def __init__(self, stage: Stage, workers: int, *, shrinks: bool) -> None:
        self.stage = stage
        self._shrinks = shrinks
        self._workers = workers
        self._runs = self._histories = 0
        self._faults: Counter[str] = Counter()
        self._digest = hashlib.blake2b(digest_size=8)

    def explore(self, seeds: range) -> SimulationReport:
        calm = self._play(seeds[0], (), is_first=True)
        if calm.error is not None:
            raise self._failure(calm, seeds[0], "The scenario fails with no fault at all.")
        for count, seed in enumerate(seeds, 1):
            played = self.stage.play(Layout.of_seed(seed, self._workers), seed, SeededFaults(seed))
            if played.error is not None:
                raise self._shrunk(played, seed, seeds[0], f"Run {count:,} of {len(seeds):,}")
            self._count(played)
        return self._report()

    def repeat(self, seed: int, faults: Sequence[Fault]) -> SimulationReport:
        played = self._play(seed, faults)
        if played.error is not None:
            raise self._failure(played, seed, f"The scenario fails under {_counted(played)}.")
        if faults and not played.faults:
            raise InvalidOptionError(
                "The scenario passed, but none of the faults struck: it no longer comes to their "
                "places. Leave out faults= to search anew."
            )
        self._count(played)
        return self._report()

    def _play(self, seed: int, faults: Sequence[Fault], *, is_first: bool = False) -> Played:
        layout = Layout.of_seed(seed, self._workers)
        return self.stage.play(layout, seed, GivenFaults(faults), is_first=is_first)

    def _count(self, played: Played) -> None:
        self._runs += 1
        self._histories += played.histories
        self._faults.update(str(fault.kind) for fault in played.faults)
        self._digest.update(digest_of(played.trace).encode())

    def _report(self) -> SimulationReport:
        if not self._histories:
            raise InvalidOptionError(
                "The scenario started no run on its own t, so no fault could touch one. Run a "
                "workflow in it, with await t.run(workflow, input)."
            )
        faults = dict(sorted(self._faults.items()))
        return SimulationReport(self._runs, self._histories, faults, self._digest.hexdigest())

    def _shrunk(self, found: Played, seed: int, first_seed: int, run: str) -> SimulationFailure:
        if found.ran_out_of_time or not self._shrinks:
            return self._failure(found, seed, f"{run} failed under {_counted(found)}.")
        if self._play(first_seed, ()).error is not None:
            return story.failure_of(found, [story.KEEPS_STATE, *story.error_lines(found.error)])
        if self._play(seed, found.faults).error is None:
            headline = (
                f"{run} failed under {_counted(found)}, but not when they were repeated: the "
                "scenario depends on something outside the simulation."
            )
            return self._failure(found, seed, headline)
        played = shrunk(found, lambda faults: self._play(seed, faults))
        headline = f"{run} failed under {_counted(found)}. Shrunk, it takes {_counted(played)}."
        return self._failure(played, seed, headline)

    def _failure(self, played: Played, seed: int, headline: str) -> SimulationFailure:
        story.raise_if_misused(played)
        narrator = story.Narrator(played.trace)
        faults = [f"  {narrator.fault(e)}" for e in played.trace if e.fault is not None]
        if len(faults) > _FAULTS_SHOWN:
            faults[_FAULTS_SHOWN:] = [f"  ... and {len(faults) - _FAULTS_SHOWN:,} more"]
        text = " ".join(map(str, played.faults))
        call = (
            f'{self.stage.setup.as_called}, workers={self._workers}, seed={seed}, faults="{text}"'
        )
        lines = [headline, *faults, *story.error_lines(played.error), *_advice(played)]
        lines += ["What happened:", *narrator.lines(), "To reproduce it:", f"  simulate({call})"]
        return story.failure_of(played, lines)


def _counted(played: Played) -> str:
    return {0: "no fault", 1: "1 fault"}.get(count := len(played.faults), f"{count:,} faults")


def _advice(played: Played) -> list[str]:
    if isinstance(played.error, BrokenGuarantee):
        return []
    if repeated := story.repeated_steps(played.trace):
        names = " and ".join(dict.fromkeys(map(story.name_of, repeated)))
        return [f"{names[0].upper()}{names[1:]} ran again.", *story.advice(repeated)]
    steps = [entry.subject for entry in played.trace if entry.what == "began"]
    turns = [step.run_id for step in steps if isinstance(step, Execution)]
    switches = sum(one != other for one, other in pairwise(turns))
    return [_KEEP_APART] if turns and switches >= len(set(turns)) else []
