"""Decides where an engine's traces and metrics go, without importing OpenTelemetry for nothing."""

import sys
from typing import TYPE_CHECKING

from outlast._model.errors import InvalidOptionError

if TYPE_CHECKING:
    from outlast._engine.facilities import Facilities
    from outlast._engine.otel.observer import Observer

# For each option: the part of the API, which its stand-ins come from, and the class that it names.
_APIS = {
    "tracer_provider": ("opentelemetry.trace", "TracerProvider"),
    "meter_provider": ("opentelemetry.metrics", "MeterProvider"),
}


def check_provider(given: object, option: str) -> None:
    api, name = _APIS[option]
    if given is not None and not isinstance(given, getattr(sys.modules.get(api), name, ())):
        raise InvalidOptionError(
            f"{option} is a {type(given).__name__}. Give an OpenTelemetry {name}, or leave it out."
        )


def observer_for(facilities: "Facilities") -> "Observer | None":
    settings, use_global = facilities.settings, not facilities.runtime.is_virtual
    tracing = _provider(settings.tracer_provider, "tracer_provider", use_global)
    metering = _provider(settings.meter_provider, "meter_provider", use_global)
    if tracing is None and metering is None:
        return None
    from outlast._engine.otel.observer import Observer

    return Observer(facilities, tracing, metering)


def _provider(given: object, option: str, use_global: bool) -> object:
    """None if it would record nothing. A program that has not imported the API has set up none."""
    api, _ = _APIS[option]
    if given is None and use_global and api in sys.modules:
        given = getattr(sys.modules[api], f"get_{option}")()
    return None if type(given).__module__.startswith(api) else given
