"""Repeats a scenario with one fault at each of its commits in turn."""

import asyncio
import time
from itertools import count

from outlast import Engine
from outlast._engine.runtime import Runtime
from outlast.stores.contract import Batch, Join, Leave
from tests.support.faulty_store import FaultyStore
from tests.support.waiting import PATIENCE_S, until

FAULTS = [
    ("memory", "landed"),
    ("memory", "not landed"),
    ("memory", "worker dies"),
    ("postgres", "landed"),
]
_SPEED = 50  # so that what a lost wake-up leaves to a later look comes soon


class Hurried(Runtime):
    """For `Engine(_runtime=...)`. Its polls and warnings come sooner."""

    def set_alarm(self, delay_s, callback):
        return super().set_alarm(delay_s / _SPEED, callback)


async def fail_each_commit(url, fault, scenario, *workflows, **options):
    """Await `scenario(client)` with `fault` at its first write, then at its second, and so on.

    Each round has a namespace of its own. Gives the number of rounds that met their fault.
    """
    began = time.time()
    store = FaultyStore(url, clock=lambda: began + (time.time() - began) * _SPEED)
    try:
        for target in count():
            shared = {"namespace": f"round-{target}", "workflows": workflows}
            shared |= {"lease": "7 days", "max_stall": "7 days", "_runtime": Hurried(), **options}
            async with asyncio.timeout(PATIENCE_S):
                if not await _round(store, fault, target, scenario, shared):
                    return target
    finally:
        store.close()


async def _round(store, fault, target, scenario, options):
    loop, writes, struck = asyncio.get_running_loop(), count(), asyncio.Event()
    worker, successor = Engine(store, **options), Engine(store, **options)

    dies = fault.startswith("worker dies")

    def choose(batch):
        if dies and batch.sender != worker_id:
            return None
        if not any(not isinstance(write, Join | Leave) for write in batch.writes):
            return None
        if next(writes) != target:
            return None
        loop.call_soon_threadsafe(struck.set)
        if not dies:
            return fault
        store.choose = lambda batch: "unavailable" if batch.sender == worker_id else None
        return "unavailable" if fault == "worker dies first" else "landed"

    async def replace_the_worker():
        await struck.wait()
        await worker._shut_down(session)
        store.inner.commit(Batch(options["namespace"], worker_id, [Leave()]))
        await successor.open()

    async with worker, Engine(store, work=False, **options) as client:
        session = worker._open_session()
        worker_id = session.facilities.id
        store.choose = choose
        replacing = loop.create_task(replace_the_worker()) if dies else None
        try:
            await scenario(client)
        finally:
            store.heal()
            if replacing is not None:
                await asyncio.sleep(0)
                if not struck.is_set():
                    replacing.cancel()
                await asyncio.wait([replacing])
            await successor.close()
    return struck.is_set()


async def waits_for(engine, run_id, kind):
    async def is_waiting():
        return kind in [wait.kind for wait in (await engine.get_run(run_id)).waiting_for]

    await until(is_waiting, f'run "{run_id}" to wait for a {kind}')
