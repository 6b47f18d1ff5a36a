"""The one seam through which time, randomness, ids and threads reach the engine.

Tests put a subclass here, and so run the production engine and not a model of it.
"""

import asyncio
import os
import random
import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from outlast._engine.threads import ThreadPool, Threads
from outlast._workflow.calls import StepCall
from outlast._workflow.definition import Definition
from outlast.stores.contract import StoredRun


class Alarm(Protocol):
    def cancel(self) -> None: ...


class Runtime:
    @property
    def is_virtual(self) -> bool:
        """Whether a test keeps its time."""
        return type(self).time is not Runtime.time

    def time(self) -> float:
        """For a store that has no clock of its own. The engine itself asks the store."""
        return time.time()

    def monotonic(self) -> float:
        return time.monotonic()

    def token(self) -> str:
        """32 hex digits that nobody can guess."""
        return os.urandom(16).hex()

    def run_id(self) -> str:
        """32 hex digits too. The time comes first, so that new ids share a page of their index."""
        return f"{int(self.time() * 1000) % 16**11:011x}{self.token()[:21]}"

    def chance(self) -> float:
        # Not the shared generator, which the application may have seeded.
        return random.SystemRandom().random()

    def set_alarm(self, delay_s: float, callback: Callable[[], None]) -> Alarm:
        """For all that follows the store's clock: durable timers, polls and lingering."""
        return asyncio.get_running_loop().call_later(delay_s, callback)

    def threads(self, name: str, size: int) -> Threads:
        return ThreadPool(name, size)

    def repeat(self, interval_s: float, work: Callable[[], None]) -> Callable[[], None]:
        """Do `work` again and again, even while the loop is blocked. Returns how to stop it."""
        stop = threading.Event()

        def until_stopped() -> None:
            while not stop.wait(interval_s):
                work()

        threading.Thread(target=until_stopped, name="outlast-heartbeat", daemon=True).start()
        return stop.set

    def hold_thread(self, seconds: float) -> None:
        time.sleep(seconds)

    async def idle(self, seconds: float) -> None:
        """A pause between two looks, which no work waits for."""
        await asyncio.sleep(seconds)

    def step_function(self, call: StepCall, run: StoredRun) -> Callable[..., Any]:
        """The function to run for an attempt that is about to begin."""
        assert call.function is not None
        return call.function

    def retry_pause_s(self, pause_s: float) -> float:
        """How long a step really pauses between attempts."""
        return pause_s

    def child_starts(self, definition: Definition) -> None:
        """Told of the workflow of each child that is about to be written."""

    def run_advanced(self, run_id: str) -> None:
        """Told after each write that a worker makes for a run."""
