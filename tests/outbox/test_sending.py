"""Order, concurrency, background sending and cost."""

import asyncio

import pytest

from outlast import StoreFullError
from tests.conformance.broken_outbox_stores import DictStore
from tests.outbox.support import (
    DAY,
    World,
    cancel,
    in_virtual_time,
    key_of,
    running,
    slowly,
    write,
)
from tests.support.soak import SOAK


@in_virtual_time
async def test_flush_goes_oldest_first_through_lines_and_pauses(world):
    world.server.answer, outbox = 503, world.outbox(concurrency=1)
    await write(outbox, "paused")
    await outbox.flush()
    for key in ("a1", "b1", "a2", "c1", "a3"):
        await write(outbox, key, order_key=key[0])
    await asyncio.sleep(1)
    world.server.answer = 201
    assert (await outbox.flush()).sent == 6
    assert world.server.keys[1:] == ["paused", "a1", "b1", "a2", "c1", "a3"]


@pytest.mark.parametrize("status", [400, 503])
@in_virtual_time
async def test_a_failure_holds_back_only_its_own_line(world, status):
    world.server.answer = lambda request: status if key_of(request) in ("a1", "bad") else 201
    outbox = world.outbox()
    for key in ("a1", "b1", "a2", "b2"):
        await write(outbox, key, order_key=key[0])
    await write(outbox, "bad", "good")
    await outbox.flush()
    assert [item.key for item in await outbox.items()] == ["a1", "a2", "bad"]
    assert "a2" not in world.server.keys
    await outbox.discard("a1")
    await outbox.flush()
    assert [item.key for item in await outbox.items()] == ["bad"]


@in_virtual_time
async def test_a_flush_tries_each_item_once_and_ends_though_writes_go_on(world):
    async def write_another(_):
        await asyncio.sleep(10)
        await outbox.write("POST", "/more")
        return 503

    world.server.answer, outbox = write_another, world.outbox(concurrency=1)
    await write(outbox, "a", "b", "c")
    assert (await outbox.flush()).waiting == 6
    assert world.server.keys == ["a", "b", "c"]


@in_virtual_time
async def test_concurrency_is_bounded_over_all_flushes_of_an_outbox(world):
    world.server.answer, outbox = slowly(2), world.outbox(concurrency=3)
    await write(outbox, *"abcdefghi")
    flushes = asyncio.gather(outbox.flush(), outbox.flush())
    await asyncio.sleep(1)
    for begun in (3, 6, 9):
        assert len(world.server.requests) == begun
        await asyncio.sleep(2)
    assert sum(report.sent for report in await flushes) == 9


@in_virtual_time
async def test_run_reports_done_only_when_nothing_is_left(world):
    world.server.answer = lambda request: {"bad": 400}.get(key_of(request), 503)
    outbox = world.outbox()
    await write(outbox, "flaky", "bad")
    async with running(outbox) as reports:
        await asyncio.sleep(5)
        assert (reports[-1].waiting, reports[-1].stuck) == (1, 1)
        world.server.answer = 201
        await asyncio.sleep(10)
        assert (reports[-1].sent, reports[-1].waiting, reports[-1].stuck) == (1, 0, 1)
        assert not any(report.done for report in reports)
        await outbox.retry("bad")
        await asyncio.sleep(0.01)
        assert (reports[-1].sent, reports[-1].done) == (2, True)


@in_virtual_time
async def test_run_sends_its_own_writes_at_once_and_those_of_others_within_a_poll(world):
    world.server.answer, outbox = slowly(200), world.outbox()
    async with running(outbox):
        for key in ("first", "beside a slow one"):
            await write(outbox, key)
            await asyncio.sleep(0.01)
            assert world.server.keys[-1] == key
        await write(world.outbox(), "foreign")
        await asyncio.sleep(1)
        assert world.server.keys[-1] == "foreign"


@in_virtual_time
async def test_items_that_keep_failing_do_not_starve_a_new_one(world):
    world.server.answer = slowly(5, 503)
    outbox = world.outbox(concurrency=1, backoff=1)
    await write(outbox, "a", "b")
    async with running(outbox):
        await asyncio.sleep(7)
        await write(outbox, "new")
        await asyncio.sleep(20)
    assert "new" in world.server.keys


@pytest.mark.parametrize(("seconds", "sent"), [(3, 1), (100, 0)])
@in_virtual_time
async def test_closing_lets_a_request_finish_for_a_while(world, seconds, sent):
    world.server.answer, outbox = slowly(seconds), world.outbox(concurrency=1)
    await write(outbox, "a", "b")
    async with running(outbox) as reports:
        await asyncio.sleep(1)
    assert (reports[-1].sent, reports[-1].sending, reports[-1].waiting) == (sent, 0, 2 - sent)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@in_virtual_time
async def test_run_outlasts_a_full_disk_that_flush_reports(world, caplog):
    outbox, refusals = world.outbox(), []
    await write(outbox, "k")

    async def refuse(*_):
        refusals.append(world.now())
        raise StoreFullError("The disk is full.")

    world.store.update = refuse
    with pytest.raises(StoreFullError):
        await outbox.flush()
    async with running(outbox) as reports:
        await asyncio.sleep(10)
        assert len(refusals) <= 12
        assert not any(report.done for report in reports)
        del world.store.update
        await asyncio.sleep(3)
        assert reports[-1].done
    assert caplog.text.count("The disk is full.") == 1


