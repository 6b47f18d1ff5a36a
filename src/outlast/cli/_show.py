"""`outlast show`: all that is known about one run."""

import asyncio
import json
import sys
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import click

from outlast import (
    HistoryError,
    RunInfo,
    RunSummary,
    SerializationError,
    Status,
    StepRecord,
    StoreError,
    TimelineItem,
)
from outlast._model.durations import format_seconds
from outlast._showing.runs import workflow_of
from outlast._showing.text import clip, columns, ends_of, one_line
from outlast._showing.tracebacks import brief_failure
from outlast._showing.values import error_json, plain, summary_json
from outlast.cli._database import opened_for, reader
from outlast.cli._options import common_options, generation_option, run_argument
from outlast.cli._relatives import (
    Generation,
    children_lines,
    children_of,
    children_totals,
    earlier_generations,
    generation_lines,
)
from outlast.cli._streams import Stdout
from outlast.cli._why import holders_of, why

_SEE_ALL = "; --all shows everything"
_LABEL_WIDTH = 10
_LINE_CHARS = 100


@dataclass
class _Report:
    """As much of a run as could be read, and what could not."""

    run: RunInfo
    values: dict[str, Any] = field(default_factory=dict)
    steps: list[StepRecord] = field(default_factory=list)
    timeline: list[TimelineItem] = field(default_factory=list)
    shown_generation: int | None = None  # of the steps and the timeline, if it is an earlier one
    children: list[RunSummary] = field(default_factory=list)
    generations: list[Generation] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    holders: list[RunSummary] = field(default_factory=list)


