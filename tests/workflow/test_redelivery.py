"""What a run has been sent reaches its next generation, once, whichever wait is open for it."""

import asyncio
import contextlib
import random

import pytest

from outlast import Engine, workflow
from outlast.testing import fail_once, fail_times
from tests.support.engines import reaches


def book() -> None: ...
def unbook(_: None) -> None: ...
def ship() -> None: ...
def wants_a_number() -> bool: ...
def forget(_: bool) -> None: ...


async def next_news(ctx):
    """A signal or one of two events, whichever is first."""
    waits = [ctx.wait_for_signal("note"), ctx.wait_for_event("paid"), ctx.wait_for_event("packed")]
    tasks = [asyncio.create_task(wait) for wait in waits]
    done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in pending:
        task.cancel()
    return done.pop().result()


async def send(t, name, payload):
    await (t.signal("r", name, payload) if name == "note" else t.publish(name, payload))


@workflow
async def order(ctx, plan: list[str]):
    news = []
    for deed in plan:
        if deed == "listen":
            news.append(await next_news(ctx))
        elif deed == "book":
            await ctx.step(book, undo=unbook)
        elif deed == "book and listen":
            news.append((await asyncio.gather(ctx.step(book, undo=unbook), next_news(ctx)))[1])
        else:
            await ctx.step(ship)
    return news


@pytest.mark.parametrize(
    "first", [["book", "listen"], ["book and listen"]], ids=["after", "during"]
)
@pytest.mark.parametrize("names", [("note", "paid"), ("paid", "note")], ids="-".join)
async def test_an_event_comes_again_although_a_signal_ends_its_wait(outlast_engine, first, names):
    t = outlast_engine
    t.stub(ship, fail_once(None))
    await t.run(order, [*first, "listen", "ship"], id="r")
    for name in names:
        await send(t, name, name)

    assert sorted((await t.retry("r")).output or ()) == ["note", "paid"]


async def test_events_that_race_come_again_in_their_order(outlast_engine):
    t, names = outlast_engine, ["packed", "paid", "paid", "packed"]
    t.stub(ship, fail_once(None))
    await t.run(order, ["book", *["listen"] * 4, "ship"], id="r")
    for number, name in enumerate(names):
        await t.publish(name, number)

    assert (await t.retry("r")).output == [0, 1, 2, 3]


async def test_waits_that_are_open_together_end_in_their_old_order(outlast_engine):
    @workflow
    async def watching(ctx):
        async def hear(name):
            heard.append(await ctx.wait_for_event(name))

        heard = []
        await ctx.step(book, undo=unbook)
        await asyncio.gather(hear("paid"), hear("packed"))
        await ctx.step(ship)
        return heard

    t = outlast_engine
    t.stub(ship, fail_once(None))
    await t.run(watching, id="r")
    await t.publish("packed", 1)
    await t.publish("paid", 2)

    assert (await t.retry("r")).output == [1, 2]


async def test_an_event_goes_once_to_the_wait_that_has_replaced_its_own(outlast_engine):
    @workflow
    async def hurried(ctx):
        booking = asyncio.create_task(ctx.step(book, undo=unbook))
        paying = asyncio.create_task(ctx.wait_for_event("paid"))
        await ctx.wait_for_signal("hurry")
        if not booking.done():  # only in a retry, where the signal is there at once
            paying.cancel()
            paying = ctx.wait_for_event("paid")
        paid, _ = await asyncio.gather(paying, booking)
        await ctx.step(ship)
        return [paid, await ctx.wait_for_event("paid")]

    t = outlast_engine
    t.stub(ship, fail_times(2, None))
    await t.run(hurried, id="r")
    await t.signal("r", "hurry")
    await t.publish("paid", 1)
    assert [(await t.retry("r")).status for _ in range(2)] == ["failed", "suspended"]
    await t.publish("paid", 2)

    assert (await t.finish("r")).output == [1, 2]


@pytest.mark.parametrize("names", [("note", "paid"), ("paid", "note")], ids="-".join)
async def test_an_event_that_a_forced_cancel_left_unread_comes_once(sqlite_url, names):
    async with Engine(sqlite_url, workflows=[order]) as worker:
        await worker.start(order, ["listen"] * 3, id="r")
        await reaches(worker, "r", "suspended")
    async with Engine(sqlite_url) as client:
        for name in names:
            await (client.signal("r", name, name) if name == "note" else client.publish(name, name))
        await client.cancel("r", force=True)
    async with Engine(sqlite_url, workflows=[order]) as worker:
        retried = await worker.retry("r")
        await worker.publish("paid", "more")

        assert await retried.result(timeout=10) == [*names, "more"]


