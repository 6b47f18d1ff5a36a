"""What may happen next in a log. Each rule is pure, and runs inside a commit.

A step can be cut off and repeated, or run by a worker that has lost its run. So every rule looks
first at how far the turn has come, and the first write wins.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeVar

from outlast._model.errors import HistoryError
from outlast._model.mail import signal_letter
from outlast._model.status import Status
from outlast.agents import _events as events
from outlast.agents._commit import INDEX_TOPIC, Commit
from outlast.agents._events import EndReason, Message, Target, ToolOutcome
from outlast.agents._folds import TARGETS, Progress
from outlast.agents._sessions import SessionStore
from outlast.stores.contract import Cancel, Send, Start

T = TypeVar("T")

AgentStatus: TypeAlias = Literal["idle", "running", "awaiting_approval"]

TURN_VERSION = "1"
UNKNOWN = "The call was cut off, so its outcome is unknown: it may or may not have taken effect."
_INDEX_FORMAT = 1


@dataclass(frozen=True)
class AgentInfo:
    id: str
    kind: str
    status: AgentStatus
    turns: int
    run_id: str | None  # of the latest turn
    created_at: float


def workflow_name(kind: str) -> str:
    return f"{kind}.turn"


def approval_signal(call_id: str) -> str:
    return f"approve:{call_id}"


def info_of(agent_id: str, now: Progress) -> AgentInfo:
    status: AgentStatus = "awaiting_approval" if now.approvals else "running"
    status = status if now.is_open else "idle"
    return AgentInfo(agent_id, now.kind, status, now.turn, now.run_id, now.created_at)


def info_in(agent_id: str, note: str) -> AgentInfo:
    version, *fields = json.loads(note)
    if version > _INDEX_FORMAT:
        raise HistoryError(f'Agent "{agent_id}" is from a newer Outlast. Upgrade this process.')
    return AgentInfo(agent_id, *fields)


async def write(sessions: SessionStore, agent_id: str, rule: Callable[[Commit], T]) -> T:
    """Run a rule, between what every write must see to."""

    def whole(commit: Commit) -> T:
        before = info_of(agent_id, commit.progress)
        _end_if_run_is_gone(commit)
        result = rule(commit)
        _wake(commit)
        if (info := info_of(agent_id, commit.progress)) != before:
            fields = info.kind, info.status, info.turns, info.run_id, info.created_at
            commit.notes.append((INDEX_TOPIC, agent_id, json.dumps([_INDEX_FORMAT, *fields])))
        return result

    return (await sessions._write(agent_id, whole)).result


def _end_if_run_is_gone(commit: Commit) -> None:
    """A run that is forced to end, or given up as dead, has no chance to close its turn."""
    now, status = commit.progress, commit.run_status
    if now.is_open and (status is None or status.terminal):
        reason: EndReason = "cancelled" if status is Status.CANCELLED else "failed"
        end_turn(commit, reason, f'Run "{now.run_id}" is {status or "deleted"}.')


def _wake(commit: Commit) -> None:
    """The run starts in the commit that calls for it, so no crash can come between the two."""
    now = commit.progress
    if now.is_open or not commit.queues.waking:
        return
    # What fails before it has claimed anything would fail again and again. New input tries anew.
    is_stuck = now.ending is not None and now.ending.reason == "failed" and now.step == 0
    if is_stuck and not any(isinstance(each, events.InboxChanged) for each in commit.events):
        return
    turn, workflow = now.turn + 1, workflow_name(now.kind)
    run_id = f"agent:{commit.agent_id}:{turn}"
    commit.append(events.TurnStarted(turn=turn, run_id=run_id))
    start = Start(
        run_id=run_id,
        workflow=workflow,
        version=TURN_VERSION,
        input=json.dumps({"agent": commit.agent_id, "number": turn}),
        tags=(f"agent:{commit.agent_id}",),
        singleton=f"agent/{commit.agent_id}",  # it waits for a cancelled turn's tool to stop
    )
    commit.writes.append(start)


def create(commit: Commit, kind: str) -> None:
    if commit.snapshot.number == 0:
        commit.append(events.AgentCreated(kind=kind))


def claim(commit: Commit, target: Target, turn: int) -> list[Message]:
    pending = commit.queues.pending
    taken: list[tuple[Target, Message]] = [("next-step", each) for each in pending["next-step"]]
    if target == "next-turn" and pending["next-turn"]:
        taken.append(("next-turn", pending["next-turn"][0]))
    for source, message in taken:
        commit.append(events.MessageClaimed(turn=turn, target=source, message=message))
    return [message for _, message in taken]


def finish_call(commit: Commit, call_id: str, outcome: ToolOutcome, text: str) -> None:
    if (call := commit.progress.calls.get(call_id)) is not None:
        tool = call.call.name
        commit.append(events.ToolFinished(id=call_id, tool=tool, outcome=outcome, text=text))


def end_turn(commit: Commit, reason: EndReason, detail: str = "") -> None:
    """Every call gets its one result, or no model would take the history."""
    for call_id, call in commit.progress.calls.items():
        if call.has_started:
            finish_call(commit, call_id, "unknown", UNKNOWN)
        else:
            finish_call(commit, call_id, "cancelled", "The turn ended before this call was made.")
    commit.append(events.TurnEnded(turn=commit.progress.turn, reason=reason, detail=detail))


def cancel(commit: Commit, keep_inbox: bool) -> bool:
    now = commit.progress
    for target in () if keep_inbox else TARGETS:
        if removed := tuple(each.id for each in commit.queues.pending[target]):
            commit.append(events.InboxChanged(target=target, start=0, removed=removed))
    if now.is_open and now.run_id is not None:
        end_turn(commit, "cancelled")
        commit.writes.append(Cancel(now.run_id, "cancel:agent"))
    return now.is_open


def answer_approval(commit: Commit, call_id: str, approved: bool, reason: str) -> bool:
    now = commit.progress
    if (call := now.calls.get(call_id)) is None or not call.awaits_approval or not now.run_id:
        return False
    commit.append(events.ApprovalAnswered(id=call_id, approved=approved, reason=reason))
    name = approval_signal(call_id)
    commit.writes.append(Send(now.run_id, signal_letter(name, name, json.dumps(approved))))
    return True
