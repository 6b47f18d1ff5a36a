"""The rules of admission, over notes and a time, for every backend."""

import json
from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

from outlast._model.flow import Limit
from outlast.admission.books import (
    OFFERS,
    PLACES,
    TICKETS,
    Books,
    Entry,
    digest,
    number_at_start,
    sortable,
    to_microseconds,
    topic_of,
)
from outlast.admission.contract import OFFER_S, Admission, Decision, Ticket
from outlast.admission.line import Line
from outlast.admission.window import Window
from outlast.stores.access import StoreAccess
from outlast.stores.notes import Notes

# What one call may do. Its decision tells the caller when there is more.
MOST_OFFERED = 100
MOST_LAPSED = 100
MOST_FREED = 1_000

Rule: TypeAlias = Callable[[Notes, float], Decision]


class Gate:
    """One limit at one moment, as `worker` sees it. It makes one decision."""

    def __init__(self, notes: Notes, now: float, name: str, limit: Limit, worker: str) -> None:
        self._books = books = Books(notes, topic_of(name))
        self._tally = books.tally
        self._now = to_microseconds(now)
        self._cap = limit.concurrency
        self._worker = worker
        self._line = Line(books)
        self._window = Window(books, limit, self._now)

    def acquire(self, ticket: Ticket) -> Decision:
        key, epoch = self._note_of(ticket.id)
        if ticket.epoch < epoch:
            return self._decide()
        if key is not None and ticket.epoch > epoch:
            self._note(ticket.id, key, ticket.epoch)
        if key is None:
            self._tally.arrivals += 1
            entry = Entry.of(ticket, self._tally.arrivals)
            may_go = not self._line and self._has_room(self._tally.offers)
            if may_go:
                self._line.serve_at_once(entry)
        elif key == _place_key(self._worker, ticket.id):
            return self._decide(granted=True)
        elif key.startswith(OFFERS):
            entry = self._strike(key)
            may_go = self._has_room(set_aside=0)  # unless the limit was lowered since the offer
        elif key.startswith(PLACES):
            entry = self._strike(key)
            may_go = self._has_room(self._tally.offers)  # it begins anew, so the rate counts it
        else:
            return self._decide(asking=ticket)
        if may_go:
            self._grant(entry, ticket.epoch)
        else:
            self._note(entry.id, self._line.join(entry), ticket.epoch)
        return self._decide(granted=may_go, asking=ticket)

    def release(self, ticket_id: str, epoch: int | None = None) -> Decision:
        key, latest = self._note_of(ticket_id)
        if epoch is not None and epoch < latest:
            return self._decide()
        if key == _place_key(self._worker, ticket_id):
            self._free(self._worker, [ticket_id])
        elif key and not key.startswith(PLACES):
            self._strike(key)
            self._books.remove(_ticket_key(ticket_id))
        return self._decide()

    def review(self, gone: Collection[str], as_of: int | None = None) -> Decision:
        """With nothing to do, it reads only the tally and writes nothing."""
        left = MOST_FREED
        for worker in [each for each in self._tally.holders if each in gone]:
            has_come_back = as_of is not None and self._tally.latest.get(worker, 0) > as_of
            if left and not has_come_back:
                places = self._places_of(worker, left)
                self._free(worker, places)
                left -= len(places)
        return self._decide()

    def reconcile(self, held: Mapping[str, Ticket | None], *, restore: bool) -> set[str]:
        """Free the worker's places that are not among `held`, and return those that it has lost.

        With `restore`, the notes are what was lost, so its tickets get their places back.
        """
        count = self._tally.holders.get(self._worker, 0)
        if count == len(held) and not restore:
            return set()
        recorded = set(self._places_of(self._worker, count) if count else ())
        if stale := recorded - held.keys():
            self._free(self._worker, stale)
        lost = held.keys() - recorded
        for ticket in [held[ticket_id] for ticket_id in lost if restore]:
            if ticket is not None and self._note_of(ticket.id)[0] is None:
                self._tally.arrivals += 1
                self._hold(Entry.of(ticket, self._tally.arrivals), ticket.epoch)
                lost.remove(ticket.id)
        self._books.save()
        return lost

    def _decide(self, *, granted: bool = False, asking: Ticket | None = None) -> Decision:
        tally, wake = self._tally, self._lapse()
        for _ in range(MOST_OFFERED):
            if not (self._line and self._has_room(tally.offers)):
                break
            if (entry := self._line.serve_next()) is None:
                break
            if asking is not None and entry.id == asking.id:
                self._grant(entry, asking.epoch)
                granted = True
            else:
                self._offer(entry)
                wake.append(entry)
        if granted:
            tally.serial = tally.latest[self._worker] = tally.serial + 1
        next_at = None
        if self._line and self._is_below_cap(tally.offers):
            next_at = self._window.opens_at(tally.offers)
        self._line.forget_idle_keys()
        self._window.forget_old_grants()
        self._books.save()
        return Decision(
            granted=granted,
            wake=tuple(entry.ticket for entry in wake),
            next_at=None if next_at is None else max(next_at, self._now) / 1_000_000,
            lapses_at=None if tally.lapses_at is None else tally.lapses_at / 1_000_000,
            holders=frozenset(tally.holders),
            serial=tally.serial,
        )

    def _has_room(self, set_aside: int) -> bool:
        return self._is_below_cap(set_aside) and self._window.is_open(set_aside)

    def _is_below_cap(self, set_aside: int) -> bool:
        return self._cap is None or sum(self._tally.holders.values()) + set_aside < self._cap

    def _note_of(self, ticket_id: str) -> tuple[str | None, int]:
        """Where it stands, and the latest epoch that it was shown with."""
        key, epoch = json.loads(self._books.get(_ticket_key(ticket_id)) or "[null, 0]")
        return key, epoch

    def _note(self, ticket_id: str, key: str, epoch: int) -> None:
        self._books.put(_ticket_key(ticket_id), (key, epoch))

    def _strike(self, key: str) -> Entry:
        """Take a ticket out of its place, its offer or the line."""
        body = json.loads(self._books.get(key) or "null")
        if key.startswith(PLACES):
            worker, entry = body[0], Entry(*body[1])
            self._books.remove(key)
            self._count_places(worker, -1)
            return entry
        entry = Entry(*body)
        if key.startswith(OFFERS):
            self._drop_offers([key])
        else:
            self._line.leave(entry)
        return entry

    # Places

    def _grant(self, entry: Entry, epoch: int) -> None:
        self._window.grant()
        self._hold(entry, epoch)

    def _hold(self, entry: Entry, epoch: int) -> None:
        key = _place_key(self._worker, entry.id)
        self._books.put(key, (self._worker, entry))
        self._note(entry.id, key, epoch)
        self._count_places(self._worker, 1)

    def _places_of(self, worker: str, most: int) -> list[str]:
        notes = self._books.first(PLACES + digest(worker), most)
        return [Entry(*json.loads(body)[1]).id for _, body in notes]

    def _free(self, worker: str, ticket_ids: Collection[str]) -> None:
        places = (_place_key(worker, ticket_id) for ticket_id in ticket_ids)
        self._books.remove(*places, *map(_ticket_key, ticket_ids))
        self._count_places(worker, -len(ticket_ids))

    def _count_places(self, worker: str, change: int) -> None:
        holders = self._tally.holders
        holders[worker] = holders.get(worker, 0) + change
        if not holders[worker]:
            del holders[worker]
            self._tally.latest.pop(worker, None)

    # Offers

    def _offer(self, entry: Entry) -> None:
        tally, lapses_at = self._tally, self._now + to_microseconds(OFFER_S)
        key = OFFERS + sortable(lapses_at) + sortable(entry.arrival)
        self._books.put(key, entry)
        self._note(entry.id, key, self._note_of(entry.id)[1])
        self._window.set_aside()
        tally.offers += 1
        tally.lapses_at = min(lapses_at, tally.lapses_at or lapses_at)

    def _lapse(self) -> list[Entry]:
        if self._tally.lapses_at is None or self._tally.lapses_at > self._now:
            return []
        oldest = self._books.first(OFFERS, MOST_LAPSED)
        lapsed = {key: body for key, body in oldest if _lapse_of(key) <= self._now}
        entries = [Entry.read(body) for body in lapsed.values()]
        self._drop_offers(lapsed)
        self._books.remove(*(_ticket_key(entry.id) for entry in entries))
        return entries

    def _drop_offers(self, keys: Collection[str]) -> None:
        tally = self._tally
        self._books.remove(*keys)
        tally.offers -= len(keys)
        oldest = self._books.first(OFFERS) if tally.offers else []
        tally.lapses_at = _lapse_of(oldest[0][0]) if oldest else None


