"""Decides whether a value came back the same: deeply, and type for type."""

from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection, Iterator
from datetime import datetime, time
from decimal import Decimal
from enum import Enum
from functools import cached_property
from typing import Any

from outlast._model.records import (
    attributes_of,
    extras_of,
    fields_of,
    is_model,
    is_secret,
    plain_fields_of,
    private_attributes_of,
)
from outlast._model.refusals import Refusal, key_place, unstorable
from outlast._model.tagged import zone_details

_EQUAL_IS_SAME = frozenset({str, int, bool, bytes, type(None)})
_KINDS_OF_DICT = (Counter, OrderedDict, defaultdict)
_MISSING = object()


def is_same(value: object, copy: object) -> bool:
    """Whether the two are the same, apart from the order of keys and set members."""
    return _is_plainly_same(value, copy) or _is_same_in_full(value, copy)


def check_same(value: Any, copy: Any, *, widen: bool) -> None:
    """Raise a `Refusal` for the first place where `copy` is not the same as `value`.

    With `widen`, an int may have become an equal float, and a `Counter` or the like a dict.
    """
    if not _is_plainly_same(value, copy):
        _check(value, copy, widen)


def _is_plainly_same(value: Any, copy: Any) -> bool:
    """A quick look that knows the usual kinds well. False decides nothing."""
    kind = type(value)
    if kind is not type(copy):
        return False
    if kind is not list:
        if kind is not dict:
            if (fields := plain_fields_of(value)) is None:
                return _is_same_in_full(value, copy)
            value, copy = fields, plain_fields_of(copy)
            if copy is None:
                return False
        elif not _is_plainly_same([*value], [*copy]):
            return False
        value, copy = value.values(), copy.values()
    if len(value) != len(copy):
        return False
    for part, twin in zip(value, copy):  # noqa: B905
        if (kind := type(part)) in _EQUAL_IS_SAME:
            if kind is not type(twin) or part != twin:
                return False
        elif kind is Decimal or kind is float:
            if kind is not type(twin) or str(part) != str(twin):
                return False
        elif not _is_plainly_same(part, twin):
            return False
    return True


def _is_same_in_full(value: Any, copy: Any) -> bool:
    try:
        _check(value, copy, False)
    except Refusal:
        return False
    return True


def _check(value: Any, copy: Any, widen: bool) -> None:
    kind = type(value)
    if kind is not type(copy) and not _may_become(value, copy, widen):
        raise Refusal(f"is of type {kind.__name__} but would come back as {type(copy).__name__}")
    if kind in _EQUAL_IS_SAME:
        same = value == copy
    elif isinstance(value, dict):
        _check_entries(value, copy, widen)
        return
    elif isinstance(value, list | tuple | deque):
        _check_items(value, copy, widen)
        return
    elif isinstance(value, set | frozenset):
        same = len(value) == len(copy) and all(
            twin is not _MISSING for _, twin in _pair(value, copy, widen)
        )
    elif (state := _state_of(value)) is not None:
        _check_entries(state, _state_of(copy) or {}, widen)
        return
    else:
        same = _is_same_leaf(value, copy)
    if not same:
        raise unstorable(value) if is_secret(kind) else Refusal("would come back changed")


def _may_become(value: object, copy: object, widen: bool) -> bool:
    before, after = type(value), type(copy)
    if widen and (before, after) == (int, float):
        return True
    if widen and after is dict and before in _KINDS_OF_DICT:
        return True
    # Page(...) and Page[int](...) are one class to everyone but pydantic's validator.
    return (
        is_model(before) and is_model(after) and _generic_origin(before) is _generic_origin(after)
    )


def _generic_origin(model: Any) -> object:
    return model.__pydantic_generic_metadata__["origin"] or model


def _check_items(items: Collection[Any], copies: Collection[Any], widen: bool) -> None:
    if len(items) != len(copies):
        raise Refusal(f"has {len(items)} items but would come back with {len(copies)}")
    for index, (item, copy) in enumerate(zip(items, copies, strict=True)):
        try:
            _check(item, copy, widen)
        except Refusal as refusal:
            refusal.inside(f"[{index}]")
            raise


def _check_entries(entries: dict[Any, Any], copies: dict[Any, Any], widen: bool) -> None:
    for key, twin in _pair(entries, copies, widen):
        try:
            if twin is _MISSING:
                raise Refusal("would be lost, or come back under another key")
            _check(entries[key], copies[twin], widen)
        except Refusal as refusal:
            refusal.inside(key_place(key))
            raise
    if len(entries) != len(copies):
        raise Refusal("would come back with more entries than it has")


def _pair(keys: Collection[Any], copies: Collection[Any], widen: bool) -> Iterator[tuple[Any, Any]]:
    """Each key with the copy that is the same as it, or with `_MISSING`."""
    unpaired = {copy: copy for copy in copies}
    for key in keys:
        if key in unpaired:
            twin = unpaired[key] if _matches(key, unpaired[key], widen) else _MISSING
        else:
            # NaN, and objects that compare by identity, equal no copy of themselves.
            twin = next((copy for copy in unpaired if _matches(key, copy, widen)), _MISSING)
        unpaired.pop(twin, None)
        yield key, twin


def _matches(key: object, copy: object, widen: bool) -> bool:
    if type(key) is str and type(copy) is str:
        return key == copy
    try:
        _check(key, copy, widen)
    except Refusal:
        return False
    return True


def _state_of(value: object) -> dict[str, Any] | None:
    """What makes up a model, a dataclass, or an object with no `__eq__` to ask."""
    kind = type(value)
    fields = fields_of(value)
    if fields is not None and is_model(kind):
        return fields | extras_of(value) | private_attributes_of(value)
    if fields is None and (kind.__eq__ is not object.__eq__ or isinstance(value, Enum | type)):
        return None
    attributes = {
        name: attribute
        for name, attribute in attributes_of(value).items()
        if not name.startswith("__") and not isinstance(getattr(kind, name, None), cached_property)
    }
    if fields is None:
        return attributes or None
    return fields | attributes


def _is_same_leaf(value: Any, copy: Any) -> bool:
    if isinstance(value, float):
        return float.__repr__(value) == float.__repr__(copy)  # NaN is itself; -0.0 is not 0.0
    if isinstance(value, Decimal):
        return bool(value.as_tuple() == copy.as_tuple())
    if isinstance(value, datetime | time):
        return (
            value.isoformat() == copy.isoformat()
            and value.fold == copy.fold
            and zone_details(value.tzinfo) == zone_details(copy.tzinfo)
        )
    return value is copy or bool(value == copy)
