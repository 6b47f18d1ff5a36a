"""Turns what the store holds into what callers see."""

import json
from collections.abc import Callable, Container, Mapping
from datetime import datetime
from typing import Any

from outlast._model.codec import UNTYPED
from outlast._model.detail import read_detail
from outlast._model.errors import (
    HistoryError,
    RunBlockedError,
    RunCancelledError,
    RunDeadError,
    SerializationError,
    StepError,
)
from outlast._model.failures import failure_or_stand_in
from outlast._model.history import RunHistory
from outlast._model.journal import from_pages
from outlast._model.mail import event_in
from outlast._model.runs import (
    ErrorInfo,
    FailedUndo,
    RunInfo,
    RunResult,
    RunSummary,
    Wait,
    error_info,
    failed_undos,
    to_datetime,
)
from outlast._model.spans import stored_value
from outlast._model.status import Status
from outlast._workflow.definition import Definition
from outlast.stores.contract import LoadedRun, StoredRun, WorkflowKey


def summary_of(run: StoredRun, served: Container[WorkflowKey]) -> RunSummary:
    return RunSummary(**_summary_fields(run, served))


def info_of(
    run: StoredRun,
    served: Container[WorkflowKey],
    definition: Definition | None,
    unread: Mapping[str, Exception] | None = None,
) -> RunInfo:
    """`unread` says why the blob of its "input" or its "result" is not there."""

    def value(field: str, decode: Callable[[StoredRun, Definition | None], Any]) -> Any:
        if unread and field in unread:
            raise unread[field]
        return decode(run, definition)

    fields = _summary_fields(run, served)
    # Whole, where a listing has them cut short.
    fields["error"], fields["failed_undos"] = _error_of(run), _failed_undos_of(run)
    return RunInfo(
        **fields,
        stored_input=stored_value(run.input or "null", (unread or {}).get("input")),
        stored_output=(
            stored_value(run.result or "null", (unread or {}).get("result"))
            if run.status is Status.COMPLETED
            else None
        ),
        _input=lambda: value("input", _input_of),
        _output=lambda: value("result", _output_of),
    )


def _summary_fields(run: StoredRun, served: Container[WorkflowKey]) -> dict[str, Any]:
    detail = read_detail(run.detail)
    is_served = (run.workflow, run.version) in served
    waits = detail.waits if run.status is Status.SUSPENDED else ()
    singleton = run.ties.singleton and run.ties.singleton.removeprefix(f"{run.workflow}/")
    if run.ties.held:
        waits = (Wait("singleton", singleton),)
    elif run.status is Status.PENDING and run.wake_at is not None:
        waits = (Wait("timer", until=_time(run.wake_at)),)
    elif run.status in (Status.PENDING, Status.RUNNING) and not is_served:
        version = f' version "{run.version}"' if run.version else ""
        waits = (Wait("worker", f'"{run.workflow}"{version}'),)
    return {
        "id": run.id,
        "workflow": run.workflow,
        "version": run.version or None,
        "status": run.status,
        "priority": run.priority,
        "tags": run.tags,
        "created_at": _time(run.created_at),
        "updated_at": _time(run.updated_at),
        "waiting_for": waits,
        "blocked_reason": _blocked_reason(run) if run.status is Status.BLOCKED else None,
        "error": detail.error,
        "served": is_served,
        "parent": run.parent,
        "generation": run.ties.generation,
        "failed_undos": detail.failed_undos,
        "singleton": singleton,
    }


def _time(seconds: float) -> datetime:
    try:
        return to_datetime(seconds)
    except (TypeError, ValueError, OverflowError, OSError):
        return to_datetime(0)  # one damaged row must not spoil a listing


def result_of(run: StoredRun, definition: Definition | None) -> RunResult[Any]:
    if run.status is Status.BLOCKED:
        error = ErrorInfo(RunBlockedError.__name__, _blocked_reason(run))
        return RunResult(run.id, run.status, error=error)
    return RunResult(
        run.id, run.status, _output_of(run, definition), _error_of(run), _failed_undos_of(run)
    )


def output_or_raise(run: StoredRun, definition: Definition | None) -> Any:
    if run.status is Status.COMPLETED:
        return _output_of(run, definition)
    if run.status is Status.BLOCKED:
        raise RunBlockedError(_blocked_reason(run))
    error: Exception
    if (failure := _failure_of(run)) is None:
        error = StepError(
            "HistoryError", f'Run "{run.id}" failed, and its stored error is damaged.'
        )
    elif run.status is Status.FAILED:
        error = failure_or_stand_in(failure, None if definition is None else definition.home)
    else:
        error = (RunDeadError if run.status is Status.DEAD else RunCancelledError)(
            failure["message"]
        )
    for undo in _failed_undos_of(run):
        error.add_note(str(undo))
    raise error


def history_of(loaded: LoadedRun) -> RunHistory:
    run = loaded.run
    try:
        journal, mail = tuple(from_pages(loaded.pages)), tuple(map(event_in, loaded.mail))
    except HistoryError as error:
        raise HistoryError(f'The journal of run "{run.id}" is damaged: {error}.') from None
    return RunHistory(
        run_id=run.id,
        workflow=run.workflow,
        version=run.version or None,
        status=run.status,
        _input=run.input or "null",
        _result=run.result,
        _journal=journal,
        _mail=mail,
    )


def _input_of(run: StoredRun, definition: Definition | None) -> Any:
    try:
        if definition is None:
            return UNTYPED.decode(run.input or "null")
        return next(iter(definition.decode_input(run.input or "null")), None)
    except SerializationError as cause:
        raise SerializationError(f'The input of run "{run.id}" does not decode: {cause}') from None


def _output_of(run: StoredRun, definition: Definition | None) -> Any:
    if run.status is not Status.COMPLETED:
        return None
    try:
        return (UNTYPED if definition is None else definition.output_codec).decode(run.result or "")
    except SerializationError as cause:
        raise SerializationError(f'The output of run "{run.id}" does not decode: {cause}') from None


def _blocked_reason(run: StoredRun) -> str:
    return read_detail(run.detail).blocked_reason or f'The row of run "{run.id}" is damaged.'


def _failure_of(run: StoredRun) -> dict[str, Any] | None:
    try:
        failure = json.loads(run.result or "") if run.status is not Status.COMPLETED else None
    except (ValueError, RecursionError):
        return None
    return failure if isinstance(failure, dict) and {"type", "message"} <= failure.keys() else None


def _failed_undos_of(run: StoredRun) -> tuple[FailedUndo, ...]:
    try:
        return failed_undos(_failure_of(run) or {})
    except (TypeError, LookupError):
        return ()


def _error_of(run: StoredRun) -> ErrorInfo | None:
    failure = _failure_of(run)
    return read_detail(run.detail).error if failure is None else error_info(failure)


def describe(run: RunSummary) -> str:
    """Why a run has no result yet, as the end of a sentence."""
    text = f'run "{run.id}" is {run.status}'
    if run.blocked_reason is not None:
        return f"{text}.\n{run.blocked_reason}"
    if run.waiting_for:
        text += f", waiting for {' and '.join(map(str, run.waiting_for))}"
    if run.status is Status.SUSPENDED and not run.served:
        text += f', and no running worker serves "{run.workflow}" version "{run.version}"'
    return f"{text}."
