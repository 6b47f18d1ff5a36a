import asyncio
from functools import partial

import pytest
from pydantic import BaseModel

from outlast import FatalError, InvalidOptionError, current_step, workflow
from outlast.testing import assert_step_attempts, create_test_engine, fail_once, fail_times


class Receipt(BaseModel):
    total: int


def charge(total, currency="USD") -> Receipt:
    return Receipt(total=total)


def recharge():
    pass


@workflow
async def checkout(ctx, total: int) -> int:
    if total < 0:
        await ctx.step(recharge)
    return (await ctx.step(charge, total, attempts=3, backoff="1h")).total


async def test_one_failure_costs_one_more_attempt_and_no_time(outlast_engine):
    t = outlast_engine
    t.stub("charge", fail_once(Receipt(total=7)))
    assert (await t.run(checkout, 1, id="c")).output == 7
    await assert_step_attempts(t.store, "c", "charge", 2)
    assert t.clock.now() == 1000


@pytest.mark.parametrize(
    ("error", "shown", "attempts"),
    [
        (None, "RuntimeError: injected failure", 3),
        (ValueError("declined"), "ValueError: declined", 3),
        (ConnectionError, "ConnectionError: injected failure", 3),
        (FatalError("stolen"), "FatalError: stolen", 1),
    ],
)
async def test_failures_use_up_the_attempts(outlast_engine, error, shown, attempts):
    t = outlast_engine
    t.stub("charge", fail_times(3, Receipt(total=7), error))
    result = await t.run(checkout, 1, id="c")
    assert (result.status, str(result.error)) == ("failed", shown)
    await assert_step_attempts(t.store, "c", "charge", attempts)


def test_each_flaky_function_has_its_own_count():
    for flaky in [fail_once("ok"), fail_once("ok")]:
        with pytest.raises(RuntimeError, match="injected failure"):
            flaky()
        assert flaky(1, key=2) == flaky() == "ok"


async def test_flaky_function_is_a_step_by_itself(outlast_engine):
    flaky = fail_once(("a", 1))

    @workflow
    async def direct(ctx):
        return await ctx.step(flaky, name="flaky", attempts=2)

    assert (await outlast_engine.run(direct)).output == ("a", 1)


async def test_async_stub_replaces_a_sync_step_and_knows_its_attempt(outlast_engine):
    async def fake(total):
        await asyncio.sleep(0)
        return Receipt(total=total + current_step().attempt)

    outlast_engine.stub(charge, fake)
    assert (await outlast_engine.run(checkout, 10)).output == 11


async def test_stub_must_fit_the_real_annotation(outlast_engine):
    outlast_engine.stub(charge, lambda total: "paid")
    error = (await outlast_engine.run(checkout, 1)).error
    assert error.type == "SerializationError"
    assert 'step "charge"' in error.message


async def test_stub_gets_the_arguments_of_a_partial(outlast_engine):
    seen = []

    @workflow
    async def in_euros(ctx):
        await ctx.step(partial(charge, 5, currency="EUR"))

    outlast_engine.stub(charge, lambda *args, **kw: seen.append((args, kw)) or Receipt(total=0))
    await outlast_engine.run(in_euros)
    assert seen == [((5,), {"currency": "EUR"})]


async def run_with_stubs(wf, *names):
    async with create_test_engine() as t:
        for name in names:
            t.stub(name, lambda *_: None)
        return await t.run(wf, 1)


async def test_misspelt_stub_fails_the_test():
    with pytest.raises(AssertionError, match='"chrage" matched no step, and the real "charge" ran'):
        await run_with_stubs(checkout, "chrage")


async def test_stubs_for_steps_that_were_not_reached_are_fine():
    assert (await run_with_stubs(checkout, "recharge", "send_email")).status == "completed"


async def test_stub_of_a_remote_step_points_to_the_transport():
    @workflow
    async def ship(ctx, n):
        await ctx.remote_step("label", n)

    with pytest.raises(AssertionError, match=r't\.transport\.handle\("label"'):
        await run_with_stubs(ship, "label")


def test_bad_stubs_are_refused(outlast_engine):
    with pytest.raises(InvalidOptionError, match="lambda"):
        outlast_engine.stub("charge", Receipt(total=1))
    with pytest.raises(InvalidOptionError, match="count"):
        fail_times(-1, None)
    with pytest.raises(InvalidOptionError, match="Give an exception"):
        fail_once(None, "declined")
