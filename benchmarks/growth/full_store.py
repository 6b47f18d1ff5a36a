"""A store that holds very many runs, beside an empty one: throughput, and listing."""

import statistics
import time
import uuid
from collections.abc import Callable
from typing import Any

from benchmarks.databases import Databases
from benchmarks.growth import rows
from benchmarks.growth.meters import Meter, apart, under
from benchmarks.growth.tables import Figures
from benchmarks.growth.work import check, check_runs, order, run_orders, warm_up
from outlast import Context, Engine, workflow

_ROUNDS = 24
_PAGE = 100
_ID_KINDS: dict[str, Callable[[], str | None]] = {
    "default ids": lambda: None,
    "uuid4 ids": lambda: str(uuid.uuid4()),
}


@workflow
async def rare(ctx: Context) -> None:
    raise ValueError("the only run that fails")


def full_store(databases: Databases, runs: int) -> Figures:
    with databases.fresh() as full, databases.fresh() as empty:
        apart(_fill, full, runs)
        return apart(_list, full, runs) | apart(throughput_against_empty, full, empty, runs)


async def _fill(url: str, runs: int) -> None:
    """The oldest run is the rare one, so that a search for it has the furthest to go."""
    async with Engine(url, workflows=[order, rare]) as engine:
        await engine.start(rare, id="rare", tags=["rare"])
        await engine.wait_for_run("rare")
    for name, count in (("first", runs // 2), ("middle", runs - runs // 2)):
        async with Engine(url, workflows=[order]) as engine:
            await engine.run(order, 0, id=name, tags=["common"])
        rows.clone(url, name, count - 1)
    rows.settle(url)
    async with Engine(url, work=False) as client:
        await check_runs(client, "completed", runs)
        [copy] = await client.list_runs(limit=1)
        original, copied = [await client.get_history(each) for each in ("middle", copy.id)]
        check("the steps of a clone", copied.steps(), original.steps())


async def _list(url: str, runs: int) -> Figures:
    listings: dict[str, tuple[dict[str, Any], int]] = {  # the filters, and how many runs match
        "no filter": ({}, runs + 1),
        "a common status": ({"status": "completed"}, runs),
        "a rare status": ({"status": "failed"}, 1),
        "a common workflow": ({"workflow": "order"}, runs),
        "a rare workflow": ({"workflow": "rare"}, 1),
        "a common tag": ({"tag": "common"}, runs),
        "a rare tag": ({"tag": "rare"}, 1),
        "a common tag and a rare status": ({"tag": "common", "status": "failed"}, 0),
        "a page from the middle": ({"after": "middle"}, runs // 2 + 1),
    }
    figures = {}
    async with Engine(url, work=False) as client:
        for name, (filters, matching) in listings.items():
            times_ms = []
            for _ in range(3):
                began = time.perf_counter()
                listed = await client.list_runs(limit=_PAGE, **filters)
                times_ms.append(1e3 * (time.perf_counter() - began))
                check(f"runs listed for {name}", len(listed), min(matching, _PAGE))
            figures[f"{name}, ms"] = statistics.median(times_ms)
    return under("listing", figures)


async def throughput_against_empty(full_url: str, empty_url: str, size: int) -> Figures:
    """The stores take turns, so that a change in the machine's load falls on both."""
    together = min(500, max(1, size // 100))
    server, figures = rows.server_of(full_url), {}
    async with (
        Engine(full_url, workflows=[order]) as full,
        Engine(empty_url, workflows=[order]) as empty,
    ):
        await warm_up(full)
        await warm_up(empty)
        for kind, new_id in _ID_KINDS.items():
            time_s, cpu_s = {full: 0.0, empty: 0.0}, {full: 0.0, empty: 0.0}
            for turn in range(_ROUNDS):
                for engine in (full, empty) if turn % 2 else (empty, full):
                    meter = Meter(server)
                    await run_orders(engine, [new_id() for _ in range(together)])
                    spent_s = meter.spent_s()
                    # Sums, since a median would leave out the rounds that hold a checkpoint.
                    time_s[engine] += spent_s.pop("time")
                    cpu_s[engine] += sum(spent_s.values())
            figures |= under(
                kind,
                {
                    "throughput, runs/s": _ROUNDS * together / time_s[full],
                    "throughput, % of an empty store's": 100 * time_s[empty] / time_s[full],
                    "all CPU per run, % of an empty store's": 100 * cpu_s[full] / cpu_s[empty],
                },
            )
    return figures
