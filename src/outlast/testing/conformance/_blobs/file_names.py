"""`BlobFilenameConformance`: what a store that keeps a file for each key must do with names.

It judges the names that it finds, so a run on Linux speaks for macOS and Windows too.
"""

import re
import unicodedata
from collections.abc import Awaitable
from pathlib import Path

from outlast.blobs.contract import BlobStore
from outlast.testing.conformance._blobs.bench import (
    CASED,
    LONG,
    NON_ASCII,
    PUNCTUATED,
    Bench,
    Cases,
    case,
    expect,
    expect_distinct,
    expect_each,
    write_each,
)

_DEVICES = ["con", "prn", "aux", "nul", "com1", "com9", "lpt1", "lpt9"]
_NOT_ON_WINDOWS = re.compile(
    r'(?i)^(con|prn|aux|nul|(com|lpt)[1-9\xb9\xb2\xb3]) *(\.|\Z)|[<>:"\\|?*\x00-\x1f]|[. ]\Z'
)
_FOREIGN = ["notes.txt", ".DS_Store", "Thumbs.db", "read me", "a_b", "100%", "draft.tmp"]


class BlobFilenameConformance(Cases):
    """Subclass it with `new_store_in`, plain or async. The kit closes the stores."""

    def new_store_in(self, directory: Path) -> BlobStore | Awaitable[BlobStore]:
        """A store over this directory, which exists. A case may ask for it again."""
        raise NotImplementedError(
            f"{type(self).__name__} must define new_store_in(self, directory)."
        )

    @case
    async def test_punctuation_stays_distinct(self, bench: Bench) -> None:
        store, _ = await self._store_and_directory(bench)
        await expect_distinct(store, PUNCTUATED)

    @case
    async def test_non_ascii_letters_stay_distinct(self, bench: Bench) -> None:
        store, _ = await self._store_and_directory(bench)
        await expect_distinct(store, NON_ASCII)

    @case
    async def test_case_stays_distinct(self, bench: Bench) -> None:
        store, _ = await self._store_and_directory(bench)
        await expect_distinct(store, CASED)

    @case
    async def test_names_stay_distinct_where_the_file_system_folds_them(self, bench: Bench) -> None:
        store, directory = await self._store_and_directory(bench)
        values = await write_each(store, CASED + NON_ASCII)
        await expect_each(store, values, when="After writes to similar keys")
        seen: dict[str, str] = {}
        for name in _names_under(directory):
            other = seen.setdefault(unicodedata.normalize("NFD", name).casefold(), name)
            assert other == name, f"The files {other!a} and {name!a} would be one on macOS."

    @case
    async def test_a_foreign_file_is_not_taken_for_a_key(self, bench: Bench) -> None:
        directory = _directory_in(bench.scratch_directory())
        for name in _FOREIGN:
            (directory / name).write_bytes(b"foreign")
        store = await bench.keep(self.new_store_in(directory))
        for key in [*_FOREIGN, "notes", "draft", "a b"]:
            await expect(store, key, None, when="Beside files that the store did not write")
            await store.write(key, b"value")
            await store.delete(key)
        for name in _FOREIGN:
            path = directory / name
            assert path.is_file(), f"The foreign file {name!r} was removed."
            assert path.read_bytes() == b"foreign", f"The foreign file {name!r} was changed."

    @case
    async def test_plain_keys_keep_their_names(self, bench: Bench) -> None:
        """A subdirectory or an extension may be added."""
        store, directory = await self._store_and_directory(bench)
        keys = await write_each(store, ["a", "order-42", "0123456789abcdef" * 4, "console"])
        names = _names_under(directory)
        stems = {name.rpartition("/")[2].partition(".")[0] for name in names}
        for key in keys:
            assert key in stems, f"No file is named for the key {key!r}. There are {names}."

    @case
    async def test_a_key_like_a_temporary_file_is_safe(self, bench: Bench) -> None:
        store, directory = await self._store_and_directory(bench)
        await store.write("k", b"first")
        own = [part for name in _names_under(directory) for part in (name, Path(name).name)]
        keys = ["k.tmp", ".k.tmp", "k.part", "k.new", "k~", "k-tmp", "tmp-k", "tmp", ".tmp", *own]
        values = await write_each(store, [key for key in dict.fromkeys(keys) if key != "k"])
        await store.write("k", b"second")
        # A new store may clear away what it takes for the remains of a crash.
        reopened = await bench.keep(self.new_store_in(directory))
        await reopened.write("k", b"third")
        await reopened.delete("k")
        await expect_each(reopened, values, when="After writes to the key 'k'")

    @case
    async def test_nothing_outside_the_directory_is_touched(self, bench: Bench) -> None:
        root = bench.scratch_directory()
        directory = _directory_in(root)
        neighbour = directory.with_name("neighbour")
        neighbour.write_bytes(b"foreign")
        store = await bench.keep(self.new_store_in(directory))
        for key in ["../neighbour", "..\\neighbour", str(neighbour)]:
            await expect(store, key, None, when="Beside a file outside the directory")
            await store.delete(key)
        await write_each(store, ["../out", "../../out", "..\\out", str(root / "out")])
        outside = {path for path in root.rglob("*") if not path.is_relative_to(directory)}
        changed = outside ^ {directory.parent, neighbour}
        assert not changed, f"Created or removed outside the directory: {sorted(changed)}."

    @case
    async def test_keys_too_long_for_a_name_work(self, bench: Bench) -> None:
        store, _ = await self._store_and_directory(bench)
        # The last are short as keys, and long once they are escaped.
        await expect_distinct(store, [*LONG, "K" * 100, "K" * 100 + "!"])

    @case
    async def test_names_that_windows_refuses_are_avoided(self, bench: Bench) -> None:
        store, directory = await self._store_and_directory(bench)
        keys = [*_DEVICES, "CON", "nul.txt", "dot.", "space ", "a:b", "a?b", "a\\b"]
        await expect_each(store, await write_each(store, keys), when="After its write")
        for name in _names_under(directory):
            refused = any(map(_NOT_ON_WINDOWS.search, name.split("/")))
            assert not refused, f"Windows allows no file named {name!r}."

    async def _store_and_directory(self, bench: Bench) -> tuple[BlobStore, Path]:
        directory = _directory_in(bench.scratch_directory())
        return await bench.keep(self.new_store_in(directory)), directory


def _directory_in(root: Path) -> Path:
    """So deep that the keys which climb out of it stay within `root`."""
    directory = root / "outer" / "blobs"
    directory.mkdir(parents=True)
    return directory


def _names_under(directory: Path) -> list[str]:
    return sorted(path.relative_to(directory).as_posix() for path in directory.rglob("*"))
