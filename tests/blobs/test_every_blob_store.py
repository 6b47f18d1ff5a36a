"""What all the bundled blob stores promise, beyond the kit."""

import array
import asyncio
import mmap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from outlast import InvalidInputError, InvalidOptionError, StoreUnavailableError
from outlast.blobs import FileBlobStore, MemoryBlobStore, PostgresBlobStore, SqliteBlobStore


@pytest.fixture(params=["memory", "files", "sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "postgres":
        store = PostgresBlobStore(request.getfixturevalue("postgres_url"))
    elif request.param == "memory":
        store = MemoryBlobStore()
    else:
        store = {"files": FileBlobStore, "sqlite": SqliteBlobStore}[request.param](tmp_path / "b")
    yield store
    run_elsewhere(store.close())


def run_elsewhere(*calls):
    """Each on a thread and an event loop of its own."""
    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(asyncio.run, calls))


async def test_any_text_is_a_key(store):
    keys = ["", "\0", "a\0b", "a\0c", "\ud83d", "\ud83e", "\ud83d\ude00", "\U0001f600", "'; --"]
    keys += ["$1", "@", "1", "01", "1.0", "".join(map(chr, range(0x10000, 0x10000 + 4096)))]
    for number, key in enumerate(keys):
        await store.write(key, bytes([number]))
    assert [(await store.read(key))[0] for key in keys] == list(range(len(keys)))


async def test_what_is_no_key_or_no_value_is_refused(store):
    await store.write("key", b"old")
    for key, words in [(7, "must be a str, not int"), ("k" * 4097, "at most 4,096")]:
        for call in (store.read(key), store.write(key, b""), store.delete(key)):
            with pytest.raises(InvalidOptionError, match=words):
                await call
    released = memoryview(b"")
    released.release()
    for value, words in [("text", "not str"), (3, "not int"), (released, "released")]:
        with pytest.raises(InvalidInputError, match=words):
            await store.write("key", value)
    with (
        mmap.mmap(-1, 256 * 2**20 + 1) as untouched,
        memoryview(untouched) as too_large,
        pytest.raises(InvalidInputError, match="the limit is 268,435,456"),
    ):
        await store.write("key", too_large)
    assert await store.read("key") == b"old"


async def test_any_memoryview_is_written_as_its_bytes(store):
    await store.write("strided", memoryview(b"abcdef")[::2])
    await store.write("wide", memoryview(array.array("H", [0x0101, 0x0202])))
    assert [await store.read("strided"), await store.read("wide")] == [b"ace", b"\1\1\2\2"]


async def test_a_buffer_may_change_as_soon_as_its_write_has_begun(store):
    buffer = bytearray(b"original")
    writes = asyncio.gather(store.write("key", b"ahead in the line"), store.write("key", buffer))
    await asyncio.sleep(0)
    buffer[:] = b"changed"
    await writes
    assert await store.read("key") == b"original"


async def test_changes_to_a_key_take_effect_in_the_order_they_began(store):
    await asyncio.gather(
        store.write("kept", bytes(300_000)),
        store.delete("kept"),
        store.write("kept", b"last"),
        store.write("gone", bytes(300_000)),
        store.delete("gone"),
    )
    assert [await store.read("kept"), await store.read("gone")] == [b"last", None]


async def test_closing_waits_for_calls_under_way(store):
    writes = asyncio.gather(*(store.write("key", bytes([number])) for number in range(5)))
    await asyncio.sleep(0)
    await store.close()
    assert await store.read("key") == b"\4"
    await writes


def test_one_store_serves_many_loops_while_others_close_it(store):
    async def use(key):
        for number in range(4):
            async with store:
                await store.write(key, bytes([number]))
                assert await store.read(key) == bytes([number])

    run_elsewhere(*map(use, "abc"))
    assert run_elsewhere(*map(store.read, "abc")) == [b"\3"] * 3


async def test_a_system_without_threads_to_give_is_a_passing_failure(tmp_path, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    store = FileBlobStore(tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(StoreUnavailableError, match="cannot start a thread"):
            await store.write("key", b"refused")
    await store.write("key", b"value")
    assert await store.read("key") == b"value"


@pytest.mark.parametrize("kind", [FileBlobStore, SqliteBlobStore])
async def test_paths(kind, tmp_path, monkeypatch):
    for path in ("", None, b"bytes", ":memory:", "a\0", "postgresql://me:secret@host/db"):
        with pytest.raises(InvalidOptionError, match="Give its path") as refusal:
            kind(path)
        assert "secret" not in str(refusal.value)

    monkeypatch.chdir(tmp_path)
    async with kind("a ?#% name") as store:
        monkeypatch.undo()
        assert await store.read("key") is None
        await store.delete("key")
        assert list(tmp_path.iterdir()) == []
        await store.write("key", b"value")
    assert [path.name for path in tmp_path.iterdir()] == ["a ?#% name"]
