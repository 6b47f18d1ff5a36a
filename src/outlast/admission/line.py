"""The waiting tickets, by priority, then the least recently served fairness key, then arrival.

Only the first waiter of each key stands among the fronts, so serving a key moves one note, however
many of its tickets wait.
"""

import json

from outlast.admission.books import (
    FRONTS,
    IDLE,
    SERVED,
    WAITING,
    Books,
    Entry,
    digest,
    sortable,
    to_microseconds,
)

IDLE_KEYS_KEPT = 1_000  # and one more for each key that has waiters
_FEWEST_FORGOTTEN, _MOST_FORGOTTEN = 32, 256  # at a time


class Line:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._tally = books.tally

    def __bool__(self) -> bool:
        return self._tally.waiting_keys > 0

    def join(self, entry: Entry) -> str:
        """Returns the key of the waiter's note."""
        served, front = self._served(entry), self._first_of_key(entry, 1)
        self._books.put(_waiting_key(entry), entry)
        if not front:
            self._set_idle(entry, served, idle=False)
            self._tally.waiting_keys += 1
        elif _waiting_key(entry) < _waiting_key(front[0]):
            self._books.remove(_front_key(front[0], served))
        else:
            return _waiting_key(entry)
        self._books.put(_front_key(entry, served), entry)
        return _waiting_key(entry)

    def leave(self, entry: Entry) -> None:
        served, first_two = self._served(entry), self._first_of_key(entry, 2)
        self._books.remove(_waiting_key(entry), _front_key(entry, served))
        if first_two[:1] == [entry]:
            self._move_up(entry, first_two[1:], served)

    def serve_next(self) -> Entry | None:
        for front_key, body in self._books.first(FRONTS):
            entry = Entry.read(body)
            behind = self._first_of_key(entry, 2)[1:]
            self._books.remove(front_key, _waiting_key(entry))
            self._move_up(entry, behind, self._count_turn(entry))
            return entry
        return None

    def serve_at_once(self, entry: Entry) -> None:
        """Count the turn of a ticket that found the line empty."""
        served = self._served(entry)
        if not served or served != self._tally.turns:
            self._set_idle(entry, served, idle=False)
            self._set_idle(entry, self._count_turn(entry), idle=True)

    def forget_idle_keys(self) -> None:
        """Those served longest ago, which from now on count as never served."""
        excess = self._tally.idle_keys - self._tally.waiting_keys - IDLE_KEYS_KEPT
        if excess >= _FEWEST_FORGOTTEN:
            idle = dict(self._books.first(IDLE, min(excess, _MOST_FORGOTTEN)))
            self._books.remove(*idle, *map(json.loads, idle.values()))
            self._tally.idle_keys -= len(idle)

    def _move_up(self, gone: Entry, behind: list[Entry], served: int) -> None:
        if behind:
            self._books.put(_front_key(behind[0], served), behind[0])
        else:
            self._tally.waiting_keys -= 1
            self._set_idle(gone, served, idle=True)

    def _set_idle(self, entry: Entry, served: int, *, idle: bool) -> None:
        if not served:
            return  # there is nothing to remember of a key that was never served
        if idle:
            self._books.put(IDLE + sortable(served), _served_key(entry))
        else:
            self._books.remove(IDLE + sortable(served))
        self._tally.idle_keys += 1 if idle else -1

    def _count_turn(self, entry: Entry) -> int:
        self._tally.turns += 1
        self._books.put(_served_key(entry), self._tally.turns)
        return self._tally.turns

    def _served(self, entry: Entry) -> int:
        return int(self._books.get(_served_key(entry)) or 0)

    def _first_of_key(self, entry: Entry, count: int) -> list[Entry]:
        notes = self._books.first(WAITING + digest(entry.fairness_key), count)
        return [Entry.read(body) for _, body in notes]


def _served_key(entry: Entry) -> str:
    return SERVED + digest(entry.fairness_key)


def _waiting_key(entry: Entry) -> str:
    return WAITING + digest(entry.fairness_key) + sortable(-entry.priority) + _arrival(entry)


def _front_key(entry: Entry, served: int) -> str:
    return FRONTS + sortable(-entry.priority) + sortable(served) + _arrival(entry)


def _arrival(entry: Entry) -> str:
    return sortable(to_microseconds(entry.since)) + sortable(entry.arrival)
