"""`Limit`: how many at once, and how many in a span of time."""

import re
from dataclasses import dataclass
from functools import cached_property

from outlast._model.durations import to_seconds
from outlast._model.errors import InvalidDurationError, InvalidOptionError
from outlast._model.limits import check_count

_COUNT = r"[0-9]+|[0-9]{1,3}(?:[_,][0-9]{3})+"  # not "1,5", which may mean one and a half
_RATE = re.compile(rf"\s*({_COUNT})\s*(?:/|\bper\b)\s*(.+?)\s*", re.IGNORECASE)
_MAX_RATE_CHARS = 100
_MAX_PER_WINDOW = 1_000_000_000
_SHORTEST_SPAN_S = 0.000_001
_EXAMPLES = 'Give a count and a span of time, such as "100/s", "5/minute" or "20/15m".'


@dataclass(frozen=True, kw_only=True)
class Limit:
    """At most `concurrency` attempts at once, and at most `rate` begun in any such span of time."""

    concurrency: int | None = None
    rate: str | None = None

    def __post_init__(self) -> None:
        if self.concurrency is not None:
            check_count(self.concurrency, "Limit's concurrency")
        if self.window is None and self.concurrency is None:
            raise InvalidOptionError("The Limit limits nothing. Give concurrency=, rate= or both.")

    @cached_property
    def window(self) -> tuple[int, float] | None:
        """The rate as a count and a number of seconds."""
        rate = self.rate
        if rate is None:
            return None
        found = _RATE.fullmatch(rate) if type(rate) is str and len(rate) < _MAX_RATE_CHARS else None
        if found is None:
            raise InvalidOptionError(f"Invalid rate {rate!r:.60}. {_EXAMPLES}")
        count, span = int(re.sub("[_,]", "", found[1])), found[2]
        try:
            seconds = to_seconds(f"1{span}" if span[0].isalpha() else span)
        except InvalidDurationError:
            raise InvalidOptionError(
                f"Invalid rate {rate!r}: {span!r} is not a span of time in units from "
                f"microseconds to weeks. {_EXAMPLES}"
            ) from None
        if seconds < _SHORTEST_SPAN_S:
            raise InvalidOptionError(
                f"Invalid rate {rate!r}: its span is shorter than a microsecond. {_EXAMPLES}"
            )
        check_count(count, f"The count in the rate {rate!r}", _MAX_PER_WINDOW)
        return count, seconds
