"""The bundled idempotency stores pass the kit that users get."""

import pytest

from outlast.idempotency import PostgresIdempotencyStore, SqliteIdempotencyStore
from outlast.testing.conformance import IdempotencyStoreConformance
from tests.conformance.broken_idempotency import OnMemory, close_sqlite_connections
from tests.idempotency.support import cut_postgres_connections, own_schema


class TestMemory(OnMemory):
    pass


class TestSqlite(IdempotencyStoreConformance):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.path = tmp_path / "app.db"

    def new_store(self, clock):
        return SqliteIdempotencyStore(self.path, clock=clock.now)

    def cut_connections(self, store):
        close_sqlite_connections(store)


class TestPostgres(IdempotencyStoreConformance):
    @pytest.fixture(autouse=True)
    def _schema(self, postgres_url):
        self.url = postgres_url

    def new_store(self, clock):
        return PostgresIdempotencyStore(own_schema(self.url), clock=clock.now, max_transactions=2)

    def cut_connections(self, store):
        cut_postgres_connections(self.url)
