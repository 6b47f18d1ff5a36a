"""What is particular to SQLite in `insert`: the many ways in which a connection can be set up."""

import contextlib
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from outlast import (
    Engine,
    InvalidOptionError,
    SerializationError,
    StoreError,
    StoreUnavailableError,
    SyncEngine,
)
from outlast.stores import SqliteStore
from outlast.stores.contract import Batch, Start, Verdict
from tests.support.engines import sql, write_lock

START = Start(run_id="x", workflow="job", version="1", input='"é"', tags=("t",))

IN_TRANSACTIONS = [{}, {"isolation_level": "IMMEDIATE"}]
BY_STATEMENT = [{"isolation_level": None}]
if sys.version_info >= (3, 12):
    IN_TRANSACTIONS += [{"autocommit": False}, {"autocommit": False, "isolation_level": None}]
    BY_STATEMENT += [{"autocommit": True}]


@pytest.fixture
def store(tmp_path):
    with contextlib.closing(SqliteStore(tmp_path / "runs.db")) as store:
        store.open()
        sql(store.path, "CREATE TABLE orders (n)")
        yield store


@pytest.fixture
def connect(store):
    with contextlib.ExitStack() as stack:
        yield lambda path=store.path, **options: stack.enter_context(
            contextlib.closing(sqlite3.connect(path, **options))
        )


def counts(store):
    tables = ("orders", "outlast_runs", "outlast_inputs")
    return [sql(store.path, f"SELECT count(*) FROM {table}")[0][0] for table in tables]


@pytest.mark.parametrize("mode", IN_TRANSACTIONS + BY_STATEMENT, ids=str)
@pytest.mark.parametrize("run_first", [False, True])
@pytest.mark.parametrize(("ending", "kept"), [("COMMIT", 1), ("ROLLBACK", 0)])
def test_the_run_and_the_row_share_one_fate(store, connect, mode, run_first, ending, kept):
    db = connect(**mode)
    if mode in BY_STATEMENT:
        db.execute("BEGIN")
    if not run_first:
        db.execute("INSERT INTO orders VALUES (1)")
    assert store.insert(db, "default", START) is Verdict.APPLIED
    if run_first:
        db.execute("INSERT INTO orders VALUES (1)")
    assert counts(store) == [0, 0, 0]
    db.execute(ending)
    assert counts(store) == [kept] * 3


@pytest.mark.parametrize("mode", BY_STATEMENT, ids=str)
def test_outside_a_transaction_it_is_as_one_statement(store, connect, mode):
    db = connect(**mode)
    store.insert(db, "default", START)
    assert (db.in_transaction, counts(store)) == (False, [0, 1, 1])


@pytest.mark.parametrize("mode", IN_TRANSACTIONS + BY_STATEMENT, ids=str)
@pytest.mark.parametrize("rows", [0, 1])
def test_a_failure_halfway_leaves_no_part_and_spares_the_callers_rows(store, connect, mode, rows):
    sql(
        store.path,
        "CREATE TRIGGER full BEFORE INSERT ON outlast_tags BEGIN SELECT RAISE(ABORT, 'no'); END",
    )
    db = connect(**mode)
    if rows:
        db.execute("INSERT INTO orders VALUES (1)")
    was_in_transaction = db.in_transaction
    with pytest.raises(StoreError):
        store.insert(db, "default", START)
    assert db.in_transaction == was_in_transaction
    db.commit()
    assert counts(store) == [rows, 0, 0]


def test_the_callers_factories_neither_matter_nor_change(store, connect):
    db = connect()
    db.row_factory, db.text_factory = lambda cursor, row: {"row": row}, bytes
    store.insert(db, "default", START)
    existing = store.insert(db, "default", START)
    assert (existing.id, existing.input, existing.tags) == ("x", '"é"', ("t",))
    assert db.execute("SELECT 'a'").fetchall() == [{"row": (b"a",)}]


def test_it_waits_for_the_lock_as_the_connection_would(store, connect):
    db = connect(isolation_level=None, timeout=30, check_same_thread=False)
    db.execute("BEGIN")
    with ThreadPoolExecutor() as pool, write_lock(store.path):
        waiting = pool.submit(lambda: store.insert(db, "default", START))
        assert not wait([waiting], timeout=0.1).done
    assert waiting.result() is Verdict.APPLIED


def test_a_transaction_that_read_too_early_is_told_what_to_do(store, connect):
    db = connect()
    db.execute("BEGIN")
    db.execute("SELECT * FROM orders").fetchall()
    store.commit(Batch("other", "a", [START]))
    with pytest.raises(StoreUnavailableError, match="BEGIN IMMEDIATE"):
        store.insert(db, "default", START)


def test_another_name_of_the_same_file_will_do(store, connect, tmp_path):
    (tmp_path / "link.db").symlink_to(store.path)
    assert store.insert(connect(tmp_path / "link.db"), "default", START) is Verdict.APPLIED


def test_a_connection_that_will_not_do_is_refused_with_the_reason(store, connect, tmp_path):
    closed = connect()
    closed.close()
    for connection, reason in [
        (threading.Event(), r"is a threading\.Event.*SQLAlchemy.*Django"),
        (connect(tmp_path / "other.db"), r"other\.db.*runs\.db"),
        (connect(":memory:"), r"in-memory.*runs\.db"),
        (closed, "closed"),
    ]:
        with pytest.raises(InvalidOptionError, match=reason):
            store.insert(connection, "default", START)
    with pytest.raises(InvalidOptionError, match="store is in memory"):
        SqliteStore().insert(connect(), "default", START)


async def test_too_large_an_input_is_not_sent_to_a_blob_store_that_would_not_help(store, connect):
    options = {"input": "x" * (16 << 20), "connection": connect()}
    async with Engine(store, work=False) as engine:
        with pytest.raises(SerializationError, match="16 MiB") as awaited:
            await engine.start("job", **options)
    with SyncEngine(store, work=False) as engine, pytest.raises(SerializationError) as blocking:
        engine.start("job", **options)
    assert "blob" not in f"{awaited.value} {blocking.value}"
