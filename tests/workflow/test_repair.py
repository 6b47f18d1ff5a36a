"""`retry` and `fork`, under virtual time."""

import asyncio
import contextlib

import pytest

from outlast import InvalidOptionError, RunConflictError, RunNotFoundError, RunStateError, workflow
from outlast.testing import assert_replayable, create_test_engine
from tests.support.engines import doubling, listening
from tests.support.shop import Shop, statuses
from tests.workflow.helpers import park, serving, suspended


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def t():
    async with create_test_engine() as t:
        yield t


def checkout_of(shop):
    @workflow
    async def checkout(ctx):
        await ctx.step(shop.quote)
        await ctx.step(shop.charge, undo=shop.refund)
        await ctx.step(shop.email)
        approval = await ctx.wait_for_signal("approved")
        await ctx.step(shop.ship, attempts=2)
        return approval

    return checkout


def distinct(keys):
    return len(set(keys)), len(keys)


# Retry


async def test_a_retry_repeats_the_failed_and_the_undone_and_keeps_the_rest(t, shop):
    checkout, shop.failures["ship"] = checkout_of(shop), 5
    await t.run(checkout, id="r")
    await t.signal("r", "approved", "by mail")
    assert shop.take_log() == "quote charge email ship ship refund"
    assert ((await t.retry("r")).status, shop.take_log()) == ("failed", "charge ship ship refund")
    assert ((await t.retry("r")).output, shop.take_log()) == ("by mail", "charge ship ship")
    assert [distinct(shop.keys[name]) for name in ("charge", "refund", "ship")] == [
        (3, 3),
        (2, 2),
        (1, 6),
    ]

    assert (await t.engine.get_run("r")).generation == 3
    histories = [await t.engine.get_history("r", generation=each) for each in (1, 2, 3)]
    assert [history.status for history in histories] == ["failed", "failed", "completed"]
    for history in histories:
        await assert_replayable(checkout, history)
    assert "retried from here" in [item.text for item in histories[2].timeline()]
    for generation in (0, 4):
        with pytest.raises(InvalidOptionError, match="generation"):
            await t.engine.get_history("r", generation=generation)


async def test_a_retry_goes_back_to_a_fans_failure_that_a_cancel_cut_short(t, shop):
    @workflow
    async def part(ctx, fails: bool):
        if fails:
            return await ctx.step(shop.ship)
        try:
            await ctx.sleep("1 day")
        except asyncio.CancelledError:
            await ctx.sleep("1 hour")
            raise

    @workflow
    async def whole(ctx):
        await ctx.all(part, [True, False])

    shop.failures["ship"] = 1
    await t.run(whole, id="r")
    await t.cancel("r")
    assert (await t.finish("r")).status == "cancelled"
    await t.retry("r")
    assert (await t.finish("r")).status == "completed"


async def test_a_step_whose_undo_failed_stands_and_is_undone_at_the_next_failure(t, shop):
    shop.failures.update(ship=4, refund=1)
    await t.run(checkout_of(shop), id="r", signals={"approved": True})
    shop.take_log()
    assert ((await t.retry("r")).failed_undos, shop.take_log()) == ((), "ship ship refund")
    assert distinct(shop.keys["refund"]) == (1, 2)


async def test_the_key_of_an_undone_step_never_comes_back(t, shop):
    @workflow
    async def trip(ctx):
        async def hotel():
            await ctx.step(shop.hotel, undo=shop.unbook)

        await asyncio.gather(ctx.step(shop.flight, undo=shop.unfly), hotel())
        await ctx.step(shop.pay)

    shop.failures.update(pay=1, unfly=1)
    await t.run(trip, id="r")
    assert shop.take_log() == "flight hotel pay unbook unfly"
    shop.failures["hotel"] = 1
    await t.retry("r")
    assert shop.take_log() == "hotel unfly"  # so the next cut is earlier than this one
    assert (await t.retry("r")).status == "completed"
    undone, failed, repeated = shop.keys["hotel"]
    assert undone != failed == repeated


