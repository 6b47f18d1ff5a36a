"""The bundled transports pass the dispatch kit."""

from unittest import SkipTest

import pytest

from outlast.testing.conformance import RunDispatchConformance, StateStoreUnavailableError
from outlast.transports import DatabaseTransport, MemoryTransport, RedisTransport
from tests.conformance.receipts import properties


class TestDatabaseTransport(RunDispatchConformance):
    def new_transport(self):
        return DatabaseTransport()


class TestMemoryTransport(RunDispatchConformance):
    def new_transport(self):
        return MemoryTransport()


class TestRedisTransport(RunDispatchConformance):
    @pytest.fixture(autouse=True)
    def _server(self, redis_url):
        self.url = redis_url

    def new_transport(self):
        return RedisTransport(self.url)


def test_an_unavailable_backend_skips_every_case_with_one_warning(recwarn):
    class Away(RunDispatchConformance):
        def new_transport(self):
            raise StateStoreUnavailableError("no broker")

    for name in properties(Away):
        with pytest.raises(SkipTest, match="no broker"):
            getattr(Away(), f"test_{name}")()
    assert ["no broker" in str(warning.message) for warning in recwarn] == [True]
