"""The store contract, on SQLite in a file and in memory."""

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
    Join,
    Leave,
    Letter,
    Release,
    RunQuery,
    Send,
    Start,
    Summary,
    Verdict,
)
from tests.support.engines import Clock, sql, write_lock
from tests.support.waiting import PATIENCE_S

JOB = (("job", "1"),)
LEASE_S = 30
SUSPENDED = Summary(Status.SUSPENDED, "1")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(params=["file", "memory"])
def store(request, tmp_path, clock):
    path = tmp_path / "runs.db" if request.param == "file" else None
    with contextlib.closing(SqliteStore(path, clock=clock)) as store:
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


def test_a_write_with_a_stale_epoch_is_refused_alone(store):
    stale, sound = own(store, "a", "stale"), own(store, "a", "sound")
    assert len(claim(store, "a", holding=["sound"]).runs) == 1  # freed, and taken again
    lost = advance(stale, page="lost", letters=[Letter("1", "lost")], summary=SUSPENDED)
    assert write(store, "a", lost, advance(sound, page="kept"), start("new")) == [
        Verdict.STALE,
        Verdict.APPLIED,
        Verdict.APPLIED,
    ]
    loaded = store.load("default", "stale")
    assert (loaded.run.status, loaded.pages, loaded.mail) == ("running", [], [])
    assert store.load("default", "sound").pages == ["kept"]


def test_only_the_owner_may_write_and_only_until_the_run_ends(store):
    run = own(store, "a", "x")
    assert write(store, "b", advance(run, page="foreign")) == [Verdict.STALE]
    ended = advance(run, summary=Summary(Status.COMPLETED, "1", None, "1"))
    failed = advance(run, summary=Summary(Status.FAILED, "1"))
    assert write(store, "a", ended, failed) == [Verdict.APPLIED, Verdict.STALE]
    assert store.get_runs("default", ["x", "nope"])[0].status == "completed"


def test_a_batch_that_fails_writes_nothing(store):
    run = own(store, "a", "x")
    write(store, "a", advance(run, page="first"))
    with pytest.raises(StoreError):
        write(store, "a", start("new"), advance(run, page="first again"))
    assert store.load("default", "new") is None
    assert store.load("default", "x").pages == ["first"]


def test_pages_come_back_unchanged_and_in_order(store):
    run, pages = own(store, "a", "x"), ["nul \0 here", "naïve 😀\r\n", "007", "x" * 100_000]
    for number, page in enumerate(pages):
        write(store, "a", advance(run, page=page, page_number=number))
    assert store.load("default", "x").pages == pages


def test_each_run_has_one_winner_among_many_claimers(tmp_path):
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


def test_a_claim_takes_due_runs_by_priority_and_tells_of_the_rest(store, clock):
    later = start("later", wake_at=clock.now + 5, priority=9)
    write(store, "a", start("old"), start("young"), start("urgent", priority=1), later)
    claimed = claim(store, "a", limit=2)
    assert [run.id for run in claimed.runs] == ["urgent", "old"]
    assert (claimed.more, claimed.next_wake_at) == (True, clock.now + 5)
    clock.now += 5
    assert [run.id for run in claim(store, "b").runs] == ["later", "young"]


@pytest.mark.parametrize(("mail_known", "due"), [(0, ["x"]), (1, [])])
def test_a_run_with_unseen_mail_cannot_park(store, mail_known, due):
    run = own(store, "a", "x")
    write(store, "b", Send("x", Letter("1", "hello")))
    write(store, "a", advance(run, summary=SUSPENDED, release=Release(None, mail_known)))
    assert [run.id for run in claim(store, "b").runs] == due


def test_mail_is_offered_until_it_is_consumed_and_its_id_is_kept(store):
    run, letters = own(store, "a", "x"), [Send("x", Letter(id, id)) for id in ("p", "q", "p")]
    assert write(store, "b", *letters) == [Verdict.APPLIED, Verdict.APPLIED, Verdict.DUPLICATE]
    assert [mail.body for mail in claim(store, "a").mail["x"]] == ["p", "q"]
    write(store, "a", advance(run, mail_consumed=1))
    assert write(store, "b", letters[0]) == [Verdict.DUPLICATE]
    assert [mail.body for mail in claim(store, "a").mail["x"]] == ["q"]
    assert claim(store, "b").mail == {}


def test_a_lease_holds_while_it_is_renewed_and_no_longer(store, clock):
    run = own(store, "a", "x")
    clock.now += LEASE_S - 1
    assert store.heartbeat("a", LEASE_S)
    clock.now += LEASE_S - 1
    assert claim(store, "b", reap=True).runs == []
    clock.now += 2
    assert [taken.epoch > run.epoch for taken in claim(store, "b", reap=True).runs] == [True]
    assert not store.heartbeat("a", LEASE_S)
    assert not claim(store, "a").registered
    assert write(store, "a", advance(run, page="late")) == [Verdict.STALE]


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


def test_a_worker_that_leaves_frees_its_runs(store):
    own(store, "a", "x")
    write(store, "a", Leave())
    assert [worker.id for worker in store.live_workers("default")] == ["b"]
    assert [run.id for run in claim(store, "b").runs] == ["x"]


def test_delete_removes_a_run_with_all_that_it_owns_and_nothing_else(store):
    for run_id in ("kept", "x"):
        run = own(store, "a", run_id, tags=("t",))
        write(store, "a", advance(run, page="page"), Send(run_id, Letter("1", "mail")))
    assert write(store, "a", Delete("x", run.epoch - 1)) == [Verdict.STALE]
    store.commit(Batch("another namespace", "a", [Delete("kept", run.epoch)]))
    write(store, "a", Delete("x"), Delete("nope"))
    assert write(store, "a", advance(run, page="late", page_number=1)) == [Verdict.STALE]
    if store.path is not None:
        for table in ("runs", "inputs", "journal", "mail", "tags"):
            assert sql(store.path, f"SELECT count(*) FROM outlast_{table}") == [(1,)]

    write(store, "a", start("x"))
    fresh, kept = store.load("default", "x"), store.load("default", "kept")
    assert (fresh.pages, fresh.mail, kept.pages, len(kept.mail)) == ([], [], ["page"], 1)
    assert [run.id for run in store.list_runs("default", RunQuery(tag="t"))] == ["kept"]


def test_a_watcher_hears_of_another_connections_commit(tmp_path):
    changed = threading.Semaphore(0)
    with (
        contextlib.closing(SqliteStore(tmp_path / "runs.db")) as store,
        contextlib.closing(SqliteStore(tmp_path / "runs.db")) as other,
    ):
        store.open()
        other.open()
        store.watch("a", changed.release)
        assert changed.acquire(timeout=PATIENCE_S)  # its first look
        write(other, "b", start("x"))
        assert changed.acquire(timeout=PATIENCE_S)


def test_a_closed_store_says_so(store):
    store.close()
    with pytest.raises(StoreUnavailableError, match="not open"):
        store.load("default", "x")


@pytest.mark.parametrize("mail_races_the_release", [False, True])
def test_mail_waits_for_a_blocked_runs_next_try(store, clock, mail_races_the_release):
    run = own(store, "a", "x")
    block = advance(run, summary=Summary(Status.BLOCKED, "1"), release=Release(clock.now + 5, 0))
    send = Send("x", Letter("1", "hello"))
    write(store, "a", *([send, block] if mail_races_the_release else [block, send]))
    assert claim(store, "b").runs == []

    clock.now += 5
    assert [mail.body for mail in claim(store, "b").mail["x"]] == ["hello"]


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
