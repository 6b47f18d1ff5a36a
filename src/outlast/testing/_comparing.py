"""Compares a value that a test expects with a stored one, whose annotation is not known."""

import json
from contextlib import suppress
from typing import Any

from outlast._model.codec import UNTYPED, codec_for, encode_message
from outlast._model.errors import SerializationError
from outlast._model.records import extras_of, fields_of
from outlast._model.refusals import key_place

_JSON_SCALARS = (str, int, float, bool, type(None))


def place_of_difference(expected: Any, stored: Any) -> str | None:
    """None if they are equal; else a path such as `.items[2]`, which is empty at the top.

    An annotated value is stored as plain JSON, so a model may stand there as a dict, a tuple or a
    set as a list, and a date as text.
    """
    if (fields := fields_of(expected)) is not None and isinstance(stored, dict):
        with suppress(SerializationError):  # as it would be written, with aliases and serializers
            written = UNTYPED.decode(encode_message(expected, "It"))
            if place_of_difference(written, stored) is None:
                return None
        return _in_mapping(fields | extras_of(expected), stored)
    if isinstance(expected, dict) and isinstance(stored, dict):
        return _in_mapping(expected, stored)
    if isinstance(expected, set | frozenset) and isinstance(stored, set | frozenset | list):
        return None if _same_members(expected, stored) else ""
    if isinstance(expected, list | tuple) and isinstance(stored, list | tuple):
        for index, pair in enumerate(zip(expected, stored, strict=False)):
            if (place := place_of_difference(*pair)) is not None:
                return f"[{index}]{place}"
        return None if len(expected) == len(stored) else ""
    return None if _same_leaf(expected, stored) else ""


def _in_mapping(expected: dict[Any, Any], stored: dict[Any, Any]) -> str | None:
    unmatched = dict(stored)
    for key, value in expected.items():
        twins = [key] if key in unmatched else [k for k in unmatched if _same_key(key, k)]
        if not twins:
            return key_place(key)
        if (place := place_of_difference(value, unmatched.pop(twins[0]))) is not None:
            return key_place(key) + place
    return next(map(key_place, unmatched), None)


def _same_key(expected: object, stored: object) -> bool:
    if isinstance(expected, int | float):
        return json.dumps(expected) == stored
    return _same_leaf(expected, stored)


def _same_members(expected: Any, stored: Any) -> bool:
    if isinstance(stored, set | frozenset) and expected == stored:
        return True
    return len(expected) == len(stored) and all(
        any(place_of_difference(member, twin) is None for twin in stored) for member in expected
    )


def _same_leaf(expected: Any, stored: Any) -> bool:
    if isinstance(expected, bool) != isinstance(stored, bool) and type(expected) in _JSON_SCALARS:
        return False
    if expected == stored or (expected != expected and stored != stored):  # NaN is itself
        return True
    if type(expected) in _JSON_SCALARS:
        return False
    try:
        return bool(codec_for(type(expected)).decode(UNTYPED.encode(stored, "It")) == expected)
    except SerializationError:
        return False
