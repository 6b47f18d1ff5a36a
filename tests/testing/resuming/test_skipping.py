import asyncio
import re

import pytest

from outlast import InvalidOptionError, SerializationError, WorkflowCodeError
from outlast.testing.resuming import Resumable

THREE_STEPS = """
    def login():
        note("login")
        return uuid.uuid4().hex

    def create(token):
        note("create")
        return [1, 2]

    def post(token, parties):
        note("post", parties)
        mishap("post")

    def story(resumable):
        token = resumable.step(login, always=True)
        parties = resumable.step(create, token)
        resumable.step(post, token, parties)
"""


def test_finished_steps_are_skipped_each_with_a_line_and_the_time_saved(project):
    project.write(THREE_STEPS)
    assert project.run(resume=False, fail_at="post") == ["login", "create", "post [1, 2]"]
    assert project.lines == ["1 finished step is saved; resume with OUTLAST_RESUME=1"]

    assert project.run() == ["login", "post [1, 2]"]
    assert re.fullmatch(r"skipped step 2 create, \d[\w.]*s saved", project.lines[0])
    assert project.lines[1] == "running from step 3 post: it did not finish last time"


def test_the_time_saved_is_the_time_that_the_step_took(project, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def slow():
        clock[0] += 90

    lines = []
    for _ in range(2):
        with (
            pytest.raises(ZeroDivisionError),
            Resumable("slow", resume=True, report=lines.append) as r,
        ):
            _ = r.step(slow), r.step(slow), 1 / 0
    assert lines[-2:] == ["skipped step 2 slow, 1m30s saved", "2 steps skipped, 3m saved in all"]


def test_without_resuming_every_step_runs(project):
    project.write(THREE_STEPS)
    project.run()
    assert project.run(resume=False) == ["login", "create", "post [1, 2]"]


def test_a_pass_clears_the_state(project):
    project.write(THREE_STEPS)
    project.run()
    assert project.run(fail_at=None) == ["login"]
    assert project.state_files() == []
    assert project.run() == ["login", "create", "post [1, 2]"]
    assert project.lines == ["nothing to resume: no steps are saved"]


def test_steps_after_the_marker_run_until_it_is_removed(project):
    project.write(THREE_STEPS)
    project.edit("    resumable.step(post", "    resumable.rerun_from_here(); resumable.step(post")
    project.run()
    assert project.run() == ["login", "post [1, 2]"]
    project.edit("resumable.rerun_from_here(); ", "")
    assert project.run() == ["login"]


def test_a_login_that_fails_once_costs_no_saved_step(project):
    project.write(THREE_STEPS)
    project.edit('note("login")', 'note("login"); mishap("login")')
    project.run()
    project.run(fail_at="login")
    assert project.run() == ["login"]


def test_a_result_has_the_same_value_and_type_on_the_first_run_and_on_resume(project):
    project.write("""
        @dataclasses.dataclass
        class Party:
            since: datetime.date

        def plain(): return (1, b"x"), {2: {datetime.date(2020, 1, 2)}}
        def typed() -> list[Party]: return [Party(datetime.date(2020, 1, 2))]
        def widened() -> float: return 1

        def story(resumable):
            note(resumable.step(plain), resumable.step(typed), resumable.step(widened))
            note(resumable.step(lambda: typed()[0], returns=Party))
    """)
    party = "Party(since=datetime.date(2020, 1, 2))"
    expected = [f"((1, b'x'), {{2: {{datetime.date(2020, 1, 2)}}}}) [{party}] 1.0", party]
    assert project.run() == expected
    assert project.run() == expected
    assert project.lines[-1].startswith("4 steps skipped")


def test_a_result_that_cannot_be_saved_is_refused_and_rolled_back_at_once(project):
    connection, closed = object(), []
    with (
        pytest.raises(SerializationError, match=r"step 1 <lambda> cannot be stored.*always=True"),
        Resumable("test") as resumable,
    ):
        resumable.step(lambda: connection, rollback=closed.append)
    assert closed == [connection]
    assert project.state_files() == []


def test_an_always_step_may_return_anything(project):
    connection = object()
    with Resumable("test") as resumable:
        assert resumable.step(lambda: connection, always=True) is connection


def test_async_steps_resume_even_when_gathered_or_behind_a_lambda(project):
    project.write("""
        async def fetch(n):
            await asyncio.sleep(0)
            note("fetch", n)
            return n

        async def main(resumable):
            both = await asyncio.gather(resumable.step(fetch, 1), resumable.step(fetch, 2))
            note(both, await resumable.step(lambda: fetch(3)))

        def story(resumable):
            asyncio.run(main(resumable))
    """)
    assert project.run() == ["fetch 1", "fetch 2", "fetch 3", "[1, 2] 3"]
    assert project.run() == ["[1, 2] 3"]


async def test_a_step_that_is_never_awaited_fails_the_test(project):
    with pytest.raises(WorkflowCodeError, match="step 1 sleep was never awaited"):
        async with Resumable("test") as resumable:
            resumable.step(asyncio.sleep, 0)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda r: r.step(len("abc")), r"not step\(fn\(argument\)\)"),
        (lambda r: r.step(asyncio.sleep(0)), "not a coroutine"),
        (lambda r: r.step(list, rollback=lambda: None), "function of one argument"),
        (lambda r: r.step(list, rollback="delete"), "function of one argument"),
        (lambda r: r.step(lambda: r.step(list)), "list was called inside step 1"),
        (lambda r: r.__enter__(), "already open"),
        (lambda r: Resumable("other").step(list), "not open"),
    ],
)
def test_misuse_is_explained(project, misuse, message):
    with pytest.raises(WorkflowCodeError, match=message), Resumable("test") as resumable:
        misuse(resumable)


def test_a_malformed_name_or_environment_variable_is_refused(project, monkeypatch):
    with pytest.raises(InvalidOptionError, match="Invalid test name"):
        Resumable("")
    monkeypatch.setenv("OUTLAST_RESUME", "maybe")
    with pytest.raises(InvalidOptionError, match="OUTLAST_RESUME='maybe'"):
        Resumable("test")
