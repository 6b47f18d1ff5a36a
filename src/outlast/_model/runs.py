"""What callers learn about runs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from outlast._model.status import Status

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

WaitKind: TypeAlias = Literal[
    "timer",
    "signal",
    "event",
    "retry",
    "remote_step",
    "child",
    "limit",
    "concurrency",
    "singleton",
    "timeout",
    "worker",
]


def to_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def format_time(when: datetime) -> str:
    return f"{when:%Y-%m-%d %H:%M:%S} UTC"


@dataclass(frozen=True)
class Signal(Generic[T]):
    """A signal's name and payload type, to be shared by its sender and its receiver."""

    name: str
    type: type[T]


@dataclass(frozen=True)
class RawJson:
    """An input or a payload as JSON text, such as a request's body, to be read as its type."""

    text: str


@dataclass(frozen=True)
class StoredValue:
    """A value as the JSON text that was stored, which can be shown without its type."""

    json: str | None = field(repr=False)  # None if it is in a blob that was not read, or cannot be
    problem: str | None = None  # why the blob cannot be read


@dataclass(frozen=True)
class ErrorInfo:
    """An exception, as text."""

    type: str
    message: str
    traceback: str = field(default="", repr=False, compare=False)

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


def error_info(record: dict[str, Any]) -> ErrorInfo:
    return ErrorInfo(str(record["type"]), str(record["message"]), str(record.get("traceback", "")))


@dataclass(frozen=True)
class FailedRun(Generic[T_co]):
    """The input of an `on_error` workflow."""

    run_id: str
    input: T_co
    error: ErrorInfo


@dataclass(frozen=True)
class FailedUndo:
    """An undo that failed, so that its step's effect may still stand."""

    step: str
    undo: str
    error: ErrorInfo

    def __str__(self) -> str:
        return f'The undo "{self.undo}" of step "{self.step}" failed with {self.error}'


def failed_undos(record: dict[str, Any]) -> tuple[FailedUndo, ...]:
    return tuple(
        FailedUndo(str(each["step"]), str(each["undo"]), error_info(each))
        for each in record.get("undos", ())
    )


@dataclass(frozen=True)
class Wait:
    """One thing that a run waits for."""

    kind: WaitKind
    name: str | None = None
    until: datetime | None = None

    def __str__(self) -> str:
        what = {
            "timer": "a timer",
            "signal": f'the signal "{self.name}"',
            "retry": f'the next attempt of step "{self.name}"',
            "remote_step": f'the remote step "{self.name}"',
            "event": f'the event "{self.name}"',
            "child": f'the child run "{self.name}"',
            "limit": f'a place under the limit "{self.name}"',
            "concurrency": f'a place among the executing runs of "{self.name}"',
            "singleton": f'its turn under the singleton key "{self.name}"',
            "timeout": "its timeout",
            "worker": f"a worker that serves {self.name} (none is running)",
        }[self.kind]
        return what if self.until is None else f"{what} until {format_time(self.until)}"


@dataclass(frozen=True)
class RunResult(Generic[T_co]):
    """How a run ended, or where it came to rest. A blocked run's `error` says why."""

    run_id: str
    status: Status
    output: T_co | None = None
    error: ErrorInfo | None = None
    failed_undos: tuple[FailedUndo, ...] = ()


@dataclass(frozen=True, kw_only=True)
class RunSummary:
    """A run without its values, as `list_runs` gives it."""

    id: str
    workflow: str
    version: str | None  # None until a worker picks one, for a run started by name alone
    status: Status
    priority: int
    tags: tuple[str, ...]
    created_at: datetime
    updated_at: datetime
    waiting_for: tuple[Wait, ...]
    blocked_reason: str | None
    error: ErrorInfo | None
    served: bool  # whether a live worker has this workflow and version
    parent: str | None
    generation: int  # 1, and one more for each retry and each continue_as_new
    failed_undos: tuple[FailedUndo, ...]  # in a listing, only the first few
    singleton: str | None  # the key under which it takes its turn, once that is worked out


@dataclass(frozen=True, kw_only=True)
class RunInfo(RunSummary):
    """A run with its values. Reading one that no longer decodes raises `SerializationError`."""

    stored_input: StoredValue = field(repr=False, compare=False)
    stored_output: StoredValue | None = field(repr=False, compare=False)  # once it has completed
    _input: Callable[[], Any] = field(repr=False, compare=False)
    _output: Callable[[], Any] = field(repr=False, compare=False)

    @property
    def input(self) -> Any:
        """The run's input."""
        return self._input()

    @property
    def output(self) -> Any:
        """The output, or None unless the run has completed."""
        return self._output()


@dataclass(frozen=True)
class RunPage:
    """What `scan_runs` found. It may be short, or empty, and still not be the last."""

    runs: tuple[RunSummary, ...]
    after: str | None  # to give for the next page; None if there is none


@dataclass(frozen=True)
class Period:
    """How many runs ended in a span of time, by status."""

    start: datetime
    end: datetime
    counts: Mapping[Status, int]
    capped: bool  # the limit was reached, so more may have ended


@dataclass(frozen=True)
class WorkerInfo:
    """A worker that is alive."""

    id: str
    workflows: tuple[tuple[str, str], ...]  # each name and version that it serves


@dataclass(frozen=True, kw_only=True)
class ScheduleInfo:
    """The schedule that counts for a workflow."""

    workflow: str
    version: str
    rule: str  # such as "every 5m" or "0 9 * * MON-FRI Europe/Paris"
    next_at: datetime | None  # None if this process cannot work it out, as without time zones
    served: bool  # whether a live worker has this workflow and version, to start the run
    last_run: str | None  # the id of the latest run that it started, if it knows
