"""A worker process for tests: `python -m tests.support.worker_program URL OPTIONS_AS_JSON`.

It prints "ready", and works until its input closes. Its steps note each of their executions in a
ledger beside the database, so that they are counted outside the engine.
"""

import asyncio
import json
import logging
import os
import sys
import time
from pathlib import Path

from outlast import Engine, Limit, current_step, workflow


def note(folder, what):
    step = current_step()
    entry = {"run": step.run_id, "what": what, "key": step.idempotency_key, "pid": os.getpid()}
    with Path(folder, "ledger").open("a") as ledger:
        ledger.write(json.dumps(entry) + "\n")


def read_ledger(folder, what=None):
    path = Path(folder, "ledger")
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [entry for entry in map(json.loads, lines) if what in (None, entry["what"])]


def open_gate(folder, pid="all"):
    Path(folder, f"gate-{pid}").touch()


def wait_at_gate(folder: str) -> int:
    note(folder, "gate")
    while not any(Path(folder, f"gate-{pid}").exists() for pid in ("all", os.getpid())):
        time.sleep(0.005)
    return os.getpid()


async def block_the_loop(folder: str) -> int:
    return wait_at_gate(folder)


async def work(folder: str, number: int) -> int:
    note(folder, number)
    await asyncio.sleep(0.01)
    return number


def leave_a_forked_child(folder: str) -> int:
    """As a process pool does. The child lives until the gate opens."""
    if not read_ledger(folder, "gate") and os.fork() == 0:
        give_up_at = time.monotonic() + 120
        while not Path(folder, "gate-all").exists() and time.monotonic() < give_up_at:
            time.sleep(0.01)
        os._exit(0)
    return wait_at_gate(folder)


@workflow
async def gated(ctx, folder: str) -> int:
    await ctx.step(note, folder, "before")
    pid = await ctx.step(wait_at_gate, folder)
    await ctx.step(note, folder, "after")
    return pid


@workflow
async def hogging(ctx, folder: str) -> int:
    return await ctx.step(block_the_loop, folder)


@workflow
async def forking(ctx, folder: str) -> int:
    return await ctx.step(leave_a_forked_child, folder)


@workflow
async def busy(ctx, folder: str) -> list[int]:
    done = [await ctx.step(work, folder, number) for number in (1, 2, 3)]
    done += await asyncio.gather(*(ctx.step(work, folder, number) for number in (4, 5, 6)))
    await ctx.sleep(0.02)
    done.append(await ctx.wait_for_signal("go", int))
    return [*done, await ctx.step(work, folder, 7)]


def announce_the_gate(folder: str) -> None:
    current_step().emit("at the gate")
    wait_at_gate(folder)


@workflow
async def narrating(ctx, folder: str) -> None:
    ctx.set_state("stage", "begun")
    ctx.emit("begun")
    await ctx.step(announce_the_gate, folder)
    ctx.emit(await ctx.wait_for_event("last word"))


@workflow
async def limited(ctx, folder: str) -> int:
    return await ctx.step(wait_at_gate, folder, limit="one")


@workflow(concurrency=1)
async def alone(ctx, folder: str) -> int:
    return await ctx.step(wait_at_gate, folder)


def add_a_row(db, folder: str) -> int:
    db.execute(f"INSERT INTO ledger VALUES (1, {os.getpid()})")
    return wait_at_gate(folder)


@workflow
async def transacting(ctx, folder: str) -> int:
    return await ctx.transaction(add_a_row, folder)


LIMITS = {"one": Limit(concurrency=1)}
WORKFLOWS = [narrating, limited, alone, transacting, gated, hogging, forking, busy]


async def main(url, options):
    async with Engine(url, workflows=WORKFLOWS, limits=LIMITS, **json.loads(options)):
        print("ready", flush=True)
        await asyncio.to_thread(os.read, 0, 1)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    asyncio.run(main(*sys.argv[1:]))
