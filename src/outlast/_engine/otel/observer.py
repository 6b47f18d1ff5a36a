"""Turns what an engine does into spans and metrics. It is never told of replay."""

import asyncio
import contextlib
import functools
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind

from outlast._engine.otel import spans
from outlast._engine.otel.meters import Meters
from outlast._model.detail import read_detail
from outlast._model.errors import OutlastError
from outlast._model.status import Status
from outlast._workflow.steps import StepInfo
from outlast.stores.contract import StoredRun

if TYPE_CHECKING:
    from outlast._engine.facilities import Facilities

P = ParamSpec("P")
T = TypeVar("T")

_SCOPE = "outlast"
_RUNS_PER_READ = 500
_LAST_REPORTS_S = 1.0


@dataclass(slots=True)
class Opening:
    """A run's beginning, which counts once the run's next write is durable."""

    span: Span | None
    queued_s: float | None


@dataclass(slots=True)
class StepWatch:
    observer: "Observer"
    workflow: str | None
    name: str
    span: Span | None
    began_at: float

    def end(self, outcome: str, failure: Mapping[str, Any] | None = None) -> None:
        self.observer.step_ends(self, outcome, failure)


def _harmless(
    method: Callable[Concatenate["Observer", P], T],
) -> Callable[Concatenate["Observer", P], T | None]:
    """A sampler or a processor is the application's code, and its faults must not reach a run."""

    @functools.wraps(method)
    def guarded(self: "Observer", /, *args: P.args, **options: P.kwargs) -> T | None:
        try:
            return method(self, *args, **options)
        except Exception as error:
            self._facilities.complain("Traces or metrics are being lost.", error)
            return None

    return guarded


class Observer:
    next_at = None  # as a `Service`, it has nothing that a run waits for

    def __init__(self, facilities: "Facilities", tracer_provider: Any, meter_provider: Any) -> None:
        self._facilities = facilities
        self._tracer: trace.Tracer | None = None
        self._meters: Meters | None = None
        self._reports: set[asyncio.Task[None]] = set()
        # The engine may have been opened in a request, whose span and baggage are no run's.
        for own in (facilities.context, facilities.callback_context, facilities.committer.context):
            own.run(spans.make_current, None)
        if tracer_provider is not None:
            self._tracer = tracer_provider.get_tracer(_SCOPE)
        if meter_provider is not None:
            try:
                self._meters = Meters(facilities, meter_provider.get_meter(_SCOPE))
            except Exception as error:  # the program may have an older one, for its own use
                facilities.complain("No metrics are sent. They need OpenTelemetry 1.30.", error)

    @_harmless
    def caller(self) -> str | None:
        """The context of the span that the calling code is in."""
        return None if self._tracer is None else spans.text_of(trace.get_current_span())

    # Runs

    @_harmless
    def open_run(self, run: StoredRun) -> Opening | None:
        """Give the run a trace, unless it has one."""
        ties, span, queued_s = run.ties, None, None
        # One that was blocked in its first turn has no journal, but it has a detail.
        if not (run.has_journal or ties.generation > 1 or run.detail is not None):
            queued_s = max(0.0, self._facilities.now() - max(run.created_at, run.wake_at or 0.0))
        if self._tracer is not None and ties.trace is None:
            # An endless run would make an endless trace, so each generation has its own.
            is_first = ties.generation == 1
            span = spans.begin(
                self._tracer,
                f"start {run.workflow}",
                self._about(run),
                parent=ties.origin if is_first else None,
                linked=None if is_first else ties.origin,
                kind=SpanKind.CONSUMER,
                ago_s=queued_s or 0.0,
            )
            run.ties = replace(ties, trace=spans.text_of(span))
        return None if span is None and queued_s is None else Opening(span, queued_s)

    @_harmless
    def run_opened(self, run: StoredRun, opening: Opening) -> None:
        if self._meters is not None and opening.queued_s is not None:
            self._meters.run_began(run, opening.queued_s, opening.span)
        if opening.span is not None:
            opening.span.end()

    @_harmless
    def run_ended(self, run: StoredRun) -> None:
        lasted_s, span = max(0.0, self._facilities.now() - run.created_at), None
        if self._tracer is not None:
            name, parent = f"run {run.workflow}", run.ties.trace_context
            about = {**self._about(run), "outlast.status": run.status.value}
            span = spans.begin(self._tracer, name, about, parent=parent, ago_s=lasted_s)
            error = read_detail(run.detail).error
            if error is not None and run.status is not Status.CANCELLED:
                spans.mark_failed(span, {"type": error.type, "message": error.message})
            span.end()
        if self._meters is not None:
            self._meters.run_ended(run, lasted_s, span)

    def ended_without_owners(self, run_ids: Sequence[str]) -> None:
        self._reports.add(report := self._facilities.spawn(self._report_endings(run_ids)))
        report.add_done_callback(self._reports.discard)

    async def finish_reports(self) -> None:
        """A client may well close as soon as it has cancelled a run."""
        if self._reports:
            await asyncio.wait(self._reports, timeout=_LAST_REPORTS_S)

    async def _report_endings(self, run_ids: Sequence[str]) -> None:
        facilities = self._facilities
        for first in range(0, len(run_ids), _RUNS_PER_READ):
            some = run_ids[first : first + _RUNS_PER_READ]
            read = functools.partial(facilities.store.get_runs, facilities.namespace, some)
            with contextlib.suppress(OutlastError):
                for run in await facilities.ask(read):
                    if run.status.terminal:
                        self.run_ended(run)

    def _about(self, run: StoredRun) -> dict[str, str | int]:
        about: dict[str, str | int] = {
            "outlast.namespace": self._facilities.namespace,
            "outlast.run.id": run.id,
            "outlast.workflow": run.workflow,
        }
        if run.version:
            about["outlast.workflow.version"] = run.version
        return about

    # Steps

    @_harmless
    def step_begins(
        self, step: StepInfo, kind: str, workflow: str | None, parent: str | None
    ) -> StepWatch:
        """Call it in the step's own context, where its span becomes the current one."""
        span = None
        if self._tracer is not None:
            about: dict[str, str | int] = {
                "outlast.namespace": self._facilities.namespace,
                "outlast.run.id": step.run_id,
                "outlast.step": step.name,
                "outlast.step.kind": kind,
                "outlast.step.attempt": step.attempt,
            }
            if workflow is not None:
                about["outlast.workflow"] = workflow
            span = spans.begin(self._tracer, f"step {step.name}", about, parent=parent)
            spans.make_current(span)
        return StepWatch(self, workflow, step.name, span, time.monotonic())

    @_harmless
    def step_ends(self, watch: StepWatch, outcome: str, failure: Mapping[str, Any] | None) -> None:
        if self._meters is not None:
            lasted_s = time.monotonic() - watch.began_at
            self._meters.step_ended(watch.workflow, watch.name, outcome, lasted_s, watch.span)
        if (span := watch.span) is not None:
            span.set_attribute("outlast.outcome", outcome)
            if failure is not None:
                spans.mark_failed(span, failure)
            span.end()

    # A worker's standing duty

    @_harmless
    def look(self) -> None:
        if self._meters is not None:
            self._meters.look()

    def close(self) -> None:
        """The providers are the application's, and so is flushing them."""
