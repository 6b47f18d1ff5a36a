"""What a layer above the engine needs to keep notes of its own, and to wait for them to change."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator
from functools import partial
from typing import TypeVar

from outlast._engine.engine import Engine
from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._model.errors import CommitUnknownError, StoreFullError, StoreUnavailableError
from outlast._model.status import Status

T = TypeVar("T")


async def facilities_of(engine: Engine) -> Facilities:
    if engine._session is None and (ensure_open := getattr(engine, "ensure_open", None)):
        await ensure_open()  # a test's engine opens at its first use
    return engine._open_session().facilities


def registered_function(engine: Engine, workflow: str) -> object | None:
    definition = engine._registry.find(workflow)
    return None if definition is None else definition.target


async def status_of(facilities: Facilities, run_id: str | None) -> Status | None:
    if run_id is None:
        return None
    runs = await facilities.ask(lambda: facilities.store.get_runs(facilities.namespace, [run_id]))
    return runs[0].status if runs else None


async def patiently(facilities: Facilities, call: Callable[[], Awaitable[T]]) -> T:
    """Repeat it until the store is back."""
    pause_s = 0.0
    while True:
        try:
            return await call()
        except (StoreUnavailableError, StoreFullError, CommitUnknownError):
            if facilities.committer.is_closed:
                raise
        await asyncio.sleep(pause_s := next_pause_s(pause_s))


def announce(facilities: Facilities, topic: str) -> None:
    """This engine has written under the topic."""
    for change in facilities.topic_waits.get(topic, ()):
        if not change.done():
            change.set_result(None)


@contextlib.contextmanager
def watching(
    engine: Engine, topic: str, run_id: str | None
) -> Iterator[Callable[[], Awaitable[None]]]:
    """Gives a wait that ends once the topic or the run may have changed. Read inside the block."""
    session = engine._open_session()
    waits = session.facilities.topic_waits
    with session.waiters.change_of(run_id or topic) as change:
        waits.setdefault(topic, set()).add(change)
        try:
            yield partial(_until_changed, engine, run_id, change)
        finally:
            waits[topic].discard(change)
            if not waits[topic]:
                del waits[topic]


async def _until_changed(engine: Engine, run_id: str | None, change: asyncio.Future[None]) -> None:
    await (change if run_id is None else engine._until_changed(run_id, change))
