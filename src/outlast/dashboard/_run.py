"""The page of one run, and its values and its history as files."""

import asyncio
import re
from typing import Any

from starlette.responses import Response

from outlast import HistoryError, InvalidOptionError, RunInfo, Status, StoredValue
from outlast._showing.documents import history_text, json_bytes
from outlast._showing.runs import awaited_by
from outlast.dashboard._agents import approvals_in_turn
from outlast.dashboard._charts import rows_of
from outlast.dashboard._visit import Refusal, View, Visit

SPANS_PER_PAGE = 100
_MOST_CHILDREN = 10
_MOST_GENERATIONS = 8
_MOST_BYTES_SHOWN = 1024 * 1024  # a browser is slow to lay more out
_FORKABLE = ("step", "transaction", "remote_step", "child", "start_child")


async def run(visit: Visit) -> View:
    engine = visit.engine
    run = await engine.get_run(visit.id, read_blobs=False)
    generation = visit.number("generation") or run.generation
    values = {
        "run": run,
        "can_retry": run.status is Status.BLOCKED
        or (run.status.terminal and run.status is not Status.COMPLETED),
        "awaited": await awaited_by(engine, run),
        "children": await engine.scan_runs(parent=run.id, limit=_MOST_CHILDREN),
        "generation": generation,
        "earlier": None if generation == run.generation else generation,
        "generations": await _generations(visit, run, generation),
        **await approvals_in_turn(visit, run),
        **await _timeline(visit, run, generation),
    }
    return View("run", values, is_live=run.status is not Status.COMPLETED)


async def _generations(visit: Visit, run: RunInfo, shown: int) -> range:
    """Those to offer. A run that continued as new has no earlier one to show."""
    if run.generation == 1:
        return range(0)
    if shown == run.generation:
        try:
            await visit.engine.get_timeline(run.id, generation=shown - 1, limit=1)
        except (HistoryError, InvalidOptionError):
            return range(0)
    return range(max(1, run.generation - _MOST_GENERATIONS), run.generation + 1)


async def _timeline(visit: Visit, run: RunInfo, generation: int) -> dict[str, Any]:
    """The latest page, unless another is asked for. Without one, the rest is still shown."""
    start, is_current = visit.number("start"), generation == run.generation
    try:
        page = await visit.engine.get_timeline(
            run.id,
            generation=None if is_current else generation,
            start=-SPANS_PER_PAGE if start is None else start,
            limit=SPANS_PER_PAGE,
        )
    except (HistoryError, InvalidOptionError) as error:
        return {"damage": str(error), "rows": [], "unfinished": [], "forkable": [], "total": 0}
    return {
        "damage": None,
        "rows": rows_of(page.spans, run if is_current else None, visit.now),
        "total": page.total,
        "per_page": SPANS_PER_PAGE,
        "unfinished": page.unfinished if is_current else [],
        "forkable": [s for s in page.spans if is_current and s.kind in _FORKABLE and not s.undoes],
    }


async def value(visit: Visit) -> Response:
    """The whole of an input, an output, or the value of the span at a position."""
    engine, which = visit.engine, visit.text("of")
    found: StoredValue | None
    if which in ("input", "output"):
        run = await engine.get_run(visit.id)
        found = run.stored_input if which == "input" else run.stored_output
    else:
        page = await engine.get_timeline(
            visit.id,
            generation=visit.number("generation"),
            start=visit.number("of") or 0,
            limit=1,
            read_blobs=True,
        )
        found = page.spans[0].value if page.spans else None
    if found is None or found.json is None:
        raise Refusal(404, (found and found.problem) or "The run has no such value.")
    content = await asyncio.to_thread(json_bytes, found.json)
    if len(content) > _MOST_BYTES_SHOWN:
        return _download(content, f"{visit.id}-{which}")
    return Response(content, media_type="text/plain")


async def history(visit: Visit) -> Response:
    found = await visit.engine.get_history(visit.id, generation=visit.number("generation"))
    return _download(await asyncio.to_thread(lambda: json_bytes(history_text(found))), visit.id)


def _download(content: bytes, name: str) -> Response:
    file_name = re.sub(r"[^A-Za-z0-9_-]+", "_", name)[:100]
    headers = {"Content-Disposition": f'attachment; filename="{file_name}.json"'}
    return Response(content, headers=headers, media_type="application/json")
