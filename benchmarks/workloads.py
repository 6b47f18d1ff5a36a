"""The work that every engine gets. Each workload checks its results before it gives a figure.

This runs in the peers' environment too, and `recovery` pays for its imports: the standard library
only.
"""

import asyncio
import gc
import itertools
import os
import statistics
import subprocess
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TypeAlias

DAY_S = 86_400
# How long an engine that cannot see a worker die waits for a step. A longer step would run twice.
CLAIM_TIMEOUT_S = 2
AT_THE_CUT = "at the cut"  # what each of the two workers in `recovery` prints

# Starts the named runs together, each a chain of that many steps, and gives their outputs.
RunChains: TypeAlias = Callable[[Sequence[str], int], Awaitable[list[int]]]


class WrongResultError(Exception):
    pass


@dataclass(frozen=True)
class Opened:
    """A client and a worker in this process. An engine leaves out what it lacks."""

    run_chains: RunChains
    # Runs a parent whose children are one-step chains of those names, and gives their outputs.
    run_fan: Callable[[Sequence[str]], Awaitable[list[int]]] | None = None
    # The output of a chain that another process started.
    output_of: Callable[[str], Awaitable[int]] | None = None
    # Starts the named runs, which each take one step and then sleep for a day.
    start_sleepers: Callable[[Sequence[str]], Awaitable[object]] | None = None
    is_asleep: Callable[[str], Awaitable[bool]] | None = None  # as the store has it


# Opens an engine on a URL, with the settings that suit the named workload.
Adapter: TypeAlias = Callable[[str, str], AbstractAsyncContextManager[Opened]]


@dataclass(frozen=True)
class Trial:
    adapter: Adapter
    url: str
    server_pid: int | None = None  # of a server that belongs to the engine


_steps_seen: defaultdict[str, list[int]] = defaultdict(list)
_before_step: dict[tuple[str, int], Callable[[], object]] = {}
_run_numbers = itertools.count()


def add_one(run: str, count: int) -> int:
    """What every step does."""
    _steps_seen[run].append(count)
    if _before_step and (hook := _before_step.get((run, count))):
        hook()
    return count + 1


def _new_names(runs: int) -> list[str]:
    return [f"run-{next(_run_numbers)}" for _ in range(runs)]


def _check_outputs(outputs: Sequence[int], runs: int, steps: int) -> None:
    if list(outputs) != [steps] * runs:
        raise WrongResultError(f"wanted {runs} outputs of {steps}, and got {outputs[:10]}")


def _check_steps(names: Sequence[str], steps: range) -> None:
    """Those steps, and no others, have run since the last check."""
    seen = dict(_steps_seen)
    _steps_seen.clear()
    for name in [*names, *seen.keys() - names]:
        if name not in names or seen.get(name) != list(steps):
            raise WrongResultError(f"the steps of {name} did not each run once, in order")


async def _timed_s(run_chains: RunChains, runs: int, steps: int) -> float:
    names = _new_names(runs)
    start = time.perf_counter()
    outputs = await run_chains(names, steps)
    elapsed_s = time.perf_counter() - start
    _check_steps(names, range(steps))
    _check_outputs(outputs, runs, steps)
    return elapsed_s


async def many(trial: Trial) -> float:
    async with trial.adapter(trial.url, "many") as engine:
        await _timed_s(engine.run_chains, runs=1, steps=3)  # each workload warms its engine up
        return 500 / await _timed_s(engine.run_chains, runs=500, steps=3)


async def chain(trial: Trial) -> float:
    async with trial.adapter(trial.url, "chain") as engine:
        await _timed_s(engine.run_chains, runs=1, steps=3)
        return 1_000 / await _timed_s(engine.run_chains, runs=1, steps=1_000)


async def fan(trial: Trial) -> float:
    async with trial.adapter(trial.url, "fan") as engine:

        def run_fan(names: Sequence[str], _steps: int) -> Awaitable[list[int]]:
            assert engine.run_fan is not None
            return engine.run_fan(names)

        await _timed_s(run_fan, runs=2, steps=1)
        return 200 / await _timed_s(run_fan, runs=200, steps=1)


async def latency(trial: Trial) -> float:
    async with trial.adapter(trial.url, "latency") as engine:
        await _timed_s(engine.run_chains, runs=1, steps=3)
        times_s = [await _timed_s(engine.run_chains, runs=1, steps=1) for _ in range(100)]
        return 1e3 * statistics.median(times_s)


async def testcase(trial: Trial) -> float:
    async def one_case_s() -> float:
        start = time.perf_counter()
        async with trial.adapter(trial.url, "testcase") as engine:
            await _timed_s(engine.run_chains, runs=1, steps=3)
        return time.perf_counter() - start

    await one_case_s()  # which pays for imports, and for a schema that later cases may keep
    return 1e3 * statistics.median([await one_case_s() for _ in range(5)])


async def sleepers(trial: Trial) -> float:
    async with trial.adapter(trial.url, "sleepers") as engine:
        assert engine.start_sleepers is not None
        assert engine.is_asleep is not None
        pids = [os.getpid(), *filter(None, [trial.server_pid])]
        first, names = _new_names(10), _new_names(2_000)

        async def put_to_sleep(batch: Sequence[str]) -> None:
            await engine.start_sleepers(batch)
            while len(_steps_seen) < len(batch):
                await asyncio.sleep(0.01)
            _check_steps(batch, range(1))

        await put_to_sleep(first)
        before_kib = await _settled_memory_kib(pids)
        for start in range(0, len(names), 100):
            await put_to_sleep(names[start : start + 100])
        after_kib = await _settled_memory_kib(pids)
        for name in names:  # only now, since reading them takes memory too
            if not await engine.is_asleep(name):
                raise WrongResultError(f"{name} is not asleep")
        _check_steps([], range(0))
        return max(0, after_kib - before_kib) / len(names)


async def _settled_memory_kib(pids: Sequence[int]) -> int:
    await asyncio.sleep(1)
    gc.collect()
    resident = subprocess.check_output(["ps", "-o", "rss=", "-p", ",".join(map(str, pids))])
    return sum(map(int, resident.split()))


async def be_cut_off(trial: Trial) -> None:
    """The first worker of `recovery`: it stands in the second of three steps until it is killed."""

    def stand_still() -> None:
        print(AT_THE_CUT, flush=True)
        threading.Event().wait()

    _before_step["cut-off", 1] = stand_still
    async with trial.adapter(trial.url, "recovery") as engine:
        await engine.run_chains(["cut-off"], 3)


async def take_over(trial: Trial) -> None:
    """The second worker of `recovery`: it must finish the run, and not repeat the first step."""
    _before_step["cut-off", 1] = lambda: print(AT_THE_CUT, flush=True)
    async with trial.adapter(trial.url, "recovery") as engine:
        assert engine.output_of is not None
        output = await engine.output_of("cut-off")
        _check_steps(["cut-off"], range(1, 3))
        _check_outputs([output], runs=1, steps=3)
