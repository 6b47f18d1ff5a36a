"""The first lines of `outlast show`, which say what holds a run up."""

import asyncio
import re
import shlex

import pytest

from outlast import Engine, SyncEngine, workflow
from tests.cli.support import GATED
from tests.support.waiting import until


def decline():
    raise ValueError("card declined")


@workflow
async def approval(ctx):
    return await ctx.wait_for_signal("go ahead")


@workflow
async def middle(ctx):
    await ctx.child(approval, id="lowest")


@workflow
async def family(ctx):
    await ctx.child(middle, id="middle")


@workflow(singleton=lambda account: account)
async def sync(ctx, account: str):
    await ctx.wait_for_signal("done")


@workflow
async def counting(ctx):
    await ctx.wait_for_signal("count", type=int)
    await ctx.sleep("1h")


@workflow
async def charging(ctx, attempts: int):
    await ctx.step(decline, attempts=attempts, backoff="1h")


@pytest.fixture
def lines(ask):
    """What `show` has under each label."""

    def lines(*args):
        shown = ask("show", *args)
        assert shown.code == 0, shown.err
        top = shown.out.partition("\n\n")[0]
        rows = re.findall(r"(?m)^(\S.*?)  +(.*(?:\n +.*)*)", top)
        return {label: " ".join(text.split()) for label, text in rows}

    return lines


def settle(*starts, **options):
    with SyncEngine(workflows=[approval, middle, family, sync, charging], **options) as engine:
        for run_id, *what in starts:
            engine.start(*what, id=run_id)
            engine.wait_for_run(run_id, terminal=False)


def test_the_next_command_works_as_it_is_printed(lines, ask):
    settle(("it's 42", approval), namespace="eu")
    shown = lines("it's 42", "--namespace", "eu")
    assert 'No running worker serves "approval"' in shown["Worker"]
    [command] = re.findall("`outlast (.*)`", shown["Next"])
    assert ask(*shlex.split(command)).code == 0
    with SyncEngine(workflows=[approval], namespace="eu") as engine:
        assert engine.wait_for_run("it's 42").status == "completed"
    assert not {"Next", "Worker", "Waiting"} & set(lines("it's 42", "--namespace", "eu"))


def test_the_next_command_does_not_repeat_the_url(lines):
    settle(("r", approval), url="private.db")
    assert "--url ...`" in lines("r", "--url", "private.db")["Next"]


def test_a_step_that_will_be_tried_again_shows_its_last_error(lines):
    settle(("again", charging, 3), ("over", charging, 1))
    expected = "step 1 decline has failed 1 time, last with ValueError: card declined"
    assert lines("again")["Failing"] == expected
    assert "Failing" not in lines("over")
    assert "`outlast retry over`" in lines("over")["Next"]


async def test_a_parent_names_the_lowest_run_that_it_waits_for(lines):
    async with Engine(workflows=[approval, middle, family]) as engine:
        await engine.start(family, id="top")

        async def all_wait():
            return len(await engine.list_runs(status="suspended")) == 3

        await until(all_wait)
    held_by = (await asyncio.to_thread(lines, "top"))["Held by"]
    assert held_by.startswith('run "lowest", which is suspended: waits for the signal "go ahead"')
    assert "middle" not in held_by


def test_a_singleton_names_the_run_ahead_of_it(lines, ask):
    with SyncEngine(workflows=[sync]) as engine:
        engine.start(sync, "another account", id="unrelated")
        for run_id in ("first", "second", "third"):
            engine.start(sync, "acme", id=run_id)
        engine.wait_for_run("first", terminal=False)
        asyncio.run(until(lambda: engine.get_run("third").waiting_for))
    assert re.findall('run "(.*?)"', lines("third")["Held by"]) == ["first"]
    assert ask("show", "first", "--json").json["singleton"] == "acme"


def test_a_payload_that_was_rejected_is_shown_until_another_ends_the_wait(lines):
    with SyncEngine(workflows=[counting]) as engine:
        run = engine.start(counting, id="r")
        run.signal("count", "many")
        asyncio.run(until(lambda: "rejected" in str(engine.get_history("r").timeline())))
        assert re.match('the signal "count": .*int', lines("r")["Rejected"])
        run.signal("count", 3)
        asyncio.run(until(lambda: "timer" in str(engine.get_run("r").waiting_for)))
    assert "Rejected" not in lines("r")


def test_an_input_that_does_not_fit_is_not_answered_with_a_retry_alone(lines):
    with SyncEngine(work=False) as engine:
        engine.start("charging", "many", id="r")
    with SyncEngine(workflows=[charging]) as engine:
        engine.wait_for_run("r")
    assert "start a new run" in lines("r")["Next"]


def test_a_step_is_running_until_its_worker_dies_and_then_cut_off(project, lines):
    project.write(GATED)
    worker = project.start("run", "app.py", "--id", "r")
    asyncio.run(until(lambda: "x2" in project.marks()))
    shown = lines("r")
    assert shown["Running"].startswith("step 2 gate, for ")
    assert not {"Cut off", "Worker"} & set(shown)

    worker.kill()
    worker.wait()
    shown = lines("r")
    assert shown["Cut off"] == "step 2 gate, which will run again"
    assert "The worker that had it died" in shown["Worker"]
    assert "Running" not in shown


def test_a_step_that_a_stopping_worker_gave_up_on_is_cut_off(project, lines):
    project.write(GATED)
    with SyncEngine(work=False) as engine:
        engine.start("job", id="r")
    worker = project.start("worker", "app.py", "--drain-timeout", "0.01")
    asyncio.run(until(lambda: "x2" in project.marks()))
    worker.terminate()
    assert worker.wait() == 124
    shown = lines("r")
    assert shown["Cut off"] == "step 2 gate, which will run again"
    assert "died" not in shown["Worker"]


def test_a_retry_or_a_fork_that_has_not_begun_has_nothing_cut_off(lines, ask):
    settle(("r", charging, 1))
    assert ask("fork", "r", "--from-step", "1", "--id", "forked").code == 0
    assert ask("retry", "r").code == 0
    for run_id in ("r", "forked"):
        assert lines(run_id)["Status"].startswith("pending")
        assert "Cut off" not in lines(run_id)
