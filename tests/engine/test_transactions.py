"""`ctx.transaction` and `start(connection=...)`, under real engines."""

import asyncio
import contextlib
import signal
import sqlite3
import threading
from functools import partial

import psycopg
import pytest

from outlast import (
    CommitUnknownError,
    Engine,
    EngineClosedError,
    InvalidOptionError,
    RunConflictError,
    RunNotFoundError,
    StoreUnavailableError,
    SyncEngine,
    current_step,
    workflow,
)
from outlast.testing import create_test_engine, fail_once
from tests.support.engines import doubling, listening, on_postgres, reaches, sql
from tests.support.every_commit import waits_for
from tests.support.services import connect, split_schema
from tests.support.waiting import PATIENCE_S, until
from tests.support.worker_program import open_gate, read_ledger

LEDGER = "CREATE TABLE ledger (id integer PRIMARY KEY, amount integer)"


def with_ledger(url):
    """On PostgreSQL the user's code meets the server's search path, so the URL sets it."""
    sql(url, LEDGER)
    if not on_postgres(url):
        return url
    return url.replace("schema=", f"options=-csearch_path%3D{split_schema(url)[1]}&schema=")


@pytest.fixture
def url(url_of_each_store):
    return with_ledger(url_of_each_store)


def rows(url):
    return sql(url, "SELECT id, amount FROM ledger ORDER BY id")


def connection_to(url):
    db = connect(url) if on_postgres(url) else sqlite3.connect(url.removeprefix("sqlite:///"))
    return contextlib.closing(db)


def add(db, amount: int) -> int:
    """A second commit of it would show as a second row."""
    count = db.execute("SELECT count(*) FROM ledger").fetchone()[0]
    db.execute(f"INSERT INTO ledger VALUES ({count + 1}, {amount})")
    return count + 1


@workflow
async def adding(ctx, amount: int) -> int:
    return await ctx.transaction(add, amount)


def raises(db):
    add(db, 1)
    raise LookupError


def commits(db):
    add(db, 1)
    db.commit()


def returns_what_cannot_be_stored(db):
    add(db, 1)
    return object()


def breaks_a_constraint(db):
    db.execute("INSERT INTO ledger VALUES (1, 1), (1, 1)")


async def test_a_function_that_fails_leaves_nothing_and_its_error_reaches_the_body(url):
    @workflow
    async def failing(ctx):
        errors = []
        for function in (raises, returns_what_cannot_be_stored, breaks_a_constraint, commits):
            try:
                await ctx.transaction(function)
            except psycopg.errors.UniqueViolation as error:
                errors.append(error.diag.constraint_name)
            except Exception as error:
                errors.append(type(error).__name__)
        await ctx.transaction(add, 5)
        return errors

    async with Engine(url, workflows=[failing]) as engine:
        errors = await engine.run(failing)
    assert errors[:3] == [
        "LookupError",
        "SerializationError",
        "ledger_pkey" if on_postgres(url) else "IntegrityError",
    ]
    assert len(errors) == 4
    assert rows(url) == [(1, 5)]


async def test_it_commits_once_whichever_commit_of_the_engine_fails(at_every_commit):
    url = at_every_commit.args[0]
    table = f"{split_schema(url)[1]}.calls" if on_postgres(url) else "calls"

    def count_calls(db) -> int:
        run_id = current_step().run_id
        db.execute(f"CREATE TABLE IF NOT EXISTS {table} (run text)")
        db.execute(f"INSERT INTO {table} VALUES ('{run_id}')")
        return db.execute(f"SELECT count(*) FROM {table} WHERE run = '{run_id}'").fetchone()[0]

    @workflow
    async def thrice(ctx):
        return [await ctx.transaction(count_calls) for _ in range(3)]

    async def scenario(engine):
        assert await engine.run(thrice) == [1, 2, 3]

    assert await at_every_commit(scenario, thrice) > 3


@pytest.mark.parametrize("fault", ["landed", "not landed", "unavailable"])
async def test_it_commits_once_when_its_own_commit_fails(store, url, monkeypatch, fault):
    def transact(*args):
        monkeypatch.undo()
        if fault == "landed":
            store.transact(*args)
        raise (StoreUnavailableError if fault == "unavailable" else CommitUnknownError)("injected.")

    monkeypatch.setattr(store, "transact", transact)
    async with Engine(store, workflows=[adding]) as engine:
        assert await engine.run(adding, 5) == 1
    assert rows(url) == [(1, 5)]


