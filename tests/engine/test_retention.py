"""Old runs and events are evicted, and nothing that is still needed."""

import asyncio
import threading
from collections import Counter

import pytest

from outlast import Engine, OutlastError, RunNotFoundError, Status, SyncEngine, workflow
from outlast._engine import retention
from outlast.stores.contract import Edit
from outlast.testing import (
    MutableClock,
    assert_replayable,
    create_test_engine,
    fail_once,
    parse_run_history,
)
from tests.support.engines import double, doubling, listening, sql
from tests.support.faulty_store import FAULTS, FaultyStore
from tests.support.waiting import until

TABLES = ["runs", "inputs", "journal", "mail", "tags", "notes"]

one_store = pytest.mark.sqlite_only


@workflow
async def failing(ctx):
    raise ValueError("no")


@pytest.fixture
def time():
    return MutableClock()


@pytest.fixture
def worker(url, time):
    return lambda retention="1 day", store=url, **options: create_test_engine(
        store=store, clock=time, retention=retention, **options
    )


@pytest.fixture
def faulty(url, time):
    store = FaultyStore(url, clock=time.now)
    yield store
    store.close()


async def ids(t):
    return {run.id for run in await t.engine.list_runs(limit=1000)}


def evictions_in(batch):
    return [
        each for each in batch.writes if isinstance(each, Edit) and retention.TOPIC in each.topics
    ]


async def test_a_run_is_evicted_by_the_age_of_its_ending(worker):
    async with worker() as t:
        await t.run(listening, id="late")
        await t.run(listening, id="unfinished")
        await t.run(doubling, 1, id="early")
        await t.tick("12h")
        await t.signal("late", "go")
        await t.tick("11h59m59s")
        assert await ids(t) == {"late", "unfinished", "early"}
        await t.tick("1s")
        assert await ids(t) == {"late", "unfinished"}
        await t.tick("100 days")
        assert await ids(t) == {"unfinished"}


async def test_all_that_a_run_owns_goes_with_it(worker, url):
    @workflow(tags=["tagged"], singleton=lambda _: "one")
    async def hoarder(ctx):
        ctx.set_state("stage", 1)
        ctx.emit("hello")
        await ctx.step(double, 1)
        await ctx.wait_for_event("heard")
        await ctx.wait_for_event("never", match={"id": 1})

    async with worker() as t:
        t.stub(double, fail_once(2))
        await t.run(hoarder, id="x", signals={"unread": 1})
        await t.retry("x")
        await t.publish("heard", {"id": 1})
        await t.publish("nobody listens", {"id": 2})
        await t.cancel("x", force=True)
        assert all(sql(url, f"SELECT 1 FROM outlast_{table}") for table in TABLES)
        await t.tick("25h")
        assert [table for table in TABLES if sql(url, f"SELECT 1 FROM outlast_{table}")] == []


async def test_each_status_may_have_its_own_age_or_none(worker):
    async with worker({"completed": "1h", Status.FAILED: "1 week"}) as t:
        await t.run(failing, id="failed")
        await t.run(listening, id="cancelled")
        await t.cancel("cancelled")
        await t.run(doubling, 1, id="completed")
        await t.tick("1h")
        assert await ids(t) == {"failed", "cancelled"}
        await t.tick("1 week")
        assert await ids(t) == {"cancelled"}


@one_store
async def test_another_namespace_is_left_alone(worker):
    async with worker(None, namespace="other") as other, worker() as t:
        await other.run(doubling, 1, id="x")
        await t.run(doubling, 1, id="x")
        await t.tick("2 days")
        assert (await ids(t), await ids(other)) == (set(), {"x"})


async def test_an_old_event_reaches_no_wait_and_its_id_is_free(worker):
    @workflow
    async def hearing(ctx):
        return await ctx.wait_for_event("news")

    async with worker() as t:
        await t.publish("news", "old", id="1")
        await t.tick("23h")
        await t.publish("news", "recent", id="2")
        await t.tick("2h")
        assert (await t.run(hearing)).output == "recent"
        await t.publish("news", "again", id="1")
        assert (await t.run(hearing)).output == "again"


@one_store
async def test_many_runs_go_in_bounded_batches_and_an_idle_worker_writes_nothing(worker, faulty):
    async with worker(store=faulty, check_replay=False) as t:
        await asyncio.gather(*(t.engine.start(doubling, n) for n in range(450)))
        await t.run(listening)
        await t.tick("1 day")
        assert len(await ids(t)) == 1
        assert max(len(edit.runs) for b in faulty.batches for edit in evictions_in(b)) == 256
        faulty.batches.clear()
        for _ in range(5):
            await t.tick("1 day")
        assert [write for batch in faulty.batches for write in batch.writes] == []


