"""Says what a run waits for, and finds the runs that hold it up."""

import contextlib

from outlast import Engine, RunInfo, RunNotFoundError, RunSummary, Status
from outlast._showing.text import clip

_CAUSE_CHARS = 200
_MOST_LOOKED_AT = 20  # as the others end, one that is stuck comes to be among them
_MOST_RIVALS = 1_000  # in each status


def workflow_of(run: RunSummary) -> str:
    return f'"{run.workflow}"' + ("" if run.version is None else f' version "{run.version}"')


def waits_of(run: RunSummary) -> str:
    """In one line, however many children there are. The lack of a worker is told apart."""
    waits = [wait for wait in run.waiting_for if wait.kind != "worker"]
    if sum(wait.kind == "child" for wait in waits) < 2:
        return " and ".join(map(str, waits))
    return " and ".join(["child runs", *(str(wait) for wait in waits if wait.kind != "child")])


def has_lost_its_worker(run: RunSummary) -> bool:
    """A worker that stops in good order hands its runs back, and they are no longer running."""
    return run.status is Status.RUNNING and not run.served


def detail_of(run: RunSummary) -> str:
    if run.blocked_reason is not None:
        return _gist(run.blocked_reason.removeprefix(f'Run "{run.id}" '))
    parts = [f'the undo of "{undo.step}" failed' for undo in run.failed_undos[:1]]
    if run.error is not None:
        parts.append(str(run.error))
    if waits := waits_of(run):
        parts.append(f"waits for {waits}")
    if has_lost_its_worker(run):
        parts.append("cut off when its worker died")
    if not (run.served or run.status.terminal):
        parts.append("no worker")
    return "; ".join(parts)


def _gist(blocked_reason: str) -> str:
    """The first line says where. The cause is indented below it, and is added if it is one line."""
    where, *rest = blocked_reason.split("\n")
    causes = [line.strip() for line in rest if line.startswith("  ")]
    if len(causes) != 1:
        return where
    return f"{where.removesuffix('.')}: {clip(causes[0], _CAUSE_CHARS)}"


async def _ahead_of(engine: Engine, run: RunSummary) -> RunSummary | None:
    """The run that has the turn which this one waits for under its singleton key."""
    # Each status by itself, or a long line of pending runs would hide the others.
    for status in (Status.RUNNING, Status.BLOCKED, Status.SUSPENDED, Status.PENDING):
        for each in await engine.list_runs(
            status=status, workflow=run.workflow, limit=_MOST_RIVALS
        ):
            if each.singleton == run.singleton and not _waits_its_turn(each):
                return each
    return None


def _waits_its_turn(run: RunSummary) -> bool:
    return any(wait.kind == "singleton" for wait in run.waiting_for)


async def awaited_by(engine: Engine, run: RunInfo) -> list[RunSummary]:
    """The run ahead of it, or some of the children that it awaits, and of theirs, depth first."""
    if _waits_its_turn(run) and (holder := await _ahead_of(engine, run)):
        return [holder]
    found: list[RunSummary] = []
    ahead = _children_awaited(run)
    for _ in range(_MOST_LOOKED_AT):
        if ahead:
            with contextlib.suppress(RunNotFoundError):
                found.append(await engine.get_run(ahead.pop(), read_blobs=False))
                ahead += _children_awaited(found[-1])
    return found


def _children_awaited(run: RunSummary) -> list[str]:
    return [wait.name for wait in reversed(run.waiting_for) if wait.kind == "child" and wait.name]
