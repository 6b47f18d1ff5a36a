"""Chooses which index a listing of runs goes along, and how far, for the SQL stores.

An index is read in lanes, each of which holds runs in order of age. A tag is one lane, and so is a
parent. The index by status has a lane for each pair of a status and a workflow.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol, TypeAlias

from outlast._model.status import Status
from outlast.stores.contract import RunQuery, StoredRun

Found: TypeAlias = list[tuple[int, StoredRun]]  # with their keys, newest first

_MOST = 2**63 - 1  # above every key, and more than any lane holds
_SHORTEST_STRIDE = 100
_GROWTH = 4


class Index(Enum):
    STATUS = auto()
    TAG = auto()
    PARENT = auto()


@dataclass(frozen=True, slots=True)
class Route:
    """A stretch of an index, from the key below `before` down to `last_key`."""

    index: Index
    before: int
    stride: int  # no lane has to be read further than this many runs
    last_key: int = 0


class Indexes(Protocol):
    """Of one namespace, at one moment."""

    def key_of(self, run_id: str) -> int | None: ...

    def survey(self, query: RunQuery, route: Route) -> Sequence[tuple[int, int]]:
        """Of one stride in each lane, the count of runs and the lowest key. It reads no row."""

    def read(self, query: RunQuery, route: Route, limit: int) -> Found:
        """The newest runs on the route that pass all of the query's filters."""


def statuses_of(query: RunQuery) -> list[Status]:
    return [each for each in Status if query.statuses is None or each in query.statuses]


def scan(
    indexes: Indexes, query: RunQuery, reach: int = _MOST
) -> tuple[list[StoredRun], str | None]:
    """As `StateStore.scan_runs`. Without a `reach`, it never gives up."""
    before = _MOST if query.after is None else indexes.key_of(query.after)
    if before is None:
        return [], None
    choices = _indexes_for(query)
    if len(choices) == 1:
        # A tag's lane also holds the runs of other namespaces.
        stride = _MOST if choices == [Index.TAG] else query.limit
        found = indexes.read(query, Route(choices[0], before, stride), query.limit)
        return [run for _, run in found], None
    # Strides grow, so that all of them cost a small multiple of what the best index alone would.
    runs: list[StoredRun] = []
    stride = min(max(2 * query.limit, _SHORTEST_STRIDE), reach)
    while True:
        route, passed = _furthest(indexes, query, choices, before, stride)
        runs += (run for _, run in indexes.read(query, route, query.limit - len(runs)))
        if not route.last_key or len(runs) == query.limit:
            return runs, None
        before, reach = route.last_key, reach - passed
        if reach <= 0:
            return _give_up(indexes, query, runs, before)
        stride = min(_GROWTH * stride, math.ceil(stride * reach / passed))


def _indexes_for(query: RunQuery) -> list[Index]:
    """Those that the filters name. The one with many lanes, and most to survey, is last."""
    filters = {
        Index.PARENT: query.parent is not None,
        Index.TAG: query.tag is not None,
        Index.STATUS: query.statuses is not None or query.workflow is not None,
    }
    return [index for index, is_given in filters.items() if is_given] or [Index.STATUS]


def _furthest(
    indexes: Indexes, query: RunQuery, choices: Sequence[Index], before: int, stride: int
) -> tuple[Route, int]:
    """The route that gets furthest back in one stride, and how many runs its survey passed."""
    routes = []
    for index in choices:
        lanes = indexes.survey(query, Route(index, before, stride))
        last_key = max((lowest for count, lowest in lanes if count == stride), default=0)
        routes.append((Route(index, before, stride, last_key), sum(count for count, _ in lanes)))
        if not last_key:
            break
    return min(routes, key=lambda each: each[0].last_key)


def _give_up(
    indexes: Indexes, query: RunQuery, runs: list[StoredRun], last_key: int
) -> tuple[list[StoredRun], str | None]:
    """Stop at a run that can be named. The one with `last_key` may be another namespace's."""
    nearest = indexes.read(RunQuery(), Route(Index.STATUS, last_key + 1, 1), 1)
    if not nearest:
        return runs, None
    [(key, last)] = nearest
    if key < last_key:
        runs += (run for _, run in indexes.read(query, Route(Index.STATUS, last_key, 1, key), 1))
    return runs, last.id
