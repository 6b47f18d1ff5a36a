"""An alarm for a moment on the store's clock."""

from collections.abc import Callable

from outlast._engine.facilities import Facilities
from outlast._engine.runtime import Alarm

_LONGEST_S = 10.0  # the loop counts elapsed time, and the store's clock can jump


class ClockAlarm:
    """It may ring early, so whoever hears it looks at the clock and sets it again."""

    def __init__(self, facilities: Facilities, on_ring: Callable[[], None]) -> None:
        self.when: float | None = None
        self._facilities = facilities
        self.on_ring = on_ring
        self._alarm: Alarm | None = None

    def set(self, when: float | None) -> None:
        if when == self.when:
            return
        if self._alarm is not None:
            self._alarm.cancel()
        self.when, self._alarm = when, None
        if when is not None:
            delay_s = min(when - self._facilities.now(), _LONGEST_S)
            self._alarm = self._facilities.runtime.set_alarm(delay_s, self._ring)

    def _ring(self) -> None:
        self.when = self._alarm = None
        self.on_ring()
