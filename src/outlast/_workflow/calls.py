"""Calls: the commands that a body has issued, while they wait for their events."""

import asyncio
import heapq
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from outlast._model.codec import Codec
from outlast._model.journal import LATEST_TIME, Command, CommandKind
from outlast._workflow.loop import Callback
from outlast._workflow.sites import Site
from outlast._workflow.steps import StepPolicy


def deadline(seconds: float) -> float:
    """Rounded to microseconds, so that times that ought to be equal are."""
    return round(max(0.0, min(seconds, LATEST_TIME)), 6)


@dataclass(slots=True, eq=False)
class Call:
    kind: CommandKind
    name: str | None
    site: Site | None
    args: dict[str, Any] | None = None
    until: float | None = None
    n: int = 0  # given at the end of its turn
    over: bool = False
    future: asyncio.Future[Any] | None = None
    callback: Callback | None = None  # of a timer that asyncio itself set

    def command(self) -> Command:
        return Command(self.kind, self.n, self.name, self.args, self.until)


@dataclass(slots=True, eq=False, kw_only=True)
class StepCall(Call):
    """A local or remote step. `until` ends a local one's retry pause, or a remote one's silence."""

    name: str
    codec: Codec
    policy: StepPolicy
    function: Callable[..., Any] | None = None  # None for a remote step
    arguments: tuple[Any, ...] = ()
    is_async: bool = False
    input: str = "null"  # of a remote step, encoded
    attempt: int = 1
    issued_at: float = 0.0
    withdrawn: bool = False  # the body no longer waits for it, but its outcome is still owed


class OpenCalls:
    """The calls that await an event, by number and by deadline."""

    def __init__(self) -> None:
        self.by_number: dict[int, Call] = {}
        self._deadlines: list[tuple[float, int]] = []

    def add(self, call: Call) -> None:
        self.by_number[call.n] = call
        self.set_deadline(call, call.until)

    def close(self, call: Call) -> None:
        call.over = True
        self.by_number.pop(call.n, None)

    def set_deadline(self, call: Call, until: float | None) -> None:
        call.until = until
        if until is None:
            return
        heapq.heappush(self._deadlines, (until, call.n))
        # Closed calls leave their deadlines behind: think of a long timeout around each step.
        if len(self._deadlines) > 64 + 2 * len(self.by_number):
            calls = self.by_number.values()
            self._deadlines = sorted((c.until, c.n) for c in calls if c.until is not None)

    def earliest(self) -> tuple[float, Call] | None:
        while self._deadlines:
            until, n = self._deadlines[0]
            call = self.by_number.get(n)
            if call is not None and call.until == until:
                return until, call
            heapq.heappop(self._deadlines)
        return None
