"""Chooses which index a scan of runs goes along, and how far, for the SQL stores."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from outlast._model.status import Status
from outlast.stores.contract import RunQuery


@dataclass(frozen=True, slots=True)
class Route:
    by_status: bool = False  # even though there is a tag
    last_key: int = 0  # of the oldest run to look at
    last_id: str | None = None  # None if it goes to the end


WHOLE_WAY = Route()


class Indexes(Protocol):
    """Of one namespace, from a query's `after` on. Each reads an index and hardly any row."""

    def key_along_statuses(self, statuses: Collection[Status], skipped: int) -> int | None:
        """The highest key that any of the statuses has after its newest `skipped` runs."""

    def key_along_tag(self, tag: str, skipped: int) -> int | None: ...

    def newest_up_to(self, key: int) -> tuple[int, str] | None:
        """A key and an id. A tag's run may be another namespace's, and so cannot be named."""


def route_of(indexes: Indexes, query: RunQuery, reach: int) -> Route:
    if not query.may_read_far:
        return WHOLE_WAY
    statuses = Status if query.statuses is None else query.statuses
    key, by_status = indexes.key_along_statuses(list(statuses), reach), True
    if key is not None and query.tag is not None:
        # Whichever index is the sparser gets further back for the same work.
        along_tag = indexes.key_along_tag(query.tag, reach)
        if along_tag is None or along_tag < key:
            key, by_status = along_tag, False
    last = None if key is None else indexes.newest_up_to(key)
    return Route(by_status) if last is None else Route(by_status, *last)
