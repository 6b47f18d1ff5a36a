"""The store in a SQLite file, or in memory."""

from outlast.stores.sqlite.store import SqliteStore

__all__ = ["SqliteStore"]
