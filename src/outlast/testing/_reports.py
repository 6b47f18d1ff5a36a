"""Runs in words, for the reader of a failed test."""

import textwrap
from collections.abc import Callable, Iterable

from outlast._engine import views
from outlast._model.durations import format_seconds
from outlast._model.limits import printable
from outlast._model.runs import Wait
from outlast._model.status import Status
from outlast.stores.contract import LoadedRun, StoredRun
from outlast.testing._sideshow import STOPS_PER_SCHEDULE

TIMELINES_SHOWN = 5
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


def has_stopped(run: StoredRun) -> bool:
    return run.status.terminal or run.status is Status.BLOCKED


def remedies(run: StoredRun, has_handler: Callable[[str], bool]) -> list[str]:
    """What a test could do for a run that waits."""
    lines = []
    for wait in waits_of(run):
        if wait.kind == "signal":
            lines.append(f'Send it with await t.signal("{run.id}", "{wait.name}", payload).')
        elif wait.kind == "event":
            lines.append(f'Publish it with await t.publish("{wait.name}", payload).')
        elif wait.kind in ("child", "limit", "concurrency", "singleton"):
            lines.append("It waits for other runs: see what those wait for in their timelines.")
        elif wait.kind == "remote_step" and not has_handler(wait.name or ""):
            lines.append(f'Serve it with t.transport.handle("{wait.name}", fn).')
        elif wait.kind != "remote_step":
            lines.append("The clock moves only with t.tick and t.finish.")
    return list(dict.fromkeys(lines))


def cannot_finish(run: StoredRun, remedies: list[str], has_schedules: bool) -> AssertionError:
    lines = [f'Run "{run.id}" cannot finish: it is {standing_of(run)}.', *remedies]
    if has_schedules:
        lines.append(
            f"Up to {STOPS_PER_SCHEDULE} ticks of each schedule did not move it. If a "
            "later one would, use t.tick(duration, stepwise=True)."
        )
    return AssertionError(printable("\n".join(lines)))


def endless(run: StoredRun, timers: int, seconds: float) -> AssertionError:
    message = (
        f'Run "{run.id}" has not ended after {timers:,} timers and {format_seconds(seconds)}: it '
        f"is {standing_of(run)}.\n"
        "If a run loops for ever, test it with t.tick. Otherwise raise max_timers=."
    )
    return AssertionError(printable(message))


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


def most_telling(runs: Iterable[StoredRun], message: str) -> list[StoredRun]:
    """Those that the error names, then those that did not complete, then the latest."""
    ranked = sorted(runs, key=lambda r: (f'"{r.id}"' in message, r.status is not Status.COMPLETED))
    return ranked[-TIMELINES_SHOWN:]
