"""Opening, draining and closing an engine, and its options."""

import asyncio
import threading

import pytest

from outlast import Engine, EngineClosedError, InvalidOptionError, workflow
from tests.support.engines import double, doubling, listening, reaches, steps_of, write_lock
from tests.support.waiting import PATIENCE_S, until


class TwoSteps:
    """A workflow whose first step waits until `finish` is set."""

    def __init__(self):
        self.calls, self.begun, self.finish = [], asyncio.Event(), asyncio.Event()

    async def first(self):
        self.calls.append("first")
        self.begun.set()
        await self.finish.wait()

    def second(self):
        self.calls.append("second")

    def engine(self, url, **options):
        @workflow
        async def job(ctx):
            await ctx.step(self.first)
            await ctx.step(self.second)

        return Engine(url, workflows=[job], **options)


async def test_a_drain_records_the_step_in_flight_and_begins_no_other(url):
    job = TwoSteps()
    async with job.engine(url) as engine:
        run = await engine.start("job")
        await job.begun.wait()
        draining = asyncio.create_task(engine.drain())
        assert await run.status() == "running"
        assert not draining.done()
        job.finish.set()
        assert await draining is True
        assert (job.calls, await run.status()) == (["first"], "pending")
        async with job.engine(url):
            await run.result()
    assert job.calls == ["first", "second"]


async def test_a_drain_that_times_out_leaves_the_step_to_run_again(url):
    job = TwoSteps()
    async with job.engine(url, lease="1h") as engine:
        run = await engine.start("job")
        await job.begun.wait()
        assert await engine.drain("10ms") is False
        job.finish.set()
        async with job.engine(url):
            await run.result()
    assert job.calls == ["first", "first", "second"]


async def test_an_error_caused_by_the_cut_off_is_not_the_steps_failure(store):
    begun, cancelled = asyncio.Event(), asyncio.Event()

    async def download():
        if begun.is_set():
            return "whole"
        begun.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            cancelled.set()
            raise ConnectionError("aborted") from None

    @workflow
    async def job(ctx):
        return await ctx.step(download)

    async with Engine(store, workflows=[job]) as engine:
        run = await engine.start(job)
        await begun.wait()
        held, go_on = store.hold_once(lambda batch: True)
        other = asyncio.create_task(engine.start(doubling, 1))
        await until(held.is_set)
        draining = asyncio.create_task(engine.drain(0))
        await cancelled.wait()
        await run.status()
        go_on.set()
        await asyncio.gather(draining, other)
        async with Engine(store, workflows=[job]):
            assert await run.result() == "whole"


async def test_a_drain_does_not_begin_steps_that_only_wait_for_a_thread(url):
    calls, finish = [], threading.Event()

    def work(number):
        calls.append(number)
        finish.wait(PATIENCE_S)

    @workflow
    async def job(ctx):
        await asyncio.gather(*(ctx.step(work, number) for number in range(5)))

    async with Engine(url, workflows=[job], max_threads=1) as engine:
        run = await engine.start(job)
        await until(lambda: calls)
        draining = asyncio.create_task(engine.drain())
        for _ in range(3):
            await run.status()
        finish.set()
        assert await draining is True
        assert calls == [0]
        async with Engine(url, workflows=[job]):
            await run.result()
    assert sorted(calls) == [0, 1, 2, 3, 4]


async def test_a_drained_engine_is_a_client(url):
    async with Engine(url, workflows=[doubling]) as engine:
        assert await engine.drain() is await engine.drain(0) is True
        run = await engine.start(doubling, 1)
        assert await engine.resume_due_timers() == []
        info = await engine.get_run(run.id)
    assert (info.status, info.served) == ("pending", False)


async def test_close_does_not_wait_for_ever_for_a_stuck_thread(url):
    begun, finish = threading.Event(), threading.Event()

    def stuck():
        begun.set()
        finish.wait()

    @workflow
    async def job(ctx):
        await ctx.step(stuck)

    async with Engine(url, workflows=[job], drain_timeout=0) as engine:
        await engine.start(job, id="x")
        await until(begun.is_set)
    async with Engine(url, work=False) as client:
        assert await steps_of(client, "x") == [("stuck", "started")]
        assert (await client.get_run("x")).status == "pending"
    finish.set()


