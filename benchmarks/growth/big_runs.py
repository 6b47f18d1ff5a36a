"""One run that grows: by its steps, by its children, or by its signals."""

import asyncio
import time

from benchmarks.databases import Databases
from benchmarks.growth import rows
from benchmarks.growth.meters import Meter, apart, under
from benchmarks.growth.tables import Figures
from benchmarks.growth.work import add_one, check, order, steps_taken, warm_up
from outlast import Context, Engine, workflow

_SIGNALS_AT_ONCE = 500


class _Tenths:
    """The cost of a step in the first tenth of a run, and in the last."""

    def __init__(self, steps: int = 0) -> None:
        self._length = steps // 10
        self._marks = (0, self._length, steps - 1 - self._length, steps - 1)
        self._times: list[float] = []

    def passing(self, number: int) -> None:
        if number in self._marks:
            self._times.append(time.perf_counter())

    def figures(self, noun: str) -> Figures:
        first, early, late, last = (1e6 * each / self._length for each in self._times)
        return {
            f"time per {noun} in the first tenth, µs": early - first,
            f"time per {noun} in the last tenth, µs": last - late,
        }


_tenths = _Tenths()


async def timed_step(number: int) -> int:
    _tenths.passing(number)
    return await add_one(number)


@workflow
async def long(ctx: Context, steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await ctx.step(timed_step, number)
    await ctx.wait_for_signal("end")
    return number


def long_run(databases: Databases, steps: int) -> Figures:
    with databases.fresh() as url:
        return apart(_take_steps, url, steps) | under("replay", apart(_resume, url, steps))


async def _take_steps(url: str, steps: int) -> Figures:
    global _tenths
    _tenths = _Tenths(steps)
    async with Engine(url, workflows=[long, order]) as engine:
        await warm_up(engine)
        before, meter = steps_taken(), Meter(rows.server_of(url))
        await engine.start(long, steps, id="long")
        await engine.wait_for_run("long", terminal=False)
        check("steps", steps_taken() - before, steps)
        return _tenths.figures("step") | meter.costs(steps, "step")


async def _resume(url: str, steps: int) -> Figures:
    async with Engine(url, workflows=[long, order]) as engine:
        await warm_up(engine)
        before, meter = steps_taken(), Meter(rows.server_of(url))
        await engine.signal("long", "end")
        check("the output", (await engine.wait_for_run("long")).output, steps)
        check("steps taken again", steps_taken() - before, 0)
        return {"time, s": meter.spent_s()["time"]} | meter.costs(steps, "step")


@workflow
async def leaf(ctx: Context, number: int) -> int:
    return await ctx.step(add_one, number)


@workflow
async def fan(ctx: Context, children: int) -> list[int]:
    return await ctx.all(leaf, range(children))


def wide_fan(databases: Databases, children: int) -> Figures:
    with databases.fresh() as url:
        return apart(_fan_out, url, children)


async def _fan_out(url: str, children: int) -> Figures:
    async with Engine(url, workflows=[fan, leaf, order]) as engine:
        await warm_up(engine)
        before, meter = steps_taken(), Meter(rows.server_of(url))
        check("the output", await engine.run(fan, children), list(range(1, children + 1)))
        check("steps", steps_taken() - before, children)
        return meter.costs(children, "child")


@workflow
async def listener(ctx: Context, count: int) -> int:
    return sum([await ctx.wait_for_signal("add", int) for _ in range(count)])


def signals(databases: Databases, count: int) -> Figures:
    with databases.fresh() as url:
        figures = under("one by one", apart(_signal_one_by_one, url, count))
    with databases.fresh() as url:
        apart(_signal_with_no_worker, url, count)
        return figures | under("piled up", apart(_read_the_pile, url, count))


async def _signal_one_by_one(url: str, count: int) -> Figures:
    tenths = _Tenths(count)
    async with Engine(url, workflows=[listener, order]) as engine:
        await warm_up(engine)
        meter = Meter(rows.server_of(url))
        run = await engine.start(listener, count)
        for number in range(count):
            tenths.passing(number)
            await run.signal("add", number)
        check("the output", await run.result(), sum(range(count)))
        return tenths.figures("signal") | meter.costs(count, "signal")


async def _signal_with_no_worker(url: str, count: int) -> None:
    async with Engine(url, workflows=[listener], work=False) as client:
        run = await client.start(listener, count, id="listener")
        for first in range(0, count, _SIGNALS_AT_ONCE):
            numbers = range(first, min(first + _SIGNALS_AT_ONCE, count))
            await asyncio.gather(*(run.signal("add", number) for number in numbers))


async def _read_the_pile(url: str, count: int) -> Figures:
    async with Engine(url, workflows=[order]) as engine:
        await warm_up(engine)
        meter = Meter(rows.server_of(url))
        engine.register(listener)
        check("the output", (await engine.wait_for_run("listener")).output, sum(range(count)))
        return meter.costs(count, "signal")
