"""On SQLite, what the engine acknowledged survives a power cut, and the run goes on from there."""

import contextlib
import time

import pytest

from outlast import Engine, RunFinishedError, workflow
from outlast.stores import SqliteStore
from outlast.stores.sqlite import store as sqlite_store
from outlast.testing import SimulationFailure, cut_power_everywhere
from tests.support.engines import doubling, sql
from tests.support.soak import SOAK
from tests.testing.power.tools import scratch_in_memory

STEPS = ["reserve", "charge", "ship"]


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    with scratch_in_memory(monkeypatch):
        yield


def ordering(on_step):
    def act(name: str) -> str:
        on_step(name)
        return name

    @workflow(name="order")
    async def order(ctx, item: str) -> list[str]:
        reserved = await ctx.step(act, "reserve")
        approver = await ctx.wait_for_signal("approved")
        return [
            item,
            reserved,
            approver,
            await ctx.step(act, "charge"),
            await ctx.step(act, "ship"),
        ]

    return order


async def workload(directory, ack):
    order = ordering(ack)
    async with Engine(directory / "runs.db", workflows=[order]) as engine:
        run = await engine.start(order, "book", id="o1")
        ack("started")
        await run.signal("approved", "first")
        ack("signalled")
        await run.result()
        ack("completed")


async def check(directory, acked):
    ran = []
    order = ordering(ran.append)
    # A cut may take the dead worker's lock file, and then only its lease tells. So time has passed.
    store = SqliteStore(directory / "runs.db", clock=lambda: time.time() + 3600)
    with contextlib.closing(store):
        async with Engine(store, workflows=[order]) as engine:
            if "started" in acked:
                await engine.get_run("o1")
            run = await engine.start(order, "book", id="o1")
            if "signalled" not in acked:
                with contextlib.suppress(RunFinishedError):  # the first may have landed
                    await run.signal("approved", "first", id="again")
            assert await run.result(timeout=30) == ["book", "reserve", "first", "charge", "ship"]
    # A step begins only once the one before it is recorded.
    begun = [name for name in STEPS if name in acked]
    recorded = STEPS if "completed" in acked else begun[:-1]
    assert not set(ran) & set(recorded)
    assert ran == STEPS[len(STEPS) - len(ran) :]


def test_starts_signals_and_steps_survive_and_the_run_ends_right():
    report = cut_power_everywhere(workload, check, states_per_point=6 * SOAK)
    assert set(report.acked) == {"started", "signalled", "completed", *STEPS}
    assert report.unseen == ("runs.db-shm: writes through a shared memory map",)


async def migrate(directory):
    async with Engine(directory / "runs.db"):
        pass


def test_starts_survive_the_padding_of_the_log():
    async def start_many(directory, ack):
        async with Engine(directory / "runs.db") as client:
            for number in range(17):
                await client.start(doubling, number, id=f"r{number}")
                ack(f"r{number}")
            assert (directory / "runs.db-wal").stat().st_size > 1_000_000

    def are_there(directory, acked):
        assert sql(directory / "runs.db", "PRAGMA integrity_check") == [("ok",)]
        rows = sql(directory / "runs.db", "SELECT id FROM outlast_runs")
        assert {run_id for (run_id,) in rows} >= set(acked)

    cut_power_everywhere(start_many, are_there, setup=migrate, states_per_point=4 * SOAK)


def test_an_engine_that_synced_less_would_be_caught(monkeypatch):
    monkeypatch.setattr(sqlite_store, "_PRAGMAS", "PRAGMA synchronous = NORMAL")
    with pytest.raises(SimulationFailure, match=r"runs\.db-wal  <- LOST"):
        cut_power_everywhere(workload, check, setup=migrate, states_per_point=4)
