"""The database's clock, as known between one answer and the next."""

import time
from collections.abc import Callable

SERVER_TIME = "date_part('epoch', clock_timestamp())"


def time_or(parameter: str) -> str:
    """SQL for the time, where the parameter is `Clock.given()`."""
    return f"coalesce({parameter}::float8, {SERVER_TIME})"


class Clock:
    def __init__(self, override: Callable[[], float] | None) -> None:
        self._override = override
        self._offset_s = time.time() - time.monotonic()  # until the server has spoken
        self._is_set = False

    def now(self) -> float:
        return time.monotonic() + self._offset_s if self._override is None else self._override()

    def given(self) -> float | None:
        """The time to use in place of the server's, if any."""
        return None if self._override is None else self._override()

    def observe(self, server_time: float, asked_at: float) -> None:
        """Move no further than this reading demands, so that a slow answer disturbs nothing.

        That keeps `now` just behind the server: what is due here is due there.
        """
        least, most = server_time - time.monotonic(), server_time - asked_at
        if not (self._is_set and least <= self._offset_s <= most):
            self._offset_s, self._is_set = least, True
