"""The admission contract: who may go ahead under a limit, over all workers.

A ticket that cannot go at once waits in the backend, while its run may leave memory. When its turn
comes, its place is set aside and a `Decision` names it. The engine wakes its run, and whichever
worker then has the run asks again. A backend may forget everything: waiting runs ask again anyway.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from outlast._model.flow import Limit
from outlast.stores.access import StoreAccess

__all__ = ["OFFER_S", "Admission", "Decision", "StoreAccess", "Ticket"]

OFFER_S = 15.0  # how long a place is set aside


@dataclass(frozen=True, slots=True, kw_only=True)
class Ticket:
    """Tickets go by priority, then the least recently served fairness key, then arrival."""

    id: str  # at most 100 characters
    run_id: str
    priority: int = 0
    fairness_key: str = ""
    since: float  # its arrival; of two that are equal, the one that asked first goes first
    epoch: int = 0  # of the run as the asker has it; the tickets in a `Decision` need not tell


@dataclass(frozen=True, slots=True, kw_only=True)
class Decision:
    granted: bool = False  # to the ticket that `acquire` was given
    wake: Sequence[Ticket] = ()  # others, whose place is now set aside or whose offer has lapsed
    next_at: float | None = None  # when the rate next lets a waiting ticket go
    lapses_at: float | None = None  # when the oldest offer lapses
    holders: Collection[str] = ()  # the workers that hold places; only `review` must tell
    serial: int = 0  # rises each time that `acquire` says yes; only `review` must tell


class Admission(ABC):
    """Each limit is known by its namespace and its name. Every call is safe to repeat.

    Time is `access.now()`, and the caller is the worker `access.id`. A backend that cannot be
    reached raises an `OutlastError`, and is asked again.
    """

    durable: bool = False
    """True if it never forgets a ticket, so that waiting runs need seldom ask again."""

    @abstractmethod
    async def acquire(
        self, access: StoreAccess, name: str, limit: Limit, ticket: Ticket
    ) -> Decision:
        """Take a place, or wait for one. A ticket that another worker holds is taken from it.

        If it has been shown with a later epoch, the caller has lost the run: it is left as it is.
        """

    @abstractmethod
    async def release(
        self, access: StoreAccess, name: str, limit: Limit, ticket_id: str, epoch: int | None = None
    ) -> Decision:
        """Give up a place, an offer or a wait.

        A place that another worker holds stays, and so does a ticket of a later `epoch`.
        """

    @abstractmethod
    async def review(
        self,
        access: StoreAccess,
        name: str,
        limit: Limit,
        gone: Collection[str] = (),
        as_of: int | None = None,
    ) -> Decision:
        """Free the places of the workers that are `gone`, and move on as far as time allows.

        They were seen to be gone after the decision with the serial `as_of`. One to which `acquire`
        has said yes since then has come back, and keeps its places.

        An offer that has stood for `OFFER_S` lapses, and its ticket is forgotten. Every worker
        calls this each second, so it should write nothing when there is nothing to do.
        """

    async def close(self) -> None:  # noqa: B027
        """Let go of connections. An engine calls it as it closes; a later call connects again."""
