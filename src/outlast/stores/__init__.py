"""Where runs live. `outlast.stores.contract` has what a new backend needs."""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports
from outlast.stores.contract import StateStore
from outlast.stores.copying import copy_store
from outlast.stores.sqlite import SqliteStore

if TYPE_CHECKING:
    from outlast.stores.postgres import PostgresStore

__all__ = ["PostgresStore", "SqliteStore", "StateStore", "copy_store"]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, {"PostgresStore": ".postgres"})
