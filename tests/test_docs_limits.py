"""The figures in docs/limits.md are those in the code."""

import importlib
import re
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "limits.md"
KIB, MIB, YEAR_S = 1024, 1024 * 1024, 365.25 * 86_400


def constant(module, name):
    return getattr(importlib.import_module(f"outlast.{module}"), name)


def bounds_in_the_code():
    """For each row, by how it begins: its figures in order, in the units that it gives."""
    payload = constant("_model.limits", "MAX_PAYLOAD_BYTES") / MIB
    name = constant("_model.limits", "MAX_NAME_CHARS")
    [any_count] = constant("_model.limits", "check_count").__defaults__
    message = constant("agents._events", "MAX_TEXT_CHARS")
    body = constant("idempotency._settings", "_DEFAULT_BYTES") / MIB
    most_answer = constant("idempotency._settings", "_MOST_BYTES") / MIB
    return {
        "An input,": [payload, constant("_model.limits", "MAX_PAYLOAD_BYTES_WITH_BLOBS") / MIB],
        "The input or a signal of": [payload],
        "Nesting": [constant("_model.limits", "MAX_NESTING")],
        "An exception": [constant("_model.failures", "_MAX_DESCRIPTION_BYTES") / MIB],
        "The recorded text": [
            constant("_model.exception_text", "MAX_MESSAGE_CHARS"),
            constant("_model.exception_text", "MAX_TRACEBACK_CHARS"),
        ],
        "A step's arguments": [
            constant("_model.sketching", "_MAX_NODES"),
            constant("_model.sketching", "_MAX_DIGESTED_ITEMS"),
            constant("_model.sketching", "_MAX_DIGESTED_CHARS"),
        ],
        "An event's `match`": [constant("_workflow.talking", "_MAX_MATCH_CHARS")],
        "A blob": [
            constant("blobs.contract", "MAX_VALUE_BYTES") / MIB,
            constant("blobs.contract", "MAX_KEY_CHARS"),
        ],
        "An id,": [name],
        "Tags": [constant("_workflow.definition", "MAX_TAGS")],
        "A singleton": [constant("_model.limits", "_MAX_KEY_CHARS")],
        "A duration": [constant("_model.durations", "_MAX_SECONDS") / YEAR_S],
        "`priority`": [constant("_engine.messages", "_MAX_PRIORITY")],
        "`concurrency`": [any_count],
        "One page": [constant("_engine.engine_surveying", "MAX_LISTED")],
        "`count_ended_runs`": [
            constant("_engine.engine_surveying", "_MAX_PERIODS"),
            constant("_engine.engine_surveying", "_MAX_CHARTED_S") // YEAR_S,
        ],
        "Children": [constant("_workflow.children", "MAX_FAN")],
        "Callbacks": [constant("_workflow.loop", "MAX_CALLBACKS_PER_TURN")],
        "Writes": [1 << constant("stores.sqlite.schema", "PAGE_BITS")],
        "One write": [constant("stores.postgres.link", "_LARGEST_MESSAGE") / 1e6],
        "Crashes": [constant("_engine.trials", "DEAD_AT")],
        "The `rate`": [
            constant("_model.flow", "_MAX_PER_WINDOW"),
            constant("_model.flow", "_SHORTEST_SPAN_S") * 1e6,
        ],
        "The interval": [constant("_workflow.schedules", "_SHORTEST_INTERVAL_MS")],
        "A cron line": [constant("_workflow.schedules", "_MAX_LINE_CHARS")],
        "Runs in a schedule's": [constant("_workflow.schedules", "MAX_BACKLOG")],
        "Entries in a Redis": [constant("transports.redis", "_MAX_PER_STREAM")],
        "A message": [message],
        "A tool's result": [message],
        "Messages in an inbox": [constant("agents._folds", "MAX_PENDING")],
        "An agent's id": [constant("agents._registry", "_MAX_ID_CHARS")],
        "One event": [payload],
        "Tool calls": [constant("agents._steps", "MAX_CALLS_PER_ANSWER")],
        "An answer through": [
            constant("agents.models._answers", "MAX_ANSWER_CHARS"),
            constant("agents.models._answers", "MAX_TOOL_CALLS"),
        ],
        "Its stream": [constant("agents.models._events", "MAX_STREAM_BYTES") / MIB, payload],
        "The server's words": [constant("agents.models.openai", "_QUOTED_CHARS")],
        "The pause before a model": [
            constant("_model.retry_after", "_LONGEST_S") / 3600,
            constant("agents._steps", "_LONGEST_RETRY_AFTER_S") / 3600,
        ],
        "Logs that a process": [
            constant("agents._sessions", "_AGENTS_REMEMBERED"),
            constant("agents._sessions", "_CHARS_REMEMBERED"),
        ],
        "Setups": [constant("agents._registry", "_SETUPS_KEPT")],
        "Agents that a process": [constant("_engine.topics", "_FEW_TOPICS")],
        "A request in an outbox": [
            payload,
            constant("outbox._requests", "MAX_URL_CHARS") / KIB,
            constant("outbox._requests", "MAX_HEADER_CHARS") / KIB,
        ],
        "An answer that an outbox": [
            constant("outbox._exchange", "MAX_ANSWER_BYTES") / MIB,
            constant("outbox._exchange", "MAX_ERROR_BYTES") / KIB,
        ],
        "An outbox's `key`": [name],
        "An `Idempotency-Key`": [constant("idempotency.rules", "MAX_KEY_CHARS")],
        "The body of a request": [body],
        "The answer to it": [body, most_answer],
        "Threads": [constant("idempotency._waiting", "MOST_WAITING_THREADS")],
        "Step names in": [constant("_engine.otel.meters", "MAX_STEP_NAMES")],
        "Runs of one status": [constant("_engine.otel.meters", "MAX_COUNTED")],
        "Probes of": [
            constant("cli._health", "MAX_PROBES_AT_ONCE"),
            constant("cli._health", "_PATIENCE_S"),
        ],
        "A file for": [constant("cli._lint.sources", "MAX_FILE_BYTES") / MIB],
        "The file of": [constant("testing._agents.recorded_file", "_MAX_FILE_BYTES") / MIB],
        "Workers in": [constant("testing._simulation.fault_search", "_MAX_WORKERS")],
    }


def test_each_limit_on_the_page_is_the_one_in_the_code():
    in_the_code, on_the_page = bounds_in_the_code(), {}
    for thing, limit in re.findall(
        r"^\| (?!Thing)(.*?) \| (.*?) \|", PAGE.read_text("utf-8"), re.M
    ):
        row = next((start for start in in_the_code if thing.startswith(start)), thing)
        assert row not in on_the_page
        on_the_page[row] = [int(each.replace(",", "")) for each in re.findall(r"\d[\d,]*", limit)]
    assert on_the_page == in_the_code
