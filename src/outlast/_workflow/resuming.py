"""The turn in which a body goes on after `retry` or `fork`. None of its own code runs in it."""

import asyncio
from typing import TYPE_CHECKING

from outlast._model.journal import Event
from outlast._workflow.calls import ChildCall, EventWait, StepCall, deadline
from outlast._workflow.loop import Callback

if TYPE_CHECKING:
    from outlast._workflow.body import Body

_ENDS_A_SLEEP = vars(asyncio.futures)["_set_result_unless_cancelled"]


def is_sleep(callback: Callback) -> bool:
    return callback.function is _ENDS_A_SLEEP


def resume(body: "Body", event: Event) -> None:
    """Open steps get all their attempts again. Timeouts begin anew, and sleeps keep their ends."""
    data = event.data or {}
    body.known_as, body.nonce = event.name or body.run_id, data["nonce"]
    body.seed = data.get("seed", body.seed)
    body.closing.cancel_requested = False
    if "fork_of" in data:
        body.requests.state.update(body.state)
    for n, name in data.get("left_open", {}).items():
        cut_off = EventWait("event_wait", name, None, n=int(n), match="{}")
        body.requests.waits.append((cut_off, False, None))
    for call in list(body.calls.by_number.values()):
        call.key = data.get("keys", {}).get(str(call.n), call.identity)
        if call.timeout_s is not None:
            body.calls.set_deadline(call, deadline(body.loop.now + call.timeout_s))
        elif isinstance(call, StepCall):
            body.calls.set_deadline(call, None)
        if isinstance(call, EventWait):
            body.requests.waits += [(call, False, None), (call, True, None)]
            if body.carryover is not None:
                body.carryover.resume_wait(call)
        elif isinstance(call, StepCall):
            call.attempt = 1
            body.changed_steps[call.n] = call
        if isinstance(call, ChildCall):
            call.accepted = False
            call.again = not call.withdrawn and "fork_of" not in data
