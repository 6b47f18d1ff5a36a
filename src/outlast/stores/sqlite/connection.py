"""One SQLite connection: shared by threads, patient with other processes, clear in its errors."""

import contextlib
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import Any, TypeVar

from outlast._model.errors import (
    CommitUnknownError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast.stores.contract import WouldWait
from outlast.stores.forks import Hold, refuse_if_inherited

T = TypeVar("T")

OLDEST_SQLITE = (3, 33)  # for UPDATE ... FROM
# On macOS, a plain fsync leaves data in the drive's cache.
DURABLE = "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON"
# SQLite's own pauses for a lock grow to 100 ms, which starves whoever has waited longest.
_LOCK_PAUSE_S = 0.0005
_LONG_LOCK_PAUSE_S = 0.02
_LONG_LOCK_S = 1.0
_COMPLAIN_EVERY_S = 10.0

logger = logging.getLogger("outlast")


def connect(uri: str, where: str, **options: Any) -> sqlite3.Connection:
    refuse_if_inherited(uri, where)
    try:
        db: sqlite3.Connection = sqlite3.connect(
            uri, timeout=0, isolation_level=None, check_same_thread=False, uri=True, **options
        )
    except sqlite3.Error as error:
        raise explain(error, where) from None
    read_plainly(db)
    return db


def read_plainly(db: sqlite3.Connection) -> None:
    """Have it give rows as this package's statements expect them."""
    db.row_factory, db.text_factory = None, _decode


class Connection:
    def __init__(self, db: sqlite3.Connection, where: str) -> None:
        self._db = db
        self._where = where
        self._lock = threading.Lock()
        self._closed = False

    def run(
        self, work: Callable[[sqlite3.Connection], T], begin: str | None = None, wait: bool = True
    ) -> T:
        """Do `work`, in a transaction if `begin` opens one. Waits for as long as others lock."""
        locked_since, complaints = None, 0
        while self._lock.acquire(wait):
            try:
                if self._closed:
                    raise StoreUnavailableError(f"{self._where} has been closed.")
                return self._attempt(work, begin)
            except sqlite3.Error as error:
                if not is_busy(error):
                    raise explain(error, self._where) from None
            finally:
                self._lock.release()
            if not wait:
                break
            locked_since = locked_since or time.monotonic()
            waited_s = time.monotonic() - locked_since
            if waited_s > (complaints + 1) * _COMPLAIN_EVERY_S:
                complaints += 1
                logger.warning("Waiting for another process to end its write to %s.", self._where)
            time.sleep(_LOCK_PAUSE_S if waited_s < _LONG_LOCK_S else _LONG_LOCK_PAUSE_S)
        raise WouldWait

    def close(self) -> None:
        with self._lock:
            if not self._closed:
                self._closed = True
                self._dispose(self._db)

    def _dispose(self, db: sqlite3.Connection) -> None:
        db.close()

    def _attempt(self, work: Callable[[sqlite3.Connection], T], begin: str | None) -> T:
        db = self._db
        if begin is None:
            return work(db)
        try:
            db.execute(begin)
            result = work(db)
            try:
                db.execute("COMMIT")
            except sqlite3.Error as error:
                # A commit's last frame may be in the log although syncing or indexing it failed.
                code = _code(error)
                if code & 0xFF == sqlite3.SQLITE_IOERR and code != sqlite3.SQLITE_IOERR_WRITE:
                    raise CommitUnknownError(
                        f"The disk failed while committing to {self._where} ({error}), so the "
                        "write may or may not be there. Check the disk."
                    ) from None
                raise
            return result
        finally:
            if db.in_transaction:
                with contextlib.suppress(sqlite3.Error):
                    db.execute("ROLLBACK")


class FileConnection(Connection):
    """Connects on first use, and again after a fork has closed it. A forked child is refused."""

    def __init__(self, uri: str, where: str, pragmas: str = "") -> None:
        self.hold = Hold(uri, where)
        self.times_connected = 0
        self._pragmas = pragmas
        self._where = where
        self._lock = self.hold.lock
        self._closed = False

    def run(
        self, work: Callable[[sqlite3.Connection], T], begin: str | None = None, wait: bool = True
    ) -> T:
        self.hold.check_process()  # first, since the lock may have been held at the fork
        while True:
            try:
                return super().run(work, begin, wait)
            except WouldWait:
                if not wait:
                    raise
            time.sleep(_LOCK_PAUSE_S)

    def close(self) -> None:
        with self.hold.lock if not self.hold.is_inherited else contextlib.nullcontext():
            self._closed = True
            self.hold.disconnect()

    def _attempt(self, work: Callable[[sqlite3.Connection], T], begin: str | None) -> T:
        if not self.hold.connections:
            self._connect()
        return super()._attempt(work, begin)

    def _connect(self) -> None:
        hold = self.hold
        hold.admit()
        # A file that was deleted meanwhile must not come back empty.
        uri = f"{hold.uri.partition('?')[0]}?mode=rw" if self.times_connected else hold.uri
        try:
            self._db = hold.connections[hold.uri] = connect(uri, self._where)
            self._db.executescript(self._pragmas)
        except BaseException:
            hold.disconnect()  # so that nothing is ever committed without the pragmas
            raise
        self.times_connected += 1


def explain(error: sqlite3.Error, where: str) -> StoreError:
    code = _code(error)
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE):
        return StoreFullError(
            f"Cannot write to {where}: the disk is full or refuses the write ({error}). "
            "Nothing stored was harmed. Free some space and try again."
        )
    match code & 0xFF:
        case sqlite3.SQLITE_NOTADB:
            return StoreError(f"{where} is not an Outlast database. Give another path.")
        case sqlite3.SQLITE_CORRUPT:
            return StoreError(f"{where} is damaged ({error}). Restore a backup.")
        case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY | sqlite3.SQLITE_PERM:
            return StoreError(f"Cannot use {where} ({error}). It and its folder must be writable.")
        case sqlite3.SQLITE_IOERR | sqlite3.SQLITE_NOMEM:
            return StoreUnavailableError(f"Cannot use {where} just now ({error}).")
    return StoreError(f"{where} refused a statement: {str(error).rstrip('.')}.")


def is_busy(error: sqlite3.Error) -> bool:
    return _code(error) & 0xFF in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0)


def _decode(raw: bytes) -> str:
    try:
        return raw.decode()
    except UnicodeDecodeError:
        # JSON forbids NUL, so the damage is noticed by whoever reads this row, and by no one else.
        return raw.decode(errors="replace").replace("\ufffd", "\0")


def execute_rows(db: sqlite3.Connection, statement: str, rows: Sequence[Sequence[Any]]) -> int:
    """Run a statement whose `{rows}` stands for a VALUES list, and count the rows that it changes.

    `executemany` would give up the GIL for each row, and wait to get it back from a busy event
    loop. Lists come in a few fixed lengths, so that their statements stay prepared.
    """
    done = changed = 0
    for count in (256, 64, 16, 4, 1):
        while len(rows) - done >= count:
            values = list(chain.from_iterable(rows[done : done + count]))
            changed += db.execute(_with_rows(statement, count, len(rows[0])), values).rowcount
            done += count
    return changed


@cache
def _with_rows(statement: str, count: int, width: int) -> str:
    row = f"({','.join('?' * width)})"
    return statement.replace("{rows}", "VALUES " + ",".join([row] * count))
