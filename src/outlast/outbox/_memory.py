"""The outbox's store in memory: the SQL of the file, with no file and no thread."""

import weakref
from typing import TypeVar

from outlast.outbox import _tables
from outlast.outbox._sql_store import SqlOutboxStore, Work
from outlast.stores.sqlite.connection import Connection, connect

T = TypeVar("T")

_WHERE = "The outbox in memory"


class MemoryOutboxStore(SqlOutboxStore):
    """Items in memory, for tests. They last as long as this object, and no call suspends.

    Outboxes on any threads may share it.
    """

    def __init__(self) -> None:
        self._connection = Connection(connect(":memory:", _WHERE), _WHERE)
        weakref.finalize(self, self._connection.close).atexit = False
        self._connection.run(lambda db: _tables.create(db, _WHERE), "BEGIN")

    async def _read(self, work: Work[T]) -> T:
        return self._connection.run(work)

    async def _write(self, work: Work[T]) -> T:
        return self._connection.run(work, "BEGIN")

    async def close(self) -> None:
        """Do nothing: the items stay."""
