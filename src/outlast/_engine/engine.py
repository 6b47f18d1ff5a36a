"""`Engine`: starts runs, reads them and, unless told not to, works on them."""

import asyncio
import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Self, TypedDict, TypeVar, Unpack, overload

from outlast._engine import messages, views
from outlast._engine.facilities import Facilities
from outlast._engine.handlers import Handlers
from outlast._engine.registry import Registry, unknown_workflow
from outlast._engine.run import Run
from outlast._engine.runtime import Runtime
from outlast._engine.session import Session
from outlast._engine.settings import Settings
from outlast._engine.waiters import has_reached, run_not_found
from outlast._model.durations import Duration, format_seconds, to_seconds
from outlast._model.errors import (
    EngineClosedError,
    InvalidOptionError,
    OutlastError,
    RunFinishedError,
    WaitTimeoutError,
)
from outlast._model.history import RunHistory
from outlast._model.limits import check_count, check_name
from outlast._model.runs import RawJson, RunInfo, RunResult, RunSummary, Signal
from outlast._model.status import TERMINAL, Status
from outlast._model.timeline import StepRecord
from outlast._workflow.calls import deadline
from outlast._workflow.definition import (
    AnyWorkflow,
    Definition,
    Factory,
    Startable,
    StartableAlone,
    definition_of,
)
from outlast.stores.contract import RunQuery, Send, StateStore, StoredRun, Verdict, WorkflowKey
from outlast.stores.sqlite.store import Setup
from outlast.stores.urls import store_at
from outlast.transports.contract import Handler, Transport
from outlast.transports.database import DatabaseTransport

In = TypeVar("In")
Out = TypeVar("Out")

_AT_REST = TERMINAL | {Status.SUSPENDED, Status.BLOCKED}
_MAX_LISTED = 10_000
_WARN_UNSERVED_AFTER_S = 3.0

logger = logging.getLogger("outlast")


class StartOptions(TypedDict, total=False):
    id: str | None
    priority: int
    tags: Iterable[str]
    delay: Duration | None


