"""Runs and their values as plain JSON, with none of the tags that storage uses."""

import json
import math
from base64 import b64encode
from datetime import date, time, timedelta
from typing import Any

from outlast import ErrorInfo, RunSummary

_MAX_INT_BITS = 14_000  # Python refuses to write or read more than 4,300 digits


def plain(value: object) -> Any:
    """A value that was read without its annotation, as JSON data."""
    match value:
        case int() if value.bit_length() > _MAX_INT_BITS:
            return hex(value)
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case None | int() | float() | str():
            return value
        case dict():
            return _plain_dict(value)
        case list() | tuple():
            return [plain(item) for item in value]
        case set() | frozenset():
            return sorted(map(plain, value), key=_order)
        case bytes() | bytearray():
            return b64encode(value).decode()
        case date() | time():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
    return str(value)


def _plain_dict(entries: dict[object, object]) -> Any:
    pairs = [(plain(key), plain(item)) for key, item in entries.items()]
    named = {key if isinstance(key, str) else json.dumps(key): item for key, item in pairs}
    # Keys such as 1 and "1" would become one.
    return named if len(named) == len(pairs) else [list(pair) for pair in pairs]


def _order(member: object) -> tuple[bool, float, str]:
    if isinstance(member, int | float):
        return False, member, ""
    return True, 0, json.dumps(member)


def summary_json(run: RunSummary) -> dict[str, Any]:
    return {
        "id": plain(run.id),
        "workflow": plain(run.workflow),
        "version": plain(run.version),
        "status": run.status.value,
        "priority": plain(run.priority),
        "tags": plain(run.tags),
        "created_at": plain(run.created_at),
        "updated_at": plain(run.updated_at),
        "waiting_for": [
            {"kind": wait.kind, "name": wait.name, "until": plain(wait.until)}
            for wait in run.waiting_for
        ],
        "blocked_reason": run.blocked_reason,
        "served": run.served,
        "error": error_json(run.error),
        "parent": run.parent,
        "generation": run.generation,
        "singleton": run.singleton,
        "failed_undos": [
            {"step": undo.step, "undo": undo.undo, "error": error_json(undo.error)}
            for undo in run.failed_undos
        ],
    }


def error_json(error: ErrorInfo | None) -> dict[str, str | None] | None:
    if error is None:
        return None
    return {"type": error.type, "message": error.message, "traceback": error.traceback or None}
