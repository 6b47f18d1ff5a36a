"""A client's requests, kept on disk and sent until the server has them."""

from outlast.outbox._errors import KeyConflictError, OutboxClosedError
from outlast.outbox._items import Item, KeptAnswer, Outcome, Report, State
from outlast.outbox._memory import MemoryOutboxStore
from outlast.outbox._outbox import Outbox
from outlast.outbox._sqlite import SqliteOutboxStore
from outlast.outbox._sync import SyncOutbox
from outlast.outbox.contract import OutboxStore

__all__ = [
    "Item",
    "KeptAnswer",
    "KeyConflictError",
    "MemoryOutboxStore",
    "Outbox",
    "OutboxClosedError",
    "OutboxStore",
    "Outcome",
    "Report",
    "SqliteOutboxStore",
    "State",
    "SyncOutbox",
]
