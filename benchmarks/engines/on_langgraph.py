"""LangGraph's functional API, on its SQLite checkpointer.

- It gets its sync API and `durability="sync"`, with a write-ahead log and `synchronous=FULL`.
  Tracing is off.
- Even so, it saves a task's result from a background thread, and the next task does not wait for
  that commit. So its `chain` promises less than those of Outlast, DBOS and Absurd.
- It has no worker: `many` calls it from 4 threads, and a run that waits for a thread is not yet
  in the database.
- It has no child runs, no timers and nothing that takes up a cut-off run unasked, so no `fan`,
  `sleepers` or `recovery`.
- `testcase` uses its in-memory checkpointer.
"""

import os
import sqlite3
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing

from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import entrypoint, task

from benchmarks.workloads import Opened, add_one

_THREADS = 4

add_one_task = task(add_one)


def chain(given: dict) -> int:
    count = 0
    for _ in range(given["steps"]):
        count = add_one_task(given["run"], count).result()
    return count


@asynccontextmanager
async def opened(url: str, workload: str) -> AsyncIterator[Opened]:
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        os.environ[f"{prefix}_TRACING"] = os.environ[f"{prefix}_TRACING_V2"] = "false"
    with ExitStack() as stack:
        if workload == "testcase":
            saver = InMemorySaver()
        else:
            db = sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)
            stack.enter_context(closing(db))
            db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
            saver = SqliteSaver(db)
        graph = entrypoint(checkpointer=saver)(chain)
        threads = stack.enter_context(ThreadPoolExecutor(_THREADS))

        async def run_chains(names: Sequence[str], steps: int) -> list[int]:
            def run(name: str) -> int:
                config = {"configurable": {"thread_id": name}}
                return graph.invoke({"run": name, "steps": steps}, config, durability="sync")

            return [run(names[0])] if len(names) == 1 else list(threads.map(run, names))

        yield Opened(run_chains)
