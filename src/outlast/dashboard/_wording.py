"""Times, values and outcomes in words. What the command line can say already comes from there."""

import json
import re
from dataclasses import dataclass
from datetime import datetime, timedelta

from outlast import RunSummary, SerializationError, Span, StoredValue
from outlast._model.codec import UNTYPED
from outlast._model.durations import format_seconds
from outlast._model.runs import format_time
from outlast._showing.runs import detail_of, workflow_of
from outlast._showing.text import clip, count
from outlast._showing.tracebacks import brief_failure
from outlast._showing.values import plain

_MOST_CHARS_LAID_OUT = 20_000
_UNITS = (("d", 86_400), ("h", 3_600), ("m", 60), ("s", 1))


def duration(length: timedelta) -> str:
    """No finer than a reader cares for."""
    seconds = max(length.total_seconds(), 0)
    grain = 3_600 if seconds >= 86_400 else 60 if seconds >= 3_600 else 1 if seconds >= 10 else 0
    return format_seconds(seconds // grain * grain if grain else round(seconds, 3))


def relative(when: datetime, now: datetime) -> str:
    seconds = abs((when - now).total_seconds())
    for unit, size in _UNITS:
        if seconds >= size * (2 if unit in "dh" else 1):  # or 47 hours would be a day
            amount = f"{int(seconds // size):,}{unit}"
            return f"in {amount}" if when > now else f"{amount} ago"
    return "just now"


def is_turn(run: RunSummary) -> bool:
    return run.workflow.endswith(".turn") and run.id.startswith("agent:")


def awaits_approval(run: RunSummary) -> bool:
    """A turn waits for no other signal."""
    return is_turn(run) and any(wait.kind == "signal" for wait in run.waiting_for)


def detail(run: RunSummary) -> str:
    if awaits_approval(run):
        return "waits for approval" + ("" if run.served else "; no worker")
    return detail_of(run)


def outcome_of(span: Span) -> str:
    """Its latest item, without the label that its first one has too."""
    if len(span.items) == 1:
        return ""
    label = rf"^[a-z ]+ {span.number} (?:{re.escape(span.name or '')} )?"
    return re.sub(label, "", span.items[-1].text)


@dataclass(frozen=True)
class Excerpt:
    text: str
    whole_chars: int | None = None  # if some are left out


def excerpt_of(value: StoredValue, most_chars: int) -> Excerpt:
    """As plain, indented JSON. One that is long or does not decode is shown as it was stored."""
    text = stored = value.json or ""
    if len(stored) <= _MOST_CHARS_LAID_OUT:
        try:
            text = json.dumps(plain(UNTYPED.decode(stored)), ensure_ascii=False, indent=2)
        except (SerializationError, RecursionError):
            text = stored
    return Excerpt(clip(text, most_chars), len(stored) if len(text) > most_chars else None)


FILTERS = {
    "brief_failure": brief_failure,
    "clip": clip,
    "counted": count,
    "detail": detail,
    "duration": duration,
    "excerpt": excerpt_of,
    "number": "{:,}".format,
    "outcome": outcome_of,
    "relative": relative,
    "utc": format_time,
    "workflow": workflow_of,
}
