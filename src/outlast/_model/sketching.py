"""Draws a bounded sketch of plain data that is the same in every process.

A sketch is JSON data. Keys that start with "$" are marks, or stand for keys that are not plain:

    {"$": "<Client>"}                         a value that JSON lacks, compared by this text
    {"$": "..."}                              a part that was left out, which matches anything
    {"$length": 900, "$items": [1, 2, 3]}     a long list, with a "$digest" if it is flat
    {"a": 1, "$more": 500}                    a mapping with entries left out
"""

import math
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Collection
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum
from hashlib import blake2b
from itertools import islice
from pathlib import PosixPath, PurePosixPath, PureWindowsPath, WindowsPath
from typing import Any, cast
from uuid import UUID
from zoneinfo import ZoneInfo

from outlast._model.masking import serialized_fields
from outlast._model.records import attributes_of, extras_of, fields_of, is_model, plain_fields_of
from outlast._model.tagged import is_unicode

MARK = "$"
LEFT_OUT = "..."
LENGTH = "$length"
ITEMS = "$items"
DIGEST = "$digest"
MORE = "$more"

MAX_PLAIN_CHARS = 80
MAX_PLAIN_INT_BITS = 128

_MAX_NODES = 400
_MAX_DEPTH = 16
_MAX_ENTRIES = 100
_MAX_ITEMS = 32
_ITEMS_BESIDE_A_DIGEST = 3
_MAX_DIGESTED_ITEMS = 4096
_MAX_DIGESTED_CHARS = 65_536
_MAX_DIGESTED_CHARS_PER_ITEM = 1024
_MAX_TOKENS = 16_384
_MAX_TOKEN_ITEMS = 8

_MAPPINGS = frozenset({dict, OrderedDict, defaultdict, Counter})
_SEQUENCES = frozenset({list, tuple, deque})
_SETS = frozenset({set, frozenset})
_PATHS = frozenset({PosixPath, WindowsPath, PurePosixPath, PureWindowsPath})
_NOT_A_LEAF = object()


class _Masked:
    """Stands for a field whose serializer may be there to keep it out of storage."""


