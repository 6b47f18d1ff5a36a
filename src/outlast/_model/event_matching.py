"""Whether an event's payload has the fields that a wait asks for, and labels to look it up by."""

import hashlib
import json
import re
from datetime import date, time, timedelta
from typing import Any

from outlast._model.codec import UNTYPED
from outlast._model.errors import SerializationError
from outlast._model.journal import to_json

_IN_UTC = re.compile(r"([-\d]{10}T)?[:.\d]{8,15}\+00:00")
_MAX_WHOLE_CHARS = 100  # fewer than a digest has, so that no value can pass for one


def plain(encoded: str) -> Any:
    """As JSON data, so that a UUID matches its text, whichever side had the type.

    Long texts and lists stand as digests, so that what is matched stays small.
    """
    try:
        return _abridged(_plain(UNTYPED.decode(encoded)))
    except SerializationError:
        return None


def _abridged(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _abridged(each) for key, each in data.items()}
    text = _text_of(data) if isinstance(data, list) else data
    if isinstance(text, str) and len(text) > _MAX_WHOLE_CHARS:
        return hashlib.blake2b(_text_of(data).encode()).hexdigest()
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    if isinstance(value, float):
        return int(value) if value.is_integer() else value if value - value == 0 else str(value)
    if isinstance(value, str):
        return f"{value[:-6]}Z" if _IN_UTC.fullmatch(value) else value
    if value is None or isinstance(value, int):
        return value
    if not isinstance(value, date | time | timedelta):
        return str(value)
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value)  # as a model would have it


def matches(wanted: Any, found: Any) -> bool:
    """A mapping asks only for its own fields, at any depth."""
    if isinstance(wanted, dict):
        return not wanted or (
            isinstance(found, dict)
            and all(key in found and matches(each, found[key]) for key, each in wanted.items())
        )
    return _text_of(wanted) == _text_of(found)


def _text_of(data: Any) -> str:
    """Unlike `==`, it tells True from 1."""
    return json.dumps(data, sort_keys=True)


def labels_of(data: Any, path: tuple[str, ...] = ()) -> list[str]:
    """One for each field with a single value. A payload has all the labels of what it matches."""
    if isinstance(data, dict):
        return [label for key, each in data.items() for label in labels_of(each, (*path, key))]
    return [digest(path, data)] if path and not isinstance(data, list) else []


def digest(*parts: object) -> str:
    return hashlib.blake2b(to_json(parts).encode(), digest_size=12).hexdigest()
