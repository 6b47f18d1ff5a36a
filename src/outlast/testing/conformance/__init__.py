"""The kits that define "correct" for an adapter. Subclass one in any pytest suite."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from outlast.testing.conformance._admission import AdmissionConformance
    from outlast.testing.conformance._dispatch import RunDispatchConformance
    from outlast.testing.conformance._mid_turn import assert_mid_turn_child_wake
    from outlast.testing.conformance._store.kit import StateStoreConformance
    from outlast.testing.conformance._unavailable import StateStoreUnavailableError

__all__ = [
    "AdmissionConformance",
    "RunDispatchConformance",
    "StateStoreConformance",
    "StateStoreUnavailableError",
    "assert_mid_turn_child_wake",
]

# Imported on first use, so that one kit does not load the others.
_HOMES = {
    "AdmissionConformance": "._admission",
    "RunDispatchConformance": "._dispatch",
    "StateStoreConformance": "._store.kit",
    "StateStoreUnavailableError": "._unavailable",
    "assert_mid_turn_child_wake": "._mid_turn",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(_HOMES[name], __name__), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
