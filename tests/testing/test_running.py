import asyncio
from datetime import UTC, datetime

import pytest
from pydantic import BaseModel

from outlast import (
    Backoff,
    EngineClosedError,
    InvalidInputError,
    InvalidOptionError,
    RunConflictError,
    RunNotFoundError,
    UnknownWorkflowError,
    workflow,
)
from outlast.stores import SqliteStore
from outlast.testing import MutableClock, assert_run_status, create_test_engine, fail_times
from tests.support.services import split_schema


class Receipt(BaseModel):
    total: int


async def double(n):
    return 2 * n


@workflow
async def bill(ctx, total: int) -> Receipt:
    return Receipt(total=await ctx.step(double, total))


@workflow
async def nap(ctx, duration: str):
    await ctx.sleep(duration)
    return ctx.now().timestamp()


@workflow
async def approval(ctx):
    try:
        return await ctx.wait_for_signal("approved", bool, timeout="3 days")
    except TimeoutError:
        return "timed out"


@workflow
async def daily(ctx, days: int):
    for _ in range(days):
        await ctx.sleep("1 day")
    return days


@pytest.fixture
def t(outlast_engine):
    return outlast_engine


async def test_run_registers_the_workflow_and_gives_a_typed_output(t):
    result = await t.run(bill, 21, id="b1")
    assert (result.run_id, result.status, result.output) == ("b1", "completed", Receipt(total=42))


async def test_failed_run_is_a_result(t):
    t.stub(double, lambda n: n / 0)
    result = await t.run(bill, 1)
    assert (result.status, result.error.type) == ("failed", "ZeroDivisionError")


async def test_run_blocked_by_a_mistake_is_a_result(t):
    @workflow
    async def mistaken(ctx):
        return (await ctx.step(double, 1)).nothing

    result = await t.run(mistaken, id="m")
    assert result.status == "blocked"
    assert "AttributeError" in result.error.message
    assert await t.finish("m") == result


async def test_same_id_gives_the_same_run(t):
    calls = []
    t.stub(double, lambda n: calls.append(n) or n)
    assert await t.run(bill, 1, id="b") == await t.run(bill, 1, id="b")
    assert calls == [1]
    with pytest.raises(RunConflictError):
        await t.run(bill, 2, id="b")


async def test_mistakes_of_the_test_are_named(t):
    with pytest.raises(UnknownWorkflowError, match='no workflow "bill"'):
        await t.run("bill", 1)
    with pytest.raises(InvalidInputError):
        await t.run(bill, "many")
    with pytest.raises(RunNotFoundError):
        await t.finish("nobody")


async def test_tick_that_falls_short_resumes_nothing(t):
    assert (await t.run(nap, "7 days", id="n")).status == "suspended"
    assert await t.tick(7 * 86_400 - 0.000001) == []
    await assert_run_status(t.store, "n", "suspended")
    (result,) = await t.tick("1us")
    assert (result.run_id, result.output) == ("n", 1000 + 7 * 86_400)


async def test_tick_gives_only_the_runs_that_it_resumed(t):
    for run_id, duration in [("a", "1h"), ("b", "2h"), ("c", "3h")]:
        await t.run(nap, duration, id=run_id)
    assert {result.run_id for result in await t.tick("2h")} == {"a", "b"}


async def test_tick_makes_one_jump_unless_it_is_stepwise(t):
    await t.run(daily, 8, id="d")
    assert [result.status for result in await t.tick("7 days")] == ["suspended"]
    assert [result.status for result in await t.tick("6 days", stepwise=True)] == ["suspended"]
    assert [result.status for result in await t.tick("1 day", stepwise=True)] == ["completed"]
    assert t.clock.now() == 1000 + 14 * 86_400


async def test_tick_reports_timers_that_a_clock_moved_by_hand_has_passed(t):
    await t.run(nap, "1h", id="n")
    t.clock.advance("1h")
    assert [result.run_id for result in await t.tick(0)] == ["n"]


async def test_finish_stops_at_every_timer_of_every_run_on_the_way(t):
    await t.run(nap, "36h", id="between")
    await t.run(nap, "30 days", id="later")
    await t.run(daily, 3, id="d")
    assert (await t.finish("d")).output == 3
    assert t.clock.now() == 1000 + 3 * 86_400
    assert (await t.engine.get_run("between")).output == 1000 + 36 * 3600
    await assert_run_status(t.store, "later", "suspended")


async def test_finish_lets_another_run_bring_the_signal(t):
    async def approve():
        await t.engine.signal("a", "approved", True)

    @workflow
    async def approver(ctx):
        await ctx.sleep("1 day")
        await ctx.step(approve)

    await t.run(approval, id="a")
    await t.run(approver)
    assert (await t.finish("a")).output is True


