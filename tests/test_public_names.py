"""Whatever is exported stays exported, so each addition must be meant."""

import outlast
import outlast.admission
import outlast.agents
import outlast.blobs
import outlast.idempotency
import outlast.outbox
import outlast.stores
import outlast.testing
import outlast.testing.conformance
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
        *("Health", "RunLogFilter", "MissingExtraError", "BlobError"),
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
    assert set(outlast.blobs.__all__) == {
        *("BlobStore", "MemoryBlobStore", "FileBlobStore", "SqliteBlobStore", "PostgresBlobStore"),
        "encode_file_name",
    }


def test_the_two_ends_of_a_request_export_exactly_these_names():
    assert set(outlast.outbox.__all__) == {
        *("Outbox", "SyncOutbox", "Item", "State", "KeptAnswer", "Outcome", "Report"),
        *("OutboxStore", "MemoryOutboxStore", "SqliteOutboxStore"),
        *("KeyConflictError", "OutboxClosedError"),
    }
    assert set(outlast.idempotency.__all__) == {
        *("IdempotencyMiddleware", "IdempotencyWsgiMiddleware", "handle_idempotent"),
        *("Request", "Answer", "HandlerError", "current_request", "CurrentRequest"),
        *("request_connection", "sqlalchemy_session", "django_atomic", "IdempotencyStore"),
        *("MemoryIdempotencyStore", "SqliteIdempotencyStore", "PostgresIdempotencyStore"),
    }


def test_agents_export_exactly_these_names():
    assert {name for name in outlast.agents.__all__ if getattr(outlast.agents, name)} == {
        *("Agents", "Agent", "AgentInfo", "Inbox", "Message", "tool", "Tool", "SessionLog"),
        *("Services", "Models", "SessionStore", "Projections", "SystemPrompt", "Tools"),
        *("AgentRegistry", "AgentLoop", "Projection"),
        *("Model", "OpenAIModel", "ModelRequest", "ModelAnswer", "ChatMessage", "ToolCall"),
        *("ToolSchema", "Usage"),
        *("SessionEvent", "CustomEvent", "AgentCreated", "AgentDeleted", "InboxChanged"),
        *("MessageClaimed", "TurnStarted", "TurnEnded", "ToolStarted", "ToolFinished"),
        *("ModelRequested", "ModelAnswered", "ModelFailed", "TextStreamed", "TextDiscarded"),
        *("ApprovalRequested", "ApprovalAnswered"),
        *("AgentNotFoundError", "InboxError", "ModelError", "NoAnswerError", "ProjectionError"),
        "ServiceError",
    }


def test_the_test_kit_exports_exactly_these_names():
    assert {name for name in outlast.testing.__all__ if getattr(outlast.testing, name)} == {
        *("create_test_engine", "TestEngine", "MutableClock", "fail_once", "fail_times"),
        *("assert_run_status", "assert_output", "assert_step_attempts", "assert_steps_ran"),
        *("recorded_steps", "capture_history", "parse_run_history", "assert_replayable"),
        *("Resumable", "ResumeWarning"),
        *("crash_everywhere", "CrashReport", "simulate", "SimulationReport", "SimulationFailure"),
        *("cut_power_everywhere", "PowerCutReport"),
        *("assert_never_lost_never_twice", "DeliveryReport", "SimulatedNetwork"),
        *("mount_agent_loop_test_dependencies", "mount_agent_loop_test_harness"),
        *("AgentLoopHarness", "create_inbox_stub", "unsupported_inbox"),
        *("ScriptedModel", "RecordedModel"),
        "assert_transport_conformance",
    }
    assert set(outlast.testing.conformance.__all__) == {
        *("StateStoreConformance", "StateStoreUnavailableError", "AdmissionConformance"),
        *("RunDispatchConformance", "assert_mid_turn_child_wake"),
        *("BlobStoreConformance", "BlobFilenameConformance", "Durable", "KeepsNothing"),
        *("IdempotencyStoreConformance", "OutboxStoreConformance"),
    }
    assert not hasattr(outlast.testing, "nothing")


def test_every_exported_error_is_an_outlast_error():
    errors = [getattr(outlast, name) for name in outlast.__all__ if name.endswith("Error")]
    assert [error for error in errors if not issubclass(error, outlast.OutlastError)] == []
