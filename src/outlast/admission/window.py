"""An exact sliding window: under a rate of N, a grant waits for the Nth before it to grow old.

Grants are numbered, so that one read finds that grant, whatever N is.
"""

from outlast._model.flow import Limit
from outlast.admission.books import GRANTS, Books, sortable, to_microseconds

_FEWEST_FORGOTTEN, _MOST_FORGOTTEN = 64, 512  # at a time


class Window:
    """Times are in microseconds."""

    def __init__(self, books: Books, limit: Limit, now: int) -> None:
        self._books = books
        self._tally = books.tally
        self._count, seconds = limit.window or (0, 0.0)
        self._span = to_microseconds(seconds)
        # A worker whose clock lags must not date a grant before the opening of its slot.
        self._now = max(now, books.tally.clock)

    def is_open(self, set_aside: int) -> bool:
        opens_at = self.opens_at(set_aside)
        return opens_at is not None and opens_at <= self._now

    def opens_at(self, set_aside: int) -> int | None:
        """When there is a slot beyond those set aside. None if that depends on their takers."""
        if not self._count:
            return 0
        if set_aside >= self._count:
            return None
        tally = self._tally
        number = tally.grants + set_aside - self._count
        if number < tally.first_kept:
            return 0
        if number == tally.awaited:
            return tally.awaited_made_at + self._span
        made_at = int(self._books.get(GRANTS + sortable(number)) or 0)
        if made_at + self._span > self._now:
            tally.awaited, tally.awaited_made_at = number, made_at  # spares reviews this read
        return made_at + self._span

    def set_aside(self) -> None:
        if self._count:
            self._tally.clock = self._now

    def grant(self) -> None:
        if self._count:
            self._books.put(GRANTS + sortable(self._tally.grants), self._now)
            self._tally.grants += 1
            self._tally.clock = self._now

    def forget_old_grants(self) -> None:
        """It reads nothing: a mark, moved once a window, tells which have expired."""
        tally, horizon = self._tally, self._now - self._span
        expired = tally.expired
        if tally.marked_at <= horizon:
            expired = tally.grants if tally.clock <= horizon else tally.mark
        count = min(expired - tally.first_kept, _MOST_FORGOTTEN)
        if count >= _FEWEST_FORGOTTEN:
            numbers = range(tally.first_kept, tally.first_kept + count)
            self._books.remove(*(GRANTS + sortable(number) for number in numbers))
            tally.first_kept += count
        if tally.marked_at <= horizon and self._books.tally_changed:  # not worth a write of its own
            tally.expired, tally.mark, tally.marked_at = expired, tally.grants, tally.clock