async def test_finish_waits_out_a_delayed_start(t):
    assert (await t.run(nap, "1h", id="n", delay="1h")).status == "pending"
    assert (await t.finish("n")).output == 1000 + 7200


async def test_asyncio_timers_are_virtual_too(t):
    @workflow
    async def bounded(ctx):
        async with asyncio.timeout(3600):
            await asyncio.sleep(7200)

    await t.run(bounded, id="b")
    assert (await t.finish("b")).error.type == "TimeoutError"
    assert t.clock.now() == 4600


async def test_signal_beats_a_timeout_however_slow_the_test_is(t):
    @workflow
    async def hurried(ctx):
        return await ctx.wait_for_signal("go", str, timeout="1ms")

    await t.run(hurried, id="h")
    await asyncio.sleep(0.05)  # the loaded machine
    assert (await t.signal("h", "go", "in time")).output == "in time"
    assert t.clock.now() == 1000


async def test_what_was_sent_before_a_tick_happens_before_it(t):
    @workflow
    async def slow_to_sleep(ctx):
        await ctx.step(asyncio.sleep, 0.05)
        await ctx.sleep("1h")

    await t.engine.start(approval, id="a")
    await t.engine.start(slow_to_sleep, id="n")
    await t.engine.signal("a", "approved", False)
    assert [result.run_id for result in await t.tick("3 days")] == ["n"]
    assert (await t.engine.get_run("a")).output is False


async def test_engine_can_be_used_directly(t):
    run = await t.engine.start(approval, id="a")
    assert (await t.engine.wait_for_run("a", terminal=False)).status == "suspended"
    t.clock.advance("3 days")
    assert await t.engine.resume_due_timers() == ["a"]
    assert await run.result() == "timed out"


async def test_more_runs_than_one_claim_takes_all_settle(t):
    await asyncio.gather(*(t.engine.start(nap, "1h") for _ in range(300)))
    assert [result.status for result in await t.tick("1h")] == ["completed"] * 300


async def test_retry_pauses_are_exact_when_not_skipped():
    @workflow
    async def patient(ctx):
        return await ctx.step(double, 1, attempts=3, backoff=Backoff("10s", factor=3))

    async with create_test_engine(skip_backoff=False) as t:
        t.stub(double, fail_times(2, "done"))
        assert (await t.run(patient, id="p")).status == "suspended"
        assert await t.tick("9.9s") == []
        assert (await t.finish("p")).output == "done"
        assert t.clock.now() == 1040


async def test_body_sees_the_given_clock():
    clock = MutableClock(datetime(2030, 1, 1, tzinfo=UTC))
    async with create_test_engine(nap, clock=clock) as t:
        assert t.clock is clock
        assert (await t.run("nap", "0s")).output == clock.now()


@pytest.mark.parametrize("as_factory", [False, True])
async def test_run_outlives_its_engine_in_a_file(tmp_path, as_factory):
    path, clock = tmp_path / "runs.db", MutableClock()
    store = (lambda now: SqliteStore(path, clock=now)) if as_factory else f"sqlite:///{path}"
    async with create_test_engine(store=store, clock=clock) as t:
        await t.run(daily, 40, id="d")
        await t.tick("35 days", stepwise=True)
    async with create_test_engine(daily, store=store, clock=clock) as t:
        assert (await t.finish("d")).output == 40
    assert clock.now() == 1000 + 40 * 86_400


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": SqliteStore()}, "does not follow the test's clock"),
        ({"store": lambda now: None}, "store gives a NoneType"),
        ({"clock": 5}, "MutableClock"),
        ({"patience": 0}, "too short"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InvalidOptionError, match=message):
        create_test_engine(**options)


async def test_application_database_is_never_touched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OUTLAST_URL", str(tmp_path / "real.db"))
    async with create_test_engine() as t:
        await t.run(bill, 1)
    assert list(tmp_path.iterdir()) == []


async def test_closed_engine_says_so():
    async with create_test_engine() as t:
        pass
    with pytest.raises(EngineClosedError, match="inside its `async with`"):
        await t.run(bill, 1)


async def test_sql_reaches_the_tables_of_a_transaction_on_postgres(postgres_url):
    ledger = f'"{split_schema(postgres_url)[1]}".ledger'

    def book(db):
        db.execute(f"UPDATE {ledger} SET cents = cents + 1")

    @workflow
    async def booking(ctx):
        await ctx.transaction(book)

    async with create_test_engine(store=postgres_url) as t:
        assert t.sql(f"CREATE TABLE {ledger} (cents int)") == []
        t.sql(f"INSERT INTO {ledger} VALUES (%s)", [41])
        await t.run(booking)
        assert t.sql(f"SELECT cents, '100%' FROM {ledger}") == [(42, "100%")]
