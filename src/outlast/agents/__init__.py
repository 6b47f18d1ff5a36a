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
    InboxChanged,
    Message,
    MessageClaimed,
    ModelAnswered,
    ModelFailed,
    ModelRequested,
    SessionEvent,
    TextDiscarded,
    TextStreamed,
    ToolFinished,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from outlast.agents._inbox import Inbox
from outlast.agents._log import SessionLog
from outlast.agents._loop import AgentLoop
from outlast.agents._models import Models
from outlast.agents._projections import Projection, Projections
from outlast.agents._prompt import SystemPrompt
from outlast.agents._registry import AgentRegistry
from outlast.agents._rules import AgentInfo
from outlast.agents._services import Services
from outlast.agents._sessions import SessionStore
from outlast.agents._tools import Tool, Tools, tool
from outlast.agents.models.contract import (
    ChatMessage,
    Model,
    ModelAnswer,
    ModelError,
    ModelRequest,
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
    "Agents",
    "ApprovalAnswered",
    "ApprovalRequested",
    "ChatMessage",
    "CustomEvent",
    "Inbox",
    "InboxChanged",
    "InboxError",
    "Message",
    "MessageClaimed",
    "Model",
    "ModelAnswer",
    "ModelAnswered",
    "ModelError",
    "ModelFailed",
    "ModelRequest",
    "ModelRequested",
    "Models",
    "NoAnswerError",
    "OpenAIModel",
    "Projection",
    "ProjectionError",
    "Projections",
    "ServiceError",
    "Services",
    "SessionEvent",
    "SessionLog",
    "SessionStore",
    "SystemPrompt",
    "TextDiscarded",
    "TextStreamed",
    "Tool",
    "ToolCall",
    "ToolFinished",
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
