"""A transaction that is lent to a user's code, on a connection that lives for it alone."""

import os
import sqlite3
from collections.abc import Callable
from typing import Any, NoReturn, cast
from weakref import WeakSet

from outlast._model.mail import Letter
from outlast.stores.contract import Batch, Send, TransactionFailed, Verdict
from outlast.stores.forks import FORKED_TRANSACTION, LongHold
from outlast.stores.sqlite.connection import DURABLE, Connection, connect, read_plainly
from outlast.stores.sqlite.writes import apply_writes

_HOW_IT_ENDS = (
    "Outlast commits this transaction together with the step's record: return to commit, raise "
    "to roll back, and use a SAVEPOINT to undo a part."
)
_NO_ATTACH = "SQLite cannot commit to an attached file atomically with the step's record."
_ROLLED_BACK = (
    "A statement rolled the whole transaction back, as ON CONFLICT ROLLBACK and RAISE(ROLLBACK) "
    "do, so nothing of it is kept. Use ABORT if you mean to go on after the error."
)


def _refuse(what: str, why: str = _HOW_IT_ENDS) -> Callable[..., NoReturn]:
    def refuse(*_args: object, **_options: object) -> NoReturn:
        raise sqlite3.ProgrammingError(f"{what} is not allowed here. {why}")

    return refuse


class _Lent(sqlite3.Connection):
    """The authorizer is what holds. The methods only say so more clearly."""

    commit = _refuse("commit()")
    rollback = _refuse("rollback()")
    close = _refuse("close()")
    set_authorizer = _refuse("set_authorizer()")
    __enter__ = _refuse("`with connection:`, which commits,")
    executescript = _refuse("executescript(), which commits,", "Call execute() for each statement.")

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._cursors: WeakSet[sqlite3.Cursor] = WeakSet()
        self._refusal = ""
        self._pid = os.getpid()

    def _check_process(self) -> None:
        if self._pid != os.getpid():
            raise sqlite3.ProgrammingError(FORKED_TRANSACTION)

    def cursor(self, factory: Any = sqlite3.Cursor) -> Any:
        self._check_process()
        cursor = super().cursor(factory)
        self._cursors.add(cursor)
        return cursor

    def execute(self, statement: str, values: Any = (), /) -> sqlite3.Cursor:
        return cast(sqlite3.Cursor, self.cursor().execute(statement, values))

    def executemany(self, statement: str, rows: Any, /) -> sqlite3.Cursor:
        return cast(sqlite3.Cursor, self.cursor().executemany(statement, rows))

    def blobopen(self, *args: Any, **options: Any) -> sqlite3.Blob:
        self._check_process()
        if not self.in_transaction:  # the authorizer is not asked about blobs
            raise sqlite3.OperationalError(_ROLLED_BACK)
        return super().blobopen(*args, **options)

    def _lend_to(self, work: Callable[[Any], Letter]) -> Letter:
        self.text_factory = str
        super().set_authorizer(self._authorize)
        try:
            letter = work(self)
            if not self.in_transaction:
                raise sqlite3.OperationalError(_ROLLED_BACK)
        except BaseException as error:
            if self._refusal and isinstance(error, sqlite3.Error) and "authoriz" in str(error):
                error.args = (f"{error}. {self._refusal}",)
            raise TransactionFailed(error) from error
        finally:
            self._check_process()  # a child that comes this way neither commits nor rolls back
            super().set_authorizer(None)
            read_plainly(self)
            # One that is left half read would hold up the commit, or keep its locks after it.
            for cursor in list(self._cursors):
                cursor.close()
        return letter

    def _authorize(self, action: int, *_details: str | None) -> int:
        if self._pid != os.getpid():
            self._refusal = FORKED_TRANSACTION
        elif not self.in_transaction:
            self._refusal = _ROLLED_BACK  # or each further statement would commit by itself
        elif action == sqlite3.SQLITE_TRANSACTION:
            self._refusal = _HOW_IT_ENDS
        elif action == sqlite3.SQLITE_ATTACH:
            self._refusal = _NO_ATTACH
        else:
            return sqlite3.SQLITE_OK
        return sqlite3.SQLITE_DENY


class _NotWanted(Exception):
    """Rolls the transaction back."""


class Loan(Connection):
    """`check_open` raises once the store is closed, which ends a wait for the lock."""

    def __init__(self, uri: str, where: str, check_open: Callable[[], object]) -> None:
        self._hold = LongHold(uri, where)
        try:
            # The authorizer is asked only when a statement is prepared, so none may be kept.
            self._lent = cast(_Lent, connect(uri, where, factory=_Lent, cached_statements=0))
        except BaseException:
            self._hold.end()
            raise
        self._hold.connections[uri] = self._lent
        self._check_open = check_open
        self._has_worked = False
        super().__init__(self._lent, where)

    def transact(
        self,
        namespace: str,
        sender: str,
        run_id: str,
        epoch: int,
        work: Callable[[Any], Letter],
        clock: Callable[[], float],
    ) -> bool:
        def transaction(db: sqlite3.Connection) -> None:
            # The write lock is held from here on, so the epoch cannot move while `work` runs.
            owned = """SELECT 1 FROM outlast_runs
                WHERE namespace = ? AND id = ? AND owner = ? AND epoch = ?"""
            if not db.execute(owned, (namespace, run_id, sender, epoch)).fetchall():
                raise _NotWanted
            batch = Batch(namespace, sender, [Send(run_id, self._lent._lend_to(work))])
            if apply_writes(db, batch, clock()).outcomes != [Verdict.APPLIED]:
                raise _NotWanted
            self._has_worked = True

        self.run(lambda db: db.cursor().executescript(f"{DURABLE}; PRAGMA foreign_keys = ON"))
        try:
            self.run(transaction, "BEGIN IMMEDIATE")
        except _NotWanted:
            return False
        return True

    def _attempt(self, work: Callable[[sqlite3.Connection], Any], begin: str | None) -> Any:
        self._check_open()
        try:
            return super()._attempt(work, begin)
        except sqlite3.Error as error:
            # A deferred constraint, or a write of the user's that is still under way.
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if self._has_worked and code in (sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_BUSY):
                raise TransactionFailed(error) from error
            raise

    def _dispose(self, db: sqlite3.Connection) -> None:
        self._hold.end()
