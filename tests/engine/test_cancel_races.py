"""Cancels and deadlines that meet other events, on another engine or after a restart."""

import asyncio
import threading

import pytest

from outlast import Engine, workflow
from outlast.stores.contract import Advance, Start
from tests.support.engines import DAY, listening, reaches, steps_of
from tests.support.faulty_store import pages_in
from tests.support.shop import Shop, statuses
from tests.support.waiting import PATIENCE_S, until


@pytest.fixture
async def client(url):
    async with Engine(url, work=False) as client:
        yield client


async def while_held(hold, action):
    """Do `action` while a commit is held up."""
    held, go_on = hold
    await until(held.is_set, "the commit")
    try:
        return await action()
    finally:
        go_on.set()


@pytest.mark.parametrize(("force", "status"), [(False, "completed"), (True, "cancelled")])
async def test_the_first_ending_wins_when_a_cancel_meets_a_completion(store, client, force, status):
    shop = Shop()

    @workflow
    async def order(ctx):
        await ctx.step(shop.charge, undo=shop.refund)

    @workflow
    async def parent(ctx):
        return str((await ctx.all_settled(order, [None]))[0].status)

    async def cancel():
        [child] = await client.list_runs(workflow="order")
        return await client.cancel(child.id, force=force)

    hold = store.hold_once(lambda batch: '"end"' in pages_in(batch))
    async with Engine(store, workflows=[order, parent]) as engine:
        run = await client.start(parent)
        assert await while_held(hold, cancel)
        assert await run.result(PATIENCE_S) == status
        assert not await cancel()
        assert (await statuses(engine, order), shop.log) == ([status], ["charge"])


async def test_a_late_result_changes_nothing_in_a_run_that_has_failed(url, client):
    shop = Shop()

    @workflow
    async def order(ctx):
        await asyncio.gather(ctx.remote_step("label"), ctx.step(fail_meanwhile))

    async def fail_meanwhile():
        await shop.begins("label")
        raise ValueError("first")

    begun, go_on, ended = (threading.Event() for _ in range(3))

    def label(_):
        shop.keys["label"].append(begun.set())
        go_on.wait(PATIENCE_S)
        ended.set()

    async with Engine(url, workflows=[order]), Engine(url, handlers={"label": label}) as server:
        await client.start(order, id="r")
        await reaches(client, "r", "failed")
        before = (await client.get_history("r")).to_json()
        go_on.set()
        await server.drain(PATIENCE_S)
    assert ended.is_set()
    assert (await client.get_history("r")).to_json() == before


async def test_a_retry_waits_for_the_thread_that_a_forced_cancel_left_behind(url):
    go_on, log = threading.Event(), []

    def charge():
        log.append("begins")
        go_on.wait(PATIENCE_S)
        log.append("ends")
        return len(log)

    @workflow
    async def order(ctx):
        return await ctx.step(charge)

    async with Engine(url, workflows=[order]) as engine:
        run = await engine.start(order, id="r")
        await until(lambda: log)
        await run.cancel(force=True)
        assert (await run.status(), await steps_of(engine, "r")) == (
            "cancelled",
            [("charge", "started")],
        )
        await engine.retry("r")
        await reaches(engine, "r", "running")
        go_on.set()
        assert (await run.result(PATIENCE_S), log) == (4, ["begins", "ends"] * 2)


def starts_a_child(batch):
    nested = (each for w in batch.writes if isinstance(w, Advance) for each in w.then)
    return any(isinstance(write, Start) for write in (*batch.writes, *nested))


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("child_id", [None, "given"])
async def test_a_cancel_while_a_child_is_starting_leaves_no_orphan(store, client, child_id, force):
    shop = Shop()

    @workflow
    async def order(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        await ctx.child(listening, id=child_id)

    hold = store.hold_once(starts_a_child)
    async with Engine(store, workflows=[order, listening]):
        run = await client.start(order)
        await while_held(hold, lambda: run.cancel(force=force))
        await reaches(client, run.id, "cancelled")
    never_written = force and child_id is None
    assert await statuses(client, listening) == ([] if never_written else ["cancelled"])
    assert shop.take_log() == ("charge" if force else "charge refund")


async def test_a_blocked_run_is_undone_once_mended_code_hears_its_cancel(url, client):
    shop = Shop()

    @workflow
    async def order(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        await (ctx.sleep("1h") if mended else ctx.slep("1h"))

    mended = False
    async with Engine(url, workflows=[order]):
        run = await client.start(order)
        await reaches(client, run.id, "blocked")
        assert await run.cancel()
    mended = True
    async with Engine(url, workflows=[order]):
        await reaches(client, run.id, "cancelled")
    assert shop.take_log() == "charge refund"


async def test_a_deadline_stands_when_a_run_is_recovered_even_by_other_code(timed_store, clock):
    def order_of(timeout):
        @workflow(timeout=timeout)
        async def order(ctx):
            await ctx.wait_for_signal("first")
            await ctx.wait_for_signal("second")

        return order

    deadline = clock.now + 2 * DAY
    async with Engine(timed_store, workflows=[order_of("2 days")]) as engine:
        await engine.start("order", id="r")
        await reaches(engine, "r", "suspended")
    clock.now += DAY
    async with Engine(timed_store, workflows=[order_of("9 days")]) as engine:
        await engine.signal("r", "first")
        await engine.wait_for_run("r", terminal=False)
        waits = (await engine.get_run("r")).waiting_for
        assert (waits[-1].kind, waits[-1].until.timestamp()) == ("timeout", deadline)
        clock.now = deadline
        await engine.resume_due_timers()
        assert (await reaches(engine, "r", "failed")).error.message.endswith("timed out after 2d.")


async def test_a_fan_is_shared_by_engines_that_each_serve_one_workflow(url, client):
    @workflow
    async def parent(ctx):
        return await ctx.all("square", range(30), concurrency=10, returns=int)

    @workflow
    async def square(ctx, number: int) -> int:
        return await ctx.step(shop.count) and number * number

    shop = Shop()
    async with (
        Engine(url, workflows=[parent]),
        Engine(url, workflows=[square], max_runs=3),
        Engine(url, workflows=[square], max_runs=3),
    ):
        assert await client.run(parent) == [number * number for number in range(30)]
    assert len(shop.log) == len(set(shop.keys["count"])) == 30
