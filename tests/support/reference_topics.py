"""What the reference cannot read from the code: which page explains a name, and who uses it."""

# For each package, the page for most of its names, and then the other pages with theirs.
TOPICS = {
    "outlast": (
        "engine.md",
        {
            "workflows.md": """workflow Workflow Context current_step StepInfo Backoff Signal
                Duration FatalError InvalidDurationError WorkflowCodeError""",
            "values.md": "SerializationError StepError",
            "observability.md": "Health RunLogFilter",
            "large-payloads.md": "BlobError",
            "children.md": "ChildRun",
            "sagas.md": "FailedRun FailedUndo RunCancelledError RunTimeoutError",
            "schedules.md": "Cron Every",
            "flow-control.md": "Limit",
            "changing-code.md": "NonDeterminismError RunBlockedError",
            "repair.md": "RunDeadError RunStateError",
            "testing.md": "RunHistory StepRecord TimelineItem HistoryError",
        },
    ),
    "outlast.testing": (
        "testing.md",
        {
            "simulation.md": """crash_everywhere CrashReport simulate SimulationReport
                SimulationFailure""",
            "agent-testing.md": """mount_agent_loop_test_dependencies mount_agent_loop_test_harness
                AgentLoopHarness create_inbox_stub unsupported_inbox ScriptedModel""",
            "agent-models.md": "RecordedModel",
            "power-cuts.md": "cut_power_everywhere PowerCutReport",
            "delivery-proof.md": "assert_never_lost_never_twice DeliveryReport SimulatedNetwork",
            "resuming-tests.md": "Resumable ResumeWarning",
            "transport-adapters.md": "assert_transport_conformance",
        },
    ),
    "outlast.agents": (
        "agents.md",
        {
            "agent-models.md": """Model OpenAIModel ModelRequest ModelAnswer ChatMessage ToolCall
                ToolSchema Usage Role FinishReason ModelError ModelErrorReason""",
            "agent-plugins.md": """Services Models SessionStore Projections Projection SystemPrompt
                Tools AgentRegistry AgentLoop CustomEvent ProjectionError ServiceError""",
        },
    ),
    "outlast.outbox": ("outbox.md", {"outbox-adapters.md": "OutboxStore"}),
    "outlast.idempotency": ("idempotency.md", {"idempotency-adapters.md": "IdempotencyStore"}),
    "outlast.dashboard": ("dashboard.md", {}),
    "outlast.stores": ("adapters.md", {"postgres.md": "PostgresStore copy_store"}),
    "outlast.transports": ("remote-steps.md", {"transport-adapters.md": "Transport"}),
    "outlast.admission": ("admission-adapters.md", {}),
    "outlast.blobs": ("large-payloads.md", {"blob-adapters.md": "BlobStore encode_file_name"}),
    "outlast.testing.conformance": (
        "adapters.md",
        {
            "transport-adapters.md": "RunDispatchConformance assert_mid_turn_child_wake",
            "admission-adapters.md": "AdmissionConformance",
            "blob-adapters.md": "BlobStoreConformance BlobFilenameConformance Durable KeepsNothing",
            "outbox-adapters.md": "OutboxStoreConformance",
            "idempotency-adapters.md": "IdempotencyStoreConformance",
        },
    ),
}

# The modules that the docs send the authors of backends to, each with its page.
CONTRACTS = {
    "outlast.stores.contract": "adapters.md",
    "outlast.stores.planning": "adapters.md",
    "outlast.stores.tables": "adapters.md",
    "outlast.stores.notes": "adapters.md",
    "outlast.stores.contents": "adapters.md",
    "outlast.transports.contract": "transport-adapters.md",
    "outlast.admission.contract": "admission-adapters.md",
    "outlast.outbox.contract": "outbox-adapters.md",
    "outlast.idempotency.contract": "idempotency-adapters.md",
}

# What the docs call an instance, where that is not the last word of its class's name.
INSTANCES = {
    "Context": "ctx",
    "ChildRun": "child",
    "StepInfo": "current_step()",
    "TestEngine": "t",
    "RemoteWorkers": "t.transport",
    "CurrentRequest": "current_request()",
}

TWINS = {"SyncEngine": "Engine", "SyncRun": "Run", "SyncOutbox": "Outbox"}

# Users are given these, and neither construct nor implement them. So they may gain any member.
HANDED_OUT = {
    *("Run", "SyncRun", "Context", "ChildRun", "Workflow", "RunHistory", "StepInfo", "Health"),
    *("RunInfo", "RunSummary", "RunPage", "Period", "WorkerInfo", "ScheduleInfo", "Wait"),
    *("TimelinePage", "Span", "StoredValue", "TimelineItem", "StepRecord"),
    *("Agent", "AgentInfo", "Inbox", "SessionLog", "Tool", "CurrentRequest", "Report"),
    *("TestEngine", "RemoteWorkers", "AgentLoopHarness"),
    *("CrashReport", "SimulationReport", "PowerCutReport", "DeliveryReport"),
    *("Desk", "StoreAccess"),
}

# Fields that only a store has to keep. They are pinned, and left out of the reference.
FOR_STORES = {
    "Item": "relative digest token changed_at aged_from approve_after_s cause cause_since",
}
