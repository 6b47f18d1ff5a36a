"""Outlast with its defaults, and async steps that each take and return a pydantic model.

The model is an order of 80 lines, about 10 KB as JSON. A run's own input and output stay small. The
peers' steps carry one integer, so this column's ratios compare more work with less.
"""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel

from benchmarks.engines.on_outlast import adapter_for
from benchmarks.workloads import WrongResultError, add_one


class Address(BaseModel):
    company: str
    street: str
    postcode: str
    country: str


class Line(BaseModel):
    sku: str
    title: str
    quantity: int
    unit_price: Decimal
    tags: list[str]
    note: str | None = None


class Order(BaseModel):
    number: str
    revision: int
    status: Literal["open", "paid", "shipped"]
    placed_at: datetime
    ship_to: Address
    lines: list[Line]


ORDER = Order(
    number="2031-004217",
    revision=0,
    status="open",
    placed_at=datetime(2031, 3, 14, 9, 30, tzinfo=UTC),
    ship_to=Address(company="Example Ltd", street="1 Mill Lane", postcode="AB1 2CD", country="GB"),
    lines=[
        Line(
            sku=f"HB-{1_000 + 37 * number}",
            title=f"Hex bolt M{4 + number % 9} x {10 + number} mm, zinc",
            quantity=1 + number % 12,
            unit_price=Decimal(195 + 13 * number) / 100,
            tags=["fasteners", "bulk"][: 1 + number % 2],
            note="pack apart" if number % 10 == 0 else None,
        )
        for number in range(80)
    ],
)


async def revise(run: str, order: Order) -> Order:
    return order.model_copy(update={"revision": add_one(run, order.revision)})


def _revision_of(order: Order) -> int:
    # This is on the clock, and to compare every line would cost as much as a step.
    if len(order.lines) != len(ORDER.lines) or order.lines[-1] != ORDER.lines[-1]:
        raise WrongResultError("the order's lines have changed")
    return order.revision


model_steps = adapter_for(revise, ORDER, _revision_of)
