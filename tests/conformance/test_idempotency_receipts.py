"""Each broken idempotency store fails the kit, and each property catches one."""

from outlast.testing.conformance import IdempotencyStoreConformance
from tests.conformance.broken_idempotency import BROKEN, OnMemory, Wrapped
from tests.conformance.receipts import check_receipts, failed_properties


def kit_of(kind):
    class Kit(OnMemory):
        def new_store(self, clock):
            return kind(super().new_store(clock))

    return Kit


def test_the_wrapper_alone_breaks_nothing():
    assert failed_properties(kit_of(Wrapped)) == set()


def test_the_receipts_in_the_docs_are_true():
    failures = {fault: failed_properties(kit_of(kind)) for fault, kind in BROKEN.items()}
    check_receipts("idempotency-adapters.md", IdempotencyStoreConformance, failures)