@one_store
@pytest.mark.parametrize("kind", ["sync", "async", "callable"])
async def test_on_evict_gets_a_history_that_replays(worker, kind):
    texts, threads = [], set()

    def keep(history):
        texts.append(history.to_json())
        threads.add(threading.current_thread())

    async def keep_async(history):
        keep(history)

    hook = {"sync": keep, "async": keep_async, "callable": lambda h: keep_async(h)}[kind]
    async with worker(on_evict=hook) as t:
        await t.run(doubling, 21, id="x")
        await t.tick("1 day")
        assert await ids(t) == set()
    [history] = map(parse_run_history, texts)
    assert [(step.name, step.output) for step in history.steps()] == [("double", 42)]
    await assert_replayable(doubling, history)
    assert (threading.current_thread() in threads) == (kind != "sync")


@pytest.mark.parametrize("error", [OSError, asyncio.CancelledError, SystemExit])
async def test_a_run_whose_on_evict_fails_is_kept_and_holds_up_no_other(worker, caplog, error):
    tries, broken = Counter(), {f"bad-{n}" for n in range(17)}

    async def archive(history):
        tries[history.run_id] += 1
        if history.run_id in broken:
            raise error("the archive is full")

    async with worker(on_evict=archive) as t:
        await asyncio.gather(*(t.engine.start(doubling, 1, id=each) for each in (*broken, "good")))
        await t.tick("1 day")
        assert await ids(t) == broken
        assert "on_evict failed" in caplog.text
        assert "the archive is full" in caplog.text
        await t.tick("90s")
        assert tries["bad-0"] == 1
        broken.clear()
        await t.tick("1m")
        assert (await ids(t), tries["bad-0"], tries["good"]) == (set(), 2, 1)


@one_store
async def test_an_on_evict_that_never_returns_counts_as_failed(worker, monkeypatch):
    monkeypatch.setattr(retention, "_HOOK_TIMEOUT_S", 0.05)

    async def archive(history):
        if history.run_id == "stuck":
            await asyncio.Event().wait()

    async with worker(on_evict=archive) as t:
        await t.run(doubling, 1, id="stuck")
        await t.run(doubling, 1, id="z")
        await t.tick("1 day")
        assert await ids(t) == {"stuck"}


@one_store
async def test_a_run_whose_history_cannot_be_read_is_kept(worker, url, caplog):
    async with worker(on_evict=lambda history: None) as t:
        await t.run(doubling, 1, id="damaged")
        sql(url, "UPDATE outlast_journal SET entries = 'nonsense'")
        await t.run(doubling, 1)
        await t.tick("1 day")
        assert await ids(t) == {"damaged"}
        assert 'run "damaged" is damaged' in caplog.text


async def test_of_three_workers_one_hands_each_run_over(worker, time):
    handed = Counter()

    async def archive(history):
        handed[history.run_id] += 1

    options = {"on_evict": archive}
    async with worker(**options) as a, worker(**options) as b, worker(**options) as c:
        await asyncio.gather(*(a.engine.start(doubling, n) for n in range(40)))
        await a.settle()
        time.advance("1 day")
        await asyncio.gather(a.settle(), b.settle(), c.settle())
        assert (await ids(a), list(handed.values())) == (set(), [1] * 40)


@pytest.mark.parametrize("again", [listening, failing], ids=["goes on", "fails again"])
async def test_a_retry_beats_an_eviction_that_is_under_way(worker, again):
    @workflow
    async def flaky(ctx):
        await ctx.step(double, 1)
        await again(ctx)

    async def retry_meanwhile(history):
        await t.engine.retry("x")
        await t.engine.wait_for_run("x", terminal=False)

    async with worker(on_evict=retry_meanwhile) as t:
        t.stub(double, fail_once(2))
        await t.run(flaky, id="x")
        await t.tick("1 day")
        assert await ids(t) == {"x"}


@pytest.mark.parametrize("paused_at", [1, 2], ids=["claim", "deletion"])
async def test_a_paused_worker_does_not_evict_a_new_run_with_an_old_id(
    worker, faulty, time, paused_at
):
    seen = []
    async with worker(store=faulty) as slow, worker() as t:
        await t.run(doubling, 1, id="x")
        held, go_on = faulty.hold_once(
            lambda b: seen.extend(evictions_in(b)) or len(seen) == paused_at
        )
        time.advance("1 day")
        sweeping = asyncio.create_task(slow.settle())
        await until(held.is_set)
        await t.tick("5m")
        assert (await t.run(doubling, 2, id="x")).output == 4
        go_on.set()
        await sweeping
        assert await ids(t) == {"x"}


