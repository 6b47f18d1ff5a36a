"""Tells schedules and their runs from the rest, so that `finish` need not follow them for ever.

A scheduled run may be what another waits for, so each schedule gets some ticks to show that.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from outlast.stores.contract import StoredRun

STOPS_PER_SCHEDULE = 50

_TIMERS = ""  # of the scheduled runs, which count as one more schedule


class Sideshow:
    def __init__(self, earlier: Iterable[StoredRun], *, is_bounded: bool) -> None:
        self.runs: set[str] = set()
        self._others = {run.id for run in earlier}
        self._is_bounded = is_bounded
        self._stops: Counter[str] = Counter()

    def stops(self, ticks: Mapping[str, float], deadlines: Mapping[str, float]) -> dict[str, float]:
        """The next time of each schedule that is still followed."""
        stops = dict(ticks)
        if timers := [when for run_id, when in deadlines.items() if run_id in self.runs]:
            stops[_TIMERS] = min(timers)
        return {
            name: when
            for name, when in stops.items()
            if not self._is_bounded or self._stops[name] < STOPS_PER_SCHEDULE
        }

    def note_stop(
        self,
        names: Iterable[str],
        moved: Iterable[StoredRun],
        scheduled: Collection[str],
        *,
        is_aside: bool,
    ) -> None:
        """`is_aside` if only schedules had something to do there."""
        self._stops.update(names)
        self.runs.update(scheduled)
        new = {r.id: r.parent for r in moved if r.id not in self.runs and r.id not in self._others}
        for run_id in new:
            origin: str | None = run_id
            for _ in new:  # not `while`: ids that are used again can form a ring
                if origin is None or origin not in new:
                    break
                origin = new[origin]
            is_own = origin in self.runs or (is_aside and origin not in self._others)
            (self.runs if is_own else self._others).add(run_id)

    def renew(self) -> None:
        self._stops.clear()
