"""Warns a caller who waits for a run that no worker serves."""

import contextlib
import logging
from collections.abc import Awaitable, Callable, Container
from itertools import islice, takewhile

from outlast._engine import views
from outlast._engine.facilities import Facilities
from outlast._model.errors import OutlastError
from outlast.stores.contract import WorkflowKey

WARN_AFTER_S = 3.0
_RUNS_PER_LOOK = 500

logger = logging.getLogger("outlast")


class Unserved:
    def __init__(
        self, facilities: Facilities, served: Callable[[], Awaitable[Container[WorkflowKey]]]
    ) -> None:
        self._facilities = facilities
        self._served = served
        self._due_at: dict[str, float] = {}  # by run, the soonest first

    def watch(self, run_id: str) -> None:
        self._due_at.setdefault(run_id, self._facilities.runtime.monotonic() + WARN_AFTER_S)

    def forget(self, run_id: str) -> None:
        self._due_at.pop(run_id, None)

    def look(self) -> None:
        now = self._facilities.runtime.monotonic()
        due = takewhile(lambda run_id: self._due_at[run_id] <= now, self._due_at)
        if run_ids := list(islice(due, _RUNS_PER_LOOK)):
            for run_id in run_ids:
                del self._due_at[run_id]
            self.warn_soon(run_ids)

    def warn_soon(self, run_ids: list[str]) -> None:
        """Of one run for each workflow."""
        self._facilities.spawn(self._warn(run_ids))

    async def _warn(self, run_ids: list[str]) -> None:
        store, namespace = self._facilities.store, self._facilities.namespace
        with contextlib.suppress(OutlastError):  # the wait itself reports it
            runs = await self._facilities.ask(lambda: store.get_runs(namespace, run_ids))
            served = await self._served()
            waiting = {(r.workflow, r.version): r for r in runs if not r.status.terminal}
            for workflow, run in waiting.items():
                if workflow not in served:
                    standing = views.describe(views.summary_of(run, ()))
                    logger.warning("Still waiting: %s", standing, extra={"run_id": run.id})
