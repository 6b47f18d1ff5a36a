"""Running steps: attempts, pauses, time limits, and steps that misbehave."""

import asyncio
import contextlib
import contextvars
import sys
import threading

import pytest

from outlast import (
    Backoff,
    Engine,
    FatalError,
    RunBlockedError,
    SerializationError,
    WorkflowCodeError,
    current_step,
    workflow,
)
from tests.support.engines import DAY, doubling, reaches, steps_of
from tests.support.faulty_store import pages_in
from tests.support.waiting import PATIENCE_S, until


def one_step(function, **options):
    @workflow
    async def job(ctx):
        return await ctx.step(function, name="work", **options)

    return job


async def run_step(function, **options):
    job = one_step(function, **options)
    async with Engine("memory://", workflows=[job]) as engine:
        return await engine.run(job)


class Failing:
    """A step that raises each of the errors in turn, and then gives its attempt's number."""

    def __init__(self, *errors):
        self.errors, self.calls = errors, 0

    def __call__(self):
        self.calls += 1
        if self.calls <= len(self.errors):
            raise self.errors[self.calls - 1]
        return current_step().attempt


def as_async(function):
    async def step():
        return function()

    return step


both_kinds = pytest.mark.parametrize("kind", [lambda f: f, as_async], ids=["sync", "async"])


async def test_async_steps_run_on_the_loop_and_sync_steps_off_it():
    assert await run_step(as_async(threading.get_ident)) == threading.get_ident()
    assert await run_step(threading.get_ident) != threading.get_ident()


async def test_an_awaitable_that_a_sync_step_returns_is_awaited():
    assert await run_step(lambda: asyncio.sleep(0, "awaited")) == "awaited"


@both_kinds
async def test_a_step_is_tried_until_it_succeeds(kind):
    assert await run_step(kind(Failing(OSError(), OSError())), attempts=3, backoff=0) == 3


@both_kinds
async def test_the_last_error_reaches_the_body_as_itself(kind):
    step = Failing(OSError("first"), KeyError("last"))
    with pytest.raises(KeyError, match="last"):
        await run_step(kind(step), attempts=2, backoff=0)
    assert step.calls == 2


@pytest.mark.parametrize(
    "retry_on", [OSError, (OSError, EOFError), lambda error: "again" in str(error)]
)
async def test_retry_on_chooses_which_errors_are_retried(retry_on):
    step = Failing(ConnectionError("again"), ValueError("final"))
    with pytest.raises(ValueError, match="final"):
        await run_step(step, attempts=5, backoff=0, retry_on=retry_on)
    assert step.calls == 2


async def test_a_retry_on_that_fails_is_logged_and_the_steps_error_stands(caplog):
    with pytest.raises(OSError, match="own"):
        await run_step(Failing(OSError("own")), attempts=2, retry_on=lambda error: error.code)
    assert 'retry_on of step "work" failed' in caplog.text


async def test_a_fatal_error_is_never_retried():
    with pytest.raises(FatalError, match="stolen"):
        await run_step(Failing(FatalError("stolen")), attempts=5, backoff=0, retry_on=FatalError)


async def test_a_result_that_cannot_be_stored_fails_the_step_without_a_retry():
    calls = []
    with pytest.raises(SerializationError, match='step "work"'):
        await run_step(lambda: calls.append(1) or object(), attempts=3, backoff=0)
    assert calls == [1]


async def test_pauses_grow_and_outlast_a_restart(timed_store, clock):
    step = Failing(OSError(), OSError())
    job = one_step(step, attempts=3, backoff=Backoff("1 day", 2, "9 days", jitter=0))

    async def pause_after(calls):
        await until(lambda: step.calls == calls)
        (wait,) = (await reaches(engine, "x", "suspended")).waiting_for
        return wait.kind, wait.until.timestamp() - clock.now

    async with Engine(timed_store, workflows=[job]) as engine:
        await engine.start(job, id="x")
        assert await pause_after(1) == ("retry", DAY)
    clock.now += DAY - 1
    async with Engine(timed_store, workflows=[job]) as engine:
        assert await engine.resume_due_timers() == []
        assert await pause_after(1) == ("retry", 1)
        clock.now += 1
        assert await engine.resume_due_timers() == ["x"]
        assert await pause_after(2) == ("retry", 2 * DAY)
        clock.now += 2 * DAY
        await engine.resume_due_timers()
        assert await engine.run(job, id="x") == 3


