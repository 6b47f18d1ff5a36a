"""The commands that start runs and act on them, on each store."""

import json
from functools import partial

import pytest

from outlast import SyncEngine, workflow
from tests.support.waiting import PATIENCE_S


@pytest.fixture
def url(url_of_each_store):
    return url_of_each_store


@pytest.fixture
def give(ask, url):
    return lambda command, *args: ask(command, "--url", url, *args)


@pytest.fixture
def client(url):
    with SyncEngine(url, work=False) as engine:
        yield engine


def settle(url, run_id, *workflows, terminal=False):
    with SyncEngine(url, workflows=workflows) as engine:
        return engine.wait_for_run(run_id, terminal=terminal, timeout=PATIENCE_S)


finish = partial(settle, terminal=True)


@workflow
async def listener(ctx):
    return [await ctx.wait_for_signal("go"), await ctx.wait_for_event("news")]


def saga_of(calls, failures):
    def book():
        calls.append("book")

    def unbook(_):
        raise OSError("the hotel is down")

    def pay():
        calls.append("pay")
        if failures:
            raise failures.pop()

    @workflow
    async def saga(ctx):
        await ctx.step(book, undo=unbook)
        await ctx.step(pay)
        return "paid"

    return saga


def test_start_by_name_takes_its_options_and_a_repeat_starts_nothing(project, url, client):
    (project.folder / "in.json").write_text('{"a": 1}', encoding="utf-16")
    args = ("start", "job", "--url", url, "--id", "r", "--input", "@in.json")
    done = project.outlast(*args, "--priority", "-3", "--tag", "a", "--tag", "b", "--delay", "1h")
    assert (done.code, done.out) == (0, "r\n")
    assert 'No running worker serves "job"' in done.err
    run = client.get_run("r")
    assert (run.input, run.priority, run.tags) == ({"a": 1}, -3, ("a", "b"))
    assert (run.waiting_for[0].until - run.created_at).total_seconds() == pytest.approx(3600, abs=9)

    again = project.outlast(*args)
    assert (again.code, again.out) == (5, "r\n")
    assert "started before" in again.err


def test_start_from_a_module_checks_the_input_and_records_the_version(project):
    project.write("""
        print("noise")

        @workflow(version="7", tags=["own"])
        async def job(ctx, size: int): ...
    """)
    project.outlast("start", "app.py:job", "--input", '"x"').assert_refused(2, "valid integer")
    assert not project.database.exists()
    run = project.outlast("start", "app.py:job", "--input", "1", "--json").json
    assert (run["version"], run["tags"], run["status"]) == ("7", ["own"], "pending")


def test_a_signal_and_an_event_reach_the_run_and_an_id_counts_once(give, url, client):
    client.start("listener", id="r")
    settle(url, "r", listener)
    assert 'waiting for "go"' in give("signal", "r", "og").err
    assert "reads it when one does" in give("signal", "r", "go", '{"by": "me"}', "--id", "s").err
    give("signal", "r", "go", "2", "--id", "s").assert_refused(5, 'the signal "s" before')
    give("signal", "r", "go", "yes").assert_refused(2, "not valid JSON")
    assert give("publish", "news", "[1]", "--id", "e", "--json").json == {"name": "news", "id": "e"}
    give("publish", "news", "[2]", "--id", "e").assert_refused(5, '"e" before')

    assert finish(url, "r", listener).output == [{"by": "me"}, [1]]
    give("signal", "r", "go").assert_refused(5, "has ended")


def test_cancel_says_when_the_run_will_not_act_on_it_yet(give, url, client):
    @workflow
    async def broken(ctx):
        await ctx.step(int)
        return undefined  # noqa: F821

    for run_id, flow in (("asleep", listener), ("blocked", broken)):
        client.start(flow, id=run_id)
        settle(url, run_id, flow)
    asked = give("cancel", "asleep")
    assert (asked.code, "No running worker" in asked.err) == (0, True)
    assert finish(url, "asleep", listener).status == "cancelled"
    give("cancel", "asleep").assert_refused(5, "already ended")

    assert "It is blocked" in give("cancel", "blocked").err
    assert client.get_run("blocked").status == "blocked"
    assert give("cancel", "blocked", "--force", "--json").json["status"] == "cancelled"


