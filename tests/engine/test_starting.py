"""Starting runs, and getting their results."""

import asyncio
from dataclasses import dataclass

import pytest

from outlast import (
    Engine,
    InvalidDurationError,
    InvalidInputError,
    InvalidOptionError,
    RawJson,
    RunBlockedError,
    RunConflictError,
    RunNotFoundError,
    SerializationError,
    UnknownWorkflowError,
    WaitTimeoutError,
    workflow,
)
from tests.support.engines import DAY, doubling, listening, reaches
from tests.support.every_commit import Hurried
from tests.support.waiting import until


@dataclass
class Order:
    item: str
    count: int = 1


@workflow(tags=["shop"])
async def ordering(ctx, order: Order) -> Order:
    return Order(order.item, order.count + 1)


def version_of_report(version):
    @workflow(name="report", version=version)
    async def report(ctx):
        return version

    return report


async def test_a_run_gives_its_typed_output(url):
    async with Engine(url, workflows=[ordering]) as engine:
        assert await engine.run(ordering, Order("tea")) == Order("tea", 2)


async def test_runs_without_an_id_are_separate(url):
    async with Engine(url, workflows=[doubling]) as engine:
        first, second = await engine.start(doubling, 1), await engine.start(doubling, 1)
        assert first.id != second.id


async def test_the_same_id_gives_the_same_run_even_to_callers_at_once(url):
    calls = []

    @workflow
    async def once(ctx, options: dict[str, int]):
        await ctx.step(calls.append, 1)

    async with Engine(url, workflows=[once]) as engine:
        await asyncio.gather(*(engine.run(once, {"a": 1, "b": 2}, id="x") for _ in range(10)))
        await engine.run(once, {"b": 2, "a": 1}, id="x")
        assert len(await engine.list_runs()) == 1
    assert calls == [1]


async def test_an_id_cannot_be_reused_for_something_else(url):
    async with Engine(url, workflows=[doubling, listening]) as engine:
        run = await engine.start(doubling, 1, id="x")
        with pytest.raises(RunConflictError, match="with another input"):
            await engine.start(doubling, 2, id="x")
        with pytest.raises(RunConflictError, match='of workflow "doubling", not "listening"'):
            await engine.start(listening, id="x")
        assert await run.result() == 2


async def test_a_name_takes_the_newest_version_and_an_object_its_own(url):
    ten, nine = version_of_report("10"), version_of_report("9")
    async with Engine(url, workflows=[ten, nine]) as engine:
        assert await engine.run("report") == "10"
        assert await engine.run(nine) == "9"


async def test_a_run_waits_for_a_worker_with_its_version(url):
    old, new = version_of_report("1"), version_of_report("2")
    async with Engine(url, workflows=[new]) as engine:
        run = await engine.start(old)
        assert await engine.run(new) == "2"
        assert await run.status() == "pending"
        engine.register(old)
        assert await run.result() == "1"


async def test_an_unknown_name_is_refused_with_a_suggestion(url):
    async with Engine(url, workflows=[doubling]) as engine:
        with pytest.raises(UnknownWorkflowError, match='Did you mean "doubling"'):
            await engine.start("doublin", 1)
        assert await engine.list_runs() == []


async def test_a_name_that_another_worker_serves_can_be_started(url):
    async with Engine(url, workflows=[doubling]), Engine(url, workflows=[listening]) as other:
        assert await other.run("doubling", 4) == 8


@pytest.mark.parametrize(
    ("target", "given", "options", "error"),
    [
        (doubling, "many", {}, InvalidInputError),
        (doubling, None, {}, InvalidInputError),
        (listening, 1, {}, InvalidInputError),
        (ordering, RawJson('{"item": '), {}, InvalidInputError),
        (ordering, RawJson('{"count": 1}'), {}, InvalidInputError),
        ("by name", object(), {}, SerializationError),
        (doubling, 1, {"id": ""}, InvalidOptionError),
        (doubling, 1, {"id": 42}, InvalidOptionError),
        (doubling, 1, {"id": "a\0b"}, InvalidOptionError),
        (doubling, 1, {"priority": 1.5}, InvalidOptionError),
        (doubling, 1, {"priority": 2**63}, InvalidOptionError),
        (doubling, 1, {"tags": "urgent"}, InvalidOptionError),
        (doubling, 1, {"tags": None}, InvalidOptionError),
        (doubling, 1, {"delay": "soon"}, InvalidDurationError),
        (doubling, 1, {"delay": -1}, InvalidDurationError),
    ],
)
async def test_a_bad_start_changes_nothing(target, given, options, error):
    async with Engine("memory://", work=False) as engine:
        with pytest.raises(error):
            await engine.start(target, given, **options)
        assert await engine.list_runs() == []