async def test_a_timer_fires_on_a_clock_that_stands_a_hair_before_it(timed_store, clock):
    @workflow
    async def napping(ctx):
        await ctx.sleep(0.5)

    clock.now = 1000.0
    async with Engine(timed_store, workflows=[napping]) as engine:
        run = await engine.start(napping)
        await reaches(engine, run.id, "suspended")
        clock.now += 0.5 - 1e-9  # as sums of floats come out
        await engine.resume_due_timers()
        await reaches(engine, run.id, "completed")


async def test_an_async_step_that_times_out_is_cancelled_and_tried_again():
    cancelled = []

    async def hang():
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(current_step().attempt)

    with pytest.raises(TimeoutError, match='Step "work" timed out after 10ms'):
        await run_step(hang, timeout="10ms", attempts=2, backoff=0)
    assert cancelled == [1, 2]


async def test_a_timed_out_thread_never_overlaps_its_retry(url):
    story, finish = [], threading.Event()

    def slow():
        story.append(f"begin {current_step().attempt}")
        finish.wait(PATIENCE_S)
        story.append(f"end {current_step().attempt}")

    job = one_step(slow, timeout="20ms", attempts=2, backoff=0)
    async with Engine(url, workflows=[job, doubling]) as engine:
        run = await engine.start(job)

        async def timed_out():
            return await steps_of(engine, run.id) == [("work", "retrying")]

        await until(timed_out)
        await engine.resume_due_timers()
        await engine.run(doubling, 1)
        finish.set()
        await engine.wait_for_run(run.id)
    assert story == ["begin 1", "end 1", "begin 2", "end 2"]


async def test_a_run_does_not_end_before_its_timed_out_thread(url):
    finish = threading.Event()
    job = one_step(lambda: finish.wait(PATIENCE_S), timeout="10ms")
    async with Engine(url, workflows=[job]) as engine:
        run = await engine.start(job)

        async def timed_out():
            return await steps_of(engine, run.id) == [("work", "failed")]

        await until(timed_out)
        assert await run.status() == "running"
        finish.set()
        with pytest.raises(TimeoutError, match="timed out"):
            await run.result()


async def test_the_wait_for_a_free_thread_does_not_count_against_a_timeout(url):
    finish = threading.Event()

    @workflow
    async def job(ctx):
        hog = asyncio.create_task(ctx.step(finish.wait, PATIENCE_S))
        queued = asyncio.create_task(ctx.step(finish.wait, 0, timeout=0.5))
        await ctx.sleep(0.6)
        await ctx.step(as_async(finish.set))
        return await hog, await queued

    async with Engine(url, workflows=[job], max_threads=1) as engine:
        assert await engine.run(job) == (True, True)


@both_kinds
async def test_a_step_knows_itself_and_keeps_its_key_across_attempts(kind):
    seen = []

    def look():
        seen.append(current_step())
        assert current_step().attempt == 2

    @workflow
    async def job(ctx):
        for _ in range(2):
            await ctx.step(kind(look), name="look", attempts=2, backoff=0)

    for _ in range(2):  # the same id in two databases
        async with Engine("memory://", workflows=[job]) as engine:
            await engine.run(job, id="x")
    assert [(s.run_id, s.name, s.attempt) for s in seen] == [("x", "look", 1), ("x", "look", 2)] * 4
    keys = [step.idempotency_key for step in seen]
    assert keys[::2] == keys[1::2]
    assert len(set(keys)) == 4
    with pytest.raises(WorkflowCodeError, match="outside a step"):
        current_step()


@both_kinds
async def test_a_step_sees_no_context_of_its_caller_or_of_other_steps(kind):
    who = contextvars.ContextVar("who")

    def swap():
        return who.set("a step").old_value

    job = one_step(kind(swap))
    who.set("the application")
    async with Engine("memory://", workflows=[job], max_threads=1) as engine:
        who.set("a caller")
        assert [await engine.run(job) for _ in range(2)] == ["the application"] * 2


