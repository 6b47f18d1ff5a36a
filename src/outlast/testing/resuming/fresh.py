"""Recognises the values that came from this run's `always` steps."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any
from uuid import UUID

from outlast._model.records import attributes_of, extras_of, fields_of

_SCALARS = (str, bytes, int, float, type(None), Decimal, UUID, datetime, date, time, timedelta)
_DISTINCTIVE_CHARS = 8
_DISTINCTIVE_NUMBER = 10_000
_MAX_PARTS = 100_000
_MAX_OBJECT_DEPTH = 3  # a client leads to its pool, its loop, and from there to everything
_MAX_ORIGINS = 16
_MAX_SEARCHED_TEXTS = 100


def is_common(value: object) -> bool:
    """Whether the test could well hold this value by coincidence, as with 1, True or "ok"."""
    if isinstance(value, Enum) or value is None:
        return True
    if isinstance(value, str | bytes):
        return len(value) < _DISTINCTIVE_CHARS
    if isinstance(value, int | float):
        return abs(value) < _DISTINCTIVE_NUMBER
    return type(value) is tuple and not value


class FreshValues:
    """Each part of a result has an origin: its step and its place, the same in every run."""

    def __init__(self) -> None:
        self._values: dict[str, object] = {}  # also keeps ids from being used again
        self._origins: dict[object, list[str]] = {}
        self._texts: dict[str, str] = {}

    def add(self, step: str, result: object) -> None:
        waiting = deque([(step, result, 0)])
        for _ in range(_MAX_PARTS):
            if not waiting:
                break
            origin, value, depth = waiting.popleft()
            self._values[origin] = value
            origins = self._origins.setdefault(_key(value), [])
            is_new = not origins
            if len(origins) < _MAX_ORIGINS:
                origins.append(origin)
            if isinstance(value, str | UUID | PurePath):
                text = str(value)
                if not is_common(text) and len(self._texts) < _MAX_SEARCHED_TEXTS:
                    self._texts.setdefault(text, origin)
            elif is_new:
                waiting.extend(_parts(origin, value, depth))

    def origins_of(self, value: object) -> list[str]:
        """Where `value` came from, as a whole or as text that was built around a token."""
        if not self._origins:
            return []
        if origins := self._origins.get(_key(value)):
            return list(origins)
        if isinstance(value, str | PurePath):
            text = pattern = str(value)
            for part in sorted((t for t in self._texts if t in text), key=len, reverse=True):
                pattern = pattern.replace(part, f"\0{self._texts[part]}\0")
            if pattern != text:
                return [_hash(pattern)]
        return []

    def value_at(self, origin: str) -> Any:
        """Raises `KeyError` unless this run has come by that origin."""
        return self._values[origin]


def _key(value: object) -> object:
    # Scalars count by value, because a model or a saved result holds a copy.
    if type(value) in _SCALARS and not (isinstance(value, Decimal) and value.is_snan()):
        return type(value), value
    return id(value)


def _parts(origin: str, value: object, depth: int) -> Iterator[tuple[str, object, int]]:
    parts: Iterable[tuple[object, object]]
    if isinstance(value, (*_SCALARS, type, ModuleType, FunctionType, Enum)):
        return
    if (fields := fields_of(value)) is not None:
        parts = (fields | extras_of(value)).items()
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, list | tuple | deque):
        parts = enumerate(value)
    elif isinstance(value, set | frozenset):
        parts = (("member", member) for member in value)
    elif depth < _MAX_OBJECT_DEPTH:
        parts, depth = list(_attributes(value).items()), depth + 1
    else:
        return
    for name, part in parts:
        # Hashed, because origins are saved and a key may be a secret.
        yield f"{origin}/{_hash(str(name))}", part, depth


def _attributes(value: object) -> Mapping[str, object]:
    try:
        state = object.__getstate__(value)
    except TypeError:
        state = None
    slots = state[1] if isinstance(state, tuple) else {}
    return {**attributes_of(value), **slots}


def _hash(text: str) -> str:
    return blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).hexdigest()
