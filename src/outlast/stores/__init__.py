"""Where runs live. `outlast.stores.contract` has what a new backend needs."""

from outlast.stores.contract import StateStore
from outlast.stores.sqlite import SqliteStore

__all__ = ["SqliteStore", "StateStore"]
