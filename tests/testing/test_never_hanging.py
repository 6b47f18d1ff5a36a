import asyncio
import signal
import threading
import time

import pytest

from outlast import workflow
from outlast.testing import create_test_engine

PATIENCE = "1s"


async def failure_of(scenario, **options):
    with pytest.raises(AssertionError) as caught:
        async with create_test_engine(**options) as t:
            await scenario(t)
    return str(caught.value)


async def test_finish_says_what_a_run_waits_for():
    @workflow
    async def waiting(ctx):
        await ctx.sleep("1h")
        await asyncio.gather(ctx.wait_for_signal("approved"), ctx.remote_step("label"))

    async def scenario(t):
        await t.run(waiting, id="w")
        await t.finish("w")

    message = await failure_of(scenario)
    assert 'waiting for the signal "approved" and the remote step "label"' in message
    assert 't.signal("w", "approved"' in message
    assert 't.transport.handle("label"' in message


async def test_finish_names_the_descendant_that_holds_a_run_up():
    @workflow
    async def family(ctx, depth: int):
        if depth == 2:
            depth.no_such_thing()
        await ctx.child(family, depth + 1, id=f"depth {depth + 1}")

    async def scenario(t):
        await t.run(family, 0, id="top")
        await t.finish("top")

    message = await failure_of(scenario)
    assert 'Run "depth 2" is blocked' in message
    assert "no_such_thing" in message


async def test_finish_does_not_jump_to_the_end_of_an_endless_sleep():
    @workflow
    async def for_ever(ctx):
        await asyncio.sleep(float("inf"))

    async def scenario(t):
        await t.run(for_ever, id="f")
        await t.finish("f")

    assert "cannot finish" in await failure_of(scenario)


async def test_finish_gives_up_on_a_loop_of_sleeps():
    @workflow
    async def heartbeat(ctx):
        while True:
            await ctx.sleep("1h")

    async def scenario(t):
        await t.run(heartbeat, id="h")
        await t.finish("h", max_timers=48)

    assert "has not ended after 48 timers and 2d" in await failure_of(scenario)


@pytest.mark.parametrize("kind", ["async", "sync", "blocking the loop"])
async def test_stuck_step_is_named(kind):
    gate = threading.Event()

    async def awaits():
        await asyncio.Event().wait()

    async def blocks():
        gate.wait()

    @workflow
    async def hangs(ctx):
        step = {"async": awaits, "sync": gate.wait, "blocking the loop": blocks}[kind]
        await ctx.step(step, name="upload")

    if kind == "blocking the loop" and (
        threading.current_thread() is not threading.main_thread() or not hasattr(signal, "SIGURG")
    ):
        pytest.skip("only a signal ends a blocking call")
    try:
        message = await failure_of(lambda t: t.run(hangs), patience=PATIENCE)
    finally:
        gate.set()
    assert message.startswith('Step "upload"')
    assert "is stuck" in message
    assert kind == "sync" or "at test_never_hanging.py:" in message


async def test_body_that_loops_over_steps_is_said_to_loop():
    async def poll():
        return False

    @workflow
    async def polling(ctx):
        while not await ctx.step(poll):
            pass

    message = await failure_of(lambda t: t.run(polling, id="p"), patience="3s")
    assert 'Run "p"' in message
    assert "body loops" in message


@workflow
async def spinning(ctx):
    began = ctx.now()
    while ctx.now() == began:
        pass


@workflow
async def yielding(ctx):
    while True:
        await asyncio.sleep(0)


@workflow
async def stubborn(ctx):
    while True:
        try:
            while True:
                time.sleep(0.001)
        except Exception:
            continue


@pytest.mark.parametrize("wf", [spinning, yielding, stubborn])
async def test_body_that_never_comes_to_rest_is_interrupted(wf):
    message = await failure_of(lambda t: t.run(wf, id="s"), patience="100ms")
    assert 'The body of run "s" loops' in message


async def test_waiting_on_the_engine_for_a_sleeping_run_points_to_the_clock():
    @workflow
    async def sleepy(ctx):
        await ctx.sleep("1s")

    async def scenario(t):
        run = await t.engine.start(sleepy)
        await t.engine.wait_for_run(run.id, terminal=False, timeout=60)
        await run.result()

    message = await failure_of(scenario, patience="200ms")
    assert "waiting for a timer" in message
    assert "t.tick" in message


async def test_step_left_in_flight_does_not_hold_up_the_end_of_the_test():
    entered, cancelled = asyncio.Event(), asyncio.Event()

    async def endless():
        entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    @workflow
    async def busy(ctx):
        await ctx.step(endless)

    async with create_test_engine() as t:
        await t.engine.start(busy)
        await entered.wait()
    assert cancelled.is_set()


async def test_time_in_a_debugger_does_not_count():
    # What a step stopped at a breakpoint looks like: a frame of pdb's above its own.
    prompt = {"__name__": "pdb", "sleep": time.sleep}
    exec("def interaction(): sleep(3)", prompt)

    async def inspected():
        prompt["interaction"]()

    @workflow
    async def debugged(ctx):
        await ctx.step(inspected)

    async with create_test_engine(patience="1.5s") as t:
        assert (await t.run(debugged)).status == "completed"


@pytest.mark.skipif(not hasattr(signal, "SIGURG"), reason="it has no such signal")
async def test_signal_handlers_are_left_as_they_were():
    before = signal.getsignal(signal.SIGURG)
    async with create_test_engine():
        pass
    assert signal.getsignal(signal.SIGURG) is before
