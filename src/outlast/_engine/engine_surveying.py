"""The part of `Engine` that looks over many runs, and at workers and schedules."""

import asyncio
import os
import re
from collections.abc import Iterable
from datetime import datetime
from functools import partial

from outlast._engine import scheduler, views
from outlast._engine.health import CLOSED, Health
from outlast._engine.registry import Registry
from outlast._engine.session import Session
from outlast._engine.waiters import run_not_found
from outlast._model.durations import Duration, format_seconds, to_seconds
from outlast._model.errors import EngineClosedError, InvalidOptionError
from outlast._model.limits import check_count, check_name
from outlast._model.runs import Period, RunPage, RunSummary, ScheduleInfo, WorkerInfo, to_datetime
from outlast._model.status import Status
from outlast._workflow.schedules import Cron, Every
from outlast.stores.contract import ANY_VERSION, RunQuery, StateStore, StoredRun, WorkflowKey
from outlast.stores.notes import LAST_KEY

MAX_LISTED = 10_000

_REACH = 50_000  # about how many runs a scan passes over
_MAX_COUNTED = 10**9
_MAX_PERIODS = 10_000
_MAX_CHARTED_S = 10 * 366 * 86_400
_MAX_SCHEDULES = 100_000


class Surveying:
    store: StateStore
    _registry: Registry
    _session: Session | None
    _pid: int

    def _open_session(self) -> Session:
        session = self._session
        if session is None:
            raise EngineClosedError(
                "The engine is not open. Use `async with Engine(...) as engine`."
            )
        if asyncio.get_running_loop() is not session.facilities.loop:
            raise EngineClosedError(
                "The engine is open on another event loop. In a workflow's body, move the call "
                "into a step; from other threads, use SyncEngine."
            )
        return session

    async def _existing(self, run_id: str) -> StoredRun:
        facilities = self._open_session().facilities
        runs = await facilities.ask(lambda: self.store.get_runs(facilities.namespace, [run_id]))
        if not runs:
            raise run_not_found(run_id)
        return runs[0]

    async def _served(self) -> set[WorkflowKey]:
        return await self._open_session().served()

    async def list_runs(
        self,
        *,
        status: Status | str | Iterable[Status | str] | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        parent: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> list[RunSummary]:
        """Runs, newest first. For the next page, give the last run's id as `after`."""
        facilities = self._open_session().facilities
        check_count(limit, "limit", MAX_LISTED)
        query = _query_of(status, workflow, tag, parent, limit, after)
        runs = await facilities.ask(lambda: self.store.list_runs(facilities.namespace, query))
        if after is not None and not runs:
            await self._existing(after)
        served = await self._served()
        return [views.summary_of(run, served) for run in runs]

    async def scan_runs(
        self,
        *,
        status: Status | str | Iterable[Status | str] | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        parent: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> RunPage:
        """As `list_runs`, but where few runs match it stops early, and says where to go on."""
        facilities = self._open_session().facilities
        check_count(limit, "limit", MAX_LISTED)
        query = _query_of(status, workflow, tag, parent, limit + 1, after)
        scan = partial(self.store.scan_runs, facilities.namespace, query, _REACH)
        runs, last = await facilities.ask(scan)
        if after is not None and not runs:
            await self._existing(after)
        served = await self._served()
        summaries = tuple(views.summary_of(run, served) for run in runs[:limit])
        return RunPage(summaries, summaries[-1].id if len(runs) > limit else last)

    async def find_runs(self, prefix: str, *, limit: int = 100) -> list[RunSummary]:
        """The runs whose ids begin with `prefix`, in the order of their ids."""
        facilities, prefix = self._open_session().facilities, check_name(prefix, "prefix")
        check_count(limit, "limit", MAX_LISTED)
        find = partial(self.store.find_runs, facilities.namespace, prefix, limit)
        runs, served = await facilities.ask(find), await self._served()
        return [views.summary_of(run, served) for run in runs]

    async def count_runs(
        self, *, status: Status | str | Iterable[Status | str] | None = None, limit: int = 100_000
    ) -> dict[Status, int]:
        """How many runs have each status. A count stops at `limit`."""
        facilities = self._open_session().facilities
        check_count(limit, "limit", _MAX_COUNTED)
        wanted = list(Status) if status is None else _statuses(status)
        count = partial(self.store.count_runs, facilities.namespace)
        return await facilities.ask(lambda: {each: count(each, limit) for each in wanted})

    async def count_ended_runs(
        self, *, period: Duration = "1m", periods: int = 60, limit: int = 100_000
    ) -> list[Period]:
        """How many runs ended in each of the last `periods`, of which the last is under way.

        Only the latest `limit` runs are counted, and the periods that may lack some are `capped`.
        """
        facilities, period_s = self._open_session().facilities, to_seconds(period, "period")
        check_count(periods, "periods", _MAX_PERIODS)
        check_count(limit, "limit", _MAX_COUNTED)
        if period_s < 1 or period_s * periods > _MAX_CHARTED_S:
            raise InvalidOptionError(
                f"period is {period!r:.40}. Give a second or more, and at most 10 years in all."
            )
        since = (facilities.now() // period_s - periods + 1) * period_s
        count = partial(self.store.count_ended, facilities.namespace, since, period_s, limit)
        counts = await facilities.ask(count)
        capped_until = min(counts)[0] if sum(counts.values()) >= limit else -1
        return [
            Period(
                to_datetime(since + n * period_s),
                to_datetime(since + (n + 1) * period_s),
                {status: counts.get((n, status), 0) for status in Status if status.terminal},
                capped=n <= capped_until,
            )
            for n in range(periods)
        ]

    def health(self) -> Health:
        """How this engine is doing. It does no I/O, and any thread may call it."""
        session = self._session
        return CLOSED if session is None or self._pid != os.getpid() else session.health()

    async def list_workers(self) -> list[WorkerInfo]:
        """The live workers of all processes, by id."""
        facilities = self._open_session().facilities
        workers = await facilities.ask(lambda: self.store.live_workers(facilities.namespace))
        return [
            WorkerInfo(each.id, tuple(sorted(k for k in each.workflows if k[1] != ANY_VERSION)))
            for each in sorted(workers, key=lambda worker: worker.id)
        ]

    async def list_schedules(self) -> list[ScheduleInfo]:
        """The schedules that workers have announced, by workflow, each with its next tick."""
        facilities = self._open_session().facilities
        notes = await facilities.read_notes(scheduler.TOPIC, "", LAST_KEY, _MAX_SCHEDULES)
        served, now, found = await self._served(), to_datetime(facilities.now()), []
        for workflow, note in notes:
            if (cursor := scheduler._read(note)) is not None and cursor.rule is not None:
                rule, next_at = _rule_and_next_tick(str(cursor.rule), now)
                info = ScheduleInfo(
                    workflow=workflow,
                    version=cursor.version,
                    rule=rule,
                    next_at=next_at,
                    served=(workflow, cursor.version) in served,
                    last_run=cursor.runs[-1] if cursor.runs else None,
                )
                found.append(info)
        return found


def _rule_and_next_tick(stored: str, now: datetime) -> tuple[str, datetime | None]:
    """Of what `Schedule._rule` wrote."""
    try:
        if every := re.fullmatch(r"every (\d{1,15})ms", stored):
            interval = format_seconds(int(every[1]) / 1000)
            return f"every {interval}", Every(interval).upcoming(1, after=now)[0]
        line, _, zone = stored.rpartition(" ")
        return stored, Cron(line, tz=zone).upcoming(1, after=now)[0].astimezone(now.tzinfo)
    except InvalidOptionError:
        return stored, None


def _query_of(
    status: Status | str | Iterable[Status | str] | None,
    workflow: str | None,
    tag: str | None,
    parent: str | None,
    limit: int,
    after: str | None,
) -> RunQuery:
    return RunQuery(
        statuses=None if status is None else _statuses(status),
        workflow=None if workflow is None else check_name(workflow, "workflow name"),
        tag=None if tag is None else check_name(tag, "tag"),
        parent=None if parent is None else check_name(parent, "run id"),
        after=None if after is None else check_name(after, "run id"),
        limit=limit,
    )


def _statuses(given: Status | str | Iterable[Status | str]) -> list[Status]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    try:
        return [Status(str(name).lower()) for name in names]
    except ValueError:
        raise InvalidOptionError(
            f"status is {given!r:.80}. Give one or more of: {', '.join(Status)}."
        ) from None
