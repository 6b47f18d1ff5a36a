"""`FileBlobStore`: the order of its calls, its failures, and other systems as far as mocks go."""

import asyncio
import errno
import fcntl
import os
import stat
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from outlast import CommitUnknownError, StoreError, StoreFullError, StoreUnavailableError
from outlast.blobs import FileBlobStore, disk, file
from tests.support.waiting import PATIENCE_S, until


@pytest.fixture
async def store(tmp_path):
    async with FileBlobStore(tmp_path) as store:
        await store.write("key", b"old")
        yield store


@pytest.fixture
def before(monkeypatch):
    """`before(owner, name, action)` has each call of that function do `action` first."""

    def before(owner, name, action):
        real = getattr(owner, name)

        def call(*args, **options):
            action(*args)
            return real(*args, **options)

        monkeypatch.setattr(owner, name, call)

    return before


@pytest.fixture
def calls(before, tmp_path):
    calls = []

    def note_sync(descriptor):
        found = os.fstat(descriptor)
        paths = [*tmp_path.parents, tmp_path, *tmp_path.rglob("*")]
        [path] = [each for each in paths if os.path.samestat(each.stat(), found)]
        calls.append(path if path.is_dir() else path.read_bytes())

    before(os, "fsync", note_sync)
    before(Path, "replace", lambda *_: calls.append("rename"))
    return calls


class Stall:
    """Holds up the first thread that calls it."""

    def __init__(self):
        self.thread, self.go = None, threading.Event()

    def __call__(self, *_):
        if self.thread is None:
            self.thread = threading.current_thread()
            assert self.go.wait(PATIENCE_S)

    async def reached(self):
        await until(lambda: self.thread)

    async def finish(self):
        self.go.set()
        await until(lambda: not self.thread.is_alive())


def failing(code, when=lambda *_: True):
    def fail(*args):
        if when(*args):
            raise OSError(code, os.strerror(code))

    return fail


def is_directory(descriptor):
    return stat.S_ISDIR(os.fstat(descriptor).st_mode)


def temporary_files(store):
    return list(store.directory.rglob("*.tmp"))


def pretend(monkeypatch, platform):
    monkeypatch.setattr(disk, "sys", SimpleNamespace(platform=platform))


async def test_a_write_syncs_the_file_then_renames_it_then_syncs_the_directory(store, calls):
    await store.write("key", b"new")
    assert calls == [b"new", "rename", store.directory]


async def test_a_delete_syncs_the_directory_even_if_the_file_had_gone(store, calls):
    await store.delete("key")
    await store.delete("key")
    assert calls == [store.directory] * 2


async def test_the_first_write_syncs_the_parents_even_if_another_made_them(tmp_path, calls):
    (tmp_path / "a").mkdir()
    await FileBlobStore(tmp_path / "a/b/c").write("key", b"value")
    assert {tmp_path, tmp_path / "a", tmp_path / "a/b", tmp_path / "a/b/c/.outlast"} <= set(calls)


async def test_a_write_cancelled_before_its_rename_has_no_effect(store, before):
    before(os, "fsync", stall := Stall())
    stale = asyncio.create_task(store.write("key", b"stale"))
    await stall.reached()
    stale.cancel()
    with pytest.raises(asyncio.CancelledError):
        await stale
    await store.write("key", b"newer")
    await stall.finish()
    assert await store.read("key") == b"newer"
    assert temporary_files(store) == []


async def test_a_delete_cancelled_before_its_unlink_has_no_effect(store, before):
    before(os, "listdir", stall := Stall())
    stale = asyncio.create_task(store.delete("key"))
    await stall.reached()
    stale.cancel()
    await store.write("key", b"newer")
    await stall.finish()
    assert await store.read("key") == b"newer"


async def test_a_write_cancelled_in_its_rename_is_waited_for(store, before):
    before(Path, "replace", stall := Stall())
    stale = asyncio.create_task(store.write("key", b"stale"))
    await stall.reached()
    stale.cancel()
    dropped = asyncio.create_task(store.write("key", b"dropped"))
    newer = asyncio.create_task(store.delete("key"))
    await store.write("another", b"is not held up")
    dropped.cancel()
    await store.write("another", b"nor now")
    assert not stale.done()
    assert not newer.done()
    await stall.finish()
    await newer
    assert stale.cancelled()
    assert await store.read("key") is None


async def test_no_call_touches_the_disk_on_the_event_loop(store, before):
    threads = set()
    for owner, name in [(os, "fsync"), (os, "listdir"), (Path, "open"), (Path, "unlink")]:
        before(owner, name, lambda *_: threads.add(threading.current_thread()))
    await store.write("key", b"new")
    await store.read("key")
    await store.delete("key")
    assert threads
    assert all(thread.daemon for thread in threads)
    assert threading.current_thread() not in threads


