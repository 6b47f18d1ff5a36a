"""SQLite passes the kit that users get, in a file and in memory."""

import contextlib
import sqlite3

import pytest

from outlast.stores import SqliteStore
from outlast.testing.conformance import StateStoreConformance


class TestInAFile(StateStoreConformance):
    @pytest.fixture(autouse=True)
    def _path(self, tmp_path):
        self.path = tmp_path / "runs.db"

    def new_store(self, clock):
        return contextlib.nullcontext(SqliteStore(self.path, clock=clock))

    def reopen(self, store, clock):
        return SqliteStore(self.path, clock=clock)

    def connect(self, store):
        return sqlite3.connect(self.path)


class TestInMemory(StateStoreConformance):
    # These would be skipped: nothing outlives this store, and no other connection reaches it.
    test_everything_survives_a_restart = None
    test_insert_shares_the_callers_transaction = None
    test_insert_of_a_taken_id_spoils_nothing = None

    def new_store(self, clock):
        return contextlib.nullcontext(SqliteStore(clock=clock))

    def reopen(self, store, clock):
        return None

    def connect(self, store):
        return None
