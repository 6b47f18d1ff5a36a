"""What the store asks of PostgreSQL, counted and not timed."""

import time
import uuid

import psycopg
import pytest

from outlast.stores.contract import Advance, Batch, Claim, Delete, Edit, Letter, RunQuery, Send
from tests.support.engines import sql
from tests.support.postgres import JOB, Relay, Store, eventually, finish, start
from tests.support.services import connect, split_schema


def round_trips(relay, call):
    """Those of the calling thread, which is known by the names of its runs or by its COMMIT."""
    relay.sent.clear()
    call()
    return sum(b"run-" in data or b"COMMIT" in data for data in relay.sent)


def test_a_batch_takes_two_round_trips_and_pages_alone_take_one(postgres_url):
    with Relay(postgres_url) as relay, Store(relay.url) as store:
        runs = [store.own(f"run-{number}") for number in range(4)]
        pages = [Advance(run_id=run.id, epoch=run.epoch, page="1") for run in runs]
        assert round_trips(relay, lambda: store.write(pages[0], sender="a")) == 1
        assert round_trips(relay, lambda: store.write(*pages[1:], sender="a")) == 1
        writes = [
            *(start(f"run-new-{number}", tags=("t",)) for number in range(20)),
            *(Send(run.id, Letter("1", "")) for run in runs),
            *map(finish, runs),
        ]
        claim = Claim(workflows=JOB, limit=10, reap=True, holding=[run.id for run in runs])
        assert round_trips(relay, lambda: store.commit(Batch("here", "a", writes, claim))) == 2


def test_a_lone_start_and_a_lone_ending_take_one_round_trip_each(postgres_url):
    with Relay(postgres_url) as relay, Store(relay.url) as store:
        store.join("a")
        begun = start("run-1", first=Advance(run_id="run-1", epoch=1, page="1"), tags=("t",))
        assert round_trips(relay, lambda: store.write(begun, sender="a")) == 1
        ending = finish(store.run("run-1"))
        assert round_trips(relay, lambda: store.write(ending, sender="a")) == 1
        assert round_trips(relay, lambda: store.write(start("run-2"))) == 1
        assert [store.run(each).status for each in ("run-1", "run-2")] == ["completed", "pending"]


def test_a_batch_of_100_writes_takes_as_many_statements_as_one_of_4(postgres_url):
    def statements(size):
        store.write(*(start(f"run-{size}-{n}") for n in range(size)))
        writes = [*map(finish, store.claim("a", limit=size).runs)]
        writes += (start(f"run-next-{size}-{n}", wake_at=1e10) for n in range(size))
        relay.sent.clear()
        store.commit(Batch("here", "a", writes, Claim(workflows=JOB, limit=10)))
        return sum(data.count(b"EXECUTE ") for data in relay.sent if b"COMMIT" in data)

    with Relay(postgres_url) as relay, Store(relay.url) as store:
        store.join("a")
        assert 10 < statements(2) == statements(50) < 16


def test_notifications_stand_for_many_commits_and_pages_send_none(postgres_url):
    with Store(postgres_url) as store, connect(postgres_url, autocommit=True) as listener:
        with Relay(postgres_url) as relay, Store(relay.url):
            eventually(lambda: any(b"LISTEN" in data for data in relay.sent))
            listener.execute(next(d for d in relay.sent if b"LISTEN" in d)[5:-1])

        heard = []
        listener.add_notify_handler(heard.append)

        def notifications_of(call):
            heard.clear()
            with Store(postgres_url) as sender:
                call(sender)
            listener.execute("SELECT pg_sleep(0.05)")  # time for those that should not come
            return len(heard)

        run = notifications_of(lambda sender: sender.own("x")) and store.run("x")

        def append(sender):
            for number in range(50):
                page = Advance(run_id="x", epoch=run.epoch, page="1", page_number=number)
                sender.write(page, sender="a")
                sender.write(Edit(lambda desk: desk.notes.remove("t", ["absent"])))
                sender.claim("a")

        assert notifications_of(append) == 0
        began = time.monotonic()
        sent = notifications_of(lambda sender: [sender.write(start(str(n))) for n in range(200)])
        assert 1 <= sent <= (time.monotonic() - began) / 0.01 + 1


@pytest.fixture
def rows_read(postgres_url):
    """Gives a function that does something on a new store, and counts the rows it meets."""
    schema = split_schema(postgres_url)[1]
    url = postgres_url.replace("schema=", f"application_name={schema}&schema=")

    def total():
        # A backend reports its counts as it ends.
        alive = "SELECT 1 FROM pg_stat_activity WHERE application_name = ?"
        eventually(lambda: not sql(postgres_url, alive, schema))
        counts = """SELECT sum(seq_tup_read + (
                SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid))
            FROM pg_stat_user_tables t WHERE schemaname = ? AND relname !~ 'workers|sightings'"""
        return sql(postgres_url, counts, schema)[0][0] or 0

    def rows_read(call):
        before = total()
        with Store(url) as store:
            call(store)
        return total() - before

    return rows_read


def work_through(store, prefix, count):
    store.join("a")
    soon = store.now() + 0.02
    options = {"tags": ("t",), "letters": [Letter("1", "")], "wake_at": soon}
    store.write(*(start(f"{prefix}-{n}", **options) for n in range(count)))
    eventually(lambda: store.now() > soon)
    store.write(*map(finish, store.claim("a", limit=count, holding=[]).runs), sender="a")


def test_plans_made_for_empty_tables_read_little_when_they_are_large(postgres_url, rows_read):
    def grow_and_work(store):
        with connect(postgres_url, autocommit=True) as admin:
            for table in ("runs", "mail", "tags", "inputs", "journal"):
                admin.execute(f"VACUUM ANALYZE outlast_{table}")
        for round in range(20):
            work_through(store, round, 100)
            store.write(Delete(f"{round}-0"))
            store.list_runs("here", RunQuery(limit=1))
            store.list_runs("here", RunQuery(tag="t", limit=1))

    assert 2_000 < rows_read(grow_and_work) < 2_000 * 60


def test_a_list_reads_little_when_most_runs_share_a_status(postgres_url, rows_read):
    rows_read(lambda store: store.write(*(start(str(n)) for n in range(10_000))))
    with connect(postgres_url, autocommit=True) as admin:
        admin.execute("VACUUM ANALYZE outlast_runs")
    assert rows_read(lambda store: store.list_runs("here", RunQuery(limit=10))) < 200


def test_claims_do_not_step_over_what_a_long_transaction_keeps_from_vacuum(postgres_url, rows_read):
    def claim_often(times):
        def claim(store):
            for _ in range(times):
                store.write(start(uuid.uuid4().hex))
                store.write(finish(*store.claim("a", reap=True).runs), sender="a")

        return claim

    with connect(postgres_url) as report:
        report.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        report.execute("SELECT 1")
        rows_read(lambda store: work_through(store, "old", 2_000))
        first_claim = rows_read(claim_often(1))
        assert first_claim > 2_000
        assert rows_read(claim_often(21)) - first_claim < 20 * 1_000
