"""`Engine`: starts runs, reads them and, unless told not to, works on them."""

import inspect
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypedDict, TypeVar, Unpack, overload

from outlast._engine import messages
from outlast._engine.engine_steering import Steering
from outlast._engine.facilities import Facilities
from outlast._engine.handlers import Handlers
from outlast._engine.messages import Signals
from outlast._engine.registry import Registry, unknown_workflow
from outlast._engine.run import Run
from outlast._engine.runtime import Runtime
from outlast._engine.session import Session
from outlast._engine.settings import (
    BLOB_THRESHOLD_BYTES,
    OnEvict,
    Options,
    RetentionOption,
    Settings,
    retention_by_status,
)
from outlast._model.durations import Duration, optional_seconds, to_seconds
from outlast._model.errors import EngineClosedError, InvalidOptionError
from outlast._model.flow import Limit
from outlast._model.limits import check_name
from outlast._model.refusals import ignoring_blobs
from outlast._model.runs import RawJson
from outlast._model.timeline import StepRecord
from outlast._workflow.calls import deadline
from outlast._workflow.decorator import AnyWorkflow, Startable, StartableAlone, definition_of
from outlast._workflow.definition import Definition, Factory
from outlast.admission.contract import Admission
from outlast.admission.database import DatabaseAdmission
from outlast.blobs.contract import BlobStore
from outlast.stores.contract import (
    Outcome,
    Send,
    Start,
    StateStore,
    StoredRun,
)
from outlast.stores.sqlite.store import Setup
from outlast.stores.urls import store_at
from outlast.transports.contract import Handler, Transport
from outlast.transports.database import DatabaseTransport

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.trace import TracerProvider

In = TypeVar("In")
Out = TypeVar("Out")


class StartOptions(TypedDict, total=False):
    id: str | None
    priority: int
    tags: Iterable[str]
    delay: Duration | None
    signals: Signals | None
    connection: object


