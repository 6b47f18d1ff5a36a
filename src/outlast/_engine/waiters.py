"""Callers who wait for runs. However many there are, one read at a time serves them all."""

import asyncio
import contextlib
from collections.abc import Callable, Collection, Iterator
from itertools import islice

from outlast._engine.endings import Endings
from outlast._engine.facilities import Facilities
from outlast._model.errors import (
    EngineClosedError,
    OutlastError,
    RunNotFoundError,
    StoreError,
    StoreUnavailableError,
)
from outlast._model.status import Status
from outlast.stores.contract import StoredRun

_RUNS_PER_READ = 500


def run_not_found(run_id: str) -> RunNotFoundError:
    return RunNotFoundError(f'Run "{run_id}" was not found. Check the id and the database URL.')


def has_reached(run: StoredRun, statuses: Collection[Status]) -> bool:
    """A suspended run with mail does not count, since it is about to go on."""
    return run.status in statuses and not (run.status is Status.SUSPENDED and run.has_mail)


class Waiters:
    def __init__(self, facilities: Facilities) -> None:
        self.held_here: Collection[str] = ()  # runs whose changes this engine's worker reports
        self._facilities = facilities
        self._waiting: dict[str, dict[asyncio.Future[StoredRun], Collection[Status]]] = {}
        self._following: dict[str, set[asyncio.Future[None]]] = {}
        self._to_check: dict[str, None] = {}
        self._wanted_at_rest: dict[str, None] = {}  # no list of endings would show these
        self._endings: Endings | None = None
        self._reading = False

    async def wait(self, run_id: str, statuses: Collection[Status]) -> StoredRun:
        future: asyncio.Future[StoredRun] = self._facilities.loop.create_future()
        waiting = self._waiting.setdefault(run_id, {})
        waiting[future] = statuses
        if Status.SUSPENDED in statuses:
            self._wanted_at_rest[run_id] = None
        if run_id not in self.held_here or Status.SUSPENDED in statuses:
            self.check(run_id)
        try:
            return await future
        finally:
            del waiting[future]
            if not waiting:
                del self._waiting[run_id]
                self._wanted_at_rest.pop(run_id, None)

    @contextlib.contextmanager
    def change_of(self, run_id: str) -> Iterator[asyncio.Future[None]]:
        """A future that is done once the run may have changed."""
        future: asyncio.Future[None] = self._facilities.loop.create_future()
        following = self._following.setdefault(run_id, set())
        following.add(future)
        try:
            yield future
        finally:
            following.discard(future)
            if not following:
                del self._following[run_id]

    def changed(self, run_id: str) -> None:
        for future in self._following.get(run_id, ()):
            if not future.done():
                future.set_result(None)

    def ended(self, run: StoredRun) -> None:
        self._offer(run)

    def reached(self, run_id: str, status: Status) -> None:
        if any(status in wanted for wanted in self._waiting.get(run_id, {}).values()):
            self.check(run_id)

    def check(self, run_id: str) -> None:
        waiting = self._waiting.get(run_id)
        if waiting and not all(future.done() for future in waiting):
            self._to_check[run_id] = None
            if not self._reading:
                self._reading = True
                self._facilities.loop.call_soon(self._read)

    def check_others(self, *, audit: bool = False) -> None:
        """Look at the runs that another process may have changed.

        Of very many, that is those that have ended, and at each `audit` some others in turn.
        """
        run_ids: Collection[str] = self._waiting
        if len(run_ids) <= _RUNS_PER_READ + len(self.held_here):
            self._endings = None
        elif self._endings is None:
            self._endings = Endings(self._facilities, self._check_if_away)
        else:
            self._endings.look(back=audit)
            run_ids = [*self._wanted_at_rest, *(self._next_in_turn() if audit else ())]
        for run_id in run_ids:
            self._check_if_away(run_id)
        for run_id in self._following:
            self.changed(run_id)

    def _check_if_away(self, run_id: str) -> None:
        if run_id not in self.held_here:
            self.check(run_id)

    def _next_in_turn(self) -> list[str]:
        run_ids = list(islice(self._waiting, _RUNS_PER_READ))
        for run_id in run_ids:
            self._waiting[run_id] = self._waiting.pop(run_id)
        return run_ids

    def fail(
        self, run_id: str, error: OutlastError, asked: Callable[[object], bool] = lambda _: True
    ) -> None:
        for future in self._waiting.get(run_id, ()):
            if not future.done() and asked(future):
                future.set_exception(type(error)(*error.args))

    def close(self) -> None:
        self._to_check.clear()
        for run_id in self._following:
            self.changed(run_id)  # to find that the engine has closed
        for run_id in self._waiting:
            message = f'The engine closed while waiting for run "{run_id}". The run is kept.'
            self.fail(run_id, EngineClosedError(message))

    def _read(self) -> None:
        run_ids = list(islice(self._to_check, _RUNS_PER_READ))
        for run_id in run_ids:
            del self._to_check[run_id]
        # A caller who comes later must not be given a row that was read before they asked.
        askers = {future for run_id in run_ids for future in self._waiting.get(run_id, ())}

        def on_read(runs: list[StoredRun], error: BaseException | None) -> None:
            if error is None:
                found = {run.id: run for run in runs}
                for run_id in run_ids:
                    if run_id in found:
                        self._offer(found[run_id], askers.__contains__)
                    else:
                        self.fail(run_id, run_not_found(run_id), askers.__contains__)
            elif not isinstance(error, StoreUnavailableError):  # which the next poll may outlast
                for run_id in run_ids:
                    self.fail(run_id, error if isinstance(error, StoreError) else StoreError(error))
            self._reading = bool(self._to_check)
            if self._reading:
                self._read()

        store, namespace = self._facilities.store, self._facilities.namespace
        self._facilities.readers.submit(lambda: store.get_runs(namespace, run_ids), on_read)

    def _offer(self, run: StoredRun, asked: Callable[[object], bool] = lambda _: True) -> None:
        for future, statuses in self._waiting.get(run.id, {}).items():
            if has_reached(run, statuses) and not future.done() and asked(future):
                future.set_result(run)
