"""A journal as spans of time: each command together with all that answered it."""

from dataclasses import dataclass, field
from datetime import datetime

from outlast._model.history import RunHistory
from outlast._model.journal import ANSWERED, Command, Event, Marker
from outlast._model.references import key_in
from outlast._model.runs import StoredValue, to_datetime
from outlast._model.timeline import (
    STATUS_AFTER,
    Moment,
    StepStatus,
    TimelineItem,
    commands_in,
    item_of,
    moments_of,
)

_MOST_UNFINISHED = 10
_STATUS_AFTER: dict[str, StepStatus] = {**STATUS_AFTER, "due": "completed", "event": "completed"}


@dataclass(frozen=True, kw_only=True)
class Span:
    """A step, a timer, a wait or a child, with its answers; or a thing that happened by itself."""

    position: int  # in the timeline, from 0
    kind: str  # that of its first item
    number: int | None  # None, like `status`, for a thing that happened by itself
    name: str | None
    status: StepStatus | None  # a wait or a timer that the body gave up stays "started"
    started_at: datetime
    ended_at: datetime | None
    attempts: int  # that have a recorded outcome
    undoes: int | None  # the number of the step whose undo it is
    child: str | None  # the id of the run that it started
    items: tuple[TimelineItem, ...]
    value: StoredValue | None  # its result or its payload


@dataclass(frozen=True, kw_only=True)
class TimelinePage:
    """Some of a run's spans, in the order in which they began."""

    spans: tuple[Span, ...]
    total: int  # on all pages
    unfinished: tuple[Span, ...]  # of all pages: the first few steps and children with no outcome


@dataclass(slots=True)
class _Draft:
    """Its words are left until a page asks for them, since most spans are on other pages."""

    moments: list[Moment] = field(default_factory=list)
    status: StepStatus | None = None
    ended_at: float | None = None
    attempts: int = 0
    value: str | None = None


class Spans:
    def __init__(self, history: RunHistory) -> None:
        self._history = history
        self._commands = commands_in(history._journal)
        self._drafts: list[_Draft] = []
        self._by_number: dict[int, _Draft] = {}
        self._waits: dict[str | None, list[_Draft]] = {}  # by the signal's name
        rejected = (e for e in history._journal if isinstance(e, Marker) and e.kind == "rejected")
        self._rejected = {marker.n for marker in rejected}  # the turns of those payloads
        for moment in moments_of(history._journal, history._mail):
            self._take(moment)

    def page(self, start: int, limit: int) -> TimelinePage:
        """A negative `start` counts from the end."""
        positions = range(len(self._drafts))
        unfinished = [
            position
            for position, draft in enumerate(self._drafts)
            if draft.ended_at is None and draft.moments[0].entry.kind in ANSWERED - {"start_child"}
        ]
        return TimelinePage(
            spans=tuple(map(self._span, positions[start:][:limit])),
            total=len(positions),
            unfinished=tuple(map(self._span, unfinished[:_MOST_UNFINISHED])),
        )

    def stored_value(self, position: int) -> str | None:
        """It may be a reference to a blob."""
        return self._drafts[position].value

    def _take(self, moment: Moment) -> None:
        entry = moment.entry
        if isinstance(entry, Event) and entry.kind != "signal" and entry.n in self._by_number:
            self._answer(self._by_number[entry.n], entry, moment)
            return
        self._drafts.append(draft := _Draft([moment]))
        if isinstance(entry, Command) and entry.kind != "end":
            draft.status, self._by_number[entry.n] = "started", draft
            if entry.kind == "wait":
                self._waits.setdefault(entry.name, []).append(draft)
            return
        draft.ended_at = moment.at
        if isinstance(entry, Event):
            draft.value = entry.value
            is_taken = not moment.is_unread and moment.turn not in self._rejected
            if entry.kind == "signal" and is_taken:
                self._end_wait(entry)

    def _answer(self, draft: _Draft, event: Event, moment: Moment) -> None:
        draft.moments.append(moment)
        # A run that has ended never reads its mail, and an outcome counts once.
        if draft.ended_at is not None or (moment.is_unread and self._history.status.terminal):
            return
        if moment.turn in self._rejected:
            return
        if (status := _STATUS_AFTER.get(event.kind)) is not None:
            draft.status, draft.value = status, event.value
            draft.attempts = event.attempt or draft.attempts
            draft.ended_at = None if status == "retrying" else event.at

    def _end_wait(self, signal: Event) -> None:
        """The journal does not say which wait took it. Earlier ones were most likely given up."""
        waits = self._waits.get(signal.name, [])
        while waits:
            if (wait := waits.pop()).ended_at is None:
                wait.status, wait.ended_at = "completed", signal.at
                return

    def _span(self, position: int) -> Span:
        draft, history = self._drafts[position], self._history
        first = draft.moments[0].entry
        command = first if isinstance(first, Command) and draft.status is not None else None
        return Span(
            position=position,
            kind=first.kind,
            number=None if command is None else command.n,
            name=first.name if command is not None or first.kind == "signal" else None,
            status=draft.status,
            started_at=to_datetime(draft.moments[0].at),
            ended_at=None if draft.ended_at is None else to_datetime(draft.ended_at),
            attempts=draft.attempts,
            undoes=None if command is None else command.undoes,
            child=command.key if command and command.kind in ("child", "start_child") else None,
            items=tuple(
                item_of(moment, self._commands, history._result, history.status)
                for moment in draft.moments
            ),
            value=None if draft.value is None else stored_value(draft.value),
        )


def stored_value(stored: str, unread: Exception | None = None) -> StoredValue:
    return StoredValue(stored if key_in(stored) is None else None, str(unread) if unread else None)
