"""Opening a SQLite file, for runs, blobs, outboxes and idempotency records alike.

Take these in order, and write nothing before `use_wal`, so that a refused file stays as it was.
"""

import os
import sqlite3
import stat
from pathlib import Path

from outlast._model.errors import InvalidOptionError, StoreError
from outlast.stores.versions import check_version


def resolved(path: str | os.PathLike[str], what: str, otherwise: str = "") -> Path:
    """Absolute, so that a change of directory moves nothing, and all processes find one place."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    # A URL may hold a password, so the message does not repeat it.
    if not isinstance(text, str) or text in ("", ":memory:") or "\0" in text or "://" in text:
        raise InvalidOptionError(
            f"Invalid {what}. Give its path, as a str or a Path, and not a URL. {otherwise}".strip()
        )
    return Path(os.path.realpath(os.path.expanduser(text)))  # noqa: PTH111


def check_path(path: Path, where: str, what: str = "database", *, create: bool = True) -> bool:
    """Whether the file exists. Without `create`, it must."""
    try:
        found = path.stat()
    except (FileNotFoundError, NotADirectoryError):
        if not create:
            raise StoreError(f"There is no {what} at {where}. Check the path.") from None
        if not path.parent.is_dir():
            raise StoreError(f"The folder of {where} does not exist. Create it first.") from None
        return False
    except OSError as error:
        raise StoreError(f"Cannot use {where}: {error.strerror}.") from None
    if stat.S_ISDIR(found.st_mode):
        raise StoreError(f"{where} is a folder. Give the path of the {what}'s file.")
    # SQLite takes a file of one byte for an empty database, and would overwrite it.
    if not stat.S_ISREG(found.st_mode) or found.st_size == 1:
        raise StoreError(f"{where} is not an Outlast {what}. Give another path.")
    return True


def version_in(db: sqlite3.Connection, table: str, known: int, what: str, where: str) -> int:
    """The version that `table` holds, or 0 if there is no such table. A newer one is refused."""
    cursor = db.cursor()
    cursor.row_factory = None  # the connection may be a user's
    if not cursor.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchall():
        return 0
    rows = cursor.execute(f"SELECT version FROM main.{table}").fetchall()
    return check_version(rows, known, what, where)


def use_wal(db: sqlite3.Connection, where: str) -> None:
    """Where SQLite cannot, it only answers with the old mode."""
    if db.execute("PRAGMA journal_mode = WAL").fetchall() != [("wal",)]:
        raise StoreError(f"{where} cannot keep a write-ahead log. Use a local disk.")
