"""Features that meet: what each promises must hold beside the others."""

import asyncio

import pytest

from outlast import Engine, Limit, RunConflictError, Signal, workflow
from outlast.testing import create_test_engine
from tests.support.waiting import until


def echo(value=None):
    return value


@workflow(tags=["own"])
async def counting(ctx, up_to: int = 5) -> int:
    return up_to


# Starting by name


async def test_a_start_by_name_with_no_input_is_the_same_as_one_with_the_default(url):
    async with Engine(url, work=False) as client, Engine(url, workflows=[counting]) as engine:
        await client.start("counting", id="c")
        assert await engine.run(counting, id="c") == await engine.run(counting, 5, id="c") == 5
        with pytest.raises(RunConflictError, match="another input"):
            await engine.start(counting, 6, id="c")


async def test_a_client_that_cannot_know_the_default_input_says_so(url):
    async with Engine(url, work=False) as client:
        await client.start(counting, id="c")
        with pytest.raises(RunConflictError, match="default"):
            await client.start("counting", id="c")


async def test_a_child_by_name_is_compared_as_its_workflow_would():
    @workflow
    async def parent(ctx):
        return await ctx.child("counting", id="c")

    async with create_test_engine() as t:
        await t.run(counting, id="c")
        assert (await t.run(parent)).output == 5


# Time


async def test_resuming_timers_does_not_wait_for_a_step_to_make_room(timed_store, clock):
    begun, go_on = [], asyncio.Event()

    async def work():
        begun.append(True)
        await go_on.wait()

    @workflow
    async def busy(ctx):
        await ctx.step(work)

    async with Engine(timed_store, workflows=[busy], max_runs=1) as engine:
        late = await engine.start(busy, delay=60)
        await engine.start(busy)
        await until(lambda: begun)
        clock.now += 60
        async with asyncio.timeout(10):
            assert await engine.resume_due_timers() == []
        go_on.set()
        await late.result(30)


@pytest.mark.parametrize("stepwise", [False, True])
async def test_a_tick_gives_the_runs_that_a_rate_let_go(stepwise):
    @workflow
    async def limited(ctx):
        await ctx.step(echo, limit="api")

    async with create_test_engine(limits={"api": Limit(rate="2/minute")}) as t:
        for run_id in "abcde":
            await t.run(limited, id=run_id)
        assert await t.tick("59s", stepwise=stepwise) == []
        results = await t.tick("1s", stepwise=stepwise)
        assert sorted((each.run_id, each.status) for each in results) == [
            ("c", "completed"),
            ("d", "completed"),
        ]


# continue_as_new


@pytest.mark.parametrize("how", ["left alone", "nested", "gather", "task group"])
async def test_any_task_can_continue_as_new(how, caplog):
    tidied = []

    @workflow
    async def rolling(ctx, day: int):
        async def roll_over():
            await ctx.sleep("1 day")
            ctx.continue_as_new(day + 1)

        if day == 2:
            return day
        try:
            if how == "gather":
                await asyncio.gather(roll_over(), ctx.wait_for_signal("stop"))
            elif how == "task group":
                async with asyncio.TaskGroup() as group:
                    group.create_task(roll_over())
                    await ctx.wait_for_signal("stop")
            else:
                work = asyncio.wait_for(roll_over(), 10**6) if how == "nested" else roll_over()
                task = asyncio.create_task(work)
                await ctx.wait_for_signal("stop")
                task.cancel()
        finally:
            await ctx.step(tidied.append, day)

    async with create_test_engine() as t:
        await t.run(rolling, 0, id="r")
        assert (await t.finish("r")).output == 2
    assert (tidied, caplog.text) == ([0, 1], "")


async def test_a_task_continues_as_new_although_the_body_returns_once_it_is_done():
    @workflow
    async def rolling(ctx, day: int):
        async def roll_over():
            ctx.continue_as_new(1)

        if not day:
            await asyncio.wait([asyncio.create_task(roll_over())])
        return day

    async with create_test_engine() as t:
        assert (await t.run(rolling, 0)).output == 1


async def test_a_task_that_is_awaited_tidies_up_before_it_continues_as_new():
    tidied = []

    @workflow
    async def rolling(ctx, day: int):
        async def roll_over():
            try:
                ctx.continue_as_new(1)
            finally:
                await ctx.step(tidied.append, day)

        return day or await asyncio.create_task(roll_over())

    async with create_test_engine() as t:
        assert ((await t.run(rolling, 0)).output, tidied) == (1, [0])


async def test_a_cancelled_run_does_not_continue_as_new():
    undone = []

    @workflow
    async def endless(ctx, day: int):
        try:
            await ctx.step(echo, day, undo=undone.append)
            await ctx.sleep("1 day")
        finally:
            ctx.continue_as_new(day + 1)

    async with create_test_engine() as t:
        await t.run(endless, 0, id="r")
        await t.tick("1 day")
        assert ((await t.cancel("r")).status, undone) == ("cancelled", [1])
        assert (await t.retry("r")).status == "suspended"


# Mistakes


def child_called_by_hand(ctx):
    return ctx.child(counting(ctx, 1))


@pytest.mark.parametrize(
    ("mistake", "remedy"),
    [
        (lambda ctx: ctx.wait_for_signal("go", 60), "timeout="),
        (lambda ctx: ctx.wait_for_signal("go", "3 days"), "timeout="),
        (lambda ctx: ctx.wait_for_signal(Signal("go", bool), 60), "timeout="),
        (lambda ctx: ctx.wait_for_event("paid", {"order": 1}), "match="),
        (lambda ctx: ctx.step(counting, 1), "ctx.child(counting"),
        (lambda ctx: ctx.step(echo, undo=counting), "on_error"),
        (child_called_by_hand, "ctx.child(counting, input)"),
    ],
)
async def test_a_mistaken_call_pauses_the_run_and_names_the_remedy(mistake, remedy):
    @workflow
    async def mistaken(ctx):
        await mistake(ctx)

    async with create_test_engine() as t:
        result = await t.run(mistaken)
        assert result.status == "blocked"
        assert remedy in result.error.message


@pytest.mark.parametrize(("name", "advised"), [(42, True), (Limit(concurrency=1), False)])
async def test_only_what_str_would_turn_into_a_name_gets_that_advice(name, advised):
    @workflow
    async def mistaken(ctx):
        await ctx.step(echo, limit=name)

    async with create_test_engine() as t:
        assert ("str()" in (await t.run(mistaken)).error.message) == advised
