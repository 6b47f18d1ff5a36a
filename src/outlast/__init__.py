"""Durable execution for Python that you can prove correct."""

from outlast._engine.engine import Engine
from outlast._engine.health import Health
from outlast._engine.run import Run
from outlast._engine.sync import SyncEngine, SyncRun
from outlast._model.backoff import Backoff
from outlast._model.durations import Duration
from outlast._model.errors import (
    BlobError,
    CommitUnknownError,
    EngineClosedError,
    FatalError,
    HistoryError,
    InvalidDurationError,
    InvalidInputError,
    InvalidOptionError,
    MissingExtraError,
    NonDeterminismError,
    OutlastError,
    RunBlockedError,
    RunCancelledError,
    RunConflictError,
    RunDeadError,
    RunFinishedError,
    RunNotFoundError,
    RunStateError,
    RunTimeoutError,
    SerializationError,
    StepError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
    UnknownWorkflowError,
    WaitTimeoutError,
    WorkflowCodeError,
)
from outlast._model.flow import Limit
from outlast._model.history import RunHistory
from outlast._model.runs import (
    ErrorInfo,
    FailedRun,
    FailedUndo,
    Period,
    RawJson,
    RunInfo,
    RunPage,
    RunResult,
    RunSummary,
    ScheduleInfo,
    Signal,
    StoredValue,
    Wait,
    WorkerInfo,
)
from outlast._model.spans import Span, TimelinePage
from outlast._model.status import Status
from outlast._model.timeline import StepRecord, TimelineItem
from outlast._workflow.children import ChildRun
from outlast._workflow.context import Context
from outlast._workflow.decorator import Workflow, name_and_version, workflow, workflows_in
from outlast._workflow.log_filter import RunLogFilter
from outlast._workflow.schedules import Cron, Every
from outlast._workflow.steps import StepInfo, current_step

__all__ = [
    "Backoff",
    "BlobError",
    "ChildRun",
    "CommitUnknownError",
    "Context",
    "Cron",
    "Duration",
    "Engine",
    "EngineClosedError",
    "ErrorInfo",
    "Every",
    "FailedRun",
    "FailedUndo",
    "FatalError",
    "Health",
    "HistoryError",
    "InvalidDurationError",
    "InvalidInputError",
    "InvalidOptionError",
    "Limit",
    "MissingExtraError",
    "NonDeterminismError",
    "OutlastError",
    "Period",
    "RawJson",
    "Run",
    "RunBlockedError",
    "RunCancelledError",
    "RunConflictError",
    "RunDeadError",
    "RunFinishedError",
    "RunHistory",
    "RunInfo",
    "RunLogFilter",
    "RunNotFoundError",
    "RunPage",
    "RunResult",
    "RunStateError",
    "RunSummary",
    "RunTimeoutError",
    "ScheduleInfo",
    "SerializationError",
    "Signal",
    "Span",
    "Status",
    "StepError",
    "StepInfo",
    "StepRecord",
    "StoreError",
    "StoreFullError",
    "StoreUnavailableError",
    "StoredValue",
    "SyncEngine",
    "SyncRun",
    "TimelineItem",
    "TimelinePage",
    "UnknownWorkflowError",
    "Wait",
    "WaitTimeoutError",
    "WorkerInfo",
    "Workflow",
    "WorkflowCodeError",
    "current_step",
    "name_and_version",
    "workflow",
    "workflows_in",
]