@in_virtual_time
async def test_run_prunes(world):
    outbox = world.outbox(keep_sent="10s")
    await write(outbox, "k")
    async with running(outbox):
        await asyncio.sleep(62)
        assert (world.server.keys, await outbox.get("k")) == (["k"], None)


@in_virtual_time
async def test_row_11_commits_before_row_10_while_a_relay_polls_and_both_are_delivered(world):
    class NumbersBeforeItCommits(DictStore):
        """As a database with sequences does."""

        async def update(self, key, rule, content=b""):
            if key == "10" and key not in self.rows:
                position = self.next_position()
                await asyncio.sleep(5.5)
                self.next_position = lambda: position
            return await super().update(key, rule, content)

    world.store = NumbersBeforeItCommits()
    world.store.last_position = 9
    writer = world.outbox()
    async with running(world.outbox()) as reports:
        [ten], [eleven] = await asyncio.gather(write(writer, "10"), write(writer, "11"))
        assert (ten.position, eleven.position, world.server.keys) == (10, 11, ["11"])
        await asyncio.sleep(2)
    assert world.server.keys == ["11", "10"]
    assert reports[-1].done


@pytest.mark.parametrize("shape", ["flush", "flush of a line", "run of a line", "run among paused"])
@in_virtual_time
async def test_ten_times_the_items_cost_ten_times_as_much(cost, shape):
    async def drain(size):
        world = World()
        outbox, order_key = world.outbox(backoff="5m"), "line" if "line" in shape else None
        cost.clear()
        if "paused" in shape:
            world.server.answer = 503
            await write(outbox, *(f"paused {n}" for n in range(size)))
            await outbox.flush()
        tasks = []
        world.server.answer = lambda _: tasks.append(len(asyncio.all_tasks())) or 201
        if "paused" in shape:
            async with running(outbox):
                for n in range(size):
                    await write(outbox, str(n))
                    await asyncio.sleep(0.001)
        else:
            await write(outbox, *map(str, range(size)), order_key=order_key)
            if "run" in shape:
                async with running(outbox):
                    await asyncio.sleep(0.001)
            else:
                await outbox.flush()
        assert world.server.keys[-size:] == list(map(str, range(size)))
        assert max(tasks) <= 2 + 3 * 8
        return cost["instructions"]

    small = 25 * SOAK
    assert await drain(10 * small) <= 10.5 * await drain(small)


@in_virtual_time
async def test_an_idle_run_writes_nothing_and_reads_little(cost):
    world = World()
    world.server.answer, outbox = 503, world.outbox(backoff="5m")
    await write(outbox, *map(str, range(20)))
    async with running(outbox) as reports:
        await asyncio.sleep(0.5)
        cost.clear()
        reports.clear()
        await asyncio.sleep(100)
        assert (cost["writes"], reports) == (0, [])
        assert 0 < cost["statements"] <= 100 * 10


@in_virtual_time
async def test_a_look_for_due_items_stays_cheap_after_a_forced_flush(cost):
    world = World()
    world.server.answer, outbox = 503, world.outbox(backoff="5m")
    await write(outbox, *map(str, range(200)))
    await outbox.flush(force=True)
    cost.clear()
    await outbox.flush()
    assert len(world.server.requests) == 200
    assert cost["instructions"] < 400


def slow_down(store):
    """Each update takes a while before it is committed, and again after."""
    update = store.update

    async def slow(*arguments):
        await asyncio.sleep(0.1)
        outcome = await update(*arguments)
        await asyncio.sleep(0.1)
        return outcome

    store.update = slow


@pytest.mark.parametrize("call", ["flush", "run"])
@pytest.mark.parametrize(
    ("cancelled_at", "state", "requests"),
    [(0.05, "waiting", 1), (0.15, "waiting", 1), (0.7, "waiting", 2), (1.25, "sent", 1)],
    ids=["before the claim", "as the claim commits", "in the request", "after the answer"],
)
@in_virtual_time
async def test_a_cancelled_sender_leaves_no_claim(world, call, cancelled_at, state, requests):
    world.server.answer, outbox = slowly(1), world.outbox()
    await write(outbox, "k")
    slow_down(world.store)
    sending = asyncio.create_task(getattr(outbox, call)())
    await asyncio.sleep(cancelled_at)
    await cancel(sending)
    item = await outbox.get("k")
    assert (sending.cancelled(), item.state, item.touched) == (True, state, cancelled_at > 0.1)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert (await outbox.flush()).done
    assert len(world.server.requests) == requests


@in_virtual_time
async def test_a_cancelled_sender_does_not_wait_long_for_its_store(world):
    world.server.answer, outbox = slowly(10), world.outbox()
    await write(outbox, "k")
    flushing = asyncio.create_task(outbox.flush())
    await asyncio.sleep(1)
    world.store.update, cancelled_at = lambda *_: asyncio.sleep(DAY), world.now()
    await cancel(flushing)
    assert world.now() - cancelled_at == 1
