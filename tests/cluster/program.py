"""A cluster's worker: `python -m tests.cluster.program POSTGRES_URL REDIS_URL LEDGER`.

It notes in its ledger each step that it begins, and each outcome that it loads from a journal.
"""

import asyncio
import json
import logging
import os
import sys
from pathlib import Path

from outlast import Engine, Limit, StoreUnavailableError, current_step, workflow
from outlast.admission import RedisAdmission
from outlast.stores import PostgresStore
from outlast.transports import RedisTransport

LEASE_S = 2
_ledger = None


def note(what, run_id, step):
    os.write(_ledger, (json.dumps([what, run_id, step]) + "\n").encode())


def read_ledger(path):
    return [tuple(json.loads(line)) for line in Path(path).read_text().split("\n")[:-1]]


class NotingStore(PostgresStore):
    def load(self, namespace, run_id):
        loaded = super().load(namespace, run_id)
        names = {}
        for page in loaded.pages if loaded else ():
            for entry in map(json.loads, page.split("\n")):
                if entry["kind"] in ("step", "transaction"):
                    names[entry["n"]] = entry["name"]
                elif entry["kind"] == "result" and entry["n"] in names:
                    note("loaded", run_id, names[entry["n"]])
        return loaded


def note_begun():
    note("ran", current_step().run_id, current_step().name)


async def price(number: int) -> int:
    note_begun()
    await asyncio.sleep(0.01)
    return 3 * number


def book(connection, number: int, amount: int) -> int:
    note_begun()
    connection.execute("INSERT INTO bookings VALUES (%s, %s)", (number, amount))
    return amount + 1


def ship(amount: int) -> int:
    note_begun()
    return 2 * amount


@workflow
async def parcel(ctx, amount: int) -> int:
    return await ctx.step(ship, amount)


@workflow
async def order(ctx, number: int) -> int:
    amount = await ctx.step(price, number, limit="pricing" if number % 10 == 1 else None)
    amount = await ctx.transaction(book, number, amount)
    await ctx.sleep(0.05 if number % 2 else 1.5)  # the longer one leaves memory
    if number % 10 == 2:
        return await ctx.child(parcel, amount)
    if number % 10 == 3:
        return await ctx.remote_step("double", amount)
    return await ctx.step(ship, amount)


def expected_output(number):
    return 2 * (3 * number + 1)


async def main(postgres_url, redis_url):
    engine = Engine(
        NotingStore(postgres_url),
        workflows=[order, parcel],
        handlers={"double": lambda amount: 2 * amount},
        limits={"pricing": Limit(concurrency=20)},
        transport=RedisTransport(redis_url),
        admission=RedisAdmission(redis_url),
        lease=LEASE_S,
        max_runs=50,
    )
    while True:
        try:
            await engine.open()
            break
        except StoreUnavailableError:  # it may start just as PostgreSQL crashes
            await asyncio.sleep(0.1)
    await asyncio.to_thread(os.read, 0, 1)
    await engine.close()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    _ledger = os.open(sys.argv[3], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    asyncio.run(main(*sys.argv[1:3]))
