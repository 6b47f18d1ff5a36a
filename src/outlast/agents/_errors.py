"""The errors of agents."""

from outlast._model.errors import OutlastError


class AgentNotFoundError(OutlastError, LookupError):
    """No agent has that id, or it has been deleted."""


class InboxError(OutlastError, ValueError):
    """The inbox refuses the change, and is as it was."""


class ProjectionError(OutlastError, ValueError):
    """A projection cannot apply an event."""


class ServiceError(OutlastError, RuntimeError):
    """A service is missing, is mounted twice or has been unwound."""


class NoAnswerError(OutlastError):
    """`ask` got no answer. `reason` is why its turn ended, or else "removed" or "deleted"."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message

    def __str__(self) -> str:
        return self.message
