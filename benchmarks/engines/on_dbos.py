"""DBOS at its quickest honest settings: its sync API, and a write-ahead log that is synced."""

import asyncio
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial

from dbos import DBOS, SetWorkflowID, WorkflowHandle

from benchmarks.workloads import Adapter, Opened, add_one

add_one_step = DBOS.step()(add_one)


@DBOS.workflow()
def chain(run: str, steps: int) -> int:
    count = 0
    for _ in range(steps):
        count = add_one_step(run, count)
    return count


def _run_chains(names: Sequence[str], steps: int) -> list[int]:
    def start(name: str) -> WorkflowHandle[int]:
        with SetWorkflowID(name):
            return DBOS.start_workflow(chain, name, steps)

    return [handle.get_result() for handle in list(map(start, names))]


@DBOS.workflow()
def fan(names: Sequence[str]) -> list[int]:
    return _run_chains(names, 1)


@asynccontextmanager
async def _launched(url: str, **settings: float) -> AsyncIterator[Opened]:
    if url.startswith("sqlite:///"):
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
            db.execute("PRAGMA journal_mode = WAL")  # it stays with the file; DBOS does not set it
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR", **settings})
    DBOS.launch()
    try:
        # Its sync API refuses an event loop.
        yield Opened(partial(asyncio.to_thread, _run_chains), partial(asyncio.to_thread, fan))
    finally:
        DBOS.destroy()


# Test cases keep the migrated file, which spares DBOS a reset. A quick poll shortens its shutdown.
SYNC_API = Adapter(_launched, partial(_launched, notification_listener_polling_interval_sec=0.01))
