"""Small commits to a quick disk run on the event loop, and nothing else does."""

import asyncio
import contextlib
import threading

import pytest

from outlast import Engine
from outlast._engine.runtime import Runtime
from outlast.stores import SqliteStore
from tests.support.engines import listening, write_lock


class Disk(SqliteStore):
    """Notes where each write ran, and makes it seem to take `commit_s`."""

    def __init__(self, path):
        super().__init__(path)
        self.commit_s = 0.0
        self.elapsed_s = 0.0
        self.on_loop = []

    def commit(self, batch):
        committed = super().commit(batch)
        if batch.writes:
            self.elapsed_s += self.commit_s
            self.on_loop.append(threading.current_thread() is threading.main_thread())
        return committed

    def watch(self, sender, on_change):
        return lambda: None  # a look for changes takes the lock, and would divert a commit


class DiskTime(Runtime):
    def __init__(self, disk):
        self.disk = disk

    def monotonic(self):
        return self.disk.elapsed_s


@pytest.fixture
def disk(tmp_path):
    with contextlib.closing(Disk(tmp_path / "runs.db")) as disk:
        yield disk


@pytest.fixture
async def client(disk):
    async with Engine(disk, work=False, _runtime=DiskTime(disk)) as client:
        await start_some(client, 10)
        yield client


async def start_some(client, count):
    for _ in range(count):
        await client.start(listening)


async def test_commits_move_to_the_loop_once_the_disk_has_proved_quick(disk, client):
    assert (disk.on_loop[0], disk.on_loop[-1]) == (False, True)


async def test_commits_go_back_to_a_thread_while_the_disk_is_slow(disk, client):
    disk.commit_s = 0.02
    await start_some(client, 10)
    assert disk.on_loop[-10:] == [True] + [False] * 9

    disk.commit_s = 0.0
    await start_some(client, 120)
    assert disk.on_loop[-1]


async def test_a_large_write_and_a_large_batch_go_to_a_thread(disk, client):
    await client.start("anything", "x" * 1_000_000)
    await asyncio.gather(*(client.start(listening) for _ in range(50)))
    assert disk.on_loop[-3:] == [True, False, False]


async def test_the_loop_never_waits_for_another_connections_lock(disk, client):
    with write_lock(disk.path):
        starting = asyncio.create_task(client.start(listening, id="late"))
        assert not (await asyncio.wait([starting], timeout=0.1))[0]
    await starting

    assert not disk.on_loop[-1]
    assert (await client.get_run("late")).status == "pending"
