"""`RedisAdmission`: limits kept in Redis, which may lose them or go back to a snapshot."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

from outlast._model.errors import OutlastError
from outlast._model.flow import Limit
from outlast._model.limits import check_name
from outlast.admission.books import FRONTS, OFFERS, to_text
from outlast.admission.contract import Admission, Decision, Ticket
from outlast.admission.redis.excerpt import Range
from outlast.admission.redis.transaction import Transaction
from outlast.admission.rules import Gate, Rule, acquiring, releasing, reviewing
from outlast.stores.access import StoreAccess
from outlast.stores.notes import Notes, under
from outlast.stores.redis_client import RedisClient

_CALLS_PER_TRANSACTION = 64
_LIKELY_READS = (Range(*under(FRONTS), 4), Range(*under(OFFERS), 8))

# The places that a reconciliation found lost, and the calls' answers.
_Verdicts: TypeAlias = tuple[Collection[str], Sequence[Decision | OutlastError]]


class RedisAdmission(Admission):
    """Limits that cost the database nothing. Deployments that share a server differ in `prefix`."""

    def __init__(self, url: str, *, prefix: str = "outlast") -> None:
        self._prefix = check_name(prefix, "prefix")
        self._client = RedisClient(url)
        self._counters: dict[tuple[str, str, str], _Counter] = {}

    def __repr__(self) -> str:
        return f"<RedisAdmission {self._client.address} prefix={self._prefix!r}>"

    async def acquire(
        self, access: StoreAccess, name: str, limit: Limit, ticket: Ticket
    ) -> Decision:
        rule = acquiring(access.id, name, limit, ticket)
        return await self._ask(access, name, _Call(rule, limit, acquires=ticket))

    async def release(
        self, access: StoreAccess, name: str, limit: Limit, ticket_id: str, epoch: int | None = None
    ) -> Decision:
        rule = releasing(access.id, name, limit, ticket_id, epoch)
        return await self._ask(access, name, _Call(rule, limit, releases=ticket_id))

    async def review(
        self,
        access: StoreAccess,
        name: str,
        limit: Limit,
        gone: Collection[str] = (),
        as_of: int | None = None,
    ) -> Decision:
        rule = reviewing(access.id, name, limit, gone, as_of)
        return await self._ask(access, name, _Call(rule, limit))

    async def close(self) -> None:
        await self._client.close()

    async def _ask(self, access: StoreAccess, name: str, call: "_Call") -> Decision:
        where = (access.namespace, name, access.id)
        if (counter := self._counters.get(where)) is None:
            key = f"{self._prefix}:limit:{to_text([access.namespace, name])}"
            counter = self._counters[where] = _Counter(self._client, key, access, name)
        try:
            return await counter.ask(call)
        finally:
            if counter.is_idle:
                del self._counters[where]


@dataclass(eq=False)
class _Call:
    rule: Rule
    limit: Limit
    acquires: Ticket | None = None
    releases: str | None = None
    answer: Decision | OutlastError | None = None


class _Counter:
    """One worker's calls on one limit. Those that arrive together share a transaction.

    It remembers the worker's places, and each transaction begins by making Redis agree. Otherwise
    a flush would hide them, and a snapshot would bring back some that nobody will ever release.
    """

    def __init__(self, client: RedisClient, key: str, access: StoreAccess, name: str) -> None:
        self._client = client
        self._key = key
        self._access = access
        self._name = name
        self._lock = asyncio.Lock()
        self._callers = 0
        self._unanswered: dict[_Call, None] = {}
        self._held: dict[str, Ticket | None] = {}  # None if the answer never came
        self._lineage = ""  # of the notes that last agreed

    @property
    def is_idle(self) -> bool:
        return not (self._callers or self._held)

    async def ask(self, call: _Call) -> Decision:
        self._unanswered[call] = None
        self._callers += 1
        try:
            async with self._lock:
                while call.answer is None:
                    await self._answer_some()
        finally:
            self._callers -= 1
            self._unanswered.pop(call, None)
            if call.answer is None:
                self._remember(call)
        if isinstance(call.answer, OutlastError):
            raise type(call.answer)(*call.answer.args)  # a copy, since many callers may get it
        return call.answer

    async def _answer_some(self) -> None:
        calls = list(islice(self._unanswered, _CALLS_PER_TRANSACTION))
        only_reviews = all(call.acquires is None and call.releases is None for call in calls)
        transaction = Transaction(
            self._client, self._key, lambda notes, lineage: self._decide(calls, notes, lineage)
        )
        try:
            verdicts, self._lineage = await transaction.run(() if only_reviews else _LIKELY_READS)
        except OutlastError as error:
            calls = list(self._unanswered)  # all, or the last would wait out many time-outs
            verdicts = (), [error] * len(calls)
        except asyncio.CancelledError:
            for call in calls:  # another caller repeats them, and must find what was written
                self._remember(call)
            raise
        lost, answers = verdicts
        for ticket_id in lost:
            self._held.pop(ticket_id, None)
        for call, answer in zip(calls, answers, strict=True):
            call.answer = answer
            self._unanswered.pop(call, None)
            self._remember(call)

    def _remember(self, call: _Call) -> None:
        if call.releases is not None:
            self._held.pop(call.releases, None)
        elif (ticket := call.acquires) is not None:
            if not isinstance(call.answer, Decision):
                self._held.setdefault(ticket.id, None)
            elif call.answer.granted:
                self._held[ticket.id] = ticket
            else:
                self._held.pop(ticket.id, None)

    def _decide(self, calls: list[_Call], notes: Notes, lineage: str | None) -> _Verdicts:
        now = self._access.now()
        lost: Collection[str] = ()
        if lineage is not None:
            gate = Gate(notes, now, self._name, calls[0].limit, self._access.id)
            lost = gate.reconcile(self._held, restore=lineage != self._lineage)
        decisions: list[Decision] = []
        failure: Exception | None = None
        for call in calls:
            try:
                decisions.append(call.rule(notes, now))
            except (ValueError, LookupError, TypeError) as error:
                failure = error  # of a guess, most likely: the others still say what they need
        if failure is not None:
            raise failure
        return lost, decisions
