"""Cases on transactions that a store shares with a user's code."""

import contextlib
import uuid
from collections.abc import Callable
from typing import Any

import pytest

from outlast.stores.contract import Letter, StoredRun, TransactionFailed
from outlast.testing.conformance._store.bench import APPLIED, HERE, Bench, case, park, start


class _Orders:
    """A table of the user's, in the store's database."""

    def __init__(self, s: Bench) -> None:
        if not s.hooks.supports_transactions:
            pytest.skip("this store shares no transactions")
        self._s = s
        self._table = f"conformance_{uuid.uuid4().hex}"
        self._clerk = s.own("clerk")
        self._execute(f"CREATE TABLE {self._table} (n INTEGER PRIMARY KEY)")
        s.cleanup.callback(self._execute, f"DROP TABLE {self._table}")

    def add(self, connection: Any, n: int, letter_id: str = "1") -> Letter:
        self._s.hooks.execute(connection, f"INSERT INTO {self._table} VALUES ({n})")
        return Letter(letter_id, f"added {n}")

    def rows(self) -> list[int]:
        return [row[0] for row in self._execute(f"SELECT n FROM {self._table} ORDER BY n")]

    def _execute(self, statement: str) -> list[Any]:
        rows: list[Any] = []

        def work(connection: Any) -> Letter:
            rows[:] = self._s.hooks.execute(connection, statement)
            return Letter(uuid.uuid4().hex, "")

        assert _transact(self._s, self._clerk, work)
        return rows


def _transact(s: Bench, run: StoredRun, work: Callable[[Any], Letter]) -> bool:
    return s.store.transact(HERE, "a", run.id, run.epoch, work)


def _connect(s: Bench) -> Any:
    if (connection := s.hooks.connect(s.store)) is None:
        pytest.skip("no connection of an application's can reach this store")
    s.cleanup.callback(connection.close)
    return connection


class TransactionCases:
    @case
    @staticmethod
    def test_transact_commits_work_and_letter_once(s: Bench) -> None:
        orders, run = _Orders(s), s.own("x")
        assert _transact(s, run, lambda connection: orders.add(connection, 1))
        assert not _transact(s, run, lambda connection: orders.add(connection, 2))
        assert (orders.rows(), s.mail("x")) == ([1], ["added 1"])
        s.write(park(run))
        assert s.due() == ["x"]

    @case
    @staticmethod
    def test_transact_is_fenced(s: Bench) -> None:
        orders, stale = _Orders(s), s.own("x")
        s.claim(holding=["clerk"])
        assert not _transact(s, stale, lambda connection: orders.add(connection, 1))
        assert (orders.rows(), s.mail("x")) == ([], [])

    @case
    @staticmethod
    def test_work_that_fails_leaves_nothing(s: Bench) -> None:
        orders, run, error = _Orders(s), s.own("x"), KeyError("on purpose")

        def fail(connection: Any) -> Letter:
            orders.add(connection, 1)
            raise error

        def break_a_constraint(connection: Any) -> Letter:
            orders.add(connection, 1)
            return orders.add(connection, 1)

        with pytest.raises(TransactionFailed) as failed:
            _transact(s, run, fail)
        assert failed.value.error is error
        with pytest.raises(TransactionFailed):
            _transact(s, run, break_a_constraint)
        assert (orders.rows(), s.mail("x")) == ([], [])

    @case
    @staticmethod
    def test_work_can_neither_commit_nor_roll_back(s: Bench) -> None:
        orders, run = _Orders(s), s.own("x")

        def commit(connection: Any) -> Letter:
            orders.add(connection, 1)
            with contextlib.suppress(Exception):
                connection.commit()
            raise KeyError("on purpose")

        def roll_back(connection: Any) -> Letter:
            letter = orders.add(connection, 2)
            with contextlib.suppress(Exception):
                connection.rollback()
            return letter

        for work in (commit, roll_back):
            with contextlib.suppress(TransactionFailed):
                _transact(s, run, work)
        assert (orders.rows(), s.mail("x")) in [([], []), ([2], ["added 2"])]

    @case
    @staticmethod
    def test_insert_shares_the_callers_transaction(s: Bench) -> None:
        orders, connection = _Orders(s), _connect(s)
        for n, finish in enumerate((connection.rollback, connection.commit)):
            new = start("x", input=str(n), tags=("t",), letters=[Letter("1", "hello")])
            new.origin = "caller"
            assert s.store.insert(connection, HERE, new) is APPLIED
            orders.add(connection, n)
            assert s.store.load(HERE, "x") is None
            finish()
        (run,) = s.claim("b").runs
        assert (orders.rows(), run.input, run.tags, s.mail("x")) == ([1], "1", ("t",), ["hello"])
        assert run.ties.origin == "caller"

    @case
    @staticmethod
    def test_insert_of_a_taken_id_spoils_nothing(s: Bench) -> None:
        orders, connection = _Orders(s), _connect(s)
        s.write(start("x", input="1"))
        orders.add(connection, 1)
        assert s.store.insert(connection, HERE, start("x", input="2")) == s.run("x")
        orders.add(connection, 2)
        connection.commit()
        assert (orders.rows(), s.run("x").input) == ([1, 2], "1")