class Sketcher:
    """Fills in sketches breadth first, so that one large part does not starve its neighbours."""

    def __init__(self) -> None:
        self._nodes_left = _MAX_NODES
        self._tokens_left = _MAX_TOKENS
        self._waiting: deque[tuple[Any, Any, object, int]] = deque()

    def place(self, holder: Any, key: str | int, value: object, depth: int = 0) -> None:
        """Sketch `value` as `holder[key]`. A container stays left out until `finish`."""
        try:
            leaf = _leaf(value, _MAX_DIGESTED_CHARS)
        except Exception:
            leaf = _opaque(value)
        if leaf is not _NOT_A_LEAF:
            holder[key] = leaf
            return
        holder[key] = {MARK: LEFT_OUT}
        if depth < _MAX_DEPTH:
            self._waiting.append((holder, key, value, depth + 1))

    def finish(self) -> None:
        """Open the containers that were placed, as far as the budget goes."""
        while self._waiting and self._nodes_left > 0:
            holder, key, value, depth = self._waiting.popleft()
            # Another thread may be changing the container; it then stays left out.
            with suppress(Exception):
                holder[key] = self._open(value, depth)

    def _open(self, value: Any, depth: int) -> Any:
        kind: type = type(value)
        if kind in _SEQUENCES:
            return self._sequence(value, depth)
        if kind in _SETS:
            return self._set(value, depth)
        if kind in _MAPPINGS:
            return self._mapping(value, depth)
        plain = plain_fields_of(value)
        if plain is not None and not serialized_fields(kind, tuple(plain)):
            return self._mapping(plain, depth)
        fields, extras = fields_of(value) or {}, extras_of(value)
        for name in serialized_fields(kind, tuple(fields)):
            fields[name] = _Masked()
        if len(extras) <= _MAX_DIGESTED_ITEMS:
            fields |= extras
        return self._mapping(fields, depth)

    def _sequence(self, items: Any, depth: int) -> Any:
        count = min(len(items), _MAX_ITEMS, self._nodes_left)
        digest = self._digest(items) if count < len(items) else None
        if digest is not None:
            count = min(count, _ITEMS_BESIDE_A_DIGEST)
        self._nodes_left -= count
        drawn: list[Any] = [None] * count
        for index, item in enumerate(islice(items, count)):
            self.place(drawn, index, item, depth)
        if count == len(items):
            return drawn
        sketch = {LENGTH: len(items), ITEMS: drawn}
        return sketch if digest is None else sketch | {DIGEST: digest}

    def _set(self, members: Any, depth: int) -> Any:
        tokens = self._tokens(members) if len(members) <= _MAX_DIGESTED_ITEMS else None
        if tokens is None:
            return {LENGTH: len(members), ITEMS: []}
        ordered = sorted(zip(tokens, members, strict=True), key=lambda pair: pair[0])
        return self._sequence([member for _, member in ordered], depth)

    def _mapping(self, entries: dict[Any, Any], depth: int) -> Any:
        # Insertion order may come from a set, so a part of the keys is chosen by sorting them all.
        labels = self._labels(entries) if len(entries) <= _MAX_DIGESTED_ITEMS else None
        if labels is None:
            return {MORE: len(entries)}
        labelled = dict(zip(labels, entries.values(), strict=True))
        if len(labelled) < len(labels):
            labelled = {label: labelled[label] for label, n in Counter(labels).items() if n == 1}
        chosen = sorted(labelled)[: min(_MAX_ENTRIES, self._nodes_left)]
        self._nodes_left -= len(chosen)
        sketch: dict[str, Any] = {}
        for label in chosen:
            if is_plain(item := labelled[label]):
                sketch[label] = item
            else:
                self.place(sketch, label, item, depth)
        if len(chosen) < len(entries):
            sketch[MORE] = len(entries) - len(chosen)
        return sketch

    def _labels(self, keys: Collection[Any]) -> list[str] | None:
        if len(keys) > _MAX_ENTRIES:
            self._tokens_left -= len(keys)
            if self._tokens_left < 0:
                return None
        labels = []
        for key in keys:
            is_short = type(key) is str and len(key) <= MAX_PLAIN_CHARS and key.isascii()
            leaf = key if is_short else _leaf(key, _MAX_DIGESTED_CHARS_PER_ITEM)
            if type(leaf) is str and leaf[:1] != MARK:
                labels.append(leaf)
            elif (token := self._token(key)) is not None:
                labels.append(f"{MARK}[{_shorten(token, len(token))}]")
            else:
                return None
        return labels

    def _digest(self, items: Any) -> str | None:
        if len(items) > _MAX_DIGESTED_ITEMS:
            half = _MAX_DIGESTED_ITEMS // 2
            items = [*islice(items, half), *islice(reversed(items), half)]
        tokens = self._tokens(items)
        return None if tokens is None else _hash("\n".join(tokens))

    def _tokens(self, items: Collection[Any]) -> list[str] | None:
        if len(items) > self._tokens_left:
            return None
        # Paid in advance, so that what is left does not depend on the order of a set.
        self._tokens_left -= sum(len(item) or 1 if _is_small_tuple(item) else 1 for item in items)
        if self._tokens_left < 0:
            return None
        tokens = []
        for item in items:
            if (token := self._token(item)) is None:
                return None
            tokens.append(token)
        return tokens

    def _token(self, value: Any, depth: int = 0) -> str | None:
        """Text for a leaf or a small tuple of leaves; `None` for what may gain a field."""
        if depth == 0 and _is_small_tuple(value):
            parts = [self._token(part, 1) for part in value]
            return None if None in parts else f"({', '.join(cast(list[str], parts))})"
        leaf = _leaf(value, _MAX_DIGESTED_CHARS_PER_ITEM)
        if leaf is _NOT_A_LEAF:
            return None
        if type(leaf) is float and leaf.is_integer() and abs(leaf) < 2**MAX_PLAIN_INT_BITS:
            leaf = int(leaf)
        return leaf[MARK] if type(leaf) is dict else ascii(leaf)


