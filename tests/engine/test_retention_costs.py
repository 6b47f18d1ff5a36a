"""What eviction costs, in commits, reads and parsed entries."""

import asyncio
import threading

import pytest

from benchmarks.growth import steady
from outlast import Status, workflow
from outlast._engine import committer, retention, retention_parents
from outlast._model import journal
from outlast.stores.contract import Batch, Cancel, Edit, Start
from outlast.testing import MutableClock, create_test_engine, fail_once
from tests.support.engines import double, doubling, listening
from tests.support.faulty_store import FaultyStore

pytestmark = pytest.mark.sqlite_only

LONG = "x" * 4_000


@pytest.fixture
def time():
    return MutableClock()


@pytest.fixture
def store(url, time):
    store = FaultyStore(url, clock=time.now)
    yield store
    store.close()


@pytest.fixture
def worker(store, time):
    return lambda retention="1s": create_test_engine(
        store=store, clock=time, retention=retention, check_replay=False
    )


@pytest.fixture
def parsed(monkeypatch):
    """The thread that parsed each line of a journal."""
    threads, from_line = [], journal.from_line

    def counted(line):
        threads.append(threading.current_thread())
        return from_line(line)

    monkeypatch.setattr(journal, "from_line", counted)
    return threads


async def ids(t):
    return {run.id for run in await t.engine.list_runs(limit=1000)}


def evictions_in(batch):
    edits = (each for each in batch.writes if isinstance(each, Edit))
    return [edit for edit in edits if retention.TOPIC in edit.topics]


async def test_eviction_outpaces_full_commits_from_a_long_queue(time, monkeypatch):
    """Each of the callers' writes could as well have ended a run. All is at 1/32 of its size."""
    full = committer.MAX_WRITES_PER_BATCH // 32
    monkeypatch.setattr(committer, "MAX_WRITES_PER_BATCH", full)
    for size in ("_FIRST_PAGE", "_LARGEST_PAGE"):
        monkeypatch.setattr(retention, size, getattr(retention, size) // 32)
    backlog, store = 60 * full, FaultyStore("memory://", clock=time.now)
    store.blocking = False  # so that the count of commits owes nothing to threads
    is_over = False

    async def keep_writing():
        while not is_over:
            await t.engine.signal("busy", "noise", id="one")

    async with create_test_engine(store=store, clock=time, retention="1h") as t:
        await t.run(listening, id="busy")
        starts = [
            Start(run_id=f"r{n}", workflow="w", version="1", input="") for n in range(backlog)
        ]
        ends = [Cancel(start.run_id, "end") for start in starts]
        store.inner.commit(Batch("default", "client", [*starts, *ends]))
        callers = asyncio.gather(*(keep_writing() for _ in range(8 * full)))
        time.advance("1h")
        settling = asyncio.create_task(t.settle())
        while store.inner.count_runs("default", Status.CANCELLED, 1) and len(store.batches) < 100:
            await asyncio.sleep(0)
        is_over = True
        await asyncio.gather(callers, settling)
    store.close()
    evicting = [n for n, batch in enumerate(store.batches) if evictions_in(batch)]
    meanwhile = store.batches[evicting[0] : evicting[-1] + 1]
    assert len(meanwhile) * full < backlog
    assert min(len(batch.writes) for batch in meanwhile) >= full - 4  # but for unused tickets
    largest = max(sum(len(edit.runs) for edit in evictions_in(batch)) for batch in meanwhile)
    assert largest <= 4 * full  # a page claimed, and a page deleted


async def test_the_journals_of_parents_that_have_ended_are_not_read(worker, store):
    @workflow
    async def parent(ctx):
        await ctx.child(doubling, 1)

    async with worker() as t:
        await asyncio.gather(*(t.engine.start(parent) for _ in range(20)))
        await t.settle()
        store.loads = 0
        await t.tick("1s")
        assert (await ids(t), store.loads) == (set(), 0)


async def lengthen(ctx, steps):
    for _ in range(steps):
        await ctx.step(str, LONG)


@workflow
async def breeder(ctx, steps: int):
    """Its children end one by one, each when it is told to."""
    await lengthen(ctx, steps)
    for n in range(20):
        await ctx.start_child(listening, id=f"{ctx.run_id}-{n}")
    await ctx.wait_for_signal("never")


async def test_a_long_parent_is_parsed_once_off_the_loop_and_seldom_read(worker, store, parsed):
    async with worker() as t:
        await t.run(breeder, 200, id="p")
        loads = lines = 0
        for n in range(20):
            await t.signal(f"p-{n}", "go")
            store.loads, parsed[:] = 0, []
            await t.tick("1s")
            loads, lines = loads + store.loads, lines + len(parsed)
            assert threading.current_thread() not in parsed
        pages = store.inner.load("default", "p").pages
        assert 400 < lines <= sum(page.count("\n") + 1 for page in pages)
        assert loads <= 3
        await t.tick("1m")
        assert await ids(t) == {"p"}


async def test_what_is_remembered_of_a_parent_frees_no_child_that_it_has_yet_to_hear_of(worker):
    async with worker() as t:
        await t.run(breeder, 10, id="p")
        await t.signal("p-0", "go")
    async with worker() as t:  # which does not serve the parent
        t.engine.register(listening)
        await t.tick("1s")
        await t.signal("p-1", "go")
        for pause in ("1s", "1m", "1m"):
            await t.tick(pause)
        assert {"p-0", "p-1"} & await ids(t) == {"p-1"}


async def test_what_is_remembered_of_a_parent_ends_with_its_retry(worker):
    @workflow
    async def parent(ctx):
        await lengthen(ctx, 10)
        await ctx.child(doubling, 1, id="early")
        await ctx.step(int, undo=str)
        await ctx.sleep("1h")
        await ctx.child(doubling, 1, id="late")

    async with worker() as t:
        await t.run(parent, id="p")
        await t.tick("1s")
        assert await ids(t) == {"p"}
        t.stub(double, fail_once(2))
        await t.finish("p")
        await t.retry("p")
        await t.tick("30m")
        assert await ids(t) == {"p", "late"}


@pytest.mark.parametrize("bound", ["_MOST_PARENTS", "_MOST_CHILDREN"])
async def test_only_so_much_is_remembered_of_parents(worker, parsed, monkeypatch, bound):
    async def lines_parsed_for(child):
        await t.signal(child, "go")
        parsed.clear()
        await t.tick("1m")
        return len(parsed)

    monkeypatch.setattr(retention_parents, bound, 1)
    async with worker() as t:
        await t.run(breeder, 10, id="a")
        await t.run(breeder, 10, id="b")
        whole = await lines_parsed_for("a-0")
        assert await lines_parsed_for("a-1") < whole
        await lines_parsed_for("b-0")
        assert await lines_parsed_for("a-2") >= whole


@pytest.mark.parametrize("is_postgres", [False, True])
def test_the_steady_benchmark_tells_growth_from_a_level(is_postgres):
    samples = [
        {steady._RATE: 200 - n, "runs kept": min(n, 5), "tables, MB": n, "WAL, MB": 2 * n}
        for n in range(40)
    ]
    table = steady.judged(samples, 600, is_postgres=is_postgres)
    assert [row[-1] for row in table.rows] == ["NOT HELD", "level", "GROWS", "GROWS"]
