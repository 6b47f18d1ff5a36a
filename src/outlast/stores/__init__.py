"""Where runs live. `outlast.stores.contract` has what a new backend needs."""

from typing import TYPE_CHECKING

from outlast.stores.contract import StateStore
from outlast.stores.copying import copy_store
from outlast.stores.sqlite import SqliteStore

if TYPE_CHECKING:
    from outlast.stores.postgres import PostgresStore

__all__ = ["PostgresStore", "SqliteStore", "StateStore", "copy_store"]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name != "PostgresStore":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from outlast.stores.postgres import PostgresStore

        return PostgresStore
