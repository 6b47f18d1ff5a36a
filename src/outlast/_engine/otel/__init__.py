"""Traces and metrics. Only `finding` may be imported where OpenTelemetry is not installed."""
