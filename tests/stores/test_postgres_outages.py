"""Connections that break, and a server that falls silent, restarts or crashes."""

import asyncio
import contextlib
import threading
import time
from collections import Counter

import pytest

from outlast import CommitUnknownError, Engine, StoreUnavailableError, current_step, workflow
from outlast.stores.contract import Advance, Letter, Send, Verdict
from tests.support.engines import Clock, doubling, sql
from tests.support.postgres import (
    Relay,
    Store,
    eventually,
    meanwhile,
    start,
    wait_until_blocked,
)
from tests.support.servers import PgBouncer, PostgresServer
from tests.support.services import connect, running
from tests.support.waiting import PATIENCE_S, until


@pytest.fixture
def relay(postgres_url):
    with Relay(postgres_url) as relay:
        yield relay


@pytest.mark.parametrize(
    ("others", "words", "action", "error", "lands"),
    [
        ([start("y")], "FOR UPDATE", "cut before", StoreUnavailableError, False),
        ([start("y")], ";COMMIT", "cut before", CommitUnknownError, False),
        ([start("y")], ";COMMIT", "cut after", CommitUnknownError, True),
        ([], "first", "cut before", CommitUnknownError, False),
        ([], "first", "cut after", CommitUnknownError, True),
    ],
)
def test_only_a_commit_that_was_sent_is_in_doubt(relay, others, words, action, error, lands):
    with Store(relay.url) as store:
        relay.once(words, action)
        with pytest.raises(error):
            store.write(start("x", input="first"), *others)
        store.write(start("x", input="second"))
        assert store.run("x").input == ("first" if lands else "second")


def test_a_read_whose_connection_breaks_is_made_again(relay):
    with Store(relay.url) as store:
        store.write(start("x"))
        relay.once("outlast_inputs", "cut after")
        assert store.run("x").status == "pending"


@pytest.mark.parametrize(
    ("ids", "error"), [("xy", StoreUnavailableError), ("x", CommitUnknownError)]
)
def test_a_silent_server_is_given_up_on(relay, ids, error):
    with Store(relay.url, timeout=0.3) as store:
        relay.freeze()
        with pytest.raises(error, match=r"no answer within 0\.3 s"):
            store.write(*map(start, ids))


async def test_calls_that_queue_for_a_silent_server_do_not_each_wait_it_out(relay):
    async def answers():
        with contextlib.suppress(StoreUnavailableError):
            return await client.list_runs() == []

    with Store(relay.url, timeout=0.3) as store:
        async with Engine(store, work=False) as client:
            # As behind a pooler, which greets whether or not it has a server.
            relay.on_request = lambda data: "stop reading" if data.startswith(b"Q") else None
            calls = [client.get_run("x") for _ in range(40)]
            errors = await asyncio.gather(*calls, return_exceptions=True)
            assert all(isinstance(each, StoreUnavailableError) for each in errors)
            assert sum(b"pg_backend_pid" in data for data in relay.sent) < 20
            relay.on_request = lambda data: None
            await until(answers)


@pytest.mark.parametrize("code", ["08006", "08007", "40003"])
def test_a_proxy_that_reports_its_own_loss_of_the_server_leaves_a_commit_in_doubt(
    postgres_url, code
):
    with Store(postgres_url) as store, connect(postgres_url, autocommit=True) as admin:
        admin.execute(
            f"""CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql
                AS $$BEGIN RAISE SQLSTATE '{code}'; END$$;
            CREATE CONSTRAINT TRIGGER fail AFTER INSERT ON outlast_runs INITIALLY DEFERRED
                FOR EACH ROW EXECUTE FUNCTION fail()"""
        )
        with pytest.raises(CommitUnknownError):
            store.write(start("x"))
        with pytest.raises(CommitUnknownError):
            store.insert(admin, "here", start("x"))


def wait_until_ended(url, session):
    alive = f"SELECT 1 FROM pg_stat_activity WHERE pid = {session}"
    eventually(lambda: not sql(url, alive), "the server to end the session")


@pytest.mark.parametrize("route", ["postgres_url", "pooled_url"])
def test_closing_fails_a_call_that_waits_and_ends_its_session(postgres_url, route, request):
    url = request.getfixturevalue(route)
    with Store(url, timeout="1h") as store, connect(postgres_url) as other:
        other.execute("LOCK outlast_runs")
        writing = meanwhile(store.write, start("x"), start("y"))
        session = wait_until_blocked(postgres_url, other, writing)
        store.close()
        with pytest.raises(StoreUnavailableError, match="closed"):
            writing.result(PATIENCE_S)
        wait_until_ended(postgres_url, session)


def test_a_transaction_that_waits_ends_with_its_worker(relay, postgres_url):
    def work(connection):
        connection.execute(f"LOCK {store.schema}.orders")

    sql(postgres_url, "CREATE TABLE orders (n integer)")
    with Store(relay.url) as store, connect(postgres_url) as other:
        run = store.own("x")
        other.execute("LOCK orders")
        working = meanwhile(store.transact, "here", "a", "x", run.epoch, work)
        session = wait_until_blocked(postgres_url, other, working)
        relay.cut()
        with pytest.raises(StoreUnavailableError):
            working.result(PATIENCE_S)
        wait_until_ended(postgres_url, session)


def test_hints_come_again_after_the_listening_connection_breaks(relay, postgres_url):
    hinted = threading.Event()

    def times_listened():
        return sum(b"LISTEN" in data for data in relay.sent)

    with Store(relay.url) as worker, Store(postgres_url) as client:
        worker.watch("a", hinted.set)
        eventually(times_listened)
        relay.admits = False
        relay.cut()
        client.write(start("while it was away"))
        hinted.clear()
        relay.admits = True
        eventually(lambda: times_listened() == 2 and hinted.is_set())
        hinted.clear()
        client.write(start("afterwards"))
        assert hinted.wait(PATIENCE_S)


