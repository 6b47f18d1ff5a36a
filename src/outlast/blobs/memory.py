"""Blobs that last as long as the object."""

from outlast.blobs.contract import BlobStore


class MemoryBlobStore(BlobStore):
    def __init__(self) -> None:
        self._values: dict[str, bytes] = {}

    async def read(self, key: str) -> bytes | None:
        return self._values.get(key)

    async def write(self, key: str, data: bytes | bytearray | memoryview) -> None:
        self._values[key] = bytes(data)

    async def delete(self, key: str) -> None:
        self._values.pop(key, None)
