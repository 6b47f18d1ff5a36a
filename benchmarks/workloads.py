"""The work that every engine gets. Each workload checks its results before it gives a figure."""

import itertools
import statistics
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

# Starts the named runs together, each a chain of that many steps, and gives their outputs.
RunChains: TypeAlias = Callable[[Sequence[str], int], Awaitable[list[int]]]
Opener: TypeAlias = Callable[[Path], AbstractAsyncContextManager[RunChains]]


@dataclass(frozen=True)
class Adapter:
    production: Opener  # durable, on a SQLite file in the folder
    under_test: Opener  # as the engine's users would set it up in a unit test


_steps_seen: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
_run_numbers = itertools.count()


def add_one(run: str, count: int) -> int:
    """What every step does."""
    _steps_seen[run].append((count, time.perf_counter()))
    return count + 1


async def _timed(run_chains: RunChains, runs: int, steps: int) -> tuple[float, list[float]]:
    """The seconds that the chains took, and the times of the last one's steps."""
    names = [f"run-{next(_run_numbers)}" for _ in range(runs)]
    _steps_seen.clear()
    start = time.perf_counter()
    outputs = await run_chains(names, steps)
    elapsed_s = time.perf_counter() - start
    if outputs != [steps] * runs:
        raise AssertionError(f"wrong outputs: {outputs[:10]}")
    for name in names:
        if [count for count, _ in _steps_seen[name]] != list(range(steps)):
            raise AssertionError(f"the steps of {name} did not each run once, in order")
    return elapsed_s, [at for _, at in _steps_seen[names[-1]]]


def _on_warm_engine(
    measure: Callable[[RunChains], Awaitable[float]],
) -> Callable[[Adapter, Path], Awaitable[float]]:
    async def run(adapter: Adapter, folder: Path) -> float:
        async with adapter.production(folder) as run_chains:
            await _timed(run_chains, runs=1, steps=3)
            return await measure(run_chains)

    return run


@_on_warm_engine
async def _many(run_chains: RunChains) -> float:
    return 500 / (await _timed(run_chains, runs=500, steps=3))[0]


@_on_warm_engine
async def _chain(run_chains: RunChains) -> float:
    return 1_000 / (await _timed(run_chains, runs=1, steps=1_000))[0]


@_on_warm_engine
async def _latency(run_chains: RunChains) -> float:
    return 1e3 * statistics.median([(await _timed(run_chains, 1, 1))[0] for _ in range(100)])


@_on_warm_engine
async def _late_step(run_chains: RunChains) -> float:
    _, times = await _timed(run_chains, runs=1, steps=10_100)
    gaps = [after - before for before, after in itertools.pairwise(times)]
    return statistics.median(gaps[9_900:]) / statistics.median(gaps[:200])


async def _testcase(adapter: Adapter, folder: Path) -> float:
    async def one_case_s() -> float:
        start = time.perf_counter()
        async with adapter.under_test(folder) as run_chains:
            await _timed(run_chains, runs=1, steps=3)
        return time.perf_counter() - start

    await one_case_s()  # which pays for imports, and for a schema that later cases may keep
    return 1e3 * statistics.median([await one_case_s() for _ in range(9)])


@dataclass(frozen=True)
class Workload:
    unit: str
    measure: Callable[[Adapter, Path], Awaitable[float]]
    more_is_better: bool
    compared: bool = True


WORKLOADS = {
    "many": Workload("runs/s", _many, more_is_better=True),
    "chain": Workload("steps/s", _chain, more_is_better=True),
    "latency": Workload("ms", _latency, more_is_better=False),
    "testcase": Workload("ms", _testcase, more_is_better=False),
    "late-step": Workload("of step 100's cost", _late_step, more_is_better=False, compared=False),
}
