"""Hints from the database and dispatches on a queue, which get lost, doubled and late."""

from collections.abc import Sequence

from outlast.testing._simulation.faults import Kind
from outlast.testing._simulation.node import Node
from outlast.transports.contract import Dispatch, Queue, QueueKind, Transport

_KINDS = (Kind.LOSE, Kind.DOUBLE, Kind.LATE)


def send_hint(node: Node, delay_s: float) -> None:
    """Tell a process that the database has changed. Hints that are on their way count as one."""
    if node.on_hint is None or node.hint_is_coming or node.is_cut_off:
        return

    def arrive() -> None:
        node.hint_is_coming = False
        if node.on_hint is not None:
            node.context.copy().run(node.on_hint)

    fault = None
    if node.is_worker:
        fault = node.meet("hint", node.cluster.next_place(None, "hint"), _KINDS, "a notification")
    if fault is None or fault.kind is not Kind.LOSE:
        node.hint_is_coming = True
        node.for_a_while(delay_s + (fault.seconds if fault else 0), arrive)
    if fault is not None and fault.kind is Kind.DOUBLE:
        node.for_a_while(2 * delay_s, arrive)


class NodeTransport(Transport):
    def __init__(self, node: Node, shared: Transport) -> None:
        self._node = node
        self._shared = shared

    def connect(self, namespace: str, kind: QueueKind, consumer: str) -> Queue | None:
        queue = self._shared.connect(namespace, kind, consumer)
        return None if queue is None else _NodeQueue(self._node, queue)


class _NodeQueue(Queue):
    def __init__(self, node: Node, real: Queue) -> None:
        self._node = node
        self._real = real

    async def enqueue(self, dispatches: Sequence[Dispatch]) -> None:
        node, real = self._node, self._real
        place = node.cluster.next_place(None, "dispatch")
        fault = node.meet("message", place, _KINDS, "a message on the queue")
        if fault is None or fault.kind is Kind.DOUBLE:
            await real.enqueue([*dispatches] * (2 if fault else 1))
        elif fault.kind is Kind.LATE:
            create_task = node.cluster.loop.create_task
            node.for_a_while(fault.seconds, lambda: create_task(real.enqueue(dispatches)))

    async def take(self, lanes: Sequence[str], limit: int) -> Sequence[Dispatch]:
        return await self._real.take(lanes, limit)

    async def wait(self) -> None:
        await self._real.wait()

    async def close(self) -> None:
        await self._real.close()