async def test_raw_json_is_read_as_the_input_type(url):
    async with Engine(url, workflows=[ordering]) as engine:
        assert await engine.run(ordering, RawJson('{"item": "tea"}'), id="x") == Order("tea", 2)
        assert await engine.run(ordering, Order("tea"), id="x") == Order("tea", 2)


async def test_a_client_runs_nothing_and_sees_what_a_worker_did(url):
    async with Engine(url, workflows=[doubling], work=False) as client:
        run = await client.start(doubling, 21)
        assert await client.resume_due_timers() == []
        assert await run.status() == "pending"
        async with Engine(url, workflows=[doubling]):
            assert await run.result() == 42


async def test_the_worker_checks_input_that_was_sent_by_name_alone(url):
    async with Engine(url, work=False) as client:
        good = await client.start("ordering", {"item": "tea"})
        bad = await client.start("ordering", {"count": "many"})
        assert (await client.get_run(good.id)).version is None
        async with Engine(url, workflows=[ordering]):
            assert await good.result() == {"item": "tea", "count": 2}
            with pytest.raises(InvalidInputError, match=r'"ordering" does not fit \w+: item: '):
                await bad.result()
        assert (await client.get_run(good.id)).version == "1"


async def test_input_sent_by_name_is_still_checked_after_a_drain_handed_the_run_back(url):
    building = asyncio.Event()

    @workflow
    class Counting:
        async def run(self, ctx, number: int):
            return number

    async def slow_factory(cls):
        building.set()
        await asyncio.Event().wait()

    async with Engine(url, work=False) as client:
        run = await client.start("Counting", "many")
        async with Engine(url) as leaving:
            leaving.register(Counting, factory=slow_factory)
            await building.wait()
        async with Engine(url, workflows=[Counting]):
            with pytest.raises(InvalidInputError):
                await run.result()


async def test_runs_are_taken_by_priority_and_then_by_age(url):
    order = []

    @workflow
    async def noting(ctx):
        await ctx.step(order.append, ctx.run_id)

    async with Engine(url, work=False) as client:
        for name, priority in [("low", -1), ("old", 0), ("high", 5), ("young", 0)]:
            await client.start(noting, id=name, priority=priority)
    async with Engine(url, workflows=[noting], max_runs=1) as engine:
        await engine.wait_for_run("low")
    assert order == ["high", "old", "young", "low"]


async def test_a_run_has_its_workflows_tags_and_its_own(url):
    async with Engine(url, work=False) as engine:
        run = await engine.start(ordering, Order("tea"), tags=["eu", "shop"], priority=3)
        info = await engine.get_run(run.id)
    assert (info.tags, info.priority) == (("shop", "eu"), 3)


async def test_a_delayed_run_begins_on_time_and_a_signal_does_not_hurry_it(timed_store, clock):
    async with Engine(timed_store, workflows=[listening]) as engine:
        run = await engine.start(listening, delay="1 day")
        await run.signal("go", "early")
        clock.now += DAY - 1
        assert await engine.resume_due_timers() == []
        assert [wait.kind for wait in (await engine.get_run(run.id)).waiting_for] == ["timer"]
        clock.now += 1
        await engine.resume_due_timers()
        assert await run.result() == "early"


async def test_namespaces_share_a_file_and_nothing_else(url):
    async with (
        Engine(url, workflows=[doubling], namespace="a") as a,
        Engine(url, namespace="b") as b,
    ):
        theirs = await b.start(doubling, 2, id="x")
        assert await a.run(doubling, 1, id="x") == 2
        await a.start(doubling, 1, id="only-a")
        assert await theirs.status() == "pending"
        assert [(run.id, run.served) for run in await b.list_runs()] == [("x", False)]
        with pytest.raises(RunNotFoundError):
            await b.signal("only-a", "go")


