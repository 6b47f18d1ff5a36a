"""Schedules under virtual time: ticks, overlap, missed ticks, and `finish` beside them."""

from datetime import UTC, datetime, timedelta

import pytest

from outlast import Cron, Every, Limit, workflow
from outlast.testing import MutableClock, create_test_engine

NEW_YEAR = datetime(2030, 1, 1, tzinfo=UTC)


def engine_for(*workflows, start=NEW_YEAR):
    return create_test_engine(*workflows, clock=MutableClock(start))


def job_on(schedule, lasting=0, **options):
    @workflow(schedule=schedule, **options)
    async def job(ctx, tick: datetime) -> str:
        began = ctx.now()
        await ctx.sleep(lasting)
        return f"{tick:%H:%M} at {began:%H:%M}"

    return job


async def outputs(t):
    return [(await t.engine.get_run(r.id)).output for r in await t.engine.list_runs()][::-1]


async def test_a_tick_starts_a_run_with_its_time_its_name_and_its_tags():
    @workflow(schedule=Cron("0 9 * * *", tz="Europe/Paris"), tags=["mail"])
    async def digest(ctx, tick: datetime) -> str:
        return tick.isoformat()

    async with engine_for(digest) as t:
        assert await t.tick("7h59m59s") == []
        [result] = await t.tick("1s")
        assert result.output == "2030-01-01T09:00:00+01:00"
        assert result.run_id == "digest-20300101T080000Z"
        assert [run.id for run in await t.engine.list_runs(tag="mail")] == [result.run_id]


async def test_a_workflow_with_no_input_or_no_annotation_is_scheduled(outlast_engine):
    @workflow(schedule=Every("5m"))
    async def bare(ctx):
        return "ran"

    @workflow(schedule=Every("5m"))
    async def untyped(ctx, tick):
        return tick

    outlast_engine.clock.set(NEW_YEAR)
    outlast_engine.engine.register(bare)
    outlast_engine.engine.register(untyped)
    results = await outlast_engine.tick("5m")
    assert {result.output for result in results} == {"ran", NEW_YEAR + timedelta(minutes=5)}


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        (datetime(2030, 3, 30, tzinfo=UTC), ["02:30 at 01:30", "03:00 at 01:00", "02:30 at 00:30"]),
        (datetime(2030, 10, 26, tzinfo=UTC), ["02:30 at 00:30"] * 2 + ["02:30 at 01:30"]),
    ],
)
async def test_each_day_has_one_run_across_a_daylight_saving_change(start, expected):
    async with engine_for(job_on(Cron("30 2 * * *", tz="Europe/Paris")), start=start) as t:
        assert [result.output for result in await t.tick("3 days", stepwise=True)] == expected


async def test_a_first_deploy_runs_no_past_tick():
    async with engine_for(job_on(Every("1h", missed="all")), start=NEW_YEAR.timestamp() + 1) as t:
        await t.settle()
        assert await t.engine.list_runs() == []


@pytest.mark.parametrize(
    ("overlap", "expected"),
    [
        ("skip", ["01:00 at 01:00", "03:00 at 03:00"]),
        ("queue", ["01:00 at 01:00", "02:00 at 02:30", None, None]),
        ("allow", ["01:00 at 01:00", "02:00 at 02:00", "03:00 at 03:00", None]),
    ],
)
async def test_a_tick_that_overlaps_a_run_follows_the_rule(overlap, expected):
    async with engine_for(job_on(Every("1h", overlap=overlap), lasting="90m")) as t:
        await t.tick("4h45m", stepwise=True)
        assert await outputs(t) == expected


async def test_a_run_that_is_due_to_end_does_not_make_a_tick_overlap():
    async with engine_for(job_on(Every("1h"), lasting="1m")) as t:
        await t.tick("1h")
        assert [result.status for result in await t.tick("1h")] == ["completed", "suspended"]


async def test_skipping_is_logged_once_and_ends_with_the_run_that_caused_it(caplog):
    async with engine_for(job_on(Every("1h"), lasting="1 week")) as t:
        [stuck] = await t.tick("5h", stepwise=True)
        assert caplog.messages == [
            f'Workflow "job" skips ticks until run "{stuck.run_id}" has ended.'
        ]
        await t.cancel(stuck.run_id)
        assert [result.run_id for result in await t.tick("1h")] == ["job-20300101T060000Z"]


