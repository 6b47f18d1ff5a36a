"""Blobs in a directory, one file for each key."""

import contextlib
import errno
import math
import os
import re
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from outlast._model.errors import (
    CommitUnknownError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast._model.limits import printable
from outlast.blobs import disk
from outlast.blobs.crew import NoWayBack
from outlast.blobs.names import name_of
from outlast.blobs.threaded import ThreadedBlobStore
from outlast.stores.sqlite.files import resolved
from outlast.stores.versions import check_version

_VERSION = 1
_THREADS = 8
# No key's name has a dot. Temporary files are in here too, so that finding them lists no blobs.
_OWN_DIRECTORY = ".outlast"
# The version is in the name of an empty file, which no crash can tear and no older store overwrite.
_MARKER = re.compile(r"format-([0-9]+)")
_TEMPORARY = re.compile(r"[0-9a-f]{32}\.tmp")
_SWEEP_EVERY_S = 60.0

_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PASSING = (errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE, errno.ETIMEDOUT)


class FileBlobStore(ThreadedBlobStore):
    """Blobs in a directory, which processes may share. The first write creates it."""

    def __init__(self, directory: str | os.PathLike[str]) -> None:
        self.directory = resolved(directory, "blob directory")
        super().__init__(partial(_Files, self.directory), _THREADS)

    def __repr__(self) -> str:
        return f"FileBlobStore({str(self.directory)!r})"


class _Files:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._own = directory / _OWN_DIRECTORY
        self._where = f'"{printable(str(directory))}"'
        self._sweep_at = -math.inf

    def read(self, key: bytes) -> bytes | None:
        path = self._directory / name_of(key)
        with self._explaining():
            self._is_set_up()
            try:
                return None if path.is_dir() else disk.patiently(path.read_bytes)
            except FileNotFoundError:
                return None

    def write(self, key: bytes, data: bytes, no_way_back: NoWayBack) -> None:
        path = self._directory / name_of(key)
        with self._explaining():
            if not self._is_set_up():
                self._set_up()
            self._sweep()
            with self._temporary_file() as (temporary, file):
                file.write(data)
                file.flush()
                disk.sync(file.fileno())
                disk.release_for_renaming(file.close)
                no_way_back()
                disk.patiently(lambda: temporary.replace(path))
        with self._in_doubt():
            disk.sync_name(path)

    def delete(self, key: bytes, no_way_back: NoWayBack) -> None:
        path = self._directory / name_of(key)
        with self._explaining():
            if self._is_set_up():
                self._sweep()
            if path.is_dir() or not self._directory.exists():
                return
            no_way_back()
            disk.patiently(lambda: path.unlink(missing_ok=True))
        # Also if it was missing: whoever removed it may have died before syncing.
        with self._in_doubt():
            disk.sync_directory(self._directory)

    def close(self) -> None:
        """Nothing stays open between calls."""

    def _own_names(self) -> list[str]:
        try:
            return os.listdir(self._own)  # noqa: PTH208
        except FileNotFoundError:
            return []

    def _is_set_up(self) -> bool:
        """A newer format is refused."""
        versions = [int(found[1]) for found in map(_MARKER.fullmatch, self._own_names()) if found]
        if versions:
            check_version([[max(versions)]], _VERSION, "blobs", self._where)
        return bool(versions)

    def _set_up(self) -> None:
        self._own.mkdir(parents=True, exist_ok=True)
        disk.sync_parents(self._own)
        # Last, so that whoever sees it knows the directories to be durable.
        (self._own / f"format-{_VERSION}").touch()
        disk.sync_directory(self._own)

    def _sweep(self) -> None:
        if (now := time.monotonic()) >= self._sweep_at:
            self._sweep_at = now + _SWEEP_EVERY_S
            for name in filter(_TEMPORARY.fullmatch, self._own_names()):
                disk.remove_if_abandoned(self._own / name)

    @contextlib.contextmanager
    def _temporary_file(self) -> Iterator[tuple[Path, BinaryIO]]:
        while True:
            path = self._own / f"{os.urandom(16).hex()}.tmp"
            try:
                with path.open("xb") as file:
                    disk.hold(file.fileno())
                    if path.exists():  # or a sweep came between creating it and holding it
                        yield path, file
                        return
            except BaseException:
                with contextlib.suppress(OSError):
                    path.unlink()
                raise

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._sweep_at = -math.inf  # what a crash left may be what fills the disk
            raise _explain(error, self._where) from None

    @contextlib.contextmanager
    def _in_doubt(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CommitUnknownError(
                f"Cannot sync {self._where} ({error.strerror}), so the change may or may not "
                "last. Check the disk, and repeat it."
            ) from None


def _explain(error: OSError, where: str) -> StoreError:
    if error.errno in _FULL:
        return StoreFullError(
            f"Cannot write to {where}: the disk is full or refuses the write ({error.strerror}). "
            "Nothing stored was harmed. Free some space and try again."
        )
    if error.errno in _PASSING:
        return StoreUnavailableError(f"Cannot use {where} just now ({error.strerror}).")
    if error.errno == errno.EISDIR:
        return StoreError(f"A folder has the name of a blob in {where} ({error}). Move it away.")
    return StoreError(f"Cannot use {where} ({error.strerror}). It must be a writable folder.")
