"""An engine while it is open: its parts, and the polling that keeps them current."""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import Protocol

from outlast._engine.dispatching import Dispatching
from outlast._engine.facilities import Facilities
from outlast._engine.formats import open_store
from outlast._engine.head_starts import give_head_starts
from outlast._engine.health import DRAINING, STARTING, Health
from outlast._engine.registry import Registry
from outlast._engine.retention import Retention
from outlast._engine.run_log import log_ending_from_outside
from outlast._engine.runtime import Alarm
from outlast._engine.scheduler import Scheduler
from outlast._engine.sweeping import Sweeper
from outlast._engine.triggers import Triggers
from outlast._engine.unserved import Unserved
from outlast._engine.waiters import Waiters
from outlast._engine.worker import Worker
from outlast._model.errors import EngineClosedError
from outlast.stores.contract import News, WorkflowKey

_SLOW_POLL_S = 1.0  # hints make things sooner; this makes them certain
_CLEAN_UP_S = 1.0  # how long a cancelled chore is waited for


class Service(Protocol):
    """A worker's standing duty. It does its work in `Facilities.spawn`."""

    @property
    def next_at(self) -> float | None:
        """When time alone will give it something to do that a run may be waiting for."""

    def look(self) -> None:
        """Called each second, when a workflow is registered, and when a test has moved time."""

    def close(self) -> None: ...


class Session:
    def __init__(self, facilities: Facilities, registry: Registry, *, work: bool) -> None:
        self.facilities = facilities
        committer = facilities.committer
        self.waiters = Waiters(facilities)
        self.unserved = Unserved(facilities, self.served)
        self.worker = Worker(facilities, registry, self.waiters) if work else None
        self.dispatching = Dispatching(facilities, registry, self.worker)
        self.services: list[Service] = []
        self.scheduler = Scheduler(facilities, registry, self._is_stopping)
        if self.worker is not None:
            self.services.append(self.worker.limiter)
            if facilities.observer is not None:
                self.services.append(facilities.observer)
            if facilities.settings.only_runs is None:
                self.services += Triggers(facilities, registry), self.scheduler
                self._add_cleaners()
                committer.amend = partial(give_head_starts, self.worker, facilities)
        self._registry = registry
        self._subscriptions: list[Callable[[], None]] = []
        self._poll_alarm: Alarm | None = None
        self._hinted = False
        self._is_connected = False
        self._closed = False
        committer.on_news.append(self._hear)

    def _add_cleaners(self) -> None:
        facilities, retention = self.facilities, None
        if facilities.settings.retention_s:
            self.services.append(retention := Retention(facilities, self._is_stopping))
        if (blobs := facilities.settings.blobs) is not None:
            self.services.append(sweeper := Sweeper(facilities, blobs, self._is_stopping))
            if retention is not None:
                retention.on_deleted = sweeper.hurry

    async def open(self) -> None:
        facilities = self.facilities
        await facilities.ask(partial(open_store, facilities.store, facilities.namespace))
        self._require_open()
        self._subscriptions.append(facilities.store.watch(facilities.id, self._hint))
        if self.worker is not None:
            # With the join, so that a killed worker's runs move at once.
            self.worker.poll(reap=True)
            self._is_connected = True
            self.attend()
            await self.worker.membership.start()
            self._require_open()
            self.dispatching.start()
        self._set_poll_alarm()

    def health(self) -> Health:
        pulse, worker = self.facilities.pulse, self.worker
        if self._poll_alarm is None:
            return STARTING
        if (stall := pulse.stall()) is not None:
            return stall
        if worker is None:
            return Health("ok")
        return DRAINING if worker.draining else pulse.outage() or Health("ok")

    def attend(self) -> None:
        if self._is_connected and not self._is_stopping():
            for service in self.services:
                service.look()

    async def served(self) -> set[WorkflowKey]:
        """The workflows that a live worker has."""
        facilities = self.facilities
        workers = await facilities.ask(lambda: facilities.store.live_workers(facilities.namespace))
        own = () if self._is_stopping() else self._registry.keys()
        return {*own, *(key for each in workers for key in each.workflows)}

    def _is_stopping(self) -> bool:
        return self.worker is None or self.worker.draining

    def _require_open(self) -> None:
        if self._closed:
            raise EngineClosedError("The engine was closed while it was opening.")

    async def close(self) -> None:
        """Stop at once, writing nothing."""
        self._closed = True
        closed: asyncio.Future[None] = self.facilities.loop.create_future()

        def close_parts() -> None:
            self.close_parts()
            if not closed.done():
                closed.set_result(None)

        self.facilities.loop.call_soon(close_parts)  # bodies cannot unwind inside this task
        await closed
        await self.dispatching.close()
        if chores := self.facilities.chores:
            await asyncio.wait(chores, timeout=_CLEAN_UP_S)

    def close_parts(self) -> None:
        if self._poll_alarm is not None:
            self._poll_alarm.cancel()
        while self._subscriptions:
            self._subscriptions.pop()()
        self.waiters.close()
        if self.worker is not None:
            self.worker.close()
        for service in self.services:
            service.close()
        self.facilities.committer.close()
        for chore in self.facilities.chores:
            chore.cancel()

    def _hear(self, news: News) -> None:
        for run_id in news.ended:
            log_ending_from_outside(run_id)
            self.waiters.check(run_id)
            self.waiters.changed(run_id)
            self.facilities.runtime.run_advanced(run_id)
        if news.ended and self.facilities.observer is not None:
            self.facilities.observer.ended_without_owners(news.ended)

    def _hint(self) -> None:
        """From any thread."""
        if not self._hinted:
            self._hinted = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self.facilities.loop.call_soon_threadsafe(self._look)

    def _look(self, *, audit: bool = False) -> None:
        self._hinted = False
        self.waiters.check_others(audit=audit)
        self.facilities.changed()
        if self.worker is not None:
            self.worker.poll(reap=True, audit=audit)

    def _set_poll_alarm(self) -> None:
        self.facilities.pulse.beat()
        interval_s = min(_SLOW_POLL_S, self.facilities.settings.max_stall_s / 4)
        self._poll_alarm = self.facilities.runtime.set_alarm(interval_s, self._slow_poll)

    def _slow_poll(self) -> None:
        self._set_poll_alarm()
        if self.worker is not None:
            self.worker.membership.refresh()
        self._look(audit=True)
        self.unserved.look()
        self.attend()
