"""A user's program for mypy, which must object to the lines marked as wrong and to no others."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from random import Random
from typing import assert_type
from uuid import UUID

from outlast import (
    ChildRun,
    Context,
    Engine,
    FailedRun,
    Run,
    RunResult,
    Signal,
    SyncEngine,
    SyncRun,
    Workflow,
    workflow,
)


@dataclass
class Order:
    total: int


@dataclass
class Receipt:
    number: str


APPROVED = Signal("approved", bool)


def price(order: Order, discount: int = 0) -> int:
    return order.total - discount


async def charge(order: Order, *, currency: str = "EUR") -> Receipt:
    return Receipt(currency)


def fetch() -> object:
    return None


@workflow
async def checkout(ctx: Context, order: Order) -> Receipt:
    assert_type(await ctx.step(price, order), int)
    assert_type(await ctx.step(price, order, 5, attempts=3, timeout="1m"), int)
    assert_type(await ctx.step(charge, order), Receipt)
    assert_type(await ctx.step(partial(charge, currency="USD"), order), Receipt)
    assert_type(await ctx.step(partial(price, order, discount=1)), int)
    assert_type(await ctx.step(lambda: order.total, name="total"), int)
    assert_type(await ctx.step(fetch, returns=Receipt), Receipt)
    assert_type(await ctx.step(fetch, returns=list[Receipt]), list[Receipt])
    assert_type(await ctx.remote_step("label", order, returns=str), str)
    assert_type(await ctx.wait_for_signal("approved", bool, timeout="3 days"), bool)
    assert_type(await ctx.wait_for_signal(APPROVED), bool)
    assert_type(await nightly(ctx), int)
    assert_type(ctx.now(), datetime)
    assert_type(ctx.uuid(), UUID)
    assert_type(ctx.random, Random)

    await ctx.step(price, "an order")  # wrong
    await ctx.step(charge)  # wrong
    await ctx.step(charge, order, 2)  # wrong
    await ctx.step(price, order, attempts="3")  # wrong
    await ctx.sleep(None)  # wrong
    ctx.step(price, order)  # wrong
    return Receipt("1")


@workflow
async def nightly(ctx: Context) -> int:
    return 1


@workflow(name="refund", version="2", tags=["billing"])
async def refund(ctx: Context, receipt: Receipt) -> bool:
    return True


@workflow
async def sweep(ctx: Context, limit: int = 10) -> int:
    return limit


@workflow
class Shipping:
    async def run(self, ctx: Context, order: Order) -> str:
        return "shipped"


@workflow(version="3")
class Report:
    async def run(self, ctx: Context) -> float:
        return 1.0


@workflow  # wrong
def not_async(ctx: Context, order: Order) -> int:
    return 1


assert_type(checkout, Workflow[Order, Receipt])
assert_type(nightly, Workflow[None, int])
assert_type(refund, Workflow[Receipt, bool])
assert_type(Shipping(), Shipping)
assert_type(Report(), Report)


def take_back(receipt: Receipt) -> None: ...


@workflow
async def apologise(ctx: Context, failed: FailedRun[Order]) -> None:
    assert_type(failed.input, Order)
    assert_type(failed.error.message, str)


@workflow(timeout="1h", on_error={ValueError: apologise})
async def orchestrating(ctx: Context, order: Order) -> None:
    assert_type(await ctx.step(charge, order, undo=take_back), Receipt)
    assert_type(await ctx.remote_step("label", returns=Receipt, undo="unlabel"), Receipt)
    assert_type(await ctx.child(checkout, order, id="c"), Receipt)
    assert_type(await ctx.child(nightly), int)
    assert_type(await ctx.child(Shipping, order), str)
    assert_type(await ctx.child("elsewhere", order, returns=Receipt), Receipt)
    assert_type(await ctx.all(checkout, [order], concurrency=2), list[Receipt])
    assert_type(await ctx.all_settled(checkout, [order]), list[RunResult[Receipt]])
    assert_type(await ctx.all("elsewhere", [order], returns=Receipt), list[Receipt])
    assert_type(await ctx.all_settled("elsewhere", [1], returns=int), list[RunResult[int]])
    child = await ctx.start_child(checkout, order)
    assert_type(child, ChildRun[Receipt])
    assert_type(await child.result(), Receipt)
    await child.signal(APPROVED, True)

    await ctx.step(price, order, undo=take_back)  # wrong
    await ctx.child(checkout, "an order")  # wrong
    await ctx.child(checkout)  # wrong
    await ctx.start_child(nightly, 1)  # wrong
    await ctx.all(checkout, [1])  # wrong
    await ctx.all_settled(checkout, order)  # wrong
    await child.signal(APPROVED, "yes")  # wrong


async def main() -> None:
    async with Engine("memory://", workflows=[checkout, nightly, Shipping]) as engine:
        run = await engine.start(checkout, Order(1), id="o1")
        assert_type(run, Run[Receipt])
        assert_type(await run.result(), Receipt)
        assert_type(await engine.run(checkout, Order(1)), Receipt)
        assert_type(await engine.run(nightly), int)
        assert_type(await engine.run(refund, Receipt("1")), bool)
        assert_type(await engine.run(Shipping, Order(1)), str)
        assert_type(await engine.run(Report), float)
        assert_type(await engine.run(sweep), int)
        assert_type(await engine.run(sweep, 5), int)
        await run.signal(APPROVED, True)
        assert_type(await run.cancel(force=True), bool)
        assert_type((await engine.retry("o1", accept_args=True)).id, str)
        assert_type((await engine.fork("o1", from_step="charge")).id, str)

        await engine.start(checkout, "an order")  # wrong
        await engine.start(checkout)  # wrong
        await engine.fork("o1")  # wrong
        await engine.start(nightly, 1)  # wrong
        await engine.run(Shipping, 1)  # wrong
        await engine.run(Shipping)  # wrong
        await engine.start(checkout, Order(1), priority="high")  # wrong
        await run.signal(APPROVED, "yes")  # wrong
        await engine.signal("o1", APPROVED, "yes")  # wrong


def blocking_main() -> None:
    with SyncEngine("memory://", workflows=[checkout]) as engine:
        run = engine.start(checkout, Order(1))
        assert_type(run, SyncRun[Receipt])
        assert_type(run.result(), Receipt)
        assert_type(engine.run(Report), float)
        assert_type(engine.get_run("o1").id, str)

        engine.run(checkout, 1)  # wrong
        engine.get_run(1)  # wrong
    SyncEngine(workflow=[checkout])  # wrong
