"""A worker whose steps kill it: `python -m tests.support.killer_program URL`.

It works until every run has ended. Its steps note their tries in a ledger.
"""

import asyncio
import os
import sys

from outlast import Engine, RunDeadError, workflow
from tests.support.waiting import until
from tests.support.worker_program import note, read_ledger

KILLED = 70


def tries(folder, what):
    return len(read_ledger(folder, what))


async def kill(folder: str, what: str, times: int) -> None:
    note(folder, what)
    if tries(folder, what) <= times:
        os._exit(KILLED)


async def outwait_the_killer(folder: str) -> None:
    """It is in flight in the first two crashes, and so becomes a suspect too."""
    note(folder, "neighbour")
    await until(lambda: tries(folder, "always") >= 2)


async def wait_for_neighbour(folder: str) -> None:
    if (crashes := tries(folder, "always")) < 2:
        await until(lambda: tries(folder, "neighbour") > crashes)
    await kill(folder, "always", 5)


@workflow
async def killer(ctx, folder: str) -> str:
    await ctx.step(note, folder, "charge", undo=lambda _: note(folder, "refund"))
    await ctx.step(wait_for_neighbour, folder)
    return "mended"


@workflow
async def guardian(ctx, folder: str) -> str:
    try:
        return await ctx.child(killer, folder, id="killer")
    except RunDeadError as error:
        raise LookupError(str(error)) from error


@workflow
async def neighbour(ctx, folder: str) -> None:
    await ctx.step(outwait_the_killer, folder)


@workflow
async def limping(ctx, folder: str) -> None:
    """Six crashes, with progress after the third."""
    for what in ("first", "second"):
        await ctx.step(kill, folder, what, 3)


WORKFLOWS = [killer, guardian, neighbour, limping]


async def main(url):
    async with Engine(url, workflows=WORKFLOWS) as engine:

        async def all_have_ended():
            return all(run.status.terminal for run in await engine.list_runs())

        await until(all_have_ended)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
