"""`outlast list` and `outlast show`."""

import asyncio
import os
from importlib.metadata import version

import pytest

from outlast import Context, SyncEngine, workflow
from tests.cli.support import finish

HOSTILE = "\x1b]0;title\x07\x9b2J\r[bold red]loud[/]"


async def double(number: int) -> int:
    return 2 * number


def fail(text):
    raise ValueError(text)


@workflow
async def doubling(ctx: Context, steps: int) -> int:
    return sum(await asyncio.gather(*(ctx.step(double, n) for n in range(steps))))


@workflow(tags=["[risky]"])
async def failing(ctx: Context, text: str):
    await ctx.step(fail, text)


@workflow
async def waiting(ctx: Context):
    await ctx.wait_for_signal("approved", timeout="3 days")


@workflow
async def mistaken(ctx: Context):
    return ctx.no_such_thing


def record(*starts, **options):
    with SyncEngine(workflows=[doubling, failing, waiting, mistaken], **options) as engine:
        for run_id, *what in starts:
            engine.start(*what, id=run_id)
            engine.wait_for_run(run_id, terminal=False)


@pytest.fixture
def four_runs(project):
    record(
        ("done", doubling, 3),
        ("failed", failing, HOSTILE),
        ("waiting", waiting),
        ("blocked", mistaken),
    )


def ids(outcome):
    return [run["id"] for run in outcome.json]


def test_list_says_how_each_run_stands_newest_first(four_runs, ask):
    heading, blocked, waits, failed, done = ask("list").out.splitlines()
    assert heading.split()[:3] == ["ID", "WORKFLOW", "STATUS"]
    assert "met a mistake in mistaken" in blocked
    assert "): AttributeError: " in blocked
    assert 'waits for the signal "approved"' in waits
    assert waits.endswith("no worker")
    assert "ValueError" in failed
    assert done.split()[:3] == ["done", "doubling", "completed"]


def test_list_filters(four_runs, ask):
    assert ids(ask("list", "--json", "--status", "failed,BLOCKED")) == ["blocked", "failed"]
    assert ids(ask("list", "--json", "--workflow", "doubling")) == ["done"]
    assert ids(ask("list", "--json", "--tag", "[risky]")) == ["failed"]
    assert "No such runs" in ask("list", "--tag", "other").err
    ask("list", "--status", "done").assert_refused(2, "completed")


def test_list_says_how_to_get_the_next_page_only_if_there_is_one(four_runs, ask):
    first = ask("list", "--json", "--limit", "2")
    assert ids(first) == ["blocked", "waiting"]
    assert first.err.endswith("--after waiting\n")
    second = ask("list", "--json", "--limit", "2", "--after", "waiting")
    assert (ids(second), second.err) == (["failed", "done"], "")


def test_url_and_namespace_choose_where_to_look(ask, url, monkeypatch):
    record(("ours", doubling, 1), url=url, namespace="team")
    assert ids(ask("list", "--json", "--url", url)) == []
    monkeypatch.setenv("OUTLAST_URL", url)
    assert ids(ask("list", "--json", "--namespace", "team")) == ["ours"]


def test_show_gives_the_values_and_the_timeline(four_runs, ask):
    text = ask("show", "done").out
    for expected in ("Input     3", "Output    6", "double  3 completed", "double(number=2)"):
        assert expected in text
    run = ask("show", "done", "--json").json
    assert (run["input"], run["output"], run["problems"]) == (3, 6, [])
    assert [step["status"] for step in run["steps"]] == ["completed"] * 3
    assert run["timeline"][-1]["text"] == "completed with 6"


def test_show_says_why_a_run_does_not_go_on(four_runs, ask):
    assert "no_such_thing" in ask("show", "blocked").out
    assert "raise ValueError(text)" in ask("show", "failed").out
    unserved = ask("show", "waiting").out
    assert 'Waiting   for the signal "approved" until' in unserved
    assert 'No running worker serves "waiting"' in unserved
    with SyncEngine(workflows=[waiting]):
        assert "No running worker" not in ask("show", "waiting").out


def test_show_keeps_a_long_run_short_unless_asked(ask):
    record(("long", doubling, 1_000))
    brief = ask("show", "long").out
    assert len(brief.splitlines()) < 60
    assert "1,000 completed" in brief
    assert "--all" in brief
    assert brief.endswith("completed with 999000\n")
    assert ask("show", "long", "--all").out.count("double returned") == 1_000


@pytest.mark.parametrize(
    ("damage", "still_shown"),
    [
        ("UPDATE outlast_journal SET entries = 'junk'", "Output    6"),
        ("UPDATE outlast_journal SET entries = x'ff00'", "Output    6"),
        ("UPDATE outlast_inputs SET input = '{junk'", "Output    6"),
        ("UPDATE outlast_runs SET result = '{junk'", "double(number=2)"),
    ],
)
def test_show_gives_what_is_left_of_a_damaged_run(project, ask, damage, still_shown):
    record(("done", doubling, 3))
    project.sql(damage)
    shown = ask("show", "done")
    assert shown.code == 0
    assert still_shown in shown.out
    assert "Damaged" in shown.out
    assert len(ask("show", "done", "--json").json["problems"]) == 1
    assert ids(ask("list", "--json")) == ["done"]


@pytest.mark.parametrize(
    "command",
    [
        "list",
        "list --json",
        "show failed",
        "show failed --all",
        "show failed --json",
        "export failed",
    ],
)
def test_stored_text_cannot_steer_the_terminal(four_runs, ask, command):
    text = ask(*command.split()).out
    assert "[bold red]loud[/]" in text
    assert not set(text) & set("\x1b\x07\x9b\r")


def test_a_closed_pipe_is_quiet(four_runs, project):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    done = finish(project.start("list", stdout=writing_end))
    os.close(writing_end)
    assert (done.code, done.err) == (141, "")


def test_text_that_the_terminal_cannot_encode_is_escaped(project):
    record(("café", doubling, 1))
    assert "caf\\xe9" in project.outlast("list", env={"PYTHONIOENCODING": "ascii"}).out


def test_listing_imports_neither_rich_nor_pydantic(four_runs, project):
    done = project.outlast("list", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.err.splitlines()}
    assert "click" in imported
    assert not imported & {"rich", "pydantic"}


def test_version(ask):
    assert ask("--version").out == f"outlast {version('outlast')}\n"
