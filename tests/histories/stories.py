"""Runs that between them record every kind of entry that children, sagas and repair need.

The committed histories were recorded from these, so add new ones and leave the old as they are.
"""

import asyncio

from outlast import FailedRun, workflow
from outlast.testing import fail_once

STORIES = {}  # for each workflow: what a test engine does, to give the id of the run to record


def story(script, **options):
    def register(body):
        STORIES[defined := workflow(**options)(body)] = script
        return defined

    return register


def act(what: object) -> object:
    return what


def unact(what: object) -> None: ...


def ship() -> str:
    raise ValueError("no van")


def report(course: str) -> str:
    return course


@workflow
async def nap(ctx, seconds: int) -> int:
    await ctx.sleep(abs(seconds))
    if seconds < 0:
        raise ValueError(seconds)
    return seconds


@workflow
async def listen(ctx) -> str:
    return await ctx.wait_for_signal("go", str)


@workflow
async def apologise(ctx, failed: FailedRun[None]) -> str:
    return failed.error.type


async def to_its_end(t, body):
    await t.run(body, id="r")
    return (await t.finish("r")).run_id


@story(to_its_end)
async def children_and_fans(ctx):
    handle = await ctx.start_child(listen)
    await handle.signal("go", "heard")
    course = [await handle.result(), await ctx.child(nap, 1, id="given")]
    course += await ctx.all(nap, [3, 1, 2], concurrency=2)
    course += [each.status for each in await ctx.all_settled(nap, [2, -1])]
    try:
        await ctx.all(nap, [9, -1, 9])
    except ValueError as error:
        course.append(error)
    await ctx.step(report, " ".join(map(str, course)))


async def cancelled(t, body):
    await t.run(body, id="r")
    return (await t.cancel("r")).run_id


@story(cancelled)
async def cancel_with_undo(ctx):
    await ctx.step(act, "reserve", undo=unact)
    await ctx.step(act, "charge", undo=unact)
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.child(listen))
            group.create_task(ctx.remote_step("unserved"))
    finally:
        await ctx.step(report, "leaving")


@story(to_its_end, timeout="1m", on_error={TimeoutError: apologise})
async def timeout_with_route(ctx) -> str:
    await ctx.step(act, "charge", undo=unact)
    return await ctx.child(listen)


async def retried(t, body):
    t.stub(ship, fail_once("shipped"))
    await t.run(body, id="r")
    await t.signal("r", "go", "approved")
    return (await t.retry("r")).run_id


@story(retried)
async def retry_after_undo(ctx):
    course = [await ctx.step(act, "charge", undo=unact), await ctx.step(act, "email")]
    course += [await ctx.wait_for_signal("go"), await ctx.step(ship)]
    await ctx.step(report, " ".join(course))


async def forked(t, body):
    await t.run(body, id="source")
    return (await t.fork("source", from_step="report", new_id="r")).run_id


@story(forked)
async def fork_from_a_step(ctx):
    before = await ctx.step(act, f"{ctx.run_id} {ctx.uuid()}")
    await ctx.step(report, f"{before} {ctx.run_id} {ctx.uuid()}")


async def continued(t, body):
    await t.run(body, 1, id="r", signals={"go": "unread"})
    return "r"


@story(continued)
async def continuing_and_talking(ctx, round: int):
    if round == 1:
        await ctx.step(act, "first round")
        ctx.continue_as_new(2)
    await ctx.publish("news", "event")
    course = [await ctx.wait_for_signal("go"), await ctx.wait_for_event("news")]
    course.append(await ctx.transaction(lambda connection: "row", name="insert"))
    await ctx.step(report, " ".join(course))
