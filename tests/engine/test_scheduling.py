"""Schedules over several workers, restarts, deploys and faults."""

import asyncio
import contextlib
from datetime import datetime
from itertools import pairwise

import pytest

from outlast import Cron, Engine, Every, workflow
from outlast.stores.contract import Edit
from outlast.testing import MutableClock, create_test_engine
from tests.support.engines import sql
from tests.support.faulty_store import FAULTS, FaultyStore
from tests.support.waiting import until

HOUR = 3600


@pytest.fixture
def ran():
    return []


@pytest.fixture
def job(ran):
    """Makes the workflow "job", whose runs note its version and their ticks."""

    def make(schedule, version="1"):
        async def note(minute: int) -> None:
            ran.append((version, minute))

        @workflow(name="job", version=version, schedule=schedule)
        async def job(ctx, tick: datetime):
            await ctx.step(note, round(tick.timestamp() / 60))

        return job

    return make


@pytest.fixture
def worker(url):
    """Makes test engines on one database and one clock, which begins at minute 0."""
    clock = MutableClock(0)
    return lambda *workflows, **options: create_test_engine(
        *workflows, store=url, clock=clock, **options
    )


async def pass_minutes(count, *workers):
    for _ in range(count):
        workers[0].clock.advance("1m")
        await asyncio.gather(*(each.settle() for each in workers))


async def deployed(engine):
    async with engine as t:
        await t.settle()
    return t


async def test_three_workers_that_restart_around_each_tick_start_one_run_for_it(worker, job, ran):
    hourly = job(Every("1h", overlap="allow", missed="all"))
    for hour in range(3):
        for offset_s in (-1, 0, 1):
            async with contextlib.AsyncExitStack() as stack:
                workers = [worker(hourly) for _ in range(3)]
                workers[0].clock.set(max(0, hour * HOUR + offset_s))
                for each in workers:
                    await stack.enter_async_context(each)
                await asyncio.gather(*(each.settle() for each in workers))
    assert ran == [("1", 60), ("1", 120)]


async def test_workers_on_the_real_clock_leave_no_gap_and_no_double(url):
    ticks = []

    async def note(tick: datetime) -> None:
        ticks.append(round(tick.timestamp() * 10))

    @workflow(schedule=Every("100ms", overlap="allow", missed="all"))
    async def often(ctx, tick: datetime):
        await ctx.step(note, tick)

    async def restart_again_and_again():
        for _ in range(3):
            async with Engine(url, workflows=[often]):
                seen = len(ticks)
                await until(lambda seen=seen: len(ticks) >= seen + 2)

    await asyncio.gather(*(restart_again_and_again() for _ in range(3)))
    async with Engine(url, workflows=[often], work=False) as engine:
        runs = [await engine.get_run(run.id) for run in await engine.list_runs(limit=1000)]
    started = sorted(round(run.input.timestamp() * 10) for run in runs)
    assert {b - a for a, b in pairwise(started)} == {1}
    assert len(ticks) == len(set(ticks))


@pytest.mark.sqlite_only
async def test_a_tick_whose_run_was_evicted_does_not_run_again(worker, job, ran):
    daily = job(Cron("0 1 * * *", missed="all"))
    async with worker(daily, retention="1m") as t:
        await t.tick("1h")
        await t.tick("1h")
        assert await t.engine.list_runs() == []
    async with worker(daily) as t:
        await t.tick("1h")
    assert ran == [("1", 60)]


async def test_a_worker_that_was_paused_before_its_write_does_not_bring_an_evicted_tick_back(
    timed_store, url, clock, job, ran
):
    hourly = job(Every("1h"))
    async with Engine(timed_store, workflows=[hourly], lease="1 day") as slow:
        await until(lambda: sql(url, "SELECT 1 FROM outlast_notes"))
        held, go_on = timed_store.hold_once(moves_the_schedule)
        clock.now += HOUR
        await until(held.is_set)
        options = {"store": url, "clock": MutableClock(clock.now), "retention": "1s"}
        async with create_test_engine(hourly, **options) as t:
            await t.tick("1s")
            assert (len(ran), await t.engine.list_runs()) == (1, [])
        committed = len(timed_store.batches)
        go_on.set()
        await until(lambda: len(timed_store.batches) > committed)
        assert (await slow.list_runs(), len(ran)) == ([], 1)


def moves_the_schedule(batch):
    return any(isinstance(each, Edit) and "schedules" in each.topics for each in batch.writes)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("fault", FAULTS)
