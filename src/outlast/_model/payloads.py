"""Checks and encodes the payloads of signals and events, for callers and for bodies alike."""

from typing import Any

from outlast._model.codec import UNTYPED, codec_for, encode_message
from outlast._model.limits import check_name
from outlast._model.runs import RawJson, Signal


def encode_signal(signal: str | Signal[Any], payload: object) -> tuple[str, str]:
    """Its name and its payload."""
    name = check_name(signal.name if isinstance(signal, Signal) else signal, "signal name")
    what = f'The payload of signal "{name}"'
    if not isinstance(signal, Signal):
        return name, encode_for_unknown_type(payload, what)
    codec = codec_for(signal.type)
    checked = codec.parse(payload.text, what) if isinstance(payload, RawJson) else payload
    return name, codec.encode(codec.coerce(checked, what), what)


def encode_event(name: str, payload: object) -> str:
    return encode_for_unknown_type(payload, f'The payload of event "{name}"')


def encode_for_unknown_type(value: object, what: str) -> str:
    if isinstance(value, RawJson):
        value = UNTYPED.parse(value.text, what)
    return encode_message(value, what)