def _lapse_of(offer_key: str) -> int:
    return number_at_start(offer_key.removeprefix(OFFERS))


def _ticket_key(ticket_id: str) -> str:
    return TICKETS + digest(ticket_id)


def _place_key(worker: str, ticket_id: str) -> str:
    return PLACES + digest(worker) + digest(ticket_id)


def acquiring(worker: str, name: str, limit: Limit, ticket: Ticket) -> Rule:
    return lambda notes, now: Gate(notes, now, name, limit, worker).acquire(ticket)


def releasing(worker: str, name: str, limit: Limit, ticket_id: str, epoch: int | None) -> Rule:
    return lambda notes, now: Gate(notes, now, name, limit, worker).release(ticket_id, epoch)


def reviewing(
    worker: str, name: str, limit: Limit, gone: Collection[str], as_of: int | None
) -> Rule:
    gone = frozenset(gone)  # the rule may run later, and on another thread
    return lambda notes, now: Gate(notes, now, name, limit, worker).review(gone, as_of)


class AdmissionByRules(Admission):
    """A backend that only keeps the notes."""

    @abstractmethod
    async def _decide(self, access: StoreAccess, name: str, rule: Rule) -> Decision:
        """Run the rule atomically, over the notes of the caller's namespace."""

    async def acquire(
        self, access: StoreAccess, name: str, limit: Limit, ticket: Ticket
    ) -> Decision:
        return await self._decide(access, name, acquiring(access.id, name, limit, ticket))

    async def release(
        self, access: StoreAccess, name: str, limit: Limit, ticket_id: str, epoch: int | None = None
    ) -> Decision:
        return await self._decide(access, name, releasing(access.id, name, limit, ticket_id, epoch))

    async def review(
        self,
        access: StoreAccess,
        name: str,
        limit: Limit,
        gone: Collection[str] = (),
        as_of: int | None = None,
    ) -> Decision:
        return await self._decide(access, name, reviewing(access.id, name, limit, gone, as_of))
