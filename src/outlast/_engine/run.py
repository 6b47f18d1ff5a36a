"""`Run`: a caller's handle on one run."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from outlast._engine import views
from outlast._model.durations import Duration
from outlast._model.runs import RawJson, Signal
from outlast._model.status import TERMINAL, Status
from outlast._workflow.definition import Definition

if TYPE_CHECKING:
    from outlast._engine.engine_steering import Steering

T = TypeVar("T")
Out_co = TypeVar("Out_co", covariant=True)

_HAS_RESULT = TERMINAL | {Status.BLOCKED}


class Run(Generic[Out_co]):
    """Made by `Engine.start`. The run does not depend on it."""

    def __init__(self, engine: "Steering", run_id: str, definition: Definition | None) -> None:
        self.id = run_id
        self._engine = engine
        self._definition = definition

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    async def result(self, timeout: Duration | None = None) -> Out_co:
        """The workflow's output, or its own exception.

        Also raises `RunBlockedError`, `RunCancelledError`, `RunDeadError` and `WaitTimeoutError`.
        """
        run = await self._engine._wait(self.id, _HAS_RESULT, timeout)
        definition = self._engine._registry.find(run.workflow, run.version) or self._definition
        output: Out_co = views.output_or_raise(run, definition)
        return output

    async def status(self) -> Status:
        """As the database has it now."""
        return (await self._engine._existing(self.id)).status

    @overload
    async def signal(
        self, name: Signal[T], payload: T | RawJson, *, id: str | None = None
    ) -> bool: ...
    @overload
    async def signal(self, name: str, payload: object = None, *, id: str | None = None) -> bool: ...
    async def signal(self, name: Any, payload: object = None, *, id: str | None = None) -> bool:
        """See `Engine.signal`."""
        return await self._engine.signal(self.id, name, payload, id=id)

    async def cancel(self, *, force: bool = False) -> bool:
        """See `Engine.cancel`."""
        return await self._engine.cancel(self.id, force=force)
