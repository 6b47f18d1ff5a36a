"""Undo, cancel, `on_error` routes and a workflow's timeout, under virtual time."""

import asyncio
import contextlib
import threading

import pytest

from outlast import (
    FailedRun,
    RunCancelledError,
    RunNotFoundError,
    RunTimeoutError,
    workflow,
)
from outlast.testing import create_test_engine
from tests.support.engines import steps_of
from tests.support.shop import Shop, statuses
from tests.support.waiting import PATIENCE_S, until


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
async def t():
    async with create_test_engine(skip_backoff=False) as t:
        yield t


def checkout_of(shop, **options):
    @workflow(**options)
    async def checkout(ctx, order: int) -> str:
        await ctx.step(shop.reserve, undo=shop.release)
        await ctx.step(shop.charge, attempts=2, backoff="1h", undo=shop.refund)
        await ctx.sleep("30 days" if order == 0 else 0)
        return await ctx.step(shop.ship, undo=shop.recall)

    return checkout


async def has_heard_cancel(engine, run_id):
    async def heard():
        timeline = (await engine.get_history(run_id)).timeline()
        return any(item.text == "was asked to cancel" for item in timeline)

    await until(heard)


# Undo


async def test_undos_run_newest_first_with_their_results_and_only_on_failure(t, shop):
    checkout = checkout_of(shop)
    assert ((await t.run(checkout, 1)).output, shop.take_log()) == ("ship", "reserve charge ship")
    shop.failures["ship"] = 1
    assert str((await t.run(checkout, 1, id="r")).error) == "ValueError: ship failed"
    assert shop.take_log() == "reserve charge ship refund release"
    assert (shop.arguments["refund"], shop.arguments["release"]) == ("charge", "reserve")
    steps = (await t.engine.get_history("r")).steps()
    assert [step.undoes for step in steps] == [None, None, None, 2, 1]
    assert shop.keys["refund"][0] not in shop.keys["charge"]


async def test_an_undo_has_its_steps_attempts_and_one_that_fails_stays_visible(t, shop):
    shop.failures.update(ship=1, refund=2)
    run = await t.engine.start(checkout_of(shop), 1)
    [failed] = (await t.finish(run.id)).failed_undos
    assert shop.take_log() == "reserve charge ship refund refund release"
    assert str(failed) == 'The undo "refund" of step "charge" failed with ValueError: refund failed'
    assert (await t.engine.list_runs())[0].failed_undos == (failed,)
    with pytest.raises(ValueError, match="ship failed") as caught:
        await run.result()
    assert str(failed) in caught.value.__notes__


async def test_a_parent_hears_of_its_childs_failed_undo(t, shop):
    checkout = checkout_of(shop)

    @workflow
    async def parent(ctx):
        [result] = await ctx.all_settled(checkout, [1])
        return [each.undo for each in result.failed_undos]

    shop.failures.update(ship=1, release=1)
    assert (await t.run(parent)).output == ["release"]


