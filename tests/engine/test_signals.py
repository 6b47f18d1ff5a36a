"""Signals, and their races with parking and with timers."""

import asyncio

import pytest

from outlast import (
    Engine,
    InvalidInputError,
    RawJson,
    RunFinishedError,
    RunNotFoundError,
    Signal,
    workflow,
)
from outlast.stores.contract import Advance
from tests.support.engines import DAY, listening, reaches
from tests.support.waiting import until

APPROVED = Signal("approved", bool)


@workflow
async def approval(ctx):
    try:
        answer = await ctx.wait_for_signal(APPROVED, timeout="3 days")
    except TimeoutError:
        answer = "timed out"
    await ctx.wait_for_signal("go")
    return answer


@workflow
async def collecting(ctx, count: int):
    return [await ctx.wait_for_signal("item", int) for _ in range(count)]


async def test_signals_sent_before_the_wait_are_delivered_in_order(url):
    async with Engine(url, work=False) as client:
        run = await client.start(collecting, 3)
        for item in (3, 1, 2):
            await run.signal("other", "noise")
            await run.signal("item", item)
        async with Engine(url, workflows=[collecting]):
            assert await run.result() == [3, 1, 2]


async def test_a_signal_between_none_found_and_parking_is_delivered(store, url):
    held, go_on = store.hold_once(
        lambda batch: any(isinstance(write, Advance) and write.release for write in batch.writes)
    )
    async with Engine(store, workflows=[listening]), Engine(url, work=False) as client:
        run = await client.start(listening)
        await until(held.is_set)
        await run.signal("go", "just in time")
        go_on.set()
        await reaches(client, run.id, "completed")
        assert await run.result() == "just in time"


async def test_a_signal_reaches_a_run_that_is_busy_with_a_step(url):
    begun, heard = asyncio.Event(), asyncio.Event()

    async def long_step():
        begun.set()
        await heard.wait()

    async def stop_it():
        heard.set()

    @workflow
    async def job(ctx):
        working = asyncio.create_task(ctx.step(long_step))
        await ctx.wait_for_signal("stop")
        await ctx.step(stop_it)
        await working

    async with Engine(url, workflows=[job]), Engine(url, work=False) as client:
        run = await client.start(job)
        await begun.wait()
        await run.signal("stop")
        await reaches(client, run.id, "completed")


async def test_signals_from_several_engines_all_arrive_in_each_senders_order(url):
    async def send(items):
        async with Engine(url, workflows=[collecting]) as sender:
            for item in items:
                await sender.signal("x", "item", item)

    async with Engine(url, workflows=[collecting]) as engine:
        run = await engine.start(collecting, 90, id="x")
        await asyncio.gather(*(send(range(first, 90, 3)) for first in range(3)))
        items = await run.result()
    for first in range(3):
        assert [item for item in items if item % 3 == first] == list(range(first, 90, 3))


async def test_a_late_signal_does_not_undo_a_timeout_on_replay(timed_store, clock):
    async with Engine(timed_store, workflows=[approval]) as engine:
        run = await engine.start(approval, id="x")
        await reaches(engine, "x", "suspended")
        clock.now += 3 * DAY
        assert await engine.resume_due_timers() == ["x"]
        await run.signal(APPROVED, True)
    async with Engine(timed_store, workflows=[approval]) as engine:
        await engine.signal("x", "go")
        assert await engine.run(approval, id="x") == "timed out"


@pytest.mark.parametrize(("sent_on_day", "answer"), [(1, True), (3.5, "timed out")])
async def test_the_time_of_sending_decides_when_workers_return_on_day_4(
    timed_store, clock, sent_on_day, answer
):
    day_0 = clock.now
    async with Engine(timed_store, workflows=[approval]) as engine:
        await engine.start(approval, id="x")
        await reaches(engine, "x", "suspended")
    async with Engine(timed_store, work=False) as client:
        clock.now = day_0 + sent_on_day * DAY
        await client.signal("x", APPROVED, True)
        await client.signal("x", "go")
    clock.now = day_0 + 4 * DAY
    async with Engine(timed_store, workflows=[approval]) as engine:
        assert await engine.run(approval, id="x") == answer


async def test_one_id_counts_once_for_the_runs_life(url):
    async with Engine(url, workflows=[collecting]) as engine:
        run = await engine.start(collecting, 2)
        await asyncio.gather(*(run.signal("item", 1, id="a") for _ in range(3)))
        await engine.wait_for_run(run.id, terminal=False)
    async with engine:
        await run.signal("item", 99, id="a")
        await run.signal("item", 2, id="b")
        assert await run.result() == [1, 2]
        await run.signal("item", 2, id="b")  # a sender's retry is not an error


async def test_a_payload_that_does_not_fit_is_rejected_and_the_wait_goes_on(url, caplog):
    async with Engine(url, workflows=[collecting]) as engine:
        run = await engine.start(collecting, 2)
        for payload in ("many", 1, RawJson("2")):
            await run.signal("item", payload)
            await engine.wait_for_run(run.id, terminal=False)
        assert await run.result() == [1, 2]
        timeline = (await engine.get_history(run.id)).timeline()
    assert caplog.text.count('rejected a signal "item"') == 1
    assert "rejected" in str(timeline)


async def test_a_typed_signal_is_checked_by_its_sender(url):
    async with Engine(url, work=False) as engine:
        run = await engine.start(approval)
        before = (await engine.get_history(run.id)).to_json()
        with pytest.raises(InvalidInputError, match='signal "approved"'):
            await run.signal(APPROVED, "perhaps")
        assert (await engine.get_history(run.id)).to_json() == before


async def test_finished_and_unknown_runs_refuse_signals(url):
    async with Engine(url, workflows=[collecting]) as engine:
        await engine.run(collecting, 0, id="done")
        with pytest.raises(RunFinishedError, match='"done" has ended'):
            await engine.signal("done", "item", 1)
        with pytest.raises(RunNotFoundError):
            await engine.signal("nope", "item", 1)


async def test_a_run_that_once_had_mail_parks_again_after_a_timer(timed_store, clock):
    @workflow
    async def dozing(ctx):
        await ctx.wait_for_signal("go")
        await ctx.sleep(DAY)
        await ctx.wait_for_signal("again")

    async with Engine(timed_store, workflows=[dozing]) as engine:
        await engine.start(dozing, id="r", signals={"go": None})
        await reaches(engine, "r", "suspended")
        clock.now += DAY
        await engine.resume_due_timers()
        await until(lambda: _is_waiting_for(engine, "r", "again"))
        for _ in range(10):
            await engine.resume_due_timers()
        assert timed_store.loads == 1


async def _is_waiting_for(engine, run_id, name):
    return [wait.name for wait in (await engine.get_run(run_id)).waiting_for] == [name]
