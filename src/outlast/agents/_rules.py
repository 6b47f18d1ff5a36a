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
from outlast.agents import _waking as waking
from outlast.agents._commit import EVENTS, INDEX_TOPIC, Commit, topic_of
from outlast.agents._errors import AgentNotFoundError
from outlast.agents._events import EndReason, Message, Target, ToolOutcome
from outlast.agents._folds import TARGETS, Progress
from outlast.agents._sessions import SessionStore
from outlast.stores.contract import Cancel, Send
from outlast.stores.notes import numbered

T = TypeVar("T")

AgentStatus: TypeAlias = Literal["idle", "running", "awaiting_approval"]

UNKNOWN = "The call was cut off, so its outcome is unknown: it may or may not have taken effect."
_INDEX_FORMAT = 1
_CANCEL_ID = "cancel:agent"


@dataclass(frozen=True)
class AgentInfo:
    """Where an agent stands. `created_at` is in Unix seconds."""

    id: str
    kind: str
    status: AgentStatus
    turns: int
    run_id: str | None  # of the latest turn
    created_at: float


def not_found(agent_id: str) -> AgentNotFoundError:
    return AgentNotFoundError(
        f'Agent "{agent_id}" was not found, or has been deleted. Check the id and the database.'
    )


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
        before, standby = info_of(agent_id, commit.progress), waking.standby_of(commit)
        _end_if_run_is_gone(commit)
        result = rule(commit)
        waking.wake(commit)
        waking.change_standby(commit, standby)
        if not commit.progress.exists:
            if commit.events and not isinstance(commit.events[-1], events.AgentDeleted):
                raise not_found(agent_id)
        elif (info := info_of(agent_id, commit.progress)) != before:
            fields = info.kind, info.status, info.turns, info.run_id, info.created_at
            commit.notes.append((INDEX_TOPIC, agent_id, json.dumps([_INDEX_FORMAT, *fields])))
        return result

    return (await sessions._write(agent_id, whole)).result


def _end_if_run_is_gone(commit: Commit) -> None:
    """A run that is forced to end, or given up as dead, has no chance to close its turn."""
    if not (now := commit.progress).is_open or now.run_id is None:
        return
    if (status := commit.status_of(now.run_id)) is None or status.terminal:
        reason: EndReason = "cancelled" if status is Status.CANCELLED else "failed"
        end_turn(commit, reason, f'Run "{now.run_id}" is {status or "deleted"}.')


async def catch_up(sessions: SessionStore, agent_id: str) -> None:
    """Close a turn whose run has ended without doing so."""
    await write(sessions, agent_id, lambda commit: None)


def create(commit: Commit, kind: str) -> None:
    if not commit.progress.exists:
        commit.append(events.AgentCreated(kind=kind))


def delete(commit: Commit) -> bool:
    if not (now := commit.progress).exists:
        return False
    if now.is_open and now.run_id is not None:
        commit.writes.append(Cancel(now.run_id, _CANCEL_ID))
    commit.append(events.AgentDeleted(turns=now.turn))
    keys = [EVENTS + numbered(each) for each in range(now.first_number, commit.snapshot.number)]
    commit.removed += [(topic_of(commit.agent_id), keys), (INDEX_TOPIC, [commit.agent_id])]
    return True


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
        commit.writes.append(Cancel(now.run_id, _CANCEL_ID))
    return now.is_open


def answer_approval(commit: Commit, call_id: str, approved: bool, reason: str) -> bool:
    now = commit.progress
    if (call := now.calls.get(call_id)) is None or not call.awaits_approval or not now.run_id:
        return False
    commit.append(events.ApprovalAnswered(id=call_id, approved=approved, reason=reason))
    name = approval_signal(call_id)
    commit.writes.append(Send(now.run_id, signal_letter(name, name, json.dumps(approved))))
    return True
