"""Claims, clocks, and cancel, discard, retry and approve."""

import asyncio

import httpx
import pytest

from tests.outbox.support import (
    DAY,
    in_virtual_time,
    kill,
    slowly,
    write,
)


async def in_flight(world, outbox, seconds, answer=201):
    """The task of a flush whose request the server answers that much later."""
    world.server.answer = slowly(seconds, answer)
    task = asyncio.create_task(outbox.flush())
    await asyncio.sleep(0.25)
    world.server.answer = 201
    return task


@in_virtual_time
async def test_only_an_untouched_item_can_be_cancelled(world):
    outbox = world.outbox()
    await write(outbox, "early", "late")
    assert [await outbox.cancel("early") for _ in range(2)] == ["cancelled", "not_found"]
    flushing = await in_flight(world, outbox, 1, httpx.ReadError(""))
    assert await outbox.cancel("late") == "in_flight"
    assert (await flushing).waiting == 1
    assert await outbox.cancel("late") == "in_flight"
    await outbox.flush(force=True)
    assert await outbox.cancel("late") == "already_sent"
    assert world.server.keys == ["late", "late"]


@in_virtual_time
async def test_a_live_claim_is_renewed_and_keeps_others_off(world):
    outbox, other = world.outbox(), world.outbox()
    await write(outbox, "k")
    flushing = await in_flight(world, outbox, 100)
    await asyncio.sleep(90)
    report = await other.flush(force=True)
    assert (report.sent, report.sending, report.done) == (0, 1, False)
    assert await other.discard("k") == "in_flight"
    assert (await flushing).done
    assert world.server.keys == ["k"]


@in_virtual_time
async def test_a_killed_senders_claim_goes_stale_in_15_seconds(world):
    outbox = world.outbox()
    await write(outbox, "k")
    await kill(world, await in_flight(world, world.outbox(), 100))
    await asyncio.sleep(14)
    assert (await outbox.flush()).sending == 1
    await asyncio.sleep(1)
    assert (await outbox.flush()).done
    assert world.server.keys == ["k", "k"]


@pytest.mark.parametrize(("late_answer", "state"), [(201, "sent"), (400, "sending")])
@in_virtual_time
async def test_an_overtaken_sender_may_record_only_success(world, late_answer, state):
    outbox = world.outbox()
    await write(outbox, "k")
    overtaken = await in_flight(world, outbox, 2, late_answer)
    world.offset += 60
    overtaking = await in_flight(world, world.outbox(), 4, 500)
    await overtaken
    assert (await outbox.get("k")).state == state
    await overtaking
    assert (await outbox.get("k")).state == ("sent" if state == "sent" else "waiting")


@in_virtual_time
async def test_a_late_success_does_not_settle_another_request_under_its_key(world):
    outbox = world.outbox()
    await write(outbox, "k")
    late = await in_flight(world, outbox, 2)
    world.offset += 60
    assert await outbox.discard("k") == "discarded_may_exist"
    await outbox.write("POST", "/other", key="k")
    assert (await late).waiting == 1


@in_virtual_time
async def test_an_item_written_anew_during_a_flush_keeps_its_new_place_in_line(world):
    outbox = world.outbox(concurrency=1)
    await write(outbox, "slow")
    await write(outbox, "a", "b", order_key="line")
    flushing = await in_flight(world, outbox, 1)
    await outbox.cancel("a")
    await write(outbox, "a", order_key="line")
    await flushing
    await outbox.flush()
    assert world.server.keys == ["slow", "b", "a"]


@in_virtual_time
async def test_discard_and_retry_say_what_they_found(world):
    world.server.answer, outbox = 404, world.outbox()
    await write(outbox, "stuck")
    await outbox.flush()
    await write(outbox, "fresh")
    assert [await outbox.retry(key) for key in ("fresh", "none")] == ["not_stuck", "not_found"]
    assert await outbox.approve("stuck") == "needs_retry"
    assert await outbox.discard("fresh") == "discarded"
    assert await outbox.discard("stuck") == "discarded_may_exist"
    assert (await outbox.report()).done


@in_virtual_time
async def test_an_old_item_needs_approval_before_the_server_forgets_its_key(world):
    world.server.answer, outbox = 503, world.outbox()
    await write(outbox, "k")
    await asyncio.sleep(25 * DAY - 10)
    assert (await outbox.flush()).waiting == 1
    await asyncio.sleep(10)
    await outbox.flush()
    item = await outbox.get("k")
    assert (item.needs_approval, len(world.server.requests)) == (True, 1)
    assert "act twice" in item.reason
    assert await outbox.retry("k") == "needs_approval"
    assert await outbox.approve("k") == "released"
    world.server.answer = 201
    assert (await outbox.flush()).done
    assert len({request.headers["written-at"] for request in world.server.requests}) == 1


@pytest.mark.parametrize(("writers", "senders"), [("1h", "25d"), ("25d", "1h")])
@in_virtual_time
async def test_the_shorter_approve_after_holds(world, writers, senders):
    await write(world.outbox(approve_after=writers), "k")
    await asyncio.sleep(3600)
    assert (await world.outbox(approve_after=senders).flush()).stuck == 1
    assert await world.outbox().cancel("k") == "cancelled"


@in_virtual_time
async def test_a_clock_set_back_strands_nothing(world):
    world.server.answer, outbox = 503, world.outbox()
    await write(outbox, "paused")
    await outbox.flush()
    await write(outbox, "claimed")
    await kill(world, await in_flight(world, outbox, 100))
    await write(outbox, "fresh")
    world.offset -= 365 * DAY
    assert (await outbox.flush()).sent == 3


@in_virtual_time
async def test_an_item_written_under_a_fast_clock_still_ages(world):
    world.server.answer, outbox = 503, world.outbox()
    await write(outbox, "k")
    world.offset -= 365 * DAY
    await outbox.flush()
    await asyncio.sleep(25 * DAY)
    assert (await outbox.flush()).stuck == 1


@in_virtual_time
async def test_a_clock_set_forward_and_back_again_strands_nothing(world):
    world.server.answer, outbox = 503, world.outbox()
    await write(outbox, "old")
    world.offset += 365 * DAY
    await write(outbox, "new")
    await outbox.flush()
    assert await outbox.approve("old") == "released"
    world.offset -= 365 * DAY
    world.server.answer = 201
    assert (await outbox.flush()).sent == 2


@pytest.mark.parametrize("status", [503, 400])
@in_virtual_time
async def test_a_clock_set_back_does_not_make_a_tried_item_younger(world, status):
    world.server.answer, outbox = status, world.outbox()
    await write(outbox, "k")
    for days in (0, 24):
        await asyncio.sleep(days * DAY)
        await outbox.retry("k")
        await outbox.flush()
    world.offset -= 24 * DAY
    for days in (0, 7):
        await asyncio.sleep(days * DAY)
        await outbox.retry("k")
        await outbox.flush()
    assert len(world.server.requests) == 3
    assert (await outbox.get("k")).needs_approval


@in_virtual_time
async def test_a_senders_shorter_approve_after_binds_later_senders(world):
    world.server.answer = 503
    await write(world.outbox(), "k")
    await world.outbox(approve_after="12h").flush()
    await asyncio.sleep(2 * DAY)
    assert (await world.outbox().flush()).stuck == 1
    assert world.server.keys == ["k"]
