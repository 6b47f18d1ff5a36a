"""Changed code goes on where it still matches a run's history, and pauses the run where not."""

import asyncio
from dataclasses import dataclass
from functools import partial

import pytest

from outlast import Engine, workflow
from tests.workflow.helpers import (
    echo,
    fail,
    park,
    place,
    reason_on_resuming,
    resume,
    serving,
    suspended,
)


@dataclass
class Order:
    total: int


@dataclass
class OrderWithNote:
    total: int
    note: str = ""


def charge(order, currency="EUR"):
    return order.total


def steps_then_go(*plan, **options):
    async def body(ctx):
        results = [await ctx.step(*step, **options) for step in plan]
        await ctx.wait_for_signal("go")
        return results

    return body


async def test_changing_an_argument_from_10_to_99_is_a_divergence_with_file_and_line(url):
    await park(url, steps_then_go((echo, 1), (charge, Order(10))))
    changed = steps_then_go((echo, 1), (charge, Order(99)))

    assert await reason_on_resuming(url, changed) == (
        f'Run "r" no longer matches shop {place(changed, "ctx.step")}.\n'
        "  recorded: step 2  charge(order.total=10)\n"
        "  now:      step 2  charge(order.total=99)\n"
        'Register the new code as version "2", or guard the change with ctx.patched(...). '
        "The run is paused; nothing is lost."
    )
    assert await resume(url, steps_then_go((echo, 1), (charge, Order(10)))) == [1, 10]


async def test_removing_the_last_recorded_step_is_a_divergence_with_file_and_line(url):
    await park(url, steps_then_go((echo, 1), (echo, 2)))
    changed = steps_then_go((echo, 1))

    reason = await reason_on_resuming(url, changed)

    assert place(changed, "wait_for_signal") in reason
    assert 'recorded: step 2  echo(value=2)\n  now:      wait 2  for the signal "go"' in reason


async def test_ending_before_the_history_does_is_a_divergence(url):
    async def changed(ctx):
        raise KeyError("price")

    await park(url, steps_then_go((echo, 1)))
    assert "the workflow fails with KeyError: 'price'" in await reason_on_resuming(url, changed)


async def test_renaming_a_step_inside_try_except_blocks_and_runs_no_handler(url):
    handled = []

    def body_with(name):
        async def body(ctx):
            try:
                await ctx.step(echo, 1, name=name)
                await ctx.wait_for_signal("go")
            except Exception as error:
                handled.append(error)

        return body

    await park(url, body_with("charge"))
    reason = await reason_on_resuming(url, body_with("bill"))

    assert "recorded: step 1  charge(value=1)\n  now:      step 1  bill(value=1)" in reason
    assert handled == []


async def test_editing_a_comment_or_another_workflow_lets_waiting_runs_go_on(url):
    async def edited(ctx):
        # A comment, other lines and other names.
        one = await ctx.step(echo, 1)
        await ctx.wait_for_signal("go")
        return [one]

    @workflow
    async def another(ctx):
        await ctx.step(echo, "new")

    await park(url, steps_then_go((echo, 1)))
    async with serving(url, edited, workflows=[another]) as engine:
        await engine.signal("r", "go")
        assert (await engine.wait_for_run("r")).output == [1]


def gathering(*values):
    async def body(ctx):
        results = await asyncio.gather(*(ctx.step(echo, value) for value in values))
        await ctx.wait_for_signal("go")
        return results

    return body


async def test_the_commands_of_one_turn_match_in_any_order(url):
    await park(url, gathering("a", "b", "c"))
    assert await resume(url, gathering("c", "a", "b")) == ["c", "a", "b"]


@pytest.mark.parametrize(
    ("values", "difference"),
    [
        ("a", 'recorded: step 2  echo(value="b")\n  now:      nothing more at this point'),
        ("abc", 'recorded: nothing more at this point\n  now:      step 3  echo(value="c")'),
        ("xa", 'recorded: step 2  echo(value="b")\n  now:      step 2  echo(value="x")'),
    ],
    ids=["missing", "extra", "changed"],
)
async def test_one_command_among_several_diverges(url, values, difference):
    await park(url, gathering(*"ab"))
    assert difference in await reason_on_resuming(url, gathering(*values))


