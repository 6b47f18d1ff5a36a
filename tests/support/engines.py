"""Small workflows and helpers that the engine's tests share."""

import contextlib
import sqlite3

from outlast import workflow
from outlast._engine.runtime import Runtime
from tests.support.waiting import until

DAY = 86_400


def double(number: int) -> int:
    return 2 * number


@workflow
async def doubling(ctx, number: int) -> int:
    return await ctx.step(double, number)


@workflow
async def listening(ctx):
    return await ctx.wait_for_signal("go")


class Clock:
    """For `SqliteStore(clock=...)`. It stands still until a test moves it."""

    def __init__(self, now=1_700_000_000.0):
        self.now = now

    def __call__(self):
        return self.now


class NoPolls(Runtime):
    """For an engine whose commits are counted: none of its alarms rings, so it has no slow poll."""

    def set_alarm(self, delay_s, callback):
        return super().set_alarm(DAY, callback)


async def reaches(engine, run_id, status):
    async def has_status():
        run = await engine.get_run(run_id)
        return run if run.status == status else None

    return await until(has_status, f'run "{run_id}" to be {status}')


async def steps_of(engine, run_id):
    return [(step.name, step.status) for step in (await engine.get_history(run_id)).steps()]


def on_postgres(url):
    return str(url).startswith("postgres")


def connect(url, **options):
    # Not at the top, or each program that wants a workflow from here would import pytest.
    from tests.support import services

    return services.connect(url, **options)


def sql(url, statement, *values):
    """One statement, from a connection that is not the engine's. `url` may be a path."""
    if on_postgres(url):
        with connect(url) as db:
            cursor = db.execute(
                statement.replace("?", "%s") if values else statement, values or None
            )
            return cursor.fetchall() if cursor.description else []
    path = str(url).removeprefix("sqlite:///")
    with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
        return db.execute(statement, values).fetchall()


@contextlib.contextmanager
def write_lock(url):
    """Keep every other connection from writing runs. `url` may be a path."""
    if on_postgres(url):
        with connect(url) as db:
            db.execute("LOCK outlast_runs IN EXCLUSIVE MODE")
            yield
        return
    path = str(url).removeprefix("sqlite:///")
    with contextlib.closing(sqlite3.connect(path, timeout=30, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield
