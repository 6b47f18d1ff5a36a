"""Callers who wait cost reads in proportion to what happens, and not to how many they are."""

import asyncio
from collections import deque

import pytest

from outlast import Engine, RunNotFoundError, workflow
from outlast._engine import session, unserved
from outlast.stores.contract import Batch, Delete
from tests.support.waiting import until

WAITERS = 1_600


@workflow
async def job(ctx) -> int:
    return 7


@pytest.fixture
def rows_read(store):
    counts, get_runs = [], store.get_runs
    store.get_runs = lambda space, ids: counts.append(len(ids)) or get_runs(space, ids)
    return counts


@pytest.fixture
async def waiting(store, rows_read, monkeypatch):
    """A client, and its waits for runs that no worker has taken."""
    monkeypatch.setattr(session, "_SLOW_POLL_S", 0.05)
    store.batches = deque(maxlen=0)
    async with Engine(store, work=False) as client:
        runs = await asyncio.gather(*(client.start(job, id=str(n)) for n in range(WAITERS)))
        waits = [asyncio.create_task(run.result()) for run in runs]
        await until(lambda: sum(rows_read) >= 2 * WAITERS)
        yield waits
    await asyncio.gather(*waits, return_exceptions=True)


async def test_an_ending_is_heard_without_reading_every_run(waiting, url, rows_read, monkeypatch):
    monkeypatch.setattr(session, "_SLOW_POLL_S", 3600)
    for number in range(10):
        if number == 2:
            rows_read.clear()
        async with Engine(url, workflows=[job], only_runs=[str(number)]):
            assert await waiting[number] == 7
    assert sum(rows_read) < WAITERS


async def test_what_no_ending_shows_is_found_in_turn(waiting, store):
    store.inner.commit(Batch("default", "other", [Delete("0"), Delete(str(WAITERS - 1))]))
    for wait in (waiting[0], waiting[-1]):
        with pytest.raises(RunNotFoundError):
            await wait


async def test_one_warning_speaks_for_many_runs_that_nobody_serves(store, monkeypatch, caplog):
    monkeypatch.setattr(session, "_SLOW_POLL_S", 0.05)
    monkeypatch.setattr(unserved, "WARN_AFTER_S", 0)
    async with Engine(store, work=False) as client:
        runs = await asyncio.gather(*(client.start(job) for _ in range(100)))
        waits = asyncio.gather(*(run.result() for run in runs), return_exceptions=True)
        await until(lambda: caplog.messages)
    await waits
    [message] = caplog.messages
    assert 'a worker that serves "job" version "1" (none is running)' in message
