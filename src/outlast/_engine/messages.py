"""Checks and encodes what callers send: starts and signals."""

from collections.abc import Iterable
from typing import Any

from outlast._model.codec import UNTYPED, codec_for, encode_message, same_value
from outlast._model.errors import InvalidOptionError, RunConflictError
from outlast._model.limits import check_name
from outlast._model.mail import Letter, signal_letter
from outlast._model.runs import RawJson, Signal
from outlast._workflow.definition import Definition, check_tags
from outlast.stores.contract import ANY_VERSION, Start, StoredRun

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
    if not isinstance(tags, Iterable):
        raise InvalidOptionError(f'tags is {tags!r:.40}. Give a list, such as tags=["urgent"].')
    tags = check_tags(tags)
    if isinstance(workflow, str):
        name, version = workflow, ANY_VERSION
        encoded = _encode_for_unknown_type(input, f'The input of workflow "{name}"')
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
    )


def require_same_start(existing: StoredRun, start: Start, definition: Definition | None) -> None:
    codec = UNTYPED if definition is None else definition.input_codec
    if existing.workflow != start.workflow:
        difference = f'of workflow "{existing.workflow}", not "{start.workflow}"'
    elif not same_value(existing.input or "null", start.input, codec):
        difference = "with another input"
    else:
        return
    raise RunConflictError(f'Run "{existing.id}" already exists, {difference}. Use another id.')


def letter_of(signal_id: str, signal: str | Signal[Any], payload: object) -> Letter:
    name = check_name(signal.name if isinstance(signal, Signal) else signal, "signal name")
    what = f'The payload of signal "{name}"'
    if isinstance(signal, Signal):
        codec = codec_for(signal.type)
        checked = codec.parse(payload.text, what) if isinstance(payload, RawJson) else payload
        return signal_letter(signal_id, name, codec.encode(codec.coerce(checked, what), what))
    return signal_letter(signal_id, name, _encode_for_unknown_type(payload, what))


def _encode_for_unknown_type(value: object, what: str) -> str:
    if isinstance(value, RawJson):
        value = UNTYPED.parse(value.text, what)
    return encode_message(value, what)
