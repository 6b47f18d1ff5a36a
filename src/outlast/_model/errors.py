"""Every error that Outlast raises, grouped by whose fault it is."""


class OutlastError(Exception):
    """The base of all of Outlast's errors."""


# The caller's input


class InvalidOptionError(OutlastError, ValueError):
    """An id, a name, a URL or another option is malformed."""


class InvalidDurationError(InvalidOptionError):
    """A duration is malformed, negative or too long."""


class MissingExtraError(OutlastError, ImportError):
    """An optional package is not installed."""


class InvalidInputError(OutlastError, ValueError):
    """A value does not fit the annotation that it is meant for."""


class SerializationError(OutlastError):
    """A value cannot be stored so that it comes back the same."""


class HistoryError(OutlastError, ValueError):
    """A history is damaged, is not a history, or is from a newer Outlast."""


class UnknownWorkflowError(OutlastError, LookupError):
    """No workflow has that name."""


class RunNotFoundError(OutlastError, LookupError):
    """No run has that id."""


class RunConflictError(OutlastError):
    """The id belongs to a run of another workflow or with another input."""


class RunFinishedError(OutlastError):
    """The run has ended, so it takes no more signals."""


class RunStateError(OutlastError):
    """The run's status does not allow that, as when a completed run is to be retried."""


class EngineClosedError(OutlastError, RuntimeError):
    """The engine is not open."""


# The workflow's code


class WorkflowCodeError(OutlastError, TypeError):
    """A workflow is defined or written in a way that cannot be made durable."""


class NonDeterminismError(OutlastError, AssertionError):
    """The code takes another course than the one that a run recorded."""


class FatalError(OutlastError):
    """Raise this in a step to fail it without further attempts."""


class StepError(OutlastError):
    """Stands in for an exception that could not be stored faithfully."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(type, message)
        self.type = type
        self.message = message

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


# Why a run gave no result


class RunBlockedError(OutlastError):
    """The run is paused until its code is mended."""


class RunCancelledError(OutlastError):
    """The run was cancelled."""


class RunDeadError(OutlastError):
    """The run was given up, because it alone kept killing its worker."""


class RunTimeoutError(OutlastError, TimeoutError):
    """The run took longer than its workflow's `timeout`."""


class WaitTimeoutError(OutlastError, TimeoutError):
    """The caller stopped waiting. The run goes on."""


# The database


class StoreError(OutlastError):
    """The store failed. Unless this is a `CommitUnknownError`, it wrote nothing."""


class StoreUnavailableError(StoreError):
    """The store cannot be reached just now."""


class StoreFullError(StoreError):
    """The store's disk has no room."""


class BlobError(StoreError):
    """A blob is missing or damaged, or there is no blob store to read it from."""


class CommitUnknownError(StoreError):
    """The store cannot tell whether a commit took effect."""
