"""`publish`, `wait_for_event` and `on=`."""

import asyncio
import enum
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from uuid import UUID

import pytest
from pydantic import BaseModel

from outlast import Engine, InvalidOptionError, SerializationError, workflow
from outlast._engine import events
from outlast.stores.sqlite.notes import SqliteNotes
from outlast.testing import MutableClock, create_test_engine
from tests.support.engines import DAY, reaches
from tests.support.waiting import until


@workflow
async def paying(ctx, match):
    try:
        return await ctx.wait_for_event("paid", match=match, timeout="3 days")
    except TimeoutError:
        return "timed out"


@workflow
async def counting(ctx):
    return await ctx.wait_for_event("paid", int)


async def output(engine, run_id):
    return (await engine.wait_for_run(run_id, timeout=30)).output


async def outputs_of(t, name):
    runs = await t.engine.list_runs(workflow=name)
    return [(await t.engine.get_run(run.id)).output for run in reversed(runs)]


async def test_an_event_reaches_every_wait_that_it_matches_and_is_then_gone():
    async with create_test_engine() as t:
        for run_id, match in {"any": None, "one": {"order": 1}, "two": {"order": 2}}.items():
            await t.run(paying, match, id=run_id)
        await t.publish("paid", {"order": 1, "total": 5})

        assert await output(t.engine, "any") == {"order": 1, "total": 5}
        assert await output(t.engine, "one") == {"order": 1, "total": 5}
        assert (await t.finish("two")).output == "timed out"
        assert (await t.run(paying, None)).status == "suspended"


@pytest.mark.parametrize("crowd", [0, 20])  # with many, they are looked up by their fields
@pytest.mark.parametrize("is_kept", [False, True])
async def test_a_match_asks_for_equal_fields_at_any_depth(is_kept, crowd):
    cases = [
        ({"a": {"b": 1}}, {"a": {"b": 1, "c": 2}}, {"a": {"b": 2}}),
        ({"a": 1}, {"a": 1.0}, {"a": True}),
        ({"a": None}, {"a": None}, {"b": None}),
        ({"a": [1, 0]}, {"a": (1, 0)}, {"a": [True, False]}),
        ({"a": [{"b": 1}]}, {"a": [{"b": 1}]}, {"a": [{"b": 1, "c": 2}]}),
        ({"a": "2030-01-02T03:04:05Z"}, {"a": "2030-01-02T03:04:05+00:00"}, {"a": "2030"}),
        ({"a": "x", "b": "y"}, {"b": "y", "a": "x"}, {"a": "x", "b": "z"}),
        ({"a": "\0/é"}, {"a": "\0/é"}, "a"),
    ]
    async with create_test_engine() as t:
        for each in range(crowd):
            await (t.publish("paid", {"n": each}) if is_kept else t.run(paying, {"n": each}))
        for index, (match, fitting, other) in enumerate(cases):
            if not is_kept:
                await t.run(paying, match, id=str(index))
            await t.publish("paid", other)
            await t.publish("paid", fitting)
            assert repr((await t.run(paying, match, id=str(index))).output) == repr(fitting)


class Plan(enum.Enum):
    GOLD = "gold"


class Payment(BaseModel):
    id: UUID = UUID(int=7)
    total: Decimal = Decimal("9.50")
    plan: Plan = Plan.GOLD
    at: datetime = datetime(2030, 1, 2, tzinfo=UTC)
    day: date = date(2030, 1, 2)
    term: timedelta = timedelta(days=1)


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize("field", list(Payment.model_fields))
async def test_a_typed_field_matches_in_a_model_and_in_its_json(field, as_json):
    @workflow
    async def typed(ctx) -> Payment:
        return await ctx.wait_for_event("paid", Payment, match={field: getattr(Payment(), field)})

    async with create_test_engine() as t:
        await t.publish("paid", Payment().model_dump(mode="json") if as_json else Payment())
        assert (await t.run(typed)).output == Payment()


async def test_kept_events_go_oldest_first_to_one_wait_each_and_an_id_counts_once():
    async with create_test_engine() as t:
        sent = [(1, "a"), (9, "a"), (2, "b")]
        assert [await t.engine.publish("paid", n, id=id) for n, id in sent] == [True, False, True]
        assert [(await t.run(counting)).output for _ in range(3)] == [1, 2, None]


async def test_a_kept_event_beats_a_timeout_of_zero():
    @workflow
    async def peeking(ctx):
        return await ctx.wait_for_event("paid", timeout=0)

    async with create_test_engine() as t:
        await t.publish("paid", 1)
        assert (await t.run(peeking)).output == 1
        assert (await t.run(peeking)).error.type == "TimeoutError"


