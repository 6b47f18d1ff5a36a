"""Temporal, with its dev server: one process on a SQLite file, which is not its production set-up.

- The server is new for each measurement, and gets a write-ahead log with `synchronous=FULL`.
- Steps are local activities, the fastest kind. Their results are recorded together when a workflow
  task ends, not one by one, so its `chain` makes few commits and promises less than the others.
- Runs start eagerly, on the caller's own worker and outside the sandbox, and at most 50 are under
  way at once: more would only wait in the server, and might time out there and run twice.
- `recovery` uses ordinary activities, since a finished local one would run again. It waits for the
  activity's timeout, which is 2 s here, so the figure shows that setting more than the engine.
- `sleepers` counts the server's memory with the worker's, whose cache is cut from 1,000 runs to
  200. With no cache at all, a step ran twice.
- `testcase` starts a dev server in memory for each case, with `WorkflowEnvironment.start_local`.
"""

import asyncio
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import timedelta
from functools import partial

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.common import RetryPolicy
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.workloads import CLAIM_TIMEOUT_S, DAY_S, Opened, add_one

_QUEUE = "bench"
_AT_ONCE = 50
_PATIENCE = timedelta(seconds=60)
_WORKER_SETTINGS = {
    "sleepers": {"max_cached_workflows": 200},
    # Or the run's next task would wait 10 s for the dead worker.
    "recovery": {"sticky_queue_schedule_to_start_timeout": timedelta(seconds=1)},
}


@activity.defn
async def add_one_activity(run: str, count: int) -> int:
    return add_one(run, count)


_local_step = partial(
    workflow.execute_local_activity, add_one_activity, start_to_close_timeout=_PATIENCE
)
_recorded_step = partial(
    workflow.execute_activity,
    add_one_activity,
    start_to_close_timeout=timedelta(seconds=CLAIM_TIMEOUT_S),
    retry_policy=RetryPolicy(initial_interval=timedelta(milliseconds=1)),
)


@workflow.defn
class Chain:
    @workflow.run
    async def run(self, steps: int, local: bool) -> int:
        step, count = _local_step if local else _recorded_step, 0
        for _ in range(steps):
            count = await step(args=[workflow.info().workflow_id, count])
        return count


@workflow.defn
class Fan:
    @workflow.run
    async def run(self, names: list[str]) -> list[int]:
        child = partial(
            workflow.execute_child_workflow, Chain.run, args=[1, True], task_timeout=_PATIENCE
        )
        return await asyncio.gather(*(child(id=name) for name in names))


@workflow.defn
class Sleeper:
    @workflow.run
    async def run(self) -> None:
        await _local_step(args=[workflow.info().workflow_id, 0])
        await workflow.sleep(DAY_S)


async def _client_of_test_server(stack: AsyncExitStack) -> Client:
    from temporalio.testing import WorkflowEnvironment  # a worker in `recovery` has no use for it

    if (program := shutil.which("temporal")) is None:  # without one, the SDK would download it
        raise FileNotFoundError("temporal is not on PATH")
    server = await WorkflowEnvironment.start_local(
        dev_server_existing_path=program, dev_server_log_level="never"
    )
    return (await stack.enter_async_context(server)).client


@asynccontextmanager
async def opened(url: str, workload: str) -> AsyncIterator[Opened]:
    async with AsyncExitStack() as stack:
        in_test = workload == "testcase"
        client = await (_client_of_test_server(stack) if in_test else Client.connect(url))
        worker = Worker(
            client,
            task_queue=_QUEUE,
            workflows=[Chain, Fan, Sleeper],
            activities=[add_one_activity],
            workflow_runner=UnsandboxedWorkflowRunner(),
            **_WORKER_SETTINGS.get(workload, {}),
        )
        await stack.enter_async_context(worker)
        room = asyncio.Semaphore(_AT_ONCE)
        start = partial(
            client.start_workflow,
            task_queue=_QUEUE,
            request_eager_start=True,
            task_timeout=_PATIENCE,
        )

        async def run_chain(name: str, steps: int) -> int:
            async with room:
                run = await start(Chain.run, args=[steps, workload != "recovery"], id=name)
                return await run.result()

        async def run_chains(names: Sequence[str], steps: int) -> list[int]:
            return await asyncio.gather(*(run_chain(name, steps) for name in names))

        async def run_fan(names: Sequence[str]) -> list[int]:
            return await (await start(Fan.run, names, id=f"parent-of-{names[0]}")).result()

        async def output_of(name: str) -> int:
            return await client.get_workflow_handle(name).result()

        async def start_sleeper(name: str) -> None:
            async with room:
                await start(Sleeper.run, id=name)

        async def start_sleepers(names: Sequence[str]) -> None:
            await asyncio.gather(*map(start_sleeper, names))

        async def is_asleep(name: str) -> bool:
            history = await client.get_workflow_handle(name).fetch_history()
            return any(each.HasField("timer_started_event_attributes") for each in history.events)

        yield Opened(run_chains, run_fan, output_of, start_sleepers, is_asleep)
