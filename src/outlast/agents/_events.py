"""The events of a session log, and how they are stored."""

import functools
import json
from dataclasses import asdict, dataclass
from typing import Any, Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from outlast._model.errors import HistoryError, InvalidOptionError, SerializationError
from outlast._model.limits import MAX_PAYLOAD_BYTES, check_name
from outlast._model.refusals import one_line
from outlast.agents.models.contract import FinishReason, ModelErrorReason, ToolCall, Usage

MAX_TEXT_CHARS = 1_000_000
_FORMAT = 1

Target: TypeAlias = Literal["next-turn", "next-step"]
ToolOutcome: TypeAlias = Literal["ok", "error", "denied", "cancelled", "unknown"]
EndReason: TypeAlias = (
    Literal["completed", "cancelled", "max_steps", "max_tokens", "no_input", "failed"]
    | ModelErrorReason
)


@dataclass(frozen=True, kw_only=True)
class Message:
    """Input for an agent."""

    id: str
    text: str

    def __post_init__(self) -> None:
        check_name(self.id, "message id")
        check_text(self.text, "A message")


def check_text(text: str, what: str) -> str:
    if not isinstance(text, str):
        raise InvalidOptionError(f"{what}'s text is {text!r:.60}. Give a str.")
    if len(text) > MAX_TEXT_CHARS:
        raise InvalidOptionError(
            f"{what} has {len(text):,} characters. Shorten it to {MAX_TEXT_CHARS:,}, or let a tool "
            "fetch the text."
        )
    return text


@dataclass(frozen=True, kw_only=True)
class SessionEvent:
    """An entry in a log. `number` counts from 1 without gaps, and `at` is in Unix seconds."""

    number: int = 0
    at: float = 0.0


@dataclass(frozen=True, kw_only=True)
class AgentCreated(SessionEvent):
    """The first event of a conversation."""

    kind: str  # the name of the loop that serves it


@dataclass(frozen=True, kw_only=True)
class AgentDeleted(SessionEvent):
    """All events before it are gone, and every projection begins again with it.

    The numbers of events and turns go on, so that no process takes new ones for those it knew.
    """

    turns: int


@dataclass(frozen=True, kw_only=True)
class InboxChanged(SessionEvent):
    """At `start` in that queue, the messages with the ids `removed` gave way to `inserted`."""

    target: Target
    start: int
    removed: tuple[str, ...] = ()
    inserted: tuple[Message, ...] = ()
    wakes: bool = False


@dataclass(frozen=True, kw_only=True)
class TurnStarted(SessionEvent):
    """A turn has been given its run. Turns count from 1."""

    turn: int
    run_id: str


@dataclass(frozen=True, kw_only=True)
class MessageClaimed(SessionEvent):
    """A message has left the inbox and entered the history."""

    turn: int
    target: Target
    message: Message


@dataclass(frozen=True, kw_only=True)
class ModelRequested(SessionEvent):
    """One attempt at a step's request has begun."""

    turn: int
    step: int


@dataclass(frozen=True, kw_only=True)
class ModelFailed(SessionEvent):
    """That attempt failed."""

    turn: int
    step: int
    reason: ModelErrorReason
    message: str
    retry_in_s: float | None  # None if it is not asked again


@dataclass(frozen=True, kw_only=True)
class ModelAnswered(SessionEvent):
    """The model's answer has entered the history."""

    turn: int
    step: int
    text: str
    tool_calls: tuple[ToolCall, ...]  # with ids that differ
    finish_reason: FinishReason
    usage: Usage | None
    tokens: int  # as counted against the budget


@dataclass(frozen=True, kw_only=True)
class ApprovalRequested(SessionEvent):
    """A call waits for a person. `id` is its "turn.step.place", and `arguments` is JSON."""

    id: str
    tool: str
    arguments: str


@dataclass(frozen=True, kw_only=True)
class ApprovalAnswered(SessionEvent):
    """A person approved or denied the call of that `id`."""

    id: str
    approved: bool
    reason: str = ""


