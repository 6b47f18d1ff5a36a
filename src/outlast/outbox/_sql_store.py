"""The store contract in terms of the tables, for a file and for memory alike."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection, Sequence
from sqlite3 import Connection
from typing import TypeAlias, TypeVar

from outlast.outbox import _tables
from outlast.outbox._items import Item, State
from outlast.outbox.contract import Census, Due, OutboxStore, Rule

T = TypeVar("T")

Work: TypeAlias = Callable[[Connection], T]


class SqlOutboxStore(OutboxStore):
    @abstractmethod
    async def _read(self, work: Work[T]) -> T:
        """On one snapshot, and without the write lock."""

    @abstractmethod
    async def _write(self, work: Work[T]) -> T: ...

    async def update(self, key: str, rule: Rule[T], content: bytes = b"") -> tuple[Item | None, T]:
        outcome = await self._write(lambda db: _tables.update(db, key, rule, content))
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def get(self, key: str) -> Item | None:
        return await self._read(lambda db: _tables.get(db, key))

    async def content(self, key: str) -> bytes | None:
        return await self._read(lambda db: _tables.content(db, key))

    async def items(self, states: Collection[State], after: int, limit: int) -> Sequence[Item]:
        return await self._read(lambda db: _tables.items(db, states, after, limit))

    async def due(self, now: float, after: int, limit: int) -> Sequence[Due]:
        if now == math.inf:
            return await self._read(lambda db: _tables.free_to_go(db, after, limit))

        def without_waking(db: Connection) -> list[Due] | None:
            return None if _tables.any_rested(db, now) else _tables.due(db, now, after, limit)

        def after_waking(db: Connection) -> list[Due]:
            _tables.wake(db, now)
            return _tables.due(db, now, after, limit)

        found = await self._read(without_waking)
        return await self._write(after_waking) if found is None else found

    async def first_in_line(self, order_key: str) -> Due | None:
        return await self._read(lambda db: _tables.first_in_line(db, order_key))

    async def census(self) -> Census:
        return await self._read(_tables.census)

    async def prune(self, now: float, limit: int) -> int:
        if not await self._read(lambda db: _tables.any_expired(db, now)):
            return 0
        return await self._write(lambda db: _tables.prune(db, now, limit))
