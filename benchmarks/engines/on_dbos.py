"""DBOS, on SQLite and on PostgreSQL.

- It gets its sync API, which is the faster one. A lone run (`chain`, `latency`) is called directly,
  which spares it a hand-over to a thread.
- On SQLite it gets a write-ahead log, which it does not turn on itself, with `synchronous=FULL`.
- `many` and `fan` get the executor threads that did best on 2 cores: 1 on SQLite, and 4 and 2 on
  PostgreSQL. Its default, a thread for each run, is slower on SQLite and no faster on PostgreSQL.
- `sleepers` uses its async API, where a sleeping run holds a task and not a thread. Taking sleepers
  out of memory needs its enterprise package.
- `recovery` waits for no timeout: at launch it takes up the runs of its executor id.
- `testcase` keeps the migrated database from case to case, without a reset, and polls for
  notifications every 10 ms, which shortens its shutdown.
"""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial

from dbos import DBOS, SetWorkflowID, WorkflowHandle
from sqlalchemy import Pool, event

from benchmarks.workloads import DAY_S, Opened, add_one

_SETTINGS = {
    "many": {"max_executor_threads": 4},
    "fan": {"max_executor_threads": 2},
    "testcase": {"notification_listener_polling_interval_sec": 0.01},
}

add_one_step = DBOS.step()(add_one)


@DBOS.step()
async def add_one_async(run: str, count: int) -> int:
    return add_one(run, count)


@DBOS.workflow()
def chain(run: str, steps: int) -> int:
    count = 0
    for _ in range(steps):
        count = add_one_step(run, count)
    return count


@DBOS.workflow()
def fan(names: Sequence[str]) -> list[int]:
    return _run_chains(names, 1)


@DBOS.workflow()
async def sleeper(run: str) -> None:
    await add_one_async(run, 0)
    await DBOS.sleep_async(DAY_S)


def _run_chains(names: Sequence[str], steps: int) -> list[int]:
    def start(name: str) -> WorkflowHandle[int]:
        with SetWorkflowID(name):
            return DBOS.start_workflow(chain, name, steps)

    if len(names) == 1:
        with SetWorkflowID(names[0]):
            return [chain(names[0], steps)]
    return [handle.get_result() for handle in list(map(start, names))]


def _output_of(name: str) -> int:
    return DBOS.retrieve_workflow(name).get_result(polling_interval_sec=0.05)


async def _start_sleepers(names: Sequence[str]) -> None:
    for name in names:
        with SetWorkflowID(name):
            await DBOS.start_workflow_async(sleeper, name)


async def _is_asleep(name: str) -> bool:
    steps = await DBOS.list_workflow_steps_async(name)
    return bool(steps) and steps[-1]["function_name"] == "DBOS.sleep"


@event.listens_for(Pool, "connect")
def _sync_every_commit(connection: object, _record: object) -> None:
    if isinstance(connection, sqlite3.Connection):  # the default depends on how SQLite was built
        connection.execute("PRAGMA synchronous = FULL")


@asynccontextmanager
async def opened(url: str, workload: str) -> AsyncIterator[Opened]:
    config = {"name": "bench", "system_database_url": url, "log_level": "ERROR"}
    config |= _SETTINGS.get(workload, {})
    if url.startswith("sqlite:///"):
        if "max_executor_threads" in config:
            config["max_executor_threads"] = 1  # more only wait for the file's one write lock
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.execute("PRAGMA journal_mode = WAL")  # it stays with the file
    DBOS(config=config)
    DBOS.launch()
    try:
        # Its sync API refuses an event loop.
        in_threads = (partial(asyncio.to_thread, each) for each in (_run_chains, fan, _output_of))
        yield Opened(*in_threads, _start_sleepers, _is_asleep)
    finally:
        DBOS.destroy()
