"""Follows a namespace's endings, for an engine with too many waiters to read all their runs."""

from collections.abc import Callable

from outlast._engine.facilities import Facilities
from outlast._model.journal import LATEST_TIME
from outlast.stores.contract import StoredRun

_RUNS_PER_READ = 500
_SLOW_COMMIT_S = 1.0  # a run shows only once its ending has committed, which is after its time


class Endings:
    """It misses one whose commit took longer than that, so it only makes things sooner."""

    def __init__(self, facilities: Facilities, on_ended: Callable[[str], None]) -> None:
        self._facilities = facilities
        self._on_ended = on_ended
        self._looked_back_at = facilities.now()
        self._place = (self._looked_back_at - _SLOW_COMMIT_S, "")
        self._wanted: bool | None = None  # another look, and whether it is to look back
        self._is_reading = False

    def look(self, *, back: bool) -> None:
        """Read on from the last ending, or `back` from before the last such look."""
        self._wanted = back or bool(self._wanted)
        if not self._is_reading:
            self._begin()

    def _begin(self) -> None:
        if self._wanted:
            self._place = min(self._place, (self._looked_back_at - _SLOW_COMMIT_S, ""))
            self._looked_back_at = self._facilities.now()
        self._wanted, self._is_reading = None, True
        self._read()

    def _read(self) -> None:
        store, namespace, place = self._facilities.store, self._facilities.namespace, self._place
        self._facilities.readers.submit(
            lambda: store.ended_runs(namespace, place, LATEST_TIME, _RUNS_PER_READ), self._on_read
        )

    def _on_read(self, runs: list[StoredRun] | None, error: BaseException | None) -> None:
        for run in runs or ():  # after an error, the next look tries again
            self._place = run.updated_at, run.id
            self._on_ended(run.id)
        if len(runs or ()) == _RUNS_PER_READ:
            self._read()
        elif self._wanted is not None and error is None:
            self._begin()
        else:
            self._is_reading = False
