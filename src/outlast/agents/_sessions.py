"""The session store: each agent's log, kept as notes in the engine's database."""

import asyncio
import inspect
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import TypeAlias, TypeVar
from weakref import WeakKeyDictionary

from outlast._engine import topics
from outlast._engine.engine import Engine
from outlast._engine.facilities import STEP_FACILITIES, Facilities
from outlast._model.errors import EngineClosedError, InvalidOptionError
from outlast.agents._commit import PAGE, Commit, LogEdit, Written, decoded, events_after, topic_of
from outlast.agents._events import SessionEvent
from outlast.agents._projections import HISTORY, PROGRESS, Snapshot
from outlast.agents._scopes import Scoped
from outlast.agents._services import Service
from outlast.stores.contract import Edit, Edited

T = TypeVar("T")

Listener: TypeAlias = Callable[[str, SessionEvent], object]

_AGENTS_REMEMBERED = 10_000
_CHARS_REMEMBERED = 200_000_000
_IN_A_TURN_OF: ContextVar["SessionStore | None"] = ContextVar("outlast.sessions", default=None)

logger = logging.getLogger("outlast")


class _Memory:
    """The latest snapshots of the agents that were used last."""

    def __init__(self) -> None:
        self.snapshots: OrderedDict[str, Snapshot] = OrderedDict()
        self._chars = 0

    def keep(self, snapshot: Snapshot) -> None:
        if (known := self.snapshots.pop(snapshot.agent_id, None)) is not None:
            self._chars -= _chars_in(known)
            if snapshot.number < known.number and snapshot.states.keys() == known.states.keys():
                snapshot = known
        while self.snapshots and (
            len(self.snapshots) >= _AGENTS_REMEMBERED
            or self._chars + _chars_in(snapshot) > _CHARS_REMEMBERED
        ):
            self._chars -= _chars_in(self.snapshots.popitem(last=False)[1])
        self.snapshots[snapshot.agent_id] = snapshot
        self._chars += _chars_in(snapshot)


def _chars_in(snapshot: Snapshot) -> int:
    return getattr(snapshot.states[HISTORY], "chars", 0)  # none if the projection is stuck


class SessionStore(Service):
    """The service that keeps each agent's log in the database of `engine`."""

    _place = "sessions"

    def __init__(self, engine: Engine) -> None:
        if not isinstance(engine, Engine):  # not shown: a URL may hold a password
            raise InvalidOptionError(f"engine is a {type(engine).__name__}. Give an Engine.")
        self.engine = engine
        self._listeners: Scoped[Listener] = Scoped("listener")
        self._memories: WeakKeyDictionary[Facilities, _Memory] = WeakKeyDictionary()

    def listen(self, listener: Listener, *, agent_id: str | None = None) -> Callable[[], None]:
        """Call a plain or async `listener(agent_id, event)` after each commit of this process."""
        if not callable(listener):
            raise InvalidOptionError(f"The listener is {listener!r:.60}. Give a function.")
        return self._listeners.add(object(), listener, agent_id)

    # Reaching the database

    def _enter_step(self) -> Facilities:
        """From now on this task goes through the worker that runs it, and waits out outages."""
        _IN_A_TURN_OF.set(self)
        return STEP_FACILITIES.get()

    async def _facilities(self) -> Facilities:
        if _IN_A_TURN_OF.get() is self and not STEP_FACILITIES.get().committer.is_closed:
            return STEP_FACILITIES.get()
        return await topics.facilities_of(self.engine)

    def _trying(self, facilities: Facilities, call: Callable[[], Awaitable[T]]) -> Awaitable[T]:
        return topics.patiently(facilities, call) if _IN_A_TURN_OF.get() is self else call()

    async def _notes(self, topic: str, start: str, stop: str, limit: int) -> list[tuple[str, str]]:
        facilities = await self._facilities()
        read = partial(facilities.read_notes, topic, start, stop, limit)
        return await self._trying(facilities, read)

    # Reading

    async def _read(self, agent_id: str, after: int = 0, limit: int = PAGE) -> list[SessionEvent]:
        notes = await self._notes(topic_of(agent_id), *events_after(after), limit)
        return [event for event, _ in decoded(agent_id, after, notes)]

    async def _snapshot(self, agent_id: str) -> Snapshot:
        """It reads only what this process has yet to see."""
        facilities = await self._facilities()
        snapshot = self._remembered(facilities, agent_id)
        while True:
            snapshot = snapshot.after(page := await self._read(agent_id, snapshot.number))
            if len(page) < PAGE:
                self._memory(facilities).keep(snapshot)
                return snapshot

    def _remembered(self, facilities: Facilities, agent_id: str) -> Snapshot:
        wanted = self.services.projections._all()
        known = self._memory(facilities).snapshots.get(agent_id)
        if known is None or any(each not in known.states for each in wanted):
            return Snapshot(agent_id, 0, {each: each.initial for each in wanted})
        return Snapshot(agent_id, known.number, {each: known.states[each] for each in wanted})

    def _memory(self, facilities: Facilities) -> _Memory:
        return self._memories.setdefault(facilities, _Memory())

    # Writing

    async def _write(self, agent_id: str, rule: Callable[[Commit], T]) -> Written[T]:
        facilities = await self._facilities()
        if (known := self._remembered(facilities, agent_id)).number == 0:
            known = await self._snapshot(agent_id)  # a long log is not read under its lock
        progress = known[PROGRESS]
        runs = [progress.run_id] if progress.run_id and progress.is_open else []
        change = LogEdit(known, facilities.runtime.token()[:16], rule)
        edit = Edit(change, [topic_of(agent_id)], runs=runs)

        async def commit() -> Written[T] | Exception:
            try:
                outcome = await facilities.committer.write(edit)
            except Exception as error:
                return error
            assert isinstance(outcome, Edited)
            written: Written[T] | Exception = outcome.value
            if isinstance(written, Written):
                self._memory(facilities).keep(written.snapshot)
                topics.announce(facilities, topic_of(agent_id))
                for event in written.events:
                    self._tell(facilities, agent_id, event)
            return written

        async def commit_apart() -> Written[T]:
            # In a task of its own, so that followers are told even if the writer is cancelled.
            await asyncio.wait([task := facilities.spawn(commit())])
            if task.cancelled():
                raise EngineClosedError("The engine was closed while the log was being written.")
            if isinstance(written := task.result(), Exception):
                raise written
            return written

        return await self._trying(facilities, commit_apart)

    def _tell(self, facilities: Facilities, agent_id: str, event: SessionEvent) -> None:
        def complain() -> None:
            logger.exception('A listener failed on event %d of agent "%s".', event.number, agent_id)

        async def finish(rest: Awaitable[object]) -> None:
            try:
                await rest
            except Exception:
                complain()

        for listener in self._listeners.of(agent_id):
            try:
                if inspect.isawaitable(rest := listener(agent_id, event)):
                    facilities.spawn(finish(rest))
            except (Exception, asyncio.CancelledError):
                complain()
