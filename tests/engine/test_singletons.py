"""`priority`, `singleton` and namespaces."""

import asyncio

import pytest

from outlast import Engine, InvalidInputError, Limit, RunNotFoundError, workflow
from outlast.testing import create_test_engine, fail_once
from tests.support.engines import listening, reaches
from tests.support.every_commit import waits_for


def check():
    pass


@workflow(singleton=lambda job: job["key"], on="job")
async def exclusive(ctx, job: dict):
    await ctx.step(check)
    if await ctx.wait_for_signal("go") == "again":
        ctx.continue_as_new(job)
    return job


def job(key="k", **fields):
    return {"key": key, **fields}


async def turns(t):
    """The runs that have begun and not ended."""
    runs = await t.engine.list_runs(workflow="exclusive", status="suspended")
    return sorted(run.id for run in runs)


async def start_all(t, run_ids):
    for run_id in run_ids:
        await t.run(exclusive, job(), id=run_id)


async def test_runs_are_claimed_by_priority_and_then_by_age_and_children_inherit_it(url):
    order = []

    @workflow
    async def noting(ctx, name: str):
        await ctx.step(order.append, name, name="note")
        if name == "high":
            await ctx.start_child(noting, "child of high")

    async with Engine(url, work=False) as client:
        for name, priority in {"low": -1, "first": 0, "high": 5, "second": 0}.items():
            await client.start(noting, name, id=name, priority=priority)
    async with Engine(url, workflows=[noting], max_runs=1) as engine:
        await engine.wait_for_run("low")
    assert order == ["high", "child of high", "first", "second", "low"]


async def test_runs_of_one_key_go_in_arrival_order_and_others_do_not_wait():
    async with create_test_engine() as t:
        for priority, run_id in enumerate("abc"):
            await t.run(exclusive, job(), id=run_id, priority=priority)
        for run_id, key in {"x": "other", "y": None, "z": None}.items():
            await t.run(exclusive, job(key), id=run_id)
        assert [wait.kind for wait in (await t.engine.get_run("b")).waiting_for] == ["singleton"]

        for run_id in "abc":
            assert await turns(t) == [run_id, "x", "y", "z"]
            await t.signal(run_id, "go")
        assert (await t.run(exclusive, job())).status == "suspended"


async def test_runs_by_name_by_event_and_as_children_share_one_line(url):
    @workflow
    async def parent(ctx, by_name: bool):
        child = "exclusive" if by_name else exclusive
        await ctx.child(child, job(how=f"child {by_name}"))

    async with (
        Engine(url, workflows=[exclusive, parent]) as engine,
        Engine(url, work=False) as client,
    ):
        await engine.start(exclusive, job(how="typed"), id="holder")
        starts = [
            client.start("exclusive", job(how="name")),
            client.publish("job", job(how="event")),
            engine.start(parent, False),
            engine.start(parent, True),
        ]
        for count, start in enumerate(starts, 2):
            await start
            while len(runs := await client.list_runs(workflow="exclusive")) < count:
                await asyncio.sleep(0.005)
            await waits_for(client, runs[0].id, "singleton")

        for position, run in enumerate(reversed(runs)):
            await reaches(client, run.id, "suspended")
            assert len(await client.list_runs(status="pending")) == 4 - position
            await client.signal(run.id, "go")
            await client.wait_for_run(run.id)


async def test_runs_that_were_started_by_name_before_any_worker_keep_their_order(url):
    order = []

    @workflow(singleton=lambda number: "all")
    async def in_turn(ctx, number: int):
        await ctx.step(order.append, number, name="begin")
        await ctx.step(order.append, number, name="end")

    async with Engine(url, work=False) as client:
        for number in range(8):
            await client.start("in_turn", number, id=str(number))
    async with Engine(url, workflows=[in_turn], max_runs=3) as engine:
        await engine.wait_for_run("7")
    assert order == sorted([*range(8), *range(8)])


