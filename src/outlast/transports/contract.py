"""The transport contract: queues that tell workers which runs and which remote tasks to claim.

The database holds every run and every task, and a worker claims there what it is delivered. So a
queue may lose or repeat a dispatch: the first costs up to a second, and the second nothing.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

__all__ = ["Dispatch", "Queue", "QueueKind", "Transport"]

Handler: TypeAlias = Callable[..., Any]
QueueKind: TypeAlias = Literal["runs", "tasks"]


@dataclass(frozen=True, slots=True)
class Dispatch:
    """Word that a run or a task can be claimed. `lane` and `id` are any printable text."""

    lane: str  # a workflow with its version, or a handler's name
    id: str
    priority: int = 0
    receipt: Any = field(default=None, compare=False)  # the queue's own, from `take` to `ack`


class Queue(ABC):
    """One engine's end of a queue. Use it on that engine's event loop.

    A call that fails may raise any `Exception`. Its message is logged, so keep passwords out.
    """

    @abstractmethod
    async def enqueue(self, dispatches: Sequence[Dispatch]) -> None:
        """Add them all, also one that equals a dispatch which was taken before."""

    @abstractmethod
    async def take(self, lanes: Sequence[str], limit: int) -> Sequence[Dispatch]:
        """Up to `limit` from these lanes, at once and for this consumer alone.

        Higher priorities go first, and within a lane and a priority the oldest.
        """

    async def ack(self, dispatches: Sequence[Dispatch]) -> None:  # noqa: B027
        """The consumer is done with what one `take` gave it."""

    @abstractmethod
    async def wait(self) -> None:
        """Return once anything was enqueued since the last return, or since connecting.

        It may return without cause. It runs beside the other calls, and is cancelled at the end.
        """

    async def close(self) -> None:  # noqa: B027
        """Let go of connections."""


class Transport(ABC):
    """Any number of engines may share one."""

    @abstractmethod
    def connect(self, namespace: str, kind: QueueKind, consumer: str) -> Queue | None:
        """An end of the queue of that namespace and kind, without any I/O.

        With None, workers find that kind of work in the database itself.
        """
