"""One simulated process: its engine, and the faults that befall it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from outlast._engine.engine import Engine
from outlast._engine.worker import Worker
from outlast.testing._simulation.faults import LOSSES, Fault, Kind
from outlast.testing._simulation.trace import Entry, Execution, Subject
from outlast.testing._simulation.visits import Visit
from outlast.testing._virtual_loop import Process

if TYPE_CHECKING:
    from outlast.testing._simulation.cluster import Cluster


class Node(Process):
    engine: Engine

    def __init__(self, name: str, cluster: "Cluster", *, is_worker: bool) -> None:
        super().__init__(name)
        self.cluster = cluster
        self.is_worker = is_worker
        self.is_alive = True
        self.is_cut_off = False
        self.is_leaving = False
        self.id = ""  # as the database knows it, once its engine opens
        self.errands = 0  # threads at work and faults in progress: there is no rest meanwhile
        self.executions: dict[Execution, None] = {}  # that have begun and not ended
        self.visits: list[Visit] = []  # likewise
        self.on_hint: Callable[[], None] | None = None
        self.hint_is_coming = False
        # Between a thread's job and the store that it calls:
        self.may_postpone = False  # the job has done nothing yet that cannot be done again
        self.delay_s = 0.0  # of the job's answer
        self.next_execution: Execution | None = None

    @property
    def worker(self) -> Worker | None:
        session = self.engine._session
        return None if session is None else session.worker

    async def open(self) -> None:
        await self.engine.open()
        # A step may call the scenario's engine, whose work must not die with that step's worker.
        session = self.engine._open_session()
        for part in (session.facilities.committer, session.waiters):
            self.cluster.loop.assign(part, self)

    def note(self, what: str, subject: Subject, fault: Fault | None = None) -> None:
        cluster = self.cluster
        cluster.trace.append(Entry(cluster.loop.now_us, self.name, what, subject, fault))

    def meet(self, where: str, place: str, kinds: Sequence[Kind], subject: Subject) -> Fault | None:
        """Come to a site. What befalls the whole process is done here. The rest is the caller's."""
        if not self.is_alive:
            return None
        fault = self.cluster.draw(self, f"{where}/{place}", kinds)
        if fault is not None or self.cluster.notes_every_site:
            self.note(where, subject, fault)
        if fault is not None and fault.kind in LOSSES:
            self._suffer(fault)
        return fault

    def _suffer(self, fault: Fault) -> None:
        if fault.kind in (Kind.CRASH, Kind.VANISH):
            self.cluster.kill(self, is_noticed=fault.kind is Kind.CRASH)
        elif fault.kind is Kind.PAUSE:
            self.is_running = False
            self.for_a_while(fault.seconds, self._wake_up)
        elif fault.kind is Kind.CUT:
            self.is_cut_off = True
            self.for_a_while(fault.seconds, self._reconnect)
        else:
            self.cluster.drain(self, fault.seconds)

    def for_a_while(self, seconds: float, then: Callable[[], object]) -> None:
        """`then` is called whatever has become of this process."""

        def end() -> None:
            self.errands -= 1
            then()

        self.errands += 1
        self.cluster.loop.call_later(seconds, end, context=self.cluster.context)

    def _wake_up(self) -> None:
        if self.is_alive:
            self.note("note", "goes on")
            self.cluster.loop.resume(self)

    def _reconnect(self) -> None:
        self.note("note", "reaches the database again")
        self.is_cut_off = False

    def spawn(self, work: Callable[[], object]) -> None:
        """Call a plain or async function in this process."""

        def call() -> None:
            if asyncio.iscoroutine(outcome := work()):
                self.cluster.loop.create_task(outcome)

        self.cluster.loop.call_soon(call, context=self.context.copy())