async def test_equal_commands_match_first_to_first(url):
    numbers = iter(range(100))
    seen = []

    async def ticket():
        return next(numbers)

    async def body(ctx):
        seen.append(await asyncio.gather(*(ctx.step(ticket) for _ in range(5))))
        await ctx.wait_for_signal("go")

    await park(url, body)
    await resume(url, body)
    assert seen == [[0, 1, 2, 3, 4]] * 2


@pytest.mark.parametrize(
    ("step", "options"),
    [
        ((charge, OrderWithNote(10, "gift")), {}),
        ((charge, Order(10), "USD"), {}),
        ((partial(charge, order=Order(10)),), {}),
        ((partial(partial(charge), Order(10)),), {}),
        ((lambda order: 0, Order(10)), {"name": "charge"}),
        ((charge, Order(10)), {"attempts": 5, "timeout": "1h"}),
        ((charge, Order(99)), {"check_args": False}),
    ],
    ids=["field", "argument", "keyword", "partial", "lambda", "options", "check_args"],
)
async def test_a_harmless_change_blocks_nothing_and_gets_the_recorded_result(url, step, options):
    await park(url, steps_then_go((charge, Order(10))))
    assert await resume(url, steps_then_go(step, **options)) == [10]


async def test_a_keyword_given_through_partial_is_compared(url):
    await park(url, steps_then_go((partial(charge, currency="EUR"), Order(10))))
    changed = steps_then_go((partial(charge, currency="USD"), Order(10)))
    assert 'now:      step 1  charge(currency="USD")' in await reason_on_resuming(url, changed)


async def test_changed_durations_leave_the_recorded_deadlines_standing(url):
    def body_with(*durations):
        async def body(ctx):
            naps = [asyncio.create_task(ctx.sleep(each)) for each in durations]
            await ctx.wait_for_signal("go")
            await ctx.step(echo, 1)
            return [nap.done() for nap in naps]

        return body

    await park(url, body_with("1h", "2h"))
    assert await resume(url, body_with(0, "1h")) == [False, False]


async def test_awaiting_a_step_that_was_recorded_as_cancelled_is_a_divergence(url):
    def body_with(cancel):
        async def body(ctx):
            slow = asyncio.create_task(ctx.step(asyncio.sleep, 3600))
            await ctx.step(echo, 1)
            if cancel:
                slow.cancel()
            await ctx.wait_for_signal("go")

        return body

    await park(url, body_with(cancel=True))
    assert "was cancelled" in await reason_on_resuming(url, body_with(cancel=False))


async def test_a_patch_is_false_for_runs_that_passed_it_and_true_for_the_rest(url):
    async def patched(ctx):
        early = ctx.patched("early")
        await ctx.step(echo, 2 if early else 1)
        await ctx.wait_for_signal("go")
        return early, ctx.patched("early"), ctx.patched("late")

    await park(url, steps_then_go((echo, 1)))
    assert await resume(url, patched) == (False, False, True)
    async with serving(url, patched) as engine:
        run = await engine.start("shop", id="new")
        await suspended(engine, "new")
        await run.signal("go")
        assert await run.result() == (True, True, True)


async def test_a_marker_that_no_code_asks_for_is_ignored(url):
    async def patched(ctx):
        await ctx.step(echo, 2 if ctx.patched("double") else 1)
        await ctx.wait_for_signal("go")

    await park(url, patched)
    assert await resume(url, steps_then_go((echo, 2))) == [2]


async def test_a_caught_failure_does_not_run_again_after_a_sleep(url):
    calls = []

    def flaky():
        calls.append("flaky")
        fail("declined")

    async def body(ctx):
        try:
            await ctx.step(flaky)
        except ValueError as error:
            await ctx.sleep("10ms")
            await ctx.wait_for_signal("go")
            return str(error)

    await park(url, body)
    assert await resume(url, body) == "declined"
    assert calls == ["flaky"]


async def test_a_history_longer_than_one_slice_replays_whole(url):
    await park(url, body := gathering(*range(999)))  # 1,000 turns, which is exactly two slices
    assert await resume(url, body) == list(range(999))


async def test_versions_of_one_name_run_side_by_side(url):
    old = workflow(name="shop", version="9")(steps_then_go((echo, "old")))
    new = workflow(name="shop", version="10")(steps_then_go((echo, "new")))
    await park(url, old)
    async with Engine(url, workflows=[new, old]) as engine:
        await engine.start("shop", id="later")
        for run_id, output in (("r", ["old"]), ("later", ["new"])):
            await engine.signal(run_id, "go")
            assert (await engine.wait_for_run(run_id)).output == output
