"""A worker's registration in the store, and its lease."""

import contextlib
import logging
from collections.abc import Callable

from outlast._engine.facilities import Facilities
from outlast._engine.registry import Registry
from outlast._model.errors import StoreError
from outlast.stores.contract import Join, Outcome, WorkflowKey

_RENEWALS_PER_LEASE = 3

logger = logging.getLogger("outlast")


class Membership:
    def __init__(self, facilities: Facilities, registry: Registry) -> None:
        self._facilities = facilities
        self._registry = registry
        self._announced: tuple[WorkflowKey, ...] = ()
        self._announcing: tuple[WorkflowKey, ...] = ()
        self._stop_renewing: Callable[[], None] | None = None
        self._stopped = False

    async def start(self) -> None:
        join = self._join()
        await self._facilities.committer.write(join)
        self._announced = join.workflows
        if self._stopped:
            return
        interval_s = self._facilities.settings.lease_s / _RENEWALS_PER_LEASE
        self._stop_renewing = self._facilities.runtime.repeat(interval_s, self._renew)

    @property
    def has_joined(self) -> bool:
        return self._stop_renewing is not None

    def stop(self) -> bool:
        """Whether it was a member until now."""
        self._stopped = True
        stop_renewing, self._stop_renewing = self._stop_renewing, None
        if stop_renewing is not None:
            stop_renewing()
        return stop_renewing is not None

    def refresh(self) -> None:
        """Announce any workflows that were added."""
        if self._announced != self._registry.keys():
            self._facilities.committer.enqueue(self)

    def rejoin(self) -> None:
        if self._stop_renewing is not None:
            logger.warning("This worker lost its lease, and its runs with it. It is joining again.")
            self._facilities.committer.enqueue(self)

    def take_write(self) -> Join | None:
        if self._stop_renewing is None:
            return None
        join = self._join()
        self._announcing = join.workflows
        return join

    def written(self, outcome: Outcome | StoreError) -> None:
        if not isinstance(outcome, StoreError):
            self._announced = self._announcing

    def _join(self) -> Join:
        workflows = self._registry.keys()
        new = tuple(key for key in workflows if key not in self._announced)
        return Join(workflows, new, self._facilities.settings.lease_s)

    def _renew(self) -> None:
        """On a thread, so that a step may block the loop for a while, but not for ever."""
        facilities = self._facilities
        if not facilities.pulse.is_past_max_stall:
            with contextlib.suppress(StoreError):  # the worker's own writes report it
                facilities.store.heartbeat(facilities.id, facilities.settings.lease_s)
