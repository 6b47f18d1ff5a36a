"""The kit for idempotency stores."""

from outlast.testing.conformance._idempotency.kit import IdempotencyStoreConformance

__all__ = ["IdempotencyStoreConformance"]
