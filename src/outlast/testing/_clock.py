"""A clock that moves only when it is told to."""

from datetime import datetime

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.runs import format_time, to_datetime

END_OF_TIME = 253_370_764_800.0  # the year 9999, where the deadline of an endless sleep lies


class MutableClock:
    """Unix seconds, rounded to microseconds as deadlines are, so that ten times 0.1 make 1."""

    def __init__(self, start: float | datetime = 1000.0) -> None:
        self._now = _seconds_of(start)

    def now(self) -> float:
        """The time, in Unix seconds."""
        return self._now

    def set(self, when: float | datetime) -> None:
        """Go to a time in Unix seconds, or to an aware datetime."""
        self._now = _seconds_of(when)

    def advance(self, duration: Duration) -> None:
        """Go forward. Timers fire at the test engine's next call."""
        self.set(self.now() + to_seconds(duration))

    def __repr__(self) -> str:
        return f"<MutableClock at {self.now()} ({format_time(to_datetime(self.now()))})>"


def _seconds_of(when: object) -> float:
    seconds = when.timestamp() if isinstance(when, datetime) and when.tzinfo else when
    if isinstance(seconds, bool) or not isinstance(seconds, int | float):
        raise InvalidOptionError(
            f"A clock cannot be set to {when!r:.80}. Give Unix seconds, or a datetime with a time "
            "zone, such as datetime(2030, 1, 1, tzinfo=UTC)."
        )
    if not 0 <= seconds < END_OF_TIME:
        raise InvalidOptionError(
            f"A clock cannot be set to {when!r:.80}. Give a time from 1970 to the year 9998."
        )
    return round(float(seconds), 6)
