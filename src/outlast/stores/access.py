"""What an open engine lends to its transport and its admission backend."""

from collections.abc import Callable, Sequence
from typing import Protocol, TypeVar

from outlast.stores.contract import Desk

T = TypeVar("T")


class StoreAccess(Protocol):
    """Use it on the engine's event loop. Its calls fail with `StoreError`, in bounded time."""

    @property
    def namespace(self) -> str: ...

    @property
    def id(self) -> str:
        """The engine's, which is in `living_workers` for as long as it works and is alive."""

    def now(self) -> float:
        """The store's clock."""

    async def edit(self, change: Callable[[Desk], T], *topics: str) -> T:
        """Run `change` in the engine's next commit. Name the topics that it reads.

        If the outcome of that commit is unknown, `change` runs again, on top of its own changes.
        """

    async def read_notes(
        self, topic: str, start: str, stop: str, limit: int
    ) -> Sequence[tuple[str, str]]:
        """As `Notes.scan`, with no lock and no commit."""

    async def living_workers(self) -> set[str]:
        """The ids of the namespace's workers that are alive."""

    def on_change(self, look: Callable[[], None]) -> Callable[[], None]:
        """Call `look` soon after another engine commits or dies, and at least once a second.

        Returns a function that stops it.
        """
