"""The transport contract: tasks go out to handlers, and replies come back to any engine.

The journal stays the truth. An engine offers a task again for as long as it has no outcome, so a
transport may lose tasks and repeat replies.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

Handler: TypeAlias = Callable[..., Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteTask:
    namespace: str
    run_id: str
    number: int  # of the command in its run
    nonce: str  # of its run's generation
    key: str  # what its idempotency key derives from, which a `retry` of the run may keep
    attempt: int
    name: str
    input: str  # encoded

    @property
    def identity(self) -> str:
        """The same for all attempts of this task, and for no other task."""
        return f"{self.nonce}:{self.number}"


@dataclass(frozen=True, slots=True)
class RemoteReply:
    """A handler's encoded result, or the record of its error."""

    task: RemoteTask
    value: str | None = None
    failure: dict[str, Any] | None = None


Receiver: TypeAlias = Callable[[RemoteReply], Awaitable[None]]


class Transport(ABC):
    @abstractmethod
    async def dispatch(self, task: RemoteTask) -> None:
        """Offer a task to the handler of its name. Offers of one attempt count once."""

    async def withdraw(self, task: RemoteTask) -> None:  # noqa: B027
        """Forget a task that no handler has begun."""

    @abstractmethod
    def handle(self, name: str, handler: Handler) -> None:
        """Serve the remote steps of that name with a sync or async function of the input."""

    @abstractmethod
    def subscribe(self, namespace: str, receiver: Receiver) -> Callable[[], None]:
        """Give each reply to one of its namespace's receivers, and to another if that one raises.

        Returns a function that ends the subscription.
        """
