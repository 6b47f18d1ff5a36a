"""Outlast with its defaults, with async steps and with sync ones."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.workloads import Adapter, Opened, add_one
from outlast import Context, Engine, workflow
from outlast.testing import create_test_engine


async def add_one_async(run: str, count: int) -> int:
    return add_one(run, count)


@workflow
async def sleeper(ctx: Context) -> None:
    await ctx.sleep("1 day")


def _adapter(step: Callable[[str, int], Any]) -> Adapter:
    @workflow
    async def chain(ctx: Context, steps: int) -> int:
        count = 0
        for _ in range(steps):
            count = await ctx.step(step, ctx.run_id, count)
        return count

    @workflow
    async def child(ctx: Context, name: str) -> int:
        count: int = await ctx.step(step, name, 0)
        return count

    @workflow
    async def fan(ctx: Context, names: list[str]) -> list[int]:
        return await ctx.all(child, names)

    @asynccontextmanager
    async def production(url: str) -> AsyncIterator[Opened]:
        async with Engine(url, workflows=[chain, child, fan, sleeper]) as engine:

            async def run_chains(names: Sequence[str], steps: int) -> list[int]:
                return await asyncio.gather(*(engine.run(chain, steps, id=name) for name in names))

            async def put_one_to_sleep(name: str) -> None:
                await engine.start(sleeper, id=name)
                if (
                    result := await engine.wait_for_run(name, terminal=False)
                ).status != "suspended":
                    raise AssertionError(f"not asleep: {result}")

            async def put_to_sleep(names: Sequence[str]) -> None:
                await asyncio.gather(*map(put_one_to_sleep, names))

            yield Opened(run_chains, lambda names: engine.run(fan, list(names)), put_to_sleep)

    @asynccontextmanager
    async def under_test(_url: str) -> AsyncIterator[Opened]:
        async with create_test_engine(chain) as t:

            async def run_chains(names: Sequence[str], steps: int) -> list[Any]:
                return [(await t.run(chain, steps, id=name)).output for name in names]

            yield Opened(run_chains)

    return Adapter(production, under_test)


ASYNC_STEPS = _adapter(add_one_async)
SYNC_STEPS = _adapter(add_one)