def is_plain(value: Any) -> bool:
    """Whether it is, at a glance, its own sketch."""
    kind = type(value)
    if kind is str:
        return len(value) <= MAX_PLAIN_CHARS and bool(value.isascii())
    if kind is int:
        return bool(value.bit_length() <= MAX_PLAIN_INT_BITS)
    return kind is bool or value is None or (kind is float and math.isfinite(value))


def _leaf(value: Any, max_digested: int) -> Any:
    """The sketch of a value that has no parts, or `_NOT_A_LEAF`."""
    kind = type(value)
    if kind is str:
        if len(value) <= MAX_PLAIN_CHARS and is_unicode(value):
            return value
        return {MARK: _abridge(value, max_digested)}
    if kind is int:
        if value.bit_length() <= MAX_PLAIN_INT_BITS:
            return value
        return {MARK: f"<int of {value.bit_length()} bits, ending {abs(value) & 2**64 - 1:#x}>"}
    if value is None or kind is bool:
        return value
    if kind is float:
        return value if math.isfinite(value) else {MARK: repr(value)}
    if kind is _Masked:
        return {MARK: LEFT_OUT}
    if kind in _SEQUENCES or kind in _MAPPINGS or kind in _SETS or is_model(kind):
        return _NOT_A_LEAF
    if (text := _text_of(value, max_digested)) is not None:
        return {MARK: text}
    if issubclass(kind, Enum):
        # By value, as it is stored, so that renaming a member blocks nothing.
        member = attributes_of(value)
        by_value = type(member["_value_"]) in (str, int, float, bool)
        return _leaf(member["_value_" if by_value else "_name_"], max_digested)
    return _opaque(value) if fields_of(value) is None else _NOT_A_LEAF


def _text_of(value: Any, max_digested: int) -> str | None:
    kind = type(value)
    if kind is bytes or kind is bytearray:
        return repr(bytes(value)) if len(value) <= 20 else _abridge(value, max_digested)
    if kind is datetime or kind is time:
        zone = type(value.tzinfo)
        if value.tzinfo is None or zone in (timezone, ZoneInfo) or zone.__name__ == "TzInfo":
            return str(value.isoformat())
        return f"{value.replace(tzinfo=None).isoformat()} <{zone.__name__}>"
    if kind is date or kind is UUID:
        return str(value)
    if kind is timedelta:
        return f"timedelta({value})"
    if kind is Decimal:
        return f"Decimal({_shorten(str(value), max_digested)})" if _is_small(value) else "<Decimal>"
    if kind in _PATHS:
        return f"Path({_shorten(ascii(value.as_posix()), max_digested)})"
    return None


def _is_small_tuple(value: object) -> bool:
    return type(value) is tuple and len(value) <= _MAX_TOKEN_ITEMS


def _is_small(number: Decimal) -> bool:
    return number.__sizeof__() < 1024


def _opaque(value: object) -> dict[str, str]:
    return {MARK: f"<{type(value).__name__[:MAX_PLAIN_CHARS]}>"}


def _shorten(text: str, max_digested: int) -> str:
    return text if len(text) <= MAX_PLAIN_CHARS else _abridge(text, max_digested)


def _abridge(value: Any, max_digested: int) -> str:
    half = max_digested // 2
    part = value if len(value) <= max_digested else value[:half] + value[-half:]
    # ascii(), because what repr() escapes depends on the Unicode version.
    start = ascii(value[:20] if type(value) is str else bytes(value[:12]))
    return f"{start}... (length {len(value)}, #{_hash(part)})"


def _hash(part: str | bytes) -> str:
    data = part.encode("utf-8", "surrogatepass") if isinstance(part, str) else part
    return blake2b(data, digest_size=6).hexdigest()
