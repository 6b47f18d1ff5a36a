"""A run leaves memory without doing anything, saying anything or leaving anything behind."""

import asyncio
import contextlib
import gc
import logging
import sys
import weakref

import pytest

from tests.support.waiting import until
from tests.workflow.helpers import echo, run, serving, start, suspended

effects = []


def clean_up():
    effects.append("clean_up")


async def plain(ctx, wait):
    try:
        await wait()
    finally:
        ctx.log.warning("cleaning up")
        await ctx.step(clean_up)


async def sleeping_in_finally(ctx, wait):
    try:
        await plain(ctx, wait)
    finally:
        await asyncio.sleep(0.001)


async def swallowing(ctx, wait):
    while True:
        with contextlib.suppress(BaseException):
            await wait()
            break
    await plain(ctx, lambda: asyncio.sleep(0))


async def swallowing_in_a_task(ctx, wait):
    await asyncio.create_task(swallowing(ctx, wait))


async def swallowing_in_a_group(ctx, wait):
    async with asyncio.TaskGroup() as group:
        group.create_task(swallowing(ctx, wait))


async def nested_groups(ctx, wait, depth=3):
    async with asyncio.TaskGroup() as group:
        nap = group.create_task(asyncio.sleep(3600))
        await group.create_task(nested_groups(ctx, wait, depth - 1) if depth else plain(ctx, wait))
        nap.cancel()


async def gathering_exceptions(ctx, wait):
    results = await asyncio.gather(plain(ctx, wait), ctx.step(echo, 1), return_exceptions=True)
    await ctx.step(echo, repr(results))


async def under_timeouts(ctx, wait):
    async with asyncio.timeout(3600):
        await asyncio.wait_for(asyncio.shield(plain(ctx, wait)), 3600)


async def completing(ctx, wait):
    for each in asyncio.as_completed([plain(ctx, wait), ctx.step(echo, 1)], timeout=3600):
        await each


async def inside_a_generator(ctx, wait):
    async def items():
        yield await plain(ctx, wait)

    async for _ in items():
        pass


async def beside_a_generator(ctx, wait):
    async def items():
        try:
            yield
        finally:
            ctx.log.warning("cleaning up")
            await ctx.step(clean_up)

    async for _ in items():
        await wait()


async def holding_locks(ctx, wait):
    lock = asyncio.Lock()

    async def locked(work):
        async with lock:
            await work()

    await asyncio.gather(locked(lambda: plain(ctx, wait)), locked(lambda: ctx.step(echo, 1)))


async def with_work_for_later(ctx, wait):
    later = [plain(ctx, lambda: asyncio.sleep(0)), ctx.step(echo, 1)]
    await wait()
    for each in later:
        await each


SHAPES = [
    plain,
    sleeping_in_finally,
    swallowing,
    swallowing_in_a_task,
    swallowing_in_a_group,
    nested_groups,
    gathering_exceptions,
    under_timeouts,
    completing,
    inside_a_generator,
    beside_a_generator,
    holding_locks,
    with_work_for_later,
]


class Local:
    pass


async def until_freed(remains):
    """A step's thread lets go of its work a moment after it has reported."""

    def freed():
        gc.collect()
        return not remains

    await until(freed, "the run to be freed")


@pytest.fixture
def noise(monkeypatch, caplog):
    """All that Python, asyncio or the engine complains of."""
    unraisable = []
    monkeypatch.setattr(sys, "unraisablehook", lambda it: unraisable.append(repr(it.exc_value)))
    caplog.set_level(logging.WARNING)
    effects.clear()
    return lambda: [*unraisable, *caplog.messages]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.usefixtures("small_heap")
async def test_dropping_a_run_inside_try_finally_runs_and_records_nothing_for_any_run(shape, noise):
    remains = weakref.WeakSet()

    async def body(ctx):
        remains.update([local := Local(), ctx, asyncio.current_task(), asyncio.get_running_loop()])
        await shape(ctx, lambda: ctx.wait_for_signal("go"))
        return type(local).__name__

    async def collector(ctx):
        gc.collect()

    async with serving("memory://", body, workflows=[collector]) as engine:
        handle = await start(engine)
        await suspended(engine)
        before = (await engine.get_history("r")).to_json()

        await engine.run(collector, id="collector")

        assert [item.kind for item in (await engine.get_history("collector")).timeline()] == [
            "started",
            "end",
        ]
        await until_freed(remains)
        assert (await engine.get_history("r")).to_json() == before
        assert (effects, noise()) == ([], [])

        await handle.signal("go")
        assert await handle.result() == "Local"
        await until_freed(remains)
        assert (effects, noise()) == (["clean_up"], ["cleaning up"])


async def test_except_exception_around_a_long_wait_does_not_run():
    handled = []

    async def waiting(ctx):
        try:
            await ctx.sleep("30 days")
        except (Exception, asyncio.CancelledError) as error:
            handled.append(error)

    async def body(ctx):
        async with asyncio.TaskGroup() as group:
            for _ in range(3):
                group.create_task(waiting(ctx))

    async with serving("memory://", body) as engine:
        await start(engine)
        await suspended(engine)
    assert handled == []


async def test_a_finished_run_keeps_no_argument_or_function_of_its_steps():
    remains = weakref.WeakSet()

    async def body(ctx):
        def local_step(argument):
            raise TypeError

        remains.update([argument := Local(), local_step])
        await ctx.step(local_step, argument)

    async with serving("memory://", body) as engine:
        await start(engine)
        assert (await engine.wait_for_run("r")).error.type == "TypeError"
        await until_freed(remains)


async def test_a_task_that_is_left_behind_is_cancelled_and_may_clean_up(noise):
    async def body(ctx):
        _ = asyncio.create_task(plain(ctx, lambda: ctx.sleep("1h")))  # noqa: RUF006
        return await ctx.step(echo, "done")

    assert await run(body) == "done"
    assert effects == ["clean_up"]


async def test_a_generator_that_is_left_open_cleans_up_before_the_run_ends(noise):
    async def items(ctx):
        try:
            yield 1
        finally:
            await ctx.step(clean_up)

    async def body(ctx):
        return await anext(items(ctx))

    assert await run(body) == 1
    assert effects == ["clean_up"]
