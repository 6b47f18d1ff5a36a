"""How a run stands, as its row should say, and when a run that is put away should wake."""

from functools import lru_cache
from itertools import islice
from typing import Any

from outlast._engine.gate import Gate
from outlast._model.detail import MAX_WAITS_SHOWN, failed_detail, waiting_detail
from outlast._model.errors import RunDeadError
from outlast._model.journal import to_json
from outlast._model.runs import WaitKind
from outlast._model.status import Status
from outlast._workflow.body import Body
from outlast._workflow.calls import Call, ChildCall
from outlast._workflow.closing import Ending
from outlast._workflow.faults import Fault
from outlast.stores.contract import ANY_VERSION, StoredRun, Summary

SHORT_WAIT_S = 1.0  # a run stays in memory for a timer this near
_OFFER_AGAIN_S = 60.0  # in case the store refused the offer, or lost its input
_BLOCKED_RETRY_RANGE_S = (5.0, 600.0)

# A long journal stays in memory in proportion to what its replay would cost.
_LINGER_FROM_TURNS = 32
_LINGER_PER_TURN_S = 0.005
_LONGEST_LINGER_S = 60.0

_WAIT_KINDS: dict[str, WaitKind] = {
    "timer": "timer",
    "wait": "signal",
    "event_wait": "event",
    "step": "retry",
    "remote_step": "remote_step",
    "child": "child",
    "start_child": "child",
}


@lru_cache(maxsize=256)
def running(version: str) -> Summary:
    return Summary(Status.RUNNING, version)


def ended(ending: Ending, version: str) -> Summary:
    if ending.next_input is not None:
        return Summary(Status.PENDING, ANY_VERSION)  # so that an endless run comes to new code
    if ending.failure is None:
        return Summary(Status.COMPLETED, version, None, ending.output)
    return failed(Status.CANCELLED if ending.cancelled else Status.FAILED, ending.failure, version)


def failed(status: Status, failure: dict[str, Any], version: str) -> Summary:
    return Summary(status, version, failed_detail(failure), to_json(failure))


def dead(run: StoredRun) -> Summary:
    message = (
        f'Run "{run.id}" was running each of the last {run.crashes} times that its worker died, '
        "the last time alone. Find out why its step ends the process, then retry it."
    )
    return failed(Status.DEAD, {"type": RunDeadError.__name__, "message": message}, run.version)


def suspended(body: Body, version: str, gate: Gate | None) -> Summary:
    awaited = filter(_is_awaited, body.calls.by_number.values())
    shown = list(islice((call for call in awaited if call is not body.deadline), MAX_WAITS_SHOWN))
    # The next thing to happen is always among them.
    if (earliest := body.calls.earliest()) is not None and earliest[1] not in shown:
        shown[MAX_WAITS_SHOWN - 1 :] = [earliest[1]]
    waits: list[tuple[WaitKind, str | None, float | None]] = []
    if gate is not None:
        waits += [(*each, None) for each in dict.fromkeys(islice(gate.waits(), MAX_WAITS_SHOWN))]
    for call in shown:
        kind: WaitKind = "timeout" if call is body.deadline else _WAIT_KINDS[call.kind]
        waits.append((kind, call.key if kind == "child" else call.name, call.until))
    return Summary(Status.SUSPENDED, version, waiting_detail(waits))


def _is_awaited(call: Call) -> bool:
    """A local step that is not in a pause waits at the gate, which speaks for it."""
    if isinstance(call, ChildCall):
        return not call.is_left_to_itself
    return call.kind in _WAIT_KINDS and (call.kind != "step" or call.until is not None)


def wake_at(body: Body, now: float, gate: Gate | None) -> float | None:
    times = [] if (earliest := body.calls.earliest()) is None else [earliest[0]]
    if any(call.kind == "remote_step" for call in body.calls.by_number.values()):
        times.append(now + _OFFER_AGAIN_S)
    if gate is not None and gate.is_waiting:
        times.append(gate.ask_again_at(now))
    return min(times, default=None)


def linger_s(body: Body, gate: Gate | None) -> float:
    """A place or a child's result often comes soon, and would otherwise cost a replay."""
    cost = body.replay_cost
    if cost >= _LINGER_FROM_TURNS:
        return min(cost * _LINGER_PER_TURN_S, _LONGEST_LINGER_S)
    is_parent = any(isinstance(call, ChildCall) for call in body.calls.by_number.values())
    return SHORT_WAIT_S if is_parent or (gate is not None and gate.is_waiting) else 0.0


def keeps_being_cancelled(run_id: str, step: str) -> Fault:
    return Fault(
        f'Run "{run_id}" cannot get past step "{step}": its task was cancelled twice, and not by '
        "Outlast.\nTo end a step, raise an exception rather than cancel its task. The run is "
        "paused; nothing is lost."
    )


def blocked_retry_at(since: float, now: float) -> float:
    """Waiting for as long as it has been blocked doubles the pause each time."""
    shortest_s, longest_s = _BLOCKED_RETRY_RANGE_S
    return now + min(max(now - since, shortest_s), longest_s)
