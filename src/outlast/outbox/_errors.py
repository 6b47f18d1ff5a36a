"""The errors that only the outbox raises."""

from outlast._model.errors import OutlastError


class KeyConflictError(OutlastError):
    """The key belongs to an item with another request."""


class OutboxClosedError(OutlastError, RuntimeError):
    """The outbox or its client is closed, or cannot be used from this thread or process."""
