"""Syncing, renaming and locking files, as each operating system wants it done."""

import contextlib
import errno
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

if sys.platform != "win32":
    import fcntl

T = TypeVar("T")

_UNSUPPORTED = (errno.EINVAL, errno.ENOTSUP, errno.ENOTTY)
_IN_USE_FOR_AT_MOST_S = 10.0
_IN_USE_PAUSE_S = 0.002
_ABANDONED_AFTER_S = 3600.0


def sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # where a plain fsync leaves data in the drive's cache
        try:
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
    os.fsync(descriptor)


def sync_directory(directory: Path) -> None:
    """Windows cannot, and nor can some network file systems."""
    if sys.platform != "win32":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            sync(descriptor)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        finally:
            os.close(descriptor)


def sync_name(path: Path) -> None:
    """Make a rename to `path` durable."""
    if sys.platform == "win32":  # where flushing a file also flushes the records about it
        with contextlib.suppress(FileNotFoundError), patiently(lambda: path.open("r+b")) as file:
            sync(file.fileno())
    sync_directory(path.parent)


def sync_parents(directory: Path) -> None:
    """All on its device, since whoever created them may have died before syncing them."""
    device = directory.stat().st_dev
    for parent in directory.parents:
        if parent.stat().st_dev != device:
            break
        with contextlib.suppress(PermissionError):  # then it is none that a store created
            sync_directory(parent)


def patiently(action: Callable[[], T]) -> T:
    """Windows refuses to replace or remove a file that is open, and to open one just then."""
    if sys.platform == "win32":
        give_up_at = time.monotonic() + _IN_USE_FOR_AT_MOST_S
        while time.monotonic() < give_up_at:
            with contextlib.suppress(PermissionError):
                return action()
            time.sleep(_IN_USE_PAUSE_S)
    return action()


def hold(descriptor: int) -> None:
    """Mark a file as in use until it is closed, or its process dies."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # where there are no locks, its age decides
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def release_for_renaming(close: Callable[[], None]) -> None:
    """Windows renames no open file. Elsewhere it stays open, and so held."""
    if sys.platform == "win32":
        close()


def remove_if_abandoned(path: Path) -> None:
    with contextlib.suppress(OSError):  # it is held, or gone, or not ours to remove
        if sys.platform != "win32":
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    return
                except OSError:
                    pass
                else:
                    path.unlink()
                    return
        if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_S:
            path.unlink()
