"""PostgreSQL passes the kit that users get, directly and through a transaction pooler."""

import contextlib

import psycopg
import pytest

from outlast.stores import PostgresStore
from outlast.testing.conformance import StateStoreConformance
from tests.support.services import split_schema


class TestDirectly(StateStoreConformance):
    @pytest.fixture(autouse=True)
    def _url(self, postgres_url):
        self.url = postgres_url

    def new_store(self, clock):
        return contextlib.nullcontext(PostgresStore(self.url, clock=clock))

    def reopen(self, store, clock):
        return PostgresStore(self.url, clock=clock)

    def connect(self, store):
        return psycopg.connect(split_schema(self.url)[0], prepare_threshold=None)


class TestThroughPgBouncer(TestDirectly):
    @pytest.fixture(autouse=True)
    def _url(self, pooled_url):
        self.url = pooled_url
