"""The steps that the engine itself carries out: signals, events, and children with a given id.

Each is safe to repeat, since a crash may fall between its write and its record.
"""

import asyncio

from outlast._engine import events, messages, repair
from outlast._engine.facilities import Facilities
from outlast._engine.pauses import next_pause_s
from outlast._engine.requests import Requester
from outlast._model.errors import (
    BlobError,
    CommitUnknownError,
    EngineClosedError,
    OutlastError,
    RunConflictError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast._model.event_matching import digest
from outlast._model.failures import record_failure
from outlast._model.journal import Event
from outlast._model.mail import signal_letter
from outlast._model.status import Status
from outlast._model.ties import Follower
from outlast._workflow.calls import ChildCall, StepCall
from outlast.stores.contract import Follow, Send, StoredRun

_PASSING = (StoreUnavailableError, StoreFullError, CommitUnknownError, EngineClosedError)


async def carry_out(
    facilities: Facilities, requester: Requester, call: StepCall, follower: Follower
) -> Event:
    pause_s = 0.0
    while True:
        try:
            if isinstance(call, ChildCall):
                await _start_child(facilities, requester, call, follower)
                return Event("accepted", facilities.now(), call.n)
            await _send(facilities, call)
            return Event("result", facilities.now(), call.n, attempt=1, value="null")
        except _PASSING:
            pause_s = next_pause_s(pause_s)  # the worker's own writes report it
        except BlobError as error:
            facilities.complain("A child will be started once its input can be compared.", error)
            pause_s = next_pause_s(pause_s)
        except OutlastError as error:
            return Event("failure", facilities.now(), call.n, attempt=1, data=record_failure(error))
        await asyncio.sleep(pause_s)


async def _send(facilities: Facilities, call: StepCall) -> None:
    message_id = digest(call.identity)
    if call.kind == "publish":
        await facilities.committer.write(events.publishing(call.name, message_id, call.input))
    else:
        send = Send(call.arguments[0], signal_letter(message_id, call.name, call.input))
        messages.require_sent(send.run_id, await facilities.committer.write(send))


async def _start_child(
    facilities: Facilities, requester: Requester, call: ChildCall, follower: Follower
) -> None:
    start = requester.start_of(call, follower)
    if start.run_id == follower.run_id:
        raise RunConflictError(f'Run "{start.run_id}" cannot be its own child. Use another id.')
    existing = await facilities.committer.write(start)
    if not isinstance(existing, StoredRun):
        return
    if call.has_given_id:
        existing = await facilities.fetcher.with_input_like(existing, start.input)
        messages.require_same_start(existing, start, requester.known_here(call))
    failed = existing.status.terminal and existing.status is not Status.COMPLETED
    if call.again and failed and existing.parent == follower.run_id:
        await repair.retry_child(facilities, existing.id, f"again:{follower.nonce}:{follower.n}")
    await facilities.committer.write(Follow(start.run_id, follower))
