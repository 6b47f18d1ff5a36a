import json

import pytest

from outlast import (
    HistoryError,
    InvalidOptionError,
    NonDeterminismError,
    WorkflowCodeError,
    workflow,
)
from outlast.testing import (
    assert_replayable,
    assert_steps_ran,
    capture_history,
    create_test_engine,
    parse_run_history,
)


def step_that_must_not_run(total):
    raise SystemExit("a step ran")


def checkout_of(*steps, version="1"):
    @workflow(name="checkout", version=version)
    async def checkout(ctx, customer: str = "Zoë"):
        for name, total in steps:
            await ctx.step(step_that_must_not_run, total, name=name)  # the line in messages
        await ctx.sleep("1h")

    return checkout


RESERVE, CHARGE, AUDIT = ("reserve", 10), ("charge", 10), ("audit", 0)
checkout = checkout_of(RESERVE, CHARGE)


def stub_all(t):
    for name in ("reserve", "charge", "audit"):
        t.stub(name, lambda total: total)


@pytest.fixture
async def history():
    async with create_test_engine() as t:
        stub_all(t)
        await t.run(checkout, id="o1")
        await t.finish("o1")
        return await capture_history(t.engine, "o1")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
async def test_history_replays_however_its_file_was_saved(history, encoding):
    saved = history.to_json().replace("\n", "\r\n").encode(encoding)
    assert parse_run_history(saved) == history
    await assert_replayable(checkout, parse_run_history(saved))


async def test_history_replays_after_a_formatter_has_been_over_it(history):
    text = "\ufeff" + json.dumps(json.loads(history.to_json()), indent=4, sort_keys=True)
    assert parse_run_history(text).steps() == history.steps()
    await assert_replayable(checkout, parse_run_history(text))


@pytest.mark.parametrize(
    ("steps", "recorded", "now"),
    [
        ([RESERVE, ("bill", 10)], "step 2  charge(total=10)", "step 2  bill(total=10)"),
        ([CHARGE, RESERVE], "step 1  reserve(total=10)", "step 1  charge(total=10)"),
        ([RESERVE], "step 2  charge(total=10)", "timer 2"),
        ([RESERVE, CHARGE, AUDIT], "timer 3", "step 3  audit(total=0)"),
        ([RESERVE, ("charge", 99)], "step 2  charge(total=10)", "step 2  charge(total=99)"),
    ],
    ids=["renamed", "reordered", "removed", "added", "argument"],
)
async def test_change_is_shown_with_position_sides_and_line(history, steps, recorded, now):
    line = step_that_must_not_run.__code__.co_firstlineno + 8  # of the step; the sleep follows
    site = rf"test_histories\.py:({line}|{line + 1})\)"
    with pytest.raises(NonDeterminismError, match=site) as caught:
        await assert_replayable(checkout_of(*steps), history)
    assert f"  recorded: {recorded}\n  now:      {now}\n" in str(caught.value)
    assert "ctx.patched" in str(caught.value)
    assert "paused" not in str(caught.value)


async def test_run_that_failed_replays(outlast_engine):
    outlast_engine.stub("reserve", lambda total: 1 / 0)
    assert (await outlast_engine.run(checkout, id="o1")).status == "failed"
    await assert_replayable(checkout, await capture_history(outlast_engine.engine, "o1"))


async def test_run_that_has_not_begun_is_checked_for_its_input(outlast_engine):
    @workflow(name="checkout")
    async def by_number(ctx, customer: int):
        pass

    await outlast_engine.run(checkout, id="o1", delay="1h")
    history = await capture_history(outlast_engine.engine, "o1")
    await assert_replayable(checkout, history)
    with pytest.raises(NonDeterminismError, match="The input does not decode"):
        await assert_replayable(by_number, history)


async def test_unknown_run_has_no_history(outlast_engine):
    assert await capture_history(outlast_engine.engine, "nobody") is None
    with pytest.raises(HistoryError, match="unknown run id"):
        await assert_replayable(checkout, None)


async def test_history_of_another_workflow_is_said_to_be_so(history):
    @workflow
    async def refund(ctx, customer: str):
        await checkout(ctx, customer)

    with pytest.raises(HistoryError, match='another workflow: "checkout", not "refund"'):
        await assert_replayable(refund, history)
    await assert_replayable(refund, history, name="checkout")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[:200], "not valid JSON"),
        (lambda text: "", "not valid JSON"),
        (lambda text: text.encode("latin-1"), "save the file as UTF-8"),
        (lambda text: '{"events": []}', "not an Outlast history"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 99'), "Upgrade"),
        (lambda text: text.replace('"semantics":1', '"semantics":99'), "newer"),
        (lambda text: text.replace('"kind":"timer"', '"kind":"nap"'), "damaged.*position 6"),
        (lambda text: text.replace('"kind":"end"', '"kind":"timer","until":1'), "has no end"),
    ],
)
async def test_spoilt_file_gets_a_clear_error(history, spoil, message):
    with pytest.raises(HistoryError, match=message):
        await assert_replayable(checkout, parse_run_history(spoil(history.to_json())))


