"""Both sides' real stores in memory, made to yield at every call, and the server's to fail."""

import asyncio
import copy
import random
import sqlite3
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, TypeVar, get_args

from outlast._model.errors import CommitUnknownError, StoreUnavailableError
from outlast.idempotency.contract import IdempotencyStore, RecordId, Rule, Seen, Transaction
from outlast.outbox import MemoryOutboxStore
from outlast.outbox._sql_store import Work

T = TypeVar("T")

Mishap: TypeAlias = Literal[
    "stall", "statement_fails", "commit_fails", "commit_slow", "commit_unknown", "server_dies"
]
MISHAPS: tuple[Mishap, ...] = get_args(Mishap)

STALL_S = 45.0  # longer than a lease, and than a sender waits
_SLOW_COMMIT_S = 12.0  # longer than a lease
_MOST_YIELDS = 3


@dataclass
class Visit:
    """One copy of a request, at the server."""

    mishap: Mishap | None
    on_strike: Callable[[Mishap], None]
    has_claimed: bool = False
    is_dead: bool = False

    def meets(self, mishap: Mishap) -> bool:
        if self.mishap != mishap:
            return False
        self.mishap = None
        self.on_strike(mishap)
        return True


VISIT: ContextVar[Visit | None] = ContextVar("outlast.simulated_visit", default=None)


def _meets(mishap: Mishap) -> bool:
    return (visit := VISIT.get()) is not None and visit.meets(mishap)


class Pace:
    """Lets other tasks in on both sides of a call, once it has a seed. No time passes."""

    def __init__(self) -> None:
        self.random: random.Random | None = None

    async def around(self, call: Callable[..., Awaitable[T]], *args: Any) -> T:
        await self._give_way()
        result = await call(*args)
        await self._give_way()
        return result

    async def _give_way(self) -> None:
        for _ in range(self.random.randint(1, _MOST_YIELDS) if self.random else 0):
            await asyncio.sleep(0)


class DeviceStore(MemoryOutboxStore):
    """It yields at each transaction, so also inside a call that makes two."""

    def __init__(self, pace: Pace) -> None:
        super().__init__()
        self._pace = pace

    def another_handle(self) -> Self:
        return copy.copy(self)

    async def _read(self, work: Work[T]) -> T:
        return await self._pace.around(super()._read, work)

    async def _write(self, work: Work[T]) -> T:
        return await self._pace.around(super()._write, work)


class ServerStore(IdempotencyStore):
    def __init__(self, real: IdempotencyStore, pace: Pace) -> None:
        self._real = real
        self._pace = pace

    async def call(self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        if (visit := VISIT.get()) is not None and visit.is_dead:
            raise StoreUnavailableError("The simulated server has died.")
        return await self._pace.around(method, *args)

    def local_time(self) -> float:
        return self._real.local_time()

    async def read(self, id: RecordId) -> Seen:
        return await self.call(self._real.read, id)

    async def update(self, id: RecordId, rule: Rule) -> Seen:
        visit = VISIT.get()
        if visit is not None and visit.has_claimed:  # the end, for a handler with no transaction
            return await self.commit(lambda: self._real.update(id, rule))
        seen = await self.call(self._real.update, id, rule)
        if visit is not None:
            visit.has_claimed = True
        if _meets("stall"):  # with its claim made, and not yet renewed
            await asyncio.sleep(STALL_S)
        return seen

    async def commit(self, commit: Callable[[], Awaitable[T]]) -> T:
        if (visit := VISIT.get()) is not None and visit.meets("server_dies"):
            visit.is_dead = True  # so that its claim is not released
        if _meets("commit_fails"):
            raise StoreUnavailableError("The simulated database refused the commit.")
        if _meets("commit_slow"):
            await asyncio.sleep(_SLOW_COMMIT_S)
        result = await self.call(commit)
        if _meets("commit_unknown"):
            raise CommitUnknownError("The simulated database did not confirm the commit.")
        return result

    async def renew(self, token: str, lease_s: float) -> None:
        await self.call(self._real.renew, token, lease_s)

    async def begin(self) -> Transaction:
        await self.call(asyncio.sleep, 0)  # not afterwards: a cancel there would leave it open
        return _Transaction(self, await self._real.begin())

    async def purge(self, limit: int = 1_000) -> int:
        return await self.call(self._real.purge, limit)

    def close(self) -> None:
        self._real.close()


class _Transaction(Transaction):
    def __init__(self, store: ServerStore, real: Transaction) -> None:
        self._store = store
        self._real = real
        self.connection = real.connection

    async def run(self, work: Callable[[Any], T]) -> T:
        result: T = await self._store.call(self._real.run, work)
        if _meets("statement_fails"):
            raise sqlite3.OperationalError("The simulated database failed in mid-transaction.")
        return result

    async def commit(
        self, change: tuple[RecordId, Rule] | None = None, deleted: Sequence[str] = ()
    ) -> None:
        try:
            await self._store.commit(lambda: self._real.commit(change, deleted))
        finally:
            await self._real.rollback()

    async def rollback(self) -> None:
        await self._real.rollback()