async def test_a_tick_has_one_run_whatever_becomes_of_its_commit(url, job, ran, fault):
    clock = MutableClock(0)
    store = FaultyStore(url, clock=clock.now)
    async with create_test_engine(job(Every("1h")), store=lambda _: store, clock=clock) as t:
        await t.settle()
        store.fail_once(fault, moves_the_schedule)
        await t.tick("1h")
        await t.tick("1s")
        await t.tick("1h")
    assert (store.faults, ran) == ([fault], [("1", 60), ("1", 120)])


async def test_a_tick_that_fell_while_no_worker_was_up_runs_at_the_next_start(worker, job, ran):
    (await deployed(worker(job(Every("1h"))))).clock.advance("150m")
    await deployed(worker(job(Every("1h"), version="2")))
    assert ran == [("2", 120)]


@pytest.mark.sqlite_only
async def test_a_changed_schedule_takes_effect_and_runs_none_of_its_past(worker, job, ran):
    (await deployed(worker(job(Cron("0 9 * * *"))))).clock.advance("90m")
    async with worker(job(Cron("0 1,2 * * *"))) as t:
        await t.tick("20h", stepwise=True)
    assert ran == [("1", 120)]


@pytest.mark.parametrize("version", ["1", "2"])
@pytest.mark.parametrize(("schedule", "minutes"), [(Every("3m"), [3, 6, 9]), (None, [])])
async def test_in_a_rolling_deploy_the_new_code_decides(
    worker, job, ran, version, schedule, minutes
):
    async with worker(job(Every("2m"))) as old:
        await pass_minutes(2, old)
        async with worker(job(schedule, version)) as new:
            await new.settle()
            await pass_minutes(8, old, new)
    assert [minute for _, minute in ran] == [2, *minutes]


@pytest.mark.sqlite_only
async def test_a_schedule_that_comes_back_runs_none_of_the_ticks_between(worker, job, ran):
    await deployed(worker(job(Every("1h"))))
    (await deployed(worker(job(None)))).clock.advance("150m")
    await deployed(worker(job(Every("1h"))))
    assert ran == []


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("newest", "expected"), [(Every("1h"), [("10", 60)]), (None, [])])
async def test_only_the_newest_version_in_an_engine_is_scheduled(
    worker, job, ran, newest, expected
):
    async with worker(job(newest, "10"), job(Every("10m"), "9")) as t:
        await t.tick("1h", stepwise=True)
    assert ran == expected


async def test_an_older_version_that_starts_later_schedules_nothing(worker, job, ran):
    async with worker(job(None, "2")) as new, worker(job(Every("1m"))) as old:
        await pass_minutes(7, old, new)
    assert ran == []


@pytest.mark.sqlite_only
async def test_a_rollback_takes_effect_once_the_newer_version_has_stayed_away(worker, job, ran):
    await deployed(worker(job(Every("1h"), "2")))
    async with worker(job(Every("2m"))) as t:
        await pass_minutes(4, t)
        assert ran == []
        await pass_minutes(2, t)
    assert ran == [("1", 4), ("1", 6)]


@pytest.mark.sqlite_only
async def test_old_code_that_restarts_in_a_deploy_does_not_end_the_schedule(worker, job, ran):
    async with worker(job(Every("3m"))) as new:
        await new.settle()
        await deployed(worker(job(Every("1h"))))
        await pass_minutes(6, new)
    assert ran == [("1", 3), ("1", 6)]


@pytest.mark.parametrize("options", [{"work": False}, {"only_runs": ["other"]}])
async def test_a_client_or_a_worker_for_named_runs_schedules_nothing(
    timed_store, url, clock, job, options
):
    async with Engine(timed_store, workflows=[job(Every("1s"))], **options) as engine:
        for _ in range(3):
            clock.now += 2
            await engine.resume_due_timers()
            await engine.list_runs()
    assert sql(url, "SELECT 1 FROM outlast_notes UNION SELECT 1 FROM outlast_runs") == []


@pytest.mark.sqlite_only
async def test_a_drained_worker_schedules_nothing(worker, job):
    async with worker(job(Every("1h"))) as t:
        await t.settle()
        await t.engine.drain()
        assert await t.tick("1h") == []


@pytest.mark.sqlite_only
async def test_a_damaged_note_begins_the_schedule_afresh(worker, url, job, ran):
    async with worker(job(Every("1h"))) as t:
        await t.settle()
        sql(url, "UPDATE outlast_notes SET body = '{' WHERE topic = 'schedules'")
        await t.tick("2h", stepwise=True)
    assert ran == [("1", 60), ("1", 120)]
