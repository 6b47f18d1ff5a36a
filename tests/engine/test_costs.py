"""The counts that speed rests on."""

import asyncio
import collections
import contextlib
import cProfile
import gc
import pstats
import sqlite3
import threading
import weakref

import pytest

from outlast import Engine, Status, workflow
from outlast.stores import SqliteStore
from outlast.stores.contract import Advance, Batch, Join, Start, Summary
from outlast.testing import create_test_engine
from tests.support.engines import DAY, NoPolls, double, listening, on_postgres, reaches, sql
from tests.support.waiting import until


async def echo(number: int) -> int:
    return number


@workflow
async def chain(ctx, length: int):
    for number in range(length):
        await ctx.step(echo if number % 2 else double, number)


def writing(batches):
    return [batch for batch in batches if batch.writes]


async def test_a_sequential_step_costs_one_commit_and_no_reading_back(store):
    async with Engine(store, workflows=[chain], _runtime=NoPolls()) as engine:
        store.batches.clear()
        await engine.run(chain, 100)
        # The start with the first command, and then each result with the next command.
        assert (len(writing(store.batches)), store.loads) == (1 + 100, 0)
        assert not any(batch.claim and not batch.claim.reap for batch in store.batches)


async def test_a_run_that_begins_by_waiting_costs_one_commit(store):
    async with Engine(store, workflows=[listening], _runtime=NoPolls()) as engine:
        store.batches.clear()
        run = await engine.start(listening)
        assert await run.status() == "suspended"
        assert len(writing(store.batches)) == 1


@pytest.mark.usefixtures("small_heap")
async def test_finished_runs_leave_the_garbage_collector_nothing():
    async with Engine("memory://", workflows=[chain]) as engine:
        await engine.run(chain, 3)
        gc.collect()
        gc.disable()
        try:
            await asyncio.gather(*(engine.run(chain, 3) for _ in range(200)))
            assert gc.collect() < 200
        finally:
            gc.enable()


@pytest.mark.parametrize("work", ["start", "append", "finish"])
def test_sqlite_writes_a_batch_of_256_in_as_many_statements_as_one_of_4(work):
    def statements(size):
        def write_all(make):
            seen.clear()
            store.commit(Batch("here", "a", [make(str(n)) for n in range(size)]))
            return len(seen)

        def start(run_id):
            first = Advance(run_id=run_id, epoch=1, page="1")
            return Start(run_id=run_id, workflow="job", version="1", input="1", first=first)

        seen, done = [], Summary(Status.COMPLETED, "1")
        with contextlib.closing(SqliteStore()) as store:
            store.open()
            store.commit(Batch("here", "a", [Join((), (), 30)]))
            store._writer.run(lambda db: db.set_trace_callback(seen.append))
            return {
                "start": write_all(start),
                "append": write_all(
                    lambda id: Advance(run_id=id, epoch=1, page="2", page_number=1)
                ),
                "finish": write_all(lambda id: Advance(run_id=id, epoch=1, summary=done)),
            }[work]

    assert statements(256) == statements(4) <= {"start": 8, "append": 5, "finish": 4}[work]


async def test_many_runs_share_their_commits(store):
    @workflow
    async def short(ctx):
        for number in range(5):
            await ctx.step(echo, number)

    async with Engine(store, workflows=[short]) as engine:
        await asyncio.gather(*(engine.run(short) for _ in range(200)))
    assert len(writing(store.batches)) < 40  # of 1,400 writes


@pytest.mark.usefixtures("small_heap")
async def test_sleeping_runs_hold_no_memory_no_tasks_and_no_threads(timed_store, clock):
    class Luggage:
        pass

    alive = weakref.WeakSet()

    @workflow
    async def sleeping(ctx):
        luggage = Luggage()
        alive.add(luggage)
        await ctx.sleep("1 day")

    async def put_to_sleep(count):
        runs = await asyncio.gather(*(engine.start(sleeping) for _ in range(count)))
        await asyncio.gather(*(engine.wait_for_run(run.id, terminal=False) for run in runs))
        await engine.resume_due_timers()
        del runs
        await asyncio.sleep(0)
        gc.collect()
        return len(gc.get_objects())

    async with Engine(timed_store, workflows=[sleeping]) as engine:
        timed_store.batches = collections.deque(maxlen=0)
        objects, threads = await put_to_sleep(10), threading.active_count()
        assert await put_to_sleep(1000) - objects < 500
        assert (len(alive), asyncio.all_tasks()) == (0, {asyncio.current_task()})
        assert threading.active_count() <= threads + 1  # the second reader
        clock.now += DAY
        assert len(await engine.resume_due_timers()) == 1010


@contextlib.contextmanager
def write_marks(url):
    """Gives a function whose value differs after a write, or on PostgreSQL even a row lock."""
    if on_postgres(url):
        tables = (f"SELECT xmin, xmax FROM outlast_{name}" for name in ("runs", "workers"))
        statement = " UNION ALL ".join(tables)
        yield lambda: sql(url, statement)
    else:
        with contextlib.closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            yield lambda: db.execute("PRAGMA data_version").fetchall()


async def test_idle_workers_write_nothing_and_do_not_keep_each_other_awake(store, url):
    async with (
        Engine(store, workflows=[listening], lease="1h") as engine,
        Engine(url, workflows=[listening], lease="1h"),
    ):
        await reaches(engine, (await engine.start(listening)).id, "suspended")
        await engine.start(listening, delay="1 day")
        await engine.start(chain, 1)  # which nobody serves
        with write_marks(url) as marks:
            before = marks()
            store.batches.clear()

            def slow_polls():
                return [b for b in store.batches if b.claim and b.claim.holding is not None]

            await until(lambda: len(slow_polls()) >= 2)
            assert marks() == before
        assert len(store.batches) < 15


async def test_replaying_signals_that_were_read_in_one_turn_is_not_quadratic(url):
    @workflow
    async def reading(ctx, count: int):
        await ctx.wait_for_signal("begin")
        for _ in range(count):
            await ctx.wait_for_signal("item")
        await ctx.wait_for_signal("end")

    async def calls_to_replay(count):
        async with Engine(url, workflows=[reading]) as engine:
            run = await engine.start(reading, count)
            await asyncio.gather(*(run.signal("item") for _ in range(count)))
            await run.signal("begin")
            await engine.wait_for_run(run.id, terminal=False)
        async with Engine(url, workflows=[reading]) as engine:
            with cProfile.Profile() as profile:
                await engine.signal(run.id, "end")
                await engine.wait_for_run(run.id)
        return pstats.Stats(profile).total_calls

    assert await calls_to_replay(1000) < 8 * await calls_to_replay(250)


async def test_a_caller_who_awaits_the_end_does_not_read_the_run_at_each_pause(store):
    @workflow
    async def polling(ctx):
        for number in range(30):
            await ctx.sleep("1ms")
            await ctx.step(echo, number)

    reads, get_runs = [], store.get_runs
    store.get_runs = lambda *arguments: reads.append(arguments) or get_runs(*arguments)
    async with Engine(store, workflows=[polling]) as engine:
        await engine.run(polling)
    assert len(reads) < 15  # of 60 changes of status


async def test_default_ids_rise_with_time_and_so_fill_their_index_in_order():
    ids = []
    async with create_test_engine(listening) as t:
        for _ in range(20):
            ids.append((await t.engine.start(listening)).id)
            await t.tick("2ms")
    assert ids == sorted(ids)
