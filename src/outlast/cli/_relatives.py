"""For `outlast show`: a run's children, and its own earlier generations."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from outlast import BlobError, Engine, HistoryError, InvalidOptionError, RunSummary, Status
from outlast._showing.runs import detail_of
from outlast._showing.text import columns, one_line
from outlast.cli._database import each_run

_GENERATIONS_LOOKED_AT = 100  # a run that continues as new may have had millions


@dataclass(frozen=True)
class Generation:
    number: int
    status: Status
    ended_at: datetime | None
    ending: str


async def children_of(engine: Engine, run_id: str) -> list[RunSummary]:
    """Oldest first."""
    return [child async for child in each_run(engine, parent=run_id)][::-1]


async def earlier_generations(engine: Engine, run: RunSummary) -> list[Generation]:
    """Those that a retry ended. One that continued as new is not kept."""
    found = []
    for number in range(max(1, run.generation - _GENERATIONS_LOOKED_AT), run.generation):
        with contextlib.suppress(InvalidOptionError, HistoryError, BlobError):
            history = await engine.get_history(run.id, generation=number)
            last = history.timeline()[-1:]
            ending = last[0].text if last and last[0].kind == "end" else history.status.value
            found.append(Generation(number, history.status, last[0].at if last else None, ending))
    return found


def children_totals(children: Sequence[RunSummary]) -> str:
    totals = Counter(child.status for child in children)
    return ", ".join(f"{number:,} {status}" for status, number in totals.items())


def children_lines(children: Sequence[RunSummary]) -> list[str]:
    """Those that may need attention come first, so that a long list does not hide them."""
    ordered = sorted(children, key=lambda child: child.status is Status.COMPLETED)
    return columns([(each.id, each.workflow, each.status, detail_of(each)) for each in ordered])


def generation_lines(generations: Sequence[Generation]) -> Iterator[str]:
    for each in generations:
        when = "" if each.ended_at is None else f"{each.ended_at:%Y-%m-%d %H:%M:%S}  "
        yield f"{each.number}  {when}{one_line(each.ending)}"
