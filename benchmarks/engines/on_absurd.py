"""Absurd, on PostgreSQL.

- It gets its sync API. A worker is a thread with a connection of its own, and claims 10 tasks at a
  time. `many`, `fan` and `sleepers` have two workers, which did best on 2 cores; the rest, one.
- It learns of work and of results by polling. Its defaults are 250 ms for a worker, and from 50 ms
  for a result. Here both are 1 ms in `latency` and `testcase`, and 10 ms elsewhere.
- Runs that start together are spawned in one transaction.
- A task may not wait for another in its own queue, so the parent in `fan` has a queue to itself.
- `recovery` waits until the dead worker's claim runs out. That is set to 2 s here, in place of the
  default 120 s, so the figure shows that setting more than the engine.
- `sleepers` does not count PostgreSQL's memory, for this engine or any other.
- `testcase` keeps the schema and the queue from case to case.
"""

import threading
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import Any

import psycopg
from absurd_sdk import Absurd, TaskContext

from benchmarks.workloads import CLAIM_TIMEOUT_S, DAY_S, Opened, add_one

_RUNS, _PARENTS = "runs", "parents"  # the queues


class _Client:
    def __init__(self, db: psycopg.Connection[Any], queue: str = _RUNS) -> None:
        self.db = db
        self.app = Absurd(db, queue)

    def spawn(self, task: str, names: Sequence[str], steps: int) -> list[str]:
        """The tasks' ids. A name that is in use gives the task that has it."""
        spawn = partial(self.app.spawn, task, queue=_RUNS)
        with self.db.transaction() if len(names) > 1 else nullcontext():
            return [spawn([name, steps], idempotency_key=name)["task_id"] for name in names]

    def output(self, task_id: str, poll_s: float, queue: str = _RUNS) -> Any:
        while (task := self.app.fetch_task_result(task_id, queue)).state != "completed":
            if task.state in ("failed", "cancelled"):
                raise RuntimeError(f"the task did not complete: {task}")
            time.sleep(poll_s)
        return task.result

    def fan(self, names: list[str], ctx: TaskContext) -> list[int]:
        children = self.spawn("chain", names, 1)
        return [ctx.await_task_result(child, _RUNS).result for child in children]


def chain(params: list[Any], ctx: TaskContext) -> int:
    name, steps = params
    count = 0
    for _ in range(steps):
        count = ctx.step("add-one", partial(add_one, name, count))
    return count


def sleeper(params: list[Any], ctx: TaskContext) -> None:
    chain(params, ctx)
    ctx.sleep_for("nap", DAY_S)


@contextmanager
def _worker(url: str, queue: str, poll_s: float, claim_timeout_s: int) -> Iterator[None]:
    with psycopg.connect(url, autocommit=True) as db:
        client = _Client(db, queue)
        for task in [client.fan] if queue == _PARENTS else [chain, sleeper]:
            client.app.register_task(task.__name__)(task)

        def work() -> None:
            client.app.start_worker(
                claim_timeout=claim_timeout_s, batch_size=10, poll_interval=poll_s
            )

        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            yield
        finally:
            while thread.is_alive():  # a stop that comes before the start is lost
                client.app.stop_worker()
                thread.join(poll_s)


def _install_schema(client: _Client) -> None:
    if client.db.execute("SELECT to_regnamespace('absurd')").fetchone() == (None,):
        from absurdctl import BUNDLED_SCHEMA_SQL  # what `absurdctl init` gives to psql

        client.db.execute(BUNDLED_SCHEMA_SQL)
        for queue in (_RUNS, _PARENTS):
            client.app.create_queue(queue)


@asynccontextmanager
async def opened(url: str, workload: str) -> AsyncIterator[Opened]:
    poll_s = 0.001 if workload in ("latency", "testcase") else 0.01
    claim_timeout_s = CLAIM_TIMEOUT_S if workload == "recovery" else 120
    queues = [_RUNS] * (2 if workload in ("many", "fan", "sleepers") else 1)
    if workload == "fan":
        queues.append(_PARENTS)

    with ExitStack() as stack:
        client = _Client(stack.enter_context(psycopg.connect(url, autocommit=True)))
        _install_schema(client)
        for queue in queues:
            stack.enter_context(_worker(url, queue, poll_s, claim_timeout_s))

        # These block the event loop, which has nothing else to do.

        async def run_chains(names: Sequence[str], steps: int) -> list[int]:
            return [client.output(task, poll_s) for task in client.spawn("chain", names, steps)]

        async def run_fan(names: Sequence[str]) -> list[int]:
            parent = client.app.spawn("fan", names, queue=_PARENTS)
            return client.output(parent["task_id"], poll_s, _PARENTS)

        async def output_of(name: str) -> int:
            return (await run_chains([name], 0))[0]

        async def start_sleepers(names: Sequence[str]) -> None:
            client.spawn("sleeper", names, 1)

        async def is_asleep(name: str) -> bool:
            (task,) = client.spawn("sleeper", [name], 1)
            return client.app.fetch_task_result(task).state == "sleeping"

        yield Opened(run_chains, run_fan, output_of, start_sleepers, is_asleep)
