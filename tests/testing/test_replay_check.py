import asyncio
import cProfile
import datetime as dt
import gc
import itertools
import logging
import random
import secrets
import sys
import threading
import time
import uuid
from datetime import UTC, date, datetime
from random import random as imported_random
from time import time as imported_time
from unittest import mock

import pytest

from outlast import workflow
from outlast.testing import create_test_engine


async def note(value=None):
    return value


async def other():
    pass


def passing_on(read):
    @workflow
    async def passes_on(ctx):
        await ctx.step(note, read())

    return passes_on


def branching_on(read):
    @workflow
    async def branches(ctx):
        await ctx.step(note if read() else other)

    return branches


async def run_once(wf, **options):
    async with create_test_engine(**options) as t:
        return await t.run(wf, id="r")


def took_long():
    began = time.perf_counter()
    return time.perf_counter() - began > 3600


BRANCHES = {
    "coin": lambda: random.random() < 0.5,
    "rare": lambda: random.random() < 1e-6,
    "rare and high": lambda: random.uniform(0, 1) > 0.999999,
    "imported coin": lambda: imported_random() < 1e-6,
    "coin passed around": lambda flip=imported_random: flip() < 0.5,
    "top of a range": lambda: random.randint(1, 10**6) == 10**6,
    "middle of a range": lambda: random.randint(1, 10) == 4,
    "choice": lambda: random.choice("abc") == "b",
    "own generator": lambda: random.Random().random() < 0.5,
    "secrets": lambda: secrets.randbelow(10**6) == 0,
    "uuid": lambda: uuid.uuid4().hex.startswith("0000"),
    "morning": lambda: datetime.now().hour < 12,
    "one hour": lambda: datetime.now(UTC).hour == 3,
    "through the module": lambda: dt.datetime.now().weekday() == 5,
    "first of the month": lambda: date.today().day == 1,
    "december": lambda: datetime.today().month == 12,
    "far deadline": lambda: time.time() > 3e9,
    "imported time": lambda: imported_time() < 1.5e9,
    "local time": lambda: time.localtime().tm_wday == 6,
    "formatted time": lambda: time.strftime("%H") == "07",
    "elapsed time": took_long,
}


@pytest.mark.parametrize("read", BRANCHES.values(), ids=BRANCHES)
async def test_branch_on_the_clock_or_on_chance_is_caught(read):
    with pytest.raises(AssertionError, match=r"ctx\.now\(\), ctx\.random and ctx\.uuid") as caught:
        await run_once(branching_on(read))
    assert "The body reads" in str(caught.value)


