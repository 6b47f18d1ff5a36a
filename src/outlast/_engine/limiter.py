"""A worker's side of admission: asks for places, gives them back, and wakes whoever is next."""

import asyncio
from collections.abc import Awaitable, Callable

from outlast._engine.alarm import ClockAlarm
from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._engine.registry import Registry
from outlast._model.errors import OutlastError
from outlast._model.flow import Limit
from outlast.admission.contract import Decision, Ticket
from outlast.admission.nudges import nudging
from outlast.stores.contract import Verdict


def step_limit(name: str) -> str:
    return f"limit/{name}"


def workflow_limit(name: str) -> str:
    return f"workflow/{name}"


class Limiter:
    def __init__(
        self,
        facilities: Facilities,
        registry: Registry,
        on_resumed: Callable[[str], None],
        reap: Callable[[], Awaitable[bool]],
    ) -> None:
        """`on_resumed` is given the id of a run that has waited for a rate, as it is let go."""
        self._on_resumed = on_resumed
        self._reap = reap
        self.limits = dict(facilities.settings.limits)
        self._facilities = facilities
        self._admission = facilities.settings.admission
        self._registry = registry
        self._due: dict[str, float] = {}  # by limit: when time alone will change something
        self._reviewing: dict[str, bool] = {}  # by limit: whether to do it once more
        self._releasing: dict[tuple[str, str], asyncio.Task[None]] = {}  # by limit and ticket
        self._alarm = ClockAlarm(facilities, self.look)

    @property
    def next_at(self) -> float | None:
        return min(self._due.values(), default=None)

    async def acquire(self, name: str, limit: Limit, ticket: Ticket) -> bool:
        acquire, access = self._admission.acquire, self._facilities
        # A release that is being repeated would take away the place that this is given.
        if (releasing := self._releasing.get((name, ticket.id))) is not None:
            await asyncio.wait([releasing])
        decision = await self._insist(name, limit, lambda: acquire(access, name, limit, ticket))
        if decision.granted and limit.rate is not None and ticket.since < access.now():
            self._on_resumed(ticket.run_id)
        return decision.granted

    def release(self, name: str, limit: Limit, ticket_id: str, epoch: int | None) -> None:
        release, access, key = self._admission.release, self._facilities, (name, ticket_id)
        earlier = self._releasing.get(key)

        async def in_turn() -> None:
            if earlier is not None:
                await asyncio.wait([earlier])
            await self._insist(name, limit, lambda: release(access, name, limit, ticket_id, epoch))
            if self._releasing[key] is task:
                del self._releasing[key]

        task = self._releasing[key] = access.spawn(in_turn())

    def known_limits(self) -> dict[str, Limit]:
        """By the names that the backend has for them."""
        limits = {step_limit(name): limit for name, limit in self.limits.items()}
        for each in self._registry.all():
            if each.concurrency is not None:
                limits[workflow_limit(each.name)] = self.concurrency_of(each.name, each.concurrency)
        return limits

    def look(self) -> None:
        """Free the places of dead workers, and let go whatever time has made room for."""
        now = self._facilities.now()
        self._due = {name: when for name, when in self._due.items() if when > now}
        self._alarm.set(self.next_at)
        for name, limit in self.known_limits().items():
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
                    gone = await self._gone_for_good(others)
                    if gone:
                        freed = await review(access, name, limit, gone, decision.serial)
                        self._act_on(name, limit, freed)
                if not self._reviewing[name]:
                    return
                self._reviewing[name] = False
        except Exception as error:
            self._complain(error)
        finally:
            del self._reviewing[name]

    async def _gone_for_good(self, workers: set[str]) -> set[str]:
        """Until it is reaped, a worker can still renew a lapsed lease and go on with its runs."""
        living = self._facilities.living_workers
        if (lapsed := workers - await living()) and await self._reap():
            return lapsed - await living()
        return set()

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
        # Decisions may come out of order, so none puts a review off.
        times = (decision.next_at, decision.lapses_at, self._due.get(name))
        if (due := min((each for each in times if each is not None), default=None)) is not None:
            self._due[name] = due
        self._alarm.set(self.next_at)

    async def _wake(self, name: str, limit: Limit, ticket: Ticket) -> None:
        nudge = nudging(name, ticket, self._facilities.runtime.token())
        try:
            verdict = await self._facilities.committer.write(nudge)
        except OutlastError as error:
            self._complain(error)  # its offer lapses, and it is woken then
        else:
            if verdict in (Verdict.FINISHED, Verdict.NOT_FOUND):
                self.release(name, limit, ticket.id, None)

    def _complain(self, error: Exception) -> None:
        self._facilities.complain("Steps under a limit are waiting.", error)
