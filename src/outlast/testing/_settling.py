"""Waits until nothing more can happen at this time, and moves time from timer to timer."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from weakref import WeakKeyDictionary, WeakSet

from outlast._model.runs import Wait
from outlast.stores.contract import StoredRun
from outlast.testing._clock import END_OF_TIME, MutableClock
from outlast.testing._patience import Watch
from outlast.testing._reports import waits_of
from outlast.testing._sideshow import Sideshow
from outlast.testing._tested_engine import EngineUnderTest

_LOOK_AGAIN_S = 0.005


class Settler:
    def __init__(self, engine: EngineUnderTest, clock: MutableClock) -> None:
        self.settled_at = clock.now()
        self._engine = engine
        self._scheduled_last: list[str] = []
        self._clock = clock
        self._gates: WeakKeyDictionary[asyncio.Task[None], object] = WeakKeyDictionary()
        self._given_up: WeakSet[asyncio.Task[None]] = WeakSet()

    async def settle(self, watch: Watch) -> list[str]:
        """The ids of the runs that time woke, and of those that schedules started."""
        engine = self._engine
        self.settled_at = self._clock.now()
        engine.worker.poll(audit=True)  # as the slow poll would, which virtual time never rings
        with engine.worker.noting_resumed() as resumed:
            if (tick_at := engine.scheduler.next_at) is not None and tick_at <= self.settled_at:
                # Timers first, so that a run which was due to end does not make a tick overlap.
                await engine.worker.resume_due_timers()
                await self._until_quiet(watch)
            await engine.resume_due_timers()
            await self._until_quiet(watch)
        scheduled, engine.scheduled = engine.scheduled, []
        self._scheduled_last = scheduled
        return [*resumed, *scheduled]

    async def _until_quiet(self, watch: Watch) -> None:
        engine = self._engine
        while True:
            if not engine.worker.is_quiet():
                await engine.worker.until_quiet()
            moves = engine.runtime.moves
            if at_work := await self._handlers_at_work(watch):
                await asyncio.wait(at_work, timeout=_LOOK_AGAIN_S)
            elif engine.worker.is_quiet() and engine.runtime.moves == moves:
                return

    async def jumps(
        self, watch: Watch, until: float = END_OF_TIME, *, sake: str | None = None
    ) -> AsyncGenerator[list[str], None]:
        """Go to each deadline and tick before `until`, and give the runs resumed or started there.

        For the `sake` of one run, schedules are followed only so far, and their stops yield
        nothing unless they move it.
        """
        engine, deadlines = self._engine, dict[str, float]()
        moves, runs = engine.runtime.moves, await engine.waiting_rows()
        sideshow = Sideshow(runs, is_bounded=sake is not None)
        while True:
            now = self._clock.now()
            for run in runs:
                deadlines.pop(run.id, None)
                if now < (deadline := _deadline_of(run)) < until:
                    deadlines[run.id] = deadline
            times = [when for run_id, when in deadlines.items() if run_id not in sideshow.runs]
            if (duty_at := engine.next_duty_at()) and now < duty_at < until:
                times.append(duty_at)
            ticks = {
                n: when for n, when in engine.scheduler.next_ticks.items() if now < when < until
            }
            asides = sideshow.stops(ticks, deadlines)
            if not (times or asides):
                return
            self._clock.set(now := min([*times, *asides.values()]))
            deadlines = {run_id: when for run_id, when in deadlines.items() if when > now}
            resumed = await self.settle(watch)
            moved, moves = engine.runtime.moved_since(moves), engine.runtime.moves
            runs = await engine.rows(moved)
            is_aside = now not in times
            sideshow.note_stop(
                (n for n, when in asides.items() if when == now),
                runs,
                self._scheduled_last,
                is_aside=is_aside,
            )
            if is_aside and sake in moved:
                sideshow.renew()
            if not is_aside or sake is None or sake in moved:
                yield resumed

    async def _handlers_at_work(self, watch: Watch) -> list[asyncio.Task[None]]:
        transport, patience_s = self._engine.handlers, self._engine.patience.limit_s
        run_ids = list({task.run_id for task in transport.unanswered.values()})
        runs = {run.id: run for run in await self._engine.rows(run_ids)}
        at_work, overdue = [], []
        for handler, task in transport.unanswered.items():
            run = runs.get(task.run_id)
            if handler in self._given_up or (run is not None and run.status.terminal):
                continue
            timeout_s = _deadline_of(run, task.name) - self._clock.now()
            gate = transport.gate_of(handler, min(timeout_s, patience_s))
            # Seen twice at one gate, so that a task which was about to open it has had its turn.
            if gate is None or self._gates.get(handler) is not gate:
                self._gates[handler] = gate
                at_work.append(handler)
                if timeout_s < END_OF_TIME - self._clock.now():
                    overdue.append(handler)
        if overdue and watch.waited_s >= patience_s / 2 and self._is_long_still(patience_s / 2):
            # Their steps have timeouts, so to leave the runs suspended leaves the test a way on.
            self._given_up.update(overdue)
            watch.waited_s = 0.0
        return at_work

    def _is_long_still(self, seconds: float) -> bool:
        runtime = self._engine.runtime
        return runtime.monotonic() - runtime.last_move_at >= seconds


def _deadline_of(run: StoredRun | None, remote_step: str | None = None) -> float:
    waits: Iterable[Wait] = () if run is None else waits_of(run)
    if remote_step is not None:
        waits = (wait for wait in waits if (wait.kind, wait.name) == ("remote_step", remote_step))
    return min((round(w.until.timestamp(), 6) for w in waits if w.until), default=END_OF_TIME)
