"""Finds the Python files under the given paths, and reads them as people save them."""

import ast
import contextlib
import functools
import io
import json
import os
import re
import sys
import tokenize
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from outlast.cli._exits import Mistake
from outlast.cli._lint.rules import ALL_RULES, Finding, Rule

MAX_FILE_BYTES = 4 << 20

_INSTALLED = frozenset({"site-packages", "dist-packages", "node_modules", "__pycache__"})
_MARKS_OF_AN_ENVIRONMENT = frozenset({"pyvenv.cfg", "conda-meta"})
_IGNORE = re.compile(r"#\s*outlast:\s*ignore\b\s*(?:\[([^\]]*))?")


class Unreadable(Exception):
    def __init__(self, path: Path, message: str, remedy: str, line: int | None = None) -> None:
        self.finding = Finding(
            file=str(path), line=line, rule=Rule.UNREADABLE, message=message, remedy=remedy
        )

    @classmethod
    def from_system(cls, path: Path, error: OSError) -> "Unreadable":
        return cls(path, f"Cannot read it: {error.strerror}.", "Mend that, or leave the path out.")


class Source:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = _decode(path, _read(path)).replace("\r\n", "\n").replace("\r", "\n")

    def parse(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(self.text)
        except (SyntaxError, ValueError) as error:
            version = f"{sys.version_info.major}.{sys.version_info.minor}"
            raise Unreadable(
                self.path,
                f"Python {version} cannot parse it: {error.args[0]}.",
                "Mend the syntax, or run outlast on the Python that the file is written for.",
                getattr(error, "lineno", None),
            ) from None
        except (RecursionError, MemoryError):
            raise Unreadable(
                self.path, "It is nested too deeply for Python.", "Split the longest expression."
            ) from None

    def silenced(self, node: ast.expr) -> frozenset[Rule]:
        """The rules that a comment turns off, on the first or the last line of an expression."""
        first, last = (self._ignores.get(n, frozenset()) for n in (node.lineno, node.end_lineno))
        return first | last

    @functools.cached_property
    def _ignores(self) -> dict[int | None, frozenset[Rule]]:
        ignores: dict[int | None, frozenset[Rule]] = {}
        if "outlast:" not in self.text:
            return ignores
        with contextlib.suppress(tokenize.TokenError, SyntaxError):
            for token in tokenize.generate_tokens(io.StringIO(self.text).readline):
                if token.type == tokenize.COMMENT and (found := _IGNORE.search(token.string)):
                    names = ALL_RULES if found[1] is None else re.findall(r"[\w-]+", found[1])
                    ignores[token.start[0]] = frozenset(rule for rule in Rule if rule in names)
        return ignores


def python_files(given: Sequence[str], refuse: Callable[[Unreadable], None]) -> list[Path]:
    """Each file once, by the first name that leads to it."""
    files: dict[str, Path] = {}
    for name in given:
        path = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's raises for an unknown user
        try:
            os.stat(name and path)  # noqa: PTH116 - as a Path, "" would be this folder
        except OSError as error:
            raise Mistake(
                f'Cannot read "{name}": {error.strerror}. Give Python files, or folders of them.'
            ) from None
        for file in _walk(path, refuse) if path.is_dir() else [path]:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def _walk(top: Path, refuse: Callable[[Unreadable], None]) -> Iterator[Path]:
    folders = [top]
    while folders:
        folder = folders.pop()
        try:
            with os.scandir(folder) as listing:
                entries = {each.name: each for each in listing if not each.name.startswith(".")}
        except OSError as error:
            refuse(Unreadable.from_system(folder, error))
            continue
        if folder != top and not _MARKS_OF_AN_ENVIRONMENT.isdisjoint(entries):
            continue
        for name in sorted(entries.keys() - _INSTALLED):
            if entries[name].is_dir(follow_symlinks=False):
                folders.append(folder / name)
            elif name.endswith(".py") and os.path.isfile(entries[name]):  # noqa: PTH113
                yield folder / name


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise Unreadable.from_system(path, error) from None
    if len(content) > MAX_FILE_BYTES:
        raise Unreadable(
            path, f"It is larger than {MAX_FILE_BYTES >> 20} MiB.", "Split it, or leave it out."
        )
    return content


def _decode(path: Path, content: bytes) -> str:
    remedy = "Save the file as UTF-8."
    encoding: str = json.detect_encoding(content)  # knows UTF-16 and UTF-32, even with no mark
    try:
        if encoding.startswith("utf-8"):
            # Only the coding line is wanted here. A bad byte is reported below, with its line.
            lines = (line.decode(errors="replace").encode() for line in content.splitlines(True))
            encoding, _ = tokenize.detect_encoding(lambda: next(lines, b""))
        return content.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Unreadable(path, f"It is not valid {error.encoding.upper()}.", remedy, line) from None
    except (SyntaxError, LookupError, UnicodeError):
        raise Unreadable(path, "Its coding line does not fit it.", remedy, 1) from None