@pytest.mark.parametrize(
    ("read", "shown"),
    [
        (lambda: date.today(), "date.today()"),
        (lambda: datetime.now().year, "datetime.now()"),
        (lambda: int(time.time() // 86_400), "time.time()"),
        (lambda: uuid.uuid4(), "uuid.uuid4()"),
        (lambda: random.sample(range(1000), 30), "random.sample()"),
    ],
)
async def test_reading_that_reaches_a_step_is_caught_and_named(read, shown):
    with pytest.raises(AssertionError, match="recorded: step 1  note") as caught:
        await run_once(passing_on(read))
    assert f"reads {shown} at test_replay_check.py:{read.__code__.co_firstlineno}" in str(
        caught.value
    )


async def test_reading_that_reaches_the_output_is_caught():
    @workflow
    async def stamped(ctx):
        return {"padding": "x" * 1000, "day": date.today().isoformat()}

    with pytest.raises(AssertionError, match=date.today().isoformat()[:4]):
        await run_once(stamped)


async def test_reading_that_decides_on_failure_is_caught():
    @workflow
    async def weekdays_only(ctx):
        if date.today().weekday() >= 5:
            raise ValueError("closed")

    with pytest.raises(AssertionError, match="the error ValueError: closed"):
        await run_once(weekdays_only)


async def test_reading_in_a_constructor_is_caught():
    @workflow
    class Experiment:
        def __init__(self):
            self.chosen = random.random() < 1e-6

        async def run(self, ctx):
            await ctx.step(note, self.chosen)

    with pytest.raises(AssertionError, match=r"random\.random\(\)"):
        await run_once(Experiment)


async def test_global_state_is_caught():
    with pytest.raises(AssertionError, match="depends on something that changes"):
        await run_once(passing_on(itertools.count().__next__))


async def test_readings_that_change_nothing_pass(caplog):
    timings = []

    @workflow
    async def measured(ctx):
        began = time.perf_counter()
        logging.getLogger("shop").warning("at %s, trace %s", datetime.now(), uuid.uuid4())
        await ctx.step(note, [ctx.now(), ctx.random.random(), ctx.uuid()])
        await ctx.step(note, random.Random(7).random())
        await ctx.step(time.time)
        await ctx.sleep(random.gauss(60, 1) * 0)
        timings.append(time.perf_counter() - began)
        assert isinstance(datetime.now(), datetime)

    before = time.time()
    assert (await run_once(measured)).status == "completed"
    assert all(before - 60 < record.created < time.time() + 60 for record in caplog.records)
    assert len(timings) > 2, "it was replayed under other clocks"


async def test_error_that_shows_an_address_passes():
    kept = []

    @workflow
    async def complaining(ctx):
        kept.append(object())
        raise ValueError(kept[-1])

    assert (await run_once(complaining)).status == "failed"


async def test_mocked_chance_is_the_tests_own_business():
    with mock.patch("random.random", return_value=0.25):
        assert (await run_once(passing_on(lambda: random.random()))).status == "completed"


async def test_check_can_be_turned_off():
    assert (await run_once(passing_on(uuid.uuid4), check_replay=False)).status == "completed"


async def test_run_driven_through_the_engine_is_checked_at_the_end():
    async def scenario():
        async with create_test_engine() as t:
            await t.engine.run(passing_on(uuid.uuid4))

    with pytest.raises(AssertionError, match="its replay differs"):
        await scenario()


async def test_run_that_diverges_when_it_wakes_fails_the_test_once():
    settings = {"fee": 1}

    @workflow
    async def configured(ctx):
        await ctx.step(note, settings["fee"])
        await ctx.sleep("1h")

    async with create_test_engine() as t:
        await t.run(configured)
        settings["fee"] = 2
        with pytest.raises(AssertionError, match=r"(?s)note\(value=2\).*ctx\.now"):
            await t.tick("1h")


async def test_many_ticks_replay_a_long_run_only_a_few_times():
    starts = []

    @workflow
    async def long(ctx):
        starts.append(1)
        for _ in range(400):
            await ctx.sleep(1)

    async with create_test_engine() as t:
        await t.run(long)
        for _ in range(400):
            results = await t.tick(1)
        assert results[0].status == "completed"
    assert len(starts) < 80


async def test_late_mistake_in_a_long_unfinished_run_is_caught_at_the_end():
    @workflow
    async def long(ctx):
        for _ in range(100):
            await ctx.sleep(1)
        await ctx.step(note, uuid.uuid4())
        await ctx.sleep("1h")

    async def scenario():
        async with create_test_engine() as t:
            await t.run(long)
            await t.tick(99, stepwise=True)
            await t.tick(1)

    with pytest.raises(AssertionError, match="uuid4"):
        await scenario()


@pytest.mark.parametrize(
    "draw",
    [lambda: random.random(), lambda: random.gauss(0, 1), imported_random, lambda: random.seed(9)],
)
async def test_replays_leave_the_seeded_generator_alone(draw):
    @workflow
    async def drawing(ctx):
        draw()

    states = []
    for check_replay in (False, True):
        random.seed(1)
        async with create_test_engine(check_replay=check_replay) as t:
            await t.run(drawing)
        states.append(random.getstate())
    random.seed()
    assert states[0] == states[1]


async def test_other_threads_and_later_code_see_the_real_clock():
    years, originals = set(), (time.time, random.random, vars(datetime)["now"], imported_time)

    def look():
        years.update({datetime.now().year, date.today().year, time.localtime().tm_year})

    @workflow
    async def looking(ctx):
        datetime.now(), date.today(), time.localtime(), time.time(), imported_time()
        thread = threading.Thread(target=look)
        thread.start()
        thread.join()

    this_year = date.today().year
    await run_once(looking)
    look()
    assert years <= {this_year, this_year + 1}
    assert originals == (time.time, random.random, vars(datetime)["now"], imported_time)


async def test_profilers_keep_their_place():
    def profile(*_):
        pass

    def afterwards():
        pass

    sys.setprofile(profile)
    try:
        await run_once(passing_on(int))
        assert sys.getprofile() is profile
    finally:
        sys.setprofile(None)
    with cProfile.Profile() as profiler:
        await run_once(passing_on(int))
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in profiler.getstats()]


@workflow
async def forgets(ctx):
    ctx.step(note)


@workflow
async def forgets_and_waits(ctx):
    ctx.step(note)
    await ctx.wait_for_signal("go")


@workflow
async def returns_the_call(ctx):
    return ctx.step(note)


@workflow
async def leaves_a_task(ctx):
    asyncio.create_task(ctx.step(note))  # noqa: RUF006


@pytest.mark.parametrize("wf", [forgets, forgets_and_waits, returns_the_call, leaves_a_task])
async def test_step_that_is_never_awaited_fails_the_test(wf):
    with pytest.raises(AssertionError, match=r"never awaited ctx.step\(note\) at test_replay_ch"):
        await run_once(wf)


async def test_using_a_call_as_its_result_points_to_the_await():
    @workflow
    async def subscripts(ctx):
        return ctx.step(note)["id"]

    with pytest.raises(AssertionError, match=r"(?s)never awaited.*test_replay_check.py:\d+"):
        await run_once(subscripts)


async def test_step_that_is_awaited_later_passes(outlast_engine):
    @workflow
    async def later(ctx):
        pending = ctx.step(note, 1)
        await ctx.sleep("1h")
        return await pending

    await outlast_engine.run(later, id="l")
    assert (await outlast_engine.finish("l")).output == 1


async def test_step_that_changes_its_argument_is_named_as_a_cause(outlast_engine):
    def add_item(items):
        items.append("book")

    @workflow
    async def fill(ctx):
        items = []
        await ctx.step(add_item, items)
        return items

    with pytest.raises(AssertionError, match="a step changes an object that the body gave it"):
        await outlast_engine.run(fill)


async def test_patience_is_for_each_replay_and_not_for_all_together():
    @workflow
    async def slow(ctx):
        began = time.time()
        time.sleep(0.08)
        ctx.log.info("took %s", time.time() - began)

    async with create_test_engine(patience=2) as t:
        assert (await t.run(slow)).status == "completed"


async def test_code_that_the_garbage_collector_runs_is_no_part_of_a_replay():
    seen, enough = [], 7 * gc.get_threshold()[0]

    def time_the_collector(phase, info):  # as Hypothesis and profilers do
        seen.append(time.time())

    @workflow
    async def churning(ctx):
        time.time()
        return len([[] for _ in range(enough)])

    began = time.time()
    gc.callbacks.append(time_the_collector)
    try:
        async with create_test_engine() as t:
            await t.run(churning)
    finally:
        gc.callbacks.remove(time_the_collector)

    assert seen
    assert [each for each in seen if abs(each - began) > 86_400] == []
    assert gc.isenabled()
