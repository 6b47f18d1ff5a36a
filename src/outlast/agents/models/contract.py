"""The model contract: one request, and one answer whose text may stream."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from outlast._model.errors import OutlastError

Role: TypeAlias = Literal["user", "assistant", "tool"]
FinishReason: TypeAlias = Literal["stop", "tool_calls", "length", "content_filter"]
ModelErrorReason: TypeAlias = Literal[
    "rate_limit",
    "server_error",
    "unreachable",
    "broken_stream",
    "bad_key",
    "context_too_long",
    "refused",  # for any other reason that asking again will not change
]

_PASSING = ("rate_limit", "server_error", "unreachable", "broken_stream")


@dataclass(frozen=True)
class ToolCall:
    """`arguments` is the model's own text, which may not be JSON. `id` may be empty or repeated."""

    id: str
    name: str
    arguments: str


@dataclass(frozen=True)
class ChatMessage:
    """One item of the history that a model is shown."""

    role: Role
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str | None = None
    is_error: bool = False


@dataclass(frozen=True)
class ToolSchema:
    """A tool, as a model is told of it."""

    name: str
    description: str
    parameters: Mapping[str, Any]  # JSON Schema


@dataclass(frozen=True, kw_only=True)
class ModelRequest:
    """All that a model is shown for one answer."""

    system: str
    messages: Sequence[ChatMessage]
    tools: Sequence[ToolSchema] = ()


@dataclass(frozen=True)
class Usage:
    """The tokens of one request, as its server counted them."""

    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class ModelAnswer:
    """A model's whole answer to one request."""

    text: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None  # None if the server did not say
    finish_reason: FinishReason = "stop"


class ModelError(OutlastError):
    """A request failed. Its message is stored, so it must hold no key."""

    def __init__(
        self, reason: ModelErrorReason, message: str, retry_after_s: float | None = None
    ) -> None:
        super().__init__(reason, message, retry_after_s)
        self.reason = reason
        self.message = message
        self.retry_after_s = retry_after_s

    def __str__(self) -> str:
        return self.message

    @property
    def is_passing(self) -> bool:
        """Whether asking again may help."""
        return self.reason in _PASSING


class Model(ABC):
    """What answers an agent. Subclass it, with a `name` and `complete`."""

    name: str

    @abstractmethod
    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelAnswer:
        """Make one attempt, giving each piece of text to `on_text`. Fails with `ModelError`."""

    async def close(self) -> None:  # noqa: B027
        """Let go of connections. It can be used again afterwards."""

    def is_key_in(self, text: str) -> bool:
        """Whether `text` holds this model's key, and so must stay out of a recording."""
        return False
