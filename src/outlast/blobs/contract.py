"""The blob store contract: whole values of bytes, under keys."""

from abc import ABC, abstractmethod
from typing import Self

from outlast._model.errors import InvalidInputError, InvalidOptionError

MAX_KEY_CHARS = 4096
MAX_VALUE_BYTES = 256 * 1024 * 1024


class BlobStore(ABC):
    """Where large payloads live. It needs no opening, and its methods fail with `StoreError`."""

    @abstractmethod
    async def read(self, key: str) -> bytes | None:
        """The whole value, or None if the key has none."""

    @abstractmethod
    async def write(self, key: str, data: bytes | bytearray | memoryview) -> None:
        """Give the key this value in place of any other. It is durable on return."""

    @abstractmethod
    async def delete(self, key: str) -> None:
        """Remove the key's value, if it has one. It is durable on return."""

    async def close(self) -> None:  # noqa: B027
        """Let go of connections. A later call connects again."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()


def key_bytes(key: str) -> bytes:
    """A key as UTF-8, lone surrogates included. Refuses what the bundled stores take for no key."""
    if not isinstance(key, str):
        raise InvalidOptionError(f"Invalid blob key: it must be a str, not {type(key).__name__}.")
    if len(key) > MAX_KEY_CHARS:
        raise InvalidOptionError(
            f"Invalid blob key {key[:40]!r}...: it has {len(key):,} characters. "
            f"Shorten it to at most {MAX_KEY_CHARS:,}."
        )
    return key.encode(errors="surrogatepass")


def snapshot(data: bytes | bytearray | memoryview) -> bytes:
    """A value as it is now. Refuses what the bundled stores take for no value."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InvalidInputError(
            f"A blob must be bytes, a bytearray or a memoryview, not {type(data).__name__}. "
            "Encode it first."
        )
    try:
        view = memoryview(data)
    except ValueError:
        raise InvalidInputError("The blob's memoryview is released. Write it before.") from None
    with view:
        if view.nbytes > MAX_VALUE_BYTES:
            raise InvalidInputError(
                f"The blob has {view.nbytes:,} bytes, and the limit is {MAX_VALUE_BYTES:,}. "
                "Split it over several keys."
            )
        return data if type(data) is bytes else view.tobytes()
