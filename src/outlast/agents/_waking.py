"""Which runs an agent needs. They start in the commit that calls for them, so none can be lost."""

import json

from outlast._model.status import Status
from outlast.agents import _events as events
from outlast.agents._commit import Commit
from outlast.agents._folds import Progress
from outlast.stores.contract import Cancel, Delete, Start

TURN_VERSION = "1"
_EARLIER_RUNS_CHECKED = 10


def workflow_name(kind: str) -> str:
    return f"{kind}.turn"


def tag_of(agent_id: str) -> str:
    return f"agent:{agent_id}"


def run_id_of(agent_id: str, turn: int) -> str:
    return f"{tag_of(agent_id)}:{turn}"


def wake(commit: Commit) -> None:
    now = commit.progress
    if now.is_open or not commit.queues.waking:
        return
    # What fails before it has claimed anything would fail again and again. New input tries anew.
    is_stuck = now.ending is not None and now.ending.reason == "failed" and now.step == 0
    if is_stuck and not any(isinstance(each, events.InboxChanged) for each in commit.events):
        return
    run_id = run_id_of(commit.agent_id, now.turn + 1)
    commit.append(events.TurnStarted(turn=now.turn + 1, run_id=run_id))
    _clear_line(commit, commit.progress)
    _start(commit, run_id)


def _clear_line(commit: Commit, now: Progress) -> None:
    """The run of a closed turn, if it is retried, may wait for an approval that cannot come."""
    for turn in range(now.line, now.turn)[-_EARLIER_RUNS_CHECKED:]:
        run_id = run_id_of(commit.agent_id, turn)
        is_told = any(isinstance(each, Cancel) and each.run_id == run_id for each in commit.writes)
        if not is_told and commit.status_of(run_id) in (Status.SUSPENDED, Status.PENDING):
            commit.writes.append(Cancel(run_id, f"cancel:turn:{now.turn}"))


def standby_of(commit: Commit) -> str | None:
    """The id of the run that stands in line behind a turn while input waits for that turn.

    It runs only if the turn's own run ends without closing it, by force or as dead. Like any
    write, its first one then closes the turn and starts the next.
    """
    now = commit.progress
    own_input = 1 if now.step == 0 else 0
    return (
        f"{now.run_id}:standby" if now.is_open and len(commit.queues.waking) > own_input else None
    )


def change_standby(commit: Commit, earlier: str | None) -> None:
    if (wanted := standby_of(commit)) != earlier:
        if earlier is not None and commit.status_of(earlier) is Status.PENDING:
            commit.writes.insert(0, Delete(earlier))
        if wanted is not None:
            _start(commit, wanted)


def _start(commit: Commit, run_id: str) -> None:
    now = commit.progress
    start = Start(
        run_id=run_id,
        workflow=workflow_name(now.kind),
        version=TURN_VERSION,
        input=json.dumps({"agent": commit.agent_id, "number": now.turn}),
        tags=(tag_of(commit.agent_id),),
        singleton=f"agent/{commit.agent_id}/{now.line}",
    )
    commit.writes.append(start)
