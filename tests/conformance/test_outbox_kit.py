from dataclasses import replace

import pytest

from outlast.outbox import MemoryOutboxStore, SqliteOutboxStore
from outlast.testing.conformance import OutboxStoreConformance
from tests.conformance.broken_outbox_stores import BROKEN, DictStore
from tests.conformance.receipts import check_receipts, failed_properties
from tests.outbox.support import watch_connections


class TestMemory(OutboxStoreConformance):
    def new_store(self):
        return MemoryOutboxStore()


class TestSqlite(OutboxStoreConformance):
    @pytest.fixture(autouse=True)
    def _file(self, tmp_path, monkeypatch):
        self.path = tmp_path / "outbox.db"
        self.connections = watch_connections(monkeypatch)

    def new_store(self):
        return SqliteOutboxStore(self.path)

    def another_handle(self, store):
        return SqliteOutboxStore(self.path)

    async def sever(self, store):
        self.connections.pop().close()


def kit_for(kind):
    class Kit(OutboxStoreConformance):
        def new_store(self):
            return kind()

        def another_handle(self, store):
            return store.handle()

        async def sever(self, store):
            store.sever()

    return Kit


def test_the_store_that_is_broken_here_passes_when_whole():
    assert failed_properties(kit_for(DictStore)) == set()


def test_each_broken_store_fails_the_properties_that_the_docs_list():
    failures = {fault: failed_properties(kit_for(kind)) for fault, kind in BROKEN.items()}
    check_receipts("outbox-adapters.md", OutboxStoreConformance, failures)


def test_a_failure_names_the_field_that_was_lost_even_if_no_repr_shows_it():
    class LosesTokens(DictStore):
        def put(self, key, old, new, content):
            return super().put(key, old, replace(new, token=None), content)

    with pytest.raises(AssertionError, match="in its token: expected 't', found None"):
        kit_for(LosesTokens)().test_an_item_comes_back_unchanged()
