"""Mail: an event addressed to a run, until its owner moves it into the journal."""

import json
from dataclasses import dataclass, replace

from outlast._model.errors import HistoryError
from outlast._model.journal import Event, from_line, to_line
from outlast._model.status import Status
from outlast._model.ties import Follower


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


def outcome_letter(outcome: Event, nonce: str) -> Letter:
    """A step's outcome as mail, for the generation of that nonce. Copies of it share an id."""
    letter_id = f"{outcome.kind}:{nonce}:{outcome.n}:{outcome.attempt}"
    return Letter(letter_id, to_line(replace(outcome, name=nonce)))


def cancel_letter(letter_id: str) -> Letter:
    return Letter(letter_id, to_line(Event("cancel", 0.0)))


def nudge_letter(letter_id: str, ticket_id: str | None = None) -> Letter:
    """It wakes a run, to show that ticket again if it names one, and never reaches the journal."""
    return Letter(letter_id, to_line(Event("nudge", 0.0, name=ticket_id)))


def ending_letter(
    letter_id: str, follower: Follower, status: Status | None, result: str | None
) -> Letter:
    """How a run ended, as the outcome of its follower's command. No status means no such run."""
    outcome = Event("result", 0.0, follower.n, name=follower.nonce, attempt=1, value=result)
    if status is not Status.COMPLETED:
        try:
            record = dict(json.loads(result or ""))
        except (ValueError, TypeError):
            record = {"type": "RunCancelledError" if status else "RunNotFoundError", "message": ""}
        outcome.kind, outcome.value, outcome.data = "failure", None, {**record, "status": status}
    return Letter(letter_id, to_line(outcome))


def event_in(mail: Mail) -> Event:
    event = from_line(mail.body)
    if not isinstance(event, Event):
        raise HistoryError(f"mail {mail.number} holds no event")
    event.at = mail.sent_at
    if event.kind == "signal":
        event.n = mail.number
    return event
