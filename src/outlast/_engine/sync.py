"""`SyncEngine`: the engine for code that does not use asyncio."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterator, Mapping
from itertools import count, takewhile
from typing import Any, Concatenate, Generic, ParamSpec, Self, TypeVar, Unpack, overload

from outlast._engine import messages
from outlast._engine.engine import Engine, StartOptions
from outlast._engine.health import Health
from outlast._engine.host import Host
from outlast._engine.run import Run
from outlast._model.durations import Duration
from outlast._model.errors import EngineClosedError, InvalidOptionError
from outlast._model.runs import RawJson, Signal
from outlast._model.status import Status
from outlast._workflow.decorator import AnyWorkflow, Startable, StartableAlone
from outlast._workflow.definition import Factory
from outlast.stores.contract import StateStore, StoredRun
from outlast.stores.sqlite.borrowing import would_block_opening
from outlast.transports.contract import Transport

P = ParamSpec("P")
In = TypeVar("In")
Out = TypeVar("Out")
Out_co = TypeVar("Out_co", covariant=True)


def _blocking(
    method: Callable[Concatenate[Engine, P], Coroutine[Any, Any, Out]],
) -> Callable[Concatenate["SyncEngine", P], Out]:
    @functools.wraps(method)
    def call(self: "SyncEngine", /, *args: P.args, **options: P.kwargs) -> Out:
        return self._call(lambda: method(self._engine, *args, **options))

    return call


def _taking_options_of(
    _engine_class: Callable[P, Engine],
) -> Callable[[Callable[..., None]], Callable[Concatenate["SyncEngine", P], None]]:
    """For type checkers, so that the options are written out once."""
    return lambda method: method


class SyncEngine:
    """`Engine` with blocking methods, which any thread may call. It takes the same options.

    The engine runs on a thread of its own, from `with`, `open()` or the first call until `close()`.
    """

    _host: Host | None = None
    _closed = False

    @_taking_options_of(Engine)
    def __init__(self, /, *args: Any, **options: Any) -> None:
        self._engine: Engine = Engine(*args, **options)
        self._lock: threading.Lock = threading.Lock()

    @property
    def store(self) -> StateStore:
        """See `Engine.store`."""
        return self._engine.store

    @property
    def transport(self) -> Transport:
        """See `Engine.transport`."""
        return self._engine.transport

    @property
    def workflows(self) -> list[tuple[str, str]]:
        """See `Engine.workflows`."""
        return self._engine.workflows

    @property
    def options(self) -> Mapping[str, Any]:
        """See `Engine.options`."""
        return self._engine.options

    def with_options(self, **options: Any) -> "SyncEngine":
        """See `Engine.with_options`."""
        twin = SyncEngine.__new__(SyncEngine)
        twin._engine, twin._lock = self._engine.with_options(**options), threading.Lock()
        return twin

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def open(self) -> None:
        """Connect and begin to work. Calling it again does nothing."""
        self._closed = False
        self._opened()

    def close(self) -> None:
        """Drain for up to `drain_timeout`, and disconnect. In a forked child it does nothing."""
        if self._host is not None and self._host.is_inherited:
            return
        with self._locked():
            host = self._host
            self._closed |= host is None
        if host is None:
            return
        try:
            with contextlib.suppress(EngineClosedError):  # another thread was quicker
                host.call(self._engine.close)
        finally:
            with self._lock:
                if self._host is host:
                    self._host, self._closed = None, True
            host.stop()

    def _locked(self) -> threading.Lock:
        """The lock, unless waiting for it could last for ever."""
        if (host := self._host) is not None:
            host.check_caller()
        return self._lock

    def _opened(self) -> Host:
        with self._locked():
            if self._closed:
                raise EngineClosedError("The engine has been closed. Call open() to use it again.")
            if self._host is None:
                self._host = host = Host()
                try:
                    host.call(self._engine.open)
                except BaseException:
                    self._host = None
                    host.stop()
                    raise
            return self._host

    def _call(self, make: Callable[[], Coroutine[Any, Any, Out]]) -> Out:
        return self._opened().call(make)

    def register(
        self,
        workflow: AnyWorkflow,
        *,
        name: str | None = None,
        version: str | None = None,
        factory: Factory | None = None,
    ) -> None:
        """See `Engine.register`."""

        def register() -> None:
            self._engine.register(workflow, name=name, version=version, factory=factory)

        async def on_its_loop() -> None:
            register()

        with self._locked():
            if (host := self._host) is None:
                register()
                return
        host.call(on_its_loop)

    @overload
    def start(
        self, workflow: Startable[In, Out], input: In | RawJson, **options: Unpack[StartOptions]
    ) -> "SyncRun[Out]": ...
    @overload
    def start(
        self, workflow: StartableAlone[Out], input: None = None, **options: Unpack[StartOptions]
    ) -> "SyncRun[Out]": ...
    @overload
    def start(
        self, workflow: str, input: object = None, **options: Unpack[StartOptions]
    ) -> "SyncRun[Any]": ...
    def start(
        self, workflow: Any, input: object = None, **options: Unpack[StartOptions]
    ) -> "SyncRun[Any]":
        """See `Engine.start`."""
        engine = self._engine
        if (connection := options.pop("connection", None)) is None:
            return SyncRun(self, self._call(lambda: engine.start(workflow, input, **options)))
        if self._host is None and would_block_opening(connection, writes=engine._work):
            raise EngineClosedError(
                "The engine is not open yet, and opening it would wait for your own transaction. "
                "Call open() before the transaction begins."
            )
        # On this thread, to which the connection may be bound.
        others: dict[str, Any] = dict(options, to_insert=True)
        start, definition = self._call(lambda: engine._prepare_start(workflow, input, **others))
        outcome = engine._insert(connection, start)
        if inspect.iscoroutine(outcome):
            outcome.close()
            raise InvalidOptionError("The connection is async. Use Engine, and not SyncEngine.")
        assert not inspect.isawaitable(outcome)
        if isinstance(outcome, StoredRun):
            outcome = self._call(functools.partial(engine._comparable, outcome, start))
        messages.require_inserted(outcome, start, definition)
        return SyncRun(self, Run(engine, start.run_id, definition))

    @overload
    def run(
        self, workflow: Startable[In, Out], input: In | RawJson, **options: Unpack[StartOptions]
    ) -> Out: ...
    @overload
    def run(
        self, workflow: StartableAlone[Out], input: None = None, **options: Unpack[StartOptions]
    ) -> Out: ...
    @overload
    def run(self, workflow: str, input: object = None, **options: Unpack[StartOptions]) -> Any: ...
    def run(self, workflow: Any, input: object = None, **options: Unpack[StartOptions]) -> Any:
        """See `Engine.run`."""
        return self.start(workflow, input, **options).result()

    @overload
    def signal(
        self, run_id: str, name: Signal[In], payload: In | RawJson, *, id: str | None = None
    ) -> bool: ...
    @overload
    def signal(
        self, run_id: str, name: str, payload: object = None, *, id: str | None = None
    ) -> bool: ...
    def signal(
        self, run_id: str, name: Any, payload: object = None, *, id: str | None = None
    ) -> bool:
        """See `Engine.signal`."""
        return self._call(lambda: self._engine.signal(run_id, name, payload, id=id))

    def retry(self, id: str, *, accept_args: bool = False) -> "SyncRun[Any]":
        """See `Engine.retry`."""
        return SyncRun(self, self._call(lambda: self._engine.retry(id, accept_args=accept_args)))

    def fork(self, id: str, *, from_step: int | str, new_id: str | None = None) -> "SyncRun[Any]":
        """See `Engine.fork`."""
        fork = functools.partial(self._engine.fork, id, from_step=from_step, new_id=new_id)
        return SyncRun(self, self._call(fork))

    @overload
    def get_state(self, run_id: str, key: str, type: type[Out]) -> Out | None: ...
    @overload
    def get_state(self, run_id: str, key: str, type: object = ...) -> Any: ...
    def get_state(self, run_id: str, key: str, type: object = Any) -> Any:
        """See `Engine.get_state`."""
        return self._call(lambda: self._engine.get_state(run_id, key, type))

    @overload
    def stream(self, run_id: str, type: type[Out], *, after: int = 0) -> Iterator[Out]: ...
    @overload
    def stream(self, run_id: str, type: object = ..., *, after: int = 0) -> Iterator[Any]: ...
    def stream(self, run_id: str, type: object = Any, *, after: int = 0) -> Iterator[Any]:
        """See `Engine.stream`."""
        values, end = self._engine.stream(run_id, type, after=after), object()

        async def next_value() -> object:
            return await anext(values, end)

        return takewhile(lambda value: value is not end, (self._call(next_value) for _ in count()))

    def health(self) -> Health:
        """See `Engine.health`. It neither opens the engine nor waits for it."""
        return self._engine.health()

    publish = _blocking(Engine.publish)
    cancel = _blocking(Engine.cancel)
    wait_for_run = _blocking(Engine.wait_for_run)
    get_run = _blocking(Engine.get_run)
    get_history = _blocking(Engine.get_history)
    get_timeline = _blocking(Engine.get_timeline)
    list_runs = _blocking(Engine.list_runs)
    scan_runs = _blocking(Engine.scan_runs)
    find_runs = _blocking(Engine.find_runs)
    count_runs = _blocking(Engine.count_runs)
    count_ended_runs = _blocking(Engine.count_ended_runs)
    list_workers = _blocking(Engine.list_workers)
    list_schedules = _blocking(Engine.list_schedules)
    resume_due_timers = _blocking(Engine.resume_due_timers)
    drain = _blocking(Engine.drain)


class SyncRun(Generic[Out_co]):
    """`Run` with blocking methods."""

    def __init__(self, engine: SyncEngine, run: Run[Out_co]) -> None:
        self.id = run.id
        self._engine = engine
        self._run = run

    def __repr__(self) -> str:
        return f"<SyncRun {self.id}>"

    def result(self, timeout: Duration | None = None) -> Out_co:
        """See `Run.result`."""
        return self._engine._call(lambda: self._run.result(timeout))

    def status(self) -> Status:
        """See `Run.status`."""
        return self._engine._call(self._run.status)

    @overload
    def signal(self, name: Signal[In], payload: In | RawJson, *, id: str | None = None) -> bool: ...
    @overload
    def signal(self, name: str, payload: object = None, *, id: str | None = None) -> bool: ...
    def signal(self, name: Any, payload: object = None, *, id: str | None = None) -> bool:
        """See `Engine.signal`."""
        return self._engine.signal(self.id, name, payload, id=id)

    def cancel(self, *, force: bool = False) -> bool:
        """See `Engine.cancel`."""
        return self._engine.cancel(self.id, force=force)
