"""Outlast with its defaults, with async steps and with sync ones."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from benchmarks.workloads import Adapter, RunChains, add_one
from outlast import Context, Engine, workflow
from outlast.testing import create_test_engine


async def add_one_async(run: str, count: int) -> int:
    return add_one(run, count)


def _adapter(step: Callable[[str, int], Any]) -> Adapter:
    @workflow
    async def chain(ctx: Context, steps: int) -> int:
        count = 0
        for _ in range(steps):
            count = await ctx.step(step, ctx.run_id, count)
        return count

    @asynccontextmanager
    async def production(folder: Path) -> AsyncIterator[RunChains]:
        async with Engine(folder / "outlast.db", workflows=[chain]) as engine:

            async def run_chains(names: Sequence[str], steps: int) -> list[int]:
                return await asyncio.gather(*(engine.run(chain, steps, id=name) for name in names))

            yield run_chains

    @asynccontextmanager
    async def under_test(_folder: Path) -> AsyncIterator[RunChains]:
        async with create_test_engine(chain) as t:

            async def run_chains(names: Sequence[str], steps: int) -> list[Any]:
                return [(await t.run(chain, steps, id=name)).output for name in names]

            yield run_chains

    return Adapter(production, under_test)


ASYNC_STEPS = _adapter(add_one_async)
SYNC_STEPS = _adapter(add_one)