async def test_a_queue_holds_a_hundred_runs():
    async with engine_for(job_on(Every("1m", overlap="queue"), lasting="1 week")) as t:
        assert len(await t.tick("2h", stepwise=True)) == 100


@pytest.mark.parametrize(
    ("missed", "expected"),
    [
        ("latest", ["03:00 at 03:30"]),
        ("skip", []),
        ("all", ["01:00 at 03:30", "02:00 at 03:31", "03:00 at 03:32"]),
    ],
)
async def test_ticks_that_were_missed_follow_the_rule(missed, expected):
    async with engine_for(job_on(Every("1h", missed=missed), lasting="1m")) as t:
        await t.tick("3h30m")
        await t.tick("35m", stepwise=True)
        assert await outputs(t) == [*expected, "04:00 at 04:00"]


async def test_a_tick_is_not_missed_until_it_is_a_minute_late():
    async with engine_for(job_on(Every("1h", missed="skip"))) as t:
        assert len(await t.tick("1h1m")) == 1
        assert await t.tick("1h1s") == []


async def test_after_ten_years_only_the_last_hundred_minutes_are_made_up_for():
    async with engine_for(job_on(Cron("* * * * *", tz="Europe/Paris", missed="all"))) as t:
        ids = [result.run_id for result in await t.tick("3652 days")]
        assert (len(ids), ids[0], ids[-1]) == (100, "job-20391231T222100Z", "job-20400101T000000Z")


async def test_a_scheduled_run_waits_for_its_singleton():
    job = job_on(Every("1h"), lasting="90m", singleton=lambda tick: "all")
    async with engine_for(job) as t:
        await t.run(job, NEW_YEAR)
        [scheduled] = await t.tick("1h")
        assert (await t.finish(scheduled.run_id)).output == "01:00 at 01:30"


async def test_a_singleton_that_raises_fails_the_run_and_not_the_schedule():
    async with engine_for(job_on(Every("1h"), singleton=lambda tick: 1 // (tick.hour - 1))) as t:
        results = await t.tick("2h", stepwise=True)
        assert [result.status for result in results] == ["failed", "completed"]


async def test_long_names_that_begin_alike_each_get_their_run():
    jobs = [job_on(Every("1500ms"), name="n" * 254 + last) for last in "ab"]
    async with engine_for(*jobs) as t:
        ids = {result.run_id for result in await t.tick("1500ms")}
        assert [(len(each) <= 255, each[-11:]) for each in ids] == [(True, "000001.500Z")] * 2


@workflow
async def waiting(ctx, first_sleep_s: int = 0):
    await ctx.sleep(first_sleep_s)
    return await ctx.wait_for_signal("go")


@workflow(schedule=Every("1m"))
async def busy(ctx):
    await ctx.child(job_on_demand)


@workflow
async def job_on_demand(ctx):
    await ctx.sleep("90s")


@pytest.mark.parametrize("first_sleep_s", [0, 30 * 86_400])
async def test_finish_says_that_a_run_cannot_end_though_a_schedule_ticks_on(first_sleep_s):
    async with engine_for(busy) as t:
        await t.run(waiting, first_sleep_s, id="w")
        with pytest.raises(AssertionError, match=r'cannot finish.*waiting for the signal "go"'):
            await t.finish("w")
        assert len(await t.engine.list_runs(limit=1000)) < 200


async def test_finish_lets_a_rare_schedule_end_a_run_beside_a_frequent_one():
    @workflow(schedule=Cron("@daily"))
    async def nightly(ctx):
        await ctx.signal("w", "go", "from the night")

    async with engine_for(job_on(Every("1m")), nightly) as t:
        await t.run(waiting, id="w")
        assert (await t.finish("w", max_timers=5)).output == "from the night"


@pytest.mark.parametrize(
    "outlast_options", [{"workflows": [waiting], "limits": {"api": Limit(rate="1/h")}}]
)
async def test_the_fixture_takes_the_options_of_the_engine(outlast_engine):
    @workflow
    async def twice(ctx):
        for _ in range(2):
            await ctx.step(int, limit="api")

    assert (await outlast_engine.run("waiting")).status == "suspended"
    assert (await outlast_engine.run(twice, id="x")).status == "suspended"
    assert (await outlast_engine.finish("x")).status == "completed"
    assert outlast_engine.clock.now() == 1000 + 3600
