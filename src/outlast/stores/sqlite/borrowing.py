"""Starting a run inside a caller's transaction, on the caller's own connection."""

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from outlast._model.errors import InvalidOptionError, StoreUnavailableError
from outlast.stores.contract import Batch, Outcome, Start
from outlast.stores.sqlite.connection import explain, is_busy, read_plainly
from outlast.stores.sqlite.writes import apply_writes


def insert(
    db: object, path: Path, where: str, namespace: str, start: Start, clock: Callable[[], float]
) -> Outcome:
    if not isinstance(db, sqlite3.Connection):
        raise InvalidOptionError(
            f"connection is a {type(db).__module__}.{type(db).__qualname__}, and a SQLite store "
            "needs a sqlite3.Connection. From SQLAlchemy, give connection.connection."
            "driver_connection (a Session has connection()). From Django, give "
            "django.db.connection.connection, inside transaction.atomic()."
        )
    factories = db.row_factory, db.text_factory
    read_plainly(db)
    try:
        _check_file(db, path, where)
        with _all_or_nothing(db):
            return apply_writes(db, Batch(namespace, "", [start]), clock()).outcomes[0]
    except sqlite3.ProgrammingError as error:
        raise InvalidOptionError(f"connection cannot be used: {error}") from None
    except sqlite3.Error as error:
        if is_busy(error):
            raise StoreUnavailableError(
                f"Your connection could not get the write lock of {where}, so the run was not "
                "started. Roll back and try again. A transaction that reads before it writes "
                "should open with BEGIN IMMEDIATE, which waits for the connection's timeout."
            ) from error
        raise explain(error, where) from None
    finally:
        db.row_factory, db.text_factory = factories


def would_block_opening(db: object, *, writes: bool) -> bool:
    """Whether an engine that opens now may need the write lock that this connection has."""
    if not isinstance(db, sqlite3.Connection):
        return False
    with contextlib.suppress(sqlite3.Error):  # `insert` says what is wrong with it
        has_tables = "SELECT 1 FROM sqlite_master WHERE name = 'outlast_schema'"
        return db.in_transaction and (writes or not db.execute(has_tables).fetchall())
    return False


def _check_file(db: sqlite3.Connection, path: Path, where: str) -> None:
    theirs = db.execute("PRAGMA database_list").fetchall()[0][2]
    with contextlib.suppress(OSError, ValueError):
        if theirs and path.samefile(theirs):
            return
    what = f'"{theirs}"' if theirs else "an in-memory or temporary database"
    raise InvalidOptionError(
        f"connection is to {what}, and the engine's runs are in {where}. A run can share a "
        "transaction only with tables in the same file, so open both on one path."
    )


@contextlib.contextmanager
def _all_or_nothing(db: sqlite3.Connection) -> Iterator[None]:
    """Behave as one INSERT on this connection would."""
    if db.in_transaction:
        # Take the lock before any read: SQLite waits for it only on behalf of a first statement.
        db.execute("DELETE FROM outlast_schema WHERE 0")
        begin, keep = "SAVEPOINT outlast_start", ["RELEASE outlast_start"]
        undo = ["ROLLBACK TO outlast_start", *keep]
    else:
        begin, undo = "BEGIN IMMEDIATE", ["ROLLBACK"]
        keep = ["COMMIT"] if _commits_each_statement(db) else []
    db.execute(begin)
    try:
        yield
        for statement in keep:
            db.execute(statement)
    except BaseException:
        with contextlib.suppress(sqlite3.Error):  # SQLite may have rolled back by itself
            for statement in undo:
                db.execute(statement)
        raise


def _commits_each_statement(db: sqlite3.Connection) -> bool:
    autocommit = getattr(db, "autocommit", None)  # since Python 3.12, where -1 means "legacy"
    return autocommit if isinstance(autocommit, bool) else db.isolation_level is None
