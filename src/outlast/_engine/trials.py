"""Finds the run that keeps killing its workers, without blaming its neighbours.

The store counts the first crashes against every run that a dead worker had. From there on a run is
a suspect. Suspects go on one at a time, each with its count raised beforehand, and any progress
clears it. The last trial has the worker to itself, so only a run that kills alone ends `dead`.
"""

import contextlib
import logging
from typing import TYPE_CHECKING

from outlast._engine.effects import Effects
from outlast._engine.facilities import Facilities
from outlast._engine.runtime import Alarm
from outlast._model.errors import OutlastError
from outlast._model.status import Status
from outlast._workflow.body import Body
from outlast.stores.contract import CRASHES_COUNTED, Advance, Verdict

if TYPE_CHECKING:
    from outlast._engine.driver import Driver

DEAD_AT = 5
# For how long a suspect that shows no progress keeps the others waiting, by its count.
_WINDOWS_S = {2: 2.0, 3: 10.0, 4: 600.0}

logger = logging.getLogger("outlast")


class Suspicion:
    """One claimed run's count of crashes, as its own writes change it."""

    def __init__(self, crashes: int) -> None:
        self.answers = 0  # that its body had when it was loaded
        self._crashes = crashes

    def weigh(self, write: Advance, status: Status, body: Body | None, effects: Effects) -> None:
        if not self._crashes:
            return
        # To wait for a place under a limit proves nothing: the step has yet to begin.
        has_to_run = effects.interrupted or (effects.gate is not None and effects.gate.is_waiting)
        is_in_line = status is Status.SUSPENDED and has_to_run
        has_stopped = status not in (Status.RUNNING, Status.PENDING) and not is_in_line
        if has_stopped or write.letters or (body is not None and body.answers > self.answers):
            write.crashes = 0
        elif write.release is not None:
            write.crashes = self._crashes  # a drain is no crash

    def clear(self) -> bool:
        """Whether there was any."""
        crashes, self._crashes = self._crashes, 0
        return crashes > 0


class Trials:
    def __init__(self, facilities: Facilities, drivers: dict[str, "Driver"]) -> None:
        self._facilities = facilities
        self._drivers = drivers
        self._waiting: dict[Driver, None] = {}
        self._current: Driver | None = None
        self._has_begun = False
        self._alarm: Alarm | None = None

    @property
    def wants_solitude(self) -> bool:
        return self._current is not None and self._current.run.crashes == DEAD_AT - 1

    def begin(self, driver: "Driver") -> None:
        """Now, or when its turn has come."""
        if driver.run.crashes >= DEAD_AT:
            driver.condemn()
        elif driver.run.crashes >= CRASHES_COUNTED:
            self._waiting[driver] = None
            self._go_on()
        elif self.wants_solitude:
            driver.drain()
        else:
            driver.begin()

    def cleared(self, driver: "Driver") -> None:
        """It has made progress, or has left this worker."""
        self._waiting.pop(driver, None)
        if driver is self._current:
            self._end_trial()
        self._go_on()

    def close(self) -> None:
        self._waiting.clear()
        self._end_trial()

    def _end_trial(self) -> None:
        self._current, self._has_begun = None, False
        if self._alarm is not None:
            self._alarm.cancel()

    def _go_on(self) -> None:
        if self._current is None and self._waiting:
            self._current = suspect = next(iter(self._waiting))
            del self._waiting[suspect]
            window_s = _WINDOWS_S[suspect.run.crashes]
            self._alarm = self._facilities.runtime.set_alarm(window_s, self._time_is_up)
            if self.wants_solitude:
                logger.warning(
                    'Run "%s" was running in %d crashes in a row. This worker will run nothing '
                    "else until it has made progress.",
                    suspect.run.id,
                    suspect.run.crashes,
                    extra={"run_id": suspect.run.id},
                )
                for other in self._others():
                    other.drain()
        if self._current is None or self._has_begun:
            return
        if not self.wants_solitude or len(self._drivers) <= len(self._waiting) + 1:
            self._has_begun = True
            self._facilities.spawn(self._charge(self._current))

    def _others(self) -> list["Driver"]:
        drivers = self._drivers.values()
        return [d for d in drivers if d is not self._current and d not in self._waiting]

    async def _charge(self, suspect: "Driver") -> None:
        is_written = await self._write_count(suspect, suspect.run.crashes + 1)
        self._facilities.loop.call_soon(suspect.begin if is_written else suspect.drain)

    async def _write_count(self, suspect: "Driver", crashes: int) -> bool:
        write = Advance(run_id=suspect.run.id, epoch=suspect.run.epoch, crashes=crashes)
        with contextlib.suppress(OutlastError):
            return await self._facilities.committer.write(write) is Verdict.APPLIED
        return False

    def _time_is_up(self) -> None:
        suspect, was_alone = self._current, self.wants_solitude
        if suspect is None:
            return
        if not self._has_begun:
            suspect.begin()  # the others would not stop, so this time does not count
        elif was_alone:
            self._facilities.spawn(self._write_count(suspect, suspect.run.crashes))
        self.cleared(suspect)
        self._facilities.committer.flush_soon()
