"""A fan costs in proportion to its size, counted in commits, loads, bytes and calls."""

import cProfile
import pstats

import pytest

from outlast import Engine, workflow
from tests.support.faulty_store import FaultyStore, pages_in


@workflow
async def leaf(ctx, number: int) -> int:
    return number


@workflow
async def fan(ctx, plan: tuple[int, int | None]) -> int:
    size, concurrency = plan
    return sum(await ctx.all(leaf, range(size), concurrency=concurrency))


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("small_heap")
async def test_a_fan_of_10000_shares_its_commits_and_is_hardly_replayed(store):
    async with Engine(store, workflows=[fan, leaf]) as engine:
        assert await engine.run(fan, (10_000, None)) == sum(range(10_000))
    assert len(store.batches) < 500
    assert store.loads <= 2
    assert sum(len(pages_in(batch)) for batch in store.batches) < 600 * 10_000


async def calls_for(scenario, size):
    """Of Python functions and built-ins, on the event loop's thread."""
    store, profile = FaultyStore("memory://"), cProfile.Profile()
    try:
        async with Engine(store, workflows=[fan, leaf, stuck_fan, stuck]) as engine:
            await scenario(engine, 1)
            with profile:
                await scenario(engine, size)
    finally:
        store.close()
    return pstats.Stats(profile).total_calls


@workflow
async def stuck(ctx) -> None:
    await ctx.wait_for_signal("never")


@workflow
async def stuck_fan(ctx, size: int) -> None:
    await ctx.all(stuck, [None] * size)


async def narrow(engine, size):
    await engine.run(fan, (size, 10))


async def cancelled_and_retried(engine, size):
    run = await engine.start(stuck_fan, size)
    for _ in range(2):
        await engine.wait_for_run(run.id, terminal=False)
        await run.cancel()
        await engine.wait_for_run(run.id)
        await engine.retry(run.id)
    await run.cancel(force=True)


@pytest.mark.parametrize("scenario", [narrow, cancelled_and_retried])
async def test_five_times_the_children_take_about_five_times_the_calls(scenario):
    assert await calls_for(scenario, 500) < 7 * await calls_for(scenario, 100)
