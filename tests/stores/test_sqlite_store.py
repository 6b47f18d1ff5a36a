"""What is particular to the SQLite store. The conformance kit holds it to the contract."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from outlast import Status, StoreError, StoreUnavailableError
from outlast.stores import SqliteStore
from outlast.stores.contract import (
    Advance,
    Batch,
    Claim,
    Delete,
    Emit,
    Join,
    Leave,
    Letter,
    Release,
    Send,
    Start,
    Summary,
)
from tests.support.engines import Clock, sql, write_lock
from tests.support.waiting import PATIENCE_S

JOB = (("job", "1"),)
LEASE_S = 30
SUSPENDED = Summary(Status.SUSPENDED, "1")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store(tmp_path, clock):
    with contextlib.closing(SqliteStore(tmp_path / "runs.db", clock=clock)) as store:
        store.open()
        for worker in "ab":
            join(store, worker)
        yield store


def write(store, sender, *writes):
    return store.commit(Batch("default", sender, writes)).outcomes


def join(store, worker):
    write(store, worker, Join(JOB, (), LEASE_S))


def start(run_id, **options):
    return Start(run_id=run_id, workflow="job", version="1", input="null", **options)


def claim(store, worker, limit=10, **options):
    asked = Claim(workflows=JOB, limit=limit, **options)
    return store.commit(Batch("default", worker, [], asked)).claimed


def own(store, worker, run_id, **options):
    write(store, worker, start(run_id, **options))
    (run,) = claim(store, worker).runs
    return run


def advance(run, **options):
    return Advance(run_id=run.id, epoch=run.epoch, **options)


def test_each_run_has_one_winner_among_many_connections(tmp_path):
    run_ids, line = [str(number) for number in range(300)], threading.Barrier(6)

    def claim_all(worker):
        with contextlib.closing(SqliteStore(tmp_path / "runs.db")) as store:
            line.wait(PATIENCE_S)
            store.open()
            join(store, worker)
            write(store, worker, *map(start, run_ids))
            line.wait(PATIENCE_S)
            won = []
            while runs := claim(store, worker, limit=3).runs:
                won += [run.id for run in runs]
            return won

    with ThreadPoolExecutor(6) as pool:
        won = [run_id for each in pool.map(claim_all, "abcdef") for run_id in each]
    assert sorted(won) == sorted(run_ids)


def test_time_spent_locked_out_does_not_count_against_a_lease(tmp_path, clock):
    path = tmp_path / "runs.db"
    with contextlib.closing(SqliteStore(path, clock=clock)) as store, ThreadPoolExecutor() as pool:
        store.open()
        for worker in "ab":
            join(store, worker)
        own(store, "a", "x")
        with write_lock(path):  # nobody can renew a lease meanwhile
            reaping = pool.submit(claim, store, "b", reap=True)
            assert not wait([reaping], timeout=0.5).done
            clock.now += 2 * LEASE_S
        assert reaping.result().runs == []
        assert store.heartbeat("a", LEASE_S)


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StoreUnavailableError, match="not open"):
        store.load("default", "x")


def test_a_change_of_status_does_not_write_the_input_again(tmp_path):
    with contextlib.closing(SqliteStore(tmp_path / "runs.db")) as store:
        store.open()
        join(store, "a")
        write(store, "a", Start(run_id="x", workflow="job", version="1", input="1" * 2_000_000))
        sql(store.path, "PRAGMA wal_checkpoint(TRUNCATE)")

        (run,) = claim(store, "a").runs
        write(store, "a", advance(run, summary=SUSPENDED, release=Release(None, 0)))
        [(_, pages_written, _)] = sql(store.path, "PRAGMA wal_checkpoint")
        assert pages_written < 50  # the input alone has 500


def test_delete_leaves_no_row_in_any_table(store):
    for run_id in ("kept", "x"):
        run = own(store, "a", run_id, tags=("t",))
        write(store, "a", advance(run, page="page"), Send(run_id, Letter("1", "mail")))
        write(store, "a", Emit(run_id, ["value"]))
    write(store, "a", Delete("x"))
    for table in ("runs", "inputs", "journal", "mail", "tags", "notes"):
        assert sql(store.path, f"SELECT count(*) FROM outlast_{table}") == [(1,)]


def test_a_singletons_line_leaves_no_note_behind(store):
    write(store, "a", *(start(run_id, singleton="key") for run_id in "xyz"))
    write(store, "a", Delete("y"), Delete("x"), Delete("z"))
    assert sql(store.path, "SELECT * FROM outlast_notes") == []


def test_a_dead_workers_lock_file_outlasts_a_failed_try_to_free_its_runs(store, clock):
    refusal = "BEFORE UPDATE OF owner ON outlast_runs WHEN NEW.owner IS NOT NULL"
    with contextlib.closing(SqliteStore(store.path, clock=clock)) as other:
        other.open()
        join(other, "c")
        own(other, "c", "x")
    sql(store.path, f"CREATE TRIGGER no {refusal} BEGIN SELECT RAISE(ABORT, 'no'); END")
    with pytest.raises(StoreError):
        claim(store, "a", reap=True)
    sql(store.path, "DROP TRIGGER no")

    assert [run.id for run in claim(store, "a", reap=True).runs] == ["x"]  # within the lease
    assert {each.name for each in store.path.with_name("runs.db-workers").iterdir()} == {"a", "b"}


def test_a_leaving_workers_lock_file_goes_although_another_writer_comes_next(store, monkeypatch):
    commit = store._write
    with contextlib.ExitStack() as held:

        def commit_and_lose_the_lock(*args):
            result = commit(*args)
            held.enter_context(write_lock(store.path))
            return result

        monkeypatch.setattr(store, "_write", commit_and_lose_the_lock)
        store.commit(Batch("default", "a", [Leave()], may_wait=False))
    assert [each.name for each in store.path.with_name("runs.db-workers").iterdir()] == ["b"]
