"""Each release's databases open, tell all that they hold, and their runs go on to the end."""

import contextlib
from decimal import Decimal

import pytest

from outlast import Engine
from outlast.agents import AgentCreated, ApprovalRequested
from outlast.blobs import FileBlobStore, PostgresBlobStore
from outlast.stores import PostgresStore, SqliteStore
from outlast.testing import MutableClock, assert_replayable
from tests.observability.support import Seen
from tests.releases import shop
from tests.support.engines import doubling, sql
from tests.support.waiting import PATIENCE_S, until

DISCOUNTED = shop.ORDER.model_copy(update={"price": Decimal("8.50")})
HEAVY = shop.LARGE + shop.LARGE[::-1]
# For each run that was left half done: its status, and what it waited for.
HALF_DONE = {
    "signalled": "suspended signal",
    "sleeping": "suspended timer",
    "delayed": "pending timer",
    "retrying": "suspended retry",
    "expecting": "suspended event",
    "parent": "suspended child",
    "single": "suspended signal",
    "single-next": "pending singleton",
    "limited": "running",
    "limited-next": "suspended limit",
    "remote": "suspended remote_step",
    "booking": "suspended signal",
    "saga": "suspended signal",
    "reporting": "suspended signal",
    "continuing": "suspended signal",
    "heavy": "suspended signal",
    "agent:ticket:2": "suspended signal",
}
# The same for the run of that name, once it is finished, and for the one that had ended.
OUTPUTS = {
    "signalled": DISCOUNTED,
    "sleeping": "wake",
    "retrying": 2,
    "expecting": shop.ORDER,
    "parent": ["wake", "wake"],
    "single": 1,
    "reporting": None,
    "continuing": 2,
    "heavy": HEAVY,
}


@pytest.fixture
def url(backend, request, release):
    return release / "runs.db" if backend == "sqlite" else request.getfixturevalue("restored_url")


@pytest.fixture
def clock():
    return MutableClock(shop.MADE_AT)


@pytest.fixture
async def stores(backend, url, release, clock):
    on_sqlite = backend == "sqlite"
    store = (SqliteStore if on_sqlite else PostgresStore)(url, clock=clock.now)
    with contextlib.closing(store):
        async with (
            FileBlobStore(release / "blobs") if on_sqlite else PostgresBlobStore(url) as blobs
        ):
            yield store, blobs


async def output_of(engine, run_id):
    result = await engine.wait_for_run(run_id, timeout=PATIENCE_S)
    assert result.status == "completed", result
    return result.output


async def test_all_that_was_stored_can_be_read(stores):
    async with shop.engine_on(*stores, work=False) as engine:
        standing, workflows = {}, {each.name: each for each in shop.WORKFLOWS}
        for summary in await engine.list_runs():
            run = await engine.get_run(summary.id)
            standing[run.id] = " ".join([run.status, *(wait.kind for wait in run.waiting_for)])
            await engine.get_timeline(run.id, read_blobs=True)
            history = await engine.get_history(run.id)
            if run.workflow in workflows:
                await assert_replayable(workflows[run.workflow], history)
        assert {name: standing[name] for name in HALF_DONE} == HALF_DONE
        assert {name: await output_of(engine, f"ended-{name}") for name in OUTPUTS} == OUTPUTS
        assert await output_of(engine, "ended-remote") == "label for parcel"
        assert await output_of(engine, "hourly-20191231T230000Z") == 23
        assert standing["cancelled-saga"] == "cancelled"

        error = (await engine.get_run("ended-saga")).error
        assert (error.type, error.message) == ("ValueError", "no van")
        assert 'File "tests/releases/shop.py"' in error.traceback
        [urgent] = await engine.list_runs(tag="urgent")
        assert (urgent.priority, urgent.created_at.timestamp()) == (3, shop.MADE_AT)
        assert (await engine.get_run(urgent.id)).input == shop.ORDER
        assert (await engine.get_run("heavy")).input == shop.LARGE
        assert await engine.get_state("reporting", "stage") == "begun"
        assert [each async for each in engine.stream("ended-reporting")] == ["first", "second"]
        [schedule] = await engine.list_schedules()
        assert (schedule.workflow, schedule.next_at.hour) == ("hourly", 1)

        agent = await shop.agents_on(engine).get("ticket")
        events = await agent.log.events()
        assert (type(events[0]), events[0].at) == (AgentCreated, shop.MADE_AT)
        assert [e.tool for e in events if isinstance(e, ApprovalRequested)] == ["refund"]
        assert (await agent.info()).status == "awaiting_approval"
        assert [each.text for each in await agent.inbox.pending("next-turn")] == ["Thanks."]


async def test_the_runs_that_were_half_done_finish_and_repeat_nothing(stores, url, clock):
    async with shop.engine_on(*stores, work=False) as client:
        assert not await client.publish("paid", shop.ORDER, id="first payment")
        await client.publish("joined", "newcomer")  # only the stored trigger knows what to start
        await client.publish("paid", shop.ORDER)
        for name in ("signalled", "single", "booking", "saga", "reporting", "continuing", "heavy"):
            await client.signal(name, "go", 1)

    # A restored PostgreSQL grants the old worker one more lease, from when another first meets it.
    async with Engine(stores[0], workflows=[doubling]) as newcomer:
        await newcomer.resume_due_timers()
    clock.advance("1h")
    with contextlib.closing(Seen()) as seen:
        options = {"handlers": {"stamp": str.upper}, "tracer_provider": seen.tracing}
        async with shop.engine_on(*stores, **options) as engine:
            agent = await shop.agents_on(engine).get("ticket")
            [approval] = await agent.approvals()
            assert await agent.approve(approval.id)
            await agent.when_idle(timeout=PATIENCE_S)
            assert [message.text for message in await agent.history() if message.text] == [
                *("Hello.", "I heard: Hello.", "Refund it.", "Refunded 20."),
                *("I heard: Refunded 20.", "Thanks.", "I heard: Thanks."),
            ]

            await until(lambda: second_child_sleeps(engine))
            await output_of(engine, "hourly-20200101T010000Z")
            clock.advance("1h")
            await engine.resume_due_timers()
            await engine.start(shop.expecting, 7, id="late")
            [welcome] = await engine.list_runs(workflow="welcoming")
            expected = OUTPUTS | {"delayed": "wake", "single-next": 1, "remote": "PARCEL"}
            expected |= {"booking": 4, welcome.id: "welcome, newcomer"}
            assert {name: await output_of(engine, name) for name in expected} == expected
            assert (await output_of(engine, "late")).number == 7
            assert [(await output_of(engine, "limited"),)] == sql(url, "SELECT * FROM keys")
            await output_of(engine, "limited-next")
            with pytest.raises(ValueError, match="no van"):
                await engine.run(shop.saga, id="saga")
            assert [each async for each in engine.stream("reporting")] == ["first", "second"]
        [span] = seen.spans("run signalled")

    assert span.context.trace_id == shop.TRACE_ID
    assert {name: steps for name, steps in shop.done.items() if name in HALF_DONE} == {
        "sleeping": ["wake"],
        "delayed": ["wake"],
        "retrying": ["call"],
        "limited": ["hang"],
        "limited-next": ["hang"],
        "saga": ["undo charge"],
    }
    assert sorted(sql(url, "SELECT entry FROM books")) == [("credit",)] * 2 + [("debit",)] * 2


async def second_child_sleeps(engine):
    children = await engine.list_runs(parent="parent")
    return [child.status for child in children] == ["suspended", "completed"]
