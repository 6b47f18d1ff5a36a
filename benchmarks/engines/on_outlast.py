"""Outlast with its defaults, which sync every commit, with async steps and with sync ones.

A sync step pays for a trip to a thread and back. `testcase` uses `create_test_engine`, which is in
memory whichever the store, and includes the replay check. `recovery` waits for no timeout: the new
worker sees that the old one's lock has gone.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.workloads import DAY_S, Adapter, Opened, add_one
from outlast import Context, Engine, workflow


async def add_one_async(run: str, count: int) -> int:
    return add_one(run, count)


@workflow
async def sleeper(ctx: Context) -> None:
    await ctx.step(add_one_async, ctx.run_id, 0)
    await ctx.sleep(DAY_S)


def adapter_for(
    step: Callable[[str, Any], Any], first: Any = 0, count_in: Callable[[Any], int] = int
) -> Adapter:
    """Each step takes what the one before returned, beginning with `first`."""

    @workflow
    async def chain(ctx: Context, steps: int) -> int:
        value = first
        for _ in range(steps):
            value = await ctx.step(step, ctx.run_id, value)
        return count_in(value)

    @workflow
    async def child(ctx: Context, name: str) -> int:
        return count_in(await ctx.step(step, name, first))

    @workflow
    async def fan(ctx: Context, names: list[str]) -> list[int]:
        return await ctx.all(child, names)

    @asynccontextmanager
    async def in_production(url: str) -> AsyncIterator[Opened]:
        async with Engine(url, workflows=[chain, child, fan, sleeper]) as engine:

            async def run_chains(names: Sequence[str], steps: int) -> list[int]:
                return await asyncio.gather(*(engine.run(chain, steps, id=name) for name in names))

            async def run_fan(names: Sequence[str]) -> list[int]:
                return await engine.run(fan, list(names))

            async def output_of(name: str) -> Any:
                return (await engine.wait_for_run(name)).output

            async def start_sleepers(names: Sequence[str]) -> None:
                await asyncio.gather(*(engine.start(sleeper, id=name) for name in names))

            async def is_asleep(name: str) -> bool:
                return (await engine.get_run(name)).status == "suspended"

            yield Opened(run_chains, run_fan, output_of, start_sleepers, is_asleep)

    @asynccontextmanager
    async def under_test() -> AsyncIterator[Opened]:
        from outlast.testing import create_test_engine  # a worker in `recovery` has no use for it

        async with create_test_engine(chain) as t:

            async def run_chains(names: Sequence[str], steps: int) -> list[Any]:
                return [(await t.run(chain, steps, id=name)).output for name in names]

            yield Opened(run_chains)

    return lambda url, workload: under_test() if workload == "testcase" else in_production(url)


async_steps = adapter_for(add_one_async)
sync_steps = adapter_for(add_one)
