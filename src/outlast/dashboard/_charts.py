"""The geometry of charts and of a timeline's bars, in percent, so that SVG can fill any width."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from outlast import Period, RunSummary, Span, Status
from outlast._model.runs import format_time

_BAR_SHARE = 0.72
_LEAST_HEIGHT = 2.0  # so that one failure among thousands shows
_LEAST_WIDTH = 1.0
_MOST_MARKS = 20


@dataclass(frozen=True)
class Window:
    period: str
    periods: int
    label_every_s: int
    time_format: str


WINDOWS = {
    "1h": Window("1m", 60, 900, "%H:%M"),
    "24h": Window("30m", 48, 6 * 3_600, "%H:%M"),
    "7d": Window("3h", 56, 2 * 86_400, "%b %d"),
}


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    status: Status
    title: str


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    top: int  # the count at full height
    total: int
    labels: list[tuple[float, str]]
    capped_width: float  # from the left


def chart_of(periods: Sequence[Period], statuses: Sequence[Status], window: Window) -> Chart:
    totals = [sum(period.counts[status] for status in statuses) for period in periods]
    top, slot, bars = _round_up(max(totals)), 100 / len(periods), []
    for n, period in enumerate(periods):
        y = 100.0
        for status in statuses:
            if count := period.counts[status]:
                height = max(100 * count / top, _LEAST_HEIGHT)
                x, y = (n + (1 - _BAR_SHARE) / 2) * slot, max(y - height, 0)
                title = f"{count:,} {status} from {format_time(period.start)}"
                bars.append(Bar(x, y, slot * _BAR_SHARE, height, status, title))
    labels = [
        (n * slot, f"{period.start:{window.time_format}}")
        for n, period in enumerate(periods)
        if period.start.timestamp() % window.label_every_s == 0 and 3 < n * slot < 96
    ]
    return Chart(bars, top, sum(totals), labels, slot * sum(period.capped for period in periods))


def _round_up(count: int) -> int:
    """To a round number whose half is whole."""
    size = 10 ** max(len(str(count)) - 2, 0)
    steps = (2, 4, 6, 8, 10, 12, 16, 20, 30, 40, 60, 80, 100)
    return int(next(n * size for n in steps if n * size >= count))


@dataclass(frozen=True)
class Row:
    span: Span
    is_open: bool
    end: datetime
    x: float
    width: float
    failures: list[float]  # where attempts failed


def rows_of(spans: Sequence[Span], run: RunSummary | None, now: datetime) -> list[Row]:
    """On one scale of time. `run` is None for a generation that is over."""
    if not spans:
        return []
    opens = [run is not None and _is_open(span, run) for span in spans]
    ends = [
        now if is_open else span.ended_at or span.items[-1].at
        for span, is_open in zip(spans, opens, strict=True)
    ]
    first = min(span.started_at for span in spans)
    whole_s = max((max(ends) - first).total_seconds(), 0.001)

    def place(when: datetime) -> float:
        return max((when - first).total_seconds(), 0) / whole_s * (100 - _LEAST_WIDTH)

    rows = []
    for span, is_open, end in zip(spans, opens, ends, strict=True):
        x, marks = place(span.started_at), [place(item.at) for item in span.items if item.error]
        width = max(place(end) - x, 0) + _LEAST_WIDTH
        rows.append(Row(span, is_open, end, x, width, marks[-_MOST_MARKS:]))
    return rows


def _is_open(span: Span, run: RunSummary) -> bool:
    """The journal does not record that the body gave a wait up, but the run's row tells."""
    if span.ended_at is not None or run.status.terminal:
        return False
    kind = {"timer": "timer", "wait": "signal", "event_wait": "event"}.get(span.kind)
    if kind is None:
        return span.kind != "start_child"
    return any((wait.kind, wait.name) == (kind, span.name) for wait in run.waiting_for)
