"""Gathers the writes of all runs and callers into shared commits.

There is no batching delay: whatever arrives during one commit forms the next.
"""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Protocol

from outlast._engine.lanes import Answers, Lanes
from outlast._model.errors import (
    CommitUnknownError,
    EngineClosedError,
    StoreError,
    StoreUnavailableError,
)
from outlast.stores.contract import Batch, Claim, Claimed, News, Outcome, Write

MAX_WRITES_PER_BATCH = 1_024
_CALLER_RETRY_PAUSES_S = (0.0, 0.1, 0.5, 1.0)


class Writer(Protocol):
    def take_write(self) -> Write | None:
        """Asked as the batch forms, so that a write holds all that happened until then."""

    def written(self, outcome: Outcome | StoreError) -> None: ...


class Claimant(Protocol):
    def take_claim(self, writes: Sequence[Write]) -> Claim | None: ...

    def batch_done(self, claimed: Claimed | StoreError | None, news: News) -> None: ...


class Porter(Protocol):
    """Has the last word on each write, and may keep one back until it enqueues its writer again."""

    @property
    def is_busy(self) -> bool: ...

    def pack(self, writer: Writer, write: Write | None) -> Write | None: ...

    def stands(self, writer: Writer, outcome: Outcome | StoreError) -> bool: ...


class Committer:
    def __init__(self, lanes: Lanes, namespace: str, sender: str) -> None:
        self.claimant: Claimant | None = None
        self.porter: Porter | None = None
        self.amend: Callable[[list[Writer], list[Write]], None] | None = None  # a batch, in place
        self.on_news: list[Callable[[News], None]] = []  # told after each batch
        self.report_ready = False
        self._lanes = lanes
        self._namespace = namespace
        self._sender = sender
        self._loop = asyncio.get_running_loop()
        # A batch serves many, so nothing of it runs under the span of whoever asked first.
        self.context = contextvars.copy_context()
        self._queue: dict[Writer, None] = {}
        self._committing: list[Writer] | None = None
        self._scheduled = False
        self._closed = False

    @property
    def idle(self) -> bool:
        if self.porter is not None and self.porter.is_busy:
            return False
        return self._committing is None and not self._scheduled and not self._queue

    @property
    def is_closed(self) -> bool:
        return self._closed

    def enqueue(self, writer: Writer) -> None:
        self._queue[writer] = None
        self.flush_soon()

    def withdraw(self, writer: Writer) -> None:
        self._queue.pop(writer, None)

    def flush_soon(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            if self._committing is None:
                self._loop.call_soon(self._flush, context=self.context.copy())

    async def write(self, write: Write) -> Outcome:
        """A caller's write, durable on return. It must be safe to repeat."""
        pauses_s = iter(_CALLER_RETRY_PAUSES_S)
        doubt: CommitUnknownError | None = None  # any other error says that nothing was written
        while not self._closed:
            request = Request(write, self._loop.create_future())
            self.enqueue(request)
            try:
                return await request.future
            except StoreError as error:
                if isinstance(error, CommitUnknownError):
                    doubt = error
                passing = isinstance(error, CommitUnknownError | StoreUnavailableError)
                if not passing or (pause_s := next(pauses_s, None)) is None:
                    raise (doubt or error) from None
            await asyncio.sleep(pause_s)
        raise doubt or EngineClosedError("The engine was closed before the write could be made.")

    def close(self) -> None:
        self._closed = True
        self._lanes.close()
        for writer in self._queue:
            writer.written(StoreUnavailableError("The engine has closed."))
        self._queue.clear()

    def _flush(self) -> None:
        self._scheduled = False
        if self._closed:
            return
        self._committing = writers = []
        writes: list[Write] = []
        try:
            for writer in list(islice(self._queue, MAX_WRITES_PER_BATCH)):
                del self._queue[writer]
                write = writer.take_write()
                if self.porter is not None:
                    write = self.porter.pack(writer, write)
                if write is not None:
                    writers.append(writer)
                    writes.append(write)
            if self.amend is not None:
                self.amend(writers, writes)
        finally:
            self._send(writes)  # even after Ctrl-C in a body, so that the drain can write

    def _send(self, writes: list[Write]) -> None:
        claim = None if self.claimant is None else self.claimant.take_claim(writes)
        if writes or claim is not None:
            batch = Batch(self._namespace, self._sender, writes, claim, True, self.report_ready)
            self._lanes.commit(batch, self._done)
        else:
            self._done(Answers([], None, News()))

    def _done(self, answers: Answers) -> None:
        writers, self._committing = self._committing or [], None
        if self._scheduled or self._queue:
            self._scheduled = True
            self._loop.call_soon(self._flush, context=self.context.copy())
        interruption: BaseException | None = None
        for writer, outcome in zip(writers, answers.outcomes, strict=True):
            try:
                if self.porter is None or self.porter.stands(writer, outcome):
                    writer.written(outcome)
            except BaseException as raised:  # Ctrl-C, say: the others must still be told
                interruption = raised
        for tell in self.on_news:
            tell(answers.news)
        if self.claimant is not None:
            self.claimant.batch_done(answers.claimed, answers.news)
        if interruption is not None:
            raise interruption


class Request:
    """A caller's write."""

    def __init__(self, write: Write, future: asyncio.Future[Outcome]) -> None:
        self.future = future
        self._write = write

    def take_write(self) -> Write | None:
        return None if self.future.done() else self._write

    def written(self, outcome: Outcome | StoreError) -> None:
        if self.future.done():
            return
        if isinstance(outcome, StoreError):
            # A copy, since one error may go to a thousand callers, each adding to its traceback.
            self.future.set_exception(type(outcome)(*outcome.args))
        else:
            self.future.set_result(outcome)
