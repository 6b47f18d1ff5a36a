"""The blob store contract: whole values of bytes, under keys."""

from abc import ABC, abstractmethod


class BlobStore(ABC):
    """Where large payloads live. Its methods fail with `StoreError`."""

    @abstractmethod
    async def read(self, key: str) -> bytes | None:
        """The whole value, or None if the key has none."""

    @abstractmethod
    async def write(self, key: str, data: bytes | bytearray | memoryview) -> None:
        """Give the key this value in place of any other. It is durable on return."""

    @abstractmethod
    async def delete(self, key: str) -> None:
        """Remove the key's value, if it has one. It is durable on return."""
