"""Gives a line of large edits one place in each commit, however many writers are waiting.

Through the committer's queue alone, an edit would wait behind every run that is about to end, and
edits that were sent together would make one long commit.
"""

import asyncio
from collections import deque

from outlast._engine.committer import Committer, Request
from outlast._model.errors import StoreError
from outlast.stores.contract import Edit, News, Outcome, Write

# Tickets are drawn for this many batches more, so that an edit which comes late finds one.
_SPARE_TICKETS = 8


class Turns:
    def __init__(self, committer: Committer) -> None:
        self._committer = committer
        self._line: deque[Request] = deque()
        self._is_taken = False  # the place in the batch under way
        self._spares = 0
        committer.on_news.append(self._batch_done)

    async def write(self, edit: Edit) -> Outcome:
        """As `Committer.write`."""
        if not self._committer.is_closed:
            self._line.append(request := Request(edit, asyncio.get_running_loop().create_future()))
            self._committer.enqueue(_Ticket(self))
            try:
                return await request.future
            except StoreError:
                pass  # the committer knows how to try again
        return await self._committer.write(edit)

    def take(self) -> Request | None:
        if self._is_taken or not self._line:
            return None
        self._is_taken, self._spares = True, _SPARE_TICKETS
        return self._line.popleft()

    def _batch_done(self, news: News) -> None:
        self._is_taken = False
        if self._line or self._spares:
            self._spares = max(self._spares - 1, 0)
            self._committer.enqueue(_Ticket(self))


class _Ticket:
    """A place in the committer's queue, for whichever edit is first in line when it comes up."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns
        self._request: Request | None = None

    def take_write(self) -> Write | None:
        self._request = self._request or self._turns.take()
        return None if self._request is None else self._request.take_write()

    def written(self, outcome: Outcome | StoreError) -> None:
        if self._request is not None:
            self._request.written(outcome)
