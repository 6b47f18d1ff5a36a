"""A lock file for each worker, which the system releases the moment that its process dies."""

import contextlib
import os
import sys
from pathlib import Path
from weakref import WeakSet

_FOLDER_RACES = 3

if sys.platform == "win32":
    import msvcrt

    def _try_lock(descriptor: int, *, probe: bool) -> bool:
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
        except PermissionError:
            return False
        if probe:
            msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)
        return True

else:
    import fcntl

    def _try_lock(descriptor: int, *, probe: bool) -> bool:
        # flock, not fcntl's locks: those are dropped when the process closes any copy of the file.
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH | fcntl.LOCK_NB) if probe else fcntl.LOCK_EX)
        except BlockingIOError:
            return False
        if probe:
            fcntl.flock(descriptor, fcntl.LOCK_UN)  # closing would leave it to a child forked now
        return True


class WorkerLocks:
    """Acquire inside a write transaction, so that no reaper meets a file that is not yet locked.

    Where a lock cannot be made or read, its worker counts as alive and the lease decides.
    """

    def __init__(self, database: Path) -> None:
        self._folder = database.with_name(f"{database.name}-workers")
        self._held: dict[str, int] = {}
        _to_close_after_fork.add(self)

    def acquire(self, worker_id: str) -> None:
        path = self._folder / worker_id
        if worker_id in self._held and path.exists():
            return
        self.remove(worker_id)
        try:
            self._held[worker_id] = self._create(path)
            locked = _try_lock(self._held[worker_id], probe=False)
        except OSError:
            locked = False
        if not locked:
            self.remove(worker_id)

    def remove(self, worker_id: str) -> None:
        if (descriptor := self._held.pop(worker_id, None)) is not None:
            os.close(descriptor)
        with contextlib.suppress(OSError):
            # Only a name that is really there: the id may have come from the database.
            if worker_id in os.listdir(self._folder):  # noqa: PTH208
                (self._folder / worker_id).unlink()
            self._folder.rmdir()

    def names(self) -> set[str]:
        """Of the workers that have a lock file, alive or not."""
        try:
            return set(os.listdir(self._folder))  # noqa: PTH208
        except OSError:
            return set()

    def dead_workers(self) -> set[str]:
        return {name for name in self.names() if name not in self._held and self._is_free(name)}

    def close(self) -> None:
        """Let go of the locks but leave their files, as a process that dies does."""
        while self._held:
            os.close(self._held.popitem()[1])

    def _create(self, path: Path) -> int:
        def create() -> int:
            self._folder.mkdir(exist_ok=True)
            return os.open(path, os.O_RDWR | os.O_CREAT, 0o644)

        for _ in range(_FOLDER_RACES):
            # The last worker to leave removes the folder, perhaps just now.
            with contextlib.suppress(FileNotFoundError, FileExistsError):
                return create()
        return create()

    def _is_free(self, name: str) -> bool:
        try:
            descriptor = os.open(self._folder / name, os.O_RDONLY)
            try:
                return _try_lock(descriptor, probe=True)
            finally:
                os.close(descriptor)
        except OSError:
            return False


# A forked child, such as a step's process pool, would keep its parent's locks after a kill.
_to_close_after_fork: WeakSet[WorkerLocks] = WeakSet()


def _close_inherited_locks() -> None:
    for locks in _to_close_after_fork:
        locks.close()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_close_inherited_locks)
