"""What an idempotency store must do: keep records, and lend a transaction that commits with one."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from outlast._model.errors import OutlastError

__all__ = [
    "PURGED_PER_CLAIM",
    "Answer",
    "HandlerError",
    "Headers",
    "IdempotencyStore",
    "Record",
    "RecordId",
    "Request",
    "Rule",
    "Seen",
    "Transaction",
]

T = TypeVar("T")

Headers: TypeAlias = Sequence[tuple[str, str]]

PURGED_PER_CLAIM = 8


class HandlerError(OutlastError, RuntimeError):
    """A handler uses its transaction in a way that cannot share a commit with its answer."""


@dataclass(frozen=True)
class Request:
    """A request for `handle_idempotent`. `path` is decoded, and `query` is as it was sent."""

    method: str
    path: str
    # These may hold credentials, and a repr ends up in logs and error trackers.
    query: str = field(default="", repr=False)
    headers: Headers = field(default=(), repr=False)
    body: bytes = field(default=b"", repr=False)


@dataclass(frozen=True)
class Answer:
    """What a handler returns to `handle_idempotent`, and what a copy of its request is told."""

    status: int
    headers: Headers = field(default=(), repr=False)
    body: bytes = field(default=b"", repr=False)


class RecordId(NamedTuple):
    """A key, and whose it is."""

    owner: str
    key: str


@dataclass(frozen=True)
class Record:
    """What a store keeps for a key.

    A read gives a claim's `renewed_at` as the time of its token's latest `renew`, if any.
    """

    state: Literal["claimed", "completed", "deleted"]
    fingerprint: str
    token: str
    renewed_at: float
    lease_s: float
    expires_at: float
    subject: str | None = None
    answer: Answer | None = None


class Seen(NamedTuple):
    """A record, if there is one, and when the store looked."""

    record: Record | None
    now: float  # by the store's clock, in seconds since 1970


# Given the record and the time, it gives the record to keep: the same object for no change, or
# None for no record. It is pure, and may be called again.
Rule: TypeAlias = Callable[[Record | None, float], Record | None]


class Transaction(ABC):
    """A transaction that a store lends to a handler.

    Whoever is given `connection` cannot end the transaction, nor use it after its end.
    """

    connection: Any

    @abstractmethod
    async def run(self, work: Callable[[Any], T]) -> T:
        """Call `work(connection)` without blocking the event loop."""

    @abstractmethod
    async def commit(
        self, change: tuple[RecordId, Rule] | None = None, deleted: Sequence[str] = ()
    ) -> None:
        """Tombstone the subjects `deleted`, apply `change` as `update` does, and commit all of it.

        If the rule raises, nothing is kept. Either way the transaction is over.
        """

    @abstractmethod
    async def rollback(self) -> None:
        """Keep nothing. It never fails, and does nothing once the transaction is over."""


class IdempotencyStore(ABC):
    """Keeps the records of keys, and lends handlers the transactions that complete them.

    Any event loop may call a store. What goes wrong in the database is a `StoreError`.
    """

    def local_time(self) -> float:
        """The time of arrival for a request without a key, which must not cost a query."""
        return time.time()

    @abstractmethod
    async def read(self, id: RecordId) -> Seen:
        """What is committed. It does not wait for open transactions."""

    @abstractmethod
    async def update(self, id: RecordId, rule: Rule) -> Seen:
        """Apply `rule` atomically, in a commit of its own, and give the record that it left.

        Writing a claim also removes up to `PURGED_PER_CLAIM` expired records.
        """

    @abstractmethod
    async def renew(self, token: str, lease_s: float) -> None:
        """Note that the claim's holder is alive. It does not wait for open transactions."""

    @abstractmethod
    async def begin(self) -> Transaction:
        """Open a transaction, perhaps after others have ended. If cancelled, it leaves none."""

    @abstractmethod
    async def purge(self, limit: int = 1_000) -> int:
        """Remove up to `limit` expired records, and say how many."""

    @abstractmethod
    def close(self) -> None:
        """Let go of connections and threads. A later call connects again."""

    async def transact(self, work: Callable[[Any], T]) -> T:
        """Call `work(connection)` in a transaction of its own, outside any request."""
        transaction = await self.begin()
        try:
            result = await transaction.run(work)
            await transaction.commit()
        finally:
            await asyncio.shield(transaction.rollback())
        return result
