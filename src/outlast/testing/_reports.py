"""Runs in words, for the reader of a failed test."""

import textwrap

from outlast._engine import views
from outlast._model.limits import printable
from outlast._model.runs import Wait
from outlast._model.status import Status
from outlast.stores.contract import LoadedRun, StoredRun

_FIRST_LINES, _LAST_LINES = 10, 40


def waits_of(run: StoredRun) -> tuple[Wait, ...]:
    return views.summary_of(run, {(run.workflow, run.version)}).waiting_for


def standing_of(run: StoredRun) -> str:
    """The status, with the error or with what the run waits for."""
    if (error := views.summary_of(run, ()).error) is not None:
        return f"{run.status} with {error}"
    if run.status is Status.BLOCKED:
        return f"blocked: {views.summary_of(run, ()).blocked_reason}"
    if waits := waits_of(run):
        return f"{run.status}, waiting for {' and '.join(map(str, waits))}"
    return str(run.status)


def timeline_of(loaded: LoadedRun) -> str:
    run = loaded.run
    lines = [str(item) for item in views.history_of(loaded).timeline()]
    if (left_out := len(lines) - _FIRST_LINES - _LAST_LINES) > 1:
        lines[_FIRST_LINES:-_LAST_LINES] = [f"... {left_out:,} more ..."]
    error = views.info_of(run, (), None).error
    if error is not None and error.traceback:
        lines.append(error.traceback.rstrip())
    headline = f'Timeline of run "{run.id}" ({run.workflow}), now {standing_of(run)}'
    return printable("\n".join([headline, *(textwrap.indent(line, "  ") for line in lines)]))
