"""Calls: the commands that a body has issued, while they wait for their events."""

import asyncio
import heapq
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from outlast._model.codec import Codec
from outlast._model.journal import LATEST_TIME, Command, CommandKind, Event, step_key
from outlast._workflow.loop import Callback
from outlast._workflow.sites import Site
from outlast._workflow.steps import ONE_TRY, StepPolicy

if TYPE_CHECKING:
    from outlast._workflow.definition import Definition


def deadline(seconds: float) -> float:
    """Rounded to microseconds, so that times that ought to be equal are."""
    return round(max(0.0, min(seconds, LATEST_TIME)), 6)


_METHODS = {"timer": "sleep", "wait": "wait_for_signal", "event_wait": "wait_for_event"}


@dataclass(slots=True, eq=False)
class Call:
    kind: CommandKind
    name: str | None
    site: Site | None
    args: dict[str, Any] | None = None
    until: float | None = None
    timeout_s: float | None = None  # if `until` ends a timeout, and not a sleep or a pause
    n: int = 0  # given at the end of its turn, as is the nonce
    nonce: str = ""
    key: str | None = None
    undoes: int | None = None
    handling: bool | None = None
    over: bool = False
    future: asyncio.Future[Any] | None = None
    callback: Callback | None = None  # of a timer that asyncio itself set

    @property
    def identity(self) -> str:
        return self.key or step_key(self.nonce, self.n)

    @property
    def text(self) -> str:
        """As the body wrote it."""
        method = "signal" if self.kind == "send" else _METHODS.get(self.kind, self.kind)
        return f"ctx.{method}({self.name or '...'})"

    @property
    def noun(self) -> str:
        return "child" if isinstance(self, ChildCall) else "step"

    def command(self) -> Command:
        return Command(
            self.kind,
            self.n,
            self.name,
            self.args,
            self.until,
            self.key,
            self.undoes,
            self.handling,
        )


@dataclass(slots=True, eq=False, kw_only=True)
class EventWait(Call):
    match: str  # encoded


@dataclass(slots=True, eq=False, kw_only=True)
class StepCall(Call):
    """A call that is owed an outcome.

    `until` ends a local step's retry pause, or a remote one's silence.
    """

    name: str
    codec: Codec
    policy: StepPolicy
    function: Callable[..., Any] | None = None  # of a local step or a transaction
    arguments: tuple[Any, ...] = ()
    is_async: bool = False
    input: str = "null"  # of any other, encoded
    undo: Callable[..., object] | str | None = None
    limit: str | None = None
    fairness_key: str = ""
    attempt: int = 1
    issued_at: float = 0.0
    is_wanted: bool = True
    withdrawn: bool = False  # once the turn counts in which it stopped being wanted
    is_in_doubt: bool = False  # the journal says that this attempt may have begun
    # The engine's:
    may_have_begun: bool = False  # out of sight: in another process, or before a crash
    given_up: bool = False  # it is to end as cancelled
    begun_attempt: int = 0  # the latest that this worker has begun, unless it was cut off


@dataclass(slots=True, eq=False, kw_only=True)
class ChildCall(StepCall):
    """Its key is the child's id."""

    workflow: "Definition | str"
    has_given_id: bool = False  # so it may be that of any run
    accepted: bool = False  # the child exists, and will tell this call how it ends
    again: bool = False  # if the child has failed, it is retried
    settles: bool = False  # its failure is a value, and is never raised
    method: str | None = None  # of a whole fan
    listeners: list[Callable[["ChildCall"], None]] = field(default_factory=list)
    outcome: Event | None = None
    output: Any = None
    error: Exception | None = None

    @classmethod
    def of(
        cls, workflow: "Definition | str", input: str, site: Site | None, codec: Codec
    ) -> "ChildCall":
        name = workflow if isinstance(workflow, str) else workflow.name
        return cls(
            "child",
            site=site,
            name=name,
            codec=codec,
            policy=ONE_TRY,
            input=input,
            workflow=workflow,
        )

    @property
    def text(self) -> str:
        return f"ctx.{self.method or self.kind}({self.name})"

    @property
    def is_left_to_itself(self) -> bool:
        return self.kind == "start_child" and self.is_wanted and not self.listeners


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
        # One that closes in the turn that issued it is still number 0, as the run's deadline is.
        if self.by_number.get(call.n) is call:
            del self.by_number[call.n]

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