async def test_a_payload_that_does_not_fit_is_rejected_and_the_wait_goes_on(caplog):
    async with create_test_engine() as t:
        await t.publish("paid", "kept")
        await t.run(counting, id="r")
        await t.publish("paid", "live")
        await t.publish("paid", 3)

        assert await output(t.engine, "r") == 3
        assert caplog.text.count('Run "r" rejected an event "paid"') == 2


async def test_a_wait_that_has_rejected_an_event_hears_the_next_after_that_one_expired():
    async with create_test_engine() as t:
        await t.run(counting, id="r")
        await t.publish("paid", "nonsense")
        await t.tick("1h")
        expire = partial(events.expire, before=t.clock.now(), limit=10)
        assert await t.engine._open_session().facilities.edit(expire) == 1
        await t.publish("paid", 3)

        assert (await t.finish("r")).output == 3


@pytest.mark.parametrize(("day", "first", "second"), [(1, 5, "timed out"), (4, "timed out", 5)])
async def test_while_workers_are_down_the_time_of_publishing_decides(
    timed_store, clock, day, first, second
):
    async with Engine(timed_store, workflows=[paying]) as engine:
        await engine.start(paying, None, id="first")
        await reaches(engine, "first", "suspended")
    clock.now += day * DAY
    async with Engine(timed_store, work=False) as client:
        await client.publish("paid", 5)
    clock.now += 5 * DAY
    async with Engine(timed_store, workflows=[paying]) as engine:
        assert await output(engine, "first") == first
        await engine.start(paying, None, id="second")
        await engine.wait_for_run("second", terminal=False)
        clock.now += 5 * DAY
        await engine.resume_due_timers()
        assert await output(engine, "second") == second


@pytest.mark.parametrize(("cancelled", "is_kept"), [("a", False), ("ab", True)])
async def test_an_event_that_crosses_the_cancel_of_all_its_waits_is_kept(url, cancelled, is_kept):
    async with Engine(url, workflows=[counting]) as engine:
        for run_id in "ab":
            await engine.start(counting, id=run_id)
            await reaches(engine, run_id, "suspended")
    async with Engine(url, work=False) as client:
        for run_id in cancelled:
            await client.cancel(run_id)
        await client.publish("paid", 1)
    async with Engine(url, workflows=[counting]) as engine:
        ended = [(await engine.wait_for_run(run_id)).output for run_id in "ab"]
        await engine.publish("paid", 2)

        assert ended == [None, None if is_kept else 1]
        assert await engine.run(counting) == (1 if is_kept else 2)


async def test_an_event_that_crosses_an_asyncio_timeout_goes_to_the_next_wait():
    @workflow
    async def impatient(ctx):
        try:
            async with asyncio.timeout(60):
                await ctx.wait_for_event("paid")
        except TimeoutError:
            return ["second wait", await ctx.wait_for_event("paid")]

    async with create_test_engine() as t:
        await t.run(impatient, id="r")
        t.clock.advance(61)
        await t.publish("paid", 1)
        assert await output(t.engine, "r") == ["second wait", 1]


async def test_a_wait_that_was_cancelled_by_force_takes_nothing_until_it_is_retried():
    async with create_test_engine() as t:
        await t.run(counting, id="r")
        await t.cancel("r", force=True)
        await t.publish("paid", 1)
        assert (await t.retry("r")).output == 1


async def test_no_event_is_missed_when_another_engine_publishes_as_the_waits_open(url):
    async with Engine(url, workflows=[paying]) as engine, Engine(url, work=False) as client:

        async def race(order):
            run = await engine.start(paying, {"order": order})
            await client.publish("paid", {"order": order})
            return await run.result(timeout=30)

        async def lane(first):
            return [(await race(order))["order"] for order in range(first, first + 10)]

        lanes = await asyncio.gather(*map(lane, range(0, 40, 10)))
        assert [order for each in lanes for order in each] == list(range(40))


@pytest.mark.parametrize("events_first", [False, True])
async def test_many_waits_or_kept_events_cost_in_proportion(monkeypatch, events_first):
    notes_read, scan = Counter(), SqliteNotes.scan

    def counted(self, *args):
        notes_read[size] += len(found := scan(self, *args)) + 1
        return found

    monkeypatch.setattr(SqliteNotes, "scan", counted)
    for size in (100, 400):
        matches = [{"currency": "EUR", "order": order} for order in range(size)]
        async with create_test_engine(paying, check_replay=False) as t:
            phases = [partial(t.engine.start, paying), partial(t.engine.publish, "paid")]
            for phase in phases[::-1] if events_first else phases:
                await asyncio.gather(*map(phase, matches))
                await t.settle()
                matches.reverse()
            assert len(await t.engine.list_runs(status="completed", limit=size)) == size
    assert notes_read[400] < 5 * notes_read[100]