@dataclass(frozen=True, kw_only=True)
class ToolStarted(SessionEvent):
    """The call of that `id` is about to run."""

    id: str
    tool: str


@dataclass(frozen=True, kw_only=True)
class ToolFinished(SessionEvent):
    """The call of that `id` has its one result. `text` is what the model is shown."""

    id: str
    tool: str
    outcome: ToolOutcome
    text: str


@dataclass(frozen=True, kw_only=True)
class TurnEnded(SessionEvent):
    """The turn is over, and each of its calls has a result."""

    turn: int
    reason: EndReason
    detail: str = ""


@dataclass(frozen=True, kw_only=True)
class CustomEvent(SessionEvent):
    """An event of your own, from `SessionLog.append`."""

    name: str
    data: Any = None


@dataclass(frozen=True)
class TextStreamed:
    """The next piece of the answer under way. Followers get it; the log does not keep it."""

    text: str


@dataclass(frozen=True)
class TextDiscarded:
    """The pieces since the last answer, which make up `text`, came from an attempt that failed."""

    text: str


_CLASSES: dict[str, type[SessionEvent]] = {
    "agent_created": AgentCreated,
    "agent_deleted": AgentDeleted,
    "inbox_changed": InboxChanged,
    "turn_started": TurnStarted,
    "message_claimed": MessageClaimed,
    "model_requested": ModelRequested,
    "model_failed": ModelFailed,
    "model_answered": ModelAnswered,
    "approval_requested": ApprovalRequested,
    "approval_answered": ApprovalAnswered,
    "tool_started": ToolStarted,
    "tool_finished": ToolFinished,
    "turn_ended": TurnEnded,
    "custom": CustomEvent,
}
_TYPES = {cls: name for name, cls in _CLASSES.items()}


def call_id(turn: int, step: int, index: int) -> str:
    return f"{turn}.{step}.{index + 1}"


def index_of(call: str) -> int:
    return int(call.rpartition(".")[2]) - 1


def encode(event: SessionEvent, write_id: str) -> str:
    record = {"v": _FORMAT, "type": _TYPES[type(event)], "write": write_id, **asdict(event)}
    text = json.dumps(record, separators=(",", ":"), allow_nan=False)
    if len(text) > MAX_PAYLOAD_BYTES:
        raise SerializationError(
            f"{type(event).__name__} takes more than {MAX_PAYLOAD_BYTES >> 20} MiB, which is too "
            "much for one event. Send less at once."
        )
    return text


def decode(text: str, agent_id: str, number: int) -> tuple[SessionEvent, str]:
    """The event, and the id of the write that made it."""
    try:
        record = json.loads(text)
        if (event := _known_event_in(record)) is not None:
            if event.number != number and not isinstance(event, AgentDeleted):
                raise ValueError(f"event {event.number} stands in its place")
            return event, record["write"]
    except (ValueError, LookupError, TypeError) as error:
        raise HistoryError(
            f'Event {number} of agent "{agent_id}" is damaged: {one_line(error)}. Restore the '
            "database from a backup, or use another agent id."
        ) from None
    raise HistoryError(
        f'Event {number} of agent "{agent_id}" is from a newer Outlast. Upgrade this process.'
    )


def _known_event_in(record: dict[str, Any]) -> SessionEvent | None:
    """None for a later version, or for a type, a reason or an outcome that came later."""
    if record["v"] > _FORMAT or (type(record["type"]) is str and record["type"] not in _CLASSES):
        return None
    try:
        return event_in(record)
    except ValidationError as error:
        if any(e["type"] == "literal_error" and type(e["input"]) is str for e in error.errors()):
            return None
        raise


def event_in(record: dict[str, Any]) -> SessionEvent:
    return _adapter(record["type"]).validate_python(record)


@functools.cache
def _adapter(type_name: str) -> TypeAdapter[SessionEvent]:
    return TypeAdapter(_CLASSES[type_name])
