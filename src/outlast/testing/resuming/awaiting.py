"""Lets sync steps share the code that awaits rollbacks."""

import asyncio
import contextvars
from collections.abc import Awaitable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any


def run_without_loop(work: Coroutine[Any, Any, None]) -> None:
    """Run a coroutine that never suspends."""
    try:
        work.send(None)
    except StopIteration:
        return
    raise AssertionError(f"{work} suspended")


def block_on(awaitable: Awaitable[object]) -> None:
    """Await on a loop of its own, leaving alone any loop that the test has."""

    async def wait() -> None:
        await awaitable

    def run() -> None:
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            runner.run(wait())

    if not _loop_is_running():
        run()
        return
    with ThreadPoolExecutor(1) as thread:
        thread.submit(contextvars.copy_context().run, run).result()


def _loop_is_running() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True
