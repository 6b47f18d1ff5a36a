"""A transport that passes every call on to another, takes notes, and can be told to misbehave."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import TypeVar

from outlast.transports.contract import Dispatch, Queue, QueueKind, Transport

T = TypeVar("T")


class SpiedTransport(Transport):
    def __init__(self, real: Transport) -> None:
        self.real = real
        self.enqueues: list[Sequence[Dispatch]] = []
        self.deliveries: list[tuple[str, Dispatch]] = []  # each with its consumer
        self.errors: list[Exception] = []  # of the real one, which an engine would ride out
        self.refuses_enqueues = False
        self.copies = 1  # of each dispatch
        self.holds_acks_of: set[str] = set()
        self.acks_may_pass = asyncio.Event()
        self.kinds_with_queues: set[QueueKind] = set()

    def connect(self, namespace: str, kind: QueueKind, consumer: str) -> Queue | None:
        queue = self.real.connect(namespace, kind, consumer)
        if queue is None:
            return None
        self.kinds_with_queues.add(kind)
        return _SpiedQueue(self, queue, consumer)


class _SpiedQueue(Queue):
    def __init__(self, spy: SpiedTransport, real: Queue, consumer: str) -> None:
        self._spy = spy
        self._real = real
        self._consumer = consumer

    async def enqueue(self, dispatches: Sequence[Dispatch]) -> None:
        if self._spy.refuses_enqueues:
            raise ConnectionError("The conformance kit refused this enqueue.")
        # No copies of what a worker hands back, or they would multiply.
        is_new = set(dispatches).isdisjoint(delivered for _, delivered in self._spy.deliveries)
        self._spy.enqueues.append(dispatches)
        for _ in range(self._spy.copies if is_new else 1):
            await self._noting_errors(self._real.enqueue(dispatches))

    async def take(self, lanes: Sequence[str], limit: int) -> Sequence[Dispatch]:
        taken = await self._noting_errors(self._real.take(lanes, limit))
        self._spy.deliveries += [(self._consumer, dispatch) for dispatch in taken]
        return taken

    async def ack(self, dispatches: Sequence[Dispatch]) -> None:
        if self._consumer in self._spy.holds_acks_of:
            await self._spy.acks_may_pass.wait()
        await self._noting_errors(self._real.ack(dispatches))

    async def wait(self) -> None:
        await self._noting_errors(self._real.wait())

    async def close(self) -> None:
        await self._noting_errors(self._real.close())

    async def _noting_errors(self, call: Awaitable[T]) -> T:
        try:
            return await call
        except Exception as error:
            self._spy.errors.append(error)
            raise
