"""What the pages tell, of sound runs and of damaged ones."""

import json
import re

import pytest

from outlast import Engine, Every, StoreFullError, StoreUnavailableError, workflow
from outlast._engine import engine_surveying
from outlast._model.limits import MAX_PAYLOAD_BYTES
from outlast.blobs import MemoryBlobStore
from outlast.dashboard import Dashboard, _agents, _overview
from outlast.stores import SqliteStore
from outlast.testing import assert_replayable, parse_run_history
from tests.dashboard.support import (
    agent_awaiting_approval,
    chain,
    checkout,
    client_of,
    counting,
    echoing,
    link_in,
    runs_in,
    ship,
    standing_of,
    text_of,
)
from tests.support.engines import DAY, Clock, doubling, listening, reaches, sql
from tests.support.waiting import until


class TestOnEachStore:
    @pytest.fixture
    def url(self, url_of_each_store):
        return url_of_each_store

    async def test_the_overview_counts_charts_and_points_at_trouble(self, engine, reader, web):
        assert "No runs in the namespace" in text_of(await web.get("/"))
        await engine.run(doubling, 1)
        await engine.start(checkout, "nowhere", id="order-42")
        await reaches(engine, "order-42", "failed")
        await reader.start("unheard_of")
        for window in ("1h", "24h", "7d"):
            text = text_of(await web.get("/", params={"window": window}))
            assert "2 runs ended" in text
            assert "1 run failed or died" in text
        assert "pending 1 running 0 suspended 0 blocked 0 completed 1 failed 1" in text
        assert "order-42 failed checkout ConnectionError: the carrier is away" in text
        assert 'No running worker serves "unheard_of"' in text

    async def test_runs_are_filtered_and_paged(self, reader, web, monkeypatch):
        monkeypatch.setattr(_overview, "RUNS_PER_PAGE", 2)
        for n in range(6):
            await reader.start("even" if n % 2 == 0 else "odd", id=f"r{n}", tags=["eu"] * (n < 3))
        await reader.cancel("r1")
        first = await web.get("/runs?workflow=even&tag=")
        second = await web.get(link_in(first, "Older"))
        assert (runs_in(first), runs_in(second)) == (["r4", "r2"], ["r0"])
        assert link_in(second, "Older") is None
        assert runs_in(await web.get("/runs?tag=eu&status=pending")) == ["r2", "r0"]


async def test_capped_figures_say_so(engine, reader, web, monkeypatch):
    monkeypatch.setattr(_overview, "MOST_COUNTED", 2)
    monkeypatch.setattr(engine_surveying, "_REACH", 1)
    await engine.run(echoing, 1, id="rare", tags=["eu"])
    await engine.run(echoing, 2)
    for n in range(3):
        await engine.run(doubling, n, tags=["eu"])
    text = text_of(await web.get("/"))
    assert "completed 2+" in text
    assert "Only the latest 2 endings are counted" in text

    early = await web.get("/runs?workflow=echoing&tag=eu")
    assert "There may be older ones" in text_of(early)
    assert runs_in(await web.get(link_in(early, "Look further back"))) == ["rare"]


async def test_a_search_takes_an_id_its_beginning_a_part_or_a_tag(reader, web):
    for run_id in ("order-42", "order-41", "other"):
        await reader.start("job", id=run_id, tags=["vip"] * (run_id == "other"))
    assert (await web.get("/search?q= order-42")).url == "http://localhost/run?id=order-42"
    found = [runs_in(await web.get(f"/search?q={q}")) for q in ("order", "42", "vip", "none")]
    assert found == [["order-41", "order-42"], ["order-42"], ["other"], []]
    await reader.start("job", id="420")
    assert runs_in(await web.get("/search?q=42")) == ["420", "order-42"]


async def test_workers_and_schedules_are_listed(url, reader, web):
    @workflow(schedule=Every("1d"))
    async def nightly(ctx): ...

    async with Engine(url, workflows=[nightly]):
        await until(reader.list_schedules)
        assert "1 alive" in text_of(await web.get("/workers"))
    text = text_of(await web.get("/workers"))
    assert "No worker is running" in text
    assert re.search(r"nightly v1 every 1d .* 00:00:00 UTC no worker", text)


