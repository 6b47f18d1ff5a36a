"""A checkout that charges twice after one unlucky crash, the test that shows it, and the cure.

python examples/double_charge.py
"""

from pydantic import BaseModel

from outlast import Context, current_step, workflow
from outlast.testing import SimulationFailure, TestEngine, crash_everywhere


class Order(BaseModel):
    id: str
    total: int


class Bank:
    """Like a real provider, it answers a key that it knows with the first charge."""

    def __init__(self) -> None:
        self.charges: dict[str, int] = {}

    def charge(self, amount: int, *, key: str | None = None) -> str:
        receipt = key or f"charge-{len(self.charges) + 1}"
        self.charges.setdefault(receipt, amount)
        return receipt


bank = Bank()


def reserve(order: Order) -> str:
    return f"reservation-{order.id}"


def charge(order: Order) -> str:
    return bank.charge(order.total)


def charge_once(order: Order) -> str:
    return bank.charge(order.total, key=current_step().idempotency_key)


def ship(order: Order) -> str:
    return f"parcel-{order.id}"


@workflow
async def checkout(ctx: Context, order: Order) -> str:
    await ctx.step(reserve, order)
    await ctx.step(charge, order)
    return await ctx.step(ship, order)


@workflow
async def mended_checkout(ctx: Context, order: Order) -> str:
    await ctx.step(reserve, order)
    await ctx.step(charge_once, order)
    return await ctx.step(ship, order)


ORDER = Order(id="o1", total=10)


async def buy(t: TestEngine) -> None:
    bank.charges.clear()
    await t.run(checkout, ORDER)
    assert len(bank.charges) == 1


async def buy_mended(t: TestEngine) -> None:
    bank.charges.clear()
    await t.run(mended_checkout, ORDER)
    assert len(bank.charges) == 1


if __name__ == "__main__":
    try:
        crash_everywhere(buy)
    except SimulationFailure as failure:
        print(failure)
    print(f"\nWith the key, it survives all {crash_everywhere(buy_mended).points} crashes.")
