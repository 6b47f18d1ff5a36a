"""A worker begins the runs that its own engine starts in the commit that creates them."""

import asyncio
import logging
import subprocess
import sys

import pytest

from outlast import Engine, RunConflictError, current_step, workflow
from outlast.stores.contract import Batch, Leave, Start
from tests.support.engines import NoPolls


def has_head_start(batch):
    return any(isinstance(write, Start) and write.first for write in batch.writes)


@pytest.fixture
def keys():
    return []


@pytest.fixture
def ordering(keys):
    async def charge() -> None:
        keys.append(current_step().idempotency_key)

    @workflow
    async def ordering(ctx, items: list[str]) -> str:
        ctx.log.warning("Ordering %s", items)
        items.clear()
        receipt = str(ctx.uuid())
        await ctx.step(charge)
        return receipt

    return ordering


@pytest.fixture
async def engine(store, ordering):
    store.watch = lambda sender, on_change: lambda: None
    async with Engine(store, workflows=[ordering], _runtime=NoPolls()) as engine:
        yield engine


def logged(caplog):
    return [each.getMessage() for each in caplog.records if each.name == "outlast.workflow"]


async def test_a_repeated_start_logs_and_does_nothing(engine, store, ordering, keys, caplog):
    receipt = await engine.run(ordering, ["tea"], id="x")
    assert await engine.run(ordering, ["tea"], id="x") == receipt
    with pytest.raises(RunConflictError):
        await engine.start(ordering, ["milk"], id="x")

    assert sum(map(has_head_start, store.batches)) == 3
    assert (logged(caplog), len(keys)) == (["Ordering ['tea']"], 1)
    assert caplog.records[0].funcName == "ordering"


async def test_a_first_record_keeps_its_arguments_for_filters(engine, ordering, caplog):
    await engine.run(ordering, ["tea"])
    assert (caplog.records[0].msg, caplog.records[0].args) == ("Ordering %s", (["tea"],))


def test_configuring_logging_after_the_import_leaves_ctx_log_on():
    program = """import logging.config, outlast
logging.config.dictConfig({"version": 1})
assert not logging.getLogger("outlast.workflow").disabled"""
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_a_script_that_starts_a_run_and_leaves_begins_no_step(url, ordering, keys):
    async with Engine(url, workflows=[ordering]) as engine:
        await engine.start(ordering, [])
    assert keys == []


async def test_a_start_with_signals_is_not_overtaken(store):
    began = []

    async def work(name: str) -> None:
        began.append(name)

    @workflow
    async def job(ctx, name: str) -> None:
        await ctx.step(work, name)

    async with Engine(store, workflows=[job]) as engine:
        await asyncio.gather(engine.run(job, "a", signals={"go": 1}), engine.run(job, "b"))
    assert began == ["a", "b"]


async def test_starts_of_one_id_in_one_batch_make_one_run(engine, ordering, keys):
    receipts = await asyncio.gather(*(engine.run(ordering, [], id="x") for _ in range(5)))
    assert (len(set(receipts)), len(keys)) == (1, 1)


async def test_nothing_is_done_or_logged_before_the_commit(engine, store, ordering, keys, caplog):
    held, go_on = store.hold_once(has_head_start)
    running = asyncio.create_task(engine.run(ordering, []))
    await asyncio.to_thread(held.wait)
    logging.getLogger("outlast.workflow").warning("Another run")
    assert (keys, logged(caplog)) == ([], ["Another run"])
    go_on.set()
    await running
    assert (len(keys), logged(caplog)) == (1, ["Another run", "Ordering []"])


@pytest.mark.parametrize("fault", ["unavailable", "full", "refused", "landed", "not landed"])
async def test_a_fault_leaves_one_run_and_needs_no_slow_poll(engine, store, ordering, keys, fault):
    store.fail_once(fault, has_head_start)
    run = await engine.start(ordering, [])
    await run.result()
    assert (store.faults, len(keys), len(await engine.list_runs())) == ([fault], 1, 1)


async def test_a_worker_that_was_struck_off_joins_again_first(engine, store, ordering, keys):
    store.inner.commit(Batch("default", store.batches[0].sender, [Leave()]))
    run = await engine.start(ordering, [])
    assert keys == []
    await engine.resume_due_timers()
    await run.result()
    assert len(keys) == 1


async def test_a_drain_during_the_commit_hands_the_run_back(engine, store, url, ordering, keys):
    held, go_on = store.hold_once(has_head_start)
    starting = asyncio.create_task(engine.start(ordering, [], id="x"))
    await asyncio.to_thread(held.wait)
    draining = asyncio.create_task(engine.drain())
    await asyncio.sleep(0)
    go_on.set()
    await asyncio.gather(starting, draining)
    assert (keys, (await engine.get_run("x")).status) == ([], "pending")
    async with Engine(url, workflows=[ordering]) as other:
        await other.wait_for_run("x")
    assert len(keys) == 1


async def test_new_runs_do_not_overtake_a_backlog(store):
    began, go_on = [], asyncio.Event()

    async def work(name: str) -> None:
        began.append(name)
        await go_on.wait()

    @workflow
    async def job(ctx, name: str) -> None:
        await ctx.step(work, name)

    async def then_start(run, name):
        await run.result()
        await engine.run(job, name)

    async with Engine(store, workflows=[job], max_runs=1) as engine:
        runs = [await engine.start(job, name) for name in "abc"]
        assert [await run.status() for run in runs] == ["running", "pending", "pending"]
        last = asyncio.create_task(then_start(runs[0], "d"))
        go_on.set()
        await last
    assert began == [*"abcd"]


async def test_runs_that_start_together_begin_by_priority(store):
    began = []

    async def work(priority: int) -> None:
        began.append(priority)

    @workflow
    async def job(ctx, priority: int) -> None:
        await ctx.step(work, priority)

    async with Engine(store, workflows=[job]) as engine:
        await asyncio.gather(*(engine.run(job, n, priority=n) for n in range(5)))
    assert began == [4, 3, 2, 1, 0]
