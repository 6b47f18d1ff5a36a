"""Writes notes while it sends them: `client_program.py OUTBOX URL FIRST END`."""

import asyncio
import os
import sys

import httpx

from outlast import Backoff
from outlast.outbox import Outbox

BACKLOG = 30  # so that writing goes on until the last kill
HURRY = {"lease": "300ms", "poll": "50ms", "backoff": Backoff("20ms", maximum="200ms")}


async def main(path, url, first, end):
    latest, changed = None, asyncio.Event()

    def on_report(report):
        nonlocal latest
        latest = report
        changed.set()

    async def next_report():
        changed.clear()
        await changed.wait()

    client = httpx.AsyncClient(base_url=url, verify=False, trust_env=False, timeout=None)
    async with client, asyncio.TaskGroup() as tasks, Outbox(path, client=client, **HURRY) as outbox:
        tasks.create_task(outbox.run(on_report))
        for number in range(int(first), int(end)):
            while latest is None or latest.waiting > BACKLOG:
                await next_report()
            await outbox.write("POST", "/notes", content=f"note-{number}", key=f"note-{number}")
            os.write(1, f"written {number}\n".encode())
        while not (latest and latest.done and (await outbox.report()).done):
            await asyncio.sleep(0.01)
    os.write(1, b"done\n")


asyncio.run(main(*sys.argv[1:]))
