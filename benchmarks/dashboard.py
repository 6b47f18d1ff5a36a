"""How long the dashboard's pages take with a million runs, and with a run of 10,000 steps."""

import argparse
import asyncio
import contextlib
import statistics
import time
from pathlib import Path

import httpx

from benchmarks.databases import Databases, on_postgres, on_sqlite
from outlast import Context, Engine, workflow
from outlast.dashboard import Dashboard

FEW_RUNS = 1_000
DAY_S = 86_400
PAGES = {
    "The overview, 1h": "",
    "The overview, 7d": "?window=7d",
    "The latest runs": "runs",
    "Runs, from the middle": "runs?after=order-{middle}",
    "A rare status": "runs?status=dead",
    "A rare workflow": "runs?workflow=rare",
    "A common tag with a rare status": "runs?tag=common&status=dead",
    "A rare tag with a common status": "runs?tag=rare&status=completed",
    "The beginning of an id": "search?q=order-4",
    "Text that no id has": "search?q=nothing",
    "The long run": "run?id=long",
}

# One run in a hundred failed, and only the oldest is dead, of the rare workflow and tagged "rare".
FILL = """
    INSERT INTO outlast_runs (key, status, version, updated_at, epoch, ready, mail_count,
        mail_consumed, crashes, namespace, id, workflow, priority, tags, created_at, result)
    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {runs})
    SELECT n, CASE WHEN n = 1 THEN 'dead' WHEN n % 100 = 0 THEN 'failed' ELSE 'completed' END,
        '1', {since} + n * {apart_s}, 1, false, 0, 0, 0, 'default', 'order-' || n,
        CASE WHEN n = 1 THEN 'rare' ELSE 'checkout' END, 0, '{tags}', {since} + n * {apart_s} - 1,
        '"{output}"'
    FROM numbers"""


async def add_one(number: int) -> int:
    return number + 1


@workflow
async def long_run(ctx: Context, steps: int) -> None:
    for number in range(steps):
        await ctx.step(add_one, number)


def fill(databases: Databases, url: str, runs: int) -> None:
    """By SQL, with endings spread over the last day."""
    is_sqlite = url.startswith("sqlite")
    times = {"since": time.time() - DAY_S, "apart_s": DAY_S / runs}
    with contextlib.closing(databases.connect(url)) as db:
        if not is_sqlite:
            db.execute("SET search_path = outlast")
            db.execute(f"SELECT setval('outlast_run_keys', {runs})")
        tags = '["common"]' if is_sqlite else "{common}"
        db.execute(FILL.format(runs=runs, tags=tags, output="x" * 200, **times))
        db.execute("INSERT INTO outlast_tags (tag, run) SELECT 'common', key FROM outlast_runs")
        db.execute("INSERT INTO outlast_tags (tag, run) VALUES ('rare', 1)")
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)" if is_sqlite else "VACUUM ANALYZE")


async def milliseconds(databases: Databases, runs: int, steps: int, rounds: int) -> list[float]:
    """For each page, the median."""
    with databases.fresh() as url:
        async with Engine(url, work=False):
            fill(databases, url, runs)
        async with Engine(url, workflows=[long_run]) as worker:
            await worker.run(long_run, steps, id="long")
        async with Engine(url, work=False) as engine:
            transport = httpx.ASGITransport(Dashboard(engine))
            async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as web:

                async def once(page: str) -> float:
                    began = time.perf_counter()
                    (await web.get("/" + page.format(middle=runs // 2))).raise_for_status()
                    return 1000 * (time.perf_counter() - began)

                return [
                    statistics.median([await once(page) for _ in range(rounds)])
                    for page in PAGES.values()
                ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dashboard", description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--dir", type=Path, help="a folder on the disk to measure")
    parser.add_argument("--postgres", action="store_true", help="on a private server")
    options = parser.parse_args()
    if min(options.runs - 1, options.steps, options.rounds) < 1:
        parser.error("give --runs of 2 or more, and --steps and --rounds of 1 or more")

    sizes = ((FEW_RUNS, 100), (options.runs, options.steps))
    with (on_postgres if options.postgres else on_sqlite)(options.dir) as databases:
        few, many = (asyncio.run(milliseconds(databases, *size, options.rounds)) for size in sizes)
    headings = " | ".join(f"{runs:,} runs, {steps:,} steps" for runs, steps in sizes)
    print(f"| Milliseconds on {databases.name} | {headings} | Ratio |\n|---|--:|--:|--:|")
    for name, small, large in zip(PAGES, few, many, strict=True):
        print(f"| {name} | {small:.0f} | {large:.0f} | {large / small:.1f} |")


if __name__ == "__main__":
    main()
