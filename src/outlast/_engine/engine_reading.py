"""The part of `Engine` that reads a run and waits for it."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, overload

from outlast._engine import repair, views
from outlast._engine.engine_surveying import MAX_LISTED, Surveying
from outlast._engine.requests import state_topic
from outlast._engine.runtime import Runtime
from outlast._engine.waiters import has_reached
from outlast._model.codec import codec_for
from outlast._model.durations import Duration, format_seconds, optional_seconds
from outlast._model.errors import (
    InvalidOptionError,
    SerializationError,
    StoreError,
    StoreUnavailableError,
    WaitTimeoutError,
)
from outlast._model.history import RunHistory, parse_run_history
from outlast._model.limits import check_count, check_name
from outlast._model.runs import RunInfo, RunResult, StoredValue
from outlast._model.spans import Span, Spans, TimelinePage
from outlast._model.status import TERMINAL, Status
from outlast.stores.contract import StoredRun
from outlast.stores.notes import LAST_KEY, after, numbered, stream_topic

T = TypeVar("T")

_AT_REST = TERMINAL | {Status.SUSPENDED, Status.BLOCKED}
_VALUES_PER_READ = 500


class Reading(Surveying):
    _runtime: Runtime

    async def wait_for_run(
        self, id: str, *, terminal: bool = True, timeout: Duration | None = None
    ) -> RunResult[Any]:
        """Wait until a run has ended; with `terminal=False`, or is suspended or blocked."""
        run = await self._wait(
            check_name(id, "run id"), TERMINAL if terminal else _AT_REST, timeout
        )
        return views.result_of(run, self._registry.find(run.workflow, run.version))

    async def get_run(self, id: str, *, read_blobs: bool = True) -> RunInfo:
        """A run, with what it waits for or why it is blocked. Raises `RunNotFoundError`.

        An input or output whose blob cannot be read, or was not, raises only when it is used.
        """
        run = await self._existing(check_name(id, "run id"))
        definition = self._registry.find(run.workflow, run.version)
        fetcher, unread = self._open_session().facilities.fetcher, dict[str, Exception]()
        for field in ("input", "result") if read_blobs else ():
            try:
                if (stored := getattr(run, field)) is not None:
                    setattr(run, field, await fetcher.payload(run.id, stored))
            except StoreError as error:
                unread[field] = error
        return views.info_of(run, await self._served(), definition, unread)

    async def get_history(self, id: str, *, generation: int | None = None) -> RunHistory:
        """All that a run has recorded, or had when `retry` ended that `generation` of it.

        Raises `RunNotFoundError`.
        """
        read = await self._history_reader(check_name(id, "run id"), generation)
        return await self._open_session().facilities.fetcher.history(read())

    async def get_timeline(
        self,
        id: str,
        *,
        generation: int | None = None,
        start: int = 0,
        limit: int = 100,
        read_blobs: bool = False,
    ) -> TimelinePage:
        """A page of a run's history, as spans of time. A negative `start` counts from the end.

        It reads no blob, or only those of the page, and one that is missing spoils nothing else.
        """
        fetcher, run_id = self._open_session().facilities.fetcher, check_name(id, "run id")
        check_count(limit, "limit", MAX_LISTED)
        if type(start) is not int:
            raise InvalidOptionError(f"start is {start!r:.40}. Give the position of a span.")
        read = await self._history_reader(run_id, generation)
        spans = await fetcher.off_the_loop(lambda: Spans(read()))
        page = spans.page(start, limit)

        async def filled(span: Span) -> Span:
            if not read_blobs or (stored := spans.stored_value(span.position)) is None:
                return span
            try:
                return replace(span, value=StoredValue(await fetcher.payload(run_id, stored)))
            except StoreError as error:
                return replace(span, value=StoredValue(None, str(error)))

        return replace(page, spans=tuple([await filled(span) for span in page.spans]))

    async def _history_reader(
        self, run_id: str, generation: int | None
    ) -> Callable[[], RunHistory]:
        """Loads it, and leaves the parsing to the caller, since a long one takes a while."""
        loaded = await repair.load(self._open_session().facilities, run_id)
        if generation is None or generation == loaded.run.ties.generation:
            return partial(views.history_of, loaded)
        check_count(generation, "generation", 10**15)
        text = await self._note(repair.generations_topic(run_id), numbered(generation))
        if text is None:
            raise InvalidOptionError(
                f'Run "{run_id}" has no history of generation {generation}. It is in generation '
                f"{loaded.run.ties.generation}, and only those that a retry ended are kept."
            )
        return partial(parse_run_history, text)

    @overload
    async def get_state(self, run_id: str, key: str, type: type[T]) -> T | None: ...
    @overload
    async def get_state(self, run_id: str, key: str, type: object = ...) -> Any: ...
    async def get_state(self, run_id: str, key: str, type: object = Any) -> Any:
        """What the run last gave `ctx.set_state` under that key, or None if it has not."""
        topic = state_topic(check_name(run_id, "run id"))
        if (text := await self._note(topic, check_name(key, "state key"))) is None:
            await self._existing(run_id)
            return None
        text = await self._open_session().facilities.fetcher.payload(run_id, text)
        return _decoded(text, type, f'The state "{key}" of run "{run_id}"')

    async def _note(self, topic: str, key: str) -> str | None:
        found = await self._open_session().facilities.read_notes(topic, key, after(key), 1)
        return found[0][1] if found else None

    @overload
    def stream(self, run_id: str, type: type[T], *, after: int = 0) -> AsyncIterator[T]: ...
    @overload
    def stream(self, run_id: str, type: object = ..., *, after: int = 0) -> AsyncIterator[Any]: ...
    def stream(self, run_id: str, type: object = Any, *, after: int = 0) -> AsyncIterator[Any]:
        """The values that a run emits, as they come and until it ends.

        `after` skips that many, so a reader that counts can go on where it left off.
        """
        if isinstance(after, bool) or not isinstance(after, int) or not 0 <= after < 10**15:
            raise InvalidOptionError(f"after is {after!r:.40}. Give how many values to skip.")
        return self._stream(check_name(run_id, "run id"), type, after)

    async def _stream(self, run_id: str, type: object, count: int) -> AsyncIterator[Any]:
        session = self._open_session()
        while True:
            # Before reading, so that nothing can slip in between the read and the wait.
            with session.waiters.change_of(run_id) as change:
                try:
                    texts = await self._emitted_after(run_id, count)
                except StoreUnavailableError:
                    texts = []  # the next poll may outlast it
                if texts is None:
                    return
                if not texts:
                    await self._until_changed(run_id, change)
            for stored in texts:
                text, count = await session.facilities.fetcher.patiently(run_id, stored), count + 1
                yield _decoded(text, type, f'Value {count} of the stream of run "{run_id}"')

    async def _emitted_after(self, run_id: str, count: int) -> list[str] | None:
        """None if no more will come."""
        run = await self._existing(run_id)
        if run.ties.emitted <= count:
            return None if run.status.terminal else []
        read, start = self._open_session().facilities.read_notes, numbered(count + 1)
        return [t for _, t in await read(stream_topic(run_id), start, LAST_KEY, _VALUES_PER_READ)]

    async def _until_changed(self, run_id: str, change: asyncio.Future[None]) -> None:
        await change

    async def _wait(
        self, run_id: str, statuses: Collection[Status], timeout: Duration | None
    ) -> StoredRun:
        session = self._open_session()
        waiters, with_output = session.waiters, session.facilities.fetcher.with_output
        timeout_s = optional_seconds(timeout, "timeout")
        if run_id not in waiters.held_here:
            session.unserved.watch(run_id)
        try:
            if timeout_s is None:
                return await with_output(await waiters.wait(run_id, statuses))
            async with asyncio.timeout(timeout_s):
                return await with_output(await waiters.wait(run_id, statuses))
        except TimeoutError:
            pass
        finally:
            session.unserved.forget(run_id)
        run = await self._existing(run_id)
        if has_reached(run, statuses):
            return await with_output(run, patient=False)
        summary = views.summary_of(run, await self._served())
        raise WaitTimeoutError(f"After {format_seconds(timeout_s or 0)}, {views.describe(summary)}")


def _decoded(text: str, type: object, what: str) -> Any:
    try:
        return codec_for(type).decode(text)
    except SerializationError as cause:
        raise SerializationError(f"{what} does not decode: {cause}") from None
