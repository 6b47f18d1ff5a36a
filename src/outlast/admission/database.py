"""`DatabaseAdmission`: limits kept in the engine's own store."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NoReturn

from outlast._model.flow import Limit
from outlast.admission.books import TALLY, topic_of
from outlast.admission.contract import Decision
from outlast.admission.nudges import nudging
from outlast.admission.rules import AdmissionByRules, Rule, reviewing
from outlast.stores.access import StoreAccess
from outlast.stores.contract import Desk, Verdict
from outlast.stores.notes import after


class DatabaseAdmission(AdmissionByRules):
    """The default. It shares the engine's commits, and is as durable as the runs are."""

    durable = True

    def __init__(self) -> None:
        self._nudges = itertools.count()

    async def _decide(self, access: StoreAccess, name: str, rule: Rule) -> Decision:
        def decide(desk: Desk) -> Decision:
            decision = rule(desk.notes, desk.now)
            if not decision.wake:
                return decision
            # In this commit, since a decision can be lost with its worker or with the answer.
            nudges = [nudging(name, t, f"{access.id}:{next(self._nudges)}") for t in decision.wake]
            told = zip(decision.wake, desk.apply(nudges), strict=True)
            return replace(decision, wake=tuple(t for t, v in told if v is not Verdict.APPLIED))

        return await access.edit(decide, topic_of(name))

    async def review(
        self,
        access: StoreAccess,
        name: str,
        limit: Limit,
        gone: Collection[str] = (),
        as_of: int | None = None,
    ) -> Decision:
        rule = reviewing(access.id, name, limit, gone, as_of)
        tally = await access.read_notes(topic_of(name), TALLY, after(TALLY), 1)
        try:
            return rule(_OnlyTheTally(dict(tally)), access.now())
        except (_WorkToDo, ValueError, TypeError):  # the store is the one to report damaged notes
            pass
        return await self._decide(access, name, rule)


class _WorkToDo(Exception):
    pass


class _OnlyTheTally:
    """Notes that stop a rule as soon as it needs a transaction."""

    def __init__(self, tally: dict[str, str]) -> None:
        self._tally = tally

    def get(self, topic: str, keys: Sequence[str]) -> dict[str, str]:
        if list(keys) != [TALLY]:
            raise _WorkToDo
        return self._tally

    def scan(self, topic: str, start: str, stop: str, limit: int) -> NoReturn:
        raise _WorkToDo

    def put(self, topic: str, key: str, body: str, owner: str | None = None) -> NoReturn:
        raise _WorkToDo

    def remove(self, topic: str, keys: Sequence[str]) -> NoReturn:
        raise _WorkToDo