@pytest.mark.parametrize(
    ("code", "error"),
    [
        (errno.ENOSPC, StoreFullError),
        (errno.EDQUOT, StoreFullError),
        (errno.EIO, StoreUnavailableError),
        (errno.EACCES, StoreError),
    ],
)
@pytest.mark.parametrize("call", [(os, "fsync"), (Path, "replace")], ids=["sync", "rename"])
async def test_a_failed_write_keeps_the_old_value(store, before, call, code, error):
    before(*call, failing(code))
    with pytest.raises(StoreError, match=os.strerror(code)) as failure:
        await store.write("key", b"new")
    assert failure.type is error
    assert await store.read("key") == b"old"
    assert temporary_files(store) == []


async def test_a_directory_that_fails_to_sync_leaves_the_change_in_doubt(store, before):
    before(os, "fsync", failing(errno.EIO, is_directory))
    for change in (store.write("key", b"new"), store.delete("key")):
        with pytest.raises(CommitUnknownError, match="may or may not"):
            await change


async def test_a_file_system_that_syncs_no_directories_can_be_used(store, before):
    before(os, "fsync", failing(errno.EINVAL, is_directory))
    await store.write("key", b"new")
    assert await store.read("key") == b"new"


async def test_a_store_that_stays_open_sweeps_again(store, monkeypatch):
    left, foreign = (store.directory / ".outlast" / f"{name}.tmp" for name in ("0" * 32, "mine"))
    left.touch()
    foreign.touch()
    monkeypatch.setattr(file, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    await store.delete("key")
    assert temporary_files(store) == [foreign]


async def test_a_writer_whose_file_is_swept_before_its_lock_takes_another(store, before):
    before(disk, "hold", stall := Stall())
    write = asyncio.create_task(store.write("key", b"new"))
    await stall.reached()
    await FileBlobStore(store.directory).write("other", b"value")
    assert temporary_files(store) == []
    await stall.finish()
    await write
    assert await store.read("key") == b"new"


@pytest.mark.parametrize("platform", ["linux", "win32"])
async def test_without_locks_only_old_temporary_files_go(store, before, monkeypatch, platform):
    pretend(monkeypatch, platform)
    before(fcntl, "flock", failing(errno.ENOLCK))
    old, young = (store.directory / ".outlast" / f"{digit * 32}.tmp" for digit in "01")
    old.touch()
    young.touch()
    os.utime(old, (0, time.time() - 3700))
    await FileBlobStore(store.directory).write("key", b"new")
    assert temporary_files(store) == [young]


async def test_macos_syncs_through_the_drives_cache(store, calls, before, monkeypatch):
    pretend(monkeypatch, "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", "full sync", raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda descriptor, command: calls.append(command))
    await store.write("key", b"new")
    assert calls == ["full sync", "rename", "full sync"]

    before(fcntl, "fcntl", failing(errno.ENOTSUP))
    await store.write("key", b"plainly")
    assert calls[3:] == [b"plainly", "rename", store.directory]

    before(fcntl, "fcntl", failing(errno.EIO))
    with pytest.raises(StoreUnavailableError):
        await store.write("key", b"lost")


async def test_windows_waits_for_a_file_in_use(store, calls, before, monkeypatch):
    def in_use_at_first():
        refusals = iter([True, True])
        return failing(errno.EACCES, lambda *_: next(refusals, False))

    pretend(monkeypatch, "win32")
    for name in ("replace", "read_bytes", "unlink"):
        before(Path, name, in_use_at_first())
    assert await store.read("key") == b"old"
    await store.write("key", b"new")
    await store.delete("key")
    assert calls == [b"new", "rename", b"new"]
    assert await store.read("key") is None

    monkeypatch.setattr(disk, "_IN_USE_FOR_AT_MOST_S", 0.01)
    before(Path, "replace", failing(errno.EACCES))
    with pytest.raises(StoreError, match="Permission denied"):
        await store.write("key", b"never")


async def test_a_newer_format_is_refused(store):
    (store.directory / ".outlast/format-2").touch()
    for call in (store.read("key"), store.write("key", b"new"), store.delete("key")):
        with pytest.raises(StoreError, match=r"format version 2.*Upgrade Outlast"):
            await call
    assert (store.directory / "key").read_bytes() == b"old"


async def test_a_folder_is_no_value_and_a_file_is_no_store(store):
    (store.directory / "logs").mkdir()
    assert await store.read("logs") is None
    await store.delete("logs")
    with pytest.raises(StoreError, match="A folder has the name of a blob"):
        await store.write("logs", b"value")

    misplaced = FileBlobStore(store.directory / "key")
    for call in (misplaced.read("a"), misplaced.write("a", b""), misplaced.delete("a")):
        with pytest.raises(StoreError, match="must be a writable folder"):
            await call
