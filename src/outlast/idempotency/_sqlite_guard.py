"""The SQLite connection that a handler gets. It cannot end its transaction, nor outlive it."""

import contextlib
import sqlite3
import threading
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

from outlast.idempotency._current import HOW_IT_ENDS, TOO_LATE
from outlast.idempotency.contract import HandlerError
from outlast.stores.sqlite.guard import GuardedSqlite

_STEPPING = ("execute", "executemany", "executescript", "fetchone", "fetchmany", "fetchall")


class LentSqlite(GuardedSqlite):
    """Unlike a step's, it is used from several threads, which take turns."""

    _error = HandlerError
    _how_it_ends = HOW_IT_ENDS

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        # The thread of a cancelled handler runs on, and must not meet the rollback half way.
        self._turn = threading.RLock()
        self._is_lent = self._is_over = False

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        with self._using():
            return super().cursor(_taking_turns(factory))

    def blobopen(self, *args: Any, **options: Any) -> sqlite3.Blob:
        with self._using():
            return super().blobopen(*args, **options)

    def _lend(self) -> None:
        self._is_lent = True
        super()._lend()

    @contextlib.contextmanager
    def _taken_back(self) -> Iterator[None]:
        """The store's last use of it. What is not committed by the end is rolled back."""
        with self._turn:
            try:
                self._is_lent = False
                self._take_back()
                yield
            finally:
                self._is_over = True
                sqlite3.Connection.close(self)

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        self._check_process()  # first, since the lock may have been held at the fork
        with self._turn:
            if self._is_over:
                raise HandlerError(TOO_LATE)
            if self._is_lent:
                self._require_transaction()
            try:
                yield
            except sqlite3.DatabaseError as error:
                if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_AUTH:
                    raise HandlerError(
                        f"This statement is not allowed here. {self._refusal}"
                    ) from None
                raise


@cache
def _taking_turns(kind: type[sqlite3.Cursor]) -> type[sqlite3.Cursor]:
    def guarded(method: Callable[..., Any]) -> Callable[..., Any]:
        def call(cursor: Any, *args: Any, **options: Any) -> Any:
            with cursor.connection._using():
                return method(cursor, *args, **options)

        return call

    methods = {name: guarded(getattr(kind, name)) for name in (*_STEPPING, "__next__")}
    return type(kind.__name__, (kind,), methods)
