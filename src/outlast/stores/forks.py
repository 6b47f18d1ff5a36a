"""Keeps connections to SQLite files from being carried over a fork.

SQLite keeps one record of its locks and shared memory for each file in a process. A child would
inherit that record without the locks, so even a new connection of its own would hold none. The
parent would then delete the write-ahead log on closing, and with it all that the child went on to
write. Nor may the child close what it inherited: its rollback or checkpoint would hit a live log.

So connections are closed before a fork, and made again when they are needed. Every wait for that
is bounded, and safety rests on none of them: a child refuses any file that did stay open.
"""

import concurrent.futures.thread  # noqa: F401  # so that its own hook takes its lock after ours ran
import contextlib
import gc
import os
import sqlite3
import stat
import threading
import time
import weakref
from urllib.parse import unquote_to_bytes

from outlast._model.errors import StoreError
from outlast.stores.contract import WouldWait

FORKED_TRANSACTION = "The transaction belongs to the process that began it, not to a forked child."

_COMMIT_PATIENCE_S = 5.0
_LOAN_PATIENCE_S = 1.0  # from its beginning, so that a long one does not delay fork after fork
_LONGEST_FORK_S = 10.0  # after which others connect again, in case the fork waits for them
_PAUSE_S = 0.0005

# No lock guards these, since a fork could strand it. Each is copied in one step before a loop.
_holds: set[weakref.ref["Hold"]] = set()
_forking: dict[int, tuple[float, list["Hold"]]] = {}  # by thread: until when, and what it found
_inherited_files: dict[int, tuple[int, int]] = {}  # by descriptor


class Hold:
    """One owner's connections to a file. A fork closes them while `lock` is free.

    With the lock taken, call `admit` before connecting. A database in memory needs no such care,
    and its hold does nothing.
    """

    def __init__(self, uri: str, where: str) -> None:
        self.uri, self.where = uri, where
        self.lock = threading.Lock()
        self.connections: dict[str, sqlite3.Connection] = {}
        self._file = _file_of(uri)
        self._pid: int | None = None
        if self._file is not None:
            _holds.add(weakref.ref(self, _holds.discard))

    @property
    def is_inherited(self) -> bool:
        return self._pid is not None and self._pid != os.getpid()

    def check_process(self) -> None:
        if self.is_inherited:
            raise opened_by_parent(self.where)

    def admit(self) -> None:
        """Raises `WouldWait` while another thread forks."""
        if self._file is not None:
            self.check_process()
            if _is_another_thread_forking():
                raise WouldWait
            self._pid = os.getpid()

    def disconnect(self) -> None:
        if self.is_inherited:
            self._never_close()
            return
        while self.connections:
            sqlite3.Connection.close(self.connections.popitem()[1])

    def forget_process(self) -> None:
        """Once it is disconnected for good, after which a child may use it as a new one."""
        self._pid = None

    def _give_way(self, until: float) -> bool:
        if not self.lock.acquire(timeout=max(0, until - time.monotonic())):
            return False
        try:
            self.disconnect()
        finally:
            self.lock.release()
        return True

    def _never_close(self) -> None:
        """Not even as the interpreter exits."""
        for db in list(self.connections.values()):
            import ctypes

            ctypes.pythonapi.Py_IncRef(ctypes.py_object(db))


class LongHold(Hold):
    """For a transaction that stays open between calls. A fork can only wait for it to `end`.

    Without `wait`, making one raises `WouldWait` while another thread forks.
    """

    def __init__(self, uri: str, where: str, *, wait: bool = True) -> None:
        self._thread, self._began = threading.get_ident(), time.monotonic()
        self._is_open = False
        super().__init__(uri, where)
        while True:
            self._is_open = True  # first, so that a fork either sees it or is seen
            try:
                self.admit()
            except WouldWait:
                self._is_open = False
                if not wait:
                    raise
                time.sleep(_PAUSE_S)
                self._began = time.monotonic()
            else:
                return

    def end(self) -> None:
        self.disconnect()
        self._is_open = False

    def _give_way(self, until: float) -> bool:
        if self._thread != threading.get_ident():
            while self._is_open and time.monotonic() < self._began + _LOAN_PATIENCE_S:
                time.sleep(_PAUSE_S)
        return not self._is_open


def opened_by_parent(where: str) -> StoreError:
    return StoreError(
        f"This connection to {where} was made before the process forked, and belongs to the "
        "parent. Open the store after the fork, or call its close() before the fork."
    )


def refuse_if_inherited(uri: str, where: str) -> None:
    """Call it before any connection is made."""
    if (file := _file_of(uri)) is None:
        return
    # A server that forks in C may run no hook, so the holds are asked as well.
    is_held = any(h._file == file and h.connections and h.is_inherited for h in _all_holds())
    if is_held or _has_inherited_descriptor(file):
        raise StoreError(
            f"Cannot use {where} in this process: it was open in the parent at the fork, in a "
            "long transaction or on a connection that is not Outlast's, and SQLite would lose "
            "writes made here. Close such connections before the fork, or start the process "
            'with multiprocessing\'s "spawn" or "forkserver".'
        )


def _file_of(uri: str) -> bytes | None:
    path, _, options = uri.partition("?")
    is_file = path.startswith("file://") and "mode=memory" not in options
    return unquote_to_bytes(path.removeprefix("file://")) if is_file else None


def _all_holds() -> list[Hold]:
    return [hold for ref in _holds.copy() if (hold := ref()) is not None]


def _is_another_thread_forking() -> bool:
    now, me = time.monotonic(), threading.get_ident()
    return any(thread != me and now < until for thread, (until, _) in _forking.copy().items())


def _identity(file: int | bytes) -> tuple[int, int] | None:
    try:
        found = os.stat(file)  # noqa: PTH116
    except OSError:
        return None
    return (found.st_dev, found.st_ino) if stat.S_ISREG(found.st_mode) else None


def _has_inherited_descriptor(file: bytes) -> bool:
    wanted = _identity(file) if _inherited_files else None
    for descriptor, identity in _inherited_files.copy().items():
        if identity == wanted:
            if _identity(descriptor) == wanted:
                return True
            _inherited_files.pop(descriptor, None)  # closed since, and its number is free for ours
    return False


def _before_fork() -> None:
    began = time.monotonic()
    holds: list[Hold] = []  # kept until the child has seen them, lest it collect and close one
    _forking[threading.get_ident()] = began + _LONGEST_FORK_S, holds
    holds += [hold for hold in _all_holds() if not hold.is_inherited]
    was_collecting = gc.isenabled()
    gc.disable()  # a finalizer may want the very lock that is taken here
    try:
        staying_open = set()
        # Transactions first, since they may need the other connections in order to end.
        for hold in sorted(holds, key=lambda each: not isinstance(each, LongHold)):
            if hold._file not in staying_open and not hold._give_way(began + _COMMIT_PATIENCE_S):
                staying_open.add(hold._file)
    finally:
        if was_collecting:
            gc.enable()


def _after_fork_in_parent() -> None:
    _forking.pop(threading.get_ident(), None)


def _after_fork_in_child() -> None:
    _inherited_files.clear()
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            if (identity := _identity(descriptor)) is not None:
                _inherited_files[descriptor] = identity
    for hold in _all_holds():
        hold.lock = threading.Lock()
        hold._never_close()
    _forking.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
