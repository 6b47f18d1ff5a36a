"""Refuses cycles, deep nesting and huge values before anything sets out to encode them."""

from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from itertools import chain
from pathlib import PurePath
from typing import Any
from uuid import UUID

from outlast._model.limits import MAX_NESTING, MAX_PAYLOAD_BYTES
from outlast._model.records import extras_of, fields_of, plain_fields_of
from outlast._model.refusals import Refusal, TooLarge, key_place, require_room

_LEAST_BYTES: dict[type, int] = {
    type(None): 4,
    bool: 4,
    date: 12,
    time: 10,
    datetime: 21,
    timedelta: 3,
    UUID: 38,
}
_COLLECTIONS = (list, tuple, set, frozenset, deque)
_OPEN = (-1, -1)


def check_shape(value: object) -> int:
    """A lower bound on the encoded size of `value`, or a `Refusal`.

    Each container is measured once, so shared references cost nothing however far they expand.
    """
    size, _ = _measure(value, {}, 0)
    if size > MAX_PAYLOAD_BYTES:
        require_room(size)
    return size


def holds_set(value: object) -> bool:
    """Whether there is a set anywhere in `value`, which has passed `check_shape`."""
    if isinstance(value, set | frozenset):
        return True
    contents = _contents(value) or ()
    parts = contents.values() if type(contents) is dict else contents
    return any(holds_set(part) for part in parts if type(part) not in (str, int, float))


def _measure(value: Any, seen: dict[int, tuple[int, int]], depth: int) -> tuple[int, int]:
    """The least size of `value` in bytes, and how many containers deep it goes."""
    known = seen.get(id(value))
    if known is _OPEN:
        raise Refusal("contains itself", "Break the cycle, for example by referring to an id.")
    if known is not None:
        if depth + known[1] > MAX_NESTING:
            raise _too_deep()
        return known
    contents = value if type(value) is list else _contents(value)
    if contents is None:
        return _leaf_size(value), 0
    if depth >= MAX_NESTING:
        raise _too_deep()
    if len(contents) * 2 > MAX_PAYLOAD_BYTES:
        require_room(len(contents) * 2)
    seen[id(value)] = _OPEN
    size, height = 1, 0
    parts: Iterable[Any] = (
        chain(contents, contents.values()) if type(contents) is dict else contents
    )
    for part in parts:
        kind = type(part)
        if kind is str:
            size += len(part) + 3
        elif kind is int:
            size += part.bit_length() // 4 + 2
        elif kind is float:
            size += len(repr(part)) + 1
        elif kind in _LEAST_BYTES:
            size += _LEAST_BYTES[kind] + 1
        elif kind is Decimal:
            size += len(str(part)) + 1
        else:
            try:
                part_size, part_height = _measure(part, seen, depth + 1)
            except TooLarge:
                raise
            except Refusal as refusal:
                refusal.inside(_place_in(contents, part))
                raise
            size += part_size + 1
            if part_height > height:
                height = part_height
        if size > MAX_PAYLOAD_BYTES:
            require_room(size)
    seen[id(value)] = size, height + 1
    return size, height + 1


def _contents(value: Any) -> Any:
    """A dict or a sized iterable of what `value` holds; `None` if it is no container."""
    if type(value) is dict or isinstance(value, _COLLECTIONS):
        return value
    if (fields := plain_fields_of(value)) is not None:
        return fields
    fields = fields_of(value)
    if fields is not None:
        return fields | extras_of(value)
    return dict(value) if isinstance(value, Mapping) else None


def _leaf_size(value: object) -> int:
    if isinstance(value, str | bytes | bytearray):
        return len(value)
    if isinstance(value, int):
        return value.bit_length() // 4
    if isinstance(value, Decimal | PurePath):
        return len(str(value))
    if isinstance(value, Iterator):
        raise Refusal(
            f"is an iterator ({type(value).__name__}), which can be read only once",
            "Collect its items in a list.",
        )
    if isinstance(value, Awaitable):
        raise Refusal(
            f"is an awaitable ({type(value).__name__}), not its result",
            "Put `await` before the call that made it.",
        )
    return 1


def _place_in(contents: Any, part: object) -> str:
    if isinstance(contents, set | frozenset):
        return "{...}"
    entries = contents.items() if type(contents) is dict else enumerate(contents)
    return next((key_place(key) for key, item in entries if item is part), "{...}")


def _too_deep() -> Refusal:
    return Refusal(f"is nested more than {MAX_NESTING} levels deep", "Flatten it.")
