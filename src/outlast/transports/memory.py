"""Queues in memory, for the engines of one process."""

import asyncio
import contextlib
import heapq
import itertools
import threading
from collections.abc import Sequence

from outlast.transports.contract import Dispatch, Queue, QueueKind, Transport

_MAX_PER_LANE = 100_000  # of a lane that nobody takes from; the poll finds the rest


class MemoryTransport(Transport):
    """Give the same one to each engine. They may be on different threads."""

    def __init__(self) -> None:
        self._shared: dict[tuple[str, QueueKind], _Shared] = {}

    def connect(self, namespace: str, kind: QueueKind, consumer: str) -> Queue:
        return _MemoryQueue(self._shared.setdefault((namespace, kind), _Shared()))


class _Shared:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.lanes: dict[str, list[tuple[int, int, Dispatch]]] = {}  # heaps, none of them empty
        self.arrivals = itertools.count()
        self.ends: dict[_MemoryQueue, None] = {}  # ordered, so that tests repeat


class _MemoryQueue(Queue):
    def __init__(self, shared: _Shared) -> None:
        self._shared = shared
        self._loop = asyncio.get_running_loop()
        self._arrived = asyncio.Event()
        with shared.lock:
            shared.ends[self] = None

    async def enqueue(self, dispatches: Sequence[Dispatch]) -> None:
        shared = self._shared
        with shared.lock:
            for dispatch in dispatches:
                lane = shared.lanes.setdefault(dispatch.lane, [])
                if len(lane) < _MAX_PER_LANE:
                    heapq.heappush(lane, (-dispatch.priority, next(shared.arrivals), dispatch))
            for end in shared.ends:
                with contextlib.suppress(RuntimeError):  # its loop has closed
                    end._loop.call_soon_threadsafe(end._arrived.set)

    async def take(self, lanes: Sequence[str], limit: int) -> list[Dispatch]:
        heaps, taken = self._shared.lanes, list[Dispatch]()
        with self._shared.lock:
            while len(taken) < limit and (filled := [lane for lane in lanes if lane in heaps]):
                lane = min(filled, key=lambda each: heaps[each][0])
                taken.append(heapq.heappop(heaps[lane])[2])
                if not heaps[lane]:
                    del heaps[lane]
        return taken

    async def wait(self) -> None:
        await self._arrived.wait()
        self._arrived.clear()

    async def close(self) -> None:
        with self._shared.lock:
            self._shared.ends.pop(self, None)