async def test_a_process_that_is_killed_inside_it_leaves_nothing(url, start_worker, tmp_path):
    first = await start_worker()
    async with Engine(url, work=False) as client:
        run = await client.start("transacting", str(tmp_path))
        await until(lambda: read_ledger(tmp_path))
        first.kill()
        second = await start_worker()
        open_gate(tmp_path)
        assert await run.result(timeout=PATIENCE_S) == second.pid
    assert rows(url) == [(1, second.pid)]


@pytest.mark.postgres_only  # in SQLite the paused writer holds the only lock
async def test_a_worker_that_is_paused_inside_it_rolls_back_and_stops(url, start_worker, tmp_path):
    paused = await start_worker(lease=1)
    async with Engine(url, work=False) as client:
        run = await client.start("transacting", str(tmp_path))
        await until(lambda: read_ledger(tmp_path))
        paused.send_signal(signal.SIGSTOP)
        successor = await start_worker()
        open_gate(tmp_path)
        assert await run.result(timeout=PATIENCE_S) == successor.pid

        paused.send_signal(signal.SIGCONT)
        paused.stdin.close()
        assert await asyncio.to_thread(paused.wait, PATIENCE_S) == 0
        assert [step.attempts for step in (await client.get_history(run.id)).steps()] == [1]
    assert rows(url) == [(1, successor.pid)]
    assert [entry["pid"] for entry in read_ledger(tmp_path)] == [paused.pid, successor.pid]
    assert "Traceback" not in paused.log.read_text()


async def test_a_serialisation_failure_is_tried_again_and_is_never_the_result(postgres_url):
    url, both_have_read, calls = with_ledger(postgres_url), threading.Barrier(2), []
    sql(url, "INSERT INTO ledger VALUES (1, 0)")

    def increase(db) -> int:
        db.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        amount = db.execute("SELECT amount FROM ledger").fetchone()[0] + 1
        calls.append(amount)
        if len(calls) <= 2:
            both_have_read.wait(PATIENCE_S)
        db.execute("UPDATE ledger SET amount = %s", [amount])
        return amount

    @workflow
    async def increasing(ctx):
        return await ctx.transaction(increase)

    async with Engine(url, workflows=[increasing]) as engine:
        outputs = await asyncio.gather(engine.run(increasing), engine.run(increasing))
    assert (sorted(outputs), rows(url)) == ([1, 2], [(1, 2)])
    assert len(calls) > 2


@pytest.mark.parametrize("force", [False, True])
async def test_a_cancel_keeps_it_with_its_record_and_force_keeps_neither(postgres_url, force):
    url, inside, go_on = with_ledger(postgres_url), threading.Event(), threading.Event()

    def slow(db):
        add(db, 5)
        inside.set()
        go_on.wait(PATIENCE_S)

    @workflow
    async def slowly(ctx):
        await ctx.transaction(slow)

    async with Engine(url, workflows=[slowly]) as engine:
        run = await engine.start(slowly)
        await until(inside.is_set)
        await run.cancel(force=force)
        go_on.set()
        await reaches(engine, run.id, "cancelled")
        await (await engine.retry(run.id)).result(timeout=PATIENCE_S)
    assert rows(url) == [(1, 5)]


async def test_many_at_once_all_commit(url):
    sql(url, "INSERT INTO ledger VALUES (1, 0)")

    def increase(db) -> int:
        return db.execute("UPDATE ledger SET amount = amount + 1 RETURNING amount").fetchall()[0][0]

    @workflow
    async def fanning(ctx):
        return await asyncio.gather(*(ctx.transaction(increase) for _ in range(5)))

    async with Engine(url, workflows=[fanning]) as one, Engine(url, workflows=[fanning]) as two:
        outputs = await asyncio.gather(*(each.run(fanning) for each in (one, two) * 3))
    assert sorted(amount for output in outputs for amount in output) == list(range(1, 31))