async def test_closing_tells_those_who_wait_and_reopening_goes_on(url):
    engine = Engine(url, workflows=[listening])
    async with engine:
        run = await engine.start(listening)
        waiting = asyncio.create_task(run.result())
        await reaches(engine, run.id, "suspended")
    with pytest.raises(EngineClosedError, match="The run is kept"):
        await waiting
    async with engine:
        await run.signal("go", 1)
        assert await run.result() == 1


async def test_several_callers_may_close_at_once(url):
    job = TwoSteps()
    for _ in range(3):
        engine = job.engine(url)
        await engine.open()
        await asyncio.gather(engine.close(), engine.close(), engine.drain(), engine.close())
        await engine.close()
        with pytest.raises(EngineClosedError):
            await engine.list_runs()


async def test_a_drain_says_so_when_a_close_cut_its_steps_off(url):
    job = TwoSteps()
    async with job.engine(url, drain_timeout=0) as engine:
        await engine.start("job")
        await job.begun.wait()
        draining = asyncio.create_task(engine.drain())
        await engine.list_runs()
    assert await draining is False


async def test_closing_leaves_no_threads_and_no_tasks(url):
    threads, tasks = set(threading.enumerate()), asyncio.all_tasks()
    async with Engine(url, workflows=[doubling, listening]) as engine:
        await asyncio.gather(*(engine.run(doubling, n) for n in range(20)))
        await engine.start(listening)
    assert asyncio.all_tasks() == tasks
    await until(lambda: set(threading.enumerate()) <= threads, "the threads to end")


async def test_closing_while_it_opens_leaves_no_threads(store):
    store.open()
    threads, connecting, go_on = set(threading.enumerate()), threading.Event(), threading.Event()
    store.open = lambda: (connecting.set(), go_on.wait(PATIENCE_S))
    engine = Engine(store)
    opening = asyncio.create_task(engine.open())
    await until(connecting.is_set)
    await engine.close()
    go_on.set()
    with pytest.raises(EngineClosedError, match="while it was opening"):
        await opening
    await until(lambda: set(threading.enumerate()) <= threads, "the threads to end")


async def test_an_open_that_waits_for_the_lock_can_be_cancelled(url, path):
    async with Engine(url):
        pass
    threads, engine = set(threading.enumerate()), Engine(url, workflows=[doubling])
    with write_lock(path):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(engine.open(), 0.1)
        await until(lambda: set(threading.enumerate()) <= threads, "the threads to end")
    async with engine:
        assert await engine.run(doubling, 1) == 2


async def test_an_engine_must_be_opened_once(url):
    engine = Engine(url)
    with pytest.raises(EngineClosedError, match="async with"):
        await engine.start(doubling, 1)
    async with engine:
        with pytest.raises(InvalidOptionError, match="open already"):
            await engine.open()
        with pytest.raises(EngineClosedError, match="use SyncEngine"):
            await asyncio.to_thread(asyncio.run, engine.list_runs())
        assert await engine.list_runs() == []


async def test_a_step_may_use_the_engine_and_a_body_may_not(url):
    async def delegate():
        return await engine.run(doubling, 2)

    @workflow
    async def right(ctx):
        return await ctx.step(delegate)

    @workflow
    async def wrong(ctx):
        return await delegate()

    async with Engine(url, workflows=[doubling, right, wrong]) as engine:
        assert await engine.run(right) == 4
        with pytest.raises(EngineClosedError, match="move the call into a step"):
            await engine.run(wrong)


@pytest.mark.parametrize(
    "options",
    [
        {"max_runs": 0},
        {"max_threads": "4"},
        {"lease": 0},
        {"max_stall": "long"},
        {"drain_timeout": -1},
        {"namespace": ""},
        {"setup": "maybe"},
        {"workflows": doubling},
        {"on_step": "print"},
        {"on_step": asyncio.sleep},
    ],
)
def test_a_bad_option_is_refused_by_name(url, path, options):
    with pytest.raises(InvalidOptionError, match=next(iter(options))):
        Engine(url, **options)
    assert not path.exists()


