"""The SQLite connection that a handler gets. It cannot end its transaction, nor outlive it."""

import contextlib
import os
import sqlite3
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any
from weakref import WeakSet

from outlast.idempotency._current import TOO_LATE, refusing
from outlast.idempotency.contract import HandlerError
from outlast.stores.forks import FORKED_TRANSACTION
from outlast.stores.sqlite.connection import read_plainly

_ROLLED_BACK = (
    "A statement rolled the whole transaction back, as ON CONFLICT ROLLBACK does. Use ABORT if you "
    "mean to go on after the error."
)
_STEPPING = ("execute", "executemany", "executescript", "fetchone", "fetchmany", "fetchall")


class LentSqlite(sqlite3.Connection):
    """The authorizer is what holds. The methods only say so more clearly."""

    commit = refusing("commit()")
    rollback = refusing("rollback()")
    close = refusing("close()")
    set_authorizer = refusing("set_authorizer()")
    executescript = refusing("executescript(), which commits")
    __enter__ = refusing("`with connection:`, which commits")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # The thread of a cancelled handler runs on, and must not meet the rollback half way.
        self._turn = threading.RLock()
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        self._is_lent = self._is_over = False
        self._pid = os.getpid()

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        with self._using():
            cursor = super().cursor(_taking_turns(factory))
            self._cursors.add(cursor)
            return cursor

    def execute(self, statement: str, values: Any = (), /) -> Any:
        return self.cursor().execute(statement, values)

    def executemany(self, statement: str, rows: Any, /) -> Any:
        return self.cursor().executemany(statement, rows)

    def blobopen(self, *args: Any, **options: Any) -> sqlite3.Blob:
        with self._using():
            return super().blobopen(*args, **options)

    def _lend(self) -> None:
        self.text_factory, self._is_lent = str, True
        super().set_authorizer(_authorize)

    @contextlib.contextmanager
    def _taken_back(self) -> Iterator[None]:
        """The store's last use of it. What is not committed by the end is rolled back."""
        with self._turn:
            try:
                self._is_lent = False
                super().set_authorizer(None)
                read_plainly(self)
                for cursor in list(self._cursors):  # one that is half read would hold up the commit
                    cursor.close()
                yield
            finally:
                self._is_over = True
                super().close()

    def _require_transaction(self) -> None:
        if not self.in_transaction:
            raise HandlerError(_ROLLED_BACK)

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        if self._pid != os.getpid():
            raise HandlerError(FORKED_TRANSACTION)
        with self._turn:
            if self._is_over:
                raise HandlerError(TOO_LATE)
            if self._is_lent:
                self._require_transaction()  # or each further statement would commit by itself
            try:
                yield
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH:
                    refusing("BEGIN, COMMIT, ROLLBACK or ATTACH")()
                raise


def _authorize(action: int, *_details: str | None) -> int:
    is_refused = action in (sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_ATTACH)
    return sqlite3.SQLITE_DENY if is_refused else sqlite3.SQLITE_OK


@cache
def _taking_turns(kind: type[sqlite3.Cursor]) -> type[sqlite3.Cursor]:
    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(cursor: Any, *args: Any, **options: Any) -> Any:
            with cursor.connection._using():
                return method(cursor, *args, **options)

        return call

    methods = {name: guarded(getattr(kind, name)) for name in (*_STEPPING, "__next__")}
    return type(kind.__name__, (kind,), methods)
