"""The ordinary run that the scenarios share, and the checks that work was really done."""

import asyncio
from collections.abc import Iterable

from benchmarks.growth.meters import Meter
from benchmarks.growth.tables import Figures
from outlast import Context, Engine, workflow

STEPS = 3
_STALL_S = 60


class _Tally:
    """A count and no more, since a record of each step would be measured as the engine's memory."""

    def __init__(self) -> None:
        self.steps = 0
        self.goal = 0
        self.reached = asyncio.Event()


_tally = _Tally()


async def add_one(number: int) -> int:
    _tally.steps += 1
    if _tally.steps == _tally.goal:
        _tally.reached.set()
    return number + 1


@workflow
async def order(ctx: Context, number: int) -> int:
    for _ in range(STEPS):
        number = await ctx.step(add_one, number)
    return number


def check(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"{what}: found {found!r:.200}, and expected {expected!r:.200}")


def steps_taken() -> int:
    """In this process."""
    return _tally.steps


async def until_steps_taken(count: int) -> None:
    _tally.goal, _tally.reached = count, asyncio.Event()
    while (before := _tally.steps) < count:
        try:
            await asyncio.wait_for(_tally.reached.wait(), _STALL_S)
        except TimeoutError:
            if _tally.steps == before:
                raise AssertionError(f"the work stopped after {before} steps of {count}") from None


async def check_runs(engine: Engine, status: str, expected: int) -> None:
    # A count stops at its limit, which has a limit of its own.
    limit = min(expected + 1, 1_000_000)
    [found] = (await engine.count_runs(status=status, limit=limit)).values()
    check(f"{status} runs", found, min(expected, limit))


async def run_orders(engine: Engine, ids: Iterable[str | None]) -> None:
    """All together."""
    before = steps_taken()
    outputs = await asyncio.gather(*(engine.run(order, n, id=id) for n, id in enumerate(ids)))
    check("outputs", outputs, [n + STEPS for n in range(len(outputs))])
    check("steps", steps_taken() - before, STEPS * len(outputs))


async def warm_up(engine: Engine) -> None:
    """Start the threads and connections, so that they do not count as growth."""
    await run_orders(engine, [None] * 10)


async def idle_shares(server: int | None, seconds: float) -> Figures:
    meter = Meter(server)
    await asyncio.sleep(seconds)
    spent_s = meter.spent_s()
    elapsed_s = spent_s.pop("time")
    return {f"idle {name}, % of a core": 100 * s / elapsed_s for name, s in spent_s.items()}
