"""`Cron` and `Every`: when a schedule ticks. Ticks are whole Unix milliseconds."""

import difflib
import math
import zoneinfo
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from functools import cached_property
from itertools import islice, takewhile
from typing import Literal, TypeAlias, get_args

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count

Overlap: TypeAlias = Literal["skip", "queue", "allow"]
Missed: TypeAlias = Literal["latest", "skip", "all"]

MAX_BACKLOG = 100  # of missed ticks that are made up for, and of runs in a schedule's queue

_ON_TIME_MS = 60_000
_SHORTEST_INTERVAL_MS = 100
_MAX_LINE_CHARS = 500
_MAX_PREVIEWED = 10_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LAST_TICK_MS = (datetime(9900, 1, 1, tzinfo=UTC) - _EPOCH) // _MILLISECOND
_ANY_MIDNIGHT = datetime(2030, 1, 1)
_FIVE_FIELDS = 'Give minute, hour, day of month, month and day of week, as in "0 9 * * MON-FRI".'
_NICKNAMES = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
}


def to_ms(seconds: float) -> int:
    return round(seconds * 1_000_000) // 1000


def utc_time(tick_ms: int) -> datetime:
    return _EPOCH + tick_ms * _MILLISECOND


class Schedule(ABC):
    overlap: Overlap
    missed: Missed

    def upcoming(self, count: int = 5, *, after: datetime | None = None) -> list[datetime]:
        """The next times, from now or `after` an aware datetime, as a workflow would get them."""
        check_count(count, "count", _MAX_PREVIEWED)
        after = datetime.now(UTC) if after is None else after
        if not isinstance(after, datetime) or after.utcoffset() is None:
            raise InvalidOptionError(f"after is {after!r:.80}. Give a datetime with a time zone.")
        ticks = self._ticks((after - _EPOCH) // _MILLISECOND)
        return [self._time_of(tick) for tick in islice(ticks, count)]

    @property
    @abstractmethod
    def _rule(self) -> str:
        """Equal for schedules that tick alike."""

    @abstractmethod
    def _next(self, after_ms: int) -> int: ...

    def _time_of(self, tick_ms: int) -> datetime:
        return utc_time(tick_ms)

    def _ticks(self, after_ms: int) -> Iterator[int]:
        while after_ms < _LAST_TICK_MS:
            yield (after_ms := self._next(after_ms))

    def _owed(self, after_ms: int, now_ms: int) -> list[int]:
        """The ticks in that span that get a run under the rule for missed ones."""
        most = MAX_BACKLOG if self.missed == "all" else 1
        if self.missed == "skip":
            after_ms = max(after_ms, now_ms - _ON_TIME_MS - 1)

        def first(count: int, start_ms: int) -> list[int]:
            return list(takewhile(lambda t: t <= now_ms, islice(self._ticks(start_ms), count)))

        # By halving, so that a year's outage is not walked through minute by minute.
        too_late_ms = now_ms
        while len(ticks := first(most + 1, after_ms)) > most:
            middle_ms = (after_ms + too_late_ms) // 2
            if len(first(most, middle_ms)) == most:
                after_ms = middle_ms
            else:
                too_late_ms = middle_ms
        return ticks

    def _check_options(self) -> None:
        for name, choices in (("overlap", get_args(Overlap)), ("missed", get_args(Missed))):
            if (given := getattr(self, name)) not in choices:
                listed = ", ".join(f'"{choice}"' for choice in choices)
                raise InvalidOptionError(f"{name} is {given!r:.60}. Give one of {listed}.")


@dataclass(frozen=True)
class Every(Schedule):
    """Ticks at each multiple of `interval` since 1970 in UTC, so `Every("1h")` is on the hour."""

    interval: Duration
    _: KW_ONLY
    overlap: Overlap = "skip"
    missed: Missed = "latest"

    def __post_init__(self) -> None:
        self._check_options()
        if self._interval_ms < _SHORTEST_INTERVAL_MS:
            raise InvalidOptionError(
                f"The interval {self.interval!r} is too short to be kept. Give 100ms or more."
            )

    @cached_property
    def _interval_ms(self) -> int:
        return round(to_seconds(self.interval, "interval") * 1000)

    @property
    def _rule(self) -> str:
        return f"every {self._interval_ms}ms"

    def _next(self, after_ms: int) -> int:
        return (after_ms // self._interval_ms + 1) * self._interval_ms


@dataclass(frozen=True)
class Cron(Schedule):
    """Ticks when the clocks in `tz` match a five-field cron line.

    A time that the clocks skip ticks as they jump, and one that comes twice ticks the first time.
    A line for every hour of the day just keeps its pace.
    """

    line: str
    _: KW_ONLY
    tz: str | zoneinfo.ZoneInfo = "UTC"
    overlap: Overlap = "skip"
    missed: Missed = "latest"

    def __post_init__(self) -> None:
        self._check_options()
        self._zone  # noqa: B018
        if (cause := self._flaw()) is not None:
            raise InvalidOptionError(f"Invalid cron line {self.line!r:.80}: {cause}")

    def _flaw(self) -> str | None:
        if not isinstance(self.line, str) or len(self.line) > _MAX_LINE_CHARS:
            return f"it is not a short text. {_FIVE_FIELDS}"
        if self._fields.startswith("@"):
            return f"the only nicknames are {', '.join(_NICKNAMES).lower()}."
        fields = self._fields.split()
        if len(fields) != 5:
            seconds = ' For seconds, use Every("30s").' * (len(fields) == 6)
            return f"it needs 5 fields, and has {len(fields)}. {_FIVE_FIELDS}{seconds}"
        from cronsim import CronSimError

        try:
            next(_wall_times(" ".join([*fields[:3], "*", fields[4]]), _ANY_MIDNIGHT), None)
            next(_wall_times(f"0 0 * {fields[3]} *", _ANY_MIDNIGHT))
        except CronSimError as error:
            return f"{str(error).lower()}. {_FIVE_FIELDS}"
        try:
            next(_wall_times(self._fields, _ANY_MIDNIGHT))
        except (CronSimError, StopIteration):
            return "it never fires, since no date has that day, month and day of week."
        return None

    @cached_property
    def _fields(self) -> str:
        fields = " ".join(self.line.upper().split())
        return _NICKNAMES.get(fields, fields)

    @cached_property
    def _zone(self) -> tzinfo:
        return _zone_named(self.tz.key if isinstance(self.tz, zoneinfo.ZoneInfo) else self.tz)

    @cached_property
    def _is_hourly(self) -> bool:
        hours = _wall_times(f"0 {self._fields.split()[1]} * * *", _ANY_MIDNIGHT)
        return len({each.hour for each in islice(hours, 24)}) == 24

    @property
    def _rule(self) -> str:
        return f"{self._fields} {self._zone}"

    def _time_of(self, tick_ms: int) -> datetime:
        # With a plain offset: times in one named zone compare by their clocks, doubled or not.
        local = utc_time(tick_ms).astimezone(self._zone)
        return local.astimezone(timezone(local.utcoffset() or timedelta()))

    def _next(self, after_ms: int) -> int:
        after = utc_time(after_ms)
        folds = (0, 1) if self._is_hourly else (0,)
        return (min(self._next_in(fold, after) for fold in folds) - _EPOCH) // _MILLISECOND

    def _next_in(self, fold: int, after: datetime) -> datetime:
        """The next tick, if each doubled time meant its first coming (0) or its second (1)."""
        zone = self._zone
        local = after.astimezone(zone)
        offset = (local.replace(fold=fold) if self._is_hourly else local).utcoffset() or timedelta()
        for wall in _wall_times(self._fields, (after + offset).replace(tzinfo=None)):
            moment = wall.replace(tzinfo=zone, fold=fold).astimezone(UTC)
            if moment.astimezone(zone).replace(tzinfo=None) != wall:
                if self._is_hourly:
                    continue
                moment = _jump_over(wall, zone)
            if moment > after:
                return moment
        return utc_time(_LAST_TICK_MS)


def _wall_times(fields: str, after: datetime) -> Iterator[datetime]:
    """With no zone: the library's own rule for one skips a day of "*/15 2 * * *" in spring."""
    from cronsim import CronSim

    return CronSim(fields, after)


def _jump_over(missing: datetime, zone: tzinfo) -> datetime:
    """The moment at which the clocks skip that time."""
    before_s, after_s = (
        math.floor(missing.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (1, 0)
    )
    while after_s - before_s > 1:
        middle_s = (before_s + after_s) // 2
        if utc_time(middle_s * 1000).astimezone(zone).replace(tzinfo=None) > missing:
            after_s = middle_s
        else:
            before_s = middle_s
    return utc_time(after_s * 1000)


def _zone_named(name: object) -> tzinfo:
    if name == "UTC" or name is UTC:
        return UTC  # which needs no database of zones
    hint = 'Give a name such as "Europe/Paris".'
    if isinstance(name, str) and name != "localtime":  # on which workers may disagree
        try:
            return zoneinfo.ZoneInfo(name)
        except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
            known = sorted(zoneinfo.available_timezones())
        close = [each for each in known if each.lower().endswith(f"/{name.lower()}")]
        if not known:
            hint = "This system has no time zones. Get them with: pip install tzdata"
        elif close := close or difflib.get_close_matches(name[:80], known, 1, 0.8):
            hint = f'Did you mean "{close[0]}"?'
    raise InvalidOptionError(f"Unknown time zone {name!r:.80}. {hint}")
