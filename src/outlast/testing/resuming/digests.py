"""Hashes the whole of a value, the same in every process, with blanks where it holds fresh values.

The engine's fingerprint will not do here: it samples large values, and it is readable, while a
test's arguments are full of passwords.
"""

import functools
import os
import re
from collections import deque
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import UUID

from outlast._model.records import extras_of, fields_of
from outlast.testing.resuming.code_reading import CodeReader, captured_by, functions_behind
from outlast.testing.resuming.fresh import FreshValues, is_common

_TOLD_BY_REPR = frozenset(
    {type(None), bool, float, complex, range, date, datetime, time, timedelta, Decimal, UUID}
)


@dataclass
class Blank:
    """A place in a value that is left out of its hash."""

    exact: str  # the hash of what is there
    origins: list[str]
    common: bool


@dataclass
class Digest:
    hash: str = ""
    blanks: dict[str, Blank] = field(default_factory=dict)
    opaque: bool = False  # some object in the value counts by its type alone


class Digester:
    def __init__(self, fresh: FreshValues) -> None:
        self.fresh = fresh
        self.code = CodeReader()

    def digest(self, value: object, blank_at: Container[str] | None = None) -> Digest:
        """Leaves blank the places given, or else those that hold a fresh value."""
        walk = _Walk(self, blank_at)
        try:
            walk.digest.hash = walk.at("", value)
        except RecursionError:
            return Digest(os.urandom(16).hex())  # what cannot be compared counts as changed
        return walk.digest

    def exact(self, value: object) -> str:
        return self.digest(value, ()).hash


class _Walk:
    def __init__(self, digester: Digester, blank_at: Container[str] | None) -> None:
        self.digest = Digest()
        self._digester = digester
        self._blank_at = blank_at
        self._inside: dict[int, int] = {}

    def at(self, place: str | None, value: object) -> str:
        """Keys and members of sets have no `place`: a new token would move them."""
        fresh = self._digester.fresh
        if place is None:
            if not is_common(value) and (origins := fresh.origins_of(value)):
                return _hash("fresh", origins[0])
        elif fresh.origins_of(value) if self._blank_at is None else place in self._blank_at:
            exact = self._digester.exact(value)
            self.digest.blanks[place] = Blank(exact, fresh.origins_of(value), is_common(value))
            return "blank"
        if (text := _text_of(value)) is not None:
            return _hash(type(value).__name__, text)
        if id(value) in self._inside:
            return f"cycle {self._inside[id(value)]}"
        self._inside[id(value)] = len(self._inside)
        try:
            return _hash(type(value).__name__, " ".join(self._parts(place, value)))
        finally:
            del self._inside[id(value)]

    def _parts(self, place: str | None, value: Any) -> list[str]:
        def within(step: object) -> str | None:
            return None if place is None else f"{place}/{step}"

        if (fields := fields_of(value)) is not None:
            value = fields | extras_of(value)
        if isinstance(value, dict):
            entries = [(self.at(None, key), item) for key, item in list(value.items())]
            return sorted(key + self.at(within(key), item) for key, item in entries)
        if isinstance(value, set | frozenset):
            return sorted(self.at(None, member) for member in value)
        items = value if isinstance(value, list | tuple | deque) else self._state_of(value)
        return [self.at(within(index), item) for index, item in enumerate(items)]

    def _state_of(self, value: Any) -> list[object]:
        if isinstance(value, functools.partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, MethodType):
            return [value.__func__, value.__self__]
        if callable(value) and (functions := functions_behind(value)):
            return [(self._digester.code.read(fn), captured_by(fn)) for fn in functions]
        if isinstance(value, re.Pattern):
            return [value.pattern, value.flags]
        if _is_a_value(type(value)):
            # What `copy` would rebuild it from. Nothing is ever rebuilt from it.
            with suppress(Exception):
                _, *state = value.__reduce_ex__(4)
                return [list(part) if isinstance(part, Iterator) else part for part in state]
        self.digest.opaque = True
        return []


def _text_of(value: Any) -> str | bytes | None:
    if isinstance(value, Enum):
        return repr((value.name, value.value if is_common(value.value) else None))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if type(value) in _TOLD_BY_REPR or value is Ellipsis:
        return repr(value)
    if isinstance(value, int):
        return hex(value)
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, type | ModuleType | BuiltinFunctionType):
        return value.__name__
    return None


def _is_a_value(kind: type) -> bool:
    """Whether instances have an equality of their own, as arrays do and clients do not."""
    owner = next(base for base in kind.__mro__ if "__eq__" in vars(base))
    if owner is object or kind is FunctionType:
        return False
    return not owner.__module__.startswith("unittest.")  # test cases and mocks


def _hash(kind: str, content: str | bytes) -> str:
    digest = blake2b(kind.encode() + b"\0", digest_size=16)
    digest.update(content.encode("utf-8", "surrogatepass") if isinstance(content, str) else content)
    return digest.hexdigest()
