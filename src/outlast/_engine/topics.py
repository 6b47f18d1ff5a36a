"""What a layer above the engine needs to keep notes of its own, and to wait for them to change."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from outlast._engine.engine import Engine
from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._model.errors import CommitUnknownError, StoreFullError, StoreUnavailableError
from outlast._model.status import Status
from outlast.stores.contract import Delete, RunQuery

T = TypeVar("T")

_RUNS_PER_CALL = 500
_FEW_TOPICS = 100
_PAUSE_PER_TOPIC_S = 0.001


async def facilities_of(engine: Engine) -> Facilities:
    if engine._session is None:
        await engine._ensure_open()
    return engine._open_session().facilities


def registered_function(engine: Engine, workflow: str) -> object | None:
    definition = engine._registry.find(workflow)
    return None if definition is None else definition.target


async def status_of(facilities: Facilities, run_id: str | None) -> Status | None:
    if run_id is None:
        return None
    runs = await facilities.ask(lambda: facilities.store.get_runs(facilities.namespace, [run_id]))
    return runs[0].status if runs else None


async def ended_among(facilities: Facilities, run_ids: Sequence[str]) -> list[str]:
    """Those that have ended, or are gone."""
    going_on: set[str] = set()
    for at in range(0, len(run_ids), _RUNS_PER_CALL):
        some = run_ids[at : at + _RUNS_PER_CALL]
        runs = await facilities.ask(partial(facilities.store.get_runs, facilities.namespace, some))
        going_on.update(run.id for run in runs if not run.status.terminal)
    return [run_id for run_id in run_ids if run_id not in going_on]


async def delete_ended(facilities: Facilities, tag: str, id_prefix: str) -> None:
    list_runs, doomed = partial(facilities.store.list_runs, facilities.namespace), list[Delete]()
    query = RunQuery(tag=tag, limit=_RUNS_PER_CALL)
    while runs := await facilities.ask(partial(list_runs, query)):
        own = (run for run in runs if run.id.startswith(id_prefix) and run.status.terminal)
        doomed += (Delete(run.id, run.epoch) for run in own)
        query = replace(query, after=runs[-1].id)
    for at in range(0, len(doomed), _RUNS_PER_CALL):
        await asyncio.gather(*map(facilities.committer.write, doomed[at : at + _RUNS_PER_CALL]))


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
    written: asyncio.Future[None] = session.facilities.loop.create_future()

    async def until_changed() -> None:
        await (change if run_id is None else engine._until_changed(run_id, change))
        # Each poll and hint wakes all who watch. A crowd of them would do nothing else but read.
        if (crowd := len(waits) - _FEW_TOPICS) > 0 and not written.done():
            await asyncio.wait([written], timeout=crowd * _PAUSE_PER_TOPIC_S)

    with session.waiters.change_of(run_id or topic) as change:
        waits.setdefault(topic, set()).update((change, written))
        try:
            yield until_changed
        finally:
            waits[topic] -= {change, written}
            if not waits[topic]:
                del waits[topic]
