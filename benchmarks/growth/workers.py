"""What a run costs PostgreSQL and its workers, as workers are added.

The callers are shared out among the workers' processes. Each starts a run and waits for its result,
and any worker may take that run.
"""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from threading import Barrier, BrokenBarrierError

from benchmarks.growth import rows
from benchmarks.growth.meters import PROCESSES, family_cpu_s, on_a_loop
from benchmarks.growth.relay import relay_to
from benchmarks.growth.tables import Figures, Plan, Table, side_by_side
from benchmarks.growth.work import STEPS, check, order, steps_taken
from outlast import Engine

_RUNS = 20_000
_CALLERS = 500
_WARM_UP_RUNS = 10
_PATIENCE_S = 600

_barrier: Barrier


def workers(plan: Plan) -> Table:
    runs = 4 * plan.scaled(_RUNS // 4)
    return side_by_side({f"Workers: {count}": _measure(plan, count, runs) for count in (1, 2, 4)})


def _measure(plan: Plan, count: int, runs: int) -> Figures:
    with plan.databases.fresh() as url:
        server = rows.server_of(url)
        assert server is not None
        used = _share_out(
            url, count, runs, lambda: {"time": time.perf_counter(), "CPU": family_cpu_s(server)}
        )
    # Again for the counts, since the relay takes time and CPU of its own.
    with plan.databases.fresh() as url, relay_to(url) as relay:
        counted = _share_out(relay.url, count, runs, relay.counts)
    return {
        "throughput, runs/s": runs / used["time"],
        "workers' CPU per run, µs": 1e6 * used["workers' CPU"] / runs,
        "database CPU per run, µs": 1e6 * used["CPU"] / runs,
        "statements per 1,000 runs": 1_000 * counted["statements"] / runs,
        "round trips per 1,000 runs": 1_000 * counted["round trips"] / runs,
    }


def _share_out(url: str, count: int, runs: int, read: Callable[[], Figures]) -> Figures:
    """How far the readings moved during the work, and the workers' CPU."""
    barrier = PROCESSES.Barrier(count + 1, timeout=_PATIENCE_S)
    with ProcessPoolExecutor(count, PROCESSES, _keep, (barrier,)) as pool:
        share = (url, runs // count, _CALLERS // count)
        shares = [pool.submit(on_a_loop, _work, *share) for _ in range(count)]
        for each in shares:
            each.add_done_callback(lambda share: share.exception() and barrier.abort())
        readings = []
        with suppress(BrokenBarrierError):  # a worker has failed, and its share says why
            for _ in ("before", "after"):
                barrier.wait()
                readings.append(read())
                barrier.wait()
    shares.sort(key=lambda share: isinstance(share.exception(), BrokenBarrierError))
    cpu_s, steps = map(sum, zip(*(share.result() for share in shares), strict=True))
    check("steps", steps, STEPS * (runs + count * _WARM_UP_RUNS))
    before, after = readings
    return {name: after[name] - before[name] for name in before} | {"workers' CPU": cpu_s}


def _keep(barrier: Barrier) -> None:
    global _barrier
    _barrier = barrier


async def _work(url: str, runs: int, callers: int) -> tuple[float, int]:
    async def call_until_done(numbers: Iterator[int]) -> None:
        for number in numbers:
            check("an output", await engine.run(order, number), number + STEPS)

    async def cpu_s_once_all_are_here() -> float:
        await asyncio.to_thread(_barrier.wait)
        cpu_s = time.process_time()
        await asyncio.to_thread(_barrier.wait)
        return cpu_s

    async with Engine(url, workflows=[order]) as engine:
        await call_until_done(iter(range(_WARM_UP_RUNS)))
        began_s, numbers = await cpu_s_once_all_are_here(), iter(range(runs))
        await asyncio.gather(*(call_until_done(numbers) for _ in range(callers)))
        return await cpu_s_once_all_are_here() - began_s, steps_taken()
