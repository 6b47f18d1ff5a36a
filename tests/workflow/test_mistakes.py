"""A mistake in the body pauses the run until it is mended. The same error from a step fails it."""

import asyncio
import concurrent.futures
import importlib
import json
import sys
from functools import partial

import pytest

from outlast import RunBlockedError, SerializationError, Status, WorkflowCodeError, current_step
from tests.support.waiting import until
from tests.workflow.helpers import (
    echo,
    fail,
    place,
    reason_for_blocking,
    resume,
    run,
    serving,
    start,
)

MISTAKES = {
    NameError: lambda: undefined,  # noqa: F821
    AttributeError: lambda: None.total,
    TypeError: lambda: json.dumps(object()),
    ModuleNotFoundError: lambda: importlib.import_module("no_such_module"),
}
each_mistake = pytest.mark.parametrize("kind", MISTAKES, ids=lambda kind: kind.__name__)


@each_mistake
async def test_a_mistake_in_the_body_blocks_and_the_mended_code_repeats_no_step(url, kind):
    calls = []

    def body_with(code):
        async def body(ctx):
            for name in ("first", "second"):
                await ctx.step(calls.append, name)
            code()
            return await ctx.wait_for_signal("go")

        return body

    async with serving(url, body_with(MISTAKES[kind])) as engine:
        with pytest.raises(RunBlockedError) as caught:
            await (await start(engine)).result()

    assert f"{place(MISTAKES[kind], 'lambda')}.\n  {kind.__name__}: " in str(caught.value)
    assert await resume(url, body_with(lambda: None), "done") == "done"
    assert calls == ["first", "second"]


@each_mistake
async def test_the_same_error_from_a_step_fails_the_run(kind):
    async def body(ctx):
        await ctx.step(MISTAKES[kind], name="buggy")

    with pytest.raises(kind):
        await run(body)


async def test_a_steps_type_error_fails_the_run_through_a_task_group_too():
    async def body(ctx):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.step(len, 5))

    with pytest.raises(ExceptionGroup) as caught:
        await run(body)
    assert caught.group_contains(TypeError)


async def test_any_other_error_from_the_body_fails_the_run():
    async def body(ctx):
        fail("out of stock")

    with pytest.raises(ValueError, match="out of stock"):
        await run(body)


@pytest.mark.parametrize(("failures", "attempts"), [(0, [1]), (1, [1, 2])], ids=["ends", "retries"])
async def test_a_step_in_flight_at_a_mistake_keeps_its_outcome(url, failures, attempts):
    started, blocked, calls = asyncio.Event(), asyncio.Event(), []

    async def slow():
        calls.append(current_step().attempt)
        started.set()
        await blocked.wait()
        return "charged" if len(calls) > failures else fail()

    def body_with(code):
        async def body(ctx):
            async with asyncio.TaskGroup() as group:
                charge = group.create_task(ctx.step(slow, attempts=2, backoff=0))
                await ctx.step(started.wait)
                code()
            await ctx.wait_for_signal("go")
            return charge.result()

        return body

    async with serving(url, body_with(MISTAKES[NameError])) as engine:
        with pytest.raises(RunBlockedError, match="NameError"):
            await (await start(engine)).result()
        blocked.set()

    assert await resume(url, body_with(lambda: None)) == "charged"
    assert calls == attempts


def two(first, second):
    return first, second


def only_a_future(_):
    return asyncio.wrap_future(concurrent.futures.Future())


