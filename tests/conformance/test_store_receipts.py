"""The state store's kit fails each broken store, on exactly the properties that the docs name."""

import contextlib
import sqlite3
import tempfile
from pathlib import Path

import pytest

from outlast.testing.conformance import StateStoreConformance
from tests.conformance import broken_stores
from tests.conformance.receipts import check_receipts, failed_properties

BASES = (broken_stores.Broken, broken_stores.Racy)
BROKEN = [
    each
    for each in vars(broken_stores).values()
    if isinstance(each, type) and issubclass(each, BASES) and each not in BASES
]


def kit_for(kind):
    class Kit(StateStoreConformance):
        patience_s = 0.5 if kind is broken_stores.Deaf else 10

        @contextlib.contextmanager
        def new_store(self, clock):
            if kind.in_a_file:
                with tempfile.TemporaryDirectory() as folder:
                    yield kind(Path(folder, "runs.db"), clock=clock)
            else:
                yield kind(clock=clock)

        def reopen(self, store, clock):
            return store.path and kind(store.path, clock=clock)

        def connect(self, store):
            return store.path and sqlite3.connect(store.path)

    return Kit


def test_the_base_of_the_broken_stores_is_sound():
    assert failed_properties(kit_for(broken_stores.Broken)) == set()


@pytest.mark.timeout(280)  # it is the whole kit, some 35 times over
def test_each_broken_store_fails_what_the_docs_say():
    failures = {kind.__doc__: failed_properties(kit_for(kind)) for kind in BROKEN}
    check_receipts("adapters.md", StateStoreConformance, failures)
