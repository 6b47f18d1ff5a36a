"""Where a batch is committed: on a thread or, if it is small and the disk is quick, on the loop.

Going to a thread and back costs as much as a sync on a fast disk, and a sequential step would pay
that every time. So too a small batch for a server is sent from the loop, which goes on with other
work until the answer comes. Whichever way it goes, the commit is as durable.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from outlast._engine.listening import Listener
from outlast._engine.threads import Threads
from outlast._model.errors import CommitUnknownError, StoreError, StoreUnavailableError
from outlast.stores.contract import (
    Advance,
    Batch,
    Cancel,
    Claimed,
    Committed,
    Delete,
    Edit,
    Emit,
    News,
    Outcome,
    Restart,
    Send,
    Sent,
    Start,
    StateStore,
    WouldWait,
    Write,
)

_SMALL_BATCH_WRITES = 4
_SMALL_WRITE_CHARS = 32_000
_QUICK_S = 0.002
# A quick commit earns one credit, and a slow one costs one for each _QUICK_S that it took.
_CREDIT_NEEDED = 4
_CREDIT_RANGE = (-256, 8)


class Answers(NamedTuple):
    outcomes: Sequence[Outcome | StoreError]
    claimed: Claimed | StoreError | None
    news: News


OnDone: TypeAlias = Callable[[Answers], None]


class Lanes:
    def __init__(self, store: StateStore, threads: Threads, monotonic: Callable[[], float]) -> None:
        self._store = store
        self._threads = threads
        self._monotonic = monotonic
        self._credit = 0
        self._loop = asyncio.get_running_loop()
        self._listener: Listener | None = None

    def commit(self, batch: Batch, on_done: OnDone) -> None:
        """One batch at a time. `on_done` may be called before this returns."""
        store = self._store
        small = store.blocking and _is_small(batch)
        if small and store.local:
            if self._credit < _CREDIT_NEEDED or not self._commit_on_loop(batch, on_done):
                self._commit_on_thread(batch, on_done, judged=True)
        elif not (small and self._send(batch, on_done)):
            self._commit_on_thread(batch, on_done)

    def close(self) -> None:
        if self._listener is not None:
            self._listener.hand_over()

    def _send(self, batch: Batch, on_done: OnDone) -> bool:
        """False if nothing was sent, and a thread should take over."""

        def on_committed(committed: Committed) -> None:
            self._listener = None
            on_done(_answers_in(committed))

        def to_thread() -> None:
            self._listener = None
            self._commit_on_thread(batch, on_done, sent=sent)

        try:
            if (sent := self._store.send(batch)) is None:
                return False
            on_broken = partial(_report_interruption, batch, on_done)
            self._listener = Listener(self._loop, sent, on_committed, to_thread, on_broken)
        except StoreError:
            return False  # `commit` meets it too
        except BaseException as error:
            _report_interruption(batch, on_done, error)
        else:
            self._listener.listen()
        return True

    def _commit_on_thread(
        self, batch: Batch, on_done: OnDone, *, judged: bool = False, sent: Sent | None = None
    ) -> None:
        def work() -> Answers:
            began = self._monotonic()
            answers = self._commit_in_parts(batch, sent)
            if judged:
                self._judge(batch, began)
            return answers

        def thread_done(answers: Answers, error: BaseException | None) -> None:
            on_done(answers if error is None else _unknown(batch, error))

        self._threads.submit(work, thread_done)

    def _commit_on_loop(self, batch: Batch, on_done: OnDone) -> bool:
        """False if nothing was written, and a thread should take over."""
        began, batch.may_wait = self._monotonic(), False
        try:
            committed = self._store.commit(batch)
        except BaseException as error:
            certain = not isinstance(error, CommitUnknownError)
            if certain and isinstance(error, WouldWait | StoreError):
                batch.may_wait = True
                return False
            _report_interruption(batch, on_done, error)
        else:
            self._judge(batch, began)
            on_done(_answers_in(committed))
        return True

    def _judge(self, batch: Batch, began: float) -> None:
        took_s = self._monotonic() - began
        least, most = _CREDIT_RANGE
        if took_s > _QUICK_S:
            self._credit = max(self._credit - math.ceil(took_s / _QUICK_S), least)
        elif batch.writes:  # a claim that finds nothing does not touch the disk
            self._credit = min(self._credit + 1, most)

    def _commit_in_parts(self, batch: Batch, sent: Sent | None = None) -> Answers:
        """Halve a batch that fails, so that one write cannot sink the rest."""
        try:
            return _answers_in(self._store.commit(batch) if sent is None else sent.finish())
        except StoreError as error:
            parts = len(batch.writes) + (batch.claim is not None)
            if parts == 1 or isinstance(error, CommitUnknownError | StoreUnavailableError):
                return _failed(batch, error)
        half = parts // 2
        first = self._commit_in_parts(replace(batch, writes=batch.writes[:half], claim=None))
        second = self._commit_in_parts(replace(batch, writes=batch.writes[half:]))
        one, two = first.news, second.news
        news = News(one.stirred or two.stirred, one.ended + two.ended, one.ready + two.ready)
        return Answers([*first.outcomes, *second.outcomes], second.claimed, news)


def _answers_in(committed: Committed) -> Answers:
    return Answers(committed.outcomes, committed.claimed, committed.news)


def _failed(batch: Batch, error: StoreError) -> Answers:
    return Answers([error] * len(batch.writes), None if batch.claim is None else error, News())


def _unknown(batch: Batch, error: BaseException) -> Answers:
    if not isinstance(error, CommitUnknownError):
        error = CommitUnknownError(f"The commit was interrupted by {error!r}.")
    return _failed(batch, error)


def _report_interruption(batch: Batch, on_done: OnDone, error: BaseException) -> None:
    on_done(_unknown(batch, error))
    if not isinstance(error, Exception):
        raise error


def _is_small(batch: Batch) -> bool:
    return len(batch.writes) <= _SMALL_BATCH_WRITES and all(
        _chars_in(write) <= _SMALL_WRITE_CHARS for write in batch.writes
    )


def _chars_in(write: Write) -> float:
    """Infinite for a write whose work is not bounded by its size."""
    if isinstance(write, Advance):
        chars: float = len(write.page or "") + sum(len(letter.body) for letter in write.letters)
        if len(write.then) > _SMALL_BATCH_WRITES or write.next_journal is not None:
            return math.inf
        chars += sum(map(_chars_in, write.then))
        return chars if write.summary is None else chars + len(write.summary.result or "")
    if isinstance(write, Start):
        chars = len(write.input) + sum(map(len, write.pages))
        return chars if write.first is None else chars + _chars_in(write.first)
    if isinstance(write, Emit):
        return sum(map(len, write.values))
    if isinstance(write, Send):
        return len(write.letter.body)
    return math.inf if isinstance(write, Edit | Restart | Delete | Cancel) else 0
