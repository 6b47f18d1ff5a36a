"""An even load with retention on, and whether memory and the store level off under it."""

import asyncio
import itertools
import statistics
import sys
import time

from benchmarks.growth import rows
from benchmarks.growth.meters import apart, memory_mb
from benchmarks.growth.tables import Figures, Plan, Table, shown
from benchmarks.growth.work import STEPS, check, order
from outlast import Context, Engine, workflow

_RUNS_PER_S = 200
_RUNS_PER_PARCEL = 2
_CATCH_UP_S = 0.25
_PARCELS_AT_ONCE = 50  # a machine that cannot keep the rate gets no more, and the table says so
_SAMPLES_PER_QUARTER = 10
_RETENTIONS = 20  # that fit into the whole time
_VACUUMS = 10  # likewise: in ten minutes, that is PostgreSQL's default
_CHECKPOINT_S = 30  # the least that PostgreSQL allows
_LEVEL = 1.1  # the most that a figure may rise by and count as level
_HELD = 0.95  # the least share of the rate that counts as kept up
_WAL_FILE_MB = 16.8
_LAST_PARCEL_S = 60
_RATE = f"mean runs/s, of {_RUNS_PER_S} offered"


@workflow
async def parcel(ctx: Context, number: int) -> int:
    """It leaves a row in every table: a tag, mail, a note and a child."""
    ctx.set_state("stage", "packed")
    return await ctx.wait_for_signal("weight", int) + await ctx.child(order, number)


def steady(plan: Plan) -> Table:
    seconds = 60 * plan.minutes
    with plan.databases.fresh() as url:
        if is_postgres := not rows.is_sqlite(url):
            # Rows are reused only after a vacuum, and the WAL only after a checkpoint. Several of
            # each must fit into the first half, or the way up to the level would count as growth.
            with rows.connected(url) as db:
                db.execute(f"ALTER SYSTEM SET checkpoint_timeout = {_CHECKPOINT_S}")
                naptime_s = min(max(round(seconds / _VACUUMS), 1), 60)
                db.execute(f"ALTER SYSTEM SET autovacuum_naptime = {naptime_s}")
                db.execute("SELECT pg_reload_conf()")
        samples = apart(_sample_under_load, url, seconds, max(1.0, seconds / _RETENTIONS))
    return judged(samples, seconds, is_postgres=is_postgres)


def judged(samples: list[Figures], seconds: float, *, is_postgres: bool) -> Table:
    table = []
    for label in samples[0]:
        series = [sample[label] for sample in samples]
        starts = range(0, len(series), _SAMPLES_PER_QUARTER)
        summary = statistics.fmean if label == _RATE else max
        figures = [summary(series[start : start + _SAMPLES_PER_QUARTER]) for start in starts]
        early, late = figures[1], max(figures[2:])
        if label == _RATE:
            verdict = "held" if min(figures) >= _HELD * _RUNS_PER_S else "NOT HELD"
        elif is_postgres and label.startswith("WAL") and late - early <= _WAL_FILE_MB:
            verdict = "level"  # it comes in whole files
        else:
            verdict = "level" if late <= _LEVEL * early else "GROWS"
        if is_postgres and seconds / 2 < 3 * _CHECKPOINT_S and label != _RATE:
            verdict = "too short to tell"
        ratio = f"{late / early:.2f}" if early else "-"
        table.append([label, *map(shown, figures), ratio, verdict])
    quarters = [f"Peak up to {seconds * quarter / 4:g} s" for quarter in range(1, 5)]
    return Table([*quarters, "Second half to second quarter", "Verdict"], table)


class _Load:
    """Parcels at even intervals, which do not wait for one another."""

    def __init__(self, engine: Engine) -> None:
        self.runs_done = 0
        self.is_over = False
        self._engine = engine
        self._room = asyncio.Semaphore(_PARCELS_AT_ONCE)

    async def keep_up(self, parcels: asyncio.TaskGroup) -> None:
        due_at = time.monotonic()
        for number in itertools.count():
            await asyncio.sleep(due_at - time.monotonic())
            await self._room.acquire()
            # To make up for a long stall would be a burst, whose peak would count as growth.
            due_at = max(due_at, time.monotonic() - _CATCH_UP_S) + _RUNS_PER_PARCEL / _RUNS_PER_S
            if self.is_over:
                return
            parcels.create_task(self._send(number))

    async def _send(self, number: int) -> None:
        run = await self._engine.start(parcel, number, tags=["parcel"])
        await run.signal("weight", 1)
        check("an output", await run.result(), 1 + number + STEPS)
        self.runs_done += _RUNS_PER_PARCEL
        self._room.release()


async def _sample_under_load(url: str, seconds: float, retention_s: float | None) -> list[Figures]:
    samples, count = list[Figures](), 4 * _SAMPLES_PER_QUARTER
    async with (
        Engine(url, workflows=[parcel, order], retention=retention_s) as engine,
        asyncio.timeout(seconds + _LAST_PARCEL_S),
        asyncio.TaskGroup() as tasks,
    ):
        load = _Load(engine)
        tasks.create_task(load.keep_up(tasks))
        began, counted = time.monotonic(), 0
        for number in range(1, count + 1):
            await asyncio.sleep(began + seconds * number / count - time.monotonic())
            rate, counted = (load.runs_done - counted) * count / seconds, load.runs_done
            samples.append(
                {
                    _RATE: rate,
                    "runs kept": sum((await engine.count_runs(limit=1_000_000)).values()),
                    "memory, MB": memory_mb(),
                    **await asyncio.to_thread(rows.sizes_mb, url),
                }
            )
            if number % _SAMPLES_PER_QUARTER == 0:
                elapsed_s = time.monotonic() - began
                print(f"steady: {counted:,} runs in {elapsed_s:.0f} s.", file=sys.stderr)
        load.is_over = True
    return samples
