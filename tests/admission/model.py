"""Admission as plainly as it can be written, sharing no code with the real rules."""

from collections import defaultdict

from outlast.admission.contract import OFFER_S, Admission, Decision


def microseconds(seconds):
    return round(seconds * 1_000_000)


class ModelLimit:
    def __init__(self):
        self.held = {}  # id: worker
        self.offers = {}  # id: when it lapses
        self.waiting = []  # ids
        self.tickets = {}  # id: ticket, in the order of asking
        self.epochs = {}  # id: the latest
        self.grants = []
        self.turns = []  # fairness keys
        self.told_yes = []  # workers

    def begin(self, worker, limit, now):
        self.worker, self.limit, self.now = worker, limit, microseconds(now)

    def is_outdated(self, ticket_id, epoch):
        return epoch is not None and epoch < self.epochs.get(ticket_id, 0)

    def acquire(self, ticket):
        self.epochs[ticket.id] = ticket.epoch
        if self.holds(ticket.id):
            return self.decide(ticket.id)
        if ticket.id in self.offers:
            del self.offers[ticket.id]
            self.go_or_wait(ticket.id, set_aside=0)
        elif ticket.id in self.held:
            del self.held[ticket.id]
            self.go_or_wait(ticket.id, len(self.offers))
        elif ticket.id not in self.waiting:
            self.tickets[ticket.id] = ticket
            self.waiting.append(ticket.id)
        return self.decide(ticket.id)

    def release(self, ticket_id):
        if self.held.get(ticket_id, self.worker) == self.worker:
            self.forget(ticket_id)
        return self.decide()

    def back_since(self, serial):
        return set() if serial is None else set(self.told_yes[serial:])

    def review(self, gone):
        for ticket_id in [each for each, worker in self.held.items() if worker in gone]:
            self.forget(ticket_id)
        return self.decide()

    def decide(self, asking=None):
        wake = self.lapse()
        while self.waiting and self.has_room(len(self.offers)):
            ticket = min((self.tickets[each] for each in self.waiting), key=self.rank)
            self.waiting.remove(ticket.id)
            self.turns.append(ticket.fairness_key)
            if ticket.id == asking:
                self.grant(ticket.id)
            else:
                self.offer(ticket.id)
                wake.append(ticket)
        self.told_yes += [self.worker] if self.holds(asking) else []
        waits_for_rate = self.waiting and self.is_below_cap(len(self.offers))
        next_at = self.opens_at(len(self.offers)) if waits_for_rate else None
        return Decision(
            granted=self.holds(asking),
            wake=wake,
            next_at=next_at and next_at / 1e6,
            lapses_at=min(self.offers.values()) / 1e6 if self.offers else None,
            holders=set(self.held.values()),
            serial=len(self.told_yes),
        )

    def holds(self, ticket_id):
        return self.held.get(ticket_id) == self.worker

    def rank(self, ticket):
        asked = list(self.tickets).index(ticket.id)
        return -ticket.priority, self.last_turn(ticket.fairness_key), ticket.since, asked

    def last_turn(self, key):
        return max((n for n, served in enumerate(self.turns) if served == key), default=-1)

    def go_or_wait(self, ticket_id, set_aside):
        if self.has_room(set_aside):
            self.grant(ticket_id)
        else:
            self.waiting.append(ticket_id)

    def has_room(self, set_aside):
        opens_at = self.opens_at(set_aside)
        return self.is_below_cap(set_aside) and opens_at is not None and opens_at <= self.now

    def is_below_cap(self, set_aside):
        return len(self.held) + set_aside < (self.limit.concurrency or float("inf"))

    def opens_at(self, set_aside):
        if self.limit.window is None:
            return 0
        count, seconds = self.limit.window
        ends = [self.leaves_window(made, microseconds(seconds)) for made in self.grants]
        for moment in [self.now, *(end for end in ends if end > self.now)]:
            if sum(end > moment for end in ends) + set_aside < count:
                return moment
        return None

    def leaves_window(self, made, span):
        return made + span

    def grant(self, ticket_id):
        self.held[ticket_id] = self.worker
        if self.limit.window:
            self.grants.append(self.now)

    def offer(self, ticket_id):
        self.offers[ticket_id] = self.now + microseconds(OFFER_S)

    def lapse(self):
        lapsed = [self.tickets[each] for each, at in self.offers.items() if at <= self.now]
        for ticket in lapsed:
            self.forget(ticket.id)
        return lapsed

    def forget(self, ticket_id):
        for collection in (self.held, self.offers, self.tickets, self.epochs):
            collection.pop(ticket_id, None)
        self.waiting = [each for each in self.waiting if each != ticket_id]


class ModelAdmission(Admission):
    def __init__(self, kind=ModelLimit):
        self.limits = defaultdict(kind)

    async def limit_for(self, access, name, limit):
        state = self.limits[access.namespace, name]
        state.begin(access.id, limit, access.now())
        return state

    async def acquire(self, access, name, limit, ticket):
        state = await self.limit_for(access, name, limit)
        return (
            state.decide() if state.is_outdated(ticket.id, ticket.epoch) else state.acquire(ticket)
        )

    async def release(self, access, name, limit, ticket_id, epoch=None):
        state = await self.limit_for(access, name, limit)
        return state.decide() if state.is_outdated(ticket_id, epoch) else state.release(ticket_id)

    async def review(self, access, name, limit, gone=(), as_of=None):
        state = await self.limit_for(access, name, limit)
        return state.review(set(gone) - state.back_since(as_of))
