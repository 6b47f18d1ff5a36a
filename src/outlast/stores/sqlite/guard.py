"""A connection on which a user's code can write in a transaction, and cannot end it."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self, cast
from weakref import WeakSet

from outlast.stores.forks import FORKED_TRANSACTION
from outlast.stores.sqlite.connection import connect, read_plainly

_NO_ATTACH = "SQLite cannot commit to an attached file atomically."
_ROLLED_BACK = (
    "A statement rolled the whole transaction back, as ON CONFLICT ROLLBACK and RAISE(ROLLBACK) "
    "do, so nothing of it is kept. Use ABORT if you mean to go on after the error."
)


def _refusing(what: str, way_out: str = "") -> Callable[..., NoReturn]:
    def refuse(db: "GuardedSqlite", /, *_args: object, **_options: object) -> NoReturn:
        raise db._error(f"{what} is not allowed here. {way_out or db._how_it_ends}")

    return refuse


class GuardedSqlite(sqlite3.Connection):
    """The authorizer is what holds. The methods only say so more clearly.

    Users are handed it, so all that it adds to a plain connection has an underscore.
    """

    _error: ClassVar[type[Exception]]
    _how_it_ends: ClassVar[str]

    commit = _refusing("commit()")
    rollback = _refusing("rollback()")
    close = _refusing("close()")
    set_authorizer = _refusing("set_authorizer()")
    __enter__ = _refusing("`with connection:`, which commits,")
    executescript = _refusing(
        "executescript(), which commits,", "Call execute() for each statement."
    )

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        self._refusal = ""  # why the authorizer last said no
        self._pid = os.getpid()

    @classmethod
    def _connect(cls, uri: str, where: str) -> Self:
        # The authorizer is asked only when a statement is prepared, so none may be kept.
        return cast(Self, connect(uri, where, factory=cls, cached_statements=0))

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        self._check_process()
        cursor = super().cursor(factory)
        self._cursors.add(cursor)
        return cursor

    def execute(self, statement: str, values: Any = (), /) -> Any:
        return self.cursor().execute(statement, values)

    def executemany(self, statement: str, rows: Any, /) -> Any:
        return self.cursor().executemany(statement, rows)

    def blobopen(self, *args: Any, **options: Any) -> sqlite3.Blob:
        self._check_process()
        self._require_transaction()  # the authorizer is not asked about blobs
        return super().blobopen(*args, **options)

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise self._error(FORKED_TRANSACTION)

    def _require_transaction(self) -> None:
        if not self.in_transaction:
            raise self._error(_ROLLED_BACK)

    def _lend(self) -> None:
        self.text_factory = str
        super().set_authorizer(self._authorize)

    def _take_back(self) -> None:
        super().set_authorizer(None)
        read_plainly(self)
        # One that is left half read would hold up the commit, or keep its locks after it.
        for cursor in list(self._cursors):
            cursor.close()

    def _authorize(self, action: int, *_details: str | None) -> int:
        if self._pid != os.getpid():
            self._refusal = FORKED_TRANSACTION
        elif not self.in_transaction:
            self._refusal = _ROLLED_BACK  # or each further statement would commit by itself
        elif action == sqlite3.SQLITE_TRANSACTION:
            self._refusal = self._how_it_ends
        elif action == sqlite3.SQLITE_ATTACH:
            self._refusal = f"{_NO_ATTACH} {self._how_it_ends}"
        else:
            return sqlite3.SQLITE_OK
        return sqlite3.SQLITE_DENY