async def test_a_caught_failure_and_a_mistake_in_the_body_undo_nothing(t, shop):
    @workflow
    async def careless(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        with contextlib.suppress(ValueError):
            await ctx.step(shop.ship)
        return ctx.no_such_thing

    shop.failures["ship"] = 1
    assert ((await t.run(careless, id="r")).status, shop.take_log()) == ("blocked", "charge ship")
    assert ((await t.cancel("r", force=True)).status, shop.take_log()) == ("cancelled", "")


@pytest.mark.parametrize(("undo", "message"), [(5, "Give a function"), (lambda: 0, "one argument")])
async def test_an_undo_that_cannot_work_is_refused_before_its_step_runs(t, shop, undo, message):
    @workflow
    async def careless(ctx):
        await ctx.step(shop.charge, undo=undo)

    assert message in (await t.run(careless)).error.message
    assert shop.log == []


@pytest.mark.parametrize("fails", [False, True])
async def test_a_step_in_flight_is_awaited_and_undone_only_if_it_succeeds(t, shop, fails):
    shop.held.add("charge")
    shop.failures["charge"] = int(fails)
    run = await t.engine.start(checkout_of(shop), 1)
    await shop.begins("charge")
    await run.cancel()
    await has_heard_cancel(t.engine, run.id)
    assert shop.take_log() == "reserve charge"
    shop.held.clear()
    assert (await t.finish(run.id)).status == "cancelled"
    assert (shop.take_log(), t.clock.now()) == ("release" if fails else "refund release", 1000)


@pytest.mark.parametrize("attempts", [1, 2])
async def test_neither_an_undo_nor_a_retry_overtakes_a_timed_out_thread(t, shop, attempts):
    go_on = threading.Event()

    def slow():
        shop.log.append("begins")
        if go_on.is_set():
            raise ValueError
        go_on.wait(PATIENCE_S)
        shop.log.append("ends")

    @workflow
    async def order(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        await ctx.step(slow, timeout=0.01, attempts=attempts, backoff=0)

    async def has_timed_out():
        return any(step.error for step in (await t.engine.get_history("r")).steps())

    await t.engine.start(order, id="r")
    await until(has_timed_out)
    await t.engine.signal("r", "one more commit")
    go_on.set()
    assert (await t.finish("r")).status == "failed"
    assert shop.take_log() == f"charge begins ends {'begins ' * (attempts - 1)}refund"


async def test_a_remote_step_is_undone_by_a_handler_or_by_a_function(t, shop):
    @workflow
    async def trip(ctx):
        await ctx.remote_step("hotel", undo="unbook")
        await ctx.remote_step("flight", undo=shop.unfly)
        await ctx.step(shop.pay)

    for name in ("hotel", "flight", "unbook"):
        t.transport.handle(name, getattr(shop, name))
    shop.failures["pay"] = 1
    assert (await t.run(trip)).status == "failed"
    assert (shop.take_log(), shop.arguments["unbook"]) == ("hotel flight pay unfly unbook", "hotel")


async def test_a_cancel_waits_for_a_remote_step_with_undo_as_long_as_its_timeout(t, shop):
    @workflow
    async def trip(ctx, name: str):
        await ctx.remote_step(name, timeout="1h", undo=shop.unbook)

    for name in ("late", "silent"):
        await t.run(trip, name, id=name)
        assert (await t.cancel(name)).status == "suspended"
    t.transport.handle("late", shop.late)
    assert ((await t.finish("late")).status, shop.take_log()) == ("cancelled", "late unbook")
    assert ((await t.finish("silent")).status, shop.take_log()) == ("cancelled", "")
    assert t.clock.now() == 1000 + 3600


# Cancel


@pytest.mark.parametrize(
    ("where", "log"), [("back-off", "release"), ("a long sleep", "refund release")]
)
async def test_a_waiting_run_is_cancelled_at_once_with_undo(t, shop, where, log):
    shop.failures["charge"] = int(where == "back-off")
    run = await t.engine.start(checkout_of(shop), 0)
    await t.settle()
    assert shop.take_log() == "reserve charge"
    assert ((await t.cancel(run.id)).status, shop.take_log()) == ("cancelled", log)
    assert await run.cancel() is False
    with pytest.raises(RunCancelledError, match=run.id):
        await run.result()


async def test_a_run_that_has_not_begun_never_does_and_an_unknown_one_is_named(t, shop):
    await t.run(checkout_of(shop), 1, id="r", delay="1h")
    assert (await t.cancel("r")).status == "cancelled"
    assert (await t.tick("1h"), shop.log) == ([], [])
    with pytest.raises(RunNotFoundError, match="nobody"):
        await t.cancel("nobody")


async def test_a_cancel_is_delivered_once_so_that_finally_can_run_steps(t, shop):
    @workflow
    async def tidy(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        try:
            await ctx.wait_for_signal("never")
        except Exception:
            await ctx.step(shop.wrong)
        finally:
            await ctx.sleep(5)
            await ctx.step(shop.apologise)

    await t.run(tidy, id="r")
    assert [(await t.cancel("r")).status for _ in range(2)] == ["suspended"] * 2
    assert (await t.finish("r")).status == "cancelled"
    assert shop.take_log() == "charge apologise refund"


async def test_a_body_that_catches_the_cancel_completes_and_undoes_nothing(t, shop):
    @workflow
    async def stubborn(ctx):
        await ctx.step(shop.charge, undo=shop.refund)
        with contextlib.suppress(asyncio.CancelledError):
            await ctx.sleep("1h")
        return "kept"

    await t.run(stubborn, id="r")
    assert ((await t.cancel("r")).output, shop.take_log()) == ("kept", "charge")


async def test_a_cancel_interrupts_an_async_step_that_has_no_undo(t, shop):
    @workflow
    async def order(ctx):
        await ctx.step(shop.browse)

    shop.held.add("browse")
    await t.engine.start(order, id="r")
    await shop.begins("browse")
    assert (await t.cancel("r")).status == "cancelled"
    assert await steps_of(t.engine, "r") == [("browse", "cancelled")]


@pytest.mark.parametrize(("force", "log"), [(False, "undo0 undo0 undo1 undo2"), (True, "")])
async def test_a_cancel_reaches_grandchildren_which_are_undone_first(t, shop, force, log):
    @workflow
    async def tree(ctx, depth: int):
        await ctx.step(shop.do, undo=getattr(shop, f"undo{depth}"))
        if depth == 2:
            await ctx.child(tree, 1, id="middle")
        await (ctx.all(tree, [0, 0]) if depth else ctx.sleep("1h"))

    await t.run(tree, 2, id="top")
    assert shop.take_log() == "do do do do"
    await t.cancel("top", force=force)
    assert (await statuses(t.engine, tree), shop.take_log()) == (["cancelled"] * 4, log)


async def test_a_cancel_does_not_interrupt_the_undos_of_a_failed_run(t, shop):
    shop.failures.update(ship=1, refund=1)
    await t.run(checkout_of(shop), 1, id="r")
    assert (await t.cancel("r")).status == "suspended"
    result = await t.finish("r")
    assert (result.status, result.failed_undos) == ("failed", ())
    assert shop.take_log() == "reserve charge ship refund refund release"


# Routes


def route_of(shop, name="apology"):
    @workflow(name=name)
    async def route(ctx, failed: FailedRun[int]) -> str:
        await ctx.step(shop.apologise)
        await ctx.sleep(5)
        return f"{name} for {failed.run_id}, order {failed.input + 0}: {failed.error}"

    return route


async def test_the_nearest_route_runs_after_undo_and_its_outcome_is_the_runs(t, shop):
    routes = {Exception: route_of(shop, "far"), ValueError: route_of(shop, "near")}
    shop.failures["ship"] = 1
    await t.run(checkout_of(shop, on_error=routes), 7, id="r")
    assert (await t.finish("r")).output == "near for r, order 7: ValueError: ship failed"
    assert shop.take_log() == "reserve charge ship refund release apologise"


@pytest.mark.parametrize("why", ["another error", "a failed undo", "a cancel"])
async def test_no_route_is_taken(t, shop, why):
    shop.failures.update(ship=1, release=int(why == "a failed undo"))
    routes = {KeyError if why == "another error" else Exception: route_of(shop)}
    await t.run(checkout_of(shop, on_error=routes), int(why != "a cancel"), id="r")
    assert (await t.cancel("r")).status == ("cancelled" if why == "a cancel" else "failed")
    assert shop.log[-1] == "release"


async def test_a_route_that_fails_fails_the_run_and_a_retry_goes_back_to_the_first_error(t, shop):
    shop.failures.update(ship=1, apologise=1)
    result = await t.run(checkout_of(shop, on_error={Exception: route_of(shop)}), 1, id="r")
    assert (result.status, result.error.message) == ("failed", "apologise failed")
    shop.take_log()
    assert ((await t.retry("r")).output, shop.take_log()) == ("ship", "reserve charge ship")


async def test_a_cancel_reaches_the_route(t, shop):
    shop.failures["ship"] = 1
    await t.run(checkout_of(shop, on_error={Exception: (route := route_of(shop))}), 1, id="r")
    assert (await t.cancel("r")).status == "cancelled"
    assert await statuses(t.engine, route) == ["cancelled"]


async def test_a_route_whose_output_does_not_fit_fails_the_run_and_says_so(t, shop):
    @workflow
    async def silent(ctx) -> None: ...

    shop.failures["ship"] = 1
    result = await t.run(checkout_of(shop, on_error={Exception: silent}), 1)
    assert 'route of workflow "checkout" does not fit' in result.error.message


# Timeouts


async def test_a_run_times_out_with_undo_and_a_retry_has_the_whole_time_again(t, shop):
    await t.run(checkout_of(shop, timeout="1h"), 0, id="r")
    for hours in (1, 2):
        result = await t.finish("r")
        assert str(result.error) == 'RunTimeoutError: Run "r" timed out after 1h.'
        assert (t.clock.now(), shop.take_log()) == (
            1000 + hours * 3600,
            "reserve charge refund release",
        )
        await t.retry("r")


async def test_a_timeout_reaches_children_and_may_take_a_route(t, shop):
    checkout = checkout_of(shop)

    @workflow(timeout="1h", on_error={RunTimeoutError: route_of(shop)})
    async def parent(ctx, order: int) -> str:
        return await ctx.child(checkout, order)

    await t.run(parent, 0, id="r")
    assert "RunTimeoutError" in (await t.finish("r")).output
    assert shop.take_log() == "reserve charge refund release apologise"


async def test_the_timeout_does_not_cut_undos_short(t, shop):
    shop.failures.update(ship=1, refund=1)
    await t.run(checkout_of(shop, timeout="1m"), 1, id="r")
    result = await t.finish("r")
    assert (result.error.type, result.failed_undos, shop.log[-1]) == ("ValueError", (), "release")


async def test_a_run_that_outlived_its_timeout_and_is_then_cancelled_ends_cancelled(t):
    @workflow(timeout="1m")
    async def stubborn(ctx):
        with contextlib.suppress(asyncio.CancelledError):
            await ctx.sleep("1h")
        await ctx.sleep("1h")

    await t.run(stubborn, id="r")
    await t.tick("2m")
    assert (await t.cancel("r")).status == "cancelled"
