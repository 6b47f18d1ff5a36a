"""An hour in a made-up shop, for the screenshots."""

import itertools
import math
import random
from datetime import UTC, datetime

from outlast import Cron, workflow
from outlast.agents import Agents, ToolCall, tool
from outlast.testing import ScriptedModel
from tests.support.engines import Clock, reaches
from tests.support.waiting import until

clock = Clock(datetime(2030, 3, 4, 9, tzinfo=UTC).timestamp())
chance = random.Random(1)


class CarrierError(Exception):
    pass


async def reserve_stock(sku: str) -> str:
    clock.now += 0.4
    return "bin A7"


async def charge_card(total: float) -> str:
    clock.now += 1.3
    return "ch_8f21"


async def refund(charge: str) -> None:
    clock.now += 0.9


async def book_shipment(postcode: str) -> str:
    clock.now += 0.7
    if not postcode:
        raise CarrierError("the address has no postcode")
    return "parcel 00340"


@workflow
async def checkout(ctx, order: dict) -> str:
    await ctx.step(reserve_stock, order["sku"])
    await ctx.step(charge_card, order["total"], undo=refund)
    if order["total"] > 500:
        await ctx.wait_for_signal("approved", bool, timeout="2d")
    return await ctx.step(book_shipment, order["postcode"], attempts=3, backoff=0)


@workflow
async def restock(ctx):
    await ctx.child(checkout, {"sku": "DESK", "total": 900, "postcode": "EC1"}, id="order-44")


@workflow
async def invoice(ctx, order: dict):
    return order.total


@workflow(schedule=Cron("0 6 * * MON-FRI", tz="Europe/Paris"))
async def daily_report(ctx): ...


@tool(needs_approval=True)
async def refund_order(order_id: str, amount: float) -> str:
    return "Refunded."


WORKFLOWS = [checkout, restock, invoice, daily_report]


async def fill(engine):
    async def order(run_id, total=49.9, postcode="EC1A 1BB"):
        given = {"sku": "LAMP-2", "total": total, "postcode": postcode}
        await engine.start(checkout, given, id=run_id, tags=["eu", "web"])
        await engine.wait_for_run(run_id, terminal=total <= 500)

    numbers = itertools.count(1000)
    for minute in range(58):
        began = clock.now
        for _ in range(round(7 + 3 * math.sin(minute / 7) + chance.uniform(-2, 2))):
            is_bad = chance.random() < (0.3 if 40 < minute < 48 else 0.01)
            await order(f"order-{next(numbers)}", postcode="" if is_bad else "EC1A 1BB")
        clock.now = began + 60
    await order("order-43", total=1250)
    await engine.start(restock, id="restock-7")
    await engine.start(invoice, {"total": 49.9}, id="invoice-9")
    await reaches(engine, "invoice-9", "blocked")
    await reaches(engine, "restock-7", "suspended")
    await reaches(engine, "order-44", "suspended")
    await order("order-42", postcode="")
    call = ToolCall("1", "refund_order", '{"order_id": "7", "amount": 20}')
    model = ScriptedModel(["The carrier lost it. Shall I refund it?", call])
    agent = await Agents(engine, model=model, tools=[refund_order]).open("ticket-7")
    await agent.ask("Where is my order?")
    await agent.followup("Yes, please.")
    await until(agent.approvals)
    await reaches(engine, "agent:ticket-7:2", "suspended")
    clock.now += 70
