"""`Engine.health()` tells a worker that works from one that only runs."""

import asyncio
import sys
import threading

from outlast import Engine, Health, SyncEngine, workflow
from tests.support import forking
from tests.support.engines import doubling, write_lock
from tests.support.faulty_store import holds_a_result
from tests.support.waiting import PATIENCE_S, until

QUICK = {"max_stall": "400ms"}  # which makes it poll ten times a second


async def becomes(engine, state):
    return await until(lambda: (found := engine.health()).state == state and found, state)


async def test_it_follows_an_engine_through_its_life(store):
    engine = Engine(store, workflows=[doubling])
    assert (engine.health().state, engine.health().alive) == ("closed", False)
    held, go_on = store.hold_once(lambda batch: True)
    opening = asyncio.create_task(engine.open())
    await until(held.is_set)
    assert (engine.health().state, engine.health().ok) == ("starting", False)
    go_on.set()
    await opening
    assert engine.health() == Health("ok", None, alive=True)
    await engine.drain()
    assert (engine.health().state, engine.health().alive) == ("draining", True)
    await engine.close()
    assert engine.health().state == "closed"


def test_asking_does_not_open_a_blocking_engine():
    engine = SyncEngine("memory://", work=False)
    assert engine.health().state == "closed"
    with engine:
        assert engine.health().ok


FORKED = """
import os
from outlast import SyncEngine

with SyncEngine("memory://") as engine:
    if os.fork() == 0:
        print(engine.health().state, flush=True)
        os._exit(0)
    os.wait()
    print(engine.health().state)
"""


def test_an_engine_that_a_forked_child_inherits_is_closed_to_it():
    assert forking.run([sys.executable, "-c", FORKED]).stdout.split() == ["closed", "ok"]


async def test_an_outage_is_no_reason_for_a_restart_and_passes(store):
    async with Engine(store, workflows=[doubling], **QUICK) as engine:
        store.choose = lambda batch: "unavailable"
        health = await becomes(engine, "disconnected")
        assert (health.ok, health.alive, health.reason) == (False, True, "injected: unavailable.")
        store.heal()
        await becomes(engine, "ok")


async def test_a_full_disk_shows_though_polls_go_through(store):
    async with Engine(store, workflows=[doubling], **QUICK) as engine:
        store.choose = lambda batch: "full" if holds_a_result(batch) else None
        await engine.start(doubling, 1)
        assert "full" in (await becomes(engine, "disconnected")).reason
        store.heal()
        await becomes(engine, "ok")


async def test_a_database_that_keeps_it_waiting_shows(url):
    async with Engine(url, workflows=[doubling], **QUICK) as engine:
        with write_lock(url):
            starting = asyncio.create_task(engine.start(doubling, 1))
            assert "does not answer" in (await becomes(engine, "disconnected")).reason
        await starting
        await becomes(engine, "ok")


async def test_another_thread_sees_that_the_loop_is_blocked(url):
    let_go = threading.Event()

    async def block():
        let_go.wait(PATIENCE_S)

    @workflow
    async def blocking(ctx):
        await ctx.step(block)

    with SyncEngine(url, workflows=[blocking], **QUICK) as engine:
        engine.start(blocking, id="r", delay="50ms")
        health = await becomes(engine, "stalled")
        let_go.set()
        assert not health.alive
        assert "blocking call" in health.reason
        await becomes(engine, "ok")
