"""`TestEngine`: what a test holds, to run workflows and to move their time."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Protocol, Self, TypeVar, Unpack, overload, runtime_checkable

from outlast._engine.engine import Engine, StartOptions
from outlast._model.durations import Duration
from outlast._model.errors import InvalidOptionError
from outlast._model.runs import RawJson, RunResult, Signal
from outlast._workflow.decorator import Startable, StartableAlone
from outlast.stores.contract import StateStore
from outlast.testing._clock import MutableClock
from outlast.testing._stubs import Stubs
from outlast.transports.contract import Handler

__tracebackhide__ = True

In = TypeVar("In")
Out = TypeVar("Out")


@runtime_checkable
class _RunsSql(Protocol):
    """The bundled stores. Naming PostgreSQL's would import its driver."""

    def _execute(self, statement: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]: ...


class RemoteWorkers(Protocol):
    """`t.transport`, which stands in for the workers that serve remote steps."""

    def handle(self, name: str, handler: Handler) -> None:
        """Serve the remote steps of that name with a sync or async function of the input."""


class TestEngine(ABC):
    """What `create_test_engine` makes, and what a scenario is given.

    Each call returns once nothing more can happen at this time.
    """

    __test__ = False  # its name would have pytest collect it

    engine: Engine
    store: StateStore
    transport: RemoteWorkers
    clock: MutableClock
    _stubs: Stubs

    def stub(self, step: str | Callable[..., Any], function: Callable[..., Any]) -> None:
        """Run a sync or async `function` in place of a step's own, given by name or as itself.

        The step keeps its options, and its result must fit the real function's annotation.
        """
        self._stubs.add(step, function)

    @overload
    async def run(
        self, workflow: Startable[In, Out], input: In | RawJson, **options: Unpack[StartOptions]
    ) -> RunResult[Out]: ...
    @overload
    async def run(
        self, workflow: StartableAlone[Out], input: None = None, **options: Unpack[StartOptions]
    ) -> RunResult[Out]: ...
    @overload
    async def run(
        self, workflow: str, input: object = None, **options: Unpack[StartOptions]
    ) -> RunResult[Any]: ...
    async def run(
        self, workflow: Any, input: object = None, **options: Unpack[StartOptions]
    ) -> RunResult[Any]:
        """Start a run, and let it go on until it ends, is blocked or waits.

        A workflow that is not registered yet is registered. The same `id` gives the same run.
        """
        run = await self._do(lambda: self.engine.start(workflow, input, **options))
        return await self._result(run.id)

    @overload
    async def signal(
        self, run_id: str, name: Signal[In], payload: In | RawJson, *, id: str | None = None
    ) -> RunResult[Any]: ...
    @overload
    async def signal(
        self, run_id: str, name: str, payload: object = None, *, id: str | None = None
    ) -> RunResult[Any]: ...
    async def signal(
        self, run_id: str, name: Any, payload: object = None, *, id: str | None = None
    ) -> RunResult[Any]:
        """Send a signal, and let the run go on until it ends, is blocked or waits."""
        await self._do(lambda: self.engine.signal(run_id, name, payload, id=id))
        return await self._result(run_id)

    async def publish(self, name: str, payload: object = None, *, id: str | None = None) -> None:
        """Publish an event, and let the runs that it wakes or starts go on."""
        await self._do(lambda: self.engine.publish(name, payload, id=id))

    async def cancel(self, id: str, *, force: bool = False) -> RunResult[Any]:
        """Cancel a run, and let it go on until it ends, is blocked or waits."""
        await self._do(lambda: self.engine.cancel(id, force=force))
        return await self._result(id)

    async def retry(self, id: str, *, accept_args: bool = False) -> RunResult[Any]:
        """Retry a run, and let it go on until it ends, is blocked or waits."""
        await self._do(lambda: self.engine.retry(id, accept_args=accept_args))
        return await self._result(id)

    async def fork(
        self, id: str, *, from_step: int | str, new_id: str | None = None
    ) -> RunResult[Any]:
        """Fork a run, and let the new one go on until it ends, is blocked or waits."""
        run = await self._do(lambda: self.engine.fork(id, from_step=from_step, new_id=new_id))
        return await self._result(run.id)

    @abstractmethod
    async def settle(self) -> None:
        """Let all happen that can without moving the clock."""

    @abstractmethod
    async def tick(self, duration: Duration, *, stepwise: bool = False) -> list[RunResult[Any]]:
        """Advance the clock, and give the results of the runs that time woke or schedules began.

        The clock makes one jump, as when workers were down. With `stepwise` it stops at each
        timer and tick on the way, so that a daily schedule has seven runs in a week.
        """

    @abstractmethod
    async def finish(self, id: str, *, max_timers: int = 10_000) -> RunResult[Any]:
        """Jump from timer to timer until the run ends or is blocked.

        Fails the test if the run waits for what no timer brings, or goes on past `max_timers`.
        """

    def sql(self, statement: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        """Run a statement on the store's database, which `ctx.transaction` writes to."""
        if not isinstance(self.store, _RunsSql):
            raise InvalidOptionError(
                "t.sql works on SQLite and PostgreSQL, and the store is a "
                f"{type(self.store).__name__}. Connect to its database yourself."
            )
        self.store.open()
        return self.store._execute(statement, parameters)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _type: object, error: BaseException | None, _trace: object) -> None:
        return None

    @abstractmethod
    async def _do(self, action: Callable[[], Awaitable[Out]]) -> Out:
        """Act, and let all that follows happen."""

    @abstractmethod
    async def _result(self, run_id: str) -> RunResult[Any]: ...
