"""`outlast run`: however it is stopped, the same command goes on from there."""

import signal

import pytest

from outlast import Engine
from tests.cli.support import GATED, finish
from tests.support.waiting import until

WAITING = """
@workflow(name="job", version="{version}")
async def job_v{version}(ctx):
    await ctx.step(mark, "v{version}")
    return [{version}, await ctx.wait_for_signal("go")]
"""


async def start_until(project, mark, *args):
    process = project.start("run", "app.py", *args)
    await until(lambda: mark in project.marks(), f"the mark {mark}")
    return process


async def kill_at(project, mark, *args):
    process = await start_until(project, mark, *args)
    process.kill()
    process.wait()


def read_until(process, text):
    while text not in (line := process.stderr.readline().decode()):
        assert line, f"the command ended without saying {text!r}"


async def test_the_same_command_resumes_after_a_kill_and_then_starts_anew(project):
    project.write(GATED)
    await kill_at(project, "x2")
    project.open_gate()

    resumed = project.outlast("run", "app.py")
    assert resumed.json == ["x1", "x2", "x3"]
    assert "with 1 step done" in resumed.err
    assert project.marks() == ["x1", "x2", "x2", "x3"]

    assert "Started run" in project.outlast("run", "app.py").err
    assert project.marks()[4:] == ["x1", "x2", "x3"]


async def test_an_id_resumes_without_its_input_and_refuses_another(project):
    project.write(GATED.replace(' = "x"', ""))
    await kill_at(project, "a2", "--id", "r", "--input", '"a"')
    project.open_gate()

    other = project.outlast("run", "app.py", "--id", "r", "--input", '"b"')
    other.assert_refused(2, "another input")
    assert project.marks() == ["a1", "a2"]

    assert project.outlast("run", "app.py", "--id", "r").json == ["a1", "a2", "a3"]
    ended = project.outlast("run", "app.py", "--id", "r")
    assert ended.json == ["a1", "a2", "a3"]
    assert "already ended" in ended.err
    assert project.marks() == ["a1", "a2", "a2", "a3"]


async def test_another_input_starts_a_run_of_its_own(project):
    project.write(GATED)
    await kill_at(project, "a2", "--input", '"a"')
    project.open_gate()
    assert project.outlast("run", "app.py", "--input", '"b"').json == ["b1", "b2", "b3"]


async def test_a_run_that_the_command_does_not_name_is_left_alone(project):
    project.write(GATED)
    await kill_at(project, "a2", "--input", '"a"')
    project.open_gate()
    project.outlast("run", "app.py", "--input", '"b"')
    assert project.marks() == ["a1", "a2", "b1", "b2", "b3"]


async def test_an_input_whose_type_fills_in_a_random_default_still_resumes(project):
    project.write("""
        from uuid import UUID, uuid4
        from pydantic import BaseModel, Field

        class Order(BaseModel):
            a: int
            b: int
            id: UUID = Field(default_factory=uuid4)

        @workflow
        async def job(ctx, order: Order):
            await ctx.step(mark, "first")
            await ctx.step(gate, "second")
    """)
    await kill_at(project, "second", "--input", '{"a": 1, "b": 2}')
    project.open_gate()
    assert project.outlast("run", "app.py", "--input", '{"b":2,"a":1}').code == 0
    assert project.marks() == ["first", "second", "second"]


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
async def test_a_signal_lets_the_step_in_flight_finish_and_begins_no_other(project, number, code):
    project.write(GATED)
    process = await start_until(project, "x2")
    process.send_signal(number)
    read_until(process, "steps in flight")
    project.open_gate()
    finish(process).assert_refused(code, "same command again")
    assert project.marks() == ["x1", "x2"]

    assert project.outlast("run", "app.py").json == ["x1", "x2", "x3"]
    assert project.marks() == ["x1", "x2", "x3"]


SLOW_TO_LOOK = """
import asyncio, outlast

async def slowly(*args, real=outlast.Engine.get_run, **options):
    if Path("slow").exists():
        Path("slow").unlink()
        await asyncio.sleep(0.3)  # as on a loaded machine
    return await real(*args, **options)

outlast.Engine.get_run = slowly
"""


async def test_no_step_begins_once_it_has_said_that_those_in_flight_finish(project):
    project.write(SLOW_TO_LOOK + GATED)
    process = await start_until(project, "x2")
    (slow := project.folder / "slow").touch()
    await until(lambda: not slow.exists(), "a slow look at the run")
    process.send_signal(signal.SIGINT)
    read_until(process, "steps in flight")
    project.open_gate()
    finish(process).assert_refused(130, "same command again")
    assert project.marks() == ["x1", "x2"]


async def test_a_second_ctrl_c_stops_at_once_even_if_a_step_blocks_the_loop(project):
    project.write("""
        async def hog():
            gate("hog")

        @workflow
        async def job(ctx):
            await ctx.step(hog)
    """)
    process = await start_until(project, "hog")
    process.send_signal(signal.SIGINT)
    read_until(process, "Ctrl-C again")
    process.send_signal(signal.SIGINT)
    finish(process).assert_refused(130, "will run again")


async def test_a_timeout_cuts_off_a_stuck_step_and_keeps_the_run(project):
    project.write(GATED)
    timed_out = project.outlast("run", "app.py", "--timeout", "100ms", "--id", "r")
    timed_out.assert_refused(124, 'After 100ms, run "r"', "same command again")
    project.open_gate()
    assert project.outlast("run", "app.py").json == ["x1", "x2", "x3"]


async def test_a_run_resumes_on_its_own_version_and_never_silently_starts_over(project):
    project.write(WAITING.format(version=1))
    process = project.start("run", "app.py", "--id", "r")
    read_until(process, 'Waiting for the signal "go"')
    process.terminate()
    finish(process).assert_refused(143, 'is waiting for the signal "go"')
    async with Engine(work=False) as engine:
        await engine.signal("r", "go", "now")

    project.write(WAITING.format(version=2))
    project.outlast("run", "app.py").assert_refused(2, 'no version "1"', "--id")

    project.write(WAITING.format(version=1) + WAITING.format(version=2))
    assert project.outlast("run", "app.py").json == [1, "now"]
    assert project.marks() == ["v1"]


def test_a_disk_that_fills_part_way_stops_the_command_and_loses_nothing(project):
    project.write("""
        def large(name):
            return mark(name) * 1_000_000

        @workflow
        async def job(ctx):
            await ctx.step(mark, "small")
            return len(await ctx.step(large, "large"))
    """)
    full = project.outlast_with_room_for(2_000_000, "run", "app.py")
    full.assert_refused(3, "disk is full", "same command again")
    assert project.outlast("run", "app.py").json == 5_000_000
    assert project.marks() == ["small", "large", "large"]