class Engine(Steering):
    """A client and a worker on one database. Use it as `async with Engine(...) as engine`.

    `url` is a path, `sqlite:///path`, `memory://` or a store; by default `$OUTLAST_URL`, then
    `outlast.db`. `work=False` makes a client that runs nothing. Runs that ended longer ago than
    `retention` are handed to `on_evict`, and deleted. Payloads of more than `blob_threshold` bytes
    go to `blobs`, which the engine leaves open. Traces and metrics go to OpenTelemetry's global
    providers, if those are set by the time it opens, or to the ones that are given.
    """

    def __init__(
        self,
        url: str | os.PathLike[str] | StateStore | None = None,
        *,
        workflows: Iterable[AnyWorkflow] = (),
        handlers: Mapping[str, Handler] | None = None,
        limits: Mapping[str, Limit] | None = None,
        namespace: str = "default",
        work: bool = True,
        transport: Transport | None = None,
        admission: Admission | None = None,
        blobs: BlobStore | None = None,
        blob_threshold: int = BLOB_THRESHOLD_BYTES,
        retention: RetentionOption | None = None,
        on_evict: OnEvict | None = None,
        only_runs: Iterable[str] | None = None,
        max_runs: int = 1_000,
        max_threads: int = 64,
        max_handlers: int = 32,
        lease: Duration = 30,
        max_stall: Duration = 300,
        drain_timeout: Duration | None = 10,
        setup: Setup = "always",
        on_step: Callable[[str, StepRecord], None] | None = None,
        tracer_provider: "TracerProvider | None" = None,
        meter_provider: "MeterProvider | None" = None,
        _runtime: Runtime | None = None,
    ) -> None:
        self._options = {name: value for name, value in locals().items() if name != "self"}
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
            limits={} if limits is None else limits,
            admission=DatabaseAdmission() if admission is None else admission,
            retention_s=retention_by_status(retention),
            on_evict=on_evict,
            blobs=blobs,
            blob_threshold=blob_threshold,
            tracer_provider=tracer_provider,
            meter_provider=meter_provider,
        )
        self._options["only_runs"] = self._settings.only_runs  # an iterator would be used up
        self._drain_timeout_s = optional_seconds(drain_timeout, "drain_timeout")
        self._work = work
        is_virtual = self._runtime.is_virtual
        self._owns_store = not isinstance(url, StateStore)
        self.store: StateStore = (
            url
            if isinstance(url, StateStore)
            else store_at(
                url,
                setup=setup,
                clock=(lambda: round(self._runtime.time(), 6))
                if is_virtual
                else self._runtime.time,
                virtual=is_virtual,
            )
        )
        if not isinstance(transport, Transport | None):  # not shown: a URL may hold a password
            raise InvalidOptionError(
                f"transport is a {type(transport).__name__}. Give one such as RedisTransport(url)."
            )
        self.transport: Transport = transport or DatabaseTransport()
        self._registry = Registry()
        self._session: Session | None = None
        self._pid = os.getpid()  # of the process that opened it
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
        self._add(definition_of(workflow, name=name, version=version, factory=factory))

    def _add(self, definition: Definition) -> None:
        self._registry.add(definition)
        if self._session is not None and self._session.worker is not None:
            self._session.worker.membership.refresh()
            self._session.attend()

    @property
    def workflows(self) -> list[tuple[str, str]]:
        """The name and version of each workflow that it serves."""
        return [(each.name, each.version) for each in self._registry.all()]

    @property
    def options(self) -> Mapping[str, Any]:
        """What it was made with, by name, with defaults for the rest. Printing it hides the URL."""
        return Options({name: value for name, value in self._options.items() if name[0] != "_"})

    def with_options(self, **options: Any) -> "Engine":
        """Another engine, not yet open, with these options in place of its own.

        It serves what is registered here, and any `workflows` among the options.
        """
        engine = Engine(**{**self._options, "workflows": (), **options})
        for definition in self._registry.given():
            engine._add(definition)
        return engine

    # Opening and closing

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Connect and begin to work, where `async with` does not fit."""
        self._refuse_if_inherited()
        if self._session is not None:
            raise InvalidOptionError("The engine is open already. Close it first.")
        facilities = Facilities(self.store, self.transport, self._runtime, self._settings)
        self._pid = os.getpid()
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
        timeout_s = optional_seconds(timeout, "timeout")
        return await self._open_session().dispatching.drain(timeout_s)

    async def close(self) -> None:
        """Drain for up to `drain_timeout`, and disconnect. In a forked child it does nothing."""
        if (session := self._session) is not None and self._pid == os.getpid():
            try:
                await self.drain(self._drain_timeout_s)
                if session.facilities.observer is not None:
                    await session.facilities.observer.finish_reports()
            finally:
                await self._shut_down(session)

    async def _ensure_open(self) -> None:
        """For a subclass that opens at its first use."""

    def _open_session(self) -> Session:
        self._refuse_if_inherited()
        return super()._open_session()

    def _refuse_if_inherited(self) -> None:
        if self._session is not None and self._pid != os.getpid():
            raise EngineClosedError(
                "This engine was opened before the process forked, and belongs to the parent. "
                "Make another after the fork, as with engine.with_options()."
            )

    async def _shut_down(self, session: Session) -> None:
        if self._session is not session:
            return
        self._session = None
        try:
            await session.close()
            await self._settings.admission.close()
        finally:
            if self._owns_store:
                self.store.close()
            session.facilities.close()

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
        signals: Signals | None = None,
        connection: object = None,
    ) -> Run[Any]:
        """Enqueue a run, durably. The same `id` again gives the same run.

        A name takes the newest version. Runs of higher `priority` are claimed first. `signals`
        are there before the run begins. With a `connection` to the engine's database, the run is
        written in its open transaction, and exists only if that commits.
        """
        start, definition = await self._prepare_start(
            workflow,
            input,
            id=id,
            priority=priority,
            tags=tags,
            delay=delay,
            signals=signals,
            to_insert=connection is not None,
        )
        if connection is not None:
            inserted = self._insert(connection, start)
            outcome = await inserted if inspect.isawaitable(inserted) else inserted
            messages.require_inserted(await self._comparable(outcome, start), start, definition)
            return Run(self, start.run_id, definition)
        outcome = await self._open_session().facilities.committer.write(start)
        if isinstance(outcome := await self._comparable(outcome, start), StoredRun):
            messages.require_same_start(outcome, start, definition)
            for letter in start.letters:
                committer = self._open_session().facilities.committer
                messages.require_sent(outcome.id, await committer.write(Send(outcome.id, letter)))
        return Run(self, start.run_id, definition)

    async def _prepare_start(
        self,
        workflow: object,
        input: object,
        *,
        id: str | None = None,
        priority: int = 0,
        tags: Iterable[str] = (),
        delay: Duration | None = None,
        signals: Signals | None = None,
        to_insert: bool = False,
    ) -> tuple[Start, Definition | None]:
        facilities = self._open_session().facilities
        run_id = self._runtime.run_id() if id is None else check_name(id, "run id")
        wake_at = None if delay is None else deadline(facilities.now() + to_seconds(delay, "delay"))
        definition: Definition | None
        if isinstance(workflow, str):
            definition = self._registry.find(check_name(workflow, "workflow name"))
            if definition is None:
                await self._require_known_elsewhere(workflow)
        else:
            definition = self._registry.resolve(workflow)
        # With blobs, `_insert` refuses what is too large, and says why they do not help.
        is_plain = to_insert and self._settings.blobs is None
        with ignoring_blobs() if is_plain else self._encoding():
            start = messages.start_of(
                run_id, definition or str(workflow), input, priority, tags, wake_at
            )
            if signals is not None:
                start.letters = messages.letters_of(signals)
        if facilities.observer is not None:
            start.origin = facilities.observer.caller()
        return start, definition

    async def _comparable(self, outcome: Outcome, start: Start) -> Outcome:
        if not isinstance(outcome, StoredRun):
            return outcome
        return await self._open_session().facilities.fetcher.with_input_like(outcome, start.input)

    def _insert(self, connection: object, start: Start) -> Outcome | Awaitable[Outcome]:
        # Its worker puts it in line: a lock taken here would last as long as the caller likes.
        start.singleton = None
        if self._settings.blobs is not None:
            messages.require_insertable(start)
        return self.store.insert(connection, self._settings.namespace, start)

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

    async def resume_due_timers(self) -> list[str]:
        """Fire the timers that are due now, and give the ids of their runs.

        A worker does this by itself; call it after moving a clock of your own. Runs for which
        it has no room are left for later.
        """
        session = self._open_session()
        session.attend()
        return [] if session.worker is None else await session.worker.resume_due_timers()


def _run_ids(given: Iterable[str]) -> tuple[str, ...]:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InvalidOptionError(f"only_runs is {given!r:.60}. Give a list of run ids.")
    return tuple(dict.fromkeys(check_name(each, "run id") for each in given))