async def test_a_parent_tells_what_holds_its_child_up(url, engine, web):
    @workflow
    async def patient(ctx):
        await ctx.step(ship, "nowhere", attempts=5, backoff="1h")

    @workflow
    async def parent(ctx):
        await ctx.child(patient, id="kid")

    engine.register(patient)
    engine.register(parent)
    await engine.start(parent, id="top")
    await reaches(engine, "top", "suspended")
    await until(lambda: engine.list_runs(parent="top", status="suspended"))
    top = await web.get("/run?id=top")
    assert re.search(r'child run "kid".* next attempt of step "ship".* Timeline', text_of(top))
    standing = standing_of(await web.get(link_in(top, "kid")))
    assert "has failed 1 time" in standing
    assert "ConnectionError: the carrier is away" in standing
    assert re.search("Needs attention.* kid suspended .* Latest runs", text_of(await web.get("/")))

    sql(url, "UPDATE outlast_runs SET status = 'dead' WHERE id = 'kid'")
    assert 'ship(carrier="nowhere") had not ended' in standing_of(await web.get("/run?id=kid"))


async def test_a_fan_has_one_heading_and_names_the_child_that_failed(engine, web):
    @workflow(timeout="1d")
    async def fan(ctx, size: int):
        await ctx.all(listening, [None] * size)
        await ctx.child(checkout, "nowhere", id="last")

    engine.register(fan)
    await engine.start(fan, 12, id="wide")
    await engine.start(fan, 0, id="empty")
    await reaches(engine, "empty", "failed")
    await reaches(engine, "wide", "suspended")

    async def has_all_children():
        return len(await engine.list_runs(parent="wide")) == 12

    await until(has_all_children)
    standing = standing_of(await web.get("/run?id=wide"))
    assert standing.count("Waiting for") == 1
    assert re.search("child runs The run's timeout is at .* It may await more", standing)
    assert "Its child last failed" in standing_of(await web.get("/run?id=empty"))


async def test_a_run_that_continued_as_new_offers_only_what_is_kept(engine, web):
    @workflow
    async def looping(ctx, _input):
        ctx.continue_as_new(await ctx.wait_for_signal("go"))

    async def is_in_generation(number):
        run = await engine.get_run("r")
        return (run.generation, run.status) == (number, "suspended")

    engine.register(looping)
    await engine.start(looping, 0, id="r", signals={"go": 1})
    await until(lambda: is_in_generation(2))
    page = await web.get("/run?id=r")
    assert link_in(page, "Generation 1") is None
    await engine.signal("r", "go", 2)
    await until(lambda: is_in_generation(3))
    assert (await web.get(link_in(page, "Download history"))).status_code == 200


async def test_a_timeline_dates_the_rows_that_are_not_of_today(request):
    store = SqliteStore(clock=(clock := Clock()))
    request.addfinalizer(store.close)
    async with (
        Engine(store, workflows=[listening], lease="7d") as engine,
        client_of(Dashboard(engine)) as web,
    ):
        await engine.start(listening, id="r")
        await reaches(engine, "r", "suspended")
        assert "Timeline UTC 22:13:20 started" in text_of(await web.get("/run?id=r"))
        clock.now += DAY
        await engine.signal("r", "go")
        text = text_of(await web.get("/run?id=r"))
    assert re.search("2023-11-14 22:13:20 started .* 2023-11-15 22:13:20 signal", text)


async def test_an_approval_is_on_the_overview_and_tells_of_a_missing_worker(engine, web):
    await agent_awaiting_approval(engine)
    await reaches(engine, "agent:ticket-7:1", "suspended")
    assert re.search("Needs attention.* waits for approval .* Latest", text_of(await web.get("/")))
    assert "No running worker" not in text_of(await web.get("/agent?id=ticket-7"))
    await engine.drain()

    async def tells_of_it():
        return "No running worker" in text_of(await web.get("/agent?id=ticket-7"))

    await until(tells_of_it)


async def test_a_long_timeline_opens_at_its_end_and_pages_back(engine, web):
    await engine.run(chain, 150, id="long")
    last = await web.get("/run?id=long")
    assert "53 to 152 of 152" in text_of(last)
    assert "step 51 " not in text_of(last)
    assert "step 51 double(number=50) returned 100" in text_of(
        await web.get(link_in(last, "Earlier"))
    )


async def test_the_download_is_a_replay_fixture(engine, web):
    await engine.run(chain, 2, id='a/"b"')
    page = await web.get("/run", params={"id": 'a/"b"'})
    fixture = await web.get(link_in(page, "Download history"))
    assert fixture.headers["content-disposition"] == 'attachment; filename="a_b_.json"'
    await assert_replayable(chain, history := parse_run_history(fixture.content))
    assert len(history.steps()) == 2


async def test_a_blocked_run_says_why(engine, web):
    @workflow
    async def mistaken(ctx):
        return {}.total

    engine.register(mistaken)
    await engine.start(mistaken, id="r")
    await reaches(engine, "r", "blocked")
    text = text_of(await web.get("/run?id=r"))
    assert "AttributeError: 'dict' object has no attribute 'total'" in text
    assert "Retry the run" in text