async def test_result_raises_the_workflows_own_exception(url):
    @workflow
    async def failing(ctx):
        raise TimeoutError("the supplier was slow")

    async with Engine(url, workflows=[failing]) as engine:
        run = await engine.start(failing)
        with pytest.raises(TimeoutError, match="the supplier was slow") as raised:
            await run.result(timeout=60)
        assert type(raised.value) is TimeoutError
        result = await engine.wait_for_run(run.id)
    assert (result.status, str(result.error)) == ("failed", "TimeoutError: the supplier was slow")


async def test_a_blocked_run_says_why_and_goes_on_when_mended_code_starts(url):
    @workflow(name="job")
    async def broken(ctx):
        return ctx.no_such_thing

    @workflow(name="job")
    async def mended(ctx):
        return "done"

    async with Engine(url, workflows=[broken]) as engine:
        with pytest.raises(RunBlockedError, match="no_such_thing"):
            await engine.run(broken, id="x")
        assert (await engine.wait_for_run("x", terminal=False)).status == "blocked"
    async with Engine(url, workflows=[mended]) as engine:
        assert await engine.run(mended, id="x") == "done"


async def test_a_wait_that_times_out_says_what_the_run_waits_for(url):
    async with Engine(url, workflows=[listening]) as engine:
        run = await engine.start(listening)
        assert (await engine.wait_for_run(run.id, terminal=False)).status == "suspended"
        with pytest.raises(WaitTimeoutError, match='waiting for the signal "go"'):
            await run.result(timeout="10ms")
        await run.signal("go", 1)
        assert await run.result() == 1
        assert await run.result(timeout=0) == 1


async def test_a_caller_who_gives_up_disturbs_no_other(url):
    async with Engine(url, workflows=[listening]) as engine:
        run = await engine.start(listening)
        impatient, patient = asyncio.create_task(run.result()), asyncio.create_task(run.result())
        await reaches(engine, run.id, "suspended")
        impatient.cancel()
        await run.signal("go", 1)
        assert await patient == 1


async def test_an_unknown_run_is_reported_and_not_waited_for(url):
    async with Engine(url) as engine:
        for ask in (engine.wait_for_run, engine.get_run, engine.get_history):
            with pytest.raises(RunNotFoundError, match='"nope" was not found'):
                await ask("nope")


async def test_a_caller_is_told_when_no_worker_serves_the_run(url, caplog):
    async with Engine(url, work=False, _runtime=Hurried()) as client:
        run = await client.start(doubling, 1)
        with pytest.raises(WaitTimeoutError, match=r'a worker that serves "doubling".*none is'):
            await run.result(timeout=0)
        waiting = asyncio.create_task(run.result())
        await until(lambda: 'a worker that serves "doubling"' in caplog.text, "a warning")
        async with Engine(url, workflows=[doubling]):
            assert await waiting == 2
            assert (await client.get_run(run.id)).served
        assert not (await client.get_run(run.id)).served


async def test_a_worker_for_named_runs_leaves_the_others_alone(url):
    async with Engine(url, workflows=[doubling], only_runs=["mine"]) as engine:
        other = await engine.start(doubling, 1, priority=9)
        assert await engine.run(doubling, 2, id="mine") == 4
        assert await other.status() == "pending"


async def test_a_worker_for_named_runs_takes_their_descendants_and_no_others(url):
    @workflow
    async def tree(ctx, depth: int) -> int:
        return 1 + (sum(await ctx.all(tree, [depth - 1] * 2)) if depth else 0)

    async with Engine(url, workflows=[tree], only_runs=["mine"]) as engine:
        other = await engine.start(tree, 1, priority=9)
        mine = await engine.start(tree, 3, id="mine")
        assert await mine.result(timeout=10) == 15
        assert await other.status() == "pending"


async def test_an_engine_with_other_options_keeps_the_rest_and_its_workflows(url):
    class Greeter:
        def __init__(self, greeting):
            self.greeting = greeting

        async def run(self, ctx):
            return await ctx.remote_step("shout", self.greeting)

    original = Engine(url, handlers={"shout": str.upper}, namespace="a")
    original.register(Greeter, version="2", factory=lambda cls: cls("hello"))
    async with original.with_options(namespace="b") as engine:
        assert await engine.run("Greeter") == "HELLO"
    assert engine.workflows == [("Greeter", "2")]
    assert (original.options["namespace"], engine.options["namespace"]) == ("a", "b")
