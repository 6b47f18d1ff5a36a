"""`crash_everywhere`, as its users see it."""

import asyncio
import contextlib
import itertools
import logging
import random
import socketserver
import threading
import time
from collections import Counter
from unittest.mock import AsyncMock, Mock

import pytest

from outlast import Every, InvalidOptionError, Limit, current_step, workflow
from outlast.testing import SimulationFailure, crash_everywhere, fail_once

done = Counter()


def note(what):
    done[what] += 1
    return what


async def take_back(what):
    done[f"undid {what}"] += 1


def fail():
    raise ValueError("out of stock")


@workflow
async def single(ctx):
    return await ctx.step(note, "a")


@workflow
async def saga(ctx):
    await ctx.step(note, "a", undo=take_back)
    await ctx.step(fail)


@workflow
async def parent(ctx):
    return await ctx.child(single)


@workflow
async def remote(ctx):
    return await ctx.remote_step("note", "a")


def insert(connection):
    connection.execute("INSERT INTO rows VALUES (1)")
    note("insert")


@workflow
async def transacts(ctx):
    await ctx.transaction(insert)


@workflow
async def patient(ctx):
    await ctx.sleep("7 days")
    return await ctx.wait_for_signal("go", str)


def story_of(scenario, *workflows, **options):
    with pytest.raises(SimulationFailure) as caught:
        crash_everywhere(scenario, *workflows, **options)
    return str(caught.value)


def once(workflow, what):
    async def scenario(t):
        done.clear()
        if workflow is remote:
            t.transport.handle("note", note)
        await t.run(workflow)
        assert done[what] == 1

    return scenario


async def runs_single(t):
    assert (await t.run(single)).output == "a"


def test_the_points_are_on_both_sides_of_each_step_and_each_commit():
    report = crash_everywhere(runs_single, single)

    assert report.points == len(report.moments) == 8
    assert [" ".join(moment.split()[:3]) for moment in report.moments] == [
        *("before the commit", "after the commit") * 2,
        *("before step note(what)", "after step note(what)"),
        *("before the commit", "after the commit"),
    ]


@pytest.mark.parametrize(
    ("workflow", "what", "culprit"),
    [
        (single, "a", "step note(what)"),
        (saga, "undid a", "undo take_back(what)"),
        (parent, "a", "step note(what)"),
        (remote, "a", "the handler of remote step note"),
    ],
)
def test_it_finds_what_is_not_safe_to_repeat(workflow, what, culprit):
    first, second, *_ = story_of(once(workflow, what), workflow).splitlines()

    assert first == f"crashed after {culprit} ran and before it was recorded; it ran again"
    assert second == "AssertionError: assert done[what] == 1"


@pytest.mark.parametrize("mock", [Mock, AsyncMock])
def test_there_is_a_point_after_a_step_that_failed(mock):
    async def scenario(t):
        t.stub(note, refuse := mock(side_effect=ValueError))
        await t.run(single)
        refuse.assert_called_once()

    assert story_of(scenario).startswith("crashed after step note(what) failed and before it was")


def test_the_line_that_it_prints_tries_that_point_alone():
    rounds = []

    async def counted(t):
        rounds.append(t)
        await once(single, "a")(t)

    line = story_of(counted, single).splitlines()[-1]
    rounds.clear()

    assert line == "  crash_everywhere(counted, single, point=6)"
    assert story_of(counted, single, point=6).splitlines()[-1] == line
    assert len(rounds) == 3  # to find the points, to crash, and to rule out state that it keeps
    assert crash_everywhere(counted, single, point=5).points == 1


def test_a_transaction_takes_effect_once_but_what_else_it_does_may_not():
    async def scenario(t):
        done.clear()
        t.sql("CREATE TABLE rows (n)")
        await t.run(transacts)
        assert t.sql("SELECT count(*) FROM rows") == [(1,)]

    async def stricter(t):
        await scenario(t)
        assert done["insert"] == 1

    assert "after transaction insert() was committed" in crash_everywhere(scenario).moments
    assert "A transaction rolls back only what it does on its connection" in story_of(stricter)


def test_the_scenario_carries_on_through_time_and_signals():
    async def scenario(t):
        assert (await t.run(patient, id="r")).status == "suspended"
        assert await t.tick("6 days") == []
        [woken] = await t.tick("1 day")
        assert woken.status == "suspended"
        assert (await t.signal("r", "go", "now")).output == "now"

    assert crash_everywhere(scenario).points > 10


def test_a_scenario_may_wait_on_the_engine_itself():
    async def scenario(t):
        run = await t.engine.start(patient, signals={"go": "early"})
        assert await run.result() == "early"

    assert crash_everywhere(scenario).points > 6


def test_stubs_limits_and_schedules_work_as_in_the_test_engine():
    @workflow(schedule=Every("1h"))
    async def hourly(ctx):
        return await ctx.step(note, "a", attempts=3, limit="one")

    async def scenario(t):
        t.stub(note, fail_once("stubbed"))
        results = await t.tick("2h", stepwise=True)
        assert [result.output for result in results] == ["stubbed"] * 2

    assert crash_everywhere(scenario, hourly, limits={"one": Limit(concurrency=1)}).points > 20


