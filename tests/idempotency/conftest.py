import pytest

from outlast.idempotency import (
    MemoryIdempotencyStore,
    PostgresIdempotencyStore,
    SqliteIdempotencyStore,
)
from outlast.testing import MutableClock
from tests.idempotency.support import own_schema, with_notes


@pytest.fixture
def clock():
    return MutableClock(1_700_000_000)


@pytest.fixture
def memory(clock):
    with with_notes(MemoryIdempotencyStore(clock=clock.now)) as store:
        yield store


@pytest.fixture
def sqlite(clock, tmp_path):
    with with_notes(SqliteIdempotencyStore(tmp_path / "app.db", clock=clock.now)) as store:
        yield store


@pytest.fixture
def postgres(clock, postgres_url):
    with with_notes(PostgresIdempotencyStore(own_schema(postgres_url), clock=clock.now)) as store:
        yield store


@pytest.fixture
def store(backend, request):
    """The test runs on SQLite, and again on PostgreSQL."""
    return request.getfixturevalue(backend)
