"""An even load with retention on, and whether memory and the store level off under it."""

import asyncio
import math
import time

from benchmarks.growth import rows
from benchmarks.growth.meters import apart, memory_mb
from benchmarks.growth.tables import Figures, Plan, Table, shown
from benchmarks.growth.work import STEPS, check, order
from outlast import Context, Engine, workflow

_PARCELS_PER_S = 200  # each is two runs
_PARCELS_AT_ONCE = 50
_SAMPLES_PER_QUARTER = 10
_RETENTIONS = 20  # that fit into the whole time
_LEVEL = 1.1  # the most that a figure may rise by and count as level


@workflow
async def parcel(ctx: Context, number: int) -> int:
    """It leaves a row in every table: a tag, mail, a note and a child."""
    ctx.set_state("stage", "packed")
    return await ctx.wait_for_signal("weight", int) + await ctx.child(order, number)


def steady(plan: Plan) -> Table:
    seconds = 60 * plan.minutes
    with plan.databases.fresh() as url:
        if not rows.is_sqlite(url):
            # The WAL is reused only after a checkpoint, and by default ten minutes hold just two.
            with rows.connected(url) as db:
                db.execute("ALTER SYSTEM SET checkpoint_timeout = '30s'")
                db.execute("SELECT pg_reload_conf()")
        samples = apart(_sample_under_load, url, seconds)
    table = []
    for label in samples[0]:
        series = [sample[label] for sample in samples]
        starts = range(0, len(series), _SAMPLES_PER_QUARTER)
        peaks = [max(series[start : start + _SAMPLES_PER_QUARTER]) for start in starts]
        ratio = max(peaks[2:]) / peaks[1]
        verdict = "level" if ratio <= _LEVEL else "GROWS"
        table.append([label, *map(shown, peaks), f"{ratio:.2f}", verdict])
    quarters = [f"Peak up to {seconds * quarter / 4:g} s" for quarter in range(1, 5)]
    return Table([*quarters, "Second half to second quarter", "Verdict"], table)


async def _sample_under_load(url: str, seconds: float) -> list[Figures]:
    async def send(number: int) -> None:
        run = await engine.start(parcel, number, tags=["parcel"])
        await run.signal("weight", 1)
        check("an output", await run.result(), 1 + number + STEPS)

    async def load_for(period_s: float) -> float:
        """Gives the runs per second. On a slow machine they are fewer, and the time is kept."""
        began, sent = time.monotonic(), 0
        while time.monotonic() < began + period_s:
            await asyncio.gather(*map(send, range(at_once)))
            sent += at_once
            await asyncio.sleep(began + sent / _PARCELS_PER_S - time.monotonic())
        return 2 * sent / (time.monotonic() - began)

    count = 4 * _SAMPLES_PER_QUARTER
    at_once = min(_PARCELS_AT_ONCE, math.ceil(_PARCELS_PER_S * seconds / count))
    retention_s = max(1.0, seconds / _RETENTIONS)
    async with Engine(url, workflows=[parcel, order], retention=retention_s) as engine:
        return [
            {
                "throughput, runs/s": await load_for(seconds / count),
                "runs kept": sum((await engine.count_runs(limit=1_000_000)).values()),
                "memory, MB": memory_mb(),
                **await asyncio.to_thread(rows.sizes_mb, url),
            }
            for _ in range(count)
        ]
