"""What the parts of one open engine share."""

import asyncio
import contextvars
from collections.abc import Callable
from typing import TypeVar

from outlast._engine import threads
from outlast._engine.committer import Committer
from outlast._engine.lanes import Lanes
from outlast._engine.runtime import Runtime
from outlast._engine.settings import Settings
from outlast._engine.threads import NoThreads, Threads
from outlast.stores.contract import StateStore
from outlast.transports.contract import Transport

T = TypeVar("T")

_READER_THREADS = 2


class Facilities:
    def __init__(
        self, store: StateStore, transport: Transport, runtime: Runtime, settings: Settings
    ) -> None:
        self.store = store
        self.transport = transport
        self.runtime = runtime
        self.settings = settings
        self.namespace = settings.namespace
        self.id = runtime.token()  # never the host's name, which old and new processes may share
        self.loop = asyncio.get_running_loop()
        self.context = contextvars.copy_context()  # each step starts from a copy of it
        self.step_threads = runtime.threads("outlast-step", settings.max_threads)
        self.readers = self._store_threads("outlast-read", _READER_THREADS)
        self._writer = self._store_threads("outlast-commit", 1)
        lanes = Lanes(store, self._writer, runtime.monotonic)
        self.committer = Committer(lanes, self.namespace, self.id)

    def _store_threads(self, name: str, size: int) -> Threads:
        return self.runtime.threads(name, size) if self.store.blocking else NoThreads()

    def now(self) -> float:
        return round(self.store.now(), 6)

    async def ask(self, work: Callable[[], T]) -> T:
        """Make a blocking call to the store."""
        return await threads.call(self.readers, work)

    def close(self) -> None:
        self.committer.close()
        for pool in (self.step_threads, self.readers, self._writer):
            pool.close()
