"""A handler's side of remote steps: taking tasks from the ledger, running them, and replying."""

import asyncio
import contextlib
import contextvars
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from outlast._engine import threads
from outlast._engine.facilities import Facilities
from outlast._engine.packing import parcel
from outlast._engine.pauses import LONGEST_PAUSE_S, next_pause_s
from outlast._engine.queues import Chore, Intake, Link
from outlast._engine.remote import write_patiently
from outlast._engine.waiters import Waiters
from outlast._model.errors import BlobError, EngineClosedError, OutlastError, StoreError
from outlast._model.failures import record_failure
from outlast._workflow.steps import StepInfo
from outlast.stores.contract import Desk, Edit, Edited, Outcome
from outlast.stores.notes import LAST_KEY, after
from outlast.transports import ledger
from outlast.transports.contract import Dispatch
from outlast.transports.handling import answer
from outlast.transports.ledger import Hold
from outlast.transports.tasks import RemoteReply, RemoteTask

_TASKS_PER_CLAIM = 256
_HOLDS_PER_READ = 1_000
_BETWEEN_REVIEWS_S = 0.2
_REFUSALS_BORNE = 3

logger = logging.getLogger("outlast")


class Server:
    def __init__(self, facilities: Facilities, link: Link | None, waiters: Waiters) -> None:
        self.intake = Intake(facilities, link, self)
        self._facilities = facilities
        self._link = link
        self._waiters = waiters
        self._handlers = handlers = facilities.settings.handlers
        self._threads = facilities.runtime.threads("outlast-handler", handlers.limit)
        self._peeking = Chore(facilities, self._peek)
        self._reviewing = Chore(facilities, self._review)
        self._abandoned: set[Hold] = set()
        self._draining = False
        self._cut_off = False
        self._stop_looking = facilities.on_change(self._look)
        self.intake.start()
        self._reviewing.ask()

    # Claiming

    def lanes(self) -> Sequence[str]:
        return list(self._handlers.by_name)

    def room(self) -> int:
        return 0 if self._draining else self._handlers.limit - len(self._handlers.at_work)

    def claim_soon(self) -> None:
        self._facilities.committer.enqueue(self)

    def take_write(self) -> Edit | None:
        limit = max(0, min(self.room(), _TASKS_PER_CLAIM))
        only, names = self.intake.choose(limit), self.lanes()
        # Asked again now, since a task that was just claimed may have looked abandoned.
        abandoned = sorted(self._abandoned - self._own_holds()) if self._abandoned else []
        self._abandoned.clear()
        if only is not None and not only and not abandoned:
            self.intake.claimed(more=False)
            return None
        namespace, worker = self._facilities.namespace, self._facilities.id

        def change(desk: Desk) -> tuple[list[Dispatch], list[RemoteTask], bool]:
            freed = ledger.free(desk, abandoned)
            return freed, *ledger.take(desk, namespace, worker, names, limit, only)

        read = names if only is None else [*(d.lane for d in only), *(h.name for h in abandoned)]
        return Edit(change, [ledger.topic_of(name) for name in sorted(set(read))])

    def written(self, outcome: Outcome | StoreError) -> None:
        if not isinstance(outcome, Edited):
            self.intake.claim_failed()  # a review frees whatever it may have been given
            return
        freed, tasks, more = outcome.value
        if self._link is not None:
            self._link.send(freed)
        if not self._draining:
            for task in tasks:
                self._begin(task)
        self.intake.claimed(more=more)

    def offered(self, task: RemoteTask) -> None:
        """By this engine, whose own commits give it no hint."""
        if self.intake.bypassed and task.name in self._handlers.by_name:
            self.intake.sweep()

    def _look(self) -> None:
        if not self._draining:
            self._reviewing.ask()
            if self.intake.bypassed:
                self._peeking.ask()

    async def _peek(self) -> None:
        """With no lock, since most commits of other engines bring no task."""
        store, namespace, names = self._facilities.store, self._facilities.namespace, self.lanes()

        def any_in_line() -> bool:
            topics = map(ledger.topic_of, names)
            return any(store.read_notes(namespace, topic, *ledger.LINE, 1) for topic in topics)

        with contextlib.suppress(OutlastError):  # the worker's own claims report it
            if self.room() <= 0 or await self._facilities.ask(any_in_line):
                self.intake.sweep()

    # The tasks of workers that are gone

    def _own_holds(self) -> set[Hold]:
        worker, tasks = self._facilities.id, self._handlers.at_work.values()
        return {Hold(task.name, task.identity, task.attempt, worker) for task in tasks}

    async def _review(self) -> None:
        facilities = self._facilities
        with contextlib.suppress(OutlastError):
            # Holds first: whoever has one had joined by then.
            holds = await self._holds() - self._own_holds()
            if holds:
                others = await facilities.living_workers() - {facilities.id}
                self._abandoned = {hold for hold in holds if hold.worker not in others}
                if self._abandoned:
                    self.claim_soon()
        await facilities.runtime.idle(_BETWEEN_REVIEWS_S)

    async def _holds(self) -> set[Hold]:
        holds: set[Hold] = set()
        start = ""
        while True:
            page = await self._facilities.read_notes(ledger.HOLDS, start, LAST_KEY, _HOLDS_PER_READ)
            holds.update(ledger.hold_in(body) for _, body in page)
            if len(page) < _HOLDS_PER_READ:
                return {hold for hold in holds if hold.name in self._handlers.by_name}
            start = after(page[-1][0])

    # Running

    def _begin(self, task: RemoteTask) -> None:
        facilities = self._facilities
        running = facilities.loop.create_task(self._serve(task), context=facilities.context.copy())
        self._handlers.at_work[running] = task
        running.add_done_callback(self._ended)

    def _ended(self, running: asyncio.Task[None]) -> None:
        self._handlers.at_work.pop(running, None)
        self.intake.carry_on()

    async def _serve(self, task: RemoteTask) -> None:
        stream = _Stream(self._facilities, task, self._waiters)
        try:
            whole = await self._facilities.fetcher.patiently(task.run_id, task.input)
            reply = await self._answer(replace(task, input=whole), stream.emit)
            # As after a crash: an error that being cut off may have caused is not the outcome.
            if not (self._cut_off and reply.failure is not None):
                await stream.flush()
                await self._store(reply)
        except BlobError as error:
            # With no reply, a review puts the task back in line, for whoever can read its input.
            self._facilities.complain(f'A task of handler "{task.name}" has to wait.', error)
            await asyncio.sleep(LONGEST_PAUSE_S)
        except EngineClosedError:
            return
        finally:
            stream.close()

    async def _answer(self, task: RemoteTask, emit: Callable[[str], None]) -> RemoteReply:
        handler, watch = self._handlers.by_name[task.name], None
        if (observer := self._facilities.observer) is not None:
            step = StepInfo(task.run_id, task.name, task.attempt, task.key)
            watch = observer.step_begins(step, "remote_step", None, task.trace)
        outcome, failure = "interrupted", None
        try:
            reply = await answer(task, handler, self._handlers.offload or self._on_thread, emit)
            if reply.failure is None:
                outcome = "completed"
            elif not self._cut_off:
                outcome, failure = "failed", reply.failure
            return reply
        finally:
            if watch is not None:
                watch.end(outcome, failure)

    async def _on_thread(self, work: Callable[[], Any]) -> Any:
        context = contextvars.copy_context()
        return await threads.call(self._threads, lambda: context.run(work))

    async def _store(self, reply: RemoteReply) -> None:
        """The handler has had its effect, so its reply is kept for as long as it takes."""
        refusals, pause_s = 0, 0.0
        while True:
            try:
                await write_patiently(self._facilities, _settling(reply))
                return
            except StoreError as error:
                self._facilities.complain("The store refused a handler's reply.", error)
                if (refusals := refusals + 1) == _REFUSALS_BORNE:
                    reply = RemoteReply(reply.task, failure=record_failure(error))
            await asyncio.sleep(pause_s := next_pause_s(pause_s))

    # Stopping

    def stop_taking(self) -> None:
        self._draining = True

    async def drain(self, timeout_s: float | None) -> bool:
        """Whether every handler in flight was recorded in time. Others take over the rest."""
        self.stop_taking()
        if at_work := list(self._handlers.at_work):
            _, late = await asyncio.wait(at_work, timeout=timeout_s)
            self._cut_off |= bool(late)
            for running in late:
                running.cancel()
        return not self._cut_off

    def close(self) -> list[asyncio.Task[None]]:
        """Gives what is left to wait for."""
        at_work = list(self._handlers.at_work)
        self._handlers.at_work.clear()
        self._draining = True
        self._cut_off |= bool(at_work)
        self._stop_looking()
        self._threads.close()
        for running in at_work:
            running.cancel()
        return [*at_work, *self._peeking.stop(), *self._reviewing.stop()]


