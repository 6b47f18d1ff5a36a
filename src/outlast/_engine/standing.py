"""How a run stands, as its row should say, and when a run that is put away should wake."""

from itertools import islice

from outlast._model.detail import MAX_WAITS_SHOWN, failed_detail, waiting_detail
from outlast._model.journal import to_json
from outlast._model.runs import WaitKind
from outlast._model.status import Status
from outlast._workflow.body import Body, Ending
from outlast._workflow.calls import Call
from outlast._workflow.faults import Fault
from outlast.stores.contract import Summary

SHORT_WAIT_S = 1.0  # a run stays in memory for a timer this near
_OFFER_AGAIN_S = 60.0  # a transport may have lost a remote step
_BLOCKED_RETRY_RANGE_S = (5.0, 600.0)

# A long journal stays in memory in proportion to what its replay would cost.
_LINGER_FROM_TURNS = 32
_LINGER_PER_TURN_S = 0.005
_LONGEST_LINGER_S = 60.0

_WAIT_KINDS: dict[str, WaitKind] = {
    "timer": "timer",
    "wait": "signal",
    "step": "retry",
    "remote_step": "remote_step",
}


def ended(ending: Ending, version: str) -> Summary:
    if ending.failure is None:
        return Summary(Status.COMPLETED, version, None, ending.output)
    return Summary(Status.FAILED, version, failed_detail(ending.failure), to_json(ending.failure))


def suspended(body: Body, version: str) -> Summary:
    shown: list[Call] = list(islice(body.calls.by_number.values(), MAX_WAITS_SHOWN))
    # The next thing to happen is always among them.
    if (earliest := body.calls.earliest()) is not None and earliest[1] not in shown:
        shown[-1] = earliest[1]
    waits = [(_WAIT_KINDS[call.kind], call.name, call.until) for call in shown]
    return Summary(Status.SUSPENDED, version, waiting_detail(waits))


def wake_at(body: Body, now: float) -> float | None:
    times = [] if (earliest := body.calls.earliest()) is None else [earliest[0]]
    if any(call.kind == "remote_step" for call in body.calls.by_number.values()):
        times.append(now + _OFFER_AGAIN_S)
    return min(times, default=None)


def linger_s(body: Body) -> float:
    if body.turns < _LINGER_FROM_TURNS:
        return 0.0
    return min(body.turns * _LINGER_PER_TURN_S, _LONGEST_LINGER_S)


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
