"""What an outbox needs of its store. The store keeps items; `rules.py` decides about them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias, TypeVar

from outlast.outbox._items import Item, State

__all__ = ["Census", "Due", "OutboxStore", "Rule"]

T = TypeVar("T")

# From the item as stored to the item as it is to be, and a result. None stands for no item.
Rule: TypeAlias = Callable[[Item | None], tuple[Item | None, T]]


class Due(NamedTuple):
    """Which item a sender is to look at."""

    position: int
    key: str


@dataclass(frozen=True, slots=True)
class Census:
    """What a store holds, in numbers."""

    counts: Mapping[State, int]  # of every state
    last_position: int  # no item has a higher one
    next_due_at: float | None  # the earliest among the items that are free to go


class OutboxStore(ABC):
    """Keeps an outbox's items, and changes each atomically. Subclass it for a store of your own.

    Calls may overlap, and fail with `StoreError`. Any call connects if it has to.

    A *line* is the unsent items with one `order_key`, by position. An item is *free to go* if it is
    waiting or sending, and is in no line or first in its line. It is *due* if it is free to go and
    `rules.is_due` says so. No call may cost more for the items that it does not return.
    """

    @abstractmethod
    async def update(self, key: str, rule: Rule[T], content: bytes = b"") -> tuple[Item | None, T]:
        """Read the item, apply `rule` and write, as one atomic and durable step.

        Returns the item as stored, and the rule's result. A new item gets `content`, and a position
        above all that were ever given. A rule may be called again. If it raises, nothing changes.
        """

    @abstractmethod
    async def get(self, key: str) -> Item | None:
        """The item with this key, if there is one."""

    @abstractmethod
    async def content(self, key: str) -> bytes | None:
        """What the item was created with."""

    @abstractmethod
    async def items(self, states: Collection[State], after: int, limit: int) -> Sequence[Item]:
        """The first items in those states with a position above `after`, by position."""

    @abstractmethod
    async def due(self, now: float, after: int, limit: int) -> Sequence[Due]:
        """The first due items with a position above `after`, by position. `now` may be infinite."""

    @abstractmethod
    async def first_in_line(self, order_key: str) -> Due | None:
        """The first of a line, whatever its state, and due or not."""

    @abstractmethod
    async def census(self) -> Census:
        """The counts, the last position and the next due time, all of one moment."""

    @abstractmethod
    async def prune(self, now: float, limit: int) -> int:
        """Remove up to `limit` sent items whose `due_at` has come, and say how many."""

    @abstractmethod
    async def close(self) -> None:
        """Let go of connections and threads. A later call connects again."""
