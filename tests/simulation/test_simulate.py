"""`simulate`, as its users see it."""

import asyncio
import itertools
import random

import pytest

from outlast import InvalidOptionError, current_step, workflow
from outlast.testing import SimulationFailure, simulate

happened = []


async def note(what):
    happened.append((what, current_step().idempotency_key))


@workflow
async def pair(ctx):
    order = []

    async def branch(what):
        await ctx.step(note, what)
        order.append(what)

    await asyncio.gather(branch("a"), branch("b"))
    return order


async def each_by_its_key(t):
    happened.clear()
    assert (await t.run(pair)).status == "completed"
    assert len(set(happened)) == 2


async def each_once(t):
    await each_by_its_key(t)
    assert len(happened) == 2


async def in_order(t):
    assert (await t.run(pair)).output == ["a", "b"]


def story_of(scenario, **options):
    with pytest.raises(SimulationFailure) as caught:
        simulate(scenario, pair, **options)
    return str(caught.value)


def test_a_sound_scenario_passes_under_every_kind_of_fault():
    report = simulate(each_by_its_key, pair)

    assert report.runs == report.histories == 200
    assert set(report.faults) == {
        *("crash", "vanish", "pause", "cut", "drain"),
        *("slow", "fail", "full", "unknown", "late", "lose", "double"),
    }


def test_steps_finish_in_any_order():
    story = story_of(in_order)

    assert "Shrunk, it takes 1 fault." in story
    assert "took 1ms longer" in story


def test_a_step_that_is_not_safe_to_repeat_is_found_and_explained():
    story = story_of(each_once)

    assert "Shrunk, it takes 1 fault." in story
    assert "AssertionError: assert len(happened) == 2" in story
    assert "ran again.\nPass current_step().idempotency_key" in story


def test_the_same_seed_gives_the_same_story():
    assert story_of(each_once, seed=7) == story_of(each_once, seed=7)


def test_without_shrinking_it_tells_of_the_run_as_it_was():
    story = story_of(in_order, shrink=False)

    assert "Shrunk" not in story
    with pytest.raises(SimulationFailure):
        eval(story.splitlines()[-1])


def test_the_scenario_draws_its_own_luck_from_the_seed():
    def drawn(seed):
        async def scenario(t):
            numbers.append(random.random())
            await t.run(pair)

        numbers = []
        simulate(scenario, runs=3, seed=seed)
        return numbers[1:]

    assert drawn(0) == drawn(0)
    assert drawn(0)[1:] == drawn(1)[:2]
    assert len(set(drawn(0))) == 3


def test_all_the_workers_take_part():
    async def scenario(t):
        await t.run(pair)
        raise AssertionError

    story = story_of(scenario, workers=5, faults="before-commit/1.1=pause:1000ms hint/hint.2=lose")

    assert "workers=5" in story
    assert len({line.split()[2] for line in story.splitlines() if "s  worker " in line}) > 1


def test_the_digest_tells_one_course_from_another():
    digests = [simulate(each_by_its_key, runs=1, seed=seed).digest for seed in (1, 1, 2)]

    assert digests[0] == digests[1] != digests[2]


def test_shrinking_keeps_to_the_failure_that_was_found():
    async def scenario(t):
        happened.clear()
        began = t.clock.now()
        await t.run(pair)
        assert len(happened) == 2
        assert t.clock.now() - began < 0.09 or not found

    async def noting(t):
        try:
            await scenario(t)
        except AssertionError:
            found.append(t)
            raise

    found = []
    assert "AssertionError: assert len(happened) == 2" in story_of(noting)


def test_the_writes_of_the_scenario_fail_less_often_than_they_are_tried():
    faults = " ".join(f"before-commit/test.{count}=fail" for count in range(1, 9))

    assert simulate(each_once, faults=faults).faults == {"fail": 3}


def test_faults_stop_for_a_run_that_nobody_could_claim():
    faults = " ".join(f"before-commit/1.{count}=fail" for count in range(1, 31))

    assert 0 < simulate(each_once, faults=faults, workers=1).faults["fail"] < 30


def test_the_warnings_that_faults_bring_are_kept_out_of_the_log(caplog):
    simulate(each_by_its_key, faults="before-commit/1.2=full after-step/1.1=crash")

    assert caplog.records == []


def test_a_scenario_that_keeps_state_is_told_so():
    rounds = itertools.count()

    async def scenario(t):
        assert next(rounds) < 2

    assert "Make its fakes anew inside it." in story_of(scenario)


def test_a_scenario_that_fails_with_no_fault_is_told_so():
    async def scenario(t):
        assert (await t.run(pair)).output == []

    assert story_of(scenario).startswith("The scenario fails with no fault at all.")


def test_a_failure_that_does_not_repeat_is_told_so():
    rounds = itertools.count()

    async def scenario(t):
        assert next(rounds) != 3

    assert "depends on something outside the simulation" in story_of(scenario)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": 0}, "runs"),
        ({"workers": 33}, "workers"),
        ({"seed": "7"}, "Give a whole number"),
        ({"faults": "step 2 crashes"}, "Copy the line that a failure printed"),
        ({"faults": ["after-step/1.1=crash"]}, "Give the text"),
        ({"limits": {"stripe": 5}}, "stripe"),
    ],
)
def test_a_mistaken_call_is_explained(options, message):
    with pytest.raises(InvalidOptionError, match=message):
        simulate(each_once, pair, **options)
