"""Mail: an event addressed to a run, until its owner moves it into the journal."""

from dataclasses import dataclass

from outlast._model.errors import HistoryError
from outlast._model.journal import Event, from_line, to_line


@dataclass(slots=True)
class Letter:
    """Mail on its way to the store. For each run, one `id` counts once."""

    id: str
    body: str


@dataclass(slots=True)
class Mail:
    """Mail in the store, numbered from 1 in the order of its arrival."""

    number: int
    sent_at: float
    body: str


def signal_letter(signal_id: str, name: str, payload: str) -> Letter:
    return Letter(f"signal:{signal_id}", to_line(Event("signal", 0.0, name=name, value=payload)))


def outcome_letter(outcome: Event) -> Letter:
    """A step's outcome as mail. Copies of it share an id."""
    return Letter(f"{outcome.kind}:{outcome.n}:{outcome.attempt}", to_line(outcome))


def event_in(mail: Mail) -> Event:
    event = from_line(mail.body)
    if not isinstance(event, Event):
        raise HistoryError(f"mail {mail.number} holds no event")
    event.at = mail.sent_at
    if event.kind == "signal":
        event.n = mail.number
    return event
