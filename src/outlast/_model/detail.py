"""The small JSON document beside a run's status: its waits, its blockage or its error."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

from outlast._model.journal import to_json
from outlast._model.runs import (
    ErrorInfo,
    FailedUndo,
    Wait,
    WaitKind,
    error_info,
    failed_undos,
    to_datetime,
)

MAX_WAITS_SHOWN = 10
_MAX_MESSAGE_CHARS = 1_000


@dataclass(frozen=True)
class Detail:
    waits: tuple[Wait, ...] = ()
    blocked_reason: str | None = None
    blocked_since: float | None = None
    error: ErrorInfo | None = None
    failed_undos: tuple[FailedUndo, ...] = ()


def waiting_detail(waits: Iterable[tuple[WaitKind, str | None, float | None]]) -> str:
    return to_json({"waits": list(waits)})


def blocked_detail(reason: str, since: float) -> str:
    return to_json({"blocked": reason, "since": since})


def failed_detail(failure: dict[str, Any]) -> str:
    detail: dict[str, Any] = {
        "error": _cut_short({key: failure[key] for key in ("type", "message")})
    }
    if "undos" in failure:
        detail["undos"] = list(map(_cut_short, failure["undos"][:MAX_WAITS_SHOWN]))
    return to_json(detail)


def _cut_short(record: dict[str, Any]) -> dict[str, Any]:
    return {**record, "message": record["message"][:_MAX_MESSAGE_CHARS]}


def cancelled_record(run_id: str) -> dict[str, Any]:
    """What a cancelled run has in place of a failure."""
    return {"type": "RunCancelledError", "message": f'Run "{run_id}" was cancelled.'}


def read_detail(text: str | None) -> Detail:
    """Never raises, so that one damaged row cannot spoil a listing."""
    if text is None:
        return Detail()
    try:
        found = json.loads(text)
        return Detail(
            waits=tuple(
                Wait(kind, name, None if until is None else to_datetime(until))
                for kind, name, until in found.get("waits", ())
                if kind in get_args(WaitKind)
            ),
            blocked_reason=str(found["blocked"]) if "blocked" in found else None,
            blocked_since=float(found["since"]) if "since" in found else None,
            error=error_info(found["error"]) if "error" in found else None,
            failed_undos=failed_undos(found),
        )
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError):
        return Detail(error=ErrorInfo("HistoryError", "the run's stored summary is damaged"))
