"""Checks and encodes what callers send: starts and signals."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, TypeAlias

from outlast._engine.waiters import run_not_found
from outlast._model.codec import UNTYPED, same_value
from outlast._model.errors import (
    InvalidInputError,
    InvalidOptionError,
    RunConflictError,
    RunFinishedError,
    SerializationError,
)
from outlast._model.event_matching import digest
from outlast._model.limits import MAX_PAYLOAD_BYTES, is_larger
from outlast._model.mail import Letter, signal_letter
from outlast._model.payloads import encode_for_unknown_type, encode_signal
from outlast._model.runs import Signal
from outlast._workflow.definition import Definition, check_tags
from outlast.stores.contract import ANY_VERSION, Outcome, Start, StoredRun, Verdict

Signals: TypeAlias = Mapping[Any, object] | Iterable[tuple[str | Signal[Any], object]]

_MAX_PRIORITY = 2**31 - 1


def start_of(
    run_id: str,
    workflow: Definition | str,
    input: object,
    priority: int,
    tags: Iterable[str],
    wake_at: float | None,
) -> Start:
    """A workflow known by name alone gets its version, and its input's check, from a worker."""
    if type(priority) is not int or abs(priority) > _MAX_PRIORITY:
        raise InvalidOptionError(
            f"priority is {priority!r:.40}. Give a whole number within ±{_MAX_PRIORITY:,}."
        )
    tags = check_tags(tags)
    if isinstance(workflow, str):
        name, version = workflow, ANY_VERSION
        encoded = encode_for_unknown_type(input, f'The input of workflow "{name}"')
    else:
        name, version, encoded = workflow.name, workflow.version, workflow.encode_input(input)
        tags = tuple(dict.fromkeys((*workflow.tags, *tags)))
    return Start(
        run_id=run_id,
        workflow=name,
        version=version,
        input=encoded,
        priority=priority,
        tags=tags,
        wake_at=wake_at,
        singleton=None if isinstance(workflow, str) else workflow.singleton_key(encoded),
    )


def require_same_start(existing: StoredRun, start: Start, definition: Definition | None) -> None:
    codec = UNTYPED if definition is None else definition.input_codec
    if existing.workflow != start.workflow:
        difference = f'of workflow "{existing.workflow}", not "{start.workflow}"'
    elif same_value(_filled(existing.input, definition), _filled(start.input, definition), codec):
        return
    elif definition is None and start.input == "null":
        raise RunConflictError(
            f'Run "{existing.id}" already exists, with an input. If that is the default of '
            f'workflow "{start.workflow}", which is not known here, give it; else use another id.'
        )
    else:
        difference = "with another input"
    raise RunConflictError(f'Run "{existing.id}" already exists, {difference}. Use another id.')


def _filled(input_text: str | None, definition: Definition | None) -> str:
    """A start by name alone leaves the default input to the worker."""
    if input_text in (None, "null") and definition is not None:
        with suppress(InvalidInputError):  # it has no default
            return definition.encode_input(None)
    return input_text or "null"


def require_insertable(start: Start) -> None:
    """The caller's transaction may commit at any time, so no sweep could allow for its blobs."""
    texts = (start.input, *(letter.body for letter in start.letters))
    if any(is_larger(text, MAX_PAYLOAD_BYTES) for text in texts):
        raise SerializationError(
            f'Run "{start.run_id}" cannot be started with connection=: its input or a signal takes '
            f"more than {MAX_PAYLOAD_BYTES >> 20} MiB, and such a start uses no blob store. Leave "
            "connection= out, or pass a reference to the data."
        )


def require_inserted(outcome: Outcome, start: Start, definition: Definition | None) -> None:
    """Of a start in the caller's transaction, which can add a run and change none."""
    if isinstance(outcome, StoredRun):
        require_same_start(outcome, start, definition)
    if outcome is not Verdict.APPLIED and start.letters:
        raise RunConflictError(
            f'Run "{start.run_id}" already exists, and with connection= signals go only with a new '
            "run. Nothing was sent. After your commit, repeat this start without connection=."
        )


def letters_of(signals: Signals) -> list[Letter]:
    """Their ids follow from their content, so that a repeated start delivers none twice."""
    given: Iterable[Any] = signals.items() if isinstance(signals, Mapping) else signals
    pairs = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(each, tuple) and len(each) == 2 for each in pairs):
        raise InvalidOptionError(
            f'signals is {signals!r:.60}. Give names and payloads, as in signals={{"paid": True}}, '
            "or a list of such pairs."
        )
    encoded = (encode_signal(name, payload) for name, payload in pairs)
    return [signal_letter(digest(i, *each), *each) for i, each in enumerate(encoded)]


def require_sent(run_id: str, verdict: Outcome) -> None:
    if verdict is Verdict.NOT_FOUND:
        raise run_not_found(run_id)
    if verdict is Verdict.FINISHED:
        raise RunFinishedError(f'Run "{run_id}" has ended, so the signal was not sent.')
