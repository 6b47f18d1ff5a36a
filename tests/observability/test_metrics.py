"""Metrics tell the backlog, the latencies and the failures."""

from opentelemetry.sdk.metrics import Meter

from outlast import Engine, workflow
from outlast._engine.otel.meters import MAX_STEP_NAMES
from outlast.stores import SqliteStore
from tests.support.engines import Clock, double, doubling, listening, reaches
from tests.support.waiting import until


@workflow
async def dividing(ctx, by: int):
    await ctx.wait_for_signal("go")
    await ctx.step(divmod, 1, by, attempts=2, backoff=0)


async def test_endings_and_attempts_are_counted_once_by_their_outcomes(url, seen):
    async with Engine(url, workflows=[dividing], meter_provider=seen.metering) as engine:
        for number, by in enumerate([1, 2, 0]):
            await engine.start(dividing, by, id=f"r{number}")
            await reaches(engine, f"r{number}", "suspended")
            await engine.signal(f"r{number}", "go")
            await engine.wait_for_run(f"r{number}")
    ended = seen.points("outlast.runs.ended", "namespace", "workflow", "status")
    assert {key: point.value for key, point in ended.items()} == {
        ("default", "dividing", "completed"): 2,
        ("default", "dividing", "failed"): 1,
    }
    steps = seen.points("outlast.step.duration", "step", "outcome")
    assert {key: point.count for key, point in steps.items()} == {
        ("divmod", "completed"): 2,
        ("divmod", "retrying"): 1,
        ("divmod", "failed"): 1,
    }
    assert seen.points("outlast.run.queue_time")[()].count == 3
    assert seen.spans() == []


async def test_queue_time_leaves_out_a_delay_and_a_runs_duration_does_not(tmp_path, seen):
    store = SqliteStore(tmp_path / "runs.db", clock=(clock := Clock()))
    async with Engine(store, work=False) as client:
        await client.start("doubling", 1, id="r", delay=60)
    clock.now += 100
    async with Engine(store, workflows=[doubling], **seen.options) as engine:
        await engine.wait_for_run("r")
    store.close()
    assert seen.points("outlast.run.queue_time")[()].sum == 40
    lasted = seen.points("outlast.run.duration")[()]
    assert (lasted.sum, max(lasted.explicit_bounds)) == (100, 7 * 86_400)


async def test_each_worker_shows_the_backlog_of_its_namespace(url_of_each_store, seen):
    url = url_of_each_store
    async with Engine(url, work=False) as client, Engine(url, workflows=[listening]) as worker:
        for number in range(3):
            await client.start("doubling", number)
        await reaches(worker, (await worker.start(listening)).id, "suspended")

    def counts():
        points = seen.points("outlast.runs.open", "status")
        return {status: point.value for (status,), point in points.items()}

    for _ in range(2):  # an engine that opens later is heard too
        async with Engine(url, workflows=[listening], **seen.options):
            assert await until(counts) == {"pending": 3, "running": 0, "suspended": 1, "blocked": 0}


async def test_step_names_that_are_made_from_data_make_only_so_many_series(seen):
    @workflow
    async def naming(ctx):
        for number in [*range(MAX_STEP_NAMES + 7), 0]:
            await ctx.step(double, 1, name=f"item-{number}")

    async with Engine("memory://", workflows=[naming], meter_provider=seen.metering) as engine:
        await engine.run(naming)
    steps = seen.points("outlast.step.duration", "step")
    assert len(steps) == MAX_STEP_NAMES + 1
    assert (steps["(other)",].count, steps["item-0",].count) == (7, 2)


async def test_a_run_that_is_blocked_in_its_first_turn_has_queued_once(url, seen):
    @workflow(name="doubling")
    async def mistaken(ctx, number: int):
        return number.missing

    for code, status in ((mistaken, "blocked"), (doubling, "completed")):
        async with Engine(url, workflows=[code], **seen.options) as engine:
            await engine.start(code, 1, id="r")
            await reaches(engine, "r", status)
    assert seen.points("outlast.run.queue_time")[()].count == 1


async def test_an_exemplar_leads_to_the_span_of_what_was_measured(seen):
    measured = {
        "outlast.run.queue_time": "start doubling",
        "outlast.step.duration": "step double",
        "outlast.run.duration": "run doubling",
        "outlast.runs.ended": "run doubling",
    }
    async with Engine("memory://", workflows=[doubling], **seen.options) as engine:
        for metric, span in measured.items():  # each reading takes all exemplars away
            await engine.run(doubling, 1)
            [exemplar] = seen.points(metric)[()].exemplars
            assert exemplar.span_id == seen.spans(span)[-1].context.span_id


async def test_an_opentelemetry_that_is_too_old_for_metrics_still_traces(seen, monkeypatch, caplog):
    def as_before_1_30(self, name, unit="", description=""): ...

    monkeypatch.setattr(Meter, "create_histogram", as_before_1_30)
    async with Engine("memory://", workflows=[doubling], **seen.options) as engine:
        await engine.run(doubling, 1)
    assert len(seen.spans()) == 3
    assert "They need OpenTelemetry 1.30" in caplog.text
