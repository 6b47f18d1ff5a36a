"""A transaction that is lent to a user's code, on a connection that lives for it alone."""

import sqlite3
from collections.abc import Callable
from typing import Any

from outlast._model.mail import Letter
from outlast.stores.contract import Batch, Send, TransactionFailed, Verdict
from outlast.stores.forks import LongHold
from outlast.stores.sqlite.connection import DURABLE, Connection
from outlast.stores.sqlite.guard import GuardedSqlite
from outlast.stores.sqlite.writes import apply_writes


class _Lent(GuardedSqlite):
    _error = sqlite3.ProgrammingError
    _how_it_ends = (
        "Outlast commits this transaction together with the step's record: return to commit, raise "
        "to roll back, and use a SAVEPOINT to undo a part."
    )

    def _lend_to(self, work: Callable[[Any], Letter]) -> Letter:
        self._lend()
        try:
            letter = work(self)
            self._require_transaction()
        except BaseException as error:
            if self._refusal and isinstance(error, sqlite3.Error) and "authoriz" in str(error):
                error.args = (f"{error}. {self._refusal}",)
            raise TransactionFailed(error) from error
        finally:
            self._check_process()  # a child that comes this way neither commits nor rolls back
            self._take_back()
        return letter


class _NotWanted(Exception):
    """Rolls the transaction back."""


class Loan(Connection):
    """`check_open` raises once the store is closed, which ends a wait for the lock."""

    def __init__(self, uri: str, where: str, check_open: Callable[[], object]) -> None:
        self._hold = LongHold(uri, where)
        try:
            self._lent = _Lent._connect(uri, where)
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
