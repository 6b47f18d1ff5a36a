"""The entries of a run's journal, and their form as lines of JSON.

A turn is one event, followed by the commands and markers that the body issued in answer.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from outlast._model.compact_json import to_json as to_json
from outlast._model.errors import HistoryError

EventKind: TypeAlias = Literal[
    "started",
    "result",
    "failure",
    "retry",
    "cancelled",  # a step that the body gave up has stopped
    "accepted",  # a child exists
    "due",
    "signal",
    "event",
    "cancel",  # the run is asked to stop; by its own deadline if the name is "timeout"
    "doubt",  # these steps may have begun out of sight, and now wait for a place under a limit
    "resumed",  # after a retry or a fork
    "nudge",  # only ever mail
    "continued",  # these three are described in `carrying`
    "carried",
    "kept",
]
CommandKind: TypeAlias = Literal[
    "step",
    "transaction",
    "remote_step",
    "child",
    "start_child",
    "send",
    "publish",
    "timer",
    "wait",
    "event_wait",
    "end",
]
# The number of "failed" is that of the turn in which the failure began, and the number of
# "rejected" that of the turn in which the payload came. With "large", the turn was allowed a
# payload that only a blob store takes.
MarkerKind: TypeAlias = Literal["patched", "rejected", "failed", "large"]

STEPS = frozenset({"step", "transaction", "remote_step"})
ANSWERED = STEPS | {"child", "start_child", "send", "publish"}  # by a result or a failure
INERT = frozenset({"continued", "carried", "kept"})  # no code runs for these


@dataclass(slots=True)
class Event:
    """Something that came back to the body."""

    kind: EventKind
    at: float
    n: int = 0  # the command that it answers; for a signal, its number in the run's mail
    name: str | None = None  # in mail that answers a command, the nonce of its generation
    attempt: int | None = None
    until: float | None = None  # when a retry's pause or the next silence ends, or the run's time
    data: dict[str, Any] | None = None  # a failure record, or the run's seeds and versions
    value: str | None = None  # encoded


@dataclass(slots=True)
class Command:
    """Something that the body asked for."""

    kind: CommandKind
    n: int
    name: str | None = None
    args: dict[str, Any] | None = None  # a fingerprint
    until: float | None = None
    key: str | None = None  # a child's id, or a key taken over from an earlier generation
    undoes: int | None = None
    handling: bool | None = None  # true if the body was dealing with an exception


@dataclass(slots=True)
class Marker:
    """A decision that replay must make the same way."""

    kind: MarkerKind
    name: str
    n: int = 0
    reason: str | None = None


Entry: TypeAlias = Event | Command | Marker
Issued: TypeAlias = Command | Marker

LATEST_TIME = 253_370_764_800.0  # the year 9999, so that every time is a valid datetime

_CLASSES: dict[str, type[Entry]] = {
    **dict.fromkeys(get_args(EventKind), Event),
    **dict.fromkeys(get_args(CommandKind), Command),
    **dict.fromkeys(get_args(MarkerKind), Marker),
}
_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("kind", "name", "reason", "value", "key"), (str,)),
    "handling": (bool,),
    **dict.fromkeys(("n", "attempt", "undoes"), (int,)),
    **dict.fromkeys(("at", "until"), (int, float)),
    **dict.fromkeys(("data", "args"), (dict,)),
}
_REQUIRED: dict[str, tuple[str, ...]] = {
    "started": ("data",),
    "result": ("n", "attempt", "value"),
    "failure": ("n", "attempt", "data"),
    "retry": ("n", "attempt", "data", "until"),
    "signal": ("name", "value"),
    "timer": ("until",),
    "event": ("n", "value"),
    "resumed": ("name", "data"),
    "doubt": ("data",),
    "continued": ("value",),
    **dict.fromkeys(("carried", "kept"), ("data",)),
    **dict.fromkeys((*ANSWERED, "wait", "event_wait"), ("name",)),
    **dict.fromkeys(("child", "start_child"), ("name", "key")),
}
_REQUIRED_DATA: dict[str, dict[str, type]] = {
    "started": {"seed": str, "nonce": str, "python": str, "semantics": int},
    "resumed": {"nonce": str, "keys": dict},
    "doubt": {"steps": list},
    **{kind: {"type": str, "message": str} for kind in ("failure", "retry")},
}

# A tab is white space to JSON and never occurs in compact JSON, so a line stays valid while its
# value can be cut out without being parsed.
VALUE_MARK = ',\t"value":'
_ENTRIES_PER_PAGE = 100


def step_key(nonce: str, n: int) -> str:
    """What a command's idempotency key derives from, unless it has taken one over."""
    return f"{nonce}:{n}"


