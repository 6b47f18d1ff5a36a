"""Broken admission backends, and which of the kit's properties each one fails."""

import asyncio
import copy
from dataclasses import replace
from functools import cached_property, partial

from outlast.admission import DatabaseAdmission
from outlast.admission.rules import AdmissionByRules
from outlast.testing.conformance import AdmissionConformance
from tests.admission.model import ModelAdmission, ModelLimit
from tests.conformance.receipts import check_receipts, failed_properties

BROKEN = {}


def broken(fault):
    def add(kind):
        BROKEN[fault] = partial(ModelAdmission, kind) if issubclass(kind, ModelLimit) else kind
        return kind

    return add


@broken("Each worker has a cap of its own")
class CapPerWorker(ModelLimit):
    def is_below_cap(self, set_aside):
        mine = sum(map(self.holds, self.held))
        return mine + set_aside < (self.limit.concurrency or float("inf"))


@broken("A higher priority takes a place that was set aside")
class StealsOffers(ModelLimit):
    def acquire(self, ticket):
        if ticket.priority > 0 and ticket.id not in self.tickets:
            self.waiting += self.offers
            self.offers.clear()
        return super().acquire(ticket)


@broken("Only a holder can withdraw")
class NoWithdrawal(ModelLimit):
    def release(self, ticket_id):
        return super().release(ticket_id) if ticket_id in self.held else self.decide()


@broken("A former holder can release")
class AnyoneReleases(ModelLimit):
    def release(self, ticket_id):
        self.forget(ticket_id)
        return self.decide()


@broken("Offers never lapse")
class NoLapse(ModelLimit):
    def lapse(self):
        return []


@broken("Gone workers keep their places")
class NoReaping(ModelLimit):
    def review(self, gone):
        return self.decide()


@broken("A worker that was gone is taken to be gone still")
class NoReturn(ModelLimit):
    def back_since(self, serial):
        return set()


@broken("Places expire after a day")
class PlacesExpire(ModelLimit):
    def begin(self, worker, limit, now):
        if now - getattr(self, "now", 0) / 1e6 > 86_400:
            self.held.clear()
        super().begin(worker, limit, now)


@broken("Decisions tell no times and no holders")
class Silent(ModelLimit):
    def decide(self, asking=None):
        return replace(super().decide(asking), next_at=None, lapses_at=None, holders=())


@broken("The first `Limit` is kept for ever")
class FirstLimit(ModelLimit):
    def begin(self, worker, limit, now):
        super().begin(worker, getattr(self, "limit", limit), now)


@broken("Windows are fixed, and do not slide")
class FixedWindows(ModelLimit):
    def leaves_window(self, made, span):
        return made - made % span + span


@broken("Times are kept in milliseconds")
class Milliseconds(ModelLimit):
    def leaves_window(self, made, span):
        return made - made % 1_000 + span


@broken("A release gives its slot back")
class Refunds(ModelLimit):
    def forget(self, ticket_id):
        if ticket_id in self.held and self.grants:
            self.grants.pop()
        super().forget(ticket_id)


@broken("A slot is used when it is offered")
class CountsOffers(ModelLimit):
    def offer(self, ticket_id):
        super().offer(ticket_id)
        self.grants.append(self.now)

    def opens_at(self, set_aside):
        return super().opens_at(0)

    def go_or_wait(self, ticket_id, set_aside):
        self.held[ticket_id] = self.worker


@broken("Each acquire is a new ticket")
class NoRepeats(ModelLimit):
    def acquire(self, ticket):
        if ticket.id not in self.offers:
            self.forget(ticket.id)
        return super().acquire(ticket)


@broken("Priority is ignored")
class NoPriority(ModelLimit):
    def rank(self, ticket):
        return super().rank(ticket)[1:]


@broken("Fairness keys are ignored")
class NoFairness(ModelLimit):
    def last_turn(self, key):
        return 0


@broken("Ties go by id")
class TiesById(ModelLimit):
    def rank(self, ticket):
        return *super().rank(ticket)[:3], ticket.id


@broken("A newcomer takes any open place")
class Barges(ModelLimit):
    def acquire(self, ticket):
        if ticket.id not in self.tickets and self.has_room(len(self.offers)):
            self.tickets[ticket.id] = ticket
            self.turns.append(ticket.fairness_key)
            self.grant(ticket.id)
        return super().acquire(ticket)


@broken("Fairness keys are cut at 200 characters")
class CutsKeys(ModelLimit):
    def acquire(self, ticket):
        return super().acquire(replace(ticket, fairness_key=ticket.fairness_key[:200]))


@broken("Wakes past the hundredth are dropped")
class DropsWakes(ModelLimit):
    def decide(self, asking=None):
        decision = super().decide(asking)
        return replace(decision, wake=decision.wake[:100])


@broken("Epochs are ignored")
class Unfenced(ModelLimit):
    def is_outdated(self, ticket_id, epoch):
        return False


@broken("A release wakes nobody")
class QuietRelease(ModelLimit):
    def release(self, ticket_id):
        return replace(super().release(ticket_id), wake=())


@broken("Namespace and name are joined with a colon")
class JoinsNames(ModelAdmission):
    async def limit_for(self, access, name, limit):
        state = self.limits[f"{access.namespace}:{name}"]
        state.begin(access.id, limit, access.now())
        return state


@broken("Reading and writing are not atomic")
class NotAtomic(ModelAdmission):
    async def limit_for(self, access, name, limit):
        state = copy.deepcopy(await super().limit_for(access, name, limit))
        await asyncio.sleep(0)
        self.limits[access.namespace, name] = state
        return state


@broken("Closing forgets everything")
class ForgetsOnClose(ModelAdmission):
    async def close(self):
        self.limits.clear()


@broken("Every review is a commit")
class AlwaysCommits(DatabaseAdmission):
    review = AdmissionByRules.review


def kit_for(new_backend):
    class Kit(AdmissionConformance):
        @cached_property
        def backend(self):
            return new_backend()

        def new_admission(self, clock):
            return self.backend

    return Kit


def test_the_model_that_is_broken_here_passes_when_whole():
    assert failed_properties(kit_for(ModelAdmission)) == set()


def test_each_broken_backend_fails_the_properties_that_the_docs_list():
    failures = {fault: failed_properties(kit_for(backend)) for fault, backend in BROKEN.items()}
    check_receipts("admission-adapters.md", AdmissionConformance, failures)
