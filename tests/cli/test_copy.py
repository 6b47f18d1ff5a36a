"""`outlast copy` and `copy_store` move a stopped deployment, wholly or not at all."""

import contextlib
import signal
import sqlite3
import tracemalloc

import pytest

from outlast import Engine, StoreError, SyncEngine, workflow
from outlast.stores import copy_store
from outlast.stores.contents import TABLES
from tests.cli.support import GATED, finish, read_until
from tests.support.services import connect
from tests.support.waiting import PATIENCE_S, until

ODD = "a \"quote', a \\, {NULL}, é, 🎉 and $1 @"


@pytest.fixture(params=["sqlite to postgres", "postgres to sqlite"])
def source_and_target(request, sqlite_url, postgres_url):
    pair = sqlite_url, postgres_url
    return pair if request.param.startswith("sqlite") else pair[::-1]


def rows_in(url):
    store = Engine(url).store
    store.open()
    with contextlib.closing(store), contextlib.closing(store.contents()) as whole:
        return {name: sorted(row for rows in whole.read(name) for row in rows) for name in TABLES}


def has_nothing(url):
    return not any(rows_in(url).values())


def seed(url, runs=1, input=None):
    with SyncEngine(url, work=False) as engine:
        return [engine.start("job", input).id for _ in range(runs)]


def shop(calls, *, mended):
    def note(name):
        calls.append(name)
        return name

    def pay():
        return note("pay") if mended else 1 / 0

    @workflow
    async def sleeper(ctx):
        await ctx.step(note, "before sleep")
        await ctx.sleep("1h")
        return "rested"

    @workflow
    async def talker(ctx):
        ctx.set_state("stage", ODD)
        ctx.emit(1)
        words = [await ctx.wait_for_signal("word") for _ in range(2)]
        ctx.emit(2)
        return words

    @workflow
    async def reader(ctx, name: str):
        return await ctx.wait_for_event(name)

    @workflow
    async def parent(ctx):
        return await ctx.child(reader, "for the child", id="child")

    @workflow(singleton=lambda _: "key")
    async def single(ctx, name: str):
        await ctx.wait_for_signal("go")
        return await ctx.step(note, name)

    @workflow
    async def buggy(ctx):
        await ctx.step(note, "before the bug")
        return "mended" if mended else undefined  # noqa: F821

    @workflow
    async def payer(ctx):
        return [await ctx.step(note, "reserve"), await ctx.step(pay)]

    return [sleeper, talker, reader, parent, single, buggy, payer]


async def stop_in_every_state(url, calls):
    async with Engine(url, workflows=shop(calls, mended=False)) as engine:
        for name in ("sleeper", "talker", "parent", "buggy", "payer"):
            await engine.start(name, id=name, tags=[ODD, name])
        await engine.start("reader", "news", id="reader")
        for name in ("first", "second"):
            await engine.start("single", name, id=name)
        await engine.signal("talker", "word", ODD, id="consumed")
        await engine.publish("kept", "for later", id="e")

        async def all_at_rest():
            statuses = {run.id: run.status for run in await engine.list_runs()}
            busy = {key for key, status in statuses.items() if status in ("pending", "running")}
            return "child" in statuses and busy <= {"second"}

        await until(all_at_rest)
    async with Engine(url, work=False) as client:
        await client.signal("second", "go")
    async with Engine(url, work=False, namespace="other") as client:
        await client.start("reader", "kept", id="reader")


async def test_runs_in_every_state_go_on_to_the_right_results(project, source_and_target):
    source, target = source_and_target
    calls = []
    await stop_in_every_state(source, calls)
    before = rows_in(source)
    assert all(before.values())

    done = project.outlast("copy", "--from", source, "--to", target, "--json")
    assert done.json == {name: len(rows) for name, rows in before.items()}
    assert "Tables of your own were not copied" in done.err
    assert rows_in(source) == before == rows_in(target)

    calls.clear()
    async with Engine(source, work=False) as old, Engine(target, work=False) as new:
        assert await new.list_runs() == await old.list_runs()
        assert len(await new.list_runs(tag=ODD)) == 5
        assert (await new.get_run("second")).waiting_for[0].kind == "singleton"
        assert (await new.get_run("buggy")).status == "blocked"
    async with Engine(target, workflows=shop(calls, mended=True)) as engine:
        assert await engine.get_state("talker", "stage") == ODD
        assert not await engine.signal("talker", "word", "a copy", id="consumed")
        assert not await engine.publish("kept", "a copy", id="e")
        await engine.signal("talker", "word", "last")
        await engine.publish("news", "read")
        await engine.publish("for the child", "passed up")
        await engine.signal("first", "go")
        await engine.retry("payer")
        await engine.start("reader", "kept", id="new")
        expected = {
            "talker": [ODD, "last"],
            "reader": "read",
            "parent": "passed up",
            "first": "first",
            "second": "second",
            "buggy": "mended",
            "payer": ["reserve", "pay"],
            "new": "for later",
        }
        for run_id, output in expected.items():
            assert (await engine.wait_for_run(run_id, timeout=PATIENCE_S)).output == output
        assert [value async for value in engine.stream("talker")] == [1, 2]
        assert (await engine.list_runs(limit=1))[0].id == "new"
        assert (await engine.get_run("sleeper")).status == "suspended"
        store_type = type(engine.store)
        in_two_hours = engine.store.now() + 7200
    later = store_type(target.removeprefix("sqlite:///"), clock=lambda: in_two_hours)
    with contextlib.closing(later):
        async with Engine(later, workflows=shop(calls, mended=True)) as engine:
            assert (await engine.wait_for_run("sleeper", timeout=PATIENCE_S)).output == "rested"
    assert [each for each in calls if each != "pay"] == ["first", "second"]
    assert calls.count("pay") == 1


