"""All that a store holds, as rows that mean the same to every backend, to move it to another."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

__all__ = ["BYTES_PER_CHUNK", "ROWS_PER_CHUNK", "TABLES", "Contents", "Row", "RunRow"]

Row: TypeAlias = tuple[Any, ...]

ROWS_PER_CHUNK = 1_000
BYTES_PER_CHUNK = 2 << 20  # unless one row alone is larger


class RunRow(NamedTuple):
    key: int  # rising with age; the other tables call it `run`
    namespace: str
    id: str
    workflow: str
    version: str
    status: str
    priority: int
    tags: Sequence[str]
    parent: str | None
    created_at: float
    updated_at: float
    owner: str | None
    epoch: int
    ready: bool
    wake_at: float | None
    mail_count: int
    mail_consumed: int
    crashes: int
    ties: str | None
    detail: str | None
    result: str | None


# The columns of each table. Workers are not contents: they belong to the place.
TABLES = {
    "runs": RunRow._fields,
    "inputs": ("run", "input"),
    "journal": ("run", "page", "entries"),
    "mail": ("run", "number", "id", "sent_at", "body"),
    "tags": ("run", "tag"),
    "notes": ("namespace", "topic", "key", "owner", "body"),
}


class Contents(Protocol):
    """One transaction over all namespaces. Its methods raise only `StoreError`."""

    @property
    def where(self) -> str:
        """The store, for messages."""

    def living_workers(self) -> int:
        """How many may still write, those that are paused past their lease included."""

    def count(self, table: str) -> int: ...

    def activity(self) -> Row:
        """Something that changes when a run changes hands or status."""

    def read(self, table: str) -> Iterator[list[Row]]:
        """In chunks."""

    def add(self, table: str, rows: Sequence[Row]) -> None: ...

    def commit(self) -> None: ...

    def close(self) -> None:
        """Roll back what was not committed."""
