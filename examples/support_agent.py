"""A support agent that looks up orders in a SQLite file, and refunds them after approval.

    export OPENAI_BASE_URL=http://localhost:8080/v1 OPENAI_MODEL=my-model  # any compatible server
    outlast chat examples/support_agent.py:support --id ticket-7           # ask about order 1002
    python examples/support_agent.py ticket-7 1002 "was found"             # news from the carrier

It needs the `openai` extra (docs/install.md), and `$OPENAI_API_KEY` if the server wants a key.
The orders are in `shop.db`, which starts with three. Kill the chat at any moment, and give the same
command again.
"""

import argparse
import asyncio
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from pydantic import WithJsonSchema

from outlast import Engine, InvalidOptionError, OutlastError, current_step
from outlast.agents import Agents, Inbox, Message, Model, OpenAIModel, tool

INSTRUCTIONS = "You help a shop's customers with their orders. Use the tools, and be brief."
SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT, cents INTEGER, status TEXT);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER);
INSERT OR IGNORE INTO orders VALUES
    ('1001', 'teapot', 3500, 'delivered'),
    ('1002', 'lamp', 2000, 'lost'),
    ('1003', 'rug', 12000, 'shipped');
"""

# A Decimal's own schema differs between releases of pydantic, and a recording must match it.
Euros = Annotated[Decimal, WithJsonSchema({"type": "number"})]


class Shop:
    """What a tool raises, the model is told."""

    def __init__(self, path: str | Path = "shop.db") -> None:
        self.path = path
        with closing(sqlite3.connect(path)) as db:
            db.executescript(f"BEGIN IMMEDIATE; {SCHEMA} COMMIT;")

    @tool(idempotent=True, parallel=True)
    def get_order(self, order_id: str) -> str:
        """Look up an order."""
        with self._transaction() as db:
            item, paid, status, refunded = _order(db, order_id)
        return f"The {item} is {status}. Up to {paid - refunded:.2f} euros can be refunded."

    @tool(needs_approval=True, idempotent=True)
    def refund_order(self, order_id: str, euros: Euros) -> str:
        """Refund an order, in whole or in part."""
        # A call that a crash cut off comes again with the same key, and finds its own refund.
        key = current_step().idempotency_key
        with self._transaction() as db:
            if not db.execute("SELECT 1 FROM refunds WHERE key = ?", [key]).fetchone():
                _, paid, _, refunded = _order(db, order_id)
                if not 0 < euros <= paid - refunded or euros != round(euros, 2):
                    raise ValueError(f"Give whole cents, up to {paid - refunded:.2f} euros.")
                db.execute("INSERT INTO refunds VALUES (?,?,?)", [key, order_id, int(euros * 100)])
        return f"Refunded {euros:.2f} euros."

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path)) as db, db:
            db.execute("BEGIN IMMEDIATE")  # or two tickets could both refund the same euros
            yield db


def _order(db: sqlite3.Connection, order_id: str) -> tuple[str, Decimal, str, Decimal]:
    refunded = "SELECT coalesce(sum(cents), 0) FROM refunds WHERE order_id = orders.id"
    query = f"SELECT item, cents, status, ({refunded}) FROM orders WHERE id = ?"
    if (row := db.execute(query, [order_id]).fetchone()) is None:
        raise LookupError(f"There is no order {order_id}.")
    return row[0], Decimal(row[1]) / 100, row[2], Decimal(row[3]) / 100


async def pass_on_news(inbox: Inbox, order_id: str, news: str) -> None:
    """The agent reads it at its next step. It replaces unread news of the same order."""
    message = Message(id=f"carrier-{order_id}", text=f"The carrier says: order {order_id} {news}.")
    if not await inbox.replace(message.id, message):
        await inbox.append("next-step", message)


def model_from_environment() -> Model:
    url, name = (os.environ.get(each, "").strip() for each in ("OPENAI_BASE_URL", "OPENAI_MODEL"))
    if not (url and name):
        raise InvalidOptionError(
            "No model is named. Set OPENAI_BASE_URL to an OpenAI-compatible server, such as "
            "http://localhost:8080/v1, OPENAI_MODEL to one of its models, and OPENAI_API_KEY if "
            "it wants a key."
        )
    return OpenAIModel(name, base_url=url)


def support(engine: Engine, model: Model | None = None, shop: Shop | None = None) -> Agents:
    model, shop = model or model_from_environment(), shop or Shop()
    tools = [shop.get_order, shop.refund_order]
    return Agents(engine, model=model, tools=tools, instructions=INSTRUCTIONS)


async def main(ticket: str, order_id: str, news: str) -> None:
    async with Engine(work=False, setup="never") as engine:
        agent = await Agents(engine).get(ticket)  # to talk to an agent takes no model
        await pass_on_news(agent.inbox, order_id, news)
    print(f"{ticket} will read it at its next step.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Pass the carrier's news on to a ticket's agent.")
    for argument in ("ticket", "order_id", "news"):
        parser.add_argument(argument)
    try:
        asyncio.run(main(**vars(parser.parse_args())))
    except OutlastError as error:
        raise SystemExit(str(error)) from None
