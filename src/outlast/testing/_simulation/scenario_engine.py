"""The `t` of a scenario: a client that no fault kills, and the means to wait for the workers."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from outlast._engine import views
from outlast._engine.waiters import run_not_found
from outlast._model.durations import Duration, to_seconds
from outlast._model.limits import check_count, check_name
from outlast._model.runs import RunResult
from outlast.stores.contract import StoredRun
from outlast.testing._reports import cannot_finish, endless, has_stopped, remedies
from outlast.testing._sideshow import STOPS_PER_SCHEDULE
from outlast.testing._simulation.cluster import Cluster
from outlast.testing._simulation.database import Row
from outlast.testing._simulation.pacing import Pacer
from outlast.testing._verbs import TestEngine

__tracebackhide__ = True

Out = TypeVar("Out")


class ScenarioEngine(TestEngine):
    def __init__(self, cluster: Cluster, pacer: Pacer) -> None:
        self.engine = cluster.client.engine
        self.store = cluster.database
        self.transport = cluster
        self.clock = cluster.clock
        self._stubs = cluster.stubs
        self._cluster = cluster
        self._pacer = pacer

    async def settle(self) -> None:
        await self._pacer.settle()

    async def tick(self, duration: Duration, *, stepwise: bool = False) -> list[RunResult[Any]]:
        seconds = to_seconds(duration, "duration of tick")
        await self.settle()
        until = round(self.clock.now() + seconds, 6)
        resumed: list[str] = []
        while True:
            stops = [*self._pacer.deadlines(), *self._pacer.ticks()] if stepwise else []
            resumed += await self._go_to(min([until, *stops]))
            if self.clock.now() >= until:
                runs = map(self._cluster.database.run, dict.fromkeys(resumed))
                return [await self._result_of(run) for run in runs if run is not None]

    async def finish(self, id: str, *, max_timers: int = 10_000) -> RunResult[Any]:
        check_count(max_timers, "max_timers")
        run_id, pacer = check_name(id, "run id"), self._pacer
        await self.settle()
        began_at, timers, asides = self.clock.now(), 0, 0
        while not has_stopped(run := self._run(run_id)):
            if timers == max_timers:
                raise endless(run, timers, self.clock.now() - began_at)
            deadlines, ticks = pacer.deadlines(), pacer.ticks()
            if not (stops := deadlines + (ticks if asides < STOPS_PER_SCHEDULE else [])):
                has_handler = self._cluster.handlers.__contains__
                raise cannot_finish(run, remedies(run, has_handler), bool(ticks))
            await self._go_to(stop := min(stops))
            has_moved = self._run(run_id).epoch != run.epoch
            timers, asides = timers + 1, 0 if has_moved else asides + (stop in ticks)
        return await self._result_of(run)

    async def _go_to(self, when: float) -> list[str]:
        """The runs that time woke, or that schedules started."""
        database = self._cluster.database
        before = database.rows
        self.clock.set(max(when, self.clock.now()))
        await self.settle()
        now = self.clock.now()
        return [r.id for r in database.rows.values() if self._was_resumed(r, before.get(r.id), now)]

    def _was_resumed(self, row: Row, before: Row | None, now: float) -> bool:
        if before is None:
            definition = self._cluster.registry.find(row.workflow, row.version)
            return row.parent is None and definition is not None and bool(definition.schedule)
        if before.deadline is not None and before.deadline <= now:
            return True
        return any(kind == "limit" for kind, _, _ in before.waits) and row.waits != before.waits

    async def _do(self, action: Callable[[], Awaitable[Out]]) -> Out:
        answer = await action()
        await self.settle()
        return answer

    async def _result(self, run_id: str) -> RunResult[Any]:
        return await self._result_of(self._run(run_id))

    def _run(self, run_id: str) -> StoredRun:
        if (run := self._cluster.database.run(run_id)) is None:
            raise run_not_found(run_id)
        return run

    async def _result_of(self, run: StoredRun) -> RunResult[Any]:
        run = await self._cluster.fetcher.with_output(run, patient=False)
        return views.result_of(run, self._cluster.registry.find(run.workflow, run.version))
