"""Transactions that meet. Each race is forced by waiting until the server reports a lock wait."""

import asyncio
import contextlib
import random
import threading

import pytest

from outlast import CommitUnknownError, Engine, Status, StoreError
from outlast.stores import SqliteStore
from outlast.stores.contract import (
    Advance,
    Batch,
    Claim,
    Edit,
    Join,
    Leave,
    Letter,
    Release,
    Send,
    Summary,
    Verdict,
)
from tests.support.engines import Clock, doubling, sql
from tests.support.postgres import (
    JOB,
    Relay,
    Store,
    eventually,
    finish,
    held_at,
    meanwhile,
    start,
    wait_until_blocked,
)
from tests.support.services import connect
from tests.support.soak import seeds


@pytest.fixture
def url(postgres_url):
    return postgres_url


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def store(url):
    with Store(url) as store:
        yield store


@pytest.fixture
def timed(url, clock):
    with Store(url, clock=clock) as store:
        yield store


def send(run_id, text):
    return Send(run_id, Letter(text, text))


def lock_row(connection, run_id, how=""):
    connection.execute(f"SELECT FROM outlast_runs WHERE id = %s FOR UPDATE {how}", [run_id])


def test_a_claim_waits_for_mail_that_has_its_time_but_is_not_yet_committed(store, url):
    store.own("x")
    with held_at(url, "INSERT", "outlast_mail") as gate:
        sending = meanwhile(store.write, send("x", "in time"))
        sender = wait_until_blocked(url, gate, sending)
        claiming = meanwhile(store.claim, "a")
        wait_until_blocked(url, sender, claiming)
    (mail,) = claiming.result().mail["x"]
    assert mail.sent_at < claiming.result().as_of


def test_mail_that_is_held_up_before_it_is_written_is_later_than_a_claim_meanwhile(store, url):
    store.own("x")
    claims = []
    store.write(send("x", "late"), Edit(lambda desk: claims.append(store.claim("a"))))
    assert claims[0].mail == {}
    assert store.claim("a").mail["x"][0].sent_at > claims[0].as_of


def test_a_claim_passes_over_a_run_that_is_locked(store, url):
    store.join("a")
    store.write(start("x"), start("y"))
    with connect(url) as other:
        lock_row(other, "x")
        assert [run.id for run in store.claim("a").runs] == ["y"]
    assert [run.id for run in store.claim("a").runs] == ["x"]


def test_a_run_that_commits_late_is_claimed_though_later_ones_have_been(timed, clock, url):
    timed.join("a")
    with connect(url) as slow:
        timed.insert(slow, "here", start("first"))
        timed.insert(slow, "here", start("timer", wake_at=clock.now + 1))
        clock.now += 10
        timed.write(start("second"), start("third"))
        for expected in (["second"], ["third"], []):
            assert [run.id for run in timed.claim("a", limit=1).runs] == expected
    assert [run.id for run in timed.claim("a").runs] == ["first", "timer"]


@pytest.mark.parametrize("seed", seeds(2))
def test_a_long_series_of_claims_gets_what_it_would_on_sqlite(timed, clock, seed):
    chance, owned, run_ids = random.Random(seed), {"a": {}, "b": {}}, ["0"]
    model = SqliteStore(clock=clock)
    model.open()

    def some_write(sender):
        soon, kind = clock.now + chance.randint(0, 6), chance.random()
        if kind < 0.4 and owned[sender]:
            run = owned[sender].pop(chance.choice(sorted(owned[sender])))
            waiting, release = Summary(Status.SUSPENDED, "1"), Release(soon, chance.choice([0, 99]))
            return Advance(run_id=run.id, epoch=run.epoch, summary=waiting, release=release)
        if kind < 0.7:
            return send(chance.choice(run_ids), str(kind))
        run_ids.append(str(len(run_ids)))
        return start(run_ids[-1], priority=chance.randint(-1, 1), wake_at=soon)

    with contextlib.closing(model):
        for _ in range(150):
            sender = chance.choice("ab")
            clock.now += chance.randint(0, 2)
            writes = [
                Join(JOB, (), 1e6),
                *(some_write(sender) for _ in range(chance.randint(0, 3))),
            ]
            if chance.random() < 0.03:
                writes.append(Leave())
            only = chance.choice([None, None, None, run_ids[-5:]])
            claim = Claim(workflows=JOB, limit=chance.choice([0, 1, 2, 50]), only=only)
            batch = Batch("here", sender, writes, claim)
            claimed = timed.commit(batch).claimed
            assert claimed == model.commit(batch).claimed
            owned[sender].update((run.id, run) for run in claimed.runs)


