"""Transactions that PostgreSQL shares with a user's code, directly and through a pooler."""

import contextlib
import threading
import time

import psycopg
import pytest
from psycopg import sql as composing
from psycopg.rows import dict_row

from outlast import InvalidOptionError, StoreError, WorkflowCodeError
from outlast.stores.contract import Letter, TransactionFailed, Verdict
from tests.support.engines import Clock, sql
from tests.support.postgres import Store, meanwhile, start
from tests.support.services import connect, split_schema
from tests.support.waiting import PATIENCE_S


class Shop:
    """A store with a run that worker "a" owns, and a table of the user's."""

    def __init__(self, store, url):
        self.store, self.url = store, url
        self.table = f"{store.schema}.orders"
        sql(url, "CREATE TABLE orders (n integer PRIMARY KEY, after integer)")
        self.run = store.own("x", lease_s=1)

    def add(self, connection, n):
        connection.execute(f"INSERT INTO {self.table} VALUES (%s)", [n])

    def transact(self, work, sender="a", run=None):
        def with_letter(connection):
            work(connection)
            return Letter("1", f"by {sender}")

        return self.store.transact("here", sender, "x", (run or self.run).epoch, with_letter)

    def failure(self, work):
        with pytest.raises(TransactionFailed) as failed:
            self.transact(work)
        return failed.value.error

    def kept(self):
        orders = [n for (n,) in sql(self.url, "SELECT n FROM orders ORDER BY n")]
        return orders, self.store.mail("x")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def shop(postgres_url, clock):
    with Store(postgres_url, clock=clock) as store:
        yield Shop(store, postgres_url)


@pytest.fixture(params=["postgres_url", "pooled_url"])
def any_shop(request, postgres_url, clock):
    with Store(request.getfixturevalue(request.param), clock=clock) as store:
        yield Shop(store, postgres_url)


def test_no_way_of_ending_the_transaction_works(shop):
    def with_block(connection):
        with connection:
            pass

    statements = [
        "COMMIT",
        "end work",
        " /* a /* nested */ ' comment */ Abort",
        "SELECT '--', $a$'$a$, E'\\''; -- '\n rollback and chain",
        "SELECT 1 AS a$b$; COMMIT; --$b$",
        "PREPARE TRANSACTION 'x'",
        "CREATE FUNCTION pg_temp.f() RETURNS int BEGIN ATOMIC SELECT 1; END; END",
        b"commit",
        composing.SQL("{}").format(composing.SQL("ROLLBACK")),
    ]
    ways = [
        *(lambda c, each=each: c.execute(each) for each in statements),
        *(lambda c: c.commit(), lambda c: c.rollback(), lambda c: c.close(), with_block),
        lambda c: c.cursor().executemany("COMMIT", [()]),
        lambda c: list(c.cursor().stream("COMMIT")),
    ]
    for way in ways:
        error = shop.failure(lambda c, way=way: (shop.add(c, 1), way(c)))
        assert (type(error), "cannot" in str(error)) == (WorkflowCodeError, True)
    assert shop.kept() == ([], [])


def test_an_ending_that_gets_past_the_connection_is_noticed(shop):
    error = shop.failure(lambda c: psycopg.Cursor(c).execute("ROLLBACK AND CHAIN"))
    assert "ended its transaction" in str(error)
    assert "READ ONLY" in str(shop.failure(lambda c: c.execute("SET TRANSACTION READ ONLY")))
    assert shop.kept() == ([], [])


def test_savepoints_and_harmless_words_work(any_shop):
    shop = any_shop

    def work(connection):
        with connection.transaction():
            shop.add(connection, 1)
        with contextlib.suppress(psycopg.errors.UniqueViolation), connection.transaction():
            shop.add(connection, 2)
            shop.add(connection, 1)
        connection.execute("SAVEPOINT s")
        shop.add(connection, 3)
        connection.execute("ROLLBACK TO s; rollback work to savepoint s")
        connection.execute("""SELECT '; commit', CASE WHEN true THEN 1 END AS ";end" """)
        connection.execute("DO $$ BEGIN PERFORM 1; END $$")
        connection.execute(
            f"""CREATE FUNCTION {shop.store.schema}.f() RETURNS int
            BEGIN ATOMIC SELECT CASE WHEN true THEN 1 END; SELECT 2; END"""
        )

    assert shop.transact(work)
    assert shop.kept() == ([1], ["by a"])


@pytest.mark.parametrize("encoding", ["LATIN1", "SJIS"])
def test_a_letter_keeps_its_text_whatever_encoding_the_work_chose(any_shop, encoding):
    text = "é ぃ\\' 😀"

    def work(connection):
        connection.execute(f"SET LOCAL client_encoding = {encoding}")
        return Letter("1", text)

    assert any_shop.store.transact("here", "a", "x", any_shop.run.epoch, work)
    assert any_shop.store.mail("x") == [text]


def test_nothing_of_one_transaction_reaches_the_next(shop):
    lent = []

    def meddle(connection):
        connection.execute("SET search_path = nowhere; SET ROLE pg_monitor")
        connection.row_factory = dict_row
        lent.append(connection)

    def look(connection):
        settings = "SELECT current_setting('search_path'), current_setting('enable_seqscan')"
        raise LookupError(connection.execute(settings).fetchone())

    assert shop.transact(meddle)
    with pytest.raises(WorkflowCodeError, match="after it has returned"):
        lent[0].execute("SELECT 1")
    assert shop.failure(look).args == (('"$user", public', "on"),)


