"""Where a worker's last claim left off, so that the next need not step over what is gone.

While any old transaction is open, PostgreSQL keeps the index entries of every run that has since
been claimed, and they lie at the head of each queue. A claim therefore reads on from its bookmark,
and adds the runs that were `touched` by transactions that the bookmark's snapshot did not see.
Together those are all that a scan from the start would find.
"""

import math
import time
from collections.abc import Hashable
from dataclasses import dataclass

from outlast.stores.postgres.schema import STIRRED

_LOWEST, _HIGHEST = -(2**63), 2**63 - 1
END = (_HIGHEST, _HIGHEST)
_KEPT_FOR_S = 10.0  # so that a row that was changed by hand is found too

# Transaction ids can go back in a crash or a failover, and either of those changes this.
SERVER_LIFE = """(
    SELECT pg_postmaster_start_time()::text || first_seen::text
    FROM @outlast_sightings WHERE worker = $1::text)"""


def touched_since(snapshot: str) -> str:
    """SQL for the runs changed since a snapshot that are ready, asleep or owned with mail."""
    stirred = f"SELECT * FROM @outlast_runs WHERE {STIRRED} AND touched"
    return f"""(
        ({stirred} >= pg_snapshot_xmax({snapshot}::pg_snapshot) OFFSET 0) UNION ALL
        ({stirred} = ANY(ARRAY(SELECT pg_snapshot_xip({snapshot}::pg_snapshot))) OFFSET 0))"""


@dataclass(frozen=True, slots=True)
class Bookmark:
    server_life: str | None
    expires_at: float
    snapshot: str | None = None  # None to scan from the start
    first_ready: tuple[int, ...] = (_LOWEST, _LOWEST)  # its place in the queues
    first_timer: float = -math.inf
    with_mail: tuple[int, ...] = ()  # the keys of the worker's runs


class Bookmarks:
    def __init__(self) -> None:
        self._kept: dict[Hashable, Bookmark] = {}

    def find(self, asker: Hashable, server_life: str | None) -> Bookmark:
        now, kept = time.monotonic(), self._kept.get(asker)
        if kept and server_life and kept.server_life == server_life and now < kept.expires_at:
            return kept
        self._kept = {key: each for key, each in self._kept.copy().items() if now < each.expires_at}
        return Bookmark(server_life, now + _KEPT_FOR_S)

    def keep(self, asker: Hashable, bookmark: Bookmark) -> None:
        self._kept[asker] = bookmark
