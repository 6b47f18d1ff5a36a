"""The work that every engine gets. Each workload checks its results before it gives a figure."""

import itertools
import resource
import statistics
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TypeAlias

# Starts the named runs together, each a chain of that many steps, and gives their outputs.
RunChains: TypeAlias = Callable[[Sequence[str], int], Awaitable[list[int]]]


@dataclass(frozen=True)
class Opened:
    run_chains: RunChains
    # Runs a parent whose children are one-step chains of those names, and gives their outputs.
    run_fan: Callable[[Sequence[str]], Awaitable[list[int]]] | None = None
    # Starts the named runs, and returns once the store has each of them asleep for a day.
    put_to_sleep: Callable[[Sequence[str]], Awaitable[None]] | None = None


Opener: TypeAlias = Callable[[str], AbstractAsyncContextManager[Opened]]


@dataclass(frozen=True)
class Adapter:
    """Each opener takes the URL of an empty database."""

    production: Opener  # durable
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
    measure: Callable[[Opened], Awaitable[float]],
) -> Callable[[Adapter, str], Awaitable[float]]:
    async def run(adapter: Adapter, url: str) -> float:
        async with adapter.production(url) as engine:
            await _timed(engine.run_chains, runs=1, steps=3)
            return await measure(engine)

    return run


@_on_warm_engine
async def _many(engine: Opened) -> float:
    return 500 / (await _timed(engine.run_chains, runs=500, steps=3))[0]


@_on_warm_engine
async def _chain(engine: Opened) -> float:
    return 1_000 / (await _timed(engine.run_chains, runs=1, steps=1_000))[0]


async def _children_per_s(engine: Opened, children: int) -> float:
    run_fan = engine.run_fan
    assert run_fan is not None
    return children / (await _timed(lambda names, _: run_fan(names), runs=children, steps=1))[0]


@_on_warm_engine
async def _fan(engine: Opened) -> float:
    return await _children_per_s(engine, 200)


@_on_warm_engine
async def _wide_fan(engine: Opened) -> float:
    return await _children_per_s(engine, 1_000) / await _children_per_s(engine, 10_000)


@_on_warm_engine
async def _latency(engine: Opened) -> float:
    return 1e3 * statistics.median([(await _timed(engine.run_chains, 1, 1))[0] for _ in range(100)])


@_on_warm_engine
async def _late_step(engine: Opened) -> float:
    _, times = await _timed(engine.run_chains, runs=1, steps=10_100)
    gaps = [after - before for before, after in itertools.pairwise(times)]
    return statistics.median(gaps[9_900:]) / statistics.median(gaps[:200])


@_on_warm_engine
async def _sleepers(engine: Opened) -> float:
    assert engine.put_to_sleep is not None
    await engine.put_to_sleep([f"warm-{number}" for number in range(10)])
    threads, peak_mb = _threads(), _peak_memory_mb()
    for first in range(0, 100_000, 500):
        await engine.put_to_sleep([f"sleeper-{first + number}" for number in range(500)])
    if added := _threads() - threads:
        raise AssertionError(f"the sleepers added threads: {added}")
    return _peak_memory_mb() - peak_mb


def _threads() -> Counter[str]:
    """Without the two readers, of which the second starts when it is first needed."""
    return Counter(each.name for each in threading.enumerate() if each.name != "outlast-read")


def _peak_memory_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


async def _testcase(adapter: Adapter, url: str) -> float:
    async def one_case_s() -> float:
        start = time.perf_counter()
        async with adapter.under_test(url) as engine:
            await _timed(engine.run_chains, runs=1, steps=3)
        return time.perf_counter() - start

    await one_case_s()  # which pays for imports, and for a schema that later cases may keep
    return 1e3 * statistics.median([await one_case_s() for _ in range(9)])


@dataclass(frozen=True)
class Workload:
    unit: str
    measure: Callable[[Adapter, str], Awaitable[float]]
    more_is_better: bool
    compared: bool = True
    once: bool = False  # it takes long and varies little, and has no steps to be sync or async
    on_postgres: bool = True


WORKLOADS = {
    "many": Workload("runs/s", _many, more_is_better=True),
    "chain": Workload("steps/s", _chain, more_is_better=True),
    "fan": Workload("children/s", _fan, more_is_better=True),
    "latency": Workload("ms", _latency, more_is_better=False),
    "testcase": Workload("ms", _testcase, more_is_better=False, on_postgres=False),
    "late-step": Workload("of step 100's cost", _late_step, more_is_better=False, compared=False),
    "wide-fan": Workload("of a narrow fan's cost", _wide_fan, more_is_better=False, compared=False),
    "sleepers": Workload("MB", _sleepers, more_is_better=False, compared=False, once=True),
}
