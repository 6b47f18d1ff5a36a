"""A turn's workflow. Its journal holds places in the log, and never what was said."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal, Protocol, TypeAlias

from outlast._model.errors import OutlastError
from outlast._workflow.context import Context
from outlast._workflow.decorator import Workflow, workflow
from outlast.agents._calling import describe
from outlast.agents._events import EndReason
from outlast.agents._rules import approval_signal
from outlast.agents._waking import TURN_VERSION, workflow_name

CallState: TypeAlias = Literal["done", "needs approval", "cut off"]


@dataclass(frozen=True)
class Turn:
    agent: str
    number: int


@dataclass(frozen=True)
class PlannedCall:
    id: str
    tool: str
    parallel: bool
    needs_approval: bool


@dataclass(frozen=True)
class Next:
    """What follows a model request. With nothing set, it is the next step."""

    ended: str | None = None
    retry_in_s: float | None = None
    calls: tuple[PlannedCall, ...] = ()


class Steps(Protocol):
    async def ask_model(self, turn: Turn, step: int, attempt: int) -> Next: ...

    async def call_tool(self, turn: Turn, call_id: str, approved: bool | None) -> CallState: ...

    async def give_up(self, turn: Turn, call_id: str) -> None: ...

    async def end(self, turn: Turn, reason: EndReason, detail: str) -> None: ...


class NotServedError(OutlastError):
    """The engine outlives its loop. The step is tried again, by whichever worker then has one."""


_UNWOUND = "This worker's agent loop has been unwound."
_UNTIL_SERVED: dict[str, Any] = {"attempts": 10**9, "retry_on": NotServedError}


class Host:
    """An engine keeps a workflow for good, so the loops of one name take turns behind this."""

    def __init__(self) -> None:
        self.steps: Steps | None = None
        self._in_flight: set[asyncio.Task[Any]] = set()

    def workflow(self, kind: str) -> Workflow[Turn, str]:
        async def agent_turn(ctx: Context, turn: Turn) -> str:
            try:
                return await self._converse(ctx, turn)
            except (Exception, asyncio.CancelledError) as error:
                reason: EndReason = "failed" if isinstance(error, Exception) else "cancelled"
                detail = describe(error) if reason == "failed" else ""
                await ctx.step(
                    self._end, turn, reason, detail, name="end", check_args=False, **_UNTIL_SERVED
                )
                raise

        agent_turn.host = self  # type: ignore[attr-defined]
        return workflow(name=workflow_name(kind), version=TURN_VERSION)(agent_turn)

    async def _converse(self, ctx: Context, turn: Turn) -> str:
        step = attempt = 1
        while True:
            then: Next = await ctx.step(
                self._model, turn, step, attempt, name="model", **_UNTIL_SERVED
            )
            if then.ended is not None:
                return then.ended
            if then.retry_in_s is not None:
                if then.retry_in_s:
                    await ctx.sleep(then.retry_in_s)
                attempt += 1
                continue
            for together, calls in groupby(then.calls, lambda call: call.parallel):
                if together:
                    await asyncio.gather(*(self._make_call(ctx, turn, each) for each in calls))
                else:
                    for call in calls:
                        await self._make_call(ctx, turn, call)
            step, attempt = step + 1, 1

    async def _make_call(self, ctx: Context, turn: Turn, call: PlannedCall) -> None:
        name, approved, must_wait = f"tool:{call.tool}", None, call.needs_approval
        while True:
            if must_wait:
                approved = await ctx.wait_for_signal(approval_signal(call.id), bool)
            state = await ctx.step(self._tool, turn, call.id, approved, name=name, **_UNTIL_SERVED)
            if state == "cut off":
                # A step of its own, which a worker that has lost the run never reaches. To such
                # a one, the call that the new owner is making looks cut off too.
                await ctx.step(self._give_up, turn, call.id, name="give_up", **_UNTIL_SERVED)
            if state != "needs approval":
                return
            must_wait = True  # the tool has come to need it since the model answered

    async def _model(self, turn: Turn, step: int, attempt: int) -> Next:
        with self._serving() as steps:
            return await steps.ask_model(turn, step, attempt)

    async def _tool(self, turn: Turn, call: str, approved: bool | None) -> CallState:
        with self._serving() as steps:
            return await steps.call_tool(turn, call, approved)

    async def _give_up(self, turn: Turn, call: str) -> None:
        with self._serving() as steps:
            await steps.give_up(turn, call)

    async def _end(self, turn: Turn, reason: EndReason, detail: str) -> None:
        with self._serving() as steps:
            await steps.end(turn, reason, detail)

    @contextmanager
    def _serving(self) -> Iterator[Steps]:
        if (steps := self.steps) is None:
            raise NotServedError(_UNWOUND)
        if (task := asyncio.current_task()) is not None:
            self._in_flight.add(task)
            task.add_done_callback(self._in_flight.discard)
        try:
            yield steps
        except Exception:
            if self.steps is steps:
                raise
            raise NotServedError(_UNWOUND) from None  # what it needed was taken from under it

    async def rest(self, timeout_s: float) -> None:
        """Begin no more steps, and let those in flight end."""
        self.steps = None
        if self._in_flight:
            await asyncio.wait(self._in_flight, timeout=timeout_s)
