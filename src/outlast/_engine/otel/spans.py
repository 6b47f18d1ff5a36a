"""Makes spans, and writes their contexts as the text that runs and remote tasks carry.

No span stays open while a run waits, since a crash would lose it and orphan its children. A short
span marks the start, and all others are its children.
"""

import time
from collections.abc import Mapping
from typing import Any, TypeAlias

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode, Tracer
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

Attributes: TypeAlias = Mapping[str, str | int]

_W3C = TraceContextTextMapPropagator()
_HEADERS = ("traceparent", "tracestate")


def context_with(span: Span | None) -> context.Context:
    """That span, and nothing of the current context."""
    return trace.set_span_in_context(span or trace.INVALID_SPAN, context.Context())


def text_of(span: Span) -> str | None:
    """Its `traceparent` and, after a space, any `tracestate`. None for a span of no trace."""
    headers: dict[str, str] = {}
    _W3C.inject(headers, context_with(span))
    return " ".join(headers[name] for name in _HEADERS if name in headers) or None


def _context_of(text: str | None) -> context.Context:
    """Never the current one, which belongs to whoever happened to wake the worker."""
    headers = dict(zip(_HEADERS, text.split(" ", 1), strict=False)) if text else {}
    return _W3C.extract(headers, context.Context())


def begin(
    tracer: Tracer,
    name: str,
    attributes: Attributes,
    *,
    parent: str | None,
    linked: str | None = None,
    kind: SpanKind = SpanKind.INTERNAL,
    ago_s: float = 0.0,
) -> Span:
    """`ago_s` is a duration and not a time, since the database's clock may not be this host's."""
    links = [Link(trace.get_current_span(_context_of(linked)).get_span_context())] if linked else []
    began_ns = max(1, time.time_ns() - round(ago_s * 1e9))
    return tracer.start_span(name, _context_of(parent), kind, attributes, links, began_ns)


def make_current(span: Span | None) -> None:
    """For good: call it in a context that is the engine's own."""
    context.attach(context_with(span))


def mark_failed(span: Span, failure: Mapping[str, Any]) -> None:
    kind, message = str(failure["type"]), str(failure["message"])
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR, f"{kind}: {message}")
    event = {"exception.type": kind, "exception.message": message}
    if "traceback" in failure:
        event["exception.stacktrace"] = str(failure["traceback"])
    span.add_event("exception", event)