def fields_of(entry: Entry) -> dict[str, Any]:
    """The fields that are set, with the value still encoded."""
    return {
        name: value
        for name in entry.__slots__
        if (value := getattr(entry, name)) is not None and (value or name != "n")
    }


def entry_from(fields: dict[str, Any]) -> Entry:
    """The inverse of `fields_of`, for fields that may be damaged."""
    kind = fields.get("kind")
    if not isinstance(kind, str) or kind not in _CLASSES:
        raise HistoryError(f"an entry has the unknown kind {kind!r:.60}")
    for name, value in fields.items():
        if type(value) not in _TYPES.get(name, ()) or (
            name in ("at", "until") and not 0 <= value <= LATEST_TIME
        ):
            raise HistoryError(f'a "{kind}" entry has an unknown or malformed field {name!r:.60}')
    missing = [name for name in _REQUIRED.get(kind, ()) if name not in fields]
    if not missing and kind in _REQUIRED_DATA:
        wanted = _REQUIRED_DATA[kind].items()
        missing = [name for name, type_ in wanted if type(fields["data"].get(name)) is not type_]
    if missing:
        raise HistoryError(f'a "{kind}" entry lacks its "{missing[0]}"')
    try:
        return _CLASSES[kind](**fields)
    except TypeError:
        raise HistoryError(f'a "{kind}" entry has the wrong fields: {", ".join(fields)}') from None


def to_line(entry: Entry) -> str:
    """The usual entries are spelt out, which is four times quicker and gives the same text."""
    if type(entry) is Event:
        is_usual = entry.name is None and entry.until is None and entry.data is None
        if is_usual and entry.n and entry.attempt and entry.value and 0 <= entry.at <= LATEST_TIME:
            return (
                f'{{"kind":"{entry.kind}","at":{entry.at!r},"n":{entry.n},'
                f'"attempt":{entry.attempt}{VALUE_MARK}{entry.value}}}'
            )
    elif type(entry) is Command and entry.n and entry.until is None and entry.undoes is None:
        line = f'{{"kind":"{entry.kind}","n":{entry.n}'
        if entry.name is not None:
            line += f',"name":{to_json(entry.name)}'
        if entry.args is not None:
            line += f',"args":{to_json(entry.args)}'
        if entry.key is not None:
            line += f',"key":{to_json(entry.key)}'
        if entry.handling is None:
            return line + "}"
    fields = fields_of(entry)
    value = fields.pop("value", None)
    head = to_json(fields)
    return head if value is None else f"{head[:-1]}{VALUE_MARK}{value}}}"


def from_line(line: str) -> Entry:
    head, mark, value = line.partition(VALUE_MARK)
    try:
        fields = json.loads(head + "}" if mark else head)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise HistoryError(f"an entry is not a JSON object: {line!r:.80}")
    if mark:
        fields["value"] = value[:-1]
    return entry_from(fields)


def to_page(lines: Iterable[str]) -> str:
    """The entries of one write, as the store keeps them."""
    return "\n".join(lines)


def to_pages(entries: Sequence[Entry]) -> list[str]:
    """A whole journal."""
    starts = range(0, len(entries), _ENTRIES_PER_PAGE)
    return [to_page(map(to_line, entries[i : i + _ENTRIES_PER_PAGE])) for i in starts]


def from_pages(pages: Iterable[str]) -> Iterator[Entry]:
    for page in pages:
        yield from map(from_line, page.split("\n"))


def turns_of(entries: Iterable[Entry]) -> Iterator[tuple[Event, Sequence[Issued]]]:
    event: Event | None = None
    issued: list[Issued] = []
    started = False
    for entry in entries:
        if started == (entry.kind == "started") and (started or entry.kind not in INERT):
            raise HistoryError('a journal has one "started" entry, at its beginning')
        started |= entry.kind == "started"
        if not isinstance(entry, Event):
            issued.append(entry)
            continue
        if event is not None:
            yield event, issued
        event, issued = entry, []
    if event is not None:
        yield event, issued
