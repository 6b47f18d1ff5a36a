"""The entries by which one generation of a run hands things on to the next.

They stand in the journal, but no code runs for them. A "carried" entry holds an event that the
body is still to be fed. A "kept" entry describes a command of an earlier generation: one that is
issued again takes over its key, and its result if it had one. Every published event that is to come
again is kept so until a wait has been fed it, even one that is carried as well.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from outlast._model.errors import HistoryError
from outlast._model.journal import Command, CommandKind, Event, entry_from, fields_of


def carry(events: Iterable[Event], at: float) -> Iterator[Event]:
    """Signals get numbers below zero, so that none is taken for later mail."""
    for position, event in enumerate(events, 1):
        fields = fields_of(replace(event, n=-position) if event.kind == "signal" else event)
        yield Event("carried", at, value=fields.pop("value", None), data=fields)


def carried_event(entry: Event) -> Event:
    value = {} if entry.value is None else {"value": entry.value}
    event = entry_from({**(entry.data or {}), **value})
    if not isinstance(event, Event):
        raise HistoryError('a "carried" entry holds no event')
    return event


def keep(command: Command, key: str, value: str | None, at: float) -> Event:
    return Event("kept", at, value=value, data=fields_of(replace(command, key=key)))


def kept_command(entry: Event) -> Command:
    command = entry_from(entry.data or {})
    if not isinstance(command, Command) or command.key is None:
        raise HistoryError('a "kept" entry holds no command')
    return command


def kept_outcome(kind: CommandKind, n: int, value: str) -> Event:
    """The answer to a command that has taken over a kept result."""
    if kind == "event_wait":
        return Event("event", 0.0, n, value=value)
    return Event("result", 0.0, n, attempt=1, value=value)


def continuing(
    input_text: str, kept: Iterable[Event], unread: Iterable[Event], at: float
) -> list[Event]:
    """The journal that `continue_as_new` leaves."""
    return [Event("continued", at, value=input_text), *kept, *carry(unread, at)]