class Engine:
    """A client and a worker on one database. Use it as `async with Engine(...) as engine`.

    `url` is a path, `sqlite:///path`, `memory://` or a store; by default `$OUTLAST_URL`, then
    `outlast.db`. `work=False` makes a client that runs nothing.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | StateStore | None = None,
        *,
        workflows: Iterable[AnyWorkflow] = (),
        handlers: Mapping[str, Handler] | None = None,
        namespace: str = "default",
        work: bool = True,
        transport: Transport | None = None,
        only_runs: Iterable[str] | None = None,
        max_runs: int = 1_000,
        max_threads: int = 64,
        max_handlers: int = 32,
        lease: Duration = 30,
        max_stall: Duration = 300,
        drain_timeout: Duration | None = 10,
        setup: Setup = "always",
        on_step: Callable[[str, StepRecord], None] | None = None,
        _runtime: Runtime | None = None,
    ) -> None:
        self._runtime = _runtime or Runtime()
        self._settings = Settings(
            namespace=check_name(namespace, "namespace"),
            only_runs=None if only_runs is None else _run_ids(only_runs),
            max_runs=max_runs,
            max_threads=max_threads,
            handlers=Handlers(handlers, max_handlers, work=work),
            lease_s=to_seconds(lease, "lease"),
            max_stall_s=to_seconds(max_stall, "max_stall"),
            on_step=on_step,
        )
        self._drain_timeout_s = _optional_seconds(drain_timeout, "drain_timeout")
        self._work = work
        self._owns_store = not isinstance(url, StateStore)
        self.store: StateStore = (
            url
            if isinstance(url, StateStore)
            else store_at(
                url,
                setup=setup,
                clock=lambda: round(self._runtime.time(), 6),
                virtual=type(self._runtime).time is not Runtime.time,
            )
        )
        if not isinstance(transport, Transport | None):  # not shown: a URL may hold a password
            raise InvalidOptionError(
                f"transport is a {type(transport).__name__}. Give one such as RedisTransport(url)."
            )
        self.transport: Transport = transport or DatabaseTransport()
        self._registry = Registry()
        self._session: Session | None = None
        self._warnings: set[asyncio.Task[None]] = set()
        if isinstance(workflows, str) or not isinstance(workflows, Iterable):
            raise InvalidOptionError(
                f"workflows is {workflows!r:.60}. Give a list, such as workflows=[checkout]."
            )
        for each in workflows:
            self.register(each)

    def register(
        self,
        workflow: AnyWorkflow,
        *,
        name: str | None = None,
        version: str | None = None,
        factory: Factory | None = None,
    ) -> None:
        """Serve a workflow. A sync or async `factory(cls)` builds a class's instances."""
        self._registry.add(definition_of(workflow, name=name, version=version, factory=factory))
        if self._session is not None and self._session.worker is not None:
            self._session.worker.membership.refresh()

    # Opening and closing

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Connect and begin to work, where `async with` does not fit."""
        if self._session is not None:
            raise InvalidOptionError("The engine is open already. Close it first.")
        facilities = Facilities(self.store, self.transport, self._runtime, self._settings)
        # Set first, because a recovered run's step may use the engine before this returns.
        self._session = session = Session(facilities, self._registry, work=self._work)
        try:
            await session.open()
        except BaseException:
            await self._shut_down(session)
            raise

    async def drain(self, timeout: Duration | None = None) -> bool:
        """Take no more work, let the steps in flight finish, and hand every run back.

        False if `timeout` cut steps off; they will run again. The engine still works as a client.
        """
        timeout_s = _optional_seconds(timeout, "timeout")
        return await self._open_session().dispatching.drain(timeout_s)

    async def close(self) -> None:
        """Drain for up to `drain_timeout`, and disconnect."""
        if (session := self._session) is not None:
            try:
                await self.drain(self._drain_timeout_s)
            finally:
                await self._shut_down(session)

    async def _shut_down(self, session: Session) -> None:
        if self._session is not session:
            return
        self._session = None
        try:
            await session.close()
        finally:
            for warning in self._warnings:
                warning.cancel()
            if self._owns_store:
                self.store.close()
            session.facilities.close()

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

    # Starting runs

    @overload
    async def start(
        self, workflow: Startable[In, Out], input: In | RawJson, **options: Unpack[StartOptions]
    ) -> Run[Out]: ...
    @overload
    async def start(
        self, workflow: StartableAlone[Out], input: None = None, **options: Unpack[StartOptions]
    ) -> Run[Out]: ...
    @overload
    async def start(
        self, workflow: str, input: object = None, **options: Unpack[StartOptions]
    ) -> Run[Any]: ...
    async def start(
        self,
        workflow: object,
        input: object = None,
        *,
        id: str | None = None,
        priority: int = 0,
        tags: Iterable[str] = (),
        delay: Duration | None = None,
    ) -> Run[Any]:
        """Enqueue a run, durably. The same `id` again gives the same run.

        A name takes the newest version. Runs of higher `priority` are claimed first.
        """
        facilities = self._open_session().facilities
        run_id = self._runtime.token() if id is None else check_name(id, "run id")
        wake_at = None if delay is None else deadline(facilities.now() + to_seconds(delay, "delay"))
        definition: Definition | None
        if isinstance(workflow, str):
            definition = self._registry.find(check_name(workflow, "workflow name"))
            if definition is None:
                await self._require_known_elsewhere(workflow)
        else:
            definition = self._registry.resolve(workflow)
        start = messages.start_of(
            run_id, definition or str(workflow), input, priority, tags, wake_at
        )
        outcome = await facilities.committer.write(start)
        if isinstance(outcome, StoredRun):
            messages.require_same_start(outcome, start, definition)
        return Run(self, run_id, definition)

    async def _require_known_elsewhere(self, name: str) -> None:
        """A bare client knows no workflows, and may start runs before their workers are up."""
        if self._work or self._registry.keys():
            known = {name for name, _ in (*await self._served(), *self._registry.keys())}
            if name not in known:
                raise unknown_workflow(name, known)

    @overload
    async def run(
        self, workflow: Startable[In, Out], input: In | RawJson, **options: Unpack[StartOptions]
    ) -> Out: ...
    @overload
    async def run(
        self, workflow: StartableAlone[Out], input: None = None, **options: Unpack[StartOptions]
    ) -> Out: ...
    @overload
    async def run(
        self, workflow: str, input: object = None, **options: Unpack[StartOptions]
    ) -> Any: ...
    async def run(
        self, workflow: Any, input: object = None, **options: Unpack[StartOptions]
    ) -> Any:
        """`start`, then `result`."""
        return await (await self.start(workflow, input, **options)).result()

    # Talking to runs

    @overload
    async def signal(
        self, run_id: str, name: Signal[In], payload: In | RawJson, *, id: str | None = None
    ) -> None: ...
    @overload
    async def signal(
        self, run_id: str, name: str, payload: object = None, *, id: str | None = None
    ) -> None: ...
    async def signal(
        self, run_id: str, name: str | Signal[Any], payload: object = None, *, id: str | None = None
    ) -> None:
        """Send a signal, durably. It is kept until the run waits for it. One `id` counts once."""
        committer = self._open_session().facilities.committer
        signal_id = self._runtime.token() if id is None else check_name(id, "signal id")
        letter = messages.letter_of(signal_id, name, payload)
        verdict = await committer.write(Send(check_name(run_id, "run id"), letter))
        if verdict is Verdict.NOT_FOUND:
            raise run_not_found(run_id)
        if verdict is Verdict.FINISHED:
            raise RunFinishedError(f'Run "{run_id}" has ended, so the signal was not sent.')

    async def resume_due_timers(self) -> list[str]:
        """Fire the timers that are due now, and give the ids of their runs.

        A worker does this by itself; call it after moving a clock of your own.
        """
        worker = self._open_session().worker
        return [] if worker is None else await worker.resume_due_timers()

    # Reading runs

    async def wait_for_run(
        self, id: str, *, terminal: bool = True, timeout: Duration | None = None
    ) -> RunResult[Any]:
        """Wait until a run has ended; with `terminal=False`, or is suspended or blocked."""
        run = await self._wait(
            check_name(id, "run id"), TERMINAL if terminal else _AT_REST, timeout
        )
        return views.result_of(run, self._registry.find(run.workflow, run.version))

    async def get_run(self, id: str) -> RunInfo:
        """A run, with what it waits for or why it is blocked. Raises `RunNotFoundError`."""
        run = await self._existing(check_name(id, "run id"))
        definition = self._registry.find(run.workflow, run.version)
        return views.info_of(run, await self._served(), definition)

    async def get_history(self, id: str) -> RunHistory:
        """All that a run has recorded. Raises `RunNotFoundError`."""
        facilities, run_id = self._open_session().facilities, check_name(id, "run id")
        loaded = await facilities.ask(lambda: self.store.load(facilities.namespace, run_id))
        if loaded is None:
            raise run_not_found(run_id)
        return views.history_of(loaded)

    async def list_runs(
        self,
        *,
        status: Status | str | Iterable[Status | str] | None = None,
        workflow: str | None = None,
        tag: str | None = None,
        limit: int = 100,
        after: str | None = None,
    ) -> list[RunSummary]:
        """Runs, newest first. For the next page, give the last run's id as `after`."""
        facilities = self._open_session().facilities
        check_count(limit, "limit", _MAX_LISTED)
        query = RunQuery(
            statuses=None if status is None else _statuses(status),
            workflow=None if workflow is None else check_name(workflow, "workflow name"),
            tag=None if tag is None else check_name(tag, "tag"),
            after=None if after is None else check_name(after, "run id"),
            limit=limit,
        )
        runs = await facilities.ask(lambda: self.store.list_runs(facilities.namespace, query))
        if after is not None and not runs:
            await self._existing(after)
        served = await self._served()
        return [views.summary_of(run, served) for run in runs]

    async def _existing(self, run_id: str) -> StoredRun:
        facilities = self._open_session().facilities
        runs = await facilities.ask(lambda: self.store.get_runs(facilities.namespace, [run_id]))
        if not runs:
            raise run_not_found(run_id)
        return runs[0]

    async def _served(self) -> set[WorkflowKey]:
        session = self._open_session()
        facilities, worker = session.facilities, session.worker
        workers = await facilities.ask(lambda: self.store.live_workers(facilities.namespace))
        own = () if worker is None or worker.draining else self._registry.keys()
        return {*own, *(key for each in workers for key in each.workflows)}

    async def _wait(
        self, run_id: str, statuses: Collection[Status], timeout: Duration | None
    ) -> StoredRun:
        waiters = self._open_session().waiters
        timeout_s = _optional_seconds(timeout, "timeout")
        warning = self._runtime.set_alarm(_WARN_UNSERVED_AFTER_S, lambda: self._warn_soon(run_id))
        try:
            if timeout_s is None:
                return await waiters.wait(run_id, statuses)
            async with asyncio.timeout(timeout_s):
                return await waiters.wait(run_id, statuses)
        except TimeoutError:
            pass
        finally:
            warning.cancel()
        run = await self._existing(run_id)
        if has_reached(run, statuses):
            return run
        summary = views.summary_of(run, await self._served())
        raise WaitTimeoutError(f"After {format_seconds(timeout_s or 0)}, {views.describe(summary)}")

    def _warn_soon(self, run_id: str) -> None:
        async def warn_if_unserved() -> None:
            try:
                summary = await self.get_run(run_id)
            except OutlastError:
                return  # the wait itself reports it
            if not summary.served:
                logger.warning("Still waiting: %s", views.describe(summary))

        if self._session is not None and run_id not in self._session.waiters.held_here:
            warning = asyncio.create_task(warn_if_unserved())
            self._warnings.add(warning)
            warning.add_done_callback(self._warnings.discard)


def _optional_seconds(duration: Duration | None, what: str) -> float | None:
    return None if duration is None else to_seconds(duration, what)


def _run_ids(given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InvalidOptionError(f"only_runs is {given!r:.60}. Give a list of run ids.")
    return tuple(dict.fromkeys(check_name(each, "run id") for each in given))


def _statuses(given: Status | str | Iterable[Status | str]) -> list[Status]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    try:
        return [Status(str(name).lower()) for name in names]
    except ValueError:
        raise InvalidOptionError(
            f"status is {given!r:.80}. Give one or more of: {', '.join(Status)}."
        ) from None
