"""A class workflow brings every option along, however it is registered and reached."""

import asyncio
import inspect

import pytest

from outlast import Engine, Every, FailedRun, OutlastError, workflow
from outlast.testing import create_test_engine
from tests.support.waiting import until

REGISTRATIONS = {
    "as it is": {},
    "under another name": {"name": "other"},
    "under another version": {"version": "7"},
    "with a factory": {"factory": lambda cls: cls("built")},
    "with all three": {"name": "other", "version": "7", "factory": lambda cls: cls("built")},
}


def job_with(body=None, **options):
    @workflow(name="job", version="3", **options)
    class Job:
        def __init__(self, origin="plain"):
            self.origin = origin

        async def run(self, ctx, input):
            if body is not None:
                await body(ctx)
            return self.origin

    return Job


@workflow
async def failing(ctx):
    raise KeyError("boom")


@pytest.fixture(params=REGISTRATIONS.values(), ids=REGISTRATIONS)
def registration(request):
    return request.param


@pytest.fixture(params=["started", "started by name", "a child", "a route"])
def launch(request, registration, outlast_engine):
    """Gives a function that starts one run of a class, and one that lists that class's runs."""
    engine, name = outlast_engine.engine, registration.get("name", "job")

    def prepare(cls):
        @workflow
        async def parent(ctx):
            return await ctx.child(cls, None)

        routed = workflow(name="routed", on_error={KeyError: cls})(failing.__wrapped__)
        first = {"started": cls, "started by name": name, "a child": parent, "a route": routed}
        if request.param == "a route":
            engine.register(routed)  # which brings the class in as it was defined
        engine.register(cls, **registration)

        async def runs():
            listed = await engine.list_runs(workflow=name)
            return [await engine.get_run(run.id) for run in reversed(listed)]

        return lambda: engine.start(first[request.param]), runs

    return prepare


def test_this_file_covers_every_option():
    assert set(inspect.signature(workflow).parameters) - {"target"} == {
        *("name", "version", "tags", "timeout", "singleton", "concurrency", "on_error", "on"),
        "schedule",
    }


async def test_name_version_tags_and_factory(outlast_engine, launch, registration):
    start, runs = launch(job_with(tags=["a", "b"]))
    await start()
    await outlast_engine.settle()
    [run] = await runs()
    assert (run.version, run.tags) == (registration.get("version", "3"), ("a", "b"))
    assert run.output == ("built" if "factory" in registration else "plain")


async def test_timeout(outlast_engine, launch):
    start, runs = launch(job_with(lambda ctx: ctx.sleep("2h"), timeout="1h"))
    await start()
    await outlast_engine.tick("1h")
    assert [run.error.type for run in await runs()] == ["RunTimeoutError"]


async def test_singleton(outlast_engine, launch):
    start, runs = launch(job_with(lambda ctx: ctx.sleep("1h"), singleton=lambda _: "key"))
    await start()
    await start()
    await outlast_engine.tick("1h")
    assert [run.status for run in await runs()] == ["completed", "suspended"]


async def test_concurrency(outlast_engine, launch):
    gate = asyncio.Event()

    async def hold():
        await gate.wait()

    async def one_waits():
        return [w.kind for run in await runs() for w in run.waiting_for].count("concurrency") == 1

    start, runs = launch(job_with(lambda ctx: ctx.step(hold), concurrency=1))
    await start()
    await start()
    await until(one_waits)
    gate.set()
    await outlast_engine.settle()
    assert [run.status for run in await runs()] == ["completed"] * 2


async def test_on_error(outlast_engine, launch):
    @workflow
    class Rescue:
        async def run(self, ctx, failed: FailedRun):
            return failed.error.type

    start, runs = launch(job_with(failing, on_error={KeyError: Rescue}))
    await start()
    await outlast_engine.settle()
    assert [run.output for run in await runs()] == ["KeyError"]


@pytest.mark.parametrize(
    "option", [{"on": "news"}, {"schedule": Every("1h")}], ids=["on", "schedule"]
)
async def test_what_starts_it(outlast_engine, registration, option):
    t = outlast_engine
    t.engine.register(job_with(tags=["a"], **option), **registration)
    await t.publish("news")
    await t.tick("1h")
    [listed] = await t.engine.list_runs()
    run = await t.engine.get_run(listed.id)
    assert (run.workflow, run.tags) == (registration.get("name", "job"), ("a",))
    assert run.version == registration.get("version", "3")
    assert run.output == ("built" if "factory" in registration else "plain")


async def test_a_class_that_the_test_engine_registers_by_itself_has_its_options():
    job = job_with(lambda ctx: ctx.sleep("2h"), timeout="1h", tags=["a"])

    @workflow
    async def parent(ctx):
        await ctx.child(job, None, id="child")

    async with create_test_engine() as t:
        await t.run(parent)
        await t.tick("1h")
        run = await t.engine.get_run("child")
        assert (run.error.type, run.tags) == ("RunTimeoutError", ("a",))


async def test_a_copy_of_an_engine_builds_a_renamed_route_with_its_factory():
    job = job_with()
    routed = workflow(name="routed", on_error={KeyError: job})(failing.__wrapped__)
    engine = Engine("memory://", workflows=[routed])
    engine.register(job, **REGISTRATIONS["with all three"])
    async with engine.with_options(max_runs=5) as copy:
        assert await copy.run(routed) == "built"


async def key_of(order): ...


@pytest.mark.parametrize(
    ("option", "reason"),
    [
        ({"timeout": 0}, 'timeout of workflow "job" is zero'),
        ({"timeout": "soon"}, 'Invalid timeout of workflow "job"'),
        ({"timeout": -1}, "it is negative"),
        ({"singleton": "customer"}, "plain function from the input to a key"),
        ({"singleton": True}, "plain function"),
        ({"singleton": lambda: 1}, "plain function"),
        ({"singleton": key_of}, "plain function"),
        ({"concurrency": 0}, 'concurrency of workflow "job" is 0'),
        ({"concurrency": True}, "whole number"),
        ({"concurrency": "5"}, "whole number"),
        ({"on_error": failing}, "Map exception classes to workflows"),
        ({"on_error": {"KeyError": failing}}, "Map exception classes"),
        ({"on_error": {KeyboardInterrupt: failing}}, "Map exception classes"),
        ({"on_error": {KeyError: print}}, "print cannot be a workflow"),
        ({"on_error": {KeyError: "failing"}}, "cannot be a workflow"),
        ({"on": ""}, 'on= of workflow "job": it is empty'),
        ({"on": ["a", "b"]}, "must be a str, not list"),
        ({"schedule": "0 9 * * *"}, "Give Cron"),
        ({"tags": 5}, "tags"),
    ],
)
def test_a_bad_option_is_refused_when_the_workflow_is_defined(option, reason):
    with pytest.raises(OutlastError, match=reason):
        job_with(**option)
