"""Very many callers at once, who do not wait for each other."""

import asyncio
from collections.abc import Awaitable, Callable

from benchmarks.databases import Databases
from benchmarks.growth import rows
from benchmarks.growth.meters import Meter, apart, under
from benchmarks.growth.tables import Figures
from benchmarks.growth.work import check, check_runs, order, warm_up
from outlast import Context, Engine, workflow

_ADDED = "peak memory added, MB"


@workflow
async def echo(ctx: Context, number: int) -> int:
    """With no steps, so that the queues are most of what is measured."""
    return number


def overload(databases: Databases, callers: int) -> Figures:
    own_mb = apart(_callers_alone, callers)
    figures = {"the callers' own tasks, MB": own_mb}
    for name, measure in (("start", _start), ("start and result", _run)):
        with databases.fresh() as url:
            costs = apart(measure, url, callers)
        beyond_mb = costs.pop(_ADDED) - own_mb
        costs["memory beyond the tasks, MB"] = beyond_mb
        costs["memory beyond the tasks per caller, bytes"] = 1e6 * beyond_mb / callers
        figures |= under(name, costs)
    return figures


async def _call_at_once(callers: int, call: Callable[[int], Awaitable[None]]) -> None:
    await asyncio.gather(*map(call, range(callers)))


async def _callers_alone(callers: int) -> float:
    """The least that callers cost who are made to wait."""
    turnstile, meter = asyncio.Event(), Meter()

    async def call(number: int) -> None:
        if number == callers - 1:
            turnstile.set()
        await turnstile.wait()

    await _call_at_once(callers, call)
    return meter.added_mb()


async def _start(url: str, callers: int) -> Figures:
    async def call(number: int) -> None:
        await client.start(echo, number)

    async with Engine(url, workflows=[echo], work=False) as client:
        await _call_at_once(10, call)
        meter = Meter(rows.server_of(url))
        await _call_at_once(callers, call)
        figures = meter.costs(callers, "run")
        await check_runs(client, "pending", 10 + callers)
        return figures


async def _run(url: str, callers: int) -> Figures:
    async def call(number: int) -> None:
        check("an output", await engine.run(echo, number), number)

    async with Engine(url, workflows=[echo, order]) as engine:
        await warm_up(engine)
        meter = Meter(rows.server_of(url))
        await _call_at_once(callers, call)
        return meter.costs(callers, "run")
