"""A run that keeps killing its workers ends dead, and no other run does."""

import asyncio
import contextlib
import logging
import sys

import pytest

from outlast import Engine, Limit, RunDeadError, workflow
from tests.support import forking
from tests.support.engines import reaches, sql
from tests.support.faulty_store import FaultyStore
from tests.support.killer_program import KILLED, guardian, limping, neighbour, tries
from tests.support.shop import Shop
from tests.support.waiting import until


@pytest.fixture
async def client(url):
    async with Engine(url, work=False) as client:
        yield client


@pytest.fixture
def crashes_until_done(url, pytestconfig):
    """Restarts a real worker for as long as it is killed, as a supervisor would."""

    def supervise():
        for crashes in range(12):
            command = [sys.executable, "-m", "tests.support.killer_program", url]
            done = forking.run(command, cwd=pytestconfig.rootpath)
            if done.returncode != KILLED:
                assert done.returncode == 0, done.stderr
                return crashes
        raise AssertionError("the worker is still being killed")

    return lambda: asyncio.to_thread(supervise)


async def test_a_step_that_always_kills_ends_dead_alone_and_its_parent_is_told(
    client, crashes_until_done, tmp_path
):
    parent = await client.start(guardian, str(tmp_path))
    other = await client.start(neighbour, str(tmp_path))
    assert await crashes_until_done() == 5
    assert (await other.status(), tries(tmp_path, "neighbour")) == ("completed", 3)
    assert (await client.get_run("killer")).status == "dead"
    with pytest.raises(LookupError, match='Child run "killer" of workflow "killer" is dead'):
        await parent.result()

    await client.retry(parent.id)
    assert await crashes_until_done() == 0
    assert await parent.result() == "mended"
    assert (tries(tmp_path, "charge"), tries(tmp_path, "refund")) == (1, 0)


@pytest.mark.sqlite_only
async def test_progress_resets_the_count(client, crashes_until_done, tmp_path):
    run = await client.start(limping, str(tmp_path))
    assert (await crashes_until_done(), await run.status()) == (6, "completed")


@contextlib.asynccontextmanager
async def doomed(url, *workflows, **options):
    """A worker that dies at the end of the block: nothing more of it reaches the store."""
    store = FaultyStore(url)
    try:
        async with Engine(store, workflows=workflows, drain_timeout=0, **options) as engine:
            yield engine
            store.choose = lambda batch: "refused"
    finally:
        store.close()


@pytest.fixture
def shop(caplog):
    caplog.set_level(logging.CRITICAL, "outlast")
    shop = Shop()
    shop.held.add("hang")
    return shop


def hanging_of(shop, **options):
    @workflow
    async def hanging(ctx):
        await ctx.step(shop.hang, **options)

    return hanging


def count_of(url):
    return sql(url, "SELECT crashes FROM outlast_runs WHERE id = 'r'")[0][0]


async def test_a_drain_does_not_raise_the_count(url, client, shop):
    hanging = hanging_of(shop)
    run = await client.start(hanging, id="r")
    for tries_so_far in range(1, 10):
        if tries_so_far in (2, 4, 6, 8):
            worker = doomed(url, hanging)
        else:
            worker = Engine(url, workflows=[hanging], drain_timeout=0)
        async with worker:
            await shop.begins("hang", tries_so_far)
    assert count_of(url) == 4
    async with doomed(url, hanging):
        await shop.begins("hang", 10)
    async with Engine(url, workflows=[hanging]):
        with pytest.raises(RunDeadError, match="the last 5 times"):
            await run.result()


async def test_the_last_trial_has_the_worker_to_itself(url, client, shop):
    @workflow
    async def bystander(ctx):
        await ctx.step(shop.stand_by)

    hanging = hanging_of(shop)
    await client.start(hanging, id="r")
    for number in range(1, 5):
        async with doomed(url, hanging):
            await shop.begins("hang", number)
    async with Engine(url, workflows=[hanging, bystander]) as engine:
        await shop.begins("hang", 5)
        other = await engine.start(bystander)
        await engine.start(bystander)  # by now, the claim in the first one's commit is over
        assert await other.status() == "pending"
        shop.held.clear()
        await other.result()
    assert ((await client.get_run("r")).status, count_of(url)) == ("completed", 0)


async def test_a_transaction_is_progress(url, client, shop):
    @workflow
    async def posting(ctx):
        await asyncio.gather(ctx.step(shop.hang), post(ctx))

    async def post(ctx):
        while await ctx.wait_for_signal("post"):
            await ctx.transaction(lambda connection: None, name="post")

    async def has_posted():
        steps = (await client.get_history("r")).steps()
        return steps[-1].status == "completed"

    run = await client.start(posting, id="r")
    async with doomed(url, posting):
        await shop.begins("hang")
    async with doomed(url, posting):
        await shop.begins("hang", 2)
        assert count_of(url) == 1
        await run.signal("post", True)
        await until(has_posted)
        await until(lambda: count_of(url) == 0, "the count to be reset")
        assert (await client.get_history("r")).steps()[0].status == "started"


async def test_waiting_for_a_limit_is_no_progress(url, client, shop):
    hanging, limits = hanging_of(shop, limit="slow"), {"slow": Limit(rate="1/h")}
    await client.start(hanging, id="r")
    async with doomed(url, hanging, limits=limits):
        await shop.begins("hang")
    sql(url, "UPDATE outlast_runs SET crashes = 2")
    async with Engine(url, workflows=[hanging], limits=limits):
        waits = (await reaches(client, "r", "suspended")).waiting_for
    assert ([wait.kind for wait in waits], count_of(url)) == (["limit"], 2)