async def test_the_test_engine_runs_it_for_real_or_as_a_stub():
    @workflow
    async def setting_up(ctx):
        await ctx.transaction(lambda db: db.execute(LEDGER).close(), name="create")

    async def async_stub(db, amount):
        return 77

    async with create_test_engine() as t:
        await t.run(setting_up)
        assert [(await t.run(adding, 5)).output for _ in range(2)] == [1, 2]
        t.stub(add, fail_once(9))
        assert (await t.run(adding, 5, id="r")).error.message == "injected failure"
        assert (await t.retry("r")).output == 9
        t.stub(add, async_stub)
        assert (await t.run(adding, 5)).output == 77


# Starting a run in the caller's transaction


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_a_row_and_its_run_share_one_fate(url, ending):
    async with Engine(url, workflows=[listening]) as engine:
        with connection_to(url) as db:
            add(db, 5)
            run = await engine.start(listening, connection=db, signals={"go": 3})
            assert await engine.list_runs() == []
            getattr(db, ending)()
        if ending == "commit":
            assert (await run.result(timeout=PATIENCE_S), rows(url)) == (3, [(1, 5)])
        else:
            assert rows(url) == []
            with pytest.raises(RunNotFoundError):
                await run.result()


async def test_the_test_engine_takes_a_connection_to_its_store(url):
    async with create_test_engine(store=url) as t:
        with connection_to(url) as db:
            run = await t.engine.start(adding, 5, connection=db)
            db.commit()
        assert (await t.finish(run.id)).output == 1


async def test_an_async_connection_will_do_for_an_engine_but_not_for_a_sync_one(postgres_url):
    async with (
        Engine(postgres_url, workflows=[doubling]) as engine,
        await psycopg.AsyncConnection.connect(split_schema(postgres_url)[0]) as db,
    ):
        with SyncEngine(postgres_url) as other, pytest.raises(InvalidOptionError, match="async"):
            other.start(doubling, 1, connection=db)
        run = await engine.start(doubling, 2, connection=db)
        await db.commit()
        assert await run.result(timeout=PATIENCE_S) == 4


async def test_a_repeated_start_gives_the_same_run_and_drops_nothing_silently(url):
    async with Engine(url, workflows=[doubling, listening]) as engine:
        await engine.start(doubling, 1, id="d")
        await engine.start(listening, id="l")
        with connection_to(url) as db:
            start = partial(engine.start, connection=db)
            assert (await start(doubling, 1, id="d")).id == "d"
            with pytest.raises(RunConflictError, match="another input"):
                await start(doubling, 2, id="d")
            with pytest.raises(RunConflictError, match="Nothing was sent"):
                await start(listening, id="l", signals={"go": 1})


async def test_a_singleton_that_is_started_so_waits_for_its_turn(url):
    @workflow(singleton=lambda _: "all")
    async def in_turn(ctx):
        return await ctx.wait_for_signal("go")

    async with Engine(url, workflows=[in_turn]) as engine:
        holder = await engine.start(in_turn)
        with connection_to(url) as db:
            run = await engine.start(in_turn, connection=db, signals={"go": 1})
            db.commit()
        await waits_for(engine, run.id, "singleton")
        await holder.signal("go")
        assert await run.result(timeout=PATIENCE_S) == 1


@pytest.mark.parametrize(("work", "has_tables"), [(True, True), (False, False), (False, True)])
def test_a_sync_engine_does_not_wait_for_the_callers_own_lock_to_open(url, path, work, has_tables):
    if has_tables:
        with SyncEngine(url):
            pass
    with contextlib.closing(SyncEngine(url, work=work)) as engine, connection_to(url) as db:
        add(db, 1)
        if has_tables and not work:
            engine.start(doubling, 1, connection=db)
        else:
            with pytest.raises(EngineClosedError, match=r"Call open\(\) before"):
                engine.start(doubling, 1, connection=db)


def test_a_sync_engine_starts_a_run_from_a_request_and_from_a_transaction(url):
    def add_and_start(db, amount: int) -> str:
        add(db, amount)
        return engine.start(doubling, amount, connection=db).id

    @workflow
    async def starting(ctx, amount: int):
        return await ctx.transaction(add_and_start, amount)

    with SyncEngine(url, workflows=[starting, doubling]) as engine, connection_to(url) as db:
        add(db, 1)
        run = engine.start(starting, 4, connection=db)
        db.commit()
        assert engine.wait_for_run(run.result(PATIENCE_S)).output == 8
    assert rows(url) == [(1, 1), (2, 4)]
