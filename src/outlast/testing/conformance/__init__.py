"""The kits that define "correct" for an adapter. Subclass one in any pytest suite."""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports

if TYPE_CHECKING:
    from outlast.testing.conformance._admission import AdmissionConformance
    from outlast.testing.conformance._blobs import (
        BlobFilenameConformance,
        BlobStoreConformance,
        Durable,
        KeepsNothing,
    )
    from outlast.testing.conformance._dispatch import RunDispatchConformance
    from outlast.testing.conformance._idempotency import IdempotencyStoreConformance
    from outlast.testing.conformance._mid_turn import assert_mid_turn_child_wake
    from outlast.testing.conformance._outbox import OutboxStoreConformance
    from outlast.testing.conformance._store.kit import StateStoreConformance
    from outlast.testing.conformance._unavailable import StateStoreUnavailableError

__all__ = [
    "AdmissionConformance",
    "BlobFilenameConformance",
    "BlobStoreConformance",
    "Durable",
    "IdempotencyStoreConformance",
    "KeepsNothing",
    "OutboxStoreConformance",
    "RunDispatchConformance",
    "StateStoreConformance",
    "StateStoreUnavailableError",
    "assert_mid_turn_child_wake",
]

# Imported on first use, so that one kit does not load the others.
_HOMES = {
    "AdmissionConformance": "._admission",
    "BlobFilenameConformance": "._blobs",
    "BlobStoreConformance": "._blobs",
    "Durable": "._blobs",
    "IdempotencyStoreConformance": "._idempotency",
    "KeepsNothing": "._blobs",
    "OutboxStoreConformance": "._outbox",
    "RunDispatchConformance": "._dispatch",
    "StateStoreConformance": "._store.kit",
    "StateStoreUnavailableError": "._unavailable",
    "assert_mid_turn_child_wake": "._mid_turn",
}

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, _HOMES)