@pytest.mark.parametrize("handling", ["let through", "wrapped", "swallowed"])
def test_a_serialisation_failure_is_tried_again_and_is_never_the_result(any_shop, handling):
    shop, tries = any_shop, []
    sql(shop.url, "INSERT INTO orders VALUES (1)")

    def work(connection):
        connection.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE")
        tries.append(connection.execute(f"SELECT n FROM {shop.table}").fetchone())
        if len(tries) == 1:
            sql(shop.url, "UPDATE orders SET n = 10")
        try:
            connection.execute(f"UPDATE {shop.table} SET n = n + 1")
        except psycopg.Error:
            if handling == "wrapped":
                raise ValueError("could not save") from None
            if handling == "let through":
                raise

    assert shop.transact(work)
    assert (tries, shop.kept()) == ([(1,), (10,)], ([11], ["by a"]))


def test_a_deferred_constraint_that_fails_is_the_works_own_failure(shop):
    constraint = "FOREIGN KEY (after) REFERENCES orders DEFERRABLE INITIALLY DEFERRED"
    sql(shop.url, f"ALTER TABLE orders ADD {constraint}")
    error = shop.failure(lambda c: c.execute(f"INSERT INTO {shop.table} VALUES (1, 99)"))
    assert (type(error), shop.kept()) == (psycopg.errors.ForeignKeyViolation, ([], []))


@pytest.mark.parametrize("paused", ["before its insert", "after its insert"])
def test_a_worker_that_is_paused_in_a_transaction_yields_to_its_successor(any_shop, clock, paused):
    shop, is_paused, go_on = any_shop, threading.Event(), threading.Event()

    def work(connection):
        if paused == "after its insert":
            shop.add(connection, 1)
        is_paused.set()
        go_on.wait(PATIENCE_S)
        shop.add(connection, 1 if paused == "before its insert" else 2)

    first = meanwhile(shop.transact, work)
    is_paused.wait(PATIENCE_S)
    clock.now += 2
    shop.store.join("b")
    (run,) = shop.store.claim("b", reap=True).runs
    assert shop.transact(lambda connection: shop.add(connection, 1), "b", run)
    assert not first.done()
    go_on.set()
    assert (first.result(), shop.kept()) == (False, ([1], ["by b"]))


def test_the_epoch_is_checked_after_the_work(shop):
    assert not shop.transact(lambda c: (shop.add(c, 1), shop.store.claim("a", 0, holding=[])))
    assert shop.kept() == ([], [])


def test_work_that_thinks_for_longer_than_a_lease_gets_more_time(any_shop):
    assert any_shop.transact(lambda connection: (any_shop.add(connection, 1), time.sleep(1.2)))
    assert any_shop.kept() == ([1], ["by a"])


def test_a_broken_connection_is_not_the_works_failure(shop):
    with pytest.raises(StoreError, match="Lost the connection"):
        shop.transact(lambda c: c.execute("SELECT pg_terminate_backend(pg_backend_pid())"))
    assert shop.transact(lambda connection: shop.add(connection, 1))


def test_an_insert_takes_any_connection_and_wakes_workers_when_it_commits(shop):
    hinted = threading.Event()
    new = start("100% '$1", input="\0é", tags=("t", "t"), letters=[Letter("1", "hi")], pages=["p"])
    with connect(shop.url, row_factory=dict_row, cursor_factory=psycopg.RawCursor) as connection:
        connection.execute("SET synchronous_commit = off")
        assert shop.store.insert(connection, "here", new) is Verdict.APPLIED
        assert list(connection.execute("SHOW synchronous_commit").fetchone().values()) == ["on"]
        assert shop.store.insert(connection, "here", new).input == "\0é"
        shop.store.watch("a", hinted.set)
    assert hinted.wait(PATIENCE_S)
    loaded = shop.store.load("here", new.run_id)
    assert (loaded.pages, [(mail.number, mail.body) for mail in loaded.mail]) == (
        ["p"],
        [(1, "hi")],
    )


async def test_an_insert_takes_an_async_connection(shop):
    async with await psycopg.AsyncConnection.connect(split_schema(shop.url)[0]) as connection:
        await shop.store.insert(connection, "here", start("dropped"))
        await connection.rollback()
        assert await shop.store.insert(connection, "here", start("kept")) is Verdict.APPLIED
        assert await shop.store.insert(connection, "here", start("x")) == shop.store.run("x")
    assert [run.id for run in shop.store.claim("a").runs] == ["kept"]


def test_an_insert_that_cannot_work_says_why(shop):
    with pytest.raises(InvalidOptionError, match="Give a psycopg Connection"):
        shop.store.insert(object(), "here", start("y"))
    with connect(shop.url) as connection:
        with pytest.raises(InvalidOptionError, match="singleton"):
            shop.store.insert(connection, "here", start("y", singleton="k"))
        elsewhere = Store(split_schema(shop.url)[0], schema="elsewhere")
        with pytest.raises(StoreError, match="tables are missing"):
            elsewhere.insert(connection, "here", start("y"))


def test_an_insert_on_a_connection_that_cannot_carry_its_text_says_so(shop):
    with connect(shop.url, client_encoding="LATIN1") as connection:
        with pytest.raises(InvalidOptionError, match="client_encoding"):
            shop.store.insert(connection, "here", start("y", input='"😀"'))
        assert shop.store.insert(connection, "here", start("y", input='"é"')) is Verdict.APPLIED
    assert shop.store.run("y").input == '"é"'