def test_a_client_that_leaves_at_once_still_wakes_the_workers(postgres_url):
    hints = threading.Semaphore(0)
    with Store(postgres_url) as worker:
        worker.watch("a", hints.release)
        for number in range(5):
            with Store(postgres_url) as client:
                client.write(start(str(number)))
            assert hints.acquire(timeout=PATIENCE_S)


async def test_work_starts_and_moves_behind_a_transaction_pooler(pooled_url):
    async with Engine(pooled_url, work=False) as client:
        for _ in range(2):
            async with Engine(pooled_url, workflows=[doubling]):
                outputs = await asyncio.gather(*(client.run(doubling, n) for n in range(20)))
            assert outputs == list(range(0, 40, 2))


def test_behind_a_pooler_only_the_lease_tells_of_a_death(pooled_url, postgres_url):
    clock = Clock()
    with Store(postgres_url, clock=clock) as reaper:
        with Store(pooled_url, clock=clock) as gone:
            gone.own("x", lease_s=10)
        reaper.join("reaper")
        assert reaper.claim("reaper", reap=True).runs == []
        clock.now += 11
        assert [run.id for run in reaper.claim("reaper", reap=True).runs] == ["x"]


def test_workers_that_were_cut_off_together_do_not_reap_each_other(relay):
    with Store(relay.url) as one, Store(relay.url) as other:
        run = one.own("x", "a", lease_s=0.5)
        other.join("b")
        relay.admits = False
        relay.cut()
        lease_ends = one.now() + 0.5
        eventually(lambda: one.now() > lease_ends)
        relay.admits = True
        assert other.claim("b", reap=True).runs == []
        assert one.heartbeat("a", 0.1)
        assert one.run("x").epoch == run.epoch
        assert eventually(lambda: other.claim("b", reap=True).runs, "the doubt to end")


@pytest.mark.parametrize("how", ["stop", "kill"])
def test_after_a_restart_every_worker_gets_a_new_lease(private_postgres, how):
    clock = Clock()
    with Store(private_postgres.url, clock=clock) as away:
        away.own("x", lease_s=10)
        getattr(private_postgres, how)()
    private_postgres.start()
    clock.now += 100
    with Store(private_postgres.url, clock=clock) as newcomer:
        newcomer.join("b")
        for _ in range(2):
            assert (newcomer.claim("b", reap=True).runs, newcomer.workers()) == ([], ["a", "b"])
        clock.now += 11
        assert [run.id for run in newcomer.claim("b", reap=True).runs] == ["x"]


@pytest.mark.parametrize("pooled", [False, True])
def test_commits_survive_a_crash_though_the_server_would_not_wait_for_its_disk(pooled):
    def crash():
        server.kill()
        server.start()

    def stored():
        tables = ("runs", "journal", "mail")
        return [sql(server.url, f"SELECT count(*) FROM outlast_{each}")[0][0] for each in tables]

    def through_a_new_store(act):
        with Store(pooler.url if pooled else server.url) as store:
            act(store)
            crash()
        return stored()

    def append(store):
        store.write(Advance(run_id="x", epoch=1, page="1"), sender="a")

    def transact(store):
        store.transact("here", "a", "x", 1, lambda connection: Letter("1", ""))

    lax = PostgresServer(synchronous_commit="off", wal_writer_delay="10s")
    with running(lax) as server:
        for act, counts in [
            (lambda store: store.own("x"), [1, 0, 0]),
            (append, [1, 1, 0]),
            (transact, [1, 1, 1]),
        ]:
            with running(PgBouncer(server.url, pool_size=1)) as pooler:
                assert through_a_new_store(act) == counts


async def test_working_engines_ride_out_a_crash_and_a_restart(private_postgres, caplog):
    server, executions = private_postgres, Counter()

    async def work(number: int) -> int:
        executions[current_step().run_id, number] += 1
        await asyncio.sleep(0.02)
        return number

    @workflow
    async def job(ctx):
        done = [await ctx.step(work, number) for number in range(15)]
        return sum(done) + await ctx.wait_for_signal("go", int)

    options = {"workflows": [job], "lease": 3, "max_runs": 10}
    async with Engine(server.url, **options) as one, Engine(server.url, **options) as other:
        runs = [await one.start(job) for _ in range(20)]
        await until(lambda: len(executions) > 40)
        await asyncio.to_thread(server.kill)
        leases_end = time.monotonic() + 3
        with pytest.raises(StoreUnavailableError, match="Cannot connect"):
            await other.list_runs()
        await until(lambda: time.monotonic() > leases_end)
        await asyncio.to_thread(server.start)
        so_far = len(executions)
        await until(lambda: len(executions) > so_far)
        await asyncio.to_thread(lambda: (server.stop(), server.start()))
        for run in runs:
            await other.signal(run.id, "go", 1)
        assert [await run.result() for run in runs] == [106] * 20
    assert set(executions.values()) == {1}
    assert "will keep trying" in caplog.text
    assert "lost its lease" not in caplog.text


def test_a_connection_that_died_at_rest_puts_no_commit_in_doubt(private_postgres):
    with Store(private_postgres.url) as store:
        run = store.own("x")
        private_postgres.stop()
        private_postgres.start()
        page = Advance(run_id="x", epoch=run.epoch, page="1")
        assert store.write(page, sender="a") == [Verdict.APPLIED]
        assert store.write(Send("x", Letter("1", ""))) == [Verdict.APPLIED]