REFUSED = {
    "socket": (lambda _: asyncio.open_unix_connection("nowhere"), "cannot use sockets"),
    "thread": (lambda _: asyncio.to_thread(print), "cannot use threads"),
    "thread's future": (only_a_future, "cannot use threads"),
    "subprocess": (lambda _: asyncio.create_subprocess_exec(sys.executable), "use subprocesses"),
    "stop": (lambda _: asyncio.get_running_loop().stop(), "the controls of its event loop"),
    "nameless lambda": (lambda ctx: ctx.step(lambda: 1), 'name="..."'),
    "too few": (lambda ctx: ctx.step(two, 1), "missing a required argument: 'second'"),
    "too many": (lambda ctx: ctx.step(two, 1, 2, 3), "too many positional arguments"),
    "keyword": (lambda ctx: ctx.step(partial(two, third=3), 1, 2), "unexpected keyword"),
    "bare keyword": (lambda ctx: ctx.step(two, 1, second=2), "'second'. Give a function its own"),
    "transaction's undo": (lambda ctx: ctx.transaction(two, 1, undo=print), "has no attempts"),
    "called": (lambda ctx: ctx.step(asyncio.sleep(1)), "not ctx.step(fn(arg))"),
    "current_step": (lambda _: current_step(), "outside a step"),
    "wait on gather": (
        lambda ctx: asyncio.wait([asyncio.gather(ctx.step(echo, n)) for n in (1, 2)]),
        "differs from one process to the next",
    ),
    "as_completed on a set": (
        lambda ctx: next(iter(asyncio.as_completed({ctx.step(echo, n) for n in (1, 2)}))),
        "Pass it a list",
    ),
    "as_completed on an iterator": (
        lambda ctx: next(iter(asyncio.as_completed(map(ctx.sleep, (1, 2))))),
        "Pass it a list",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
async def test_what_cannot_be_made_durable_blocks_and_says_why(name):
    attempt, explanation = REFUSED[name]

    async def body(ctx):
        await attempt(ctx)

    assert explanation in await reason_for_blocking(body)


async def test_a_body_that_nothing_can_wake_blocks_at_the_line_where_it_waits():
    async def body(ctx):
        await ctx.step(echo, 1)
        await asyncio.Queue().get()

    reason = await reason_for_blocking(body)
    assert f"{place(body, 'Queue')}.\n  It waits for ever" in reason


async def test_a_body_that_never_comes_to_rest_blocks(monkeypatch):
    monkeypatch.setattr("outlast._workflow.loop.MAX_CALLBACKS_PER_TURN", 1000)

    async def body(ctx):
        while True:
            await asyncio.sleep(0)

    assert "without coming to rest" in await reason_for_blocking(body)


async def test_a_body_that_replaces_each_cancelled_task_blocks_instead_of_hanging_the_worker():
    async def body(ctx):
        def supervise(_=None):
            asyncio.create_task(asyncio.Event().wait()).add_done_callback(supervise)

        supervise()

    assert "starts a new task whenever one is cancelled" in await reason_for_blocking(body)


async def test_a_callback_that_raises_cancelled_error_blocks_instead_of_escaping():
    async def body(ctx):
        nap = asyncio.create_task(ctx.sleep("1h"))
        nap.add_done_callback(lambda task: task.result())
        await ctx.step(echo, 1)

    assert "CancelledError" in await reason_for_blocking(body)


async def test_a_step_that_wakes_the_body_through_a_shared_event_blocks():
    async def announce(event):
        event.set()

    async def body(ctx):
        event = asyncio.Event()
        await asyncio.gather(event.wait(), ctx.step(announce, event))

    assert "Code outside the body woke" in await reason_for_blocking(body)


async def test_a_lock_that_two_runs_share_blocks_the_second_instead_of_failing_it():
    shared = asyncio.Semaphore(0)

    async def body(ctx):
        await asyncio.wait_for(shared.acquire(), 3600)

    async with serving("memory://", body) as engine:
        await start(engine)
        await engine.wait_for_run("r", terminal=False)
        with pytest.raises(RunBlockedError, match="Make locks, events and queues inside the body"):
            await engine.run("shop")


@pytest.mark.parametrize(
    "misuse",
    [
        lambda ctx: ctx.step(echo, 1),
        lambda ctx: ctx.sleep(1),
        lambda ctx: ctx.wait_for_signal("go"),
        lambda ctx: ctx.uuid(),
        lambda ctx: ctx.random.random(),
        lambda ctx: ctx.random.randint(1, 6),
        lambda ctx: ctx.patched("p"),
    ],
    ids=["step", "sleep", "wait_for_signal", "uuid", "random", "randint", "patched"],
)
async def test_a_step_that_is_passed_ctx_cannot_use_it(misuse):
    async def nested(ctx):
        return repr(misuse(ctx))

    async def body(ctx):
        await ctx.step(nested, ctx)

    with pytest.raises(WorkflowCodeError, match="Only the body may use ctx"):
        await run(body)


async def test_a_forgotten_await_is_logged_with_its_line(caplog):
    async def body(ctx):
        ctx.step(echo, 1)

    await run(body)
    line = place(body, "ctx.step").strip("()")
    assert caplog.messages == [f'Run "r" never awaited ctx.step(echo) at {line}.']


@pytest.mark.parametrize("wrap", [lambda call: call, lambda call: {"total": call}])
async def test_returning_a_step_without_awaiting_it_names_the_await(wrap):
    async def body(ctx):
        return wrap(ctx.step(echo, 1))

    with pytest.raises(SerializationError, match="Put `await` before"):
        await run(body)


async def test_a_class_that_cannot_be_built_blocks():
    class Shop:
        def __init__(self, client):
            self.client = client

        async def run(self, ctx):
            pass

    async with serving("memory://", Shop) as engine:
        handle = await start(engine)

        async def is_blocked():
            return await handle.status() is Status.BLOCKED

        await until(is_blocked)
        assert "client" in (await engine.get_run("r")).blocked_reason
