"""One write to a log: its rule runs under the log's lock, on the very latest state."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

from outlast._model.errors import SerializationError
from outlast._model.status import Status
from outlast.agents._events import SessionEvent, decode, encode, event_in
from outlast.agents._folds import Progress, Queues
from outlast.agents._projections import INBOX, PROGRESS, Snapshot
from outlast.stores.contract import Desk, Write
from outlast.stores.notes import after as after_key
from outlast.stores.notes import each_under, numbered

T = TypeVar("T")

EVENTS = "event/"  # and its number
DRAFTS = "draft/"  # and a request's number and a piece's: streamed text, until the request ends
INDEX_TOPIC = "agents"
PAGE = 1_000


def topic_of(agent_id: str) -> str:
    return f"agent/{agent_id}"


def draft_key(request: int, piece: int) -> str:
    return f"{DRAFTS}{numbered(request)}/{numbered(piece)}"


def events_after(number: int) -> tuple[str, str]:
    return EVENTS + numbered(number + 1), EVENTS + "~"


def decoded(
    agent_id: str, after: int, notes: Sequence[tuple[str, str]]
) -> list[tuple[SessionEvent, str]]:
    found = []
    for _, body in notes:
        found.append(decode(body, agent_id, after + 1))
        after = found[-1][0].number
    return found


class Commit:
    """What a rule works with. If the rule raises, nothing is written."""

    def __init__(self, snapshot: Snapshot, desk: Desk, write_id: str) -> None:
        self.agent_id = snapshot.agent_id
        self.snapshot = snapshot
        self.events: list[SessionEvent] = []
        self.notes: list[tuple[str, str, str]] = []
        self.removed: list[tuple[str, list[str]]] = []  # topics, with keys
        self.writes: list[Write] = []
        self.store_error: Exception | None = None
        self._desk = desk
        self._now = round(desk.now, 6)
        self._write_id = write_id

    @property
    def progress(self) -> Progress:
        return self.snapshot[PROGRESS]

    @property
    def queues(self) -> Queues:
        return self.snapshot[INBOX]

    def status_of(self, run_id: str) -> Status | None:
        """As it is before `writes`."""
        try:
            return self._desk.status_of(run_id)
        except Exception as error:
            self.store_error = error
            raise

    def append(self, event: SessionEvent) -> None:
        number = self.snapshot.number + 1
        body = encode(replace(event, number=number, at=self._now), self._write_id)
        try:
            event = event_in(json.loads(body))  # so that all see what a later reader will
        except ValueError as error:
            raise SerializationError(f"{type(event).__name__} cannot be stored: {error}") from None
        self.snapshot = self.snapshot.accepting(event)
        self.events.append(event)
        self.notes.append((topic_of(self.agent_id), EVENTS + numbered(number), body))


@dataclass(frozen=True)
class Written(Generic[T]):
    snapshot: Snapshot
    events: Sequence[SessionEvent]
    result: T


class LogEdit(Generic[T]):
    """It is safe to repeat: its events carry its id, by which it knows that it has landed."""

    def __init__(self, known: Snapshot, write_id: str, rule: Callable[[Commit], T]) -> None:
        self._known = known
        self._write_id = write_id
        self._rule = rule
        self._results: dict[int, T] = {}  # by the number of the last event

    def __call__(self, desk: Desk) -> Written[T] | Exception:
        """An error is returned, since to raise it would fail the batch for others."""
        known, topic = self._known, topic_of(self._known.agent_id)
        notes: list[tuple[str, str]] = []
        start, stop = events_after(known.number)
        while len(notes) % PAGE == 0 and (page := desk.notes.scan(topic, start, stop, PAGE)):
            notes += page
            start = after_key(page[-1][0])
        try:
            tail = decoded(known.agent_id, known.number, notes)
            snapshot = known.after(event for event, _ in tail)
            before = snapshot[PROGRESS]
        except Exception as error:
            return error
        if own := [event for event, write_id in tail if write_id == self._write_id]:
            return Written(snapshot, own, self._results[own[-1].number])
        commit = Commit(snapshot, desk, self._write_id)
        try:
            result = self._rule(commit)
        except Exception as error:
            if error is commit.store_error:
                raise  # the store must see it, to roll back or to start again
            return error
        if commit.events:
            self._results[commit.snapshot.number] = result
        if before.request not in (None, commit.progress.request):
            desk.notes.remove(topic, [key for key, _ in each_under(desk.notes, topic, DRAFTS)])
        for note in commit.notes:
            desk.notes.put(*note)
        for removed in commit.removed:
            desk.notes.remove(*removed)
        desk.apply(commit.writes)
        return Written(commit.snapshot, commit.events, result)