async def test_a_live_worker_is_refused_even_paused_and_a_dead_ones_run_is_freed(
    project, ask, source_and_target
):
    source, target = source_and_target
    project.write(GATED.replace("@workflow", "@workflow(concurrency=1)"))  # so it holds a place too
    [run_id] = seed(source)
    worker = project.start("worker", "app.py", "--url", source, "--lease", "100ms")
    await until(lambda: "x2" in project.marks(), "the second step")
    worker.send_signal(signal.SIGSTOP)
    async with Engine(source, work=False) as client:

        async def lease_has_run_out():
            return not (await client.list_runs())[0].served

        await until(lease_has_run_out)
    ask("copy", "--from", source, "--to", target).assert_refused(3, "1 live worker")

    worker.kill()
    finish(worker)
    # PostgreSQL takes a moment to notice.
    await until(lambda: ask("copy", "--from", source, "--to", target).code == 0, "the copy")
    project.open_gate()
    assert project.outlast("run", "app.py", "--id", run_id, "--url", target).json == [
        "x1",
        "x2",
        "x3",
    ]
    assert project.marks() == ["x1", "x2", "x2", "x3"]


def test_a_target_that_is_in_use_is_refused_and_left_alone(ask, source_and_target):
    source, target = source_and_target
    seed(source)
    with SyncEngine(target, workflows=shop([], mended=True)):
        ask("copy", "--from", source, "--to", target).assert_refused(3, "target", "live worker")
    with SyncEngine(target, namespace="other", work=False) as client:
        client.publish("news")
    before = rows_in(target)
    ask("copy", "--from", source, "--to", target).assert_refused(3, "not empty")
    ask("copy", "--from", source, "--to", source).assert_refused(3, "not empty")
    assert rows_in(target) == before


def test_a_source_with_nothing_to_copy_creates_no_target(project, ask):
    ask("copy", "--from", "old.db", "--to", "new.db").assert_refused(3, "no database")
    seed("old.db", runs=0)
    ask("copy", "--from", "old.db", "--to", "new.db").assert_refused(3, "has no runs")
    seed("old.db")
    ask("copy", "--from", "old.db", "--to", "memory://").assert_refused(2, "in memory")
    assert list(project.files()) == ["old.db"]


def test_a_copy_that_is_killed_leaves_nothing_and_can_be_made_again(project, source_and_target):
    source, target = source_and_target
    seed(source, runs=3)
    program = """if True:
        import sys, time
        from outlast.stores import copy_store

        def on_progress(done, total):
            if done == total:
                print("all is written", file=sys.stderr, flush=True)
                time.sleep(600)

        copy_store(*sys.argv[1:], on_progress=on_progress)"""
    copying = project.start(source, target, python_args=("-c", program), bufsize=0)
    read_until(copying, "all is written")
    copying.kill()
    finish(copying)
    assert has_nothing(target)
    assert copy_store(source, target)["runs"] == 3


def test_a_write_to_the_source_during_the_copy_is_not_left_behind(source_and_target):
    source, target = source_and_target
    seed(source)
    with pytest.raises(StoreError, match="written to during the copy"):
        copy_store(source, target, on_progress=lambda *_: seed(source))
    assert has_nothing(target)


def test_a_copy_goes_through_a_pooler_both_ways(project, pooled_url):
    seed("old.db", runs=2, input=ODD)
    copy_store("old.db", pooled_url)
    copy_store(pooled_url, "new.db")
    assert rows_in("new.db") == rows_in("old.db")


def test_rows_that_do_not_arrive_are_noticed(sqlite_url, postgres_url):
    seed(sqlite_url)
    seed(postgres_url, runs=0)
    with connect(postgres_url, autocommit=True) as admin:
        admin.execute("CREATE RULE lose AS ON INSERT TO outlast_inputs DO INSTEAD NOTHING")
    with pytest.raises(StoreError, match="1 rows of inputs, and 0 reached"):
        copy_store(sqlite_url, postgres_url)
    assert has_nothing(postgres_url)


def test_the_source_file_stays_as_it_was_and_its_own_tables_stay_behind(project):
    seed(project.database)
    project.sql("CREATE TABLE orders AS SELECT 1")
    before = project.database.read_bytes()
    copy_store(project.database, "new.db")
    assert project.database.read_bytes() == before
    with contextlib.closing(sqlite3.connect("new.db")) as db:
        assert db.execute("SELECT name FROM sqlite_master WHERE name = 'orders'").fetchall() == []


def test_memory_does_not_grow_with_the_deployment(source_and_target):
    source, target = source_and_target
    seed(source, runs=40, input="x" * 1_000_000)
    tracemalloc.start()
    try:
        assert copy_store(source, target)["inputs"] == 40
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 25_000_000
