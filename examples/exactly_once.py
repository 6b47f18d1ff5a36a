"""A step may run twice. With its idempotency key, the server that it calls acts once.

    pip install ".[http]"    # in the clone; see docs/install.md
    python examples/exactly_once.py o1 900

The bank is an ASGI app behind `IdempotencyMiddleware`, with its books in `bank.db`. The network to
it loses the first answer, so the step fails after the money has moved, and runs again.
"""

import argparse
import asyncio
import json
import sys
from contextlib import closing
from sqlite3 import Connection

import httpx
from pydantic import BaseModel, PositiveInt, ValidationError

from outlast import Context, Engine, OutlastError, current_step, workflow
from outlast.idempotency import IdempotencyMiddleware, current_request
from outlast.testing import SimulatedNetwork


class Order(BaseModel):
    id: str
    total: PositiveInt


# The server


def add_charge(db: Connection, order: Order) -> int:
    return db.execute("INSERT INTO charges VALUES (?, ?)", [order.id, order.total]).lastrowid


async def bank_app(scope, receive, send) -> None:
    """FastAPI or Django would do as well."""
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    # In the transaction that also stores the answer.
    number = await current_request().run(add_charge, Order.model_validate_json(body))
    await send({"type": "http.response.start", "status": 201, "headers": []})
    await send({"type": "http.response.body", "body": json.dumps({"charge": number}).encode()})


async def open_bank(url: str) -> IdempotencyMiddleware:
    bank = IdempotencyMiddleware(bank_app, url=url, owner=lambda scope: "the shop")
    table = "CREATE TABLE IF NOT EXISTS charges (order_id TEXT, total INTEGER)"
    await bank.store.transact(lambda db: db.execute(table))
    return bank


async def charges_of(bank: IdempotencyMiddleware, order_id: str) -> list[int]:
    query = "SELECT total FROM charges WHERE order_id = ?"
    return await bank.store.transact(
        lambda db: [total for (total,) in db.execute(query, [order_id])]
    )


# The client


class Shop:
    network: httpx.AsyncBaseTransport | None = None  # None is the real one


async def charge(order: Order) -> int:
    key = current_step().idempotency_key  # the same on every attempt, and after a crash
    async with httpx.AsyncClient(transport=Shop.network, base_url="http://localhost") as http:
        answer = await http.post(
            "/charges", json=order.model_dump(), headers={"Idempotency-Key": key}
        )
    return answer.raise_for_status().json()["charge"]


@workflow
async def pay(ctx: Context, order: Order) -> int:
    return await ctx.step(charge, order, attempts=10)


async def main() -> None:
    parser = argparse.ArgumentParser(description="Pay for an order, over a bad network.")
    parser.add_argument("id", nargs="?", default="o1")
    parser.add_argument("total", nargs="?", type=int, default=900)
    given = parser.parse_args()
    order = Order(id=given.id, total=given.total)
    with closing(await open_bank("bank.db")) as bank:
        Shop.network = network = SimulatedNetwork(bank)
        network.plan("answer_lost")
        async with Engine(workflows=[pay]) as engine:
            run = await engine.start(pay, order, id=f"pay-{order.id}")
            number = await run.result()
        print(f"requests: {', '.join(network.fates) or 'none, since the order was paid before'}")
        print(
            f"paid with charge {number}; the bank's books show {await charges_of(bank, order.id)}"
        )


if __name__ == "__main__":
    try:
        asyncio.run(main())
    except (OutlastError, ValidationError) as error:
        sys.exit(str(error))