def test_retry_and_fork_go_on_from_recorded_steps_and_show_tells_the_story(give, url, client):
    calls = []
    saga = saga_of(calls, [ValueError("declined")])
    client.start(saga, id="r")
    finish(url, "r", saga)
    assert 'the undo of "book" failed; ValueError: declined' in give("list").out
    assert "the hotel is down" in give("show", "r").out
    assert give("show", "r", "--json").json["failed_undos"][0]["undo"] == "unbook"

    assert give("retry", "r", "--json").json["generation"] == 2
    give("retry", "r").assert_refused(5, "is pending")
    assert finish(url, "r", saga).output == "paid"
    shown = give("show", "r").out
    assert "completed, in generation 2" in shown
    assert "failed: ValueError: declined" in shown.partition("Earlier generations")[2]
    assert "unbook (undo)  1 failed" in give("show", "r", "--generation", "1").out
    assert "declined" in give("export", "r", "--generation", "1").out
    give("show", "r", "--generation", "3").assert_refused(2, "generation 3")

    calls.clear()
    assert give("fork", "r", "--from-step", "pay", "--id", "f").out == "f\n"
    assert (finish(url, "f", saga).output, calls) == ("paid", ["pay"])
    numbered = give("fork", "r", "--from-step", "1").out.strip()
    assert (finish(url, numbered, saga).output, calls) == ("paid", ["pay", "book", "pay"])
    give("fork", "r", "--from-step", "ship").assert_refused(2, "1 book")
    give("fork", "r", "--from-step", "1", "--id", "f").assert_refused(2, "already exists")


def test_retry_with_accept_args_frees_a_run_whose_arguments_changed(give, url, client):
    def version(amount):
        @workflow
        async def job(ctx):
            return [await ctx.step(abs, amount), await ctx.wait_for_signal("go")]

        return job

    client.start("job", id="r")
    settle(url, "r", version(1))
    client.signal("r", "go", "gone")
    assert settle(url, "r", version(2)).status == "blocked"
    assert give("retry", "r", "--accept-args").code == 0
    assert finish(url, "r", version(2)).output == [1, "gone"]


def test_list_and_show_know_parents_children_and_what_each_waits_for(give, url, client):
    @workflow
    async def parent(ctx):
        await ctx.all(listener, [None] * 2)

    client.start(parent, id="p")
    settle(url, "p", parent)
    children = [run["id"] for run in give("list", "--parent", "p", "--json").json]
    assert len(children) == 2
    client.signal(children[0], "go")
    settle(url, children[0], listener)

    listed = give("list").out
    assert "waits for child runs" in listed
    assert 'waits for the event "news"' in listed
    assert "Parent    p" in give("show", children[0]).out
    assert all(each in give("show", "p").out.partition("Children: ")[2] for each in children)
    shown = json.loads(give("show", "p", "--json").out)
    assert [(each["id"], each["parent"]) for each in shown["children"]] == [
        (each, "p") for each in reversed(children)
    ]
    give("list", "--parent", "q").assert_refused(2, '"q" was not found')


@pytest.mark.parametrize(
    "command",
    [("signal", "r", "go"), ("cancel", "r"), ("retry", "r"), ("fork", "r", "--from-step", "1")],
    ids=lambda command: command[0],
)
def test_a_missing_database_is_not_created_and_an_unknown_run_is_named(project, ask, command):
    ask(*command).assert_refused(3, "no database")
    assert project.files() == {}
    with SyncEngine(work=False):
        ask(*command).assert_refused(2, 'Run "r" was not found')


def test_an_event_is_not_published_into_memory(ask):
    ask("publish", "news", "--url", "memory://").assert_refused(2, "memory")


@pytest.mark.parametrize(
    "url_given",
    [
        "postgresql://me:s3cr3t@127.0.0.1/db",
        "postgres://me:s3cr3t@s3cr3t@127.0.0.1/db",
        "postgresql://me@127.0.0.1/db?password=s3cr3t",
        f"postgresql://me:{'s3cr3t' * 60}@127.0.0.1/db",
    ],
    ids=["plain", "with an at", "in the query", "long"],
)
def test_a_url_in_the_wrong_place_is_quoted_without_its_password(ask, url_given):
    with SyncEngine(work=False):
        for command in (["list"], ["show"], ["cancel"], ["list", "--limit"], []):
            done = ask(*command, url_given)
            done.assert_refused(2)
            assert "s3cr3t" not in done.err


def test_a_misspelt_start_is_told_the_name_that_a_worker_serves(project):
    with SyncEngine(workflows=[listener]):
        assert 'Did you mean "listener"?' in project.outlast("start", "listner").err
        assert "Did you mean" not in project.outlast("start", "billing").err


def test_an_error_of_outlasts_is_shown_without_its_private_module(give, client, url):
    client.start("listener", 1, id="r")
    finish(url, "r", listener)
    assert "Error     InvalidInputError: " in give("show", "r").out
