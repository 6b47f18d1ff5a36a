"""Blobs that last as long as the object."""

from outlast.blobs.contract import BlobStore, key_bytes, snapshot


class MemoryBlobStore(BlobStore):
    """For tests. Closing it forgets nothing."""

    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}

    async def read(self, key: str) -> bytes | None:
        return self._values.get(key_bytes(key))

    async def write(self, key: str, data: bytes | bytearray | memoryview) -> None:
        self._values[key_bytes(key)] = snapshot(data)

    async def delete(self, key: str) -> None:
        self._values.pop(key_bytes(key), None)