async def test_a_kept_step_runs_again_if_its_arguments_have_changed(t, shop):
    tickets = iter(range(10))

    @workflow
    async def order(ctx):
        ticket = await ctx.step(lambda: next(tickets), name="reserve", undo=shop.release)
        await ctx.step(shop.label, ticket)
        await ctx.step(shop.email, "the same")
        await ctx.step(shop.ship)

    shop.failures["ship"] = 1
    await t.run(order, id="r")
    await t.retry("r")
    assert shop.take_log() == "label email ship release label ship"
    assert distinct(shop.keys["label"]) == (2, 2)


async def test_a_retry_goes_back_to_the_error_behind_the_one_that_escaped(t, shop):
    @workflow
    async def order(ctx):
        try:
            await ctx.step(shop.ship)
        except ValueError as error:
            await ctx.step(shop.alert)
            raise RuntimeError("gave up") from error

    shop.failures["ship"] = 2
    await t.run(order, id="r")
    assert [(await t.retry("r")).status for _ in range(2)] == ["failed", "completed"]
    assert shop.take_log() == "ship alert ship alert ship"


async def test_a_wait_that_timed_out_begins_anew_and_a_sleep_keeps_its_end(t):
    @workflow
    async def order(ctx):
        await asyncio.gather(ctx.wait_for_signal("go", timeout=100), ctx.sleep(150))

    await t.run(order, id="r")
    assert (await t.finish("r")).error.type == "TimeoutError"
    await t.retry("r")
    waits = (await t.engine.get_run("r")).waiting_for
    assert [wait.until.timestamp() for wait in waits] == [1200, 1150]


