"""The pages on many runs: the overview, the list, a search, and workers with their schedules."""

from starlette.responses import RedirectResponse, Response

from outlast import RunSummary, Status
from outlast.dashboard._charts import WINDOWS, chart_of
from outlast.dashboard._visit import Refusal, View, Visit, link
from outlast.dashboard._wording import awaits_approval

RUNS_PER_PAGE = 50
MOST_COUNTED = 100_000
_MOST_TROUBLED = 8
_UNFINISHED_LOOKED_AT = 200
_LOOKED_AT_FOR_TEXT = 5_000


async def overview(visit: Visit) -> View:
    engine, name = visit.engine, visit.text("window") or "1h"
    if (window := WINDOWS.get(name)) is None:
        raise Refusal(400, f"The window is {name!r:.40}. Give one of: {', '.join(WINDOWS)}.")
    periods = await engine.count_ended_runs(
        period=window.period, periods=window.periods, limit=MOST_COUNTED
    )
    unfinished = [Status.PENDING, Status.RUNNING, Status.SUSPENDED]
    waiting = await engine.list_runs(status=unfinished, limit=_UNFINISHED_LOOKED_AT)
    troubled = [
        # Apart, since a blocked run waits for a person however old it is.
        *await engine.list_runs(status=Status.BLOCKED, limit=_MOST_TROUBLED),
        *[run for run in waiting if awaits_approval(run)][:_MOST_TROUBLED],
        *[run for run in waiting if _is_retrying(run)][:_MOST_TROUBLED],
        *await engine.list_runs(status=[Status.FAILED, Status.DEAD], limit=_MOST_TROUBLED),
    ]
    ended = [Status.COMPLETED, Status.CANCELLED, Status.FAILED, Status.DEAD]
    values = {
        "counts": await engine.count_runs(limit=MOST_COUNTED + 1),
        "most_counted": MOST_COUNTED,
        "windows": list(WINDOWS),
        "window": name,
        "period": window.period,
        "throughput": chart_of(periods, ended, window),
        "failures": chart_of(periods, ended[2:], window),
        "troubled": list({run.id: run for run in troubled}.values()),
        "unserved": list({(r.workflow, r.version): r for r in waiting if not r.served}.values()),
        "latest": await engine.list_runs(limit=_MOST_TROUBLED),
    }
    return View("overview", values)


def _is_retrying(run: RunSummary) -> bool:
    return any(wait.kind == "retry" for wait in run.waiting_for)


async def runs(visit: Visit) -> View:
    engine, after = visit.engine, visit.text("after")
    filters = {name: visit.text(name) for name in ("status", "workflow", "tag", "parent")}
    found = await engine.scan_runs(**filters, after=after, limit=RUNS_PER_PAGE)
    workflows = {name for each in await engine.list_workers() for name, _ in each.workflows}
    values = {
        "found": found,
        "stopped_early": found.after is not None and len(found.runs) < RUNS_PER_PAGE,
        "filters": filters,
        "after": after,
        "statuses": list(Status),
        "workflows": sorted(workflows | {run.workflow for run in found.runs}),
    }
    return View("runs", values)


async def search(visit: Visit) -> View | Response:
    engine, text = visit.engine, (visit.text("q") or "").strip()
    if not text:
        return RedirectResponse(link("runs"), 303)
    by_prefix = await engine.find_runs(text, limit=RUNS_PER_PAGE + 1)
    if [run.id for run in by_prefix] == [text]:
        return RedirectResponse(link("run", id=text), 303)
    is_full = len(by_prefix) > RUNS_PER_PAGE
    latest = [] if is_full else await engine.list_runs(limit=_LOOKED_AT_FOR_TEXT)
    by_part = [run for run in latest if text.casefold() in run.id.casefold()]
    found = list({run.id: run for run in (*by_prefix, *by_part)}.values())
    values = {
        "text": text,
        "runs": found[:RUNS_PER_PAGE],
        "has_more": len(found) > RUNS_PER_PAGE,
        "is_prefix": is_full,
        "looked_at": len(latest) if len(latest) == _LOOKED_AT_FOR_TEXT else None,
        "tagged": await engine.list_runs(tag=text, limit=_MOST_TROUBLED),
    }
    return View("search", values, is_live=False)


async def workers(visit: Visit) -> View:
    engine = visit.engine
    values = {"workers": await engine.list_workers(), "schedules": await engine.list_schedules()}
    return View("workers", values)
