"""Runs that change hands between whole engines on PostgreSQL. As a program, it is such a worker."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from outlast import Engine, workflow
from tests.support.engines import Clock, reaches, sql
from tests.support.postgres import Store
from tests.support.services import connect, split_schema
from tests.support.waiting import until


def book(connection, schema: str) -> int:
    connection.execute(f"INSERT INTO {schema}.bookings VALUES (1, %s)", [os.getpid()])
    if __name__ == "__main__":
        signal.raise_signal(signal.SIGSTOP)  # sent to the process, it may stop this thread late
    return os.getpid()


@workflow
async def booking(ctx, schema: str) -> int:
    return await ctx.transaction(book, schema)


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP")
async def test_a_process_that_is_paused_in_a_transaction_rolls_back_and_its_heir_books_once(
    postgres_url, pytestconfig
):
    sql(postgres_url, "CREATE TABLE bookings (seat integer PRIMARY KEY, by integer)")
    async with Engine(postgres_url, work=False) as client:
        await client.start(booking, split_schema(postgres_url)[1], id="x")
    command = [sys.executable, "-m", "tests.stores.test_postgres_ownership", postgres_url]
    with subprocess.Popen(command, cwd=pytestconfig.rootpath, stdout=subprocess.PIPE) as sleeper:
        try:
            assert os.WIFSTOPPED(os.waitpid(sleeper.pid, os.WUNTRACED)[1])
            async with Engine(postgres_url, workflows=[booking]) as heir:
                assert (await heir.wait_for_run("x")).output == os.getpid()
            sleeper.send_signal(signal.SIGCONT)
            assert sleeper.communicate()[0].split() == [b"completed", b"%d" % os.getpid()]
        finally:
            sleeper.kill()
    assert sql(postgres_url, "SELECT * FROM bookings") == [(1, os.getpid())]


async def test_a_rolling_restart_on_one_host_strands_no_run(postgres_url):
    done = []

    async def work(run_id: str, number: int):
        done.append((run_id, number))
        await asyncio.sleep(0.005)

    @workflow
    async def job(ctx):
        for number in range(10):
            await ctx.step(work, ctx.run_id, number)

    old = Engine(postgres_url, workflows=[job], lease="1h")
    await old.open()
    run_ids = [(await old.start(job)).id for _ in range(20)]
    for _ in range(3):
        new = Engine(postgres_url, workflows=[job], lease="1h")
        await new.open()
        await old.close()
        old = new
    for run_id in run_ids:
        await reaches(old, run_id, "completed")
    await old.close()
    assert len(done) == len(set(done)) == 200


async def test_a_deadline_stands_when_its_run_is_recovered(postgres_url):
    clock, begun = Clock(), []

    async def hang():
        begun.append(1)
        await asyncio.Future()

    @workflow
    async def job(ctx):
        async with asyncio.timeout(100):
            await ctx.step(hang)

    with Store(postgres_url, clock=clock) as dying, Store(postgres_url, clock=clock) as store:
        async with Engine(dying, workflows=[job], lease="1h", drain_timeout=0) as first:
            await first.start(job, id="x")
            await until(lambda: begun)
            clock.now += 99
        async with Engine(store, workflows=[job], lease="1h") as second:
            await until(lambda: len(begun) == 2)
            clock.now += 2
            await second.resume_due_timers()
            assert (await second.wait_for_run("x")).error.type == "TimeoutError"


async def test_a_run_that_is_started_in_the_callers_transaction_begins_at_its_commit(postgres_url):
    sql(postgres_url, "CREATE TABLE bookings (seat integer PRIMARY KEY, by integer)")
    async with Engine(postgres_url, workflows=[booking]) as engine:
        with connect(postgres_url) as connection:
            run = await engine.start(booking, engine.store.schema, connection=connection)
            assert await engine.list_runs() == []
        assert await run.result() == os.getpid()


async def _work(url):
    async with Engine(url, workflows=[booking], lease=0.5) as engine:
        result = await engine.wait_for_run("x")
    print(result.status, result.output)


if __name__ == "__main__":
    asyncio.run(_work(sys.argv[1]))