def test_two_workflows_cannot_share_a_name_and_a_version():
    engine = Engine("memory://", workflows=[doubling, doubling])
    with pytest.raises(InvalidOptionError, match='Two workflows are "doubling" version "1"'):
        engine.register(listening, name="doubling")


async def test_a_workflow_registered_while_open_is_served_and_announced(url):
    async with Engine(url) as engine, Engine(url, work=False) as client:
        run = await client.start("twice", 2)
        engine.register(doubling, name="twice", version="7")
        assert await run.result() == 4
        info = await client.get_run(run.id)
    assert (info.version, info.served) == ("7", True)


async def test_two_engines_on_separate_databases_know_nothing_of_each_other():
    async with Engine("memory://", workflows=[doubling]) as one:
        async with Engine("memory://", workflows=[doubling]) as other:
            assert [await one.run(doubling, 1, id="x"), await other.run(doubling, 2, id="x")] == [
                2,
                4,
            ]
        assert await one.run(doubling, 3) == 6


async def test_two_engines_on_one_database_run_each_step_once(url):
    calls = []

    @workflow
    async def job(ctx, number: int):
        await ctx.step(calls.append, (number, 1))
        await ctx.wait_for_signal("go")
        await ctx.step(calls.append, (number, 2))

    async def see_through(number, starter, sender):
        run = await starter.start(job, number)
        await sender.signal(run.id, "go")
        await run.result()

    async with Engine(url, workflows=[job]) as a, Engine(url, workflows=[job]) as b:
        await asyncio.gather(*(see_through(n, *((a, b) if n % 2 else (b, a))) for n in range(60)))
    assert sorted(calls) == [(number, step) for number in range(60) for step in (1, 2)]


async def test_max_runs_bounds_the_runs_at_work_and_waiting_ones_take_no_place(url):
    begun, finish = [], asyncio.Event()

    async def work():
        begun.append(1)
        await finish.wait()

    @workflow
    async def job(ctx):
        await ctx.step(work)

    async with Engine(url, workflows=[job, listening], max_runs=2) as engine:
        await asyncio.gather(*(engine.start(listening) for _ in range(5)))
        runs = [await engine.start(job) for _ in range(6)]
        await until(lambda: len(begun) >= 2)
        assert [await run.status() for run in runs] == ["running"] * 2 + ["pending"] * 4
        finish.set()
        await asyncio.gather(*(run.result() for run in runs))


async def test_on_step_hears_of_each_recorded_attempt_once_and_cannot_break_the_run(url, caplog):
    heard, tries = [], iter([0, 1])

    def on_step(run_id, step):
        heard.append((run_id, step.name, step.status, step.output))
        raise RuntimeError("a broken progress bar")

    @workflow
    async def job(ctx):
        await ctx.step(lambda: 1 // next(tries), name="flaky", attempts=2, backoff=0)
        await ctx.wait_for_signal("go")
        return await ctx.step(double, 2)

    async with Engine(url, workflows=[job], on_step=on_step) as engine:
        run = await engine.start(job, id="x")
        await until(lambda: len(heard) == 2)
        await run.signal("go")
        assert await run.result() == 4
    assert heard == [
        ("x", "flaky", "retrying", None),
        ("x", "flaky", "completed", 1),
        ("x", "double", "completed", 4),
    ]
    assert "a broken progress bar" in caplog.text


def test_ctrl_c_in_the_middle_of_a_turn_drains_and_loses_no_step(url):
    calls, strikes = [], [KeyboardInterrupt]

    @workflow
    async def job(ctx):
        await ctx.step(calls.append, 1)
        if strikes:
            raise strikes.pop()
        await ctx.step(calls.append, 2)

    async def main():
        async with Engine(url, workflows=[job], lease="1h") as engine:
            await engine.run(job, id="x")

    with pytest.raises(KeyboardInterrupt):
        asyncio.run(main())
    asyncio.run(main())
    assert calls == [1, 2]
