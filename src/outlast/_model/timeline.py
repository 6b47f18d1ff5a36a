"""A journal as people read it: as a list of steps, or as a story in time."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from outlast._model.codec import UNTYPED
from outlast._model.fingerprint import summarise
from outlast._model.journal import INERT, STEPS, Command, Entry, Event, Marker
from outlast._model.limits import printable
from outlast._model.references import key_in
from outlast._model.runs import ErrorInfo, error_info, format_time, to_datetime
from outlast._model.status import Status

StepStatus: TypeAlias = Literal["started", "retrying", "completed", "failed", "cancelled"]

STATUS_AFTER: dict[str, StepStatus] = {
    "result": "completed",
    "failure": "failed",
    "retry": "retrying",
    "cancelled": "cancelled",
}
_NOUNS = {"start_child": "child", "send": "signal", "event_wait": "wait"}
_SHOWN_CHARS = 120


@dataclass(frozen=True, kw_only=True)
class StepRecord:
    """What the journal says about one step."""

    number: int
    name: str
    remote: bool
    undoes: int | None = None  # the number of the step whose undo it is
    status: StepStatus = "started"
    attempts: int = 0  # that have a recorded outcome
    started_at: datetime
    ended_at: datetime | None = None
    error: ErrorInfo | None = None  # of the latest attempt
    _args: dict[str, Any] | None = field(default=None, repr=False)
    _output: str | None = field(default=None, repr=False)

    @property
    def arguments(self) -> str:
        """A short sketch, such as `order.total=10`."""
        return summarise(self._args) if self._args else ""

    @property
    def output(self) -> Any:
        """The result as plain data: a model comes as a dict."""
        return None if self._output is None else UNTYPED.decode(self._output)


def step_begun(command: Command, at: float) -> StepRecord:
    return StepRecord(
        number=command.n,
        name=command.name or "",
        remote=command.kind == "remote_step",
        undoes=command.undoes,
        started_at=to_datetime(at),
        _args=command.args,
    )


def step_after(step: StepRecord, outcome: Event) -> StepRecord:
    return replace(
        step,
        status=STATUS_AFTER[outcome.kind],
        attempts=outcome.attempt or step.attempts,
        ended_at=None if outcome.kind == "retry" else to_datetime(outcome.at),
        error=None if outcome.data is None else error_info(outcome.data),
        _output=outcome.value,
    )


def steps_of(journal: Sequence[Entry], mail: Sequence[Event], *, ended: bool) -> list[StepRecord]:
    """Outcomes that wait in the mail count too: they are durable, and the step will not rerun."""
    steps: dict[int, StepRecord] = {}
    now = 0.0
    for entry in (*journal, *(() if ended else _current(journal, mail))):
        if isinstance(entry, Event):
            now = entry.at
            step = steps.get(entry.n) if entry.kind in STATUS_AFTER else None
            if step is not None and step.ended_at is None:
                steps[entry.n] = step_after(step, entry)
        elif isinstance(entry, Command) and entry.kind in STEPS:
            steps[entry.n] = step_begun(entry, now)
    return list(steps.values())


def _current(journal: Sequence[Entry], mail: Sequence[Event]) -> list[Event]:
    """The mail without nudges, and without answers to another generation."""
    beginnings = (e for e in journal if isinstance(e, Event) and e.kind in ("started", "resumed"))
    nonces = [(event.data or {})["nonce"] for event in beginnings][-1:]
    return [
        event
        for event in mail
        if event.kind == "signal" or (event.kind != "nudge" and event.name in (None, *nonces))
    ]


@dataclass(frozen=True)
class TimelineItem:
    """One thing that happened to a run, in words."""

    at: datetime
    kind: str
    text: str
    error: ErrorInfo | None = field(default=None, repr=False)  # of an attempt that failed

    def __str__(self) -> str:
        return f"{self.at:%Y-%m-%d %H:%M:%S}.{self.at.microsecond // 1000:03}  {self.text}"


class Moment(NamedTuple):
    """An entry that is worth telling of."""

    entry: Entry
    at: float
    cause: Event | None  # the event of its turn
    is_unread: bool
    turn: int


def moments_of(journal: Sequence[Entry], mail: Sequence[Event]) -> Iterator[Moment]:
    cause, turn = None, -1
    for position, entry in enumerate((*journal, *_current(journal, mail))):
        turn += isinstance(entry, Event) and entry.kind not in INERT
        if entry.kind not in ("carried", "kept", "failed", "doubt"):
            cause = entry if isinstance(entry, Event) else cause
            yield Moment(entry, cause.at if cause else 0.0, cause, position >= len(journal), turn)


def item_of(
    moment: Moment, commands: Mapping[int, Command], result: str | None, status: Status
) -> TimelineItem:
    entry, cause, error = moment.entry, moment.cause, None
    if isinstance(entry, Event):
        text = _event_text(entry, commands.get(entry.n))
        if entry.kind in ("failure", "retry"):
            error = error_info(entry.data or {})
    elif isinstance(entry, Marker):
        of_event = cause is not None and (cause.kind, moment.turn) == ("event", entry.n)
        text = _marker_text(entry, of_event=of_event)
    else:
        text = _end_text(result, status) if entry.kind == "end" else _command_text(entry)
    unread = " (not read by the run)" if moment.is_unread else ""
    return TimelineItem(to_datetime(moment.at), entry.kind, text + unread, error)


def commands_in(journal: Sequence[Entry]) -> dict[int, Command]:
    return {entry.n: entry for entry in journal if isinstance(entry, Command)}


def timeline_of(
    journal: Sequence[Entry], mail: Sequence[Event], result: str | None, status: Status
) -> list[TimelineItem]:
    commands = commands_in(journal)
    return [item_of(moment, commands, result, status) for moment in moments_of(journal, mail)]


def entry_text(entry: Event | Command, commands: Mapping[int, Command]) -> str:
    if isinstance(entry, Command):
        return _command_text(entry)
    return _event_text(entry, commands.get(entry.n))


def _label(command: Command | None) -> str:
    if command is None:
        return "an unknown command"
    kind = "undo" if command.undoes else _NOUNS.get(command.kind, command.kind.replace("_", " "))
    return f"{kind} {command.n} {command.name or ''}".rstrip()


def _until(seconds: float | None) -> str:
    return "" if seconds is None else f" until {format_time(to_datetime(seconds))}"


def _short(text: object) -> str:
    line = printable(str(text)[: _SHOWN_CHARS + 1].replace("\n", " "))
    return line if len(line) <= _SHOWN_CHARS else line[: _SHOWN_CHARS - 3] + "..."


def _value_text(stored: str | None) -> str:
    return _short(stored) if key_in(stored) is None else "a large value"


def _command_text(command: Command) -> str:
    if command.kind == "timer":
        return f"timer {command.n} set{_until(command.until)}"
    if command.kind == "wait":
        return f'wait {command.n} for the signal "{command.name}"{_until(command.until)}'
    arguments = summarise(command.args) if command.args else ""
    if command.kind == "event_wait":
        matching = f" with {arguments}" if arguments else ""
        return f'wait {command.n} for the event "{command.name}"{matching}{_until(command.until)}'
    run = f' as run "{command.key}"' if command.kind in ("child", "start_child") else ""
    return f"{_label(command)}({arguments}){run}"


def _marker_text(marker: Marker, *, of_event: bool) -> str:
    if marker.kind == "patched":
        return f'took the patch "{marker.name}"'
    if marker.kind == "large":
        return "made a payload that needs a blob store"
    return (
        f'rejected the {"event" if of_event else "signal"} "{marker.name}": {_short(marker.reason)}'
    )


def _event_text(event: Event, command: Command | None) -> str:
    match event.kind:
        case "started":
            return "started"
        case "signal":
            return f'signal "{event.name}" came with {_value_text(event.value)}'
        case "continued":
            return f"continued as new with {_value_text(event.value)}"
        case "resumed":
            source = (event.data or {}).get("fork_of")
            return "retried from here" if source is None else f'forked from run "{source}" here'
        case "cancel":
            return "timed out" if event.name == "timeout" else "was asked to cancel"
        case "accepted":
            return f"{_label(command)} is under way"
        case "event":
            return f'event "{command and command.name}" came with {_value_text(event.value)}'
        case "due":
            return f"{_label(command)} {'timed out' if command and command.name else 'fired'}"
        case "result":
            return f"{_label(command)} returned {_value_text(event.value)}"
        case "cancelled":
            return f"{_label(command)} was cancelled"
    error = _short(error_info(event.data or {}))
    if command is not None and command.kind not in STEPS:
        return f"{_label(command)} failed: {error}"
    if event.kind == "retry":
        return f"{_label(command)} failed on attempt {event.attempt}, to be retried: {error}"
    return f"{_label(command)} failed on attempt {event.attempt}: {error}"


def _end_text(result: str | None, status: Status) -> str:
    if status is Status.COMPLETED:
        return f"completed with {_value_text(result)}"
    if status is Status.CANCELLED:
        return "cancelled"
    try:
        return f"{status}: {_short(error_info(json.loads(result or '')))}"
    except (ValueError, TypeError, LookupError):
        return "the body ended"
