"""OpenTelemetry's own SDK, exporting to memory."""

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter


class Seen:
    def __init__(self, **tracing):
        self._exporter, self._reader = InMemorySpanExporter(), InMemoryMetricReader()
        self.tracing = TracerProvider(shutdown_on_exit=False, **tracing)
        self.tracing.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.metering = MeterProvider([self._reader], shutdown_on_exit=False)
        self.options = {"tracer_provider": self.tracing, "meter_provider": self.metering}
        self.span = self.tracing.get_tracer("app").start_as_current_span

    def close(self):
        self.tracing.shutdown()
        self.metering.shutdown()

    def spans(self, name=None):
        return [each for each in self._exporter.get_finished_spans() if name in (None, each.name)]

    def tree(self):
        """The path from its root to each span. A parent that was never exported is "?"."""
        by_id = {span.context.span_id: span for span in self.spans()}

        def path(span):
            if span.parent is None:
                return span.name
            parent = by_id.get(span.parent.span_id)
            return f"{'?' if parent is None else path(parent)} > {span.name}"

        return sorted(map(path, self.spans()))

    def points(self, name, *keys):
        """A metric's points, by the values of those attributes."""
        data = self._reader.get_metrics_data()
        return {
            tuple(point.attributes.get(f"outlast.{key}") for key in keys): point
            for resource in (data.resource_metrics if data else ())
            for scope in resource.scope_metrics
            for metric in scope.metrics
            if metric.name == name
            for point in metric.data.data_points
        }
