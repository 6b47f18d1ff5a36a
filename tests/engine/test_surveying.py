"""Looking over many runs, at workers and schedules, and through a history by the page."""

import contextlib
from datetime import UTC, datetime

import pytest

from outlast import Cron, Engine, Every, InvalidOptionError, Status, SyncEngine, workflow
from outlast._engine import engine_surveying
from outlast.blobs import MemoryBlobStore
from outlast.testing import create_test_engine, fail_once
from tests.support.engines import double, doubling, listening, reaches
from tests.support.waiting import until


async def test_a_scan_for_filters_that_rarely_meet_stops_early_and_goes_on(url, monkeypatch):
    monkeypatch.setattr(engine_surveying, "_REACH", 2)
    tagged = (0, 1, 3, 5, 7, 9)
    async with Engine(url, work=False) as engine:
        for n in range(10):
            await engine.start("odd" if n % 2 else "even", id=str(n), tags=["eu"] * (n in tagged))
        filters = {"workflow": "even", "tag": "eu"}
        pages = [await engine.scan_runs(**filters)]
        while pages[-1].after is not None:
            pages.append(await engine.scan_runs(**filters, after=pages[-1].after))
        assert [[run.id for run in page.runs] for page in pages] == [[], [], ["0"]]
        assert len((await engine.scan_runs(workflow="even")).runs) == 5
        assert (await engine.scan_runs(limit=9)).after == "1"
        assert (await engine.scan_runs(limit=10)).after is None


async def test_endings_are_counted_by_period_and_a_cap_is_told(timed_store, clock):
    clock.now = 1_700_000_040.0  # on the minute
    async with Engine(timed_store, workflows=[doubling]) as engine:
        await engine.run(doubling, 1)
        await engine.run(doubling, 2)
        clock.now += 125
        await (await engine.start(doubling, 1, delay="1h")).cancel()
        await engine.start(doubling, 1, delay="1h")
        periods = await engine.count_ended_runs(period="1m", periods=4)
        capped = await engine.count_ended_runs(period="1m", periods=4, limit=2)
        counts = await engine.count_runs(status=["pending", "completed"], limit=1)
    assert [sum(each.counts.values()) for each in periods] == [0, 2, 0, 1]
    assert periods[1].start.timestamp() == periods[0].end.timestamp() == 1_700_000_040
    assert periods[3].counts[Status.CANCELLED] == 1
    assert not any(each.capped for each in periods)
    assert [each.capped for each in capped] == [True, True, False, False]
    assert counts == {Status.PENDING: 1, Status.COMPLETED: 1}


async def test_a_client_without_the_code_sees_workers_and_next_ticks(timed_store, clock):
    @workflow(schedule=Cron("0 9 * * mon-fri", tz="Europe/Paris"))
    async def report(ctx): ...

    @workflow(schedule=Every("90m"))
    async def sweep(ctx): ...

    clock.now = datetime(2030, 1, 5, 1, tzinfo=UTC).timestamp()  # a Saturday
    async with Engine(timed_store, work=False) as client:

        async def both_schedules():
            return found if len(found := await client.list_schedules()) == 2 else None

        async with Engine(timed_store, workflows=[sweep, report, doubling]):
            schedules = await until(both_schedules)
            (worker,) = await client.list_workers()
        assert await client.list_workers() == []
        assert [each.served for each in await client.list_schedules()] == [False, False]
    assert worker.workflows == (("doubling", "1"), ("report", "1"), ("sweep", "1"))
    assert [(each.rule, each.next_at, each.served) for each in schedules] == [
        ("0 9 * * MON-FRI Europe/Paris", datetime(2030, 1, 7, 8, tzinfo=UTC), True),
        ("every 1h30m", datetime(2030, 1, 5, 1, 30, tzinfo=UTC), True),
    ]


async def test_a_span_holds_a_command_with_all_its_answers():
    @workflow
    async def job(ctx):
        await ctx.step(double, 2, attempts=2)
        with contextlib.suppress(TimeoutError):
            await ctx.wait_for_signal("go", timeout="1h")
        await ctx.wait_for_signal("go", int)
        await ctx.child(doubling, 1, id="kid")

    async with create_test_engine(doubling) as t:
        t.stub(double, fail_once(4))
        await t.run(job, id="r")
        await t.tick("1h")
        await t.signal("r", "go", "not a number")
        await t.tick("5m")
        await t.signal("r", "go", 7)
        page = await t.engine.get_timeline("r")
        last = await t.engine.get_timeline("r", start=-3, limit=2)
        whole = (await t.engine.get_history("r")).timeline()
    _, step, timed_out, answered, _, _, signal, child, _ = page.spans
    assert (step.status, step.attempts, step.value.json) == ("completed", 2, "4")
    assert [item.error is not None for item in step.items] == [False, True, False]
    assert (timed_out.ended_at - timed_out.started_at).total_seconds() == 3600
    assert (answered.ended_at, signal.value.json) == (signal.started_at, "7")
    assert (child.child, child.status) == ("kid", "completed")
    assert (last.spans, last.total, last.unfinished) == ((signal, child), 9, ())
    assert sorted(map(str, whole)) == sorted(str(i) for span in page.spans for i in span.items)


async def test_a_missing_blob_spoils_only_its_own_span(sqlite_url):
    @workflow
    async def job(ctx, text: str):
        await ctx.step(str.upper, text, name="upper")
        await ctx.step(double, 1)

    blobs, text = MemoryBlobStore(), "x" * 2_000
    async with Engine(sqlite_url, workflows=[job], blobs=blobs, blob_threshold=1_024) as engine:
        await engine.run(job, text, id="r")
        unread = await engine.get_timeline("r", start=1, limit=1)
        read = await engine.get_timeline("r", start=1, limit=1, read_blobs=True)
    async with Engine(sqlite_url, blobs=MemoryBlobStore()) as engine:
        _, lost, kept, _ = (await engine.get_timeline("r", read_blobs=True)).spans
        run = await engine.get_run("r")
    assert (unread.spans[0].value.json, unread.spans[0].value.problem) == (None, None)
    assert read.spans[0].value.json == f'"{text.upper()}"'
    assert "missing" in lost.value.problem
    assert "missing" in run.stored_input.problem
    assert (kept.value.json, run.stored_output.json) == ("2", "null")


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("count_ended_runs", {"period": "10ms"}),
        ("count_ended_runs", {"period": "400d", "periods": 100}),
        ("count_runs", {"status": "lost"}),
        ("find_runs", {"prefix": ""}),
        ("get_timeline", {"id": "r", "start": "1"}),
    ],
)
async def test_bad_options_are_refused(method, options):
    async with Engine("memory://", workflows=[listening]) as engine:
        await engine.start(listening, id="r")
        await reaches(engine, "r", "suspended")
        with pytest.raises(InvalidOptionError):
            await getattr(engine, method)(**options)


def test_the_sync_engine_surveys_too():
    with SyncEngine("memory://", workflows=[doubling]) as engine:
        engine.run(doubling, 1, id="order-42")
        assert engine.find_runs("order") == list(engine.scan_runs().runs)
        assert engine.count_runs()[Status.COMPLETED] == len(engine.list_workers()) == 1
        assert sum(each.counts[Status.COMPLETED] for each in engine.count_ended_runs()) == 1
        assert (engine.get_timeline("order-42").total, engine.list_schedules()) == (3, [])
