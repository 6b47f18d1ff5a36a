"""Worker processes that share a database, and are killed, paused and stalled."""

import asyncio
import contextlib
import os
import random
import signal
import subprocess
import sys
from collections import Counter

import pytest

from outlast import Engine
from tests.support.engines import doubling, on_postgres, reaches, sql, write_lock
from tests.support.faulty_store import FaultyStore
from tests.support.forking import Popen
from tests.support.waiting import until
from tests.support.worker_program import busy, forking, gated, hogging, open_gate, read_ledger

needs_posix = pytest.mark.skipif(sys.platform == "win32", reason="needs SIGSTOP or fork")


@pytest.fixture
async def client(url):
    async with Engine(url, work=False) as client:
        yield client


async def at_gate(folder, times=1):
    await until(lambda: len(read_ledger(folder, "gate")) >= times, "a step to reach the gate")
    return read_ledger(folder, "gate")


async def test_a_killed_workers_run_moves_at_once_and_its_step_keeps_its_key(
    client, start_worker, tmp_path
):
    victim = await start_worker(lease="1h")
    run = await client.start(gated, str(tmp_path))
    await at_gate(tmp_path)
    heir = await start_worker(lease="1h")
    victim.kill()
    first, second = await at_gate(tmp_path, 2)
    open_gate(tmp_path)
    assert await run.result() == heir.pid
    assert first["key"] == second["key"]
    assert [entry["what"] for entry in read_ledger(tmp_path)] == ["before", "gate", "gate", "after"]


@needs_posix
async def test_a_killed_workers_run_moves_at_once_though_its_forked_child_lives(
    client, start_worker, tmp_path
):
    victim = await start_worker(lease="1h")
    run = await client.start(forking, str(tmp_path))
    await at_gate(tmp_path)
    victim.kill()
    victim.wait()

    async def is_unserved():  # PostgreSQL takes a moment to see that the connection has closed
        return not (await client.get_run(run.id)).served

    await until(is_unserved)
    await start_worker(lease="1h")
    await at_gate(tmp_path, 2)


@needs_posix
async def test_a_worker_paused_past_its_lease_is_fenced_and_joins_again(
    client, start_worker, tmp_path, url
):
    sleeper = await start_worker(lease=0.3)
    run = await client.start(gated, str(tmp_path))
    await at_gate(tmp_path)
    # On SQLite, a process that is paused in the middle of a write holds up all others.
    with contextlib.nullcontext() if on_postgres(url) else write_lock(url):
        sleeper.send_signal(signal.SIGSTOP)
        os.waitpid(sleeper.pid, os.WUNTRACED)
    heir = await start_worker(lease="1h")
    await at_gate(tmp_path, 2)

    open_gate(tmp_path, sleeper.pid)
    sleeper.send_signal(signal.SIGCONT)
    await until(lambda: "joining again" in sleeper.log.read_text(), "the worker to notice")
    open_gate(tmp_path)
    assert await run.result() == heir.pid
    assert [entry["pid"] for entry in read_ledger(tmp_path, "after")] == [heir.pid]

    heir.kill()
    assert await client.run(gated, str(tmp_path)) == sleeper.pid


async def test_a_step_that_blocks_the_loop_for_longer_than_the_lease_keeps_its_run(
    client, start_worker, tmp_path, url
):
    hog = await start_worker(lease=0.3)
    run = await client.start(hogging, str(tmp_path))
    await at_gate(tmp_path)

    def lease_end():
        return sql(url, "SELECT lease_until FROM outlast_workers")[0][0]

    # A rival whose clock stands just past the lease as it was, so that load cannot decide.
    after_the_lease = lease_end() + 0.1
    await until(lambda: lease_end() > after_the_lease + 0.3, "the lease to be renewed")
    with contextlib.closing(FaultyStore(url, clock=lambda: after_the_lease)) as store:
        async with Engine(store, workflows=[hogging]) as rival:
            await rival.resume_due_timers()
    open_gate(tmp_path)
    assert await run.result() == hog.pid
    assert len(read_ledger(tmp_path)) == 1


