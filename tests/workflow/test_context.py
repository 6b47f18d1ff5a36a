"""The clock, chance, logging, sleeping and signals, as a body sees them."""

import asyncio
import contextvars
import logging
from datetime import UTC, datetime, timedelta

import pytest

from outlast import (
    Engine,
    InvalidDurationError,
    InvalidOptionError,
    RunBlockedError,
    Signal,
    workflow,
)
from tests.workflow.helpers import echo, park, resume, run, serving, start, suspended


async def test_now_random_and_uuid_are_the_same_on_replay_and_differ_between_runs(url):
    seen = []

    async def body(ctx):
        await ctx.step(echo, 1)
        seen.append(
            (
                ctx.now(),
                ctx.random.random(),
                ctx.random.sample(range(99), 9),
                ctx.uuid(),
                ctx.uuid(),
            )
        )
        if ctx.run_id == "r" and len(seen) < 3:
            await ctx.wait_for_signal("go")

    await park(url, body)
    await resume(url, body)
    await run(body)

    first, replayed, other = seen
    assert first == replayed
    assert all(mine != theirs for mine, theirs in zip(first, other, strict=True))
    assert first[3] != first[4]
    assert first[3].version == 4


async def test_now_is_aware_and_moves_only_between_turns():
    async def body(ctx):
        first = ctx.now()
        await asyncio.sleep(0)
        assert ctx.now() == first
        assert asyncio.get_running_loop().time() == pytest.approx(first.timestamp(), abs=1e-5)
        return first

    slack = timedelta(seconds=1)
    assert datetime.now(UTC) - slack <= await run(body) <= datetime.now(UTC) + slack


@pytest.mark.parametrize(
    "nap",
    [
        lambda ctx: ctx.sleep("30ms"),
        lambda ctx: ctx.sleep(0.03),
        lambda ctx: ctx.sleep(timedelta(milliseconds=30)),
        lambda ctx: ctx.sleep_until(ctx.now() + timedelta(milliseconds=30)),
        lambda ctx: asyncio.sleep(0.03),
    ],
    ids=["text", "seconds", "timedelta", "sleep_until", "asyncio.sleep"],
)
async def test_a_sleep_never_ends_early(nap):
    async def body(ctx):
        before = ctx.now()
        await nap(ctx)
        return ctx.now() - before

    assert await run(body) >= timedelta(microseconds=29_999)


async def test_a_long_sleep_suspends_the_run_until_its_deadline():
    when = datetime(2999, 1, 1, tzinfo=UTC)

    async def body(ctx):
        await asyncio.gather(ctx.sleep_until(when), asyncio.sleep(float("inf")))

    async with serving("memory://", body) as engine:
        await start(engine)
        await suspended(engine)
        waits = (await engine.get_run("r")).waiting_for
    assert [wait.until for wait in waits] == [when, datetime(9999, 1, 1, tzinfo=UTC)]


async def test_sleeping_until_the_past_ends_at_once():
    async def body(ctx):
        await ctx.sleep_until(datetime.min.replace(tzinfo=UTC))
        return "awake"

    assert await run(body) == "awake"


@pytest.mark.parametrize(
    ("call", "error", "explanation"),
    [
        (lambda ctx: ctx.sleep("soon"), InvalidDurationError, "ctx.sleep"),
        (lambda ctx: ctx.sleep(-1), InvalidDurationError, "ctx.sleep"),
        (lambda ctx: ctx.sleep_until(datetime(2030, 1, 1)), InvalidOptionError, "time zone"),
        (lambda ctx: ctx.step(echo, 1, attempts=0), InvalidOptionError, "total number of tries"),
        (lambda ctx: ctx.step(echo, 1, retry_on="all"), InvalidOptionError, "exception class"),
        (lambda ctx: ctx.step(echo, 1, name=""), InvalidOptionError, "step name"),
        (lambda ctx: ctx.wait_for_signal("go", timeout="x"), InvalidDurationError, '"go"'),
    ],
)
async def test_a_malformed_option_is_named(call, error, explanation):
    async def body(ctx):
        await call(ctx)

    with pytest.raises(error, match=explanation):
        await run(body)


async def test_each_line_is_logged_once_with_the_run_that_it_belongs_to(url, caplog):
    async def body(ctx):
        ctx.log.info("before %s", "waiting", extra={"mine": 1})
        await ctx.wait_for_signal("go")
        ctx.log.info("after")

    caplog.set_level(logging.INFO, "outlast.workflow")
    await park(url, body)
    await resume(url, body)

    assert caplog.messages == ["before waiting", "after"]
    record = caplog.records[0]
    assert (record.run_id, record.workflow, record.mine) == ("r", "shop", 1)
    assert record.filename == "test_context.py"


async def test_a_step_that_runs_again_after_a_restart_can_log_through_ctx(url, caplog):
    started = asyncio.Event()

    async def body(ctx):
        async def upload():
            ctx.log.warning("uploading")
            if not started.is_set():
                started.set()
                await asyncio.Future()

        await ctx.step(upload)
        await ctx.wait_for_signal("go")

    async with serving(url, body, drain_timeout=0) as engine:
        await start(engine)
        await started.wait()
    await park(url, body)
    assert caplog.messages.count("uploading") == 2


async def test_the_body_sees_no_context_variable_of_whoever_runs_it():
    user = contextvars.ContextVar("user", default="nobody")
    user.set("the caller")

    async def body(ctx):
        return user.get()

    assert await run(body) == "nobody"


async def test_a_rejected_signal_stays_rejected_when_the_type_is_widened(url):
    def body_with(payload_type):
        async def body(ctx):
            amount = await ctx.wait_for_signal(Signal("paid", payload_type))
            await ctx.wait_for_signal("go")
            return amount

        return body

    async with Engine(url, work=False) as client:
        handle = await start(client)
        for payload in ("ten", 10):
            await handle.signal("paid", payload)
    await park(url, body_with(int))
    assert await resume(url, body_with(int | str)) == 10


async def test_a_wait_that_timed_out_or_was_cancelled_takes_no_signal(url):
    async def body(ctx):
        with pytest.raises(TimeoutError):
            await ctx.wait_for_signal("news", timeout=0)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.wait_for_signal("news"), 0.001)
        await ctx.wait_for_signal("go")
        return await asyncio.gather(*(ctx.wait_for_signal("news") for _ in range(2)))

    await park(url, body)
    async with Engine(url, work=False) as client:
        for payload in ("first", "second"):
            await client.signal("r", "news", payload)
    assert await resume(url, body) == ["first", "second"]


async def test_a_callable_whose_name_is_not_text_is_named_for_its_class(url):
    class Proxy:
        __name__ = object()

        def __call__(self):
            return 1

    @workflow
    async def proxied(ctx):
        return await ctx.step(Proxy())

    async with Engine(url, workflows=[proxied]) as engine:
        run = await engine.start(proxied)
        assert await run.result(timeout=10) == 1
        assert [step.name for step in (await engine.get_history(run.id)).steps()] == ["Proxy"]


async def test_a_class_that_needs_a_factory_says_so(url):
    @workflow
    class Needy:
        def __init__(self, bank): ...

        async def run(self, ctx): ...

    async with Engine(url, workflows=[Needy]) as engine:
        with pytest.raises(RunBlockedError, match=r"'bank'.*register\(Needy, factory="):
            await engine.run(Needy)
