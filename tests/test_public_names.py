"""Whatever is exported stays exported, so each addition must be meant."""

import outlast
import outlast.stores
import outlast.transports


def test_the_engine_exports_exactly_these_names():
    assert set(outlast.__all__) == {
        *("Engine", "SyncEngine", "Run", "SyncRun", "RawJson", "Duration", "Status"),
        *("workflow", "Workflow", "workflows_in", "Context", "Signal", "Backoff"),
        *("current_step", "StepInfo", "StepRecord", "TimelineItem", "RunHistory"),
        *("RunResult", "RunInfo", "RunSummary", "ErrorInfo", "Wait"),
        *("OutlastError", "FatalError", "StepError", "SerializationError", "HistoryError"),
        *("InvalidDurationError", "InvalidInputError", "InvalidOptionError"),
        *("NonDeterminismError", "WorkflowCodeError", "UnknownWorkflowError"),
        *("RunBlockedError", "RunCancelledError", "RunConflictError", "RunFinishedError"),
        *("RunNotFoundError", "WaitTimeoutError", "EngineClosedError"),
        *("StoreError", "StoreFullError", "StoreUnavailableError", "CommitUnknownError"),
    }
    assert set(outlast.stores.__all__) == {"StateStore", "SqliteStore"}
    assert set(outlast.transports.__all__) == {"Transport", "MemoryTransport"}


def test_every_exported_error_is_an_outlast_error():
    errors = [getattr(outlast, name) for name in outlast.__all__ if name.endswith("Error")]
    assert [error for error in errors if not issubclass(error, outlast.OutlastError)] == []
