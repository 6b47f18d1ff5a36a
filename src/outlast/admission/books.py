"""One limit's notes: their keys, and the tally that says whether the rest is worth reading."""

import json
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, NamedTuple

from outlast.admission.contract import Ticket
from outlast.stores.notes import Notes, under

TALLY = "#"
TICKETS = "t/"  # by ticket: its epoch, and its key among the waiting, the offers or the places
WAITING = "w/"  # by fairness key, priority and arrival
FRONTS = "f/"  # the first waiter of each fairness key, in the order of service
SERVED = "s/"  # by fairness key: the number of its latest turn
IDLE = "i/"  # the fairness keys without waiters, by that number
OFFERS = "o/"  # by the time they lapse
PLACES = "p/"  # by worker
GRANTS = "g/"  # the time of each grant, by its number


def topic_of(name: str) -> str:
    return f"limit/{name}"


def digest(text: str) -> str:
    """A short key for any text."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def sortable(number: int) -> str:
    return f"{min(max(number + 2**63, 0), 2**64 - 1):016x}"


def number_at_start(text: str) -> int:
    """Reads back what `sortable` wrote."""
    return int(text[:16], 16) - 2**63


def to_microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


def to_text(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))  # ASCII, so that any text survives any store


class Entry(NamedTuple):
    """A ticket as it is written down."""

    id: str
    run_id: str
    priority: int
    fairness_key: str
    since: float
    arrival: int

    @classmethod
    def of(cls, ticket: Ticket, arrival: int) -> "Entry":
        return cls(
            ticket.id, ticket.run_id, ticket.priority, ticket.fairness_key, ticket.since, arrival
        )

    @classmethod
    def read(cls, body: str) -> "Entry":
        return cls(*json.loads(body))

    @property
    def ticket(self) -> Ticket:
        return Ticket(
            id=self.id,
            run_id=self.run_id,
            priority=self.priority,
            fairness_key=self.fairness_key,
            since=self.since,
        )


@dataclass
class Tally:
    """Times are in microseconds."""

    holders: dict[str, int] = field(default_factory=dict)  # how many places each worker holds
    serial: int = 0
    latest: dict[str, int] = field(default_factory=dict)  # the serial of each holder's last grant
    offers: int = 0
    lapses_at: int | None = None
    # The line
    arrivals: int = 0
    turns: int = 0
    waiting_keys: int = 0
    idle_keys: int = 0
    # The rate
    grants: int = 0
    first_kept: int = 0
    expired: int = 0  # the grants below this number have left the window
    mark: int = 0  # and those below this one were made by `marked_at`
    marked_at: int = 0
    clock: int = 0  # when a slot was last given
    awaited: int = -1  # the grant that must leave the window before the next waiter goes
    awaited_made_at: int = 0


class Books:
    """The notes of one topic, with its tally."""

    def __init__(self, notes: Notes, topic: str) -> None:
        self._notes = notes
        self._topic = topic
        self._as_read = self.get(TALLY) or _BLANK_TALLY
        self.tally = Tally(**json.loads(self._as_read))

    @property
    def tally_changed(self) -> bool:
        return to_text(vars(self.tally)) != self._as_read

    def save(self) -> None:
        if self.tally_changed:
            self.put(TALLY, vars(self.tally))

    def get(self, key: str) -> str | None:
        return self._notes.get(self._topic, [key]).get(key)

    def first(self, prefix: str, count: int = 1) -> list[tuple[str, str]]:
        return self._notes.scan(self._topic, *under(prefix), count)

    def put(self, key: str, value: Any) -> None:
        self._notes.put(self._topic, key, to_text(value))

    def remove(self, *keys: str) -> None:
        self._notes.remove(self._topic, keys)


_BLANK_TALLY = to_text(vars(Tally()))
