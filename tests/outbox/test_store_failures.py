"""A store that fails, a disk that is full, and items that are damaged."""

import asyncio
import sqlite3
from contextlib import closing

import httpx
import pytest

from outlast import StoreError, StoreFullError
from outlast._model.errors import CommitUnknownError
from outlast.outbox import Outbox
from tests.outbox.support import (
    API,
    World,
    in_virtual_time,
    running,
    sql,
    watch_connections,
    write,
)


@in_virtual_time
async def test_a_claim_whose_commit_is_in_doubt_is_given_back(world):
    outbox, update = world.outbox(), world.store.update
    await write(outbox, "k")

    async def in_doubt(*arguments):
        del world.store.update
        await update(*arguments)
        raise CommitUnknownError("The disk failed.")

    world.store.update = in_doubt
    with pytest.raises(CommitUnknownError):
        await outbox.flush()
    assert (await outbox.flush()).done


@in_virtual_time
async def test_an_answer_that_the_store_missed_is_recorded_later_and_not_asked_for_again(world):
    async def refuse(*_):
        raise StoreError("The disk is away.")

    def accept(_):
        world.store.update = refuse
        return 201

    world.server.answer, outbox = accept, world.outbox()
    await write(outbox, "k")
    async with running(outbox) as reports:
        await asyncio.sleep(20.5)
        assert not reports[-1].done
        del world.store.update
        await asyncio.sleep(2)
    assert (reports[-1].sent, reports[-1].done, world.server.keys) == (1, True, ["k"])


@pytest.fixture
def small_disk(monkeypatch):
    watch_connections(monkeypatch, lambda db: db.execute("PRAGMA max_page_count = 40"))


@in_virtual_time
async def test_an_item_is_sent_though_its_answer_does_not_fit_on_the_disk(small_disk):
    world = World()
    world.server.answer, outbox = httpx.Response(201, content=bytes(500_000)), world.outbox()
    await write(outbox, "k")
    assert (await outbox.flush()).done
    answer = (await outbox.get("k")).answer
    assert (answer.status, answer.content, answer.truncated) == (201, b"", True)


async def test_a_write_that_does_not_fit_fails_no_other_in_its_commit(small_disk, file):
    async with Outbox(file) as outbox:
        with closing(sqlite3.connect(file, isolation_level=None)) as other:
            other.execute("BEGIN EXCLUSIVE")
            writes = [outbox.write("PUT", API, content=bytes(n)) for n in (1, 2, 500_000, 3)]
            outcomes = asyncio.gather(*writes, return_exceptions=True)
            await asyncio.sleep(0)
        failed = [isinstance(each, StoreFullError) for each in await outcomes]
        assert (failed, (await outbox.report()).waiting) == ([False, False, True, False], 3)


@pytest.mark.parametrize(
    "damage", ["outlast_outbox SET item = '{'", "outlast_outbox_contents SET content = 'x'"]
)
async def test_a_damaged_item_is_stuck_and_can_be_listed_and_discarded(world, file, damage):
    async with Outbox(file, client=world.server.client(), concurrency=1) as outbox:
        await write(outbox, "damaged", "behind", order_key="line")
        await write(outbox, "apart")
        sql(file, f"UPDATE {damage} WHERE position = 1")
        assert (await outbox.flush()).stuck == 1
        damaged, _ = await outbox.items()
        assert "damaged" in damaged.reason
        assert len(sql(file, "SELECT 1 FROM outlast_outbox WHERE item = '{'")) == ("{" in damage)
        assert await outbox.discard("damaged") == "discarded_may_exist"
        assert (await outbox.flush()).done
    assert world.server.keys == ["apart", "behind"]
