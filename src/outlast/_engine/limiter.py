"""A worker's side of admission: asks for places, gives them back, and wakes whoever is next."""

import asyncio
from collections.abc import Awaitable, Callable

from outlast._engine.alarm import ClockAlarm
from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._engine.registry import Registry
from outlast._model.errors import OutlastError
from outlast._model.flow import Limit
from outlast._model.mail import nudge_letter
from outlast.admission.contract import Decision, Ticket
from outlast.stores.contract import Send, Verdict


def step_limit(name: str) -> str:
    return f"limit/{name}"


def workflow_limit(name: str) -> str:
    return f"workflow/{name}"


class Limiter:
    def __init__(self, facilities: Facilities, registry: Registry) -> None:
        self.limits = dict(facilities.settings.limits)
        self._facilities = facilities
        self._admission = facilities.settings.admission
        self._registry = registry
        self._due: dict[str, float] = {}  # by limit: when time alone will change something
        self._reviewing: dict[str, bool] = {}  # by limit: whether to do it once more
        self._alarm = ClockAlarm(facilities, self.look)

    @property
    def next_at(self) -> float | None:
        return min(self._due.values(), default=None)

    async def acquire(self, name: str, limit: Limit, ticket: Ticket) -> bool:
        acquire, access = self._admission.acquire, self._facilities
        return (
            await self._insist(name, limit, lambda: acquire(access, name, limit, ticket))
        ).granted

    def release(self, name: str, limit: Limit, ticket_id: str) -> None:
        release, access = self._admission.release, self._facilities
        access.spawn(self._insist(name, limit, lambda: release(access, name, limit, ticket_id)))

    def look(self) -> None:
        """Free the places of dead workers, and let go whatever time has made room for."""
        limits = {step_limit(name): limit for name, limit in self.limits.items()}
        for each in self._registry.all():
            if each.concurrency is not None:
                limits[workflow_limit(each.name)] = self.concurrency_of(each.name, each.concurrency)
        for name, limit in limits.items():
            is_under_way = name in self._reviewing
            self._reviewing[name] = is_under_way
            if not is_under_way:
                self._facilities.spawn(self._review(name, limit))

    def concurrency_of(self, workflow: str, own: int) -> Limit:
        """The versions of a workflow share one cap, and the newest that has one sets it."""
        newest = self._registry.find(workflow)
        return Limit(concurrency=(newest and newest.concurrency) or own)

    def close(self) -> None:
        self._alarm.set(None)

    async def _review(self, name: str, limit: Limit) -> None:
        review, access = self._admission.review, self._facilities
        try:
            while True:
                decision = await review(access, name, limit)
                self._act_on(name, limit, decision)
                # Read after the holders, so that a worker that has just joined is not missed.
                if others := set(decision.holders) - {access.id}:
                    gone = others - await access.living_workers()
                    if gone:
                        self._act_on(name, limit, await review(access, name, limit, gone))
                if not self._reviewing[name]:
                    return
                self._reviewing[name] = False
        except Exception as error:
            self._complain(error)
        finally:
            del self._reviewing[name]

    async def _insist(
        self, name: str, limit: Limit, ask: Callable[[], Awaitable[Decision]]
    ) -> Decision:
        pause_s = 0.0
        while True:
            try:
                decision = await ask()
            except Exception as error:
                self._complain(error)
                await asyncio.sleep(pause_s := next_pause_s(pause_s))
            else:
                self._act_on(name, limit, decision)
                return decision

    def _act_on(self, name: str, limit: Limit, decision: Decision) -> None:
        for ticket in decision.wake:
            self._facilities.spawn(self._wake(name, limit, ticket))
        self._due.pop(name, None)
        if times := [each for each in (decision.next_at, decision.lapses_at) if each is not None]:
            self._due[name] = min(times)
        self._alarm.set(self.next_at)

    async def _wake(self, name: str, limit: Limit, ticket: Ticket) -> None:
        letter = nudge_letter(f"place:{self._facilities.runtime.token()}", ticket.id)
        try:
            verdict = await self._facilities.committer.write(Send(ticket.run_id, letter))
        except OutlastError as error:
            self._complain(error)  # its offer lapses, and it is woken then
        else:
            if verdict in (Verdict.FINISHED, Verdict.NOT_FOUND):
                self.release(name, limit, ticket.id)

    def _complain(self, error: Exception) -> None:
        self._facilities.complain("Steps under a limit are waiting.", error)