async def test_a_step_does_not_begin_before_its_command_is_durable(store):
    calls = []

    async def note(what):
        calls.append(what)

    @workflow
    async def job(ctx):
        await ctx.step(note, "first", name="first")
        await ctx.step(note, "second", name="second")

    held, go_on = store.hold_once(lambda batch: '"name":"second"' in pages_in(batch))
    async with Engine(store, workflows=[job]) as engine:
        run = await engine.start(job)
        await until(held.is_set)
        assert await steps_of(engine, run.id) == [("first", "started")]
        assert calls == ["first"]
        go_on.set()
        await run.result()
    assert calls == ["first", "second"]


@both_kinds
@pytest.mark.parametrize(
    "error", [SystemExit(3), asyncio.CancelledError(), StopIteration(), GeneratorExit()], ids=repr
)
async def test_a_step_that_raises_something_odd_fails_like_any_other(kind, error):
    step = Failing(error, error)

    @workflow
    async def job(ctx):
        try:
            await ctx.step(kind(step), name="odd")
        except Exception as caught:
            return repr(caught)

    async with Engine("memory://", workflows=[job, doubling]) as engine:
        assert type(error).__name__ in await engine.run(job)
        assert await engine.run(doubling, 1) == 2
    assert step.calls == 1


async def test_a_step_whose_task_a_stranger_cancels_runs_again():
    tasks = []

    async def patient():
        tasks.append(asyncio.current_task())
        if len(tasks) == 1:
            await asyncio.Event().wait()
        return current_step().attempt

    running = asyncio.create_task(run_step(patient))
    (await until(lambda: tasks))[0].cancel()
    assert await running == 1


async def test_a_step_that_keeps_cancelling_itself_blocks_its_run_and_does_not_spin():
    calls = []

    async def restless():
        calls.append(1)
        if len(calls) < 50:
            asyncio.current_task().cancel()
            await asyncio.sleep(0)

    with pytest.raises(RunBlockedError, match='step "work": its task was cancelled twice'):
        await run_step(restless)
    assert len(calls) == 2


async def test_an_async_step_that_the_body_abandons_is_cancelled_and_recorded(url):
    begun = asyncio.Event()

    async def loser():
        begun.set()
        await asyncio.Event().wait()

    async def winner():
        await begun.wait()

    @workflow
    async def job(ctx):
        left_behind = asyncio.create_task(ctx.step(loser))
        await ctx.step(winner)
        return left_behind.done()

    async with Engine(url, workflows=[job]) as engine:
        assert await engine.run(job, id="x") is False
        assert dict(await steps_of(engine, "x")) == {"winner": "completed", "loser": "cancelled"}


async def test_a_run_waits_for_the_outcome_of_a_thread_that_the_body_abandoned(url):
    begun, finish = threading.Event(), threading.Event()

    def charge():
        begun.set()
        finish.wait(PATIENCE_S)

    @workflow
    async def job(ctx):
        charging = asyncio.create_task(ctx.step(charge))
        await ctx.step(begun.wait, PATIENCE_S)
        charging.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await charging

    async with Engine(url, workflows=[job]) as engine:
        run = await engine.start(job)

        async def body_has_returned():
            return ("wait", "completed") in await steps_of(engine, run.id)

        await until(body_has_returned)
        assert await run.status() == "running"
        finish.set()
        await run.result()
        assert ("charge", "completed") in await steps_of(engine, run.id)


async def test_steps_wait_while_the_system_has_no_thread_to_give(monkeypatch):
    job, refusals, start = one_step(sys.getrecursionlimit), [], threading.Thread.start

    def start_at_the_third_try(thread):
        if len(refusals) < 2:
            refusals.append(thread)
            raise RuntimeError("can't start new thread")
        start(thread)

    async with Engine("memory://", workflows=[job]) as engine:
        monkeypatch.setattr(threading.Thread, "start", start_at_the_third_try)
        assert await (await engine.start(job)).result(PATIENCE_S) == sys.getrecursionlimit()
    assert len(refusals) == 2
