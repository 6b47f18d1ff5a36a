"""What people put in scenarios: fakes, patches, servers and tasks, and their own mistakes."""

import asyncio
import contextlib
import itertools
import signal
import socket
import sqlite3
import sys
import threading
from unittest.mock import patch

import pytest

from outlast import InvalidOptionError, workflow
from outlast.testing import SimulationFailure, crash_everywhere, fail_once, simulate


async def pay(amount=0):
    return amount


async def idle():
    pass


async def stuck(*_):
    await asyncio.Event().wait()


@workflow
async def single(ctx):
    return await ctx.step(pay, 1)


@workflow
async def approval(ctx):
    await asyncio.gather(ctx.step(pay, 1), ctx.step(idle))
    return await ctx.wait_for_signal("paid", str, timeout="30m")


@workflow
class Billing:
    async def run(self, ctx):
        return await ctx.step(pay, 1)


def calmly(scenario, **options):
    return simulate(scenario, faults="", patience=5, **options)


def story_of(scenario, search=calmly, **options):
    with pytest.raises(SimulationFailure) as caught:
        search(scenario, **options)
    return "\n".join([str(caught.value), *getattr(caught.value, "__notes__", ())])


async def real_work():
    """Another thread answers on a socket, but only after the loop has begun to wait for it."""
    loop, (near, far) = asyncio.get_running_loop(), socket.socketpair()
    with near, far:
        near.setblocking(False)
        answer = threading.Timer(0.02, far.send, [b"!"])
        answer.start()
        try:
            await loop.sock_recv(near, 1)
        finally:
            answer.join()


# What must pass


def test_a_fake_may_call_the_engine_from_a_worker_that_is_then_killed():
    async def scenario(t):
        async def provider(amount):
            await t.engine.signal("r", "paid", "yes", id="once")

        t.stub(pay, provider)
        assert (await t.run(approval, id="r")).output == "yes"

    crash_everywhere(scenario)


def test_a_fake_may_wait_for_a_run_from_a_worker_that_is_then_killed():
    @workflow
    async def other(ctx):
        return "done"

    async def scenario(t):
        async def provider(amount):
            await t.engine.wait_for_run("other")

        await t.run(other, id="other")
        t.stub(pay, provider)
        assert await t.engine.run(approval, signals={"paid": "yes"}) == "yes"

    assert simulate(scenario, faults="before-step/2.2=crash").faults == {"crash": 1}


@pytest.mark.parametrize("each", [single, approval])
def test_a_patch_need_not_outlast_the_scenario(each):
    async def fake(amount):
        return "faked"

    async def scenario(t):
        with patch.object(sys.modules[__name__], "pay", fake):
            await t.run(each)

    assert simulate(scenario, runs=3).histories == 3


def test_what_a_factory_needs_may_be_closed_by_the_scenario():
    async def scenario(t):
        with contextlib.closing(sqlite3.connect(":memory:")) as database:
            t.engine.register(Billing, factory=lambda cls: database.cursor() and cls())
            assert (await t.run(Billing)).output == 1

    calmly(scenario)


def test_real_work_in_a_factory_takes_no_virtual_time():
    async def connect(cls):
        await real_work()
        return cls()

    async def scenario(t):
        t.engine.register(Billing, factory=connect)
        assert (await t.run(Billing)).output == 1
        assert t.clock.now() < 1001

    calmly(scenario)


def test_real_work_in_on_evict_takes_no_virtual_time():
    archived = []

    async def archive(history):
        await real_work()
        archived.append(history.run_id)

    async def scenario(t):
        await t.run(single, id="r")
        await t.tick("2h")
        assert archived == ["r"]
        assert t.clock.now() < 1000 + 7200 + 1

    calmly(scenario, retention="1h", on_evict=archive)


@pytest.mark.parametrize("begun_by", ["step", "factory"])
def test_a_task_left_in_the_background_neither_moves_time_nor_fails_the_round(begun_by):
    tasks = []

    async def keep_alive():
        await asyncio.sleep(3600)

    async def give_up():
        raise ConnectionError

    async def connect(given):
        if not tasks:
            tasks.extend(map(asyncio.create_task, [keep_alive(), give_up()]))
        return given() if given is Billing else given

    async def scenario(t):
        t.engine.register(Billing, factory=connect if begun_by == "factory" else None)
        t.stub(pay, connect)
        assert (await t.run(Billing)).output == 1
        assert t.clock.now() < 1001

    calmly(scenario)


async def test_an_async_test_keeps_its_thread_and_its_loop():
    loop, task = asyncio.get_running_loop(), asyncio.current_task()

    with contextlib.closing(sqlite3.connect(":memory:")) as database:

        async def scenario(t):
            t.stub(pay, lambda amount: database.execute("SELECT 7").fetchone()[0])
            assert (await t.run(single)).output == 7

        assert crash_everywhere(scenario, single).points == 8

    await asyncio.sleep(0)
    assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)


def test_a_step_may_run_a_loop_of_its_own_as_on_a_thread():
    async def elsewhere(amount):
        return await asyncio.to_thread(asyncio.run, pay(3))

    async def scenario(t):
        t.stub(pay, lambda amount: asyncio.run(pay(2)))
        assert (await t.run(single)).output == 2
        t.stub(pay, elsewhere)
        assert (await t.run(single)).output == 3

    calmly(scenario)


