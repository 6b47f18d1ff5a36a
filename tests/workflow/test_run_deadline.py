"""A workflow's timeout outlasts a wait that ends in the turn in which it began."""

import asyncio

import pytest

from outlast import workflow


async def early_signal(ctx):
    await ctx.wait_for_signal("early")


async def wait_given_up_at_once(ctx):
    wait = asyncio.create_task(ctx.wait_for_event("never"))
    await asyncio.sleep(0)
    wait.cancel()


@pytest.mark.parametrize("brief_wait", [early_signal, wait_given_up_at_once])
async def test_a_wait_that_takes_no_time_leaves_the_timeout_standing(outlast_engine, brief_wait):
    @workflow(timeout="2h")
    async def order(ctx):
        await ctx.sleep("1h")
        await brief_wait(ctx)
        await ctx.wait_for_signal("never")

    await outlast_engine.run(order, id="r", signals={"early": None})
    assert (await outlast_engine.finish("r")).error.type == "RunTimeoutError"
    assert outlast_engine.clock.now() == 1000 + 2 * 3600