@pytest.mark.parametrize(
    ("damage", "told"),
    [
        ("UPDATE outlast_journal SET entries = 'junk'", 'The journal of run "r" is damaged'),
        ("UPDATE outlast_inputs SET input = '{\"$what\": junk'", '{"$what": junk'),
        ("UPDATE outlast_runs SET result = x'ff', detail = '[', ties = '['", "damaged"),
        ("UPDATE outlast_runs SET status = 'lost', created_at = 1e99", "row of run"),
    ],
)
async def test_a_damaged_run_still_has_a_page(url, engine, web, damage, told):
    await engine.start(checkout, "nowhere", id="r")
    await reaches(engine, "r", "failed")
    sql(url, damage)
    text = text_of(await web.get("/run?id=r"))
    assert told in text
    assert "Retry the run" in text
    for page in ("/", "/runs"):
        text_of(await web.get(page))


async def test_a_missing_blob_spoils_only_its_own_link(url):
    blobs, text = MemoryBlobStore(), "x" * 2_000
    async with Engine(url, workflows=[echoing], blobs=blobs, blob_threshold=1_024) as engine:
        await engine.run(echoing, text, id="r")
        async with client_of(Dashboard(engine)) as web:
            address = link_in(await web.get("/run?id=r"), "Get the whole value")
            assert (await web.get(address)).json() == text
    async with Engine(url, blobs=MemoryBlobStore()) as engine, client_of(Dashboard(engine)) as web:
        assert "step 1 echo() returned a large value" in text_of(await web.get("/run?id=r"))
        assert "missing from the blob store" in text_of(await web.get(address), 404)
        assert "missing from the blob store" in text_of(await web.get("/history?id=r"), 503)


async def test_the_largest_value_gives_a_small_page_and_a_whole_download(engine, web):
    value = "x" * (MAX_PAYLOAD_BYTES - 2)
    await engine.run(echoing, value, id="r")
    page = await web.get("/run?id=r")
    assert "Cut short, of 16,777,216 characters" in text_of(page)
    assert len(page.content) < 50_000
    whole = await web.get("/value?id=r&of=output")
    assert whole.headers["content-disposition"].startswith("attachment")
    assert json.loads(whole.content) == value


async def test_a_conversation_is_paged(engine, web, monkeypatch):
    agent = await agent_awaiting_approval(engine)
    assert "ticket-7 awaiting approval" in text_of(await web.get("/agents"))
    await agent.approve((await agent.approvals())[0].id)
    await agent.when_idle()
    await agent.inject("One more thing.")
    monkeypatch.setattr(_agents, "EVENTS_PER_PAGE", 8)
    last = await web.get("/agent?id=ticket-7")
    assert re.search("Paid back.* That is settled.* In the inbox One more thing", text_of(last))
    assert "Refund me." not in text_of(last)
    assert "Refund me." in text_of(await web.get(link_in(last, "Earlier")))


@pytest.mark.parametrize(
    ("address", "status", "told"),
    [
        ("/run?id=nobody", 404, '"nobody"'),
        ("/agent?id=nobody", 404, '"nobody"'),
        ("/no/such/page", 404, "no such page"),
        ("/run", 400, 'lacks "id"'),
        ("/run?id=%00", 400, "control characters"),
        ("/run?id=r&start=-1", 400, "whole number"),
        ("/run?id=r&start=999", 200, "does not go that far"),
        ("/run?id=r&generation=9", 200, "no history of generation 9"),
        ("/value?id=r&of=output", 404, "no such value"),
        ("/runs?status=lost", 400, "pending, running"),
        ("/?window=1y", 400, "1h, 24h, 7d"),
    ],
)
async def test_a_bad_address_gets_a_reason(engine, web, address, status, told):
    await engine.start(listening, id="r")
    await reaches(engine, "r", "suspended")
    assert told in text_of(await web.get(address), status)


async def test_with_the_database_away_a_page_keeps_trying_and_a_form_gets_its_own_error(request):
    class Away(SqliteStore):
        def commit(self, batch):
            raise StoreFullError("Nothing was written.")

        def get_runs(self, *_args):
            raise StoreUnavailableError("Nothing can be read.")

        load = get_runs

    request.addfinalizer((store := Away()).close)
    async with Engine(store, work=False) as engine, client_of(Dashboard(engine)) as web:
        page = await web.get("/run?id=r")
        refused = await web.post("/run?id=r", data={"action": "cancel"})
    assert "Nothing can be read" in text_of(page, 503)
    assert "Cannot do this Nothing was written" in text_of(refused, 503)
    assert ["data-address" in each.text for each in (page, refused)] == [True, False]


async def test_an_engine_that_is_not_open_gets_a_reason():
    async with client_of(Dashboard(Engine("memory://", workflows=[counting]))) as web:
        assert "The engine is not open" in text_of(await web.get("/"), 503)
