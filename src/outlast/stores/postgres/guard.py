"""The connection that user code gets inside `transact`. It cannot end its transaction."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any, NoReturn, Self

import psycopg
from psycopg import sql

from outlast._model.errors import WorkflowCodeError
from outlast.stores.postgres.errors import CONFLICTS

_TOKEN = re.compile(
    r"""(?sx)
    --[^\n\r]* | (?P<comment>/\*) | (?P<dollars>\$(?:[^\W\d]\w*)?\$)
    | [eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*"
    | (?P<word>[^\W\d][\w$]*|;)"""
)
_COMMENT_EDGE = re.compile(r"/\*|\*/")
_ENDS = re.compile(r"(commit|end|abort|prepare transaction|rollback(?!( \w+)? to\b))\b")


def _refuse(what: str) -> NoReturn:
    raise WorkflowCodeError(
        f"A transaction's function cannot {what}: Outlast commits its work together with its "
        "record. Return to commit, or raise to roll back. For a savepoint, use "
        "`with connection.transaction():`."
    )


class GuardedConnection(psycopg.Connection[Any]):
    is_lent = False
    met_conflict = False  # even one that the user's code went on to catch

    def commit(self) -> NoReturn:
        _refuse("commit")

    def rollback(self) -> NoReturn:
        _refuse("roll back")

    def close(self) -> NoReturn:
        _refuse("close its connection")

    def __enter__(self) -> Self:
        _refuse("use `with connection:`, which commits")


class GuardedCursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, *args: Any, **options: Any) -> Self:
        with self._guarding(query):
            return super().execute(query, *args, **options)

    def executemany(self, query: Any, *args: Any, **options: Any) -> None:
        with self._guarding(query):
            super().executemany(query, *args, **options)

    def stream(self, query: Any, *args: Any, **options: Any) -> Iterator[Any]:
        with self._guarding(query):
            yield from super().stream(query, *args, **options)

    @contextlib.contextmanager
    def copy(self, statement: Any, *args: Any, **options: Any) -> Iterator[psycopg.Copy]:
        with self._guarding(statement), super().copy(statement, *args, **options) as copy:
            yield copy

    @contextlib.contextmanager
    def _guarding(self, query: Any) -> Iterator[None]:
        connection = self.connection
        assert isinstance(connection, GuardedConnection)
        if not connection.is_lent:
            _refuse("use its connection after it has returned")
        for opening in _openings(self._text_of(query)):
            if found := _ENDS.match(opening):
                _refuse(f"run {found[1].upper()}")
        try:
            yield
        except psycopg.Error as error:
            connection.met_conflict |= error.sqlstate in CONFLICTS
            raise

    def _text_of(self, query: Any) -> str:
        if isinstance(query, bytes):
            return query.decode(errors="replace")
        if isinstance(query, sql.Composable):
            return query.as_string(self)
        # A template string has its literal parts in `strings`.
        return query if isinstance(query, str) else " ".join(getattr(query, "strings", ()))


def _openings(text: str) -> Iterator[str]:
    """The first three words of each statement."""
    words: list[str] = []
    previous, in_function_body = "", False
    for word in _words(text):
        if word == ";" and not (in_function_body and previous != "end"):
            yield " ".join(words)
            words, in_function_body = [], False
        elif len(words) < 3:
            words.append(word)
        in_function_body |= (previous, word) == ("begin", "atomic")
        # Only an END that stands alone closes the body. Any other closes a CASE.
        previous = "" if word == "end" and previous not in (";", "atomic") else word
    yield " ".join(words)


def _words(text: str) -> Iterator[str]:
    """Keywords, names and semicolons, without comments and whatever is quoted."""
    position = 0
    while token := _TOKEN.search(text, position):
        position = token.end()
        if token["word"]:
            yield token["word"].lower()
        elif token["dollars"]:
            end = text.find(token["dollars"], position)
            position = len(text) if end < 0 else end + len(token["dollars"])
        elif token["comment"]:
            depth = 1
            while depth and (edge := _COMMENT_EDGE.search(text, position)):
                depth, position = depth + (1 if edge[0] == "/*" else -1), edge.end()
