"""What the reference cannot read from the code: which page explains a name."""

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
                ToolSchema Usage ModelError""",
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

# The classes whose methods are listed, each with the name that the docs give to an instance.
WITH_MEMBERS = {
    "Engine": "engine",
    "Run": "run",
    "Context": "ctx",
    "ChildRun": "child",
    "StepInfo": "current_step()",
    "RunInfo": "info",
    "RunHistory": "history",
    "StepRecord": "record",
    "Cron": "cron",
    "Every": "every",
    "TestEngine": "t",
    "MutableClock": "clock",
    "Resumable": "resumable",
    "AgentLoopHarness": "harness",
    "Agents": "agents",
    "Agent": "agent",
    "Inbox": "inbox",
    "SessionLog": "log",
    "Services": "services",
    "Outbox": "outbox",
    "CurrentRequest": "current_request()",
}

# Users are given these, so their constructors are not shown.
HANDED_OUT = {
    *("Run", "SyncRun", "Context", "ChildRun", "Workflow", "RunHistory"),
    *("AgentLoopHarness", "Agent", "SessionLog", "Tool", "CurrentRequest"),
    *("Period", "RunPage", "WorkerInfo", "StoredValue", "Wait", "TimelineItem", "StepInfo"),
    *("Health", "Item", "KeptAnswer", "Report"),
}
