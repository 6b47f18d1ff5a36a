"""What the idempotency middleware adds to a request, and how an outbox's drain grows."""

import argparse
import asyncio
import contextlib
import itertools
import os
import platform
import sys
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import httpx

from benchmarks.__main__ import with_spread
from benchmarks.databases import Databases, on_postgres, on_sqlite
from outlast.idempotency import IdempotencyMiddleware, current_request
from outlast.outbox import Outbox

App = Callable[[Any, Any, Any], Awaitable[None]]

TABLE = "CREATE TABLE notes (text text)"
INSERT = "INSERT INTO notes VALUES ('hi')"
WARM_UP = 1_100  # until SQLite's log is reused, each commit also lengthens the file
BARE, ONE_COMMIT = "The bare app", "The bare app, with one commit"
NEW_KEY = "Middleware: a new key, and one insert"


def app_that(work: Callable[[], Awaitable[object]] | None = None) -> App:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        await receive()
        if work is not None:
            await work()
        await send({"type": "http.response.start", "status": 201, "headers": []})
        await send({"type": "http.response.body", "body": b'{"id": 1}'})

    return app


async def microseconds_each(app: App, key: Callable[[], str | None], requests: int) -> float:
    """One request at a time, straight into the app, so that no HTTP dilutes the figure."""

    async def receive() -> dict[str, Any]:
        return {"type": "http.request", "body": b'{"text": "hi"}'}

    async def send(message: dict[str, Any]) -> None:
        assert message.get("status", 201) == 201, message

    start = 0.0
    for number in range(-min(WARM_UP, requests), requests):
        if number == 0:
            start = time.perf_counter()
        headers = [(b"idempotency-key", given.encode())] if (given := key()) else []
        scope = {"type": "http", "method": "POST", "path": "/notes", "headers": headers}
        await app(scope, receive, send)
    return (time.perf_counter() - start) / requests * 1e6


async def request_costs(databases: Databases, url: str, requests: int) -> dict[str, float]:
    numbers = itertools.count()

    def new_key() -> str:
        return f"key-{next(numbers)}"

    costs = {BARE: await microseconds_each(app_that(), lambda: None, requests)}
    with databases.fresh() as own, contextlib.closing(databases.connect(own)) as db:
        db.execute(TABLE)

        async def commit() -> None:
            db.execute(INSERT)  # on the loop, which is the least that a commit can cost

        costs[ONE_COMMIT] = await microseconds_each(app_that(commit), lambda: None, requests)

    inserting = app_that(lambda: current_request().run(lambda db: db.execute(INSERT)))
    cases: dict[str, tuple[App, Callable[[], str | None]]] = {
        "Middleware: no key": (app_that(), lambda: None),
        "Middleware: a replay": (app_that(), lambda: "again"),
        "Middleware: a new key": (app_that(), new_key),
        NEW_KEY: (inserting, new_key),
    }
    with contextlib.closing(IdempotencyMiddleware(inserting, url=url, owner=str).store) as store:
        await store.transact(lambda db: db.execute(TABLE))
        for name, (app, key) in cases.items():
            guarded = IdempotencyMiddleware(app, store=store, owner=lambda scope: "ann")
            costs[name] = await microseconds_each(guarded, key, requests)
    return costs


async def seconds_to_drain(url: str, items: int) -> float:
    """To a server that answers at once, so that only the outbox and httpx are timed."""
    network = httpx.MockTransport(lambda request: httpx.Response(201, json={"id": 1}))
    client = httpx.AsyncClient(transport=network, base_url="http://localhost")
    async with client, Outbox(url.removeprefix("sqlite:///"), client=client) as outbox:
        for first in range(0, items, 100):
            batch = range(first, min(first + 100, items))
            await asyncio.gather(*(outbox.write("POST", "/notes", json=n) for n in batch))
        start = time.perf_counter()
        report = await outbox.flush()
        seconds = time.perf_counter() - start
    assert (report.sent, report.done) == (items, True), report
    return seconds


def in_memory(sqlite: Databases) -> Databases:
    def connect(url: str) -> Any:
        return sqlite.connect(":memory:")

    return Databases("Memory", lambda: contextlib.nullcontext("memory://"), connect)


def print_table(title: str, columns: dict[str, dict[str, list[float]]]) -> None:
    print(f"| {title} | {' | '.join(columns)} |\n|{'---|' * (1 + len(columns))}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(with_spread(each[row]) for each in columns.values())} |")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.delivery", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=2_000, help="timed in each measurement")
    parser.add_argument("--items", type=int, default=1_000, help="and then ten times as many")
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--no-postgres", action="store_true", help="start no private server")
    options = parser.parse_args()
    if min(options.rounds, options.requests, options.items) < 1:
        parser.error("give --rounds, --requests and --items of 1 or more")
    if options.dir and not options.dir.is_dir():
        parser.error("give a --dir that exists")

    costs: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    drains: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    with contextlib.ExitStack() as stack:
        sqlite = stack.enter_context(on_sqlite(options.dir))
        local = [in_memory(sqlite), sqlite]
        servers = [] if options.no_postgres else [stack.enter_context(on_postgres(options.dir))]
        for round_number in range(1, options.rounds + 1):
            print(f"round {round_number} of {options.rounds}", file=sys.stderr)
            for databases in local + servers:
                with databases.fresh() as url:
                    found = asyncio.run(request_costs(databases, url, options.requests))
                found["The last, in bare requests with one commit"] = (
                    found[NEW_KEY] / found[ONE_COMMIT]
                )
                for row, value in found.items():
                    costs[databases.name][row].append(value)
            for databases in local:
                times = []
                for items in (options.items, 10 * options.items):
                    with databases.fresh() as url:
                        times.append(asyncio.run(seconds_to_drain(url, items)))
                    drains[databases.name][f"{items:,} items"].append(times[-1])
                drains[databases.name]["Their ratio"].append(times[1] / times[0])

    print_table("Microseconds for a request", costs)
    print_table("Seconds to drain", drains)
    print(
        f"Medians of {options.rounds} rounds; {os.cpu_count()} cores, {platform.system()} on "
        f"{platform.machine()}, Python {platform.python_version()}."
    )


if __name__ == "__main__":
    main()
