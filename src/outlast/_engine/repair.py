"""`retry` and `fork`: read a run, rewind its journal, and write the new generation."""

import asyncio
from functools import partial

from outlast._engine import views
from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._engine.waiters import run_not_found
from outlast._model.errors import HistoryError, RunConflictError, RunStateError
from outlast._model.history import RunHistory
from outlast._model.journal import Event, to_pages
from outlast._model.mail import nudge_letter
from outlast._model.rewinding import Rewinding, accepting_args
from outlast._model.status import Status
from outlast.stores.contract import (
    Desk,
    Edit,
    Edited,
    LoadedRun,
    Restart,
    Start,
    StoredRun,
    Verdict,
)
from outlast.stores.notes import numbered

_RETRIABLE = (Status.FAILED, Status.CANCELLED, Status.DEAD, Status.BLOCKED)
_MAX_TRIES = 20


def generations_topic(run_id: str) -> str:
    return f"generations/{run_id}"


async def load(facilities: Facilities, run_id: str) -> LoadedRun:
    loaded = await facilities.ask(lambda: facilities.store.load(facilities.namespace, run_id))
    if loaded is None:
        raise run_not_found(run_id)
    return loaded


async def retry(facilities: Facilities, run_id: str, *, accept_args: bool) -> StoredRun:
    request_id, pause_s = f"retry:{facilities.runtime.token()}", 0.0
    for _ in range(_MAX_TRIES):
        loaded = await load(facilities, run_id)
        if (status := loaded.run.status) not in _RETRIABLE:
            remedy = "Fork it to run steps again" if status.terminal else "Cancel it first"
            raise RunStateError(
                f'Run "{run_id}" is {status}, and only a failed, cancelled, dead or blocked run '
                f"can be retried. {remedy}."
            )
        restart = _restart_of(facilities, loaded, request_id, accept_args=accept_args)
        if await facilities.committer.write(restart) in (Verdict.APPLIED, Verdict.DUPLICATE):
            return loaded.run
        await asyncio.sleep(pause_s := next_pause_s(pause_s))
    raise RunStateError(f'A worker still has steps of run "{run_id}" in flight. Retry it later.')


async def retry_child(facilities: Facilities, run_id: str, request_id: str) -> None:
    """If someone else has been quicker, that will do."""
    loaded = await load(facilities, run_id)
    if loaded.run.status.terminal and loaded.run.status is not Status.COMPLETED:
        await facilities.committer.write(_restart_of(facilities, loaded, request_id))


def _restart_of(
    facilities: Facilities, loaded: LoadedRun, request_id: str, *, accept_args: bool = False
) -> Restart:
    run, history = loaded.run, views.history_of(loaded)
    journal, consumed = list(history._journal), None
    if run.status is not Status.BLOCKED:
        journal = _rewinding(facilities, history).for_retry(facilities.runtime.token())
        consumed = loaded.mail[-1].number if loaded.mail else None
    payloads = [e.value for e in (*history._journal, *history._mail) if isinstance(e, Event)]
    archive = partial(_archive, run=run, text=history.to_json(), payloads=payloads)
    return Restart(
        run_id=run.id,
        epoch=run.epoch,
        id=request_id,
        pages=to_pages(accepting_args(journal) if accept_args else journal),
        mail_consumed=consumed,
        then=[Edit(archive)],
    )


def _archive(desk: Desk, run: StoredRun, text: str, payloads: list[str | None]) -> None:
    desk.notes.put(generations_topic(run.id), numbered(run.ties.generation), text, run.id)
    desk.hold_blobs(run.id, f"generation/{run.ties.generation}", *payloads)


def _rewinding(facilities: Facilities, history: RunHistory) -> Rewinding:
    try:
        return Rewinding(history.run_id, history._journal, history._mail, facilities.now())
    except HistoryError as error:
        raise HistoryError(f'The journal of run "{history.run_id}" is damaged: {error}.') from None


async def fork(facilities: Facilities, run_id: str, from_step: int | str, new_id: str) -> StoredRun:
    """Gives the source."""
    loaded = await load(facilities, run_id)
    run, token = loaded.run, facilities.runtime.token
    rewinding = _rewinding(facilities, views.history_of(loaded))
    receipt = nudge_letter(f"fork:{token()}")
    start = Start(
        run_id=new_id,
        workflow=run.workflow,
        version=run.version,
        input=run.input or "null",
        priority=run.priority,
        tags=run.tags,
        pages=to_pages(rewinding.for_fork(from_step, new_id, token(), token())),
        letters=[receipt],
        singleton=run.ties.singleton,
    )
    if isinstance(await facilities.committer.write(start), StoredRun):
        # Our own, if a commit with an unknown outcome was repeated.
        letter = new_id, receipt.id
        is_ours = Edit(lambda desk: desk.has_received(*letter), letters=[letter])
        if await facilities.committer.write(is_ours) != Edited(True):
            raise RunConflictError(f'Run "{new_id}" already exists. Give the fork another id.')
    return run
