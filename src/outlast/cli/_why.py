"""For `outlast show`: what holds an unfinished run up, and what can be done about it."""

import shlex
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta

import click

from outlast import Engine, RunInfo, RunSummary, Status, StepRecord, TimelineItem
from outlast._model.durations import format_seconds
from outlast._showing.runs import awaited_by, detail_of, has_lost_its_worker, workflow_of
from outlast._showing.text import clip, count, one_line
from outlast.cli._engines import place_given
from outlast.cli._relatives import Generation

_ERROR_CHARS = 300
_ROUNDING = timedelta(milliseconds=2)  # of the times in a journal


async def holders_of(engine: Engine, run: RunInfo) -> list[RunSummary]:
    """Without those that only pass the wait on, and with the blocked first."""
    awaited = await awaited_by(engine, run)
    parents = {each.parent for each in awaited}
    lowest = [each for each in awaited if each.id not in parents and not each.status.terminal]
    return sorted(lowest, key=lambda each: each.status is not Status.BLOCKED)


def _has_begun(
    run: RunSummary, timeline: Sequence[TimelineItem], earlier: Sequence[Generation]
) -> bool:
    """Until a worker takes a retry or a fork, all that its timeline has is inherited."""
    since = (earlier[-1].ended_at if earlier else None) or run.created_at - _ROUNDING
    return any(item.kind in ("started", "resumed") and item.at > since for item in timeline)


def why(
    run: RunInfo,
    steps: Sequence[StepRecord],
    timeline: Sequence[TimelineItem],
    earlier: Sequence[Generation],
    holders: Sequence[RunSummary],
) -> Iterator[tuple[str, list[str]]]:
    """Labels, each with its lines, if it has any."""
    if run.status.terminal:
        retry = _command("retry", run.id)
        if run.error and run.error.type.endswith("InvalidInputError") and not steps:
            yield "Next", [f"{retry} keeps the input, so start a new run, or mend the code first."]
        elif run.status is not Status.COMPLETED:
            yield "Next", [f"{retry} has it go on."]
        return
    open_steps = [step for step in steps if step.status == "started" and not step.remote]
    was_let_go = run.status is Status.PENDING and _has_begun(run, timeline, earlier)
    if has_lost_its_worker(run) or was_let_go:
        yield "Cut off", [f"{_label(step)}, which will run again" for step in open_steps]
    elif run.status is Status.RUNNING:
        yield "Running", [f"{_label(step)}, for {_since(step.started_at)}" for step in open_steps]
    yield "Failing", [_failures(step) for step in steps if step.status == "retrying"]
    rejected = (item for item in timeline[-1:] if item.kind == "rejected")
    yield "Rejected", [item.text.removeprefix("rejected ") for item in rejected]
    yield "Held by", list(map(_standing, holders))
    yield "Worker", list(_worker(run))
    yield "Next", list(dict.fromkeys(_ways_on(run)))


def _label(step: StepRecord) -> str:
    return f"{'undo' if step.undoes else 'step'} {step.number} {step.name}"


def _since(when: datetime) -> str:
    return format_seconds(max(int((datetime.now(UTC) - when).total_seconds()), 0))


def _failures(step: StepRecord) -> str:
    error = clip(one_line(str(step.error)), _ERROR_CHARS)
    return f"{_label(step)} has failed {count(step.attempts, 'time')}, last with {error}"


def _standing(run: RunSummary) -> str:
    detail = one_line(detail_of(run))
    return f'run "{run.id}", which is {run.status}{detail and ": "}{detail}'


def _worker(run: RunSummary) -> Iterator[str]:
    if has_lost_its_worker(run):
        yield "The worker that had it died or lost the database, and no live worker has it."
    if not run.served:
        yield f"No running worker serves {workflow_of(run)}. The run goes on when one does."
    elif run.status is Status.PENDING and not run.waiting_for:
        yield "A worker serves it, and has not taken it yet. If that lasts, see its --max-runs."


def _command(*words: str) -> str:
    """For the same database and namespace, whose URL may hold a password and is not repeated."""
    given = click.get_current_context().params
    place = place_given(given["url"] and "...", given["namespace"])
    options = [word for name, value in place.items() for word in (f"--{name}", value)]
    return f"`{shlex.join(['outlast', *words, *options])}`"


def _ways_on(run: RunSummary) -> Iterator[str]:
    for wait in run.waiting_for:
        name = wait.name or ""
        match wait.kind:
            case "signal":
                yield f"{_command('signal', run.id, name)} sends it; add any payload as JSON."
            case "event":
                yield f"{_command('publish', name, 'JSON')} publishes the event."
            case "remote_step":
                yield f'Check that a worker with the handler "{name}" is running.'
            case "limit" | "concurrency":
                yield f"{_command('list', '--status', 'running')} has those that may hold one."
            case "singleton":
                yield "It begins once the runs ahead of it under that key have ended."
