"""Statements, and how values are written into them.

Values travel as literals, so that several statements fit into one message of the simple protocol.
That takes one round trip, needs nothing of a pooler, and is read whole before it runs. A pipeline
is not: a client that is paused in the middle of one holds its locks past every timeout.
"""

import itertools
import re
from collections.abc import Sequence
from typing import Any, TypeAlias

Row: TypeAlias = tuple[Any, ...]

# A text column takes neither NUL nor a lone surrogate. Those, and the mark itself, are stored as
# the mark and four hex digits. JSON has none of them, so it stays as it is.
_MARK = "\x01"
_UNSTORABLE = re.compile(r"[\x00\x01\ud800-\udfff]")
_MARKED = re.compile(r"\x01([0-9a-f]{4})")
_PARAMETER = re.compile(r"\$(\d+)")

_numbers = itertools.count()


class Statement:
    """SQL in which `@` stands before a name in the store's schema, and each `$n` has a cast."""

    def __init__(self, sql: str, *, plannable: bool = True) -> None:
        self.name = f"outlast_{next(_numbers)}" if plannable else None
        self._sql = " ".join(sql.split())

    def sql(self, schema: str) -> str:
        return self._sql.replace("@", f'"{schema}".')

    def with_values(self, schema: str, values: Sequence[object]) -> str:
        return _PARAMETER.sub(lambda found: literal(values[int(found[1]) - 1]), self.sql(schema))


def command(sql: str) -> Statement:
    return Statement(sql, plannable=False)


def literal(value: object) -> str:
    """Of None, text, a number, a truth value, or a list or tuple of those."""
    if value is None:
        return "NULL"
    text = _storable(array(value) if isinstance(value, list | tuple) else str(value))
    # An E string means the same whatever standard_conforming_strings is.
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def array(values: Sequence[object]) -> str:
    if not any(issubclass(kind, str) for kind in set(map(type, values))):
        return "{" + ",".join(map(str, values)).replace("None", "NULL") + "}"
    elements = [
        '"' + each.replace("\\", "\\\\").replace('"', '\\"') + '"'
        if isinstance(each, str)
        else ("NULL" if each is None else str(each))
        for each in values
    ]
    return "{" + ",".join(elements) + "}"


def columns(rows: Sequence[Row]) -> list[Row]:
    """One array for each column, for `unnest` to put together again."""
    return list(zip(*rows, strict=True))


def restored(row: Row) -> Row:
    """A row as it was before it was stored."""
    for value in row:
        if type(value) is str and _MARK in value:
            return tuple(_unmarked(each) if type(each) is str else each for each in row)
    return row


def _storable(text: str) -> str:
    if text.isascii() and "\0" not in text and _MARK not in text:
        return text
    return _UNSTORABLE.sub(lambda found: f"{_MARK}{ord(found[0]):04x}", text)


def _unmarked(text: str) -> str:
    return _MARKED.sub(lambda found: chr(int(found[1], 16)), text)
