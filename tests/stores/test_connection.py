"""Ctrl-C can strike a commit, because small ones run on the event loop's own thread."""

import contextlib
import sqlite3

import pytest

from outlast.stores.sqlite.connection import Connection


@pytest.mark.parametrize("struck", ["BEGIN IMMEDIATE", "CREATE TABLE t (x)", "COMMIT"])
def test_ctrl_c_after_any_statement_leaves_no_transaction_open(tmp_path, struck):
    class Interrupted(sqlite3.Connection):
        def execute(self, statement):
            cursor = super().execute(statement)
            if statement == struck:
                raise KeyboardInterrupt
            return cursor

    db = sqlite3.connect(tmp_path / "runs.db", isolation_level=None, factory=Interrupted)
    with contextlib.closing(Connection(db, "runs.db")) as connection:
        with pytest.raises(KeyboardInterrupt):
            connection.run(lambda db: db.execute("CREATE TABLE t (x)"), "BEGIN IMMEDIATE")
        assert not db.in_transaction
