"""What is particular to SQLite in `transact`: the work cannot end its transaction."""

import contextlib
import sqlite3
import sys
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from outlast import StoreUnavailableError
from outlast.stores import SqliteStore
from outlast.stores.contract import Batch, Claim, Join, Letter, Start, TransactionFailed
from tests.support.engines import sql, write_lock
from tests.support.waiting import PATIENCE_S

JOB = (("job", "1"),)


class Shop:
    """A store with a claimed run, and a table of the user's beside it."""

    def __init__(self, path):
        self.store = SqliteStore(path)
        self.store.open()
        writes = [Join(JOB, (), 30), Start(run_id="x", workflow="job", version="1", input="null")]
        batch = Batch("default", "a", writes, Claim(workflows=JOB, limit=1))
        (self.run,) = self.store.commit(batch).claimed.runs
        self.letters = iter(range(1_000))
        self.do(lambda db: db.execute("CREATE TABLE orders (n INTEGER PRIMARY KEY)"))

    def do(self, work):
        found = []

        def with_letter(db):
            found.append(work(db))
            return Letter(str(next(self.letters)), "done")

        assert self.store.transact("default", "a", "x", self.run.epoch, with_letter)
        return found[0]

    def error_of(self, work):
        mail = self.store.load("default", "x").mail
        with pytest.raises(TransactionFailed) as failed:
            self.do(work)
        assert self.store.load("default", "x").mail == mail
        return failed.value.error

    def orders(self):
        return self.do(lambda db: [n for (n,) in db.execute("SELECT n FROM orders")])


@pytest.fixture(params=["file", "memory"])
def shop(request, tmp_path):
    shop = Shop(tmp_path / "runs.db" if request.param == "file" else None)
    with contextlib.closing(shop.store):
        yield shop


in_a_file = pytest.mark.parametrize("shop", ["file"], indirect=True)


def order(db, n=1):
    db.execute("INSERT INTO orders VALUES (?)", (n,))


def with_block(db):
    with db:
        pass


ENDINGS = {
    "commit": lambda db: db.commit(),
    "rollback": lambda db: db.rollback(),
    "close": lambda db: db.close(),
    "with": with_block,
    "COMMIT": lambda db: db.execute("COMMIT"),
    "END": lambda db: db.cursor().execute("end"),
    "ROLLBACK": lambda db: db.execute("ROLLBACK"),
    "executescript": lambda db: db.executescript("SELECT 1"),
    "cursor.executescript": lambda db: db.cursor().executescript("SELECT 1"),
    "isolation_level": lambda db: setattr(db, "isolation_level", None),
    "set_authorizer": lambda db: db.set_authorizer(None),
    "ATTACH": lambda db: db.execute("ATTACH ':memory:' AS other"),
}
if sys.version_info >= (3, 12):
    ENDINGS["autocommit"] = lambda db: setattr(db, "autocommit", True)


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_work_cannot_end_its_transaction_and_is_told_why(shop, ending):
    error = shop.error_of(lambda db: (order(db), ENDINGS[ending](db)))
    assert isinstance(error, sqlite3.Error)
    assert "step's record" in str(error) or "each statement" in str(error)
    assert shop.orders() == []

    def carry_on(db):
        order(db, 1)
        with contextlib.suppress(sqlite3.Error):
            ENDINGS[ending](db)
        order(db, 2)

    shop.do(carry_on)
    assert shop.orders() == [1, 2]


@pytest.mark.parametrize("goes_on", [False, True])
def test_nothing_is_kept_after_a_conflict_that_rolls_back(shop, goes_on):
    def work(db):
        order(db, 1)
        with contextlib.suppress(sqlite3.IntegrityError):
            db.execute("INSERT OR ROLLBACK INTO orders VALUES (1)")
        if goes_on:
            order(db, 2)

    assert "rolled the whole transaction back" in str(shop.error_of(work))
    assert shop.orders() == []


def test_a_savepoint_undoes_a_part(shop):
    def work(db):
        db.execute("SAVEPOINT outer")
        order(db, 1)
        db.execute("SAVEPOINT part")
        order(db, 2)
        db.execute("ROLLBACK TO part")
        db.execute("RELEASE outer")

    shop.error_of(lambda db: (work(db), 1 / 0))
    assert shop.orders() == []
    shop.do(work)
    assert shop.orders() == [1]


def test_settings_of_one_work_reach_neither_the_store_nor_the_next(shop):
    def work(db):
        db.row_factory, db.text_factory = lambda cursor, row: {"row": row}, bytes
        order(db)

    shop.do(work)
    assert shop.do(lambda db: db.execute("SELECT 'n', n FROM orders").fetchall()) == [("n", 1)]


def test_the_connection_is_of_no_use_after_the_work(shop):
    db, cursor = shop.do(lambda db: (db, db.cursor()))
    for kept in (db, cursor):
        with pytest.raises(sqlite3.ProgrammingError, match="closed"):
            order(kept)


def test_a_cursor_that_is_left_half_read_holds_nothing_up(shop):
    kept = shop.do(lambda db: db.execute("INSERT INTO orders VALUES (1), (2), (3) RETURNING n"))
    kept = kept, shop.do(lambda db: db.execute("SELECT n FROM orders"))
    assert shop.orders() == [1, 2, 3]
    shop.do(lambda db: db.execute("DROP TABLE orders"))


@pytest.mark.parametrize("when", ["", "DEFERRABLE INITIALLY DEFERRED"])
def test_foreign_keys_hold(shop, when):
    shop.do(lambda db: db.execute(f"CREATE TABLE lines (n REFERENCES orders {when})"))
    error = shop.error_of(lambda db: (order(db), db.execute("INSERT INTO lines VALUES (7)")))
    assert isinstance(error, sqlite3.IntegrityError)
    assert shop.orders() == []


@in_a_file
def test_the_commit_is_synced(shop):
    settings = shop.do(
        lambda db: [
            db.execute(f"PRAGMA {each}").fetchone() for each in ("synchronous", "fullfsync")
        ]
    )
    assert settings == [(2,), (1,)]


def test_works_that_read_and_then_write_never_meet_a_lock(shop):
    def add_one(db):
        order(db, db.execute("SELECT count(*) FROM orders").fetchone()[0])

    def step(_):
        shop.do(add_one)
        assert shop.store.heartbeat("a", 30)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(step, range(40)))
    assert shop.orders() == list(range(40))


@in_a_file
@pytest.mark.parametrize("store_closes", [False, True])
def test_it_waits_for_another_writer_until_the_store_closes(shop, store_closes):
    with ThreadPoolExecutor() as pool:
        with write_lock(shop.store.path):
            waiting = pool.submit(shop.do, order)
            assert not wait([waiting], timeout=0.1).done
            if store_closes:
                shop.store.close()
                assert isinstance(waiting.exception(PATIENCE_S), StoreUnavailableError)
        wait([waiting])
    assert sql(shop.store.path, "SELECT n FROM orders") == ([] if store_closes else [(1,)])


def test_the_senders_own_watcher_hears_of_it(shop):
    heard = []
    shop.store.watch("a", lambda: heard.append(threading.current_thread()))
    shop.do(order)
    assert threading.current_thread() in heard


@in_a_file
def test_a_run_that_the_work_starts_shares_its_fate(shop):
    def work(db):
        new = Start(run_id="y", workflow="job", version="1", input="null")
        shop.store.insert(db, "default", new)

    shop.error_of(lambda db: (work(db), 1 / 0))
    assert shop.store.load("default", "y") is None
    shop.do(work)
    assert shop.store.load("default", "y").run.status == "pending"