async def test_text_in_place_of_a_history_points_to_the_parser(history):
    with pytest.raises(HistoryError, match="parse_run_history"):
        await assert_replayable(checkout, history.to_json())


@workflow(name="checkout")
async def patched_checkout(ctx, customer: str = ""):
    await ctx.step(step_that_must_not_run, 10, name="reserve")
    if ctx.patched("audit"):
        await ctx.step(step_that_must_not_run, 0, name="audit")
    await ctx.step(step_that_must_not_run, 10, name="charge")
    await ctx.sleep("1h")
    return ctx.patched("audit")


async def test_patch_keeps_old_runs_on_their_course_and_takes_new_ones(history, url):
    await assert_replayable(patched_checkout, history)
    async with create_test_engine(store=url) as t:
        stub_all(t)
        await t.run(checkout, id="old")
    async with create_test_engine(patched_checkout, store=url) as t:
        stub_all(t)
        await t.run(patched_checkout, id="new")
        assert {r.run_id: r.output for r in await t.tick("1h")} == {"old": False, "new": True}
        await assert_steps_ran(t.store, "new", ["reserve", "audit", "charge"])
        # Once the old runs have ended, the guard can go.
        new = await capture_history(t.engine, "new")
        await assert_replayable(checkout_of(RESERVE, AUDIT, CHARGE), new)


async def test_unguarded_deploy_blocks_the_run_and_a_version_frees_it(url):
    async with create_test_engine(store=url) as t:
        stub_all(t)
        await t.run(checkout, id="old")
    async with create_test_engine(checkout_of(AUDIT), store=url) as t:
        assert "no longer matches" in (await t.finish("old")).error.message
    async with create_test_engine(checkout_of(AUDIT, version="2"), checkout, store=url) as t:
        stub_all(t)
        await t.run("checkout", id="new")
        assert (await t.finish("old")).status == "completed"
        await assert_steps_ran(t.store, "new", ["audit"])


async def test_history_is_replayed_against_its_own_version(history):
    second = checkout_of(AUDIT, version="2")
    await assert_replayable([second, checkout], history)
    with pytest.raises(HistoryError, match='version "1", which is not among'):
        await assert_replayable([second], history)
    with pytest.raises(NonDeterminismError, match="A run keeps its version"):
        await assert_replayable(second, history)


class Gateway:
    def __init__(self):
        self.charged = []

    async def charge(self, total: int) -> int:
        self.charged.append(total)
        return total


@workflow
class Subscription:
    def __init__(self, gateway):
        self.gateway, self.paid = gateway, 0

    async def run(self, ctx, months: int) -> int:
        for _ in range(months):
            self.paid += await ctx.step(self.gateway.charge, 5)
            await ctx.sleep("30 days")
        return self.paid


@pytest.mark.parametrize("started_by", [Subscription, "Subscription"])
@pytest.mark.parametrize("is_async", [False, True])
async def test_class_is_built_by_its_factory(outlast_engine, started_by, is_async):
    t, gateway = outlast_engine, Gateway()

    async def async_factory(cls):
        return cls(gateway)

    factory = async_factory if is_async else lambda cls: cls(gateway)
    t.engine.register(Subscription, factory=factory)
    await t.run(started_by, 3, id="s")
    assert (await t.finish("s")).output == 15
    history = await capture_history(t.engine, "s")
    await assert_replayable(Subscription, history, factory=factory)
    assert gateway.charged == [5, 5, 5]
    with pytest.raises(WorkflowCodeError, match="Pass factory="):
        await assert_replayable(Subscription, history)


async def test_class_that_lacks_its_factory_is_blocked_with_the_reason(outlast_engine):
    result = await outlast_engine.run(Subscription, 1)
    assert result.status == "blocked"
    assert "gateway" in result.error.message


async def test_capturing_from_the_test_engine_points_to_its_engine(outlast_engine):
    with pytest.raises(InvalidOptionError, match=r"Give t\.engine"):
        await capture_history(outlast_engine, "o1")