@pytest.mark.parametrize("seed", range(40))
async def test_any_number_of_retries_lose_nothing_and_repeat_nothing(outlast_engine, seed):
    t, chance = outlast_engine, random.Random(seed)
    plan = [*chance.choices(["listen", "listen", "book", "book and listen", "ship"], k=7), "ship"]
    count = sum("listen" in deed for deed in plan)
    unsent = [(chance.choice(["note", "paid", "packed"]), n) for n in range(count)]
    failures = [chance.random() < 0.6 for _ in range(6)]

    def unreliable():
        if failures and failures.pop():
            raise ConnectionError

    t.stub(ship, unreliable)
    await t.run(order, plan, id="r")
    for _ in range(100):
        run = await t.engine.get_run("r")
        if run.status in ("failed", "cancelled"):
            await t.retry("r")
        elif not unsent:
            break
        elif chance.random() < 0.2:
            await t.engine.cancel("r", force=chance.random() < 0.5)
            await t.tick(0)
        else:
            await send(t, *unsent.pop(0))

    assert sorted((await t.finish("r")).output) == list(range(count))


async def test_an_event_that_a_retry_has_not_yet_read_outlasts_continue_as_new(outlast_engine):
    @workflow
    async def laps(ctx, news: list[str]):
        await ctx.step(book, undo=unbook)
        news = [*news, await next_news(ctx)]
        await ctx.sleep("1h")
        await ctx.step(ship)
        return news if len(news) == 2 else await ctx.continue_as_new(news)

    t = outlast_engine
    t.stub(ship, fail_once(None))
    await t.run(laps, [], id="r")
    await t.publish("paid", "event")
    await t.signal("r", "note", "signal")
    await t.tick("1h")
    await t.retry("r")

    assert (await t.finish("r")).output == ["signal", "event"]


async def test_a_cancel_behind_many_unread_signals_outlasts_continue_as_new(outlast_engine):
    @workflow
    async def inbox(ctx, lap):
        if lap == 1:
            asyncio.create_task(slow_to_stop(ctx))  # noqa: RUF006
        await ctx.wait_for_signal(["open", "note", "never"][lap - 1])
        await ctx.continue_as_new(lap + 1)

    async def slow_to_stop(ctx):
        try:
            await ctx.sleep("1 day")
        finally:
            await ctx.sleep("1h")

    t = outlast_engine
    more_than_one_write_takes = [("note", n) for n in range(2_100)]
    await t.run(inbox, 1, id="r", signals=[*more_than_one_write_takes, ("open", None)])
    await t.cancel("r")
    await t.tick("1h")

    assert (await t.engine.get_run("r")).status == "cancelled"


@pytest.mark.parametrize("failures", [1, 2])
async def test_an_event_that_came_while_a_failure_was_handled_comes_again(outlast_engine, failures):
    @workflow
    async def careful(ctx):
        try:
            await ctx.step(ship)
        finally:
            returned = await ctx.wait_for_event("returned")
        return [returned, await ctx.wait_for_event("returned")]

    t = outlast_engine
    t.stub(ship, fail_times(failures, None))
    await t.run(careful, id="r")
    await t.publish("returned", 1)
    for _ in range(failures):
        await t.retry("r")
    await t.publish("returned", 2)

    assert (await t.finish("r")).output == [1, 2]


@pytest.mark.parametrize("failures", [1, 2, 3])
async def test_a_wait_that_is_open_at_the_cut_takes_the_event_of_a_later_one(
    outlast_engine, failures
):
    @workflow
    async def patient(ctx):
        async def paid():
            while True:
                with contextlib.suppress(TimeoutError):
                    return await ctx.wait_for_event("paid", timeout="1h")

        first, _ = await asyncio.gather(paid(), ctx.step(book, undo=unbook))
        await ctx.step(ship)
        return [first, await paid()]

    t = outlast_engine
    t.stub(ship, fail_times(failures, None))
    await t.run(patient, id="r")
    await t.tick("1h")
    await t.publish("paid", 1)
    for _ in range(failures):
        await t.retry("r")
    await t.publish("paid", 2)

    assert (await t.finish("r")).output == [1, 2]


async def test_a_wait_that_rejects_an_event_in_a_retry_takes_the_next(outlast_engine):
    @workflow
    async def picky(ctx):
        kind = int if await ctx.step(wants_a_number, undo=forget) else str
        first = await ctx.wait_for_event("paid", kind)
        second = await ctx.wait_for_event("paid", int)
        await ctx.step(ship)
        return [first, second]

    t, wishes = outlast_engine, [True, False]
    t.stub(wants_a_number, lambda: wishes.pop())
    t.stub(ship, fail_once(None))
    await t.run(picky, id="r")
    await t.publish("paid", "cash")
    await t.publish("paid", 1)
    await t.retry("r")
    await t.publish("paid", 2)

    assert (await t.finish("r")).output == [1, 2]


async def test_a_wait_that_a_retry_has_cut_off_takes_no_event(outlast_engine):
    @workflow
    async def tidy(ctx):
        try:
            await ctx.wait_for_signal("go")
            await ctx.step(ship)
        finally:
            returned = await ctx.wait_for_event("returned")
        return returned

    t = outlast_engine
    await t.run(tidy, id="r")
    await t.cancel("r")
    await t.cancel("r", force=True)
    await t.retry("r")
    await t.publish("returned", 1)

    assert (await t.signal("r", "go")).output == 1