@one_store
@pytest.mark.parametrize("fault", FAULTS)
async def test_eviction_outlasts_a_fault_of_the_store(worker, faulty, fault):
    async with worker(store=faulty) as t:
        await t.run(doubling, 1)
        faulty.fail_once(fault, evictions_in)
        await t.tick("1 day")
        await t.tick("1h")
        assert (faulty.faults, await ids(t)) == ([fault], set())


@one_store
async def test_an_evicted_run_cannot_be_retried(worker):
    async with worker() as t:
        await t.run(failing, id="x")
        await t.tick("1 day")
        with pytest.raises(RunNotFoundError):
            await t.retry("x")


# Children


async def test_a_parent_that_goes_on_keeps_its_results_and_not_its_children(worker):
    @workflow
    async def parent(ctx):
        first = await ctx.child(doubling, 1)
        handle = await ctx.start_child(doubling, 2, id="named")
        [failed] = await ctx.all_settled(failing, [None])
        await ctx.wait_for_signal("go")
        return [first, await handle.result(), failed.error.message]

    async with worker() as t:
        await t.run(parent, id="p")
        await t.tick("1 day")
        assert await ids(t) == {"p"}
        assert (await t.signal("p", "go")).output == [2, 4, "no"]


async def test_a_child_stays_until_its_parent_has_heard_of_its_end(worker):
    @workflow
    async def parent(ctx):
        return await ctx.child(listening, id="child")

    async with worker() as t:
        await t.run(parent, id="p")
    async with worker() as t:  # which does not serve the parent
        t.engine.register(listening)
        await t.signal("child", "go", 7)
        await t.tick("3 days")
        assert await ids(t) == {"p", "child"}
        assert (await t.run(parent, id="p")).output == 7
        await t.tick("1m")
        assert await ids(t) == {"p"}


@one_store
@pytest.mark.parametrize("undone", [False, True], ids=["at once", "after an undone step"])
async def test_the_retry_of_a_parent_finds_its_failed_child_as_it_was(worker, undone):
    charges = []

    def charge():
        charges.append(1)

    @workflow
    async def child(ctx):
        await ctx.step(charge)
        return await ctx.step(double, 1)

    @workflow
    async def parent(ctx):
        if undone:
            await ctx.step(int, undo=str)
            await ctx.sleep("3 days")
        try:
            return await ctx.child(child)
        finally:
            await ctx.sleep(0 if undone else "1h")

    async with worker({"failed": "1 day"}, check_replay=False) as t:
        t.stub(double, fail_once(2))
        await t.run(parent, id="p")
        await t.finish("p")
        await t.tick("23h30m")
        await t.retry("p")
        await t.tick("2 days")
        assert ((await t.finish("p")).output, charges) == (2, [1])


@one_store
async def test_children_go_with_a_failed_parent_and_with_a_generation(worker):
    @workflow
    async def doomed(ctx):
        await ctx.child(failing)

    @workflow
    async def endless(ctx, again: bool = True):
        if again:
            await ctx.start_child(listening, id="detached")
            ctx.continue_as_new(False)
        await ctx.wait_for_signal("never")

    async with worker() as t:
        await t.run(doomed)
        await t.run(endless, id="e")
        await t.signal("detached", "go")
        await t.tick("1 day")
        await t.tick("1m")
        assert await ids(t) == {"e"}


# Options


@one_store
async def test_a_worker_evicts_by_itself_and_a_client_never_does(timed_store, clock):
    async with Engine(timed_store, workflows=[doubling]) as engine:
        await engine.run(doubling, 1, id="x")
    clock.now += 7200
    for options in ({"work": False}, {"only_runs": ["x"]}):
        async with Engine(timed_store, retention="1h", **options) as engine:
            await engine.resume_due_timers()
            assert [len(await engine.list_runs()) for _ in range(10)] == [1] * 10
    handed = []
    with SyncEngine(timed_store, retention="1h", on_evict=handed.append) as engine:
        await until(lambda: not engine.list_runs())
    assert [history.run_id for history in handed] == ["x"]


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"retention": "soon"}, "Invalid retention 'soon'"),
        ({"retention": 0}, "1s or more"),
        ({"retention": ["1h"]}, "a list is not a duration"),
        ({"retention": {"running": "1h"}}, "Use: completed, failed, cancelled, dead"),
        ({"retention": {"failed": None}}, "Invalid retention None"),
        ({"on_evict": print}, "would never be called"),
        ({"retention": "1h", "on_evict": "archive"}, "function of a RunHistory"),
        ({"retention": "1h", "on_evict": lambda: None}, "function of a RunHistory"),
    ],
)
def test_a_bad_option_is_refused_with_the_reason(options, reason):
    with pytest.raises(OutlastError, match=reason):
        Engine("memory://", **options)
