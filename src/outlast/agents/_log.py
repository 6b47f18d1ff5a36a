"""One agent's log: reading it, adding to it and following it live."""

import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import TypeAlias, TypeVar

from outlast._engine import topics, unserved
from outlast._model.codec import encode_message
from outlast._model.errors import (
    InvalidOptionError,
    RunBlockedError,
    SerializationError,
    StoreUnavailableError,
)
from outlast._model.limits import check_count, check_name
from outlast._model.refusals import one_line
from outlast._model.status import Status
from outlast.agents import _events as events
from outlast.agents import _rules as rules
from outlast.agents._commit import PAGE, Commit, draft_key, topic_of
from outlast.agents._events import SessionEvent, TextDiscarded, TextStreamed
from outlast.agents._projections import PROGRESS, Projection, Snapshot
from outlast.agents._services import Services

State = TypeVar("State")

Followed: TypeAlias = SessionEvent | TextStreamed | TextDiscarded

_ENDS_A_REQUEST = (events.ModelRequested, events.ModelFailed, events.TurnEnded, events.AgentDeleted)


class SessionLog:
    """One agent's events, as `agent.log` has them."""

    def __init__(self, services: Services, agent_id: str) -> None:
        self._services = services
        self._agent_id = agent_id

    async def events(self, *, after: int = 0, limit: int | None = None) -> list[SessionEvent]:
        """The events that follow number `after`."""
        _check_after(after)
        if limit is not None:
            check_count(limit, "limit")
        found: list[SessionEvent] = []
        while size := PAGE if limit is None else min(PAGE, limit - len(found)):
            page = await self._services.sessions._read(self._agent_id, after, size)
            found += page
            if len(page) < size:
                break
            after = page[-1].number
        return found

    async def last_number(self) -> int:
        """The number of the latest event, from which to `follow`."""
        return (await self._snapshot()).number

    async def project(self, projection: Projection[State]) -> State:
        """The state of a registered projection."""
        if projection not in self._services.projections._all():
            raise InvalidOptionError(
                f"The projection {getattr(projection, 'name', projection)!r:.60} is not "
                "registered. Give it to services.projections.register(...) first."
            )
        return (await self._snapshot())[projection]

    async def append(self, name: str, data: object = None) -> int:
        """Add a `CustomEvent` with JSON data, durably, and give its number."""
        check_name(name, "event name")
        encode_message(data, f'The data of event "{name}"')  # for its limits of size and nesting
        try:
            event = events.CustomEvent(
                name=name, data=json.loads(json.dumps(data, allow_nan=False))
            )
        except (TypeError, ValueError) as error:
            raise SerializationError(
                f'The data of event "{name}" is not JSON: {one_line(error)}. Give plain values.'
            ) from None

        def rule(commit: Commit) -> int:
            commit.append(event)
            return commit.snapshot.number

        return await rules.write(self._services.sessions, self._agent_id, rule)

    def follow(self, *, after: int = 0) -> AsyncGenerator[Followed, None]:
        """The events that follow number `after`, as they come from any process, without end.

        Each `ModelAnswered` comes after `TextStreamed` pieces that make up its whole text. Pieces
        of an attempt that failed are taken back by a `TextDiscarded`.
        """
        return self._follow(_check_after(after))

    async def _follow(self, number: int) -> AsyncGenerator[Followed, None]:
        sessions, draft = self._services.sessions, None
        async with aclosing(self._looks()) as looks:
            async for snapshot, _ in looks:
                draft = draft or _Draft(snapshot[PROGRESS].request)
                while number < snapshot.number and (page := await self._page_after(number)):
                    for event in page:
                        for text in draft.before(event):
                            yield text
                        number = event.number
                        yield event
                if draft.request is not None and draft.request <= number:
                    keys = draft_key(draft.request, draft.pieces), draft_key(draft.request + 1, 0)
                    with suppress(StoreUnavailableError):
                        for _, body in await sessions._notes(topic_of(self._agent_id), *keys, PAGE):
                            yield draft.add(json.loads(body))

    async def _page_after(self, number: int) -> list[SessionEvent]:
        try:
            return await self._services.sessions._read(self._agent_id, number)
        except StoreUnavailableError:
            return []  # the next look may outlast it

    async def _snapshot(self) -> Snapshot:
        return await self._services.sessions._snapshot(self._agent_id)

    async def _settled(self) -> Snapshot:
        """With no open turn whose run has ended."""
        sessions, snapshot = self._services.sessions, await self._snapshot()
        if (now := snapshot[PROGRESS]).is_open:
            status = await topics.status_of(await sessions._facilities(), now.run_id)
            if status is None or status.terminal:
                await rules.catch_up(sessions, self._agent_id)
                return await self._snapshot()
        return snapshot

    async def _looks(self, *, waits: bool = False) -> AsyncGenerator[tuple[Snapshot, bool], None]:
        """The log whenever it may have changed, and whether its latest run has stopped.

        A caller that `waits` for the turn is told if it is blocked, or if no worker serves it.
        """
        sessions, run_id = self._services.sessions, None
        facilities = await sessions._facilities()
        warn_at = facilities.runtime.monotonic() + unserved.WARN_AFTER_S
        while True:
            # Before reading, so that nothing can slip in between the read and the wait.
            with topics.watching(sessions.engine, topic_of(self._agent_id), run_id) as changed:
                try:
                    snapshot = await self._snapshot()
                    now = snapshot[PROGRESS]
                    status = await topics.status_of(facilities, now.run_id)
                    has_stopped = status is None or status.terminal
                    if now.is_open and has_stopped:
                        await rules.catch_up(sessions, self._agent_id)
                        continue
                except StoreUnavailableError:
                    await changed()
                    continue
                yield snapshot, has_stopped
                if waits and status is Status.BLOCKED:
                    raise RunBlockedError(
                        f'Run "{now.run_id}" is blocked. `outlast show` says why.'
                    )
                if waits and status is Status.PENDING and facilities.runtime.monotonic() > warn_at:
                    warn_at = float("inf")
                    sessions.engine._open_session().unserved.warn_soon([now.run_id or ""])
                watched, run_id = run_id, None if has_stopped else now.run_id
                if watched == run_id:
                    await changed()


class _Draft:
    """The text that a follower has been given for the request under way."""

    def __init__(self, request: int | None) -> None:
        self.request = request
        self._texts: list[str] = []

    @property
    def pieces(self) -> int:
        return len(self._texts)

    def add(self, text: str) -> TextStreamed:
        self._texts.append(text)
        return TextStreamed(text)

    def before(self, event: SessionEvent) -> Iterator[TextStreamed | TextDiscarded]:
        if not isinstance(event, (events.ModelAnswered, *_ENDS_A_REQUEST)):
            return
        shown, self._texts = "".join(self._texts), []
        self.request = event.number if isinstance(event, events.ModelRequested) else None
        final = event.text if isinstance(event, events.ModelAnswered) else ""
        if not final.startswith(shown):
            yield TextDiscarded(shown)
            shown = ""
        if rest := final[len(shown) :]:
            yield TextStreamed(rest)


def _check_after(after: int) -> int:
    if type(after) is not int or not 0 <= after < 10**15:
        raise InvalidOptionError(f"after is {after!r:.40}. Give an event's number, or 0.")
    return after