def test_large_payloads_go_through_a_blob_store():
    @workflow
    async def bulky(ctx):
        return await ctx.step(note, "a" * 100)

    async def scenario(t):
        assert (await t.run(bulky)).output == "a" * 100

    assert "updates blobs" in str(crash_everywhere(scenario, blob_threshold=50).moments)


def test_the_key_of_a_step_is_the_same_after_a_crash():
    keys, repeats = [], []

    async def scenario(t):
        keys.clear()
        t.stub(note, lambda what: keys.append(current_step().idempotency_key) or what)
        await t.run(single)
        repeats.append(len(keys))
        assert len(set(keys)) == 1

    crash_everywhere(scenario)

    assert set(repeats) == {1, 2}


def test_a_killed_worker_runs_no_finally_while_the_scenario_goes_on():
    async def tidy(what):
        try:
            await asyncio.sleep(1)
        finally:
            note("tidied")

    @workflow
    async def both(ctx):
        await asyncio.gather(ctx.step(tidy, "a"), ctx.step(note, "b"))

    async def scenario(t):
        done.clear()
        await t.run(both)
        tidied.append(done["tidied"])

    tidied = []
    point = crash_everywhere(scenario).moments.index("before step note(what) began") + 1
    crash_everywhere(scenario, point=point)

    assert tidied[-1] == 1


def test_a_step_may_talk_to_a_real_server():
    class Echo(socketserver.StreamRequestHandler):
        def handle(self):
            self.wfile.write(self.rfile.readline().upper())

    async def shout(port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with contextlib.closing(writer):
            writer.write(b"hi\n")
            return (await reader.readline()).decode()

    @workflow
    async def caller(ctx, port):
        return await ctx.step(shout, port, timeout=60)

    with socketserver.TCPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()

        async def scenario(t):
            assert (await t.run(caller, server.server_address[1])).output == "HI\n"

        try:
            assert crash_everywhere(scenario, caller).points == 8
        finally:
            server.shutdown()


async def test_it_can_be_called_from_an_async_test():
    assert crash_everywhere(runs_single, single).points == 8


def test_it_leaves_no_trace(caplog):
    luck, threads = random.getstate(), set(threading.enumerate())

    with caplog.at_level(logging.WARNING):
        crash_everywhere(runs_single)

    assert (random.getstate(), caplog.records) == (luck, [])
    for thread in set(threading.enumerate()) - threads:
        thread.join(10)
        assert not thread.is_alive()


# Scenarios that are themselves at fault


def test_a_scenario_that_fails_with_no_crash_is_told_so():
    story = story_of(once(single, "b"))

    assert story.startswith("The scenario fails with no crash at all.\nAssertionError: assert done")


def test_a_scenario_that_keeps_state_is_told_so():
    charges = []

    async def scenario(t):
        charges.append(await t.run(single))
        assert len(charges) == 1

    assert "Make its fakes anew inside it." in story_of(scenario)


def test_a_scenario_that_takes_another_course_each_time_is_told_so():
    rounds = itertools.count()

    async def scenario(t):
        await t.run(single if next(rounds) else parent)

    assert "does not take the same course each time" in story_of(scenario)


def test_a_body_that_does_not_replay_is_named():
    @workflow
    async def careless(ctx):
        await ctx.step(note, str(time.time()))

    async def scenario(t):
        await t.run(careless)

    assert "time.time() at test_crash_everywhere.py" in story_of(scenario)


def test_a_wait_that_cannot_end_fails_with_the_reason():
    async def scenario(t):
        await t.engine.run(patient, id="r")

    assert 'Run "r" is suspended, waiting for the signal "go"' in story_of(scenario)


def test_a_step_that_never_returns_does_not_hang_the_test():
    def spin(what):
        while True:
            pass

    async def scenario(t):
        t.stub(note, spin)
        await t.run(single)

    assert "patience=" in story_of(scenario, patience=0.1)


def test_a_skip_in_the_scenario_is_no_failure():
    async def scenario(t):
        pytest.skip("not today")

    with pytest.raises(pytest.skip.Exception):
        crash_everywhere(scenario)


async def idle(t):
    pass


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((single,), {}, "Give an `async def scenario"),
        ((lambda t: None,), {}, "The scenario is not async"),
        ((idle, single), {}, "nowhere to crash"),
        ((runs_single,), {"point": 0}, "counted from 1"),
        ((runs_single, single), {"point": 9}, "has 8 points"),
        ((runs_single,), {"workers": 3}, "There is no option workers"),
        ((runs_single,), {"patience": 0}, "too short"),
    ],
)
def test_a_mistaken_call_is_explained(arguments, options, message):
    with pytest.raises(InvalidOptionError, match=message):
        crash_everywhere(*arguments, **options)
