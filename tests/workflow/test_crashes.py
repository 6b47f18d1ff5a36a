"""A worker is killed with SIGKILL, and another process, with other hashes, takes its runs on."""

import pytest

from outlast import Engine, workflows_in
from tests.histories.races import COURSES
from tests.support.crashing import Workers
from tests.workflow import crash_programs as programs


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def crash_url(request):
    if request.param == "sqlite":
        yield None
    else:
        with request.getfixturevalue("fresh_schema")() as url:
            yield url


@pytest.fixture(scope="module")
def workers(tmp_path_factory, crash_url):
    folder = tmp_path_factory.mktemp("crash")
    workers = Workers(folder, *COURSES, *workflows_in(programs), url=crash_url)
    workers.crash(PYTHONHASHSEED="1")
    workers.outcomes = workers.recover(PYTHONHASHSEED="2", PADDING="777", RECOVERING="1")
    return workers


@pytest.mark.parametrize("race", COURSES, ids=lambda race: race.name)
def test_a_race_takes_the_same_course_after_a_crash(workers, race):
    *steps, before, after = workers.notes(race.name)
    course = before.removeprefix("course: ")
    assert after == before
    assert workers.outcomes[race.name] == repr(course)
    assert course == (COURSES[race] or course)
    assert len(steps) == len(set(steps))


def test_two_branches_with_the_later_faster_each_get_their_own_results(workers):
    slow, fast = ["slow1", "slow2", "slow3"], ["fast1", "fast2", "fast3"]
    assert workers.outcomes["two_branches"] == repr([slow, fast])
    assert workers.notes("two_branches") == fast + slow


def test_a_timeout_that_fired_around_a_step_is_a_timeout_both_times(workers):
    assert workers.notes("timed_out") == ["TimeoutError"]
    assert workers.outcomes["timed_out"] == "'TimeoutError'"


def test_a_tuple_a_datetime_and_integer_keys_are_the_same_on_first_run_and_replay(workers):
    assert workers.notes("values") == [repr(programs.VALUES)]
    assert workers.outcomes["values"] == repr(repr(programs.VALUES))


def test_exceptions_caught_in_the_body_are_the_same_on_first_run_and_replay(workers):
    (first_run,) = workers.notes("exceptions")
    assert workers.outcomes["exceptions"] == repr(first_run)
    assert "Declined declined with 51 {'code': 51, 'retry_in': (1, 'day')}" in first_run.replace(
        "\\'", "'"
    )
    assert "ValidationError 1 validation error for Card" in first_run
    assert "InvalidOperation" in first_run


async def test_an_exception_with_two_arguments_is_read_from_another_process(workers):
    async with Engine(workers.url, work=False) as client:
        with pytest.raises(programs.Declined, match=r"^declined with 51$") as caught:
            await client.run(programs.declined, id="declined")
    assert (caught.value.code, caught.value.retry_in) == (51, (1, "day"))


def test_steps_gathered_over_a_set_get_their_own_results_under_another_hash_seed(workers):
    assert workers.outcomes["set_gathered"] == "True"
    assert sorted(workers.notes("set_gathered")) == sorted(programs.WORDS)


def test_walking_a_set_under_another_hash_seed_blocks_and_misreads_nothing(workers):
    assert workers.outcomes["set_walked"].startswith("RunBlockedError")
    assert "no longer matches" in workers.outcomes["set_walked"]
    assert sorted(workers.notes("set_walked")) == sorted(programs.WORDS)
