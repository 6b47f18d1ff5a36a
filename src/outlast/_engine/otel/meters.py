"""The instruments, and the counting of runs that feeds the gauges."""

import asyncio
import contextlib
from typing import TYPE_CHECKING

from opentelemetry.metrics import Histogram, Meter
from opentelemetry.trace import Span

from outlast._engine.otel.spans import context_with
from outlast._model.errors import OutlastError
from outlast._model.status import Status
from outlast.stores.contract import StoredRun

if TYPE_CHECKING:
    from outlast._engine.facilities import Facilities

MAX_STEP_NAMES = 500  # a name may be made from data, and each is a series that someone pays for
MAX_COUNTED = 100_000
COUNT_EVERY_S = 10.0

_OTHER_STEPS = "(other)"
_BUCKETS_S = (
    *(0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0),
    *(60.0, 300.0, 1_800.0, 3_600.0, 21_600.0, 86_400.0, 604_800.0),
)


class Meters:
    """A measurement comes with the span that its exemplar should point to."""

    def __init__(self, facilities: "Facilities", meter: Meter) -> None:
        def seconds(name: str, meaning: str) -> Histogram:
            return meter.create_histogram(
                name, "s", meaning, explicit_bucket_boundaries_advisory=_BUCKETS_S
            )

        self._facilities = facilities
        self._here = {"outlast.namespace": facilities.namespace}
        self._queue_time = seconds("outlast.run.queue_time", "From due to begun")
        self._run_duration = seconds("outlast.run.duration", "From a run's start to its end")
        self._step_duration = seconds("outlast.step.duration", "Of one attempt")
        self._ended = meter.create_counter("outlast.runs.ended", "{run}", "Runs that ended")
        # Not observed by callbacks, which can never be taken back when an engine closes.
        self._open = meter.create_gauge("outlast.runs.open", "{run}", "Runs that have not ended")
        self._step_names: set[str] = set()
        self._counts: dict[Status, int] = {}
        self._counting: asyncio.Task[None] | None = None
        self._count_at = 0.0

    def run_began(self, run: StoredRun, queued_s: float, span: Span | None) -> None:
        about = {**self._here, "outlast.workflow": run.workflow}
        self._queue_time.record(queued_s, about, context_with(span))

    def run_ended(self, run: StoredRun, lasted_s: float, span: Span | None) -> None:
        about = {**self._here, "outlast.workflow": run.workflow, "outlast.status": run.status.value}
        self._ended.add(1, about, context_with(span))
        self._run_duration.record(lasted_s, about, context_with(span))

    def step_ended(
        self, workflow: str | None, name: str, outcome: str, lasted_s: float, span: Span | None
    ) -> None:
        if len(self._step_names) < MAX_STEP_NAMES:
            self._step_names.add(name)
        step = name if name in self._step_names else _OTHER_STEPS
        about = {**self._here, "outlast.step": step, "outlast.outcome": outcome}
        if workflow is not None:
            about["outlast.workflow"] = workflow
        self._step_duration.record(lasted_s, about, context_with(span))

    def look(self) -> None:
        """Set each time, since a reader is given only what was set since it last read."""
        self._show_counts()
        facilities = self._facilities
        is_counting = self._counting is not None and not self._counting.done()
        if not is_counting and (now := facilities.runtime.monotonic()) >= self._count_at:
            self._count_at = now + COUNT_EVERY_S
            self._counting = facilities.spawn(self._count())

    async def _count(self) -> None:
        store, namespace = self._facilities.store, self._facilities.namespace

        def count() -> dict[Status, int]:
            statuses = (status for status in Status if not status.terminal)
            return {each: store.count_runs(namespace, each, MAX_COUNTED) for each in statuses}

        counts = {}  # no figure is better than an old one
        with contextlib.suppress(OutlastError):  # the worker's own claims report it
            counts = await self._facilities.ask(count)
        self._counts = counts
        self._show_counts()

    def _show_counts(self) -> None:
        for status, count in self._counts.items():
            self._open.set(count, {**self._here, "outlast.status": status.value})
