"""Four worker processes finish their runs while everything around them fails."""

import asyncio
import contextlib
import signal
import subprocess
import sys
from collections import Counter

import psycopg
import pytest
import redis

from outlast import Engine
from outlast.transports import RedisTransport
from tests.cluster import program
from tests.support import forking
from tests.support.waiting import until

RUNS = 2_000
WORKERS = 4
MEMBERS = "outlast.outlast_workers"


class Cluster:
    def __init__(self, postgres, redis_server, folder, root):
        self.workers = []
        self.ledgers = []
        self._postgres, self._redis, self._folder, self._root = postgres, redis_server, folder, root

    def add_worker(self):
        self.ledgers.append(ledger := self._folder / f"ledger-{len(self.ledgers)}")
        ledger.touch()
        command = [sys.executable, "-m", program.__name__, self._postgres.url, self._redis.url]
        with ledger.with_suffix(".log").open("w") as log:
            process = forking.Popen(
                [*command, ledger], stdin=subprocess.PIPE, stderr=log, cwd=self._root
            )
        self.workers.append(process)

    def kill_oldest(self):
        with self.workers.pop(0) as process:
            process.kill()

    def count(self, rows):
        with psycopg.connect(self._postgres.url) as connection:
            return connection.execute(f"SELECT count(*) FROM {rows}").fetchone()[0]

    async def until(self, rows, at_least):
        """It fails only if the count stands still, so that a slow machine may take its time."""
        while (seen := self.count(rows)) < at_least:

            async def has_risen(seen=seen):
                await asyncio.sleep(0.1)  # each look is a new connection
                return self.count(rows) > seen

            await until(has_risen, f"more than {seen} of {rows}")

    # Faults

    async def replace_a_worker(self):
        self.kill_oldest()
        self.add_worker()

    async def pause_a_worker_past_its_lease(self):
        await self.until(MEMBERS, WORKERS)
        await until(lambda: self.count(MEMBERS) == WORKERS, "the dead to be struck off")
        paused = self.workers[1]
        paused.send_signal(signal.SIGSTOP)
        try:
            await until(lambda: self.count(MEMBERS) < WORKERS, "its lease to run out")
        finally:
            paused.send_signal(signal.SIGCONT)

    async def crash_postgres(self):
        self._postgres.kill()
        self._postgres.start()

    async def flush_redis(self):
        with redis.Redis.from_url(self._redis.url) as client:
            client.flushall()


@pytest.fixture
def cluster(private_postgres, private_redis, tmp_path, pytestconfig):
    cluster = Cluster(private_postgres, private_redis, tmp_path, pytestconfig.rootpath)
    yield cluster
    while cluster.workers:
        cluster.kill_oldest()


@pytest.mark.timeout(280)
async def test_no_run_is_lost_and_nothing_is_recorded_twice(
    cluster, private_postgres, private_redis
):
    with psycopg.connect(private_postgres.url) as connection:
        # With no key, so that a second insert would show.
        connection.execute("CREATE TABLE bookings (number int, amount int)")
    faults = [
        cluster.pause_a_worker_past_its_lease,
        cluster.replace_a_worker,
        cluster.flush_redis,
        cluster.crash_postgres,
        cluster.replace_a_worker,
        cluster.pause_a_worker_past_its_lease,
        cluster.flush_redis,
        cluster.replace_a_worker,
    ]
    transport = RedisTransport(private_redis.url)
    async with Engine(private_postgres.url, work=False, transport=transport) as client:
        for _ in range(WORKERS):
            cluster.add_worker()
        await cluster.until(MEMBERS, WORKERS)
        # In waves, so that each fault strikes work in flight however fast the machine is.
        wave = RUNS // len(faults)
        for first, fault in zip(range(0, RUNS, wave), faults, strict=True):
            numbers = range(first, first + wave)
            await asyncio.gather(*(client.start(program.order, n, id=f"o{n}") for n in numbers))
            await cluster.until("bookings", first + wave // 10)
            await fault()
        await cluster.until("outlast.outlast_runs WHERE status = 'completed'", RUNS + RUNS // 10)
        assert [worker.poll() for worker in cluster.workers] == [None] * WORKERS

        for number in range(RUNS):
            assert (await client.get_run(f"o{number}")).output == program.expected_output(number)
            timeline = (await client.get_history(f"o{number}")).timeline()
            outcomes = [item for item in timeline if item.kind in ("result", "failure")]
            read = [item.text.split()[:-2] for item in outcomes if "not read" not in item.text]
            assert len(read) == len(set(map(tuple, read))) == 3, timeline

    with contextlib.closing(psycopg.connect(private_postgres.url)) as connection:
        rows = connection.execute("SELECT number, amount FROM bookings ORDER BY number").fetchall()
    assert rows == [(number, 3 * number) for number in range(RUNS)]

    noted = Counter()
    for ledger in cluster.ledgers:
        loaded = set()
        for what, *step in program.read_ledger(ledger):
            noted[what] += 1
            assert what == "loaded" or tuple(step) not in loaded, f"{step} ran after it was loaded"
            if what == "loaded":
                loaded.add(tuple(step))
    assert noted["loaded"] >= RUNS // 2
    assert noted["ran"] > 3 * RUNS - RUNS // 10, "no fault cut a step off"