async def test_two_engines_never_overlap_the_runs_of_a_key(url):
    log = []

    @workflow(singleton=lambda number: number % 2)
    async def in_turn(ctx, number: int):
        await ctx.step(log.append, number, name="begin")
        await ctx.step(log.append, number, name="end")

    async with (
        Engine(url, workflows=[in_turn]) as one,
        Engine(url, workflows=[in_turn]) as two,
        Engine(url, work=False) as client,
    ):
        await asyncio.gather(*((one, two, client)[n % 3].run("in_turn", n) for n in range(24)))
    for key in (0, 1):
        of_key = [number for number in log if number % 2 == key]
        assert of_key[::2] == of_key[1::2]
        assert len(of_key) == 24


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancel_passes_the_turn_on_and_a_retry_joins_the_end_of_the_line(force):
    async with create_test_engine() as t:
        await start_all(t, "abcd")
        assert (await t.cancel("b", force=force)).status == "cancelled"
        assert await turns(t) == ["a"]
        await t.cancel("a", force=force)
        await t.retry("b")
        await t.retry("a")

        for run_id in "cdba":
            assert await turns(t) == [run_id]
            assert (await t.signal(run_id, "go")).status == "completed"


async def test_a_failure_passes_the_turn_on_and_a_fork_waits_for_its_own():
    async with create_test_engine() as t:
        t.stub(check, fail_once(None))
        await start_all(t, "ab")
        await t.fork("a", from_step="check", new_id="fork")
        assert await turns(t) == ["b"]
        await t.signal("b", "go")
        assert await turns(t) == ["fork"]


async def test_a_run_keeps_its_turn_as_it_continues_and_a_waiting_one_keeps_its_signals():
    async with create_test_engine() as t:
        await start_all(t, "ab")
        assert (await t.signal("b", "go")).status == "pending"
        await t.signal("a", "go", "again")
        assert await turns(t) == ["a"]
        await t.signal("a", "go")
        assert (await t.finish("b")).status == "completed"


async def test_a_delay_holds_in_the_line():
    async with create_test_engine() as t:
        await start_all(t, "a")
        await t.run(exclusive, job(), id="b", delay="1h", signals={"go": None})
        began = t.clock.now()
        await t.signal("a", "go")
        assert (await t.finish("b")).status == "completed"
        assert t.clock.now() == began + 3600


async def test_a_key_that_cannot_be_worked_out_is_refused_or_fails_the_run():
    async with create_test_engine(exclusive) as t:
        with pytest.raises(InvalidInputError, match="singleton key"):
            await t.run(exclusive, {})
        await t.publish("job", {})
        [run] = await t.engine.list_runs()
        assert run.status == "failed"
        assert "singleton key" in run.error.message


async def test_the_turn_passes_on_whichever_commit_fails(at_every_commit):
    async def scenario(engine):
        first = await engine.start(exclusive, job(), id="first")
        await engine.publish("job", job())
        second = (await engine.list_runs())[0].id
        await engine.signal(second, "go")
        await waits_for(engine, second, "singleton")
        await first.signal("go")
        assert (await engine.wait_for_run(second)).output == job()
        assert await engine.run(exclusive, job(), signals={"go": None}) == job()

    assert await at_every_commit(scenario, exclusive) > 6


async def test_namespaces_share_no_run_event_trigger_turn_or_limit(url):
    has_place, go_on = asyncio.Event(), asyncio.Event()

    async def hold(wait: bool):
        has_place.set()
        if wait:
            await go_on.wait()

    @workflow(singleton=lambda wait: "all", concurrency=1)
    async def holding(ctx, wait: bool):
        ctx.set_state("wait", wait)
        await ctx.step(hold, wait, limit="one")
        return await ctx.wait_for_event("job")

    options = {"limits": {"one": Limit(concurrency=1)}}
    async with (
        Engine(url, namespace="a", workflows=[holding, exclusive, listening], **options) as a,
        Engine(url, namespace="b", workflows=[holding], **options) as b,
    ):
        await a.start(holding, True, id="same")
        await a.start(listening, id="only in a")
        await has_place.wait()
        await a.publish("job", job("of a"), id="same")
        await b.publish("job", job("of b"), id="same")

        assert await b.run(holding, False, id="same") == job("of b")
        assert [run.id for run in await b.list_runs()] == ["same"]
        assert [await each.get_state("same", "wait") for each in (a, b)] == [True, False]
        with pytest.raises(RunNotFoundError):
            await b.signal("only in a", "go")
        go_on.set()
