"""Whatever is exported stays exported, so each addition must be meant."""

import outlast
import outlast.admission
import outlast.stores
import outlast.testing
import outlast.transports


def test_the_engine_exports_exactly_these_names():
    assert set(outlast.__all__) == {
        *("Engine", "SyncEngine", "Run", "SyncRun", "RawJson", "Duration", "Status"),
        *("workflow", "Workflow", "workflows_in", "name_and_version"),
        *("Context", "Signal", "Backoff", "Limit", "Cron", "Every"),
        *("current_step", "StepInfo", "StepRecord", "TimelineItem", "RunHistory"),
        *(
            "ChildRun",
            "FailedRun",
            "FailedUndo",
            "RunDeadError",
            "RunStateError",
            "RunTimeoutError",
        ),
        *("RunResult", "RunInfo", "RunSummary", "ErrorInfo", "Wait"),
        *("RunPage", "Period", "WorkerInfo", "ScheduleInfo", "TimelinePage", "Span", "StoredValue"),
        *("OutlastError", "FatalError", "StepError", "SerializationError", "HistoryError"),
        *("InvalidDurationError", "InvalidInputError", "InvalidOptionError"),
        *("NonDeterminismError", "WorkflowCodeError", "UnknownWorkflowError"),
        *("RunBlockedError", "RunCancelledError", "RunConflictError", "RunFinishedError"),
        *("RunNotFoundError", "WaitTimeoutError", "EngineClosedError"),
        *("StoreError", "StoreFullError", "StoreUnavailableError", "CommitUnknownError"),
    }
    assert set(outlast.stores.__all__) == {
        *("StateStore", "SqliteStore", "PostgresStore", "copy_store"),
    }
    assert set(outlast.admission.__all__) == {
        *("Admission", "DatabaseAdmission", "MemoryAdmission", "RedisAdmission"),
    }
    assert set(outlast.transports.__all__) == {
        *("Transport", "DatabaseTransport", "MemoryTransport", "RedisTransport"),
    }


def test_the_test_kit_exports_exactly_these_names():
    assert {name for name in outlast.testing.__all__ if getattr(outlast.testing, name)} == {
        *("create_test_engine", "TestEngine", "MutableClock", "fail_once", "fail_times"),
        *("assert_run_status", "assert_output", "assert_step_attempts", "assert_steps_ran"),
        *("recorded_steps", "capture_history", "parse_run_history", "assert_replayable"),
        *("Resumable", "ResumeWarning"),
        "assert_transport_conformance",
    }
    assert not hasattr(outlast.testing, "nothing")


def test_every_exported_error_is_an_outlast_error():
    errors = [getattr(outlast, name) for name in outlast.__all__ if name.endswith("Error")]
    assert [error for error in errors if not issubclass(error, outlast.OutlastError)] == []
