"""The checkout saga, tested as its author would test it."""

import inspect

import pytest

from examples.checkout import APPROVED, Order, charge, checkout, ship
from outlast.testing import assert_step_attempts, assert_steps_ran, fail_once, fail_times
from tests.support.examples import run_example

SMALL, LARGE = Order(id="o1", total=20), Order(id="o1", total=900)
UNDONE = ["reserve", "charge", "ask_for_approval", "refund", "release"]


@pytest.fixture
def t(outlast_engine):
    return outlast_engine


async def test_a_small_order_ships_at_once_though_the_first_charge_fails(outlast_engine):
    outlast_engine.stub(charge, fail_once("payment-1"))
    assert (await outlast_engine.run(checkout, SMALL, id="o1")).output == "parcel-o1"
    await assert_step_attempts(outlast_engine.store, "o1", "charge", 2)


async def test_a_large_order_ships_once_it_is_approved(t):
    assert (await t.run(checkout, LARGE, id="o1")).status == "suspended"
    await t.tick("2 days")
    assert (await t.signal("o1", APPROVED, True)).output == "parcel-o1"


async def test_a_rejected_order_is_refunded_and_released(t):
    await t.run(checkout, LARGE, id="o1")
    assert (await t.signal("o1", APPROVED, False)).error.type.endswith("Rejected")
    await assert_steps_ran(t.store, "o1", UNDONE)


async def test_an_order_that_nobody_approves_is_undone_after_three_days(t):
    await t.run(checkout, LARGE, id="o1")
    [result] = await t.tick("3 days")
    assert result.error.type == "TimeoutError"
    await assert_steps_ran(t.store, "o1", UNDONE)


async def test_a_cancelled_order_is_undone(t):
    await t.run(checkout, LARGE, id="o1")
    assert (await t.cancel("o1")).status == "cancelled"
    await assert_steps_ran(t.store, "o1", UNDONE)


async def test_an_order_that_could_not_ship_keeps_its_approval_for_a_retry(t):
    t.stub(ship, fail_times(3, "parcel-2"))
    await t.run(checkout, LARGE, id="o1")
    assert (await t.signal("o1", APPROVED, True)).status == "failed"
    assert (await t.retry("o1")).output == "parcel-2"


def test_the_workflow_takes_fewer_than_twenty_lines():
    assert len(inspect.getsourcelines(checkout)[0]) < 20


def test_one_process_places_the_order_and_another_approves_it(tmp_path):
    placed = run_example("checkout.py", "order", "o1", "900", cwd=tmp_path)
    assert placed.endswith("suspended: waiting for approval\n")
    approved = run_example("checkout.py", "approve", "o1", cwd=tmp_path)
    assert approved == "shipped o1\ncompleted: parcel-o1\n"
