"""Waiting on conditions, for things that no API announces."""

import asyncio
import inspect
import time

PATIENCE_S = 30


async def until(condition, what="the condition"):
    """Poll a sync or async function until it gives something true, and return that."""
    give_up_at = time.monotonic() + PATIENCE_S
    while True:
        found = condition()
        if inspect.isawaitable(found):
            found = await found
        if found:
            return found
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        await asyncio.sleep(0.005)
