"""`BlobStoreConformance`: what any blob store must do with keys and values."""

import asyncio
import contextlib
import itertools
import random
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass

from outlast.blobs.contract import BlobStore
from outlast.testing.conformance._blobs.bench import (
    CASED,
    LONG,
    NON_ASCII,
    PUNCTUATED,
    Bench,
    Cases,
    awaited,
    case,
    expect,
    expect_distinct,
    expect_each,
    together,
    write_each,
)

_LARGE_BYTES = 256 * 1024
_RACERS = 8
_ROUNDS = 4
_EAGER_READS = 20  # of one write; after them a reader pauses, or a slow store would have it spin


@dataclass(frozen=True)
class Durable:
    """What `restart` returns for a store whose values outlive its process."""

    store: BlobStore


@dataclass(frozen=True)
class KeepsNothing:
    """What `restart` returns for a store that begins empty in each process."""

    store: BlobStore


class BlobStoreConformance(Cases):
    """Subclass it with `new_store` and `restart`, plain or async. The kit closes the stores."""

    def new_store(self) -> BlobStore | Awaitable[BlobStore]:
        """An empty store that shares nothing with any other. A case may ask for several.

        Raise `StateStoreUnavailableError` if there is no server, and the cases are skipped.
        """
        raise NotImplementedError(f"{type(self).__name__} must define new_store(self).")

    def restart(
        self, store: BlobStore
    ) -> Durable | KeepsNothing | Awaitable[Durable | KeepsNothing]:
        """Another object, as the next process would make it in place of `store`.

        Leave `store` open if you can: a process that dies gets no chance to close it.
        """
        raise NotImplementedError(f"{type(self).__name__} must define restart(self, store).")

    @case
    async def test_an_unwritten_key_reads_none(self, bench: Bench) -> None:
        store = await bench.keep(self.new_store())
        await expect(store, "unwritten", None, when="In a new store")
        await store.write("unwritten-not", b"value")
        await expect(store, "unwritten", None, when="After a write to another key")

    @case
    async def test_deleting_an_absent_key_changes_nothing(self, bench: Bench) -> None:
        store = await bench.keep(self.new_store())
        await store.delete("absent")
        others = await write_each(store, ["absen", "absent-not", "other"])
        await store.delete("absent")
        await expect(store, "absent", None, when="After deleting it unwritten")
        await expect_each(store, others, when="After deleting an absent key")

    @case
    async def test_fresh_stores_share_nothing(self, bench: Bench) -> None:
        first = await bench.keep(self.new_store())
        await first.write("mine", b"first")
        second = await bench.keep(self.new_store())
        await expect(second, "mine", None, when="In a second new_store()")
        await second.write("mine", b"second")
        await expect(first, "mine", b"first", when="After a write to a second new_store()")

    @case
    async def test_a_value_comes_back(self, bench: Bench) -> None:
        store = await self._holding(bench, "greeting", b"hello")
        found = await store.read("greeting")
        assert isinstance(found, bytes | bytearray), f"read gave a {type(found).__name__}."
        await expect(store, "greeting", b"hello", when="Read again")

    @case
    async def test_every_byte_value_comes_back(self, bench: Bench) -> None:
        await self._holding(bench, "bytes", bytes(range(256)) + b"\r\n \n\0")

    @case
    async def test_empty_is_not_absent(self, bench: Bench) -> None:
        store = await self._holding(bench, "empty", b"")
        await store.write("emptied", b"value")
        await store.write("emptied", b"")
        await expect(store, "emptied", b"", when="After an empty value replaced another")

    @case
    async def test_a_large_value_comes_back(self, bench: Bench) -> None:
        await self._holding(bench, "large", random.Random(7).randbytes(_LARGE_BYTES))

    @case
    async def test_a_shorter_value_replaces_a_longer(self, bench: Bench) -> None:
        store = await self._holding(bench, "shrinking", b"a value of some length")
        await store.write("shrinking", b"short")
        await expect(store, "shrinking", b"short", when="After a second write")

    @case
    async def test_a_deleted_key_can_be_written_again(self, bench: Bench) -> None:
        store = await self._holding(bench, "again", b"first")
        await store.delete("again")
        await expect(store, "again", None, when="After its delete")
        await store.write("again", b"second")
        await expect(store, "again", b"second", when="After a delete and a write")

    @case
    async def test_similar_keys_stay_distinct(self, bench: Bench) -> None:
        await expect_distinct(await bench.keep(self.new_store()), PUNCTUATED + CASED + NON_ASCII)

    @case
    async def test_path_like_keys_stay_distinct(self, bench: Bench) -> None:
        # A store that takes it for a path then writes where that does no harm.
        absolute = (bench.scratch_directory() / "a").as_posix()
        keys = ["a/b", "a", "b", "a/b/c", "a/b/", "a//b", "a/./b", "a/c/../b", "./a/b", "a\\b"]
        keys += ["a_b", "a%2Fb", ".", "..", absolute, absolute[1:]]
        await expect_distinct(await bench.keep(self.new_store()), keys)

    @case
    async def test_long_keys_stay_distinct(self, bench: Bench) -> None:
        await expect_distinct(await bench.keep(self.new_store()), LONG)

    @case
    async def test_changing_a_written_buffer_changes_nothing(self, bench: Bench) -> None:
        store = await bench.keep(self.new_store())
        buffer = bytearray(b"original")
        await store.write("buffer", buffer)
        await store.write("view", memoryview(buffer)[1:-1])
        buffer[:] = b"tampered"
        await expect(store, "buffer", b"original", when="After its bytearray was changed")
        await expect(store, "view", b"rigina", when="After its memoryview's buffer was changed")

    @case
    async def test_changing_a_read_result_changes_nothing(self, bench: Bench) -> None:
        store = await self._holding(bench, "result", b"original")
        with contextlib.suppress(TypeError):  # it cannot be changed, as bytes cannot
            memoryview(await store.read("result") or b"")[:] = b"tampered"
        await expect(store, "result", b"original", when="After the result of a read was changed")

    @case
    async def test_writes_after_a_restart_are_as_declared(self, bench: Bench) -> None:
        store = await self._holding(bench, "overwritten", b"the older value")
        await store.write("written", b"value")
        await store.write("overwritten", b"newer")
        store = await self._restarted(bench, store, {"written": b"value", "overwritten": b"newer"})
        await store.write("overwritten", b"newest")
        await expect(store, "overwritten", b"newest", when="Written after a restart")
        await self._restarted(bench, store, {"overwritten": b"newest"})

    @case
    async def test_deletes_after_a_restart_are_as_declared(self, bench: Bench) -> None:
        store = await bench.keep(self.new_store())
        values = await write_each(store, ["deleted", "inherited", "spared"])
        await store.delete("deleted")
        store = await self._restarted(bench, store, {**values, "deleted": None})
        await store.delete("inherited")
        await expect(store, "inherited", None, when="Deleted after a restart")
        await self._restarted(bench, store, {**values, "deleted": None, "inherited": None})

    @case
    async def test_it_works_again_after_closing(self, bench: Bench) -> None:
        store = await self._holding(bench, "before", b"value")
        await store.close()
        await store.close()
        await store.write("after", b"value")
        await expect(store, "after", b"value", when="Written after close()")

    @case
    async def test_concurrent_writers_leave_one_whole_value(self, bench: Bench) -> None:
        store = await bench.keep(self.new_store())
        for round_ in range(_ROUNDS):
            values = _rivals(round_)
            await together(*(store.write("contested", value) for value in values))
            await expect(store, "contested", *values, when="After concurrent writes")

    @case
    async def test_concurrent_writers_of_other_keys_lose_nothing(self, bench: Bench) -> None:
        store = await bench.keep(self.new_store())
        values = {f"key-{number}": value for number, value in enumerate(_rivals(0))}
        await together(*(store.write(key, value) for key, value in values.items()))
        await expect_each(store, values, when="After concurrent writes to other keys")

    @case
    async def test_a_reader_never_sees_part_of_a_value(self, bench: Bench) -> None:
        store = await bench.keep(self.new_store())

        async def watch(change: asyncio.Future[None], *allowed: bytes | None) -> None:
            for reads in itertools.count():
                await expect(store, "watched", *allowed, when="While it is being changed")
                if change.done():
                    return
                await asyncio.sleep(0 if reads < _EAGER_READS else 0.001)

        for old, new in itertools.pairwise([None, *_rivals(0), None]):
            change = asyncio.ensure_future(
                store.delete("watched") if new is None else store.write("watched", new)
            )
            await together(change, watch(change, old, new), watch(change, old, new))

    async def _holding(self, bench: Bench, key: str, value: bytes) -> BlobStore:
        store = await bench.keep(self.new_store())
        await store.write(key, value)
        await expect(store, key, value, when="After its write")
        return store

    async def _restarted(
        self, bench: Bench, store: BlobStore, if_durable: Mapping[str, bytes | None]
    ) -> BlobStore:
        arm: object = await awaited(self.restart(store))
        assert isinstance(arm, Durable | KeepsNothing), (
            f"restart() returned {arm!r}. Return Durable(new_store) or KeepsNothing(new_store)."
        )
        assert arm.store is not store, (
            "restart() returned the store that it was given, which proves nothing. Make another."
        )
        restarted = await bench.keep(arm.store)
        for key, value in if_durable.items():
            kept = value if isinstance(arm, Durable) else None
            await expect(restarted, key, kept, when=f"After a restart as {type(arm).__name__}")
        return restarted


def _rivals(round_: int) -> list[bytes]:
    """Values that differ in every byte, and in length, so that no mixture is one of them."""
    return [
        bytes([65 + round_ * _RACERS + number]) * (_LARGE_BYTES // (1 + number * 3 % _RACERS))
        for number in range(_RACERS)
    ]
