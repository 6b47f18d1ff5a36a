"""Cases on how runs gain and lose their owners."""

from functools import partial
from typing import Any

from outlast.stores.contract import (
    CRASHES_COUNTED,
    Advance,
    Cancel,
    Claim,
    Delete,
    Join,
    Leave,
    Letter,
    ReadyRun,
    Release,
    Send,
    Status,
    StoredRun,
    Summary,
    Verdict,
    WorkerRecord,
    Write,
)
from outlast.testing.conformance._store.bench import (
    BLOCKED,
    HERE,
    JOB,
    LEASE_S,
    STALE,
    SUSPENDED,
    Bench,
    advance,
    case,
    ids,
    park,
    start,
)


class ClaimCases:
    @case
    @staticmethod
    def test_a_run_has_one_winner_among_25_claimers(s: Bench) -> None:
        def claim_all(worker: str) -> list[str]:
            return [run.id for _ in range(2) for run in s.claim(worker, limit=2).runs]

        workers = [f"worker-{number}" for number in range(25)]
        for worker in workers:
            s.join(worker)
        for run_ids in (["alone"], [str(number) for number in range(40)]):
            s.write(*map(start, run_ids))
            won = s.together(*(partial(claim_all, worker) for worker in workers))
            assert sorted(run_id for each in won for run_id in each) == sorted(run_ids)

    @case
    @staticmethod
    def test_claims_go_by_priority_and_then_age(s: Bench) -> None:
        s.write(start("low", priority=-1), start("old", workflow="other"), start("middle"))
        s.write(start("young", workflow="other"), start("urgent", priority=1))
        both = [*JOB, ("other", "1")]
        claimed = s.claim(workflows=both, limit=3)
        assert (ids(claimed.runs), claimed.more) == (["urgent", "old", "middle"], True)
        assert s.due(workflows=both, limit=0) == []
        claimed = s.claim(workflows=both)
        assert (ids(claimed.runs), claimed.more) == (["young", "low"], False)

    @case
    @staticmethod
    def test_a_claim_takes_only_what_it_names(s: Bench) -> None:
        s.write(start("x"), start("y"), start("v2", version="2"), start("other", workflow="other"))
        s.write(start("later", wake_at=s.after(5)))
        assert s.due(only=[]) == s.due(workflows=[]) == []
        assert s.due(only=["y", "v2", "later", "nope"]) == ["y"]
        assert s.due(workflows=[*JOB, ("other", "2")]) == ["x"]
        s.write(start("child", parent="y"), start("grandchild", parent="child"))
        s.write(start("stranger", parent="x"))
        assert s.due(only=["y"]) == []
        assert s.due(only=["y"], descendants=True) == ["child", "grandchild"]

    @case
    @staticmethod
    def test_a_claim_sees_the_writes_of_its_batch(s: Bench) -> None:
        writes = Join(JOB, (), LEASE_S), start("x", letters=[Letter("1", "hello")])
        claimed = s.commit(*writes, by="c", claim=Claim(workflows=JOB, limit=1)).claimed
        assert claimed is not None
        assert (claimed.runs, claimed.mail) == ([s.run("x")], {"x": s.load("x").mail})
        assert (s.run("x").status, claimed.as_of) == (Status.RUNNING, s.clock.now())

    @case
    @staticmethod
    def test_a_timer_wakes_a_run_on_time(s: Bench) -> None:
        soon, later = s.after(5), s.after(9)
        s.write(park(s.own("asleep"), later), park(s.own("for ever")), start("x", wake_at=soon))
        s.clock.set(soon - 0.001)
        claimed = s.claim()
        assert (claimed.runs, claimed.next_wake_at) == ([], soon)
        s.clock.set(soon)
        claimed = s.claim()
        assert (ids(claimed.runs), claimed.next_wake_at) == (["x"], later)
        s.clock.set(later)
        claimed = s.claim()
        assert (ids(claimed.runs), claimed.next_wake_at) == (["asleep"], None)

    @case
    @staticmethod
    def test_a_claim_tells_how_a_run_stood(s: Bench) -> None:
        wake_at, waiting = s.after(5), Summary(Status.SUSPENDED, "1", "waits")
        s.write(park(s.own("asleep"), wake_at, summary=waiting))
        s.write(park(s.own("blocked"), wake_at, summary=Summary(Status.BLOCKED, "1", "why")))
        s.write(start("new"))
        s.clock.advance(6)
        assert [(r.status, r.was_suspended, r.wake_at, r.detail) for r in s.claim().runs] == [
            (Status.RUNNING, True, wake_at, None),
            (Status.BLOCKED, False, wake_at, "why"),
            (Status.RUNNING, False, None, None),
        ]
        run = s.run("asleep")
        assert (run.status, run.wake_at, run.detail) == (Status.RUNNING, None, None)

    @case
    @staticmethod
    def test_a_lease_holds_while_it_is_renewed(s: Bench) -> None:
        run = s.own("x")
        s.clock.advance(LEASE_S - 1)
        assert s.store.heartbeat("a", LEASE_S)
        s.clock.advance(LEASE_S - 1)
        assert s.store.heartbeat("b", LEASE_S)
        assert s.due(reap=True) == []
        s.clock.advance(2)
        assert (ids(s.store.live_workers(HERE)), s.due()) == (["b"], [])
        assert [taken.epoch > run.epoch for taken in s.claim("b", reap=True).runs] == [True]
        assert not s.store.heartbeat("a", LEASE_S)
        assert s.write(advance(run, page="late")) == [STALE]

    @case
    @staticmethod
    def test_reaping_counts_crashes(s: Bench) -> None:
        s.own("busy")
        s.write(advance(s.own("idle"), summary=SUSPENDED))
        for deaths in range(1, CRASHES_COUNTED + 2):
            s.clock.advance(LEASE_S + 1)
            s.join("b")
            s.claim("b", reap=True, limit=0)
            s.join("a")
            busy, idle = s.claim().runs
            assert (busy.crashes, idle.crashes) == (min(deaths, CRASHES_COUNTED), 0)
            s.write(advance(idle, summary=SUSPENDED))
        s.write(advance(busy, page="progress", crashes=0))
        assert s.run("busy").crashes == 0

    @case
    @staticmethod
    def test_a_worker_that_leaves_frees_its_runs(s: Bench) -> None:
        run = s.own("x")
        s.write(Leave())
        assert s.store.live_workers(HERE) == [WorkerRecord("b", JOB)]
        assert s.write(advance(run, page="late")) == [STALE]
        assert [(run.id, run.crashes) for run in s.claim("b").runs] == [("x", 0)]

    @case
    @staticmethod
    def test_only_a_worker_may_claim(s: Bench) -> None:
        s.write(start("x"))
        claimed = s.claim("stranger")
        assert (claimed.registered, claimed.runs, s.due()) == (False, [], ["x"])

    @case
    @staticmethod
    def test_a_start_may_bring_its_first_write(s: Bench) -> None:
        def begun(run_id: str, **options: Any) -> Write:
            return start(run_id, first=Advance(run_id=run_id, epoch=1, page=run_id, **options))

        asleep = begun("asleep", summary=SUSPENDED, release=Release(s.after(5), 0))
        ended = begun("ended", summary=Summary(Status.COMPLETED, "1", None, "7"))
        for write in (begun("running"), asleep, ended, begun("parent", then=[start("child")])):
            assert s.write(write) == [Verdict.APPLIED]
        for run_id, status in {"running": "running", "asleep": "suspended"}.items():
            assert (s.run(run_id).status, s.load(run_id).pages) == (status, [run_id])
        assert (s.run("ended").status, s.run("ended").result) == ("completed", "7")
        assert s.due() == ["child"]
        s.clock.set(s.after(5))
        assert s.due() == ["asleep"]
        assert s.claim(holding=["running", "parent"], limit=0).lost == []
        assert s.write(advance(s.run("running"), page="2", page_number=1)) == [Verdict.APPLIED]
        s.write(begun("traced", trace="own"))
        assert s.run("traced").ties.trace == "own"

    @case
    @staticmethod
    def test_a_first_write_needs_a_free_id_and_a_worker(s: Bench) -> None:
        first = Advance(run_id="x", epoch=1, page="first")
        assert s.write(start("x", first=first), by="stranger") == [STALE]
        assert s.listed() == []
        run = s.own("x")
        (outcome,) = s.write(start("x", first=first))
        assert isinstance(outcome, StoredRun)
        assert (outcome.epoch, s.load("x").pages) == (run.epoch, [])

    @case
    @staticmethod
    def test_holding_is_squared_with_the_store(s: Bench) -> None:
        for run_id in ("kept", "stray", "deleted"):
            s.own(run_id)
        s.write(Delete("deleted"), start("theirs"), by="b")
        assert s.due() == ["theirs"]
        claimed = s.claim(holding=["kept", "deleted", "theirs"], limit=0)
        assert sorted(claimed.lost) == ["deleted", "theirs"]
        assert [(run.id, run.crashes) for run in s.claim("b").runs] == [("stray", 0)]

    @case
    @staticmethod
    def test_new_code_wakes_its_blocked_runs(s: Bench) -> None:
        s.write(park(s.own("blocked"), s.after(5), summary=BLOCKED), park(s.own("asleep")))
        s.write(advance(s.own("being tried"), summary=BLOCKED))
        s.write(Join(JOB, (("job", "2"),), LEASE_S), by="b")
        assert s.due() == []
        s.write(Join(JOB, JOB, LEASE_S), by="b")
        assert (s.run("blocked").status, s.due()) == (Status.PENDING, ["blocked"])

    @case
    @staticmethod
    def test_news_names_each_run_that_falls_due(s: Bench) -> None:
        def ready(*writes: Write, by: str = "b", **claim: Any) -> list[str]:
            asked = Claim(workflows=JOB, limit=0, **claim)
            return ids(s.commit(*writes, by=by, claim=asked, report_ready=True).news.ready)

        news = s.commit(start("x", priority=3), report_ready=True).news
        assert news.ready == [ReadyRun("x", "job", "1", 3)]
        s.write(park(s.take("x")), park(s.own("blocked"), summary=BLOCKED))
        assert ready(start("later", wake_at=s.after(5)), start("no"), Cancel("no", "1")) == []
        assert ready(Send("x", Letter("1", "")), Send("x", Letter("2", ""))) == ["x"]
        assert ready(Join(JOB, JOB, LEASE_S)) == ["blocked"]
        s.clock.advance(5)
        assert (ready(), ready()) == (["later"], [])
        s.take("x")
        assert ready(by="a", holding=[]) == ["x"]
        s.take("x")
        assert ready(Leave(), by="a") == ["x"]
        s.join("a")
        s.take("x")
        s.clock.advance(LEASE_S + 1)
        assert ready(Join(JOB, (), LEASE_S), reap=True) == ["x"]

    @case
    @staticmethod
    def test_news_tells_what_a_batch_stirred_and_ended(s: Bench) -> None:
        run = s.own("x")
        assert not s.commit(advance(run, page="0"), start("later", wake_at=s.after(5))).news.stirred
        assert s.commit(Send("x", Letter("1", ""))).news.stirred
        assert s.commit(start("y")).news.stirred
        assert s.commit(Cancel("x", "2"), Cancel("y", "2")).news.ended == ["y"]