async def test_bad_events_and_matches_are_refused_with_the_reason():
    @workflow
    async def filtering(ctx):
        await ctx.wait_for_event("paid", match=lambda payload: True)

    async with create_test_engine() as t:
        with pytest.raises(InvalidOptionError, match="event name"):
            await t.publish("", 1)
        with pytest.raises(SerializationError, match='payload of event "paid"'):
            await t.publish("paid", object())
        run = await t.engine.get_run((await t.run(filtering)).run_id)
        assert "cannot be code" in (run.blocked_reason or run.error.message)


# Triggers


def triggered(name="welcome", **options):
    @workflow(name=name, **options)
    async def welcome(ctx, user: int):
        return user

    return welcome


async def test_each_event_starts_each_of_its_workflows_once_and_still_reaches_waits():
    workflows = triggered("a", on="paid", tags=["mail"]), triggered("b", on="paid")
    async with create_test_engine(*workflows) as t:
        await t.run(counting, id="waiting")
        for user, event_id in [(1, "x"), (1, "x"), (2, None)]:
            await t.publish("paid", user, id=event_id)

        assert await outputs_of(t, "a") == await outputs_of(t, "b") == [1, 2]
        assert len(await t.engine.list_runs(tag="mail")) == 2
        assert await output(t.engine, "waiting") == 1
        assert (await t.run(counting)).status == "suspended"


async def test_a_payload_that_is_no_input_fails_the_run_that_it_starts():
    async with create_test_engine(triggered(on="joined")) as t:
        await t.publish("joined", "ada")
        [run] = await t.engine.list_runs()
        assert (run.status, run.error.type) == ("failed", "InvalidInputError")


async def test_a_bare_client_starts_runs_before_and_between_workers(url):
    workflows = [triggered("a", on="joined"), triggered("b", on="joined")]
    async with Engine(url, work=False) as client:
        await client.publish("joined", 1)
        async with Engine(url, workflows=workflows):
            pass
        await client.publish("joined", 2)
        async with Engine(url, workflows=workflows):
            runs = await client.list_runs()
            found = sorted([(run.workflow, await output(client, run.id)) for run in runs])
    assert found == [("a", 1), ("a", 2), ("b", 1), ("b", 2)]


@pytest.mark.parametrize("then", [{}, {"on": "other"}, {"version": "2"}])
async def test_a_trigger_goes_when_the_workflow_is_deployed_without_it(url, then):
    async with Engine(url, workflows=[triggered(on="joined")]):
        pass
    async with Engine(url, workflows=[triggered(**then)]) as engine:
        await engine.publish("joined", 1)
        assert await engine.list_runs() == []


async def starts_a_run(t):
    before = len(await t.engine.list_runs())
    await t.publish("joined", 1)
    return len(await t.engine.list_runs()) > before


async def test_old_code_that_restarts_during_a_deploy_does_not_bring_a_trigger_back(sqlite_url):
    old = partial(create_test_engine, triggered(on="joined"), store=sqlite_url)
    async with old() as t:
        assert await starts_a_run(t)
    async with create_test_engine(triggered(version="2"), store=sqlite_url), old() as t:
        await t.tick("61s")
        assert not await starts_a_run(t)


async def test_within_a_minute_the_workers_that_remain_set_the_triggers_right(sqlite_url):
    clock = MutableClock()
    deploy = partial(create_test_engine, store=sqlite_url, clock=clock)
    async with deploy(triggered()) as t:
        async with deploy(triggered(on="joined", version="2")):
            assert await starts_a_run(t)
        await t.tick("61s")
        assert not await starts_a_run(t)


async def test_events_count_once_whichever_commit_fails(at_every_commit):
    @workflow
    async def asking(ctx):
        await ctx.publish("question", 20)
        return [await ctx.wait_for_event("answer", int) for _ in range(2)]

    @workflow
    async def next_answer(ctx):
        return await ctx.wait_for_event("answer")

    @workflow(on="question")
    async def answering(ctx, number: int):
        await ctx.publish("answer", number + 1)
        await ctx.publish("answer", number + 2)

    async def scenario(engine):
        assert await (await engine.start(asking)).result(timeout=30) == [21, 22]
        await until(partial(engine.list_runs, workflow="answering", status="completed"))
        assert len(await engine.list_runs()) == 2
        await engine.publish("answer", 0)
        assert await engine.run(next_answer) == 0

    assert await at_every_commit(scenario, asking, answering, next_answer) > 6
