"""What the blob kits share: how a case is run, and how it compares values."""

import asyncio
import contextlib
import inspect
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import TypeVar

from outlast.blobs.contract import BlobStore
from outlast.testing.conformance._own_loop import on_own_loop
from outlast.testing.conformance._skipping import skipping_if_unavailable

T = TypeVar("T")

_SHOWN_BYTES = 24

PUNCTUATED = [
    *(f"a{mark}b" for mark in "-_.:;,+=~*?!|#&$@%^ '\"<>()[]\t\n"),
    *("ab", "a%20b", "a%2520b", "ab.", "ab ", " ab"),
]
CASED = ["key", "Key", "KEY", "\xe9t\xe9", "\xc9t\xe9"]
# Among them, one letter composed and decomposed, and pairs that full case folding would join.
NON_ASCII = [
    *("cafe", "caf\xe9", "caf\xe8", "cafe\u0301", "caf", "caf?", "strasse", "stra\xdfe"),
    *("\u65e5\u672c", "\u4e2d\u56fd", "\U0001f600", "\U0001f601"),
]
# None has over 1,024 bytes, which is what object stores allow.
LONG = [stem + end for stem in ("k" * 254, "k" * 1000, "\u65e5" * 300) for end in ("", "a", "b")]


class Cases:
    patience_s: float = 60
    """How long a case may take before it fails."""


class Bench:
    """Cleans up after one case."""

    def __init__(self, stack: contextlib.AsyncExitStack) -> None:
        self._stack = stack

    async def keep(self, made: BlobStore | Awaitable[BlobStore]) -> BlobStore:
        store = await awaited(made)
        assert isinstance(store, BlobStore), f"Expected a BlobStore, and got {store!r}."
        self._stack.push_async_callback(store.close)
        return store

    def scratch_directory(self) -> Path:
        return Path(self._stack.enter_context(tempfile.TemporaryDirectory())).resolve()


Kit = TypeVar("Kit", bound=Cases)


def case(play: Callable[[Kit, Bench], Awaitable[None]]) -> Callable[[Kit], None]:
    """Make a plain test method of an async one that takes a bench."""

    async def run(self: Kit) -> None:
        with skipping_if_unavailable(type(self)):
            async with contextlib.AsyncExitStack() as stack:
                try:
                    async with asyncio.timeout(self.patience_s) as patience:
                        await play(self, Bench(stack))
                except TimeoutError as error:
                    if not patience.expired():
                        raise
                    raise AssertionError(
                        f"The case did not end within patience_s ({self.patience_s:g} s)."
                    ) from error

    # Not functools.wraps, through which pytest would take the bench for a fixture.
    run.__name__, run.__qualname__, run.__doc__ = play.__name__, play.__qualname__, play.__doc__
    return on_own_loop(run)


async def awaited(made: T | Awaitable[T]) -> T:
    return await made if inspect.isawaitable(made) else made


async def together(*calls: Awaitable[object]) -> None:
    """All of them end before the first failure is raised."""
    for result in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result


async def expect(store: BlobStore, key: str, *allowed: bytes | None, when: str) -> None:
    found = await store.read(key)
    assert found in allowed, (
        f"{when}, the key {_shown_key(key)} reads {_shown(found)}. "
        f"Expected {' or '.join(map(_shown, allowed))}."
    )


async def write_each(store: BlobStore, keys: Iterable[str]) -> dict[str, bytes]:
    """Give each key a value of its own."""
    values = {key: b"value %d" % number for number, key in enumerate(keys)}
    for key, value in values.items():
        await store.write(key, value)
    return values


async def expect_each(store: BlobStore, values: dict[str, bytes], *, when: str) -> None:
    for key, value in values.items():
        found = await store.read(key)
        owners = [other for other in values if other != key and values[other] == found]
        assert not owners, f"The keys {_shown_key(key)} and {_shown_key(owners[0])} share a value."
        assert found == value, (
            f"{when}, the key {_shown_key(key)} reads {_shown(found)}. Expected {_shown(value)}."
        )


async def expect_distinct(store: BlobStore, keys: Iterable[str]) -> None:
    values = await write_each(store, keys)
    await expect_each(store, values, when="After writes to similar keys")
    for key in list(values)[::2]:
        await store.delete(key)
        del values[key]
    await expect_each(store, values, when="After deletes of similar keys")


def _shown(value: object) -> str:
    if isinstance(value, bytes | bytearray) and len(value) > _SHOWN_BYTES:
        return f"{len(value):,} bytes ({bytes(value[:8])!r}...{bytes(value[-8:])!r})"
    return f"{value!r:.200}"


def _shown_key(key: str) -> str:
    return ascii(key) if len(key) <= 60 else f"{key[:12]!a}...{key[-12:]!a} ({len(key)} long)"