def test_a_page_cannot_land_after_its_run_has_changed_hands(store, url):
    run = store.own("x")
    with connect(url) as reaper:
        reaper.execute("UPDATE outlast_runs SET owner = NULL, epoch = epoch + 1")
        page = Advance(run_id="x", epoch=run.epoch, page="late")
        appending = meanwhile(store.write, page, sender="a")
        wait_until_blocked(url, reaper, appending)
    assert (appending.result(), store.load("here", "x").pages) == ([Verdict.STALE], [])


def test_a_run_that_turns_up_late_is_not_waited_for_with_others_in_hand(store, url):
    store.write(start("a"), start("z"))
    with connect(url) as other:
        lock_row(other, "a")
        writing = meanwhile(store.write, send("z", "1"), Edit(lambda d: d.apply([send("a", "2")])))
        wait_until_blocked(url, other, writing)
        lock_row(other, "z", "NOWAIT")
    writing.result()
    assert (store.mail("z"), store.mail("a")) == (["1"], ["2"])


def test_a_deadlock_is_tried_again(store, url):
    store.write(start("a"), start("b"), start("c"))
    with connect(url) as first, connect(url) as rival:
        lock_row(first, "b")
        lock_row(rival, "c")
        rival.execute("SET deadlock_timeout = '1min'")
        writing = meanwhile(store.write, *(send(run_id, "1") for run_id in "abc"))
        writer = wait_until_blocked(url, first, writing)
        crossing = meanwhile(lock_row, rival, "a")
        wait_until_blocked(url, writer)
        first.rollback()
        crossing.result()
    assert writing.result() == [Verdict.APPLIED] * 3


def test_of_two_starts_that_race_the_second_gets_the_first_ones_run(store, url):
    with connect(url) as first:
        store.insert(first, "here", start("x", input="1"))
        second = meanwhile(store.write, start("y"), start("x", input="2"))
        wait_until_blocked(url, first, second)
    assert second.result() == [Verdict.APPLIED, store.run("x")]
    assert store.run("x").input == "1"


async def test_a_start_that_is_never_committed_holds_up_no_other_write(url):
    async with Engine(url, workflows=[doubling]) as engine:
        with connect(url) as forgetful:
            engine.store.insert(forgetful, "default", start("7"))
            runs = (engine.run(doubling, number, id=str(number)) for number in range(10))
            outputs = await asyncio.gather(*runs, return_exceptions=True)
            forgetful.rollback()
        refused = outputs.pop(7)
        assert (type(refused), "still open" in str(refused)) == (StoreError, True)
        assert outputs == [0, 2, 4, 6, 8, 10, 12, 16, 18]
        assert await engine.run(doubling, 7, id="7") == 14


def test_batches_that_cross_in_every_way_lose_nothing(store):
    names = list("abcdef")
    store.write(*map(start, names))

    def count(desk, topic, run_id, text):
        before = int(desk.notes.get(topic, ["n"]).get("n", 0))
        desk.notes.put(topic, "n", str(before + 1))
        desk.apply([send(run_id, text)])

    def write_many(sender):
        chance = random.Random(sender)
        for number in range(20):
            known, late, topic = chance.choice(names), chance.choice(names), chance.choice("pq")
            found = (topic, late, f"{sender}:{number}:late")
            edit = Edit(lambda desk, found=found: count(desk, *found), [chance.choice("pq")])
            store.write(send(known, f"{sender}:{number}"), edit, sender=sender)

    for writing in [meanwhile(write_many, sender) for sender in "1234"]:
        writing.result()
    numbers = [[mail.number for mail in store.load("here", name).mail] for name in names]
    assert all(each == list(range(1, len(each) + 1)) for each in numbers)
    assert sum(map(len, numbers)) == 160
    assert sum(int(store.read_notes("here", topic, "", "z", 1)[0][1]) for topic in "pq") == 80