@click.command(short_help="Show one run, with its timeline.")
@run_argument
@click.option("--all", "in_full", is_flag=True, help="Leave nothing out of a long run.")
@generation_option
@common_options
def show(
    run_id: str,
    in_full: bool,
    generation: int | None,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Show a run: how it stands, its input, its output or error, its steps and its timeline."""
    stdout = Stdout(sys.stdout)
    report = asyncio.run(_read(url, namespace, run_id, generation))
    if as_json:
        stdout.json(_as_json(report))
    else:
        stdout.lines(_as_text(report, in_full, stdout.width))


async def _read(url: str | None, namespace: str, run_id: str, generation: int | None) -> _Report:
    async with opened_for(reader(url, namespace), run_id) as engine:
        report = _Report(await engine.get_run(run_id))
        for name in ("input", "output") if report.run.status is Status.COMPLETED else ("input",):
            try:
                report.values[name] = plain(getattr(report.run, name))
            except (SerializationError, StoreError) as error:
                report.problems.append(str(error))
        report.holders = await holders_of(engine, report.run)
        report.children = await children_of(engine, run_id)
        report.generations = await earlier_generations(engine, report.run)
        report.shown_generation = None if generation == report.run.generation else generation
        try:
            history = await engine.get_history(run_id, generation=generation)
            report.steps, report.timeline = history.steps(), history.timeline()
        except (HistoryError, StoreError) as error:
            if str(error) not in report.problems:  # the input's blob is in the history too
                report.problems.append(str(error))
    return report


def _as_json(report: _Report) -> dict[str, Any]:
    return {
        **summary_json(report.run),
        "input": report.values.get("input"),
        "output": report.values.get("output"),
        "problems": report.problems,
        "children": [summary_json(child) for child in report.children],
        "earlier_generations": [
            {
                "generation": each.number,
                "status": each.status.value,
                "ended_at": plain(each.ended_at),
                "ending": each.ending,
            }
            for each in report.generations
        ],
        "steps": [
            {
                "number": step.number,
                "name": step.name,
                "remote": step.remote,
                "undoes": step.undoes,
                "status": step.status,
                "attempts": step.attempts,
                "started_at": plain(step.started_at),
                "ended_at": plain(step.ended_at),
                "error": error_json(step.error),
            }
            for step in report.steps
        ],
        "timeline": [
            {"at": plain(item.at), "kind": item.kind, "text": item.text} for item in report.timeline
        ],
    }


def _as_text(report: _Report, in_full: bool, width: int | None) -> Iterator[str]:
    for label, text in _facts(report, in_full):
        indented = "\n".join(" " * _LABEL_WIDTH + line for line in text.split("\n"))
        yield f"{label:{_LABEL_WIDTH}}{indented[_LABEL_WIDTH:]}"
    of = "" if report.shown_generation is None else f" of generation {report.shown_generation}"
    sections = (
        (f"Children: {children_totals(report.children)}", children_lines(report.children), 10, 0),
        ("Earlier generations", list(generation_lines(report.generations)), 0, 10),
        (f"Steps{of}", _step_totals(report.steps), 15, 5),
        (f"Timeline{of}", [_timeline_line(item) for item in report.timeline], 10, 30),
    )
    for heading, lines, first, last in sections:
        if lines:
            shown = lines if in_full else ends_of(lines, first, last, _SEE_ALL)
            if width is not None and not in_full:
                shown = [clip(line, max(width, 80) - 2) for line in shown]
            yield f"\n{heading}\n" + textwrap.indent("\n".join(shown), "  ")


def _facts(report: _Report, in_full: bool) -> Iterator[tuple[str, str]]:
    run = report.run
    workflow = workflow_of(run)
    yield "Run", str(run.id)
    yield "Workflow", workflow
    if run.parent is not None:
        yield "Parent", run.parent
    yield "Status", run.status + (f", in generation {run.generation}" if run.generation > 1 else "")
    if waits := [f"for {wait}" for wait in run.waiting_for if wait.kind != "worker"]:
        yield "Waiting", "\n".join(waits if in_full else ends_of(waits, 10, 0, _SEE_ALL))
    if run.blocked_reason is not None:
        yield "Reason", run.blocked_reason
    steps = report.steps if report.shown_generation is None else []
    for label, lines in why(run, steps, report.timeline, report.generations, report.holders):
        if lines:
            yield label, "\n".join(lines if in_full else ends_of(lines, 10, 0, _SEE_ALL))
    if run.tags:
        yield "Tags", ", ".join(run.tags)
    if run.priority:
        yield "Priority", str(run.priority)
    yield "Started", f"{run.created_at:%Y-%m-%d %H:%M:%S} UTC"
    updated = f"{run.updated_at:%Y-%m-%d %H:%M:%S} UTC"
    if run.status.terminal:
        took = format_seconds((run.updated_at - run.created_at).total_seconds())
        yield "Ended", f"{updated}, after {took}"
    else:
        yield "Updated", updated
    for name, value in report.values.items():
        yield name.capitalize(), _value_text(value, in_full)
    if (error := run.error) is not None:
        whole = error.traceback.rstrip() or str(error)
        yield "Error", whole if in_full else brief_failure(error)
    for undo in run.failed_undos:
        yield "Undo", str(undo)
    for problem in report.problems:
        yield "Damaged", problem


def _value_text(value: object, in_full: bool) -> str:
    if len(compact := json.dumps(value, ensure_ascii=False)) <= _LINE_CHARS - _LABEL_WIDTH:
        return compact
    lines = json.dumps(value, ensure_ascii=False, indent=2).split("\n")
    if not in_full:
        lines = [clip(line, 2 * _LINE_CHARS) for line in ends_of(lines, 20, 0, _SEE_ALL)]
    return "\n".join(lines)


def _step_totals(steps: list[StepRecord]) -> list[str]:
    totals: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        totals[step.name if step.undoes is None else f"{step.name} (undo)"][step.status] += 1
    return columns(
        [
            (name, ", ".join(f"{number:,} {status}" for status, number in statuses.items()))
            for name, statuses in totals.items()
        ]
    )


def _timeline_line(item: TimelineItem) -> str:
    line = str(item)
    return line if line.isprintable() else one_line(line)
