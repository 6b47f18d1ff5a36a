"""Agents whose conversations survive crashes."""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports
from outlast.agents._agent import Agent
from outlast.agents._agents import Agents
from outlast.agents._errors import (
    AgentNotFoundError,
    InboxError,
    NoAnswerError,
    ProjectionError,
    ServiceError,
)
from outlast.agents._events import (
    AgentCreated,
    AgentDeleted,
    ApprovalAnswered,
    ApprovalRequested,
    CustomEvent,
    EndReason,
    InboxChanged,
    Message,
    MessageClaimed,
    ModelAnswered,
    ModelFailed,
    ModelRequested,
    SessionEvent,
    Target,
    TextDiscarded,
    TextStreamed,
    ToolFinished,
    ToolOutcome,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from outlast.agents._inbox import Inbox
from outlast.agents._log import Followed, SessionLog
from outlast.agents._loop import AgentLoop
from outlast.agents._models import Models
from outlast.agents._projections import Projection, Projections
from outlast.agents._prompt import SystemPrompt
from outlast.agents._registry import AgentRegistry
from outlast.agents._rules import AgentInfo, AgentStatus
from outlast.agents._services import Services
from outlast.agents._sessions import SessionStore
from outlast.agents._tools import Tool, Tools, tool
from outlast.agents.models.contract import (
    ChatMessage,
    FinishReason,
    Model,
    ModelAnswer,
    ModelError,
    ModelErrorReason,
    ModelRequest,
    Role,
    ToolCall,
    ToolSchema,
    Usage,
)

if TYPE_CHECKING:
    from outlast.agents.models.openai import OpenAIModel

__all__ = [
    "Agent",
    "AgentCreated",
    "AgentDeleted",
    "AgentInfo",
    "AgentLoop",
    "AgentNotFoundError",
    "AgentRegistry",
    "AgentStatus",
    "Agents",
    "ApprovalAnswered",
    "ApprovalRequested",
    "ChatMessage",
    "CustomEvent",
    "EndReason",
    "FinishReason",
    "Followed",
    "Inbox",
    "InboxChanged",
    "InboxError",
    "Message",
    "MessageClaimed",
    "Model",
    "ModelAnswer",
    "ModelAnswered",
    "ModelError",
    "ModelErrorReason",
    "ModelFailed",
    "ModelRequest",
    "ModelRequested",
    "Models",
    "NoAnswerError",
    "OpenAIModel",
    "Projection",
    "ProjectionError",
    "Projections",
    "Role",
    "ServiceError",
    "Services",
    "SessionEvent",
    "SessionLog",
    "SessionStore",
    "SystemPrompt",
    "Target",
    "TextDiscarded",
    "TextStreamed",
    "Tool",
    "ToolCall",
    "ToolFinished",
    "ToolOutcome",
    "ToolSchema",
    "ToolStarted",
    "Tools",
    "TurnEnded",
    "TurnStarted",
    "Usage",
    "tool",
]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, {"OpenAIModel": ".models.openai"})
