"""The part of a limit's notes that has been fetched, and what a rule found missing from it."""

from collections.abc import Sequence
from typing import NamedTuple

from outlast.admission.sorted_notes import SortedNotes
from outlast.stores.notes import after

_READ_AHEAD = 4
_GROWTH = 8  # of a range that proved too short


class Range(NamedTuple):
    start: str
    stop: str
    limit: int


class Excerpt:
    """It is `Notes`. A read beyond it gets a guess and is noted in `missing`.

    The rule goes on with the guess, so that one round trip fetches all that it would ask for. What
    it decides counts only if nothing was missing.
    """

    def __init__(self) -> None:
        self.fetched: dict[tuple[str, str], Range] = {}
        self.missing: dict[tuple[str, str], Range] = {}
        self._notes = SortedNotes()
        self._known_until: dict[str, str] = {}  # by the start of a range

    def add(self, fetched: Range, notes: Sequence[tuple[str, str]]) -> None:
        self.fetched[fetched.start, fetched.stop] = fetched
        for key, body in notes:
            self._notes.set(key, body)
        until = after(notes[-1][0]) if len(notes) == fetched.limit else fetched.stop
        self._known_until[fetched.start] = max(until, self._known_until.get(fetched.start, ""))

    def start_over(self) -> None:
        self._notes.roll_back()
        self.missing = {}

    def changes(self) -> dict[str, str | None]:
        bodies = self._notes.bodies
        return {key: bodies.get(key) for key in self._notes.before}

    def get(self, topic: str, keys: Sequence[str]) -> dict[str, str]:
        notes = self._notes
        for key in keys:
            if not (key in notes.bodies or key in notes.before or key in self._known_until):
                self.missing[key, after(key)] = Range(key, after(key), 1)
        return notes.get(topic, keys)

    def scan(self, topic: str, start: str, stop: str, limit: int) -> list[tuple[str, str]]:
        found = self._notes.scan(topic, start, stop, limit)
        needed_until = after(found[-1][0]) if len(found) == limit else stop
        if self._known_until.get(start, start) < needed_until:
            earlier = self.fetched.get((start, stop))
            more = max(limit + _READ_AHEAD, earlier.limit * _GROWTH if earlier else 0)
            self.missing[start, stop] = Range(start, stop, more)
        return found

    def put(self, topic: str, key: str, body: str, owner: str | None = None) -> None:
        self._notes.put(topic, key, body)

    def remove(self, topic: str, keys: Sequence[str]) -> None:
        self._notes.remove(topic, keys)
