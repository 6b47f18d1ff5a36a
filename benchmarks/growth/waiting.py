"""Runs that wait in the store: asleep, due all at once, or pending. And a worker with none."""

import asyncio
import itertools
import threading

from benchmarks.databases import Databases
from benchmarks.growth import rows
from benchmarks.growth.full_store import throughput_against_empty
from benchmarks.growth.meters import Meter, apart, memory_mb, under
from benchmarks.growth.tables import Figures, Plan, Table, shown
from benchmarks.growth.work import (
    STEPS,
    add_one,
    check,
    check_runs,
    idle_shares,
    order,
    steps_taken,
    until_steps_taken,
    warm_up,
)
from outlast import Context, Engine, workflow

_DAY_S = 86_400.0
_STARTS_AT_ONCE = 500
_IDLE_S = 12.0  # long enough to hold the scan that a worker on PostgreSQL makes every 10 seconds


@workflow
async def sleeper(ctx: Context, seconds: float) -> int:
    await ctx.sleep(seconds)
    return await ctx.step(add_one, 0)


def sleepers(databases: Databases, count: int) -> Figures:
    with databases.fresh() as full, databases.fresh() as empty:
        apart(_clone_sleepers, full, count, _DAY_S)
        figures = apart(_idle_worker, full, min(_IDLE_S, count / 10_000))
        figures |= apart(throughput_against_empty, full, empty, count)
    with databases.fresh() as url:
        return figures | under("a tenth as many, started", apart(_start_sleepers, url, count // 10))


async def _clone_sleepers(url: str, count: int, seconds: float) -> float:
    """Gives how long they sleep: longer than asked, if the original woke before its worker left."""
    for attempt in itertools.count():
        name = f"sleeper-{attempt}"
        async with Engine(url, workflows=[sleeper]) as engine:
            run = await engine.start(sleeper, seconds, id=name)
            await engine.wait_for_run(name, terminal=False)
            await engine.drain()
            if await run.status() == "suspended":
                break
            await run.cancel(force=True)
        seconds *= 2
    rows.clone(url, name, count - 1)
    rows.settle(url)
    async with Engine(url, work=False) as client:
        await check_runs(client, "suspended", count)
    return seconds


async def _idle_worker(url: str, seconds: float) -> Figures:
    async with Engine(url, workflows=[sleeper, order]) as engine:
        await warm_up(engine)
        before = steps_taken()
        figures = await idle_shares(rows.server_of(url), seconds)
        check("steps while idle", steps_taken() - before, 0)
        return figures | {"the worker's memory, MB": memory_mb()}


async def _start_sleepers(url: str, count: int) -> Figures:
    async def put_to_sleep() -> None:
        run = await engine.start(sleeper, _DAY_S)
        await engine.wait_for_run(run.id, terminal=False)

    async with Engine(url, workflows=[sleeper, order]) as engine:
        await warm_up(engine)
        meter = Meter(rows.server_of(url))
        for first in range(0, count, _STARTS_AT_ONCE):
            together = min(_STARTS_AT_ONCE, count - first)
            await asyncio.gather(*(put_to_sleep() for _ in range(together)))
        figures = meter.costs(count, "run") | {"threads": threading.active_count()}
        await check_runs(engine, "suspended", count)
        return figures


def timers(databases: Databases, count: int) -> Figures:
    with databases.fresh() as url:
        seconds = apart(_clone_sleepers, url, count, 0.25)
        return apart(_work_off, url, count, 1, seconds)


def backlog(databases: Databases, count: int) -> Figures:
    with databases.fresh() as url:
        apart(_clone_pending, url, count)
        return apart(_work_off, url, count, STEPS, 0.0)


async def _clone_pending(url: str, count: int) -> None:
    async with Engine(url, workflows=[order], work=False) as client:
        await client.start(order, 0, id="pending")
    rows.clone(url, "pending", count - 1)
    rows.settle(url)


async def _work_off(url: str, count: int, steps_each: int, due_in_s: float) -> Figures:
    await asyncio.sleep(due_in_s)
    async with Engine(url, work=False) as client:  # connecting is not growth
        completed = (await client.count_runs(status="completed"))["completed"]
    meter = Meter(rows.server_of(url))
    async with Engine(url, workflows=[sleeper, order]) as engine:
        await until_steps_taken(count * steps_each)
        await engine.drain()
        elapsed_s = meter.spent_s()["time"]
        figures = {"time for all, s": elapsed_s, "throughput, runs/s": count / elapsed_s}
        figures |= meter.costs(count, "run")
        await check_runs(engine, "completed", completed + count)
    check("steps", steps_taken(), count * steps_each)
    return figures


def idle(plan: Plan) -> Table:
    seconds = _IDLE_S * min(1.0, 10 * plan.scale)
    with plan.databases.fresh() as url:
        figures = apart(_idle_worker, url, seconds)
    return Table([f"Over {seconds:g} s"], [[name, shown(each)] for name, each in figures.items()])
