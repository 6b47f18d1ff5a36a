"""What a case of `AdmissionConformance` plays with: workers, a clock and one limit."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from outlast._model.flow import Limit
from outlast.admission.contract import Admission, Decision, Ticket
from outlast.stores.contract import Batch, Desk, Edit, Edited, StateStore
from outlast.testing._clock import MutableClock

T = TypeVar("T")

START = 1_800_000_000.0  # of today's size, so that a backend which rounds it is found out


def expect(found: object, wanted: object, what: str) -> None:
    if found != wanted:
        raise AssertionError(f"{what}: expected {wanted!r:.500}, found {found!r:.500}")


def woken(*decisions: Decision) -> list[str]:
    """The ids that the decisions wake, sorted: within one decision there is no order."""
    return sorted(ticket.id for decision in decisions for ticket in decision.wake)


async def together(calls: Collection[Awaitable[T]]) -> list[T]:
    """As `gather`, but no call outlives a failure."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    await asyncio.gather(*tasks, return_exceptions=True)
    return [task.result() for task in tasks]


class Scene:
    def __init__(
        self, store: StateStore, new_admission: Callable[[MutableClock], Admission]
    ) -> None:
        self.store = store
        self.clock = MutableClock(START)
        self.limit = Limit(concurrency=1)
        self.name = "the limit"
        self.namespace = f"conformance-{os.urandom(8).hex()}"
        self.workers: list[Worker] = []
        self._new_admission = new_admission

    def worker(self, namespace: str | None = None) -> "Worker":
        worker = Worker(self, self._new_admission(self.clock), namespace or self.namespace)
        self.workers.append(worker)
        return worker

    def go_to(self, seconds: float) -> None:
        self.clock.set(self.at(seconds))

    def at(self, seconds: float) -> float:
        return round(START + seconds, 6)

    def ticket(self, ticket_id: str, **fields: Any) -> Ticket:
        fields = {"run_id": f"run of {ticket_id}", "since": self.clock.now(), **fields}
        return Ticket(id=ticket_id, **fields)


class Worker:
    """A backend with the `StoreAccess` that an engine would lend it, on the scene's clock."""

    def __init__(self, scene: Scene, admission: Admission, namespace: str) -> None:
        self.admission = admission
        self.namespace = namespace
        self.id = os.urandom(16).hex()
        self.edits = 0
        self.repeats_edits = False  # as after a commit whose outcome is unknown
        self._scene = scene

    # The calls

    async def acquire(self, ticket: Ticket | str, **fields: Any) -> Decision:
        scene = self._scene
        ticket = scene.ticket(ticket, **fields) if isinstance(ticket, str) else ticket
        return await self.admission.acquire(self, scene.name, scene.limit, ticket)

    async def release(self, ticket_id: str, epoch: int | None = None) -> Decision:
        scene = self._scene
        return await self.admission.release(self, scene.name, scene.limit, ticket_id, epoch)

    async def review(self, *gone: "Worker", as_of: int | None = None) -> Decision:
        scene, ids = self._scene, [worker.id for worker in gone]
        return await self.admission.review(self, scene.name, scene.limit, ids, as_of)

    # The calls, checked

    async def takes(self, *ticket_ids: str, **fields: Any) -> None:
        for ticket_id in ticket_ids:
            decision = await self.acquire(ticket_id, **fields)
            expect(decision.granted, True, f"Whether {ticket_id!r} is granted")

    async def waits(self, *ticket_ids: str, **fields: Any) -> Decision:
        decision = Decision()
        for ticket_id in ticket_ids:
            decision = await self.acquire(ticket_id, **fields)
            expect(decision.granted, False, f"Whether {ticket_id!r} is granted")
        return decision

    async def releases(self, ticket_id: str, *, waking: Sequence[str] = ()) -> Decision:
        decision = await self.release(ticket_id)
        expect(woken(decision), sorted(waking), f"Woken by the release of {ticket_id!r}")
        return decision

    async def reviews(
        self, *gone: "Worker", waking: Sequence[str] = (), as_of: int | None = None
    ) -> Decision:
        decision = await self.review(*gone, as_of=as_of)
        elapsed_s = self.now() - START
        expect(woken(decision), sorted(waking), f"Woken by a review at {elapsed_s:.6f}s")
        return decision

    async def serves(self, holder: str, *order: str) -> None:
        """Pass the one place on, from `holder` to each of the waiters in turn."""
        for ticket_id in order:
            (ticket,) = (await self.releases(holder, waking=[ticket_id])).wake
            expect((await self.acquire(ticket)).granted, True, f"Whether {ticket_id!r} is granted")
            holder = ticket_id

    # StoreAccess

    def now(self) -> float:
        return self._scene.clock.now()

    async def edit(self, change: Callable[[Desk], T], *topics: str) -> T:
        self.edits += 1
        edit = Edit(lambda desk: change(_DeskAt(desk, self.now())), topics)
        batch = Batch(self.namespace, self.id, [edit])
        if self.repeats_edits:
            await self._ask(lambda store: store.commit(batch))
        (outcome,) = (await self._ask(lambda store: store.commit(batch))).outcomes
        assert isinstance(outcome, Edited)
        value: T = outcome.value
        return value

    async def read_notes(
        self, topic: str, start: str, stop: str, limit: int
    ) -> Sequence[tuple[str, str]]:
        return await self._ask(
            lambda store: store.read_notes(self.namespace, topic, start, stop, limit)
        )

    async def living_workers(self) -> set[str]:
        return {worker.id for worker in self._scene.workers if worker.namespace == self.namespace}

    def on_change(self, look: Callable[[], None]) -> Callable[[], None]:
        return lambda: None  # admission moves on only when it is called

    async def _ask(self, work: Callable[[StateStore], T]) -> T:
        store = self._scene.store
        if store.blocking:
            return await asyncio.to_thread(work, store)
        await asyncio.sleep(0)  # so that concurrent callers interleave
        return work(store)


@dataclass
class _DeskAt:
    """A store may keep its own time, as PostgreSQL does."""

    desk: Desk
    now: float

    def __getattr__(self, name: str) -> Any:
        return getattr(self.desk, name)
