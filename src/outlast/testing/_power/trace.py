"""Parses what `strace -f -y -xx` prints. Every string is in hex, so none can look like syntax."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from outlast.testing._power.errors import RecordingError

_UNFINISHED = " <unfinished ...>"
_LINE = re.compile(r"(\d+) +(?:<\.\.\. (\w+) resumed>|(\w+)\(|\+\+\+|---|\?\?\?)")
_PUNCTUATION = re.compile(r'"[^"]*"|[\[\]{}(),]')
_NUMBER = re.compile(r"\[?(-?(?:0x[0-9a-f]+|\d+))")
_STRING = re.compile(r'"([^"]*)"')
_PATH = re.compile(r"<([\\x0-9a-f]+)>")
_FLAG = re.compile(r"\b[A-Z][A-Z0-9_]+")
_DELETED = b" (deleted)"


class Argument(str):
    """An argument or a result, as strace prints it."""

    @property
    def maybe_number(self) -> int | None:
        """None for NULL, AT_FDCWD and the result of a call that never returned."""
        found = _NUMBER.match(self)
        return None if found is None else int(found[1], 16 if "x" in found[1] else 10)

    @property
    def number(self) -> int:
        return self.maybe_number or 0

    @property
    def data(self) -> bytes:
        """A string, or all the strings of a vector."""
        return b"".join(map(_from_hex, _STRING.findall(self)))

    @property
    def flags(self) -> set[str]:
        return set(_FLAG.findall(self))

    @property
    def path(self) -> bytes:
        """What the kernel calls a descriptor."""
        return self._annotation.removesuffix(_DELETED) if self.is_deleted else self._annotation

    @property
    def is_deleted(self) -> bool:
        return self.endswith("(deleted)") or self._annotation.endswith(_DELETED)

    @property
    def _annotation(self) -> bytes:
        found = _PATH.search(self)
        return b"" if found is None else _from_hex(found[1])


@dataclass(eq=False)
class Call:
    thread: int
    name: str
    arguments: list[Argument]
    result: Argument
    began: int  # line numbers, which differ if another thread made a call meanwhile
    ended: int

    @property
    def succeeded(self) -> bool:
        return not self.result.startswith(("-", "?"))

    @property
    def paths(self) -> list[bytes]:
        """Of a call that takes names."""
        return [argument.data for argument in self.arguments if argument.startswith('"')]


def parse(lines: Iterable[str]) -> list[Call]:
    calls = []
    unfinished: dict[int, tuple[str, str, int]] = {}
    for number, line in enumerate(lines):
        head = _LINE.match(line)
        if head is None:
            raise RecordingError(
                f"Cannot read this line from strace: {line[:200]!r}. Try another version of strace."
            )
        thread, name, began = int(head[1]), head[3], number
        text = line[head.end() :].rstrip("\n")
        if head[2] and thread in unfinished:
            name, start, began = unfinished.pop(thread)
            text = start + text
        if name is None:
            continue
        if text.endswith(_UNFINISHED):
            unfinished[thread] = (name, text.removesuffix(_UNFINISHED), began)
        else:
            calls.append(Call(thread, name, *_split(text), began, number))
    for thread, (name, start, began) in unfinished.items():
        calls.append(Call(thread, name, *_split(start), began, began))
    return calls


def _split(text: str) -> tuple[list[Argument], Argument]:
    """The arguments and the result, from what follows a call's opening bracket."""
    arguments = []
    depth = start = 0
    for found in _PUNCTUATION.finditer(text):
        mark = text[found.start()]
        if depth == 0 and mark in ",)":
            arguments.append(Argument(text[start : found.start()].strip()))
            start = found.end()
            if mark == ")":
                return arguments, Argument(text[start:].lstrip(" =") or "?")
        depth += (mark in "[{(") - (mark in "]})")
    return [*arguments, Argument(text[start:].strip())], Argument("?")


def _from_hex(text: str) -> bytes:
    return bytes.fromhex(text.replace("\\x", ""))
