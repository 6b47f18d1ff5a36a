"""Durations as people write them, to and from seconds."""

import re
from datetime import timedelta
from typing import TypeAlias

from outlast._model.errors import InvalidDurationError

Duration: TypeAlias = timedelta | float | int | str

_DAY_SECONDS = 86_400
_MAX_SECONDS = 365_250 * _DAY_SECONDS
_MAX_TEXT_CHARS = 200
_EXAMPLES = 'Give a timedelta, a number of seconds, or text such as "250ms", "1h30m" or "7 days".'

_UNIT_MICROSECONDS = {
    spelling: microseconds
    for spellings, microseconds in (
        ("us microsecond microseconds", 1),
        ("ms msec msecs millisecond milliseconds", 1_000),
        ("s sec secs second seconds", 1_000_000),
        ("m min mins minute minutes", 60_000_000),
        ("h hr hrs hour hours", 3_600_000_000),
        ("d day days", 86_400_000_000),
        ("w wk wks week weeks", 604_800_000_000),
    )
    for spelling in spellings.split()
}
_CALENDAR_UNITS = {"mo", "mos", "mon", "month", "months", "y", "yr", "yrs", "year", "years"}
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+")
_PART = re.compile(rf"({_NUMBER.pattern})\s*([a-z]+)(?:,?\s+)?")


def to_seconds(value: Duration, what: str = "duration") -> float:
    """The length of `value` in seconds. `what` names the option in an error."""
    seconds: float
    if isinstance(value, str):
        seconds = _parse(value, what)
    elif isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    else:
        raise _invalid(value, what, f"a {type(value).__name__} is not a duration")
    if seconds != seconds:
        raise _invalid(value, what, "it is not a number")
    if seconds < 0:
        raise _invalid(value, what, "it is negative")
    if seconds > _MAX_SECONDS:
        raise _invalid(value, what, "it is longer than 1,000 years")
    return abs(float(seconds))  # abs() for the sake of -0.0


def optional_seconds(value: Duration | None, what: str) -> float | None:
    return None if value is None else to_seconds(value, what)


def format_seconds(seconds: float) -> str:
    """Short text such as "1h30m", to the millisecond, which `to_seconds` reads back."""
    if seconds < 0:
        return "-" + format_seconds(-seconds)
    if not seconds < float("inf"):
        return str(seconds)
    milliseconds = round(seconds * 1000)
    if milliseconds == 0:
        microseconds = round(seconds * 1_000_000)
        return f"{microseconds}us" if microseconds else "0s"
    if milliseconds < 1000:
        return f"{milliseconds}ms"
    text = ""
    for unit in "dhm":
        count, milliseconds = divmod(milliseconds, _UNIT_MICROSECONDS[unit] // 1000)
        if count:
            text += f"{count}{unit}"
    return f"{text}{milliseconds / 1000:g}s" if milliseconds else text


def _parse(value: str, what: str) -> float:
    text = value.strip().lower()
    if not text:
        raise _invalid(value, what, "it is empty")
    if text.startswith("-"):
        raise _invalid(value, what, "it is negative")
    if len(text) > _MAX_TEXT_CHARS:
        raise _invalid(value, what, "it is too long to be one")
    if _NUMBER.fullmatch(text):
        return float(text)
    microseconds, position = 0.0, 0
    while position < len(text):
        part = _PART.match(text, position)
        if part is None:
            raise _invalid(value, what, "each part must be a number and a unit")
        number, unit = part.groups()
        if unit in _CALENDAR_UNITS:
            raise _invalid(value, what, "months and years vary in length, so count in days")
        if unit not in _UNIT_MICROSECONDS:
            raise _invalid(value, what, f'"{unit}" is not a unit')
        microseconds += float(number) * _UNIT_MICROSECONDS[unit]
        position = part.end()
    return microseconds / 1_000_000


def _invalid(value: object, what: str, cause: str) -> InvalidDurationError:
    # repr() raises for an int of thousands of digits.
    shown = "a huge number" if isinstance(value, int) and value.bit_length() > 256 else repr(value)
    if len(shown) > 80:
        shown = shown[:77] + "..."
    return InvalidDurationError(f"Invalid {what} {shown}: {cause}. {_EXAMPLES}")