@pytest.mark.parametrize("change", ["finished", "claimed again", "lease renewed"])
def test_a_reaper_changes_nothing_that_moved_on_after_it_looked(timed, clock, change):
    run = timed.own("x", "slow", lease_s=10)
    timed.join("reaper")
    timed.join("heir")
    clock.now += 11
    seen = []

    def between_its_read_and_its_write(desk):
        if change == "finished":
            timed.write(finish(run), sender="slow")
        elif change == "claimed again":
            assert timed.claim("heir", reap=True).runs
        else:
            assert timed.heartbeat("slow", 10)
        seen.append(timed.run("x"))

    claim = Claim(workflows=JOB, limit=10, reap=True)
    reaped = timed.commit(Batch("here", "reaper", [Edit(between_its_read_and_its_write)], claim))
    assert (reaped.claimed.runs, [timed.run("x")]) == ([], seen)


def test_a_worker_is_not_struck_off_in_the_middle_of_its_claim(timed, clock):
    timed.join("slow", lease_s=10)
    timed.join("reaper")
    timed.write(start("x"))
    clock.now += 11
    reap = Edit(lambda desk: timed.claim("reaper", limit=0, reap=True))
    claimed = timed.commit(Batch("here", "slow", [reap], Claim(workflows=JOB, limit=1))).claimed
    assert [run.id for run in claimed.runs] == ["x"]
    assert [run.id for run in timed.claim("reaper", reap=True).runs] == ["x"]
    timed.write(start("y"))
    assert (timed.claim("slow").registered, timed.run("y").status) == (False, "pending")


def test_an_audit_waits_for_an_earlier_commit_that_is_still_on_its_way(url):
    with Relay(url) as relay, Store(relay.url) as store:
        store.join("a")
        store.write(start("x"))
        with held_at(url, "UPDATE", "outlast_runs") as gate:
            relay.once("picked AS", "cut after")
            with pytest.raises(CommitUnknownError):
                store.claim("a")
            earlier = wait_until_blocked(url, gate)
            auditing = meanwhile(store.claim, "a", limit=0, holding=[])
            wait_until_blocked(url, earlier, auditing)
        auditing.result()
        assert (store.run("x").status, store.run("x").epoch) == ("pending", 2)


@pytest.mark.parametrize("route", ["postgres_url", "pooled_url"])
def test_a_worker_that_is_paused_inside_a_batch_holds_others_up_for_a_lease(store, route, request):
    paused, go_on = threading.Event(), threading.Event()
    with Store(request.getfixturevalue(route)) as sleeper:
        sleeper.own("x", lease_s=0.2)
        pause = Edit(lambda desk: (paused.set(), go_on.wait()))
        writing = meanwhile(sleeper.write, send("x", "never"), pause, sender="a")
        paused.wait()
        try:
            assert store.write(send("x", "hello")) == [Verdict.APPLIED]
        finally:
            go_on.set()
        with pytest.raises(StoreError):
            writing.result()
    assert store.mail("x") == ["hello"]


def test_a_worker_that_is_paused_while_it_is_answered_does_so_too(store, url):
    store.write(start("x", input="x" * 16_000_000))
    with Relay(url) as relay, Store(relay.url) as sleeper:
        sleeper.join("a", lease_s=0.2)
        relay.once("picked AS", "stop reading")
        claiming = meanwhile(sleeper.claim, "a")
        eventually(lambda: sql(url, "SELECT xmax::text FROM outlast_runs") != [("0",)])
        assert store.write(send("x", "hello")) == [Verdict.APPLIED]
    with pytest.raises(CommitUnknownError):
        claiming.result()
    assert store.run("x").status == "pending"