async def test_an_event_that_a_run_has_used_up_carries_over(t, shop):
    @workflow
    async def order(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        paid = await ctx.wait_for_event("paid")
        await ctx.step(shop.ship)
        return paid

    shop.failures["ship"] = 2
    await t.run(order, id="r")
    await t.publish("paid", 5)
    assert [(await t.retry("r")).output for _ in range(2)] == [None, 5]


async def test_a_signal_that_came_while_a_failed_run_waited_for_its_child_carries_over(t, shop):
    @workflow
    async def slow_to_stop(ctx):
        try:
            await ctx.sleep(5)
        finally:
            await ctx.sleep(5)

    @workflow
    async def order(ctx):
        await asyncio.gather(ctx.child(slow_to_stop), ctx.step(shop.ship))
        return await ctx.wait_for_signal("go")

    shop.failures["ship"], shop.held = 1, {"ship"}
    await t.engine.start(order, id="r")
    await shop.begins("ship")
    shop.held.clear()
    await t.settle()
    assert (await t.signal("r", "go", "not lost")).status == "suspended"
    assert (await t.finish("r")).status == "failed"
    await t.retry("r")
    assert (await t.finish("r")).output == "not lost"


@pytest.mark.parametrize(("force", "log"), [(False, "refund charge ship"), (True, "ship")])
async def test_a_cancelled_run_can_be_retried_and_cancelled_again(t, shop, force, log):
    checkout = checkout_of(shop)
    await t.run(checkout, id="r")
    await t.cancel("r", force=force)
    assert (await t.retry("r")).status == "suspended"
    shop.take_log()
    assert (await t.cancel("r", force=force)).status == "cancelled"
    await t.retry("r")
    assert ((await t.signal("r", "approved", 1)).output, shop.take_log()) == (1, log)


async def test_a_run_that_was_cancelled_before_it_began_keeps_its_signals(t):
    await t.run(listening, id="r", delay="1h", signals={"go": "kept"})
    await t.cancel("r")
    assert (await t.retry("r")).output == "kept"


async def test_an_undo_that_was_cut_off_is_finished_first_with_its_key(t, shop):
    shop.failures["ship"], shop.held = 2, {"refund"}
    await t.engine.start(checkout_of(shop), id="r", signals={"approved": 1})
    await shop.begins("refund")
    await t.cancel("r", force=True)
    with pytest.raises(InvalidOptionError, match="in the middle of an undo"):
        await t.fork("r", from_step="ship")
    shop.held.clear()
    assert (await t.retry("r")).status == "failed"
    assert distinct(shop.keys["refund"]) == (1, 2)
    assert (await t.retry("r")).output == 1


async def test_a_retry_reaches_failed_and_cancelled_descendants_and_spares_the_completed(t, shop):
    @workflow
    async def leaf(ctx, seconds: int):
        await ctx.sleep(seconds)
        return await ctx.step(getattr(shop, f"leaf{seconds}"))

    @workflow
    async def branch(ctx):
        return await ctx.all(leaf, [1, 2, 3, 4], concurrency=2)

    @workflow
    async def root(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        return await ctx.child(branch)

    shop.failures["leaf2"] = 2
    await t.run(root, id="r")
    for log in ("charge leaf1 leaf2 refund", "charge leaf2 refund"):
        assert ((await t.finish("r")).status, shop.take_log()) == ("failed", log)
        await t.retry("r")
    assert (await t.finish("r")).output == ["leaf1", "leaf2", "leaf3", "leaf4"]
    assert shop.take_log() == "charge leaf2 leaf3 leaf4"
    leaves = await t.engine.list_runs(workflow="leaf")
    assert [run.generation for run in reversed(leaves)] == [1, 3, 3, 1]


async def test_a_child_that_was_mended_first_is_not_run_again(t, shop):
    @workflow
    async def child(ctx):
        return await ctx.step(shop.ship)

    @workflow
    async def parent(ctx):
        return await ctx.child(child, id="c")

    shop.failures["ship"] = 1
    await t.run(parent, id="p")
    assert (await t.retry("c")).output == (await t.retry("p")).output == "ship"
    assert shop.take_log() == "ship ship"


async def test_a_retry_stays_with_the_latest_input_of_continue_as_new(t, shop):
    @workflow
    async def rounds(ctx, number: int):
        await ctx.step(getattr(shop, f"round{number}"))
        if number == 1:
            ctx.continue_as_new(2)
        return number

    shop.failures["round2"] = 1
    await t.run(rounds, 1, id="r")
    assert (await t.retry("r")).output == (await t.fork("r", from_step=1)).output == 2
    assert shop.take_log() == "round1 round2 round2 round2"


async def test_only_a_run_that_has_gone_wrong_can_be_retried(t):
    await t.run(doubling, 1, id="done")
    await t.run(listening, id="waiting")
    for run_id, remedy in [("done", "Fork it"), ("waiting", "Cancel it first")]:
        with pytest.raises(RunStateError, match=remedy):
            await t.retry(run_id)
    with pytest.raises(RunNotFoundError):
        await t.retry("nobody")


def priced(shop, first, second=0):
    async def body(ctx):
        await ctx.step(shop.charge, first)
        await ctx.wait_for_signal("go")
        await ctx.step(shop.ship, second)
        await ctx.wait_for_signal("end")

    return body


async def test_accept_args_frees_a_blocked_run_and_later_steps_are_still_compared(url, shop):
    await park(url, priced(shop, 10))
    async with serving(url, priced(shop, 99)) as engine:
        await engine.signal("r", "go")
        assert (await engine.wait_for_run("r", terminal=False)).status == "blocked"
        await engine.retry("r")
        assert (await engine.wait_for_run("r", terminal=False)).status == "blocked"
        await engine.retry("r", accept_args=True)
        await suspended(engine)
    assert shop.take_log() == "charge ship"
    async with serving(url, priced(shop, 99, 1)) as engine:
        await engine.signal("r", "end")
        assert "ship(argument=1)" in (await engine.wait_for_run("r", terminal=False)).error.message


async def test_accept_args_keeps_a_child_whose_input_has_changed(url):
    @workflow
    async def child(ctx, number: int):
        return number + await ctx.wait_for_signal("go")

    def parent_of(number):
        async def body(ctx):
            return await ctx.child(child, number)

        return body

    async with serving(url, parent_of(1), workflows=[child]) as engine:
        await engine.start("shop", id="r")
        await suspended(engine)
        await engine.cancel("r", force=True)
    async with serving(url, parent_of(2), workflows=[child]) as engine:
        run = await engine.retry("r", accept_args=True)
        assert (await engine.wait_for_run("r", terminal=False)).status == "suspended"
        await engine.signal((await engine.list_runs(workflow="child"))[0].id, "go", 10)
        assert await run.result() == 11


# Fork


@pytest.mark.parametrize(
    ("step", "log"), [(1, "quote charge email ship"), ("email", "email ship"), ("ship", "ship")]
)
async def test_a_fork_runs_again_from_a_step_with_new_keys_and_the_same_signals(t, shop, step, log):
    await t.run(checkout_of(shop), id="r")
    await t.signal("r", "approved", "yes")
    before = (await t.engine.get_history("r")).to_json()
    shop.take_log()
    fork = await t.fork("r", from_step=step, new_id="f")
    assert (fork.run_id, fork.output, shop.take_log()) == ("f", "yes", log)
    assert distinct(shop.keys["ship"]) == (2, 2)
    assert (await t.engine.get_history("r")).to_json() == before


async def test_a_fork_repeats_what_was_undone_before_its_step(t, shop):
    shop.failures["ship"] = 2
    await t.run(checkout_of(shop), id="r", signals={"approved": 1})
    shop.take_log()
    assert ((await t.fork("r", from_step="ship")).output, shop.take_log()) == (1, "charge ship")
    assert distinct(shop.keys["charge"]) == (2, 2)


async def test_a_fork_keeps_earlier_failures_and_earlier_steps_of_the_same_turn(t, shop):
    @workflow
    async def order(ctx):
        with contextlib.suppress(ValueError):
            await ctx.step(shop.optional)
        await asyncio.gather(ctx.step(shop.a), ctx.step(shop.b), ctx.step(shop.c))

    shop.failures["optional"] = 1
    await t.run(order, id="r")
    await t.fork("r", from_step="b", new_id="f")
    await t.fork("f", from_step="c")
    assert shop.take_log() == "optional a b c b c c"


async def test_a_fork_has_its_own_id_and_uuids_from_its_step_on_even_when_retried(t, shop):
    @workflow
    async def order(ctx):
        await ctx.step(shop.first, [ctx.run_id, ctx.uuid()])
        await ctx.step(shop.charge, undo=shop.refund)
        await ctx.step(shop.second)
        await ctx.step(shop.ship)
        return [ctx.run_id, str(ctx.uuid())]

    source = await t.run(order, id="r")
    shop.failures["ship"] = 1
    await t.fork("r", from_step="ship", new_id="f")
    run_id, uuid = (await t.retry("f")).output
    assert (run_id, shop.log.count("first")) == ("f", 1)
    assert uuid != source.output[1]


@pytest.mark.parametrize("undone", [False, True])
async def test_a_fork_shares_the_children_from_before_its_step(t, shop, undone):
    @workflow
    async def parent(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        child = await ctx.start_child(listening)
        await ctx.step(shop.first)
        [settled] = await ctx.all_settled(doubling, [1])
        await ctx.step(shop.second)
        return [child.id, settled.run_id]

    shop.failures["second"] = int(undone)
    await t.run(parent, id="r")
    children = [run.id for run in reversed(await t.engine.list_runs()) if run.parent]
    assert (await t.fork("r", from_step="second")).output == children
    started, settled = (await t.fork("r", from_step="first")).output
    assert (started == children[0], settled == children[1]) == (True, False)
    assert await statuses(t.engine, listening) == ["suspended"]


async def test_a_fork_of_a_run_under_way_has_children_of_its_own(t, shop):
    @workflow
    async def parent(ctx):
        return await asyncio.gather(ctx.child(listening), ctx.step(shop.a))

    await t.run(parent, id="r")
    await t.fork("r", from_step="a", new_id="f")
    await t.cancel("f")
    assert await statuses(t.engine, listening) == ["suspended", "cancelled"]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"from_step": "nope"}, InvalidOptionError, "its steps: 1 double"),
        ({"from_step": 2}, InvalidOptionError, "no step 2"),
        ({"from_step": True}, InvalidOptionError, "the number or the name"),
        ({"from_step": 1, "new_id": "r"}, RunConflictError, "already exists"),
    ],
)
async def test_a_bad_fork_starts_nothing(t, options, error, message):
    await t.run(doubling, 1, id="r")
    with pytest.raises(error, match=message):
        await t.fork("r", **options)
    assert len(await t.engine.list_runs()) == 1
