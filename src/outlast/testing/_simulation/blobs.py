"""A process's way to the blob store of its round, which is slow or away now and then."""

import asyncio

from outlast._model.errors import StoreUnavailableError
from outlast.blobs.contract import BlobStore
from outlast.testing._simulation.faults import Kind
from outlast.testing._simulation.node import Node

_KINDS = (Kind.SLOW, Kind.FAIL)


class NodeBlobs(BlobStore):
    def __init__(self, node: Node, shared: BlobStore) -> None:
        self._node = node
        self._shared = shared

    async def read(self, key: str) -> bytes | None:
        await self._reach("a read of a blob")
        return await self._shared.read(key)

    async def write(self, key: str, data: bytes | bytearray | memoryview) -> None:
        await self._reach("a write of a blob")
        await self._shared.write(key, data)

    async def delete(self, key: str) -> None:
        await self._reach("a deletion of a blob")
        await self._shared.delete(key)

    async def _reach(self, call: str) -> None:
        node = self._node
        if not node.is_worker:
            return
        fault = node.meet("blob", node.cluster.next_place(None, "call"), _KINDS, call)
        if fault is not None:
            await asyncio.sleep(fault.delay_s)
        if not node.is_alive or (fault is not None and fault.kind is Kind.FAIL):
            raise StoreUnavailableError("The simulated blob store cannot be reached.")