async def test_a_loop_that_stays_stalled_loses_its_run(client, start_worker, tmp_path):
    await start_worker(lease=0.3, max_stall=0.3)
    run = await client.start(hogging, str(tmp_path))
    await at_gate(tmp_path)
    heir = await start_worker(lease="1h")
    await at_gate(tmp_path, 2)
    open_gate(tmp_path)
    assert await run.result() == heir.pid


async def test_writers_wait_for_a_lock_that_is_held_for_long(url, path, start_worker, tmp_path):
    worker = await start_worker()
    async with Engine(url, workflows=[doubling]) as engine:
        run = await engine.start(gated, str(tmp_path))
        await at_gate(tmp_path)
        with write_lock(path):
            open_gate(tmp_path)
            starting = asyncio.create_task(engine.run(doubling, 1))
            await asyncio.wait([starting], timeout=5.5)  # sqlite3 itself gives up after 5 s
            assert not starting.done()
            assert await run.status() == "running"
        assert (await starting, await run.result()) == (2, worker.pid)
    assert worker.log.read_text() == ""


async def test_several_processes_create_and_write_one_file(url, start_worker, tmp_path):
    workers = await asyncio.gather(*(start_worker(max_runs=4) for _ in range(3)))

    async def see_through(number):
        run = await client.start(busy, str(tmp_path))
        await run.signal("go", number)
        return await run.result()

    async with Engine(url, work=False) as client:
        outputs = await asyncio.gather(*map(see_through, range(60)))
    assert outputs == [[1, 2, 3, 4, 5, 6, number, 7] for number in range(60)]
    assert len(read_ledger(tmp_path)) == 60 * 7
    assert not any("locked" in worker.log.read_text() for worker in workers)


async def test_repeated_kills_repeat_no_recorded_step_and_lose_nothing_acknowledged(
    client, start_worker, tmp_path
):
    chance, run_ids, forbidden = random.Random(7), [], []

    async def add_runs(count):
        for _ in range(count):
            run = await client.start(busy, str(tmp_path))
            await run.signal("go", len(run_ids))
            run_ids.append(run.id)

    def executions():
        return Counter((entry["run"], entry["what"]) for entry in read_ledger(tmp_path))

    async def kill_in_mid_flight(victim):
        goal = len(read_ledger(tmp_path)) + chance.randint(3, 25)
        await add_runs(12)
        await until(lambda: len(read_ledger(tmp_path)) >= goal)
        victim.kill()
        victim.wait()

    options = {"lease": "1h", "max_runs": 4}
    workers = list(await asyncio.gather(start_worker(**options), start_worker(**options)))
    for _ in range(5):
        await kill_in_mid_flight(workers.pop(chance.randrange(2)))
        recorded = [
            (run_id, int(step.output))
            for run_id in run_ids
            for step in (await client.get_history(run_id)).steps()
            if step.status == "completed"
        ]
        so_far = executions()
        forbidden += [(step, so_far[step]) for step in recorded]
        workers.append(await start_worker(**options))

    for number, run_id in enumerate(run_ids):
        assert (await reaches(client, run_id, "completed")).output == [1, 2, 3, 4, 5, 6, number, 7]
    in_the_end = executions()
    assert forbidden
    assert [step for step, count in forbidden if in_the_end[step] != count] == []
    assert len({entry["key"] for entry in read_ledger(tmp_path)}) == 7 * len(run_ids)


async def test_what_a_client_was_told_is_stored_survives_its_own_death(url, client):
    script = f"""if True:
        import itertools, outlast
        engine = outlast.SyncEngine({url!r}, work=False)
        for number in itertools.count():
            engine.start("job", id=str(number)).signal("go", "acknowledged")
            print(number, flush=True)
    """
    with Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as sender:
        acknowledged = [sender.stdout.readline() for _ in range(30)]
        sender.kill()
        acknowledged += sender.stdout.readlines()
    for line in acknowledged:
        assert "acknowledged" in (await client.get_history(str(int(line)))).to_json()
