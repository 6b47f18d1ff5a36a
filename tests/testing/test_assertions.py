from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum

import pytest
from pydantic import BaseModel, Field

from outlast import Engine, InvalidOptionError, Status, workflow
from outlast.testing import (
    assert_output,
    assert_run_status,
    assert_step_attempts,
    assert_steps_ran,
    fail_once,
    recorded_steps,
)


def reserve(n):
    return n


def charge():
    raise ValueError("declined")


@workflow
async def checkout(ctx):
    await ctx.step(reserve, 1)
    await ctx.step(reserve, 2)
    await ctx.step(charge, attempts=2)
    await ctx.remote_step("label")


class Colour(Enum):
    RED = "red"


class Line(BaseModel):
    unit_price: Decimal = Field(alias="unitPrice")
    tags: set[str]


@dataclass
class Invoice:
    day: date
    lines: list[Line]


INVOICE = Invoice(date(2030, 1, 2), [Line(unitPrice=Decimal("1.50"), tags={"a", "b", "c"})])
NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


async def store_of(t, value, annotation):
    async def giving(ctx):
        return value

    giving.__annotations__["return"] = annotation
    assert (await t.run(workflow(giving), id="g")).status == "completed"
    return t.store


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ({"a": 1, "b": {"x": 1, "y": 2}}, object, {"b": {"y": 2, "x": 1}, "a": 1}),
        (INVOICE, Invoice, INVOICE),
        (Invoice(NOON.date(), []), Invoice, {"lines": [], "day": "2030-01-01"}),
        ({1: (NOON, Colour.RED)}, dict[int, tuple[datetime, Colour]], {1: (NOON, Colour.RED)}),
        ({1: (NOON, {2, 3})}, object, {1: (NOON, {3, 2})}),
        ({"b", "a"}, set[str], {"a", "b"}),
        (2, float, 2),
        (None, None, None),
    ],
)
async def test_equal_outputs_pass(outlast_engine, value, annotation, expected):
    await assert_output(await store_of(outlast_engine, value, annotation), "g", expected)


@pytest.mark.parametrize(
    ("value", "annotation", "expected", "shown"),
    [
        ({"a": [1, 2]}, object, {"a": [2, 1]}, "output.a[0]"),
        ({"a": 1, "b": 2}, object, {"a": 1}, "output.b"),
        ({"a": 1}, object, {"a": 1, "b": None}, "output.b"),
        (INVOICE, Invoice, Invoice(date(2030, 1, 3), INVOICE.lines), "output.day"),
        ([1], object, [1, 1], "expected: [1, 1]\n  actual:   [1]"),
        ({1, 2}, set[int], {1, 3}, "expected: {1, 3}"),
        (1, int, True, "expected: True"),
        ("1", str, 1, "actual:   '1'"),
        (None, None, object(), "actual:   None"),
    ],
)
async def test_other_outputs_show_both_sides(outlast_engine, value, annotation, expected, shown):
    store = await store_of(outlast_engine, value, annotation)
    with pytest.raises(AssertionError) as caught:
        await assert_output(store, "g", expected)
    assert shown in str(caught.value)


async def test_status_and_output_of_a_failed_run_show_its_error(outlast_engine):
    await outlast_engine.run(checkout, id="c")
    store = outlast_engine.store
    await assert_run_status(store, "c", Status.FAILED)
    actual = "actual:   failed with ValueError: declined"
    with pytest.raises(AssertionError, match=f"expected: completed\n  {actual}"):
        await assert_run_status(store, "c", "completed")
    with pytest.raises(AssertionError, match=f"expected: None\n  {actual}"):
        await assert_output(store, "c", None)


async def test_steps_and_attempts_are_counted(outlast_engine):
    outlast_engine.stub(charge, fail_once("paid"))
    await outlast_engine.run(checkout, id="c")
    store = outlast_engine.store
    assert [(s.name, s.status, s.output) for s in await recorded_steps(store, "c")] == [
        ("reserve", "completed", 1),
        ("reserve", "completed", 2),
        ("charge", "completed", "paid"),
        ("label", "started", None),
    ]
    await assert_steps_ran(store, "c", ["reserve", "reserve", "charge"])
    await assert_step_attempts(store, "c", "reserve", 2)
    await assert_step_attempts(store, "c", "refund", 0)
    with pytest.raises(AssertionError, match=r"actual:   \['reserve', 'reserve', 'charge'\]"):
        await assert_steps_ran(store, "c", ["reserve", "charge", "reserve"])
    with pytest.raises(AssertionError, match="expected: 1\n  actual:   2"):
        await assert_step_attempts(store, "c", "charge", 1)
    with pytest.raises(AssertionError, match="no such step; it has: reserve, charge, label"):
        await assert_step_attempts(store, "c", "chrage", 1)


ASSERTIONS = [
    (assert_run_status, ["failed"]),
    (assert_output, [None]),
    (assert_step_attempts, ["charge", 0]),
    (assert_steps_ran, [[]]),
    (recorded_steps, []),
]


@pytest.mark.parametrize(("assertion", "arguments"), ASSERTIONS)
async def test_unknown_run_is_not_found(outlast_engine, assertion, arguments):
    with pytest.raises(AssertionError) as caught:
        await assertion(outlast_engine.store, "o-9", *arguments)
    assert str(caught.value) == "run o-9 not found"


async def test_assertions_read_a_production_store_in_any_namespace(url):
    @workflow
    async def one(ctx):
        return await ctx.step(reserve, 1)

    async with Engine(url, workflows=[one], namespace="shop") as engine:
        await engine.run(one, id="o")
        await assert_output(engine.store, "o", 1, namespace="shop")
        with pytest.raises(AssertionError, match="run o not found"):
            await assert_output(engine.store, "o", 1)


async def test_bad_arguments_are_not_failed_assertions(outlast_engine):
    with pytest.raises(InvalidOptionError, match="Give one of"):
        await assert_run_status(outlast_engine.store, "c", "done")
    with pytest.raises(InvalidOptionError, match=r"Write \['charge'\]"):
        await assert_steps_ran(outlast_engine.store, "c", "charge")
    with pytest.raises(InvalidOptionError, match=r"Give t\.store"):
        await recorded_steps(outlast_engine, "c")
