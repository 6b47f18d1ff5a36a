"""What the parts of one open engine share. It is also the `StoreAccess` that backends get."""

import asyncio
import contextvars
import logging
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from outlast._engine import threads
from outlast._engine.committer import Committer
from outlast._engine.fetching import Fetcher
from outlast._engine.health import Pulse
from outlast._engine.lanes import Lanes
from outlast._engine.otel.finding import observer_for
from outlast._engine.porter import Porter
from outlast._engine.runtime import Runtime
from outlast._engine.settings import Settings
from outlast._engine.threads import NoThreads, Threads
from outlast._model.errors import OutlastError
from outlast._model.refusals import ALLOWS_LARGE
from outlast.stores.contract import Desk, Edit, Edited, StateStore
from outlast.transports.contract import Transport
from outlast.transports.tasks import RemoteTask

T = TypeVar("T")

_READER_THREADS = 2
_COMPLAIN_EVERY_S = 10.0

logger = logging.getLogger("outlast")

# In a step: those of the engine that runs it, which need not be the one that it was registered on.
STEP_FACILITIES: contextvars.ContextVar["Facilities"] = contextvars.ContextVar("outlast.facilities")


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
        self.context.run(ALLOWS_LARGE.set, lambda: settings.blobs is not None)
        self.context.run(STEP_FACILITIES.set, self)
        self.callback_context = self.context.copy()  # for what follows a step, on the loop
        self.step_threads = runtime.threads("outlast-step", settings.max_threads)
        self.readers = self._store_threads("outlast-read", _READER_THREADS)
        self._writer = self._store_threads("outlast-commit", 1)
        lanes = Lanes(store, self._writer, runtime.monotonic)
        self.committer = Committer(lanes, self.namespace, self.id)
        self.fetcher = Fetcher(self)
        if settings.blobs is not None:
            self.committer.porter = Porter(self, settings.blobs)
        self.on_offer: Callable[[RemoteTask], None] = lambda task: None  # of one that is in line
        self.chores: set[asyncio.Task[Any]] = set()
        self.topic_waits: dict[str, set[asyncio.Future[None]]] = {}  # for this engine's own writes
        self._complain_at: dict[str, float] = {}
        self._lookers: dict[Callable[[], None], None] = {}
        self.pulse = Pulse(runtime, settings.max_stall_s)
        self.observer = observer_for(self)

    def _store_threads(self, name: str, size: int) -> Threads:
        return self.runtime.threads(name, size) if self.store.blocking else NoThreads()

    def now(self) -> float:
        now = self.store.now()
        # The same as `round(now, 6)` while a float has the digits, at a fifth of its cost.
        return round(now * 1e6) / 1e6 if now < 4e9 else round(now, 6)

    async def ask(self, work: Callable[[], T]) -> T:
        """Make a blocking call to the store."""
        return await threads.call(self.readers, work)

    async def edit(self, change: Callable[[Desk], T], *topics: str) -> T:
        outcome = await self.committer.write(Edit(change, topics))
        assert isinstance(outcome, Edited)
        value: T = outcome.value
        return value

    async def read_notes(
        self, topic: str, start: str, stop: str, limit: int
    ) -> list[tuple[str, str]]:
        read = self.store.read_notes
        return await self.ask(lambda: read(self.namespace, topic, start, stop, limit))

    async def living_workers(self) -> set[str]:
        workers = await self.ask(lambda: self.store.live_workers(self.namespace))
        return {worker.id for worker in workers}

    def on_change(self, look: Callable[[], None]) -> Callable[[], None]:
        self._lookers[look] = None
        return lambda: self._lookers.pop(look, None)

    def changed(self) -> None:
        """Another engine may have written something."""
        for look in list(self._lookers):
            look()

    def spawn(self, chore: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Do it in the background. The engine is not at rest meanwhile, and closing cancels it."""
        task = self.loop.create_task(chore, context=self.context.copy())
        self.chores.add(task)
        task.add_done_callback(self._chore_done)
        if self.committer.is_closed:
            task.cancel()
        return task

    def _chore_done(self, task: asyncio.Task[Any]) -> None:
        self.chores.discard(task)
        if not self.chores:
            self.committer.flush_soon()  # whoever waits for rest looks after each batch

    def complain(self, consequence: str, error: BaseException) -> None:
        """Log a failure that will be met again and again, now and then."""
        if (now := self.runtime.monotonic()) >= self._complain_at.get(consequence, 0.0):
            self._complain_at[consequence] = now + _COMPLAIN_EVERY_S
            unforeseen = None if isinstance(error, OutlastError) else error
            logger.warning("%s %s", consequence, error, exc_info=unforeseen)

    def close(self) -> None:
        self.committer.close()
        for pool in (self.step_threads, self.readers, self._writer, self.fetcher):
            pool.close()