def _settling(reply: RemoteReply) -> Edit:
    if reply.value is None:
        return ledger.settling(reply)
    return parcel(lambda value: ledger.settling(replace(reply, value=value)), reply.value)


class _Stream:
    """What one handler emits, on its way to its run's stream."""

    def __init__(self, facilities: Facilities, task: RemoteTask, waiters: Waiters) -> None:
        self._facilities = facilities
        self._task = task
        self._waiters = waiters
        self._values: deque[str] = deque()
        self._writing = Chore(facilities, self._write)
        self._closed = False

    def emit(self, value: str) -> None:
        """From any thread."""
        if not self._closed:
            self._values.append(value)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._facilities.loop.call_soon_threadsafe(self._writing.ask)

    async def flush(self) -> None:
        """So that the run cannot end before its stream is whole."""
        if self._values:
            self._writing.ask()
        if self._writing.task is not None:
            await self._writing.task

    async def _write(self) -> None:
        facilities, task = self._facilities, self._task
        if values := [self._values.popleft() for _ in range(len(self._values))]:
            try:
                token = facilities.runtime.token()
                edit = parcel(lambda *values: ledger.emitting(task, values, token), *values)
                await write_patiently(facilities, edit)
            except OutlastError as error:
                logger.warning(
                    'Run "%s" lost values that were emitted. %s',
                    task.run_id,
                    error,
                    extra={"run_id": task.run_id},
                )
            self._waiters.changed(task.run_id)

    def close(self) -> None:
        self._closed = True
        self._writing.stop()
