"""Decides, whenever nothing can run, whether the cluster is at rest and how far time may move.

Time creeps while anything is under way or amiss, so that polls and leases do their work. It leaps
when the database shows that all is waiting for later.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

from outlast._model.durations import format_seconds
from outlast.testing._reports import remedies, standing_of
from outlast.testing._simulation.audit import BrokenGuarantee
from outlast.testing._simulation.cluster import Cluster
from outlast.testing._simulation.database import Row
from outlast.testing._simulation.outside import waits_outside
from outlast.testing._simulation.visits import visit_in

_SECOND_US = 1_000_000
_STALLED_US = 45 * _SECOND_US
_IDLE_PLACE_US = 20 * _SECOND_US  # a place whose offer was lost with a worker lapses sooner
_LAST_LOOK_US = 3 * _SECOND_US
_MAX_LEAPS = 10_000
_RUNS_SHOWN = 5


class Pacer:
    def __init__(self, cluster: Cluster, at_rest: Callable[[], Awaitable[None]]) -> None:
        self.scenario_tasks: list[asyncio.Task[Any]] = []
        self._cluster = cluster
        self._loop = cluster.loop
        self._at_rest = at_rest
        self._resting: list[asyncio.Future[None]] = []
        self._leaps = 0

    async def settle(self) -> None:
        """Return once only time or the scenario can make anything happen."""
        self._resting.append(rest := self._loop.create_future())
        self._cluster.progressed()
        self._leaps = 0
        await rest

    def on_idle(self) -> None:
        cluster, loop = self._cluster, self._loop
        soonest_us = loop.next_timer_us() or loop.now_us + _SECOND_US
        if any(map(waits_outside, self._users_tasks())):
            # Real work takes no virtual time, unless it takes long.
            if not loop.wait_for_real((soonest_us - loop.now_us) / 1e6):
                loop.advance_to(soonest_us)
            return
        if self._is_busy():
            loop.advance_to(soonest_us)
            return
        timers = [each for each in loop.work_timers() if each[1].is_running]
        # What a step left behind, such as a pool's upkeep, is work only if another may need it.
        is_needed = any(node.visits for node in cluster.workers)
        at_work = any(
            owner is not cluster.client and (is_needed or visit_in(context) is None)
            for _, owner, context in timers
        )
        if (amiss := next(self._unrest(), None)) is not None:
            if at_work:
                cluster.progressed()
            elif loop.now_us - cluster.progress_us > _STALLED_US:
                cluster.fail(self._stall(amiss))
            loop.advance_to(soonest_us)
        elif self._resting and not at_work:
            resting, self._resting = self._resting, []
            cluster.client.spawn(lambda: self._rest(resting))
        else:
            self._leap([when for when, _, _ in timers], soonest_us)

    async def _rest(self, resting: list[asyncio.Future[None]]) -> None:
        try:
            await self._at_rest()
        except Exception as error:
            self._cluster.fail(error)
            return
        for rest in resting:
            if not rest.done():
                rest.set_result(None)

    def _stall(self, amiss: str) -> AssertionError:
        problem = f"Work does not converge: after {format_seconds(_STALLED_US / 1e6)}, {amiss}."
        for node in self._cluster.workers:
            if node.visits and (worker := node.worker) is not None:
                is_loading = any(driver.loading for driver in worker.drivers.values())
                if is_loading or worker.room() <= 0:  # the user's code may hold it up
                    return AssertionError("\n".join([problem, *self._cluster.whereabouts()]))
        return BrokenGuarantee(problem)

    def _users_tasks(self) -> Iterator[asyncio.Task[Any]]:
        for node in self._cluster.workers:
            if node.is_running:
                for visit in node.visits:
                    yield from visit.tasks
        if not self._resting:
            self.scenario_tasks = [task for task in self.scenario_tasks if not task.done()]
            yield from self.scenario_tasks

    def _is_busy(self) -> bool:
        if self._cluster.client.errands:
            return True
        for node in self._cluster.workers:
            if node.errands or (session := node.engine._session) is None:
                return True
            if session.facilities.chores or not session.facilities.committer.idle:
                return True
        return False

    def _leap(self, timers_us: list[int], soonest_us: int) -> None:
        cluster, loop = self._cluster, self._loop
        times_us = [*timers_us, *map(cluster.clock.loop_us, self.deadlines() + self.ticks())]
        if not times_us or self._leaps > _MAX_LEAPS:
            if loop.now_us - cluster.progress_us > _LAST_LOOK_US:
                cluster.fail(AssertionError(self._why_nothing_comes(bool(times_us))))
            loop.advance_to(soonest_us)
        elif (when_us := min(times_us)) > loop.now_us + _SECOND_US:
            self._leaps += 1
            cluster.leap_to(when_us)
        else:
            loop.advance_to(min(soonest_us, when_us))

    # What time will bring

    def deadlines(self) -> list[float]:
        """Of the runs' timers, and of the rates that they wait for."""
        times: list[float | None] = []
        rows = [row for row in self._cluster.database.rows.values() if not row.has_ended]
        in_line = [row for row in rows if _limits_of(row)]
        times += (row.deadline for row in rows)
        times += (row.wake_at for row in in_line)
        for node in self._cluster.workers:
            if (worker := node.worker) is not None:
                times += (driver._alarm.when for driver in worker.drivers.values())
                times.append(worker.limiter.next_at if in_line else None)
        now = self._cluster.clock.now()
        return [when for when in times if when is not None and when > now]

    def ticks(self) -> list[float]:
        now = self._cluster.clock.now()
        return [when for when in self._ticks() if when > now]

    def _ticks(self) -> list[float]:
        sessions = filter(None, (node.engine._session for node in self._cluster.workers))
        return [when for session in sessions for when in session.scheduler.next_ticks.values()]

    # What is amiss

    def _unrest(self) -> Iterator[str]:
        cluster = self._cluster
        now = cluster.clock.now()
        for row in cluster.database.rows.values():
            if not row.has_ended and (amiss := self._amiss_with(row, now)):
                yield f'run "{row.id}" {amiss}'
        for node in cluster.workers:
            if (worker := node.worker) is not None:
                for run_id, driver in worker.drivers.items():
                    if driver.is_due(now):
                        yield f'a timer of run "{run_id}" has not fired'
                    if driver not in worker._resting and not driver.effects.attempts:
                        yield f'{node.name} holds run "{run_id}" and does nothing for it'
        if any(when <= now for when in self._ticks()):
            yield "a schedule's tick has not started its run"

    def _amiss_with(self, row: Row, now: float) -> str | None:
        cluster = self._cluster
        if cluster.registry.find(row.workflow, row.version) is None:
            return None
        if row.owner is not None and not self._is_held(row):
            return "belongs to a worker that does not have it"
        if row.ready or (row.wake_at is not None and row.wake_at <= now):
            return "is due and nobody takes it"
        if row.has_mail and row.status in ("suspended", "running"):
            return "has mail that it does not read"
        if (deadline := row.deadline) is not None and deadline <= now:
            return "waits for a time that has passed"
        if row.status == "pending" and deadline is None and not self._is_behind_another(row):
            return "is pending and nothing will start it"
        for kind, name, _ in row.waits:
            if kind == "child" and (child := cluster.database.rows.get(name)) and child.has_ended:
                return f'waits for its child "{name}", which has ended'
            if kind == "remote_step" and name in cluster.handlers and not self._is_served(row):
                return f'waits for the remote step "{name}", which no handler begins'
        is_recent = self._loop.now_us - cluster.progress_us < _IDLE_PLACE_US
        is_suspect = is_recent or not self._has_rate_ahead()
        if is_suspect and not all(map(self._is_rightly_full, _limits_of(row))):
            return "waits for a place"
        return None

    def _is_held(self, row: Row) -> bool:
        for node in self._cluster.workers:
            if node.id == row.owner and (worker := node.worker) is not None:
                driver = worker.drivers.get(row.id)
                return driver is not None and driver.run.epoch == row.epoch
        return False

    def _is_behind_another(self, row: Row) -> bool:
        return row.ties.held and any(
            other.ties.singleton == row.ties.singleton and not (other.ties.held or other.has_ended)
            for other in self._cluster.database.rows.values()
        )

    def _is_served(self, row: Row) -> bool:
        executions = (each for node in self._cluster.workers for each in node.executions)
        return any(each.call is None and each.run_id == row.id for each in executions)

    def _is_rightly_full(self, name: str | None) -> bool:
        cluster = self._cluster
        limit = (cluster.setup.engine_options.get("limits") or {}).get(name)
        if limit is not None and limit.rate is not None:
            return self._has_rate_ahead()
        return any(node.executions for node in cluster.workers)

    def _has_rate_ahead(self) -> bool:
        """A run may hold one place while it waits for a rate."""
        return any(node.worker and node.worker.limiter.next_at for node in self._cluster.workers)

    def _why_nothing_comes(self, is_endless: bool) -> str:
        cluster = self._cluster
        why = f"{_MAX_LEAPS:,} timers did not bring" if is_endless else "cannot happen"
        lines = [f"The scenario waits for something that {why}."]
        unfinished = [row.id for row in cluster.database.rows.values() if not row.has_ended]
        for run in filter(None, map(cluster.database.run, unfinished[:_RUNS_SHOWN])):
            lines.append(f'Run "{run.id}" is {standing_of(run)}.')
            lines += remedies(run, cluster.handlers.__contains__)
        return "\n".join(lines)


def _limits_of(row: Row) -> list[str | None]:
    """None stands for its workflow's `concurrency`."""
    waits = [(kind, name) for kind, name, _ in row.waits if kind in ("limit", "concurrency")]
    return [name if kind == "limit" else None for kind, name in waits]
