"""A checkout saga: reserve, charge, have a person approve a large order, ship.

    python examples/checkout.py order o1 900     # stops to wait for approval
    python examples/checkout.py approve o1       # or: reject o1

Each command is a new process, and finds the order in `$OUTLAST_URL` or `outlast.db`. If the order
is rejected, cancelled, not approved in three days or cannot be shipped, the charge is refunded and
the stock released. The steps only print: put your own services' calls there.
"""

import argparse
import asyncio
import sys

from pydantic import BaseModel, PositiveInt, ValidationError

from outlast import Context, Engine, OutlastError, Signal, current_step, workflow

APPROVAL_ABOVE = 500


class Order(BaseModel):
    id: str
    total: PositiveInt


class Rejected(Exception):
    pass


APPROVED = Signal("approved", bool)


def reserve(order: Order) -> str:
    print(f"reserved the stock for {order.id}")
    return f"reservation-{order.id}"


def release(reservation: str) -> None:
    print(f"released {reservation}")


def charge(order: Order) -> str:
    # A crash can make a step run again, and the key lets the provider charge only once.
    print(f"charged {order.total} with the key {current_step().idempotency_key}")
    return f"payment-{order.id}"


def refund(payment: str) -> None:
    print(f"refunded {payment}")


def ask_for_approval(order: Order) -> None:
    print(f"asked a manager to approve {order.id}")


def ship(order: Order) -> str:
    print(f"shipped {order.id}")
    return f"parcel-{order.id}"


@workflow
async def checkout(ctx: Context, order: Order) -> str:
    await ctx.step(reserve, order, undo=release)
    await ctx.step(charge, order, attempts=3, undo=refund)
    if order.total > APPROVAL_ABOVE:
        await ctx.step(ask_for_approval, order, attempts=3)
        if not await ctx.wait_for_signal(APPROVED, timeout="3 days"):
            raise Rejected(f"Order {order.id} was not approved.")
    return await ctx.step(ship, order, attempts=3)


async def main() -> None:
    parser = argparse.ArgumentParser(description="Place an order, or decide on one.")
    parser.add_argument("action", choices=["order", "approve", "reject"])
    parser.add_argument("id")
    parser.add_argument("total", nargs="?", type=int, default=900)
    given = parser.parse_args()
    async with Engine(workflows=[checkout]) as engine:
        if given.action == "order":
            await engine.start(checkout, Order(id=given.id, total=given.total), id=given.id)
        else:
            await engine.signal(given.id, APPROVED, given.action == "approve")
        result = await engine.wait_for_run(given.id, terminal=False)
    print(f"{result.status}: {result.output or result.error or 'waiting for approval'}")


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (OutlastError, ValidationError) as error:
        sys.exit(str(error))
