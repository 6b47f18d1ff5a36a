"""A payload that is rejected is never taken for another of its name, live or on replay."""

from outlast import Engine, workflow
from tests.support.engines import reaches
from tests.support.waiting import until


def ship() -> None: ...


@workflow
async def paying(ctx):
    return await ctx.wait_for_event("paid", int)


async def test_a_rejected_signal_is_not_taken_for_an_event(outlast_engine):
    @workflow
    async def order(ctx):
        cents = await ctx.wait_for_event("paid", int)  # wait 1
        return cents + await ctx.wait_for_signal("paid", int)

    t = outlast_engine
    await t.run(order, id="r", signals={"paid": "no number"})  # letter 1
    await t.publish("paid", 40)

    assert (await t.signal("r", "paid", 2)).output == 42
    texts = [item.text for item in (await t.engine.get_history("r")).timeline()]
    assert [text[:26] for text in texts if "rejected" in text] == ['rejected the signal "paid"']


async def test_a_rejected_signal_is_not_taken_for_one_that_a_fork_is_sent(outlast_engine):
    @workflow
    async def order(ctx):
        await ctx.wait_for_signal("open")
        await ctx.step(ship)
        await ctx.wait_for_signal("count")
        cents = await ctx.wait_for_signal("paid", int)
        await ctx.sleep("1h")
        return cents

    t = outlast_engine
    await t.run(order, id="r", signals=[*[("paid", "no number")] * 3, ("open", None)])
    await t.fork("r", from_step="ship", new_id="f")
    await t.signal("f", "paid", 42)  # the fork numbers its letters anew
    await t.signal("f", "count")

    assert (await t.finish("f")).output == 42


async def test_a_wait_that_has_rejected_an_event_ends_with_the_next(outlast_engine):
    async def wait():
        return (await t.engine.get_timeline("r")).spans[1]

    t = outlast_engine
    await t.run(paying, id="r")
    await t.publish("paid", "no number")
    assert (await wait()).status == "started"
    await t.publish("paid", 5)

    assert ((await wait()).status, (await wait()).value.json) == ("completed", "5")


async def test_an_unread_event_behind_a_rejected_one_is_there_for_a_retry(sqlite_url, caplog):
    async with Engine(sqlite_url, workflows=[paying]) as worker:
        await worker.publish("paid", "no number")
        await worker.start(paying, id="r")
        await until(lambda: "rejected" in caplog.text)
        await worker.start(paying, id="another taker")
        await reaches(worker, "another taker", "suspended")
    async with Engine(sqlite_url) as client:
        await client.publish("paid", 5)
        await client.cancel("r", force=True)
    async with Engine(sqlite_url, workflows=[paying]) as worker:
        retried = await worker.retry("r")

        assert await retried.result(timeout=10) == 5