@pytest.mark.parametrize(("skips", "status"), [(True, "completed"), (False, "suspended")])
def test_the_clock_and_the_back_off_are_as_the_options_say(skips, status):
    @workflow
    async def insistent(ctx):
        await ctx.step(pay, attempts=2)

    async def scenario(t):
        assert t.clock.now() == pytest.approx(5000, abs=1)
        t.stub(pay, fail_once(1))
        assert (await t.run(insistent)).status == status

    calmly(scenario, start=5000, skip_backoff=skips)


# What must fail, and be told as it is


def test_a_check_in_a_task_that_nobody_awaits_still_counts():
    async def scenario(t):
        async def check():
            assert (await t.run(single)).output == 2

        task = asyncio.create_task(check())
        await asyncio.wait([task])

    assert "AssertionError: assert (await t.run(single)).output == 2" in story_of(scenario)


def test_a_check_in_a_task_group_is_told_as_itself():
    async def scenario(t):
        async def check():
            assert (await t.run(single)).output == 2

        async with asyncio.TaskGroup() as group:
            group.create_task(check())

    assert "AssertionError: assert (await t.run(single)).output == 2" in story_of(scenario)


def test_a_check_in_a_callback_counts():
    async def scenario(t):
        asyncio.get_running_loop().call_soon(int, "no number")
        await t.run(single)

    assert "ValueError: invalid literal" in story_of(scenario)


def test_a_run_that_the_scenario_leaves_under_way_is_still_checked():
    @workflow
    async def careless(ctx):
        await ctx.step(asyncio.sleep, 1)
        await ctx.step(pay, next(numbers))

    numbers = itertools.count()

    assert "its replay differs" in story_of(lambda t: t.engine.start(careless))


def test_a_run_that_is_blocked_for_a_forgotten_await_fails_the_round():
    async def label():
        return "text"

    @workflow
    async def forgetful(ctx):
        return ctx.step(label).upper()

    assert "Add the await." in story_of(lambda t: t.run(forgetful))


def test_finish_gives_up_on_a_run_that_sleeps_for_ever():
    @workflow
    async def endless(ctx):
        while True:
            await ctx.sleep("1 day")

    async def scenario(t):
        await t.run(endless, id="r")
        await t.finish("r", max_timers=2)

    assert "has not ended after 2 timers" in story_of(scenario)


def test_a_stub_of_a_remote_step_is_a_mistake():
    @workflow
    async def remote(ctx):
        await ctx.remote_step("label", 1, timeout=5)

    async def scenario(t):
        t.stub("label", pay)
        await t.run(remote, id="r")
        await t.finish("r")

    assert '"label" is a remote step' in story_of(scenario, crash_everywhere)


async def stuck_in_a_factory(t):
    t.engine.register(Billing, factory=stuck)
    await t.run(Billing)


async def stuck_with_no_room(t):
    t.stub(pay, stuck)
    await t.run(single)
    await t.run(single)


async def stuck_and_awaited(t):
    t.stub(pay, stuck)
    await t.engine.run(single)


async def stuck_and_finished(t):
    t.stub(pay, stuck)
    await t.run(single, id="r")
    await t.finish("r")


@pytest.mark.parametrize(
    ("scenario", "culprit"),
    [
        (stuck_in_a_factory, "The factory"),
        (stuck_with_no_room, 'Step "pay"'),
        (stuck_and_awaited, 'Step "pay"'),
        (stuck_and_finished, 'Step "pay"'),
    ],
)
def test_code_that_is_stuck_is_named_and_outlast_is_not_blamed(scenario, culprit):
    story = story_of(scenario, workers=1, max_runs=1)

    [line] = [line for line in story.splitlines() if line.startswith(culprit)]
    assert line.endswith(f"waits at test_scenarios.py:{stuck.__code__.co_firstlineno + 1}.")
    assert "bug in Outlast" not in story


def test_a_scenario_that_runs_nothing_proves_nothing():
    with pytest.raises(InvalidOptionError, match="started no run"):
        simulate(lambda t: idle(), single, runs=2)


def test_faults_that_never_strike_prove_nothing():
    with pytest.raises(InvalidOptionError, match="none of the faults struck"):
        simulate(lambda t: t.run(single), faults="after-step/1.2=crash")


class OutOfTime(BaseException):
    """As a test runner's alarm raises."""


def ring(number, frame):
    raise OutOfTime


@pytest.mark.parametrize(
    ("handler", "error"), [(signal.default_int_handler, KeyboardInterrupt), (ring, OutOfTime)]
)
def test_an_interruption_ends_the_search_wherever_it_lands(handler, error):
    calls = itertools.count(1)

    def interrupted(amount):
        if next(calls) == 2:
            with contextlib.suppress(BaseException):  # as Python does in a finaliser
                signal.raise_signal(signal.SIGINT)

    async def scenario(t):
        t.stub(pay, interrupted)
        await t.run(single)

    before = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(error):
            simulate(scenario, runs=10)
        assert signal.getsignal(signal.SIGINT) is handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert next(calls) < 6


def test_a_scenario_that_blocks_does_not_hang_the_test():
    async def scenario(t):
        await asyncio.to_thread(threading.Event().wait, 20)

    with pytest.raises(SimulationFailure, match=r"The scenario is stuck at test_scenarios.py"):
        crash_everywhere(scenario, patience=0.1)
