"""Reading runs: `get_run` and `list_runs`."""

import pytest

from outlast import Engine, InvalidOptionError, RunNotFoundError, SerializationError, Status
from tests.support.engines import doubling, listening, reaches, sql


async def ids(engine, **filters):
    return [run.id for run in await engine.list_runs(**filters)]


async def test_a_run_shows_its_values_and_what_it_waits_for(url):
    async with Engine(url, workflows=[doubling, listening]) as engine:
        await engine.run(doubling, 4, id="done")
        await engine.start(listening, id="waiting")
        done, waiting = await engine.get_run("done"), await reaches(engine, "waiting", "suspended")
    assert (done.workflow, done.version, done.input, done.output) == ("doubling", "1", 4, 8)
    assert done.created_at <= done.updated_at
    assert [(wait.kind, wait.name) for wait in waiting.waiting_for] == [("signal", "go")]


async def test_filters_combine_and_the_newest_comes_first(url):
    async with Engine(url, workflows=[doubling, listening]) as engine:
        await engine.run(doubling, 1, id="a", tags=["eu"])
        await engine.start(listening, id="b", tags=["eu"])
        await engine.run(doubling, 1, id="c")
        await engine.start(doubling, 1, id="d", delay="1h")
        await reaches(engine, "b", "suspended")
        assert await ids(engine) == ["d", "c", "b", "a"]
        assert await ids(engine, status="completed") == ["c", "a"]
        assert await ids(engine, status=[Status.PENDING, "suspended"]) == ["d", "b"]
        assert await ids(engine, workflow="doubling") == ["d", "c", "a"]
        assert await ids(engine, tag="eu") == ["b", "a"]
        assert await ids(engine, tag="eu", workflow="doubling", status="completed") == ["a"]
        assert await ids(engine, status=[]) == await ids(engine, status=[], tag="eu") == []


@pytest.mark.parametrize("filters", [{}, {"tag": "t"}, {"status": "pending"}])
async def test_pages_hold_each_run_once_while_new_ones_arrive(filters):
    async with Engine("memory://", work=False) as engine:
        started = [(await engine.start(doubling, n, tags=["t"])).id for n in range(10)]
        seen, after = [], None
        while page := await ids(engine, limit=3, after=after, **filters):
            seen += page
            after = page[-1]
            await engine.start(doubling, 0, tags=["t"])
    assert seen == started[::-1]


async def test_names_in_filters_are_plain_text():
    names = ["a%", "a_", "ab", "AB", "it's", 'say "x"; --', "back\\slash", "naïve 😀", "007", "7"]
    async with Engine("memory://", work=False) as engine:
        for name in names:
            await engine.start(name, id=name, tags=[name])
        for name in names:
            assert await ids(engine, tag=name) == await ids(engine, workflow=name) == [name]
            assert (await engine.get_run(name)).tags == (name,)


async def test_bad_filters_are_refused():
    async with Engine("memory://") as engine:
        for filters in (
            {"status": "done"},
            {"status": 5},
            {"limit": 0},
            {"limit": "9"},
            {"tag": 1},
        ):
            with pytest.raises(InvalidOptionError, match=next(iter(filters))):
                await engine.list_runs(**filters)
        with pytest.raises(RunNotFoundError):
            await engine.list_runs(after="nope")


@pytest.mark.parametrize("column", ["input", "result", "detail", "tags", "created_at"])
@pytest.mark.parametrize("damage", ["'{oops'", "CAST(x'ff00fe' AS TEXT)", "x'ff'"])
async def test_one_undecodable_row_spoils_no_listing(url, path, column, damage):
    async with Engine(url, workflows=[doubling]) as engine:
        await engine.run(doubling, 1, id="damaged")
        await engine.run(doubling, 2, id="sound")
        table = "outlast_inputs" if column == "input" else "outlast_runs"
        sql(path, f"UPDATE {table} SET {column} = {damage} WHERE rowid = 1")
        assert await ids(engine) == ["sound", "damaged"]
        assert (await engine.get_run("damaged")).status == "completed"


async def test_an_undecodable_output_is_reported_when_it_is_read(url):
    async with Engine(url, workflows=[doubling]) as engine:
        await engine.run(doubling, 1, id="x")
        sql(url, "UPDATE outlast_runs SET result = '{oops'")
        with pytest.raises(SerializationError, match='output of run "x" does not decode'):
            await engine.run(doubling, 1, id="x")


async def test_a_damaged_journal_blocks_its_run_alone(url):
    async with Engine(url, workflows=[listening, doubling]) as engine:
        run = await engine.start(listening)
        await reaches(engine, run.id, "suspended")
        sql(url, "UPDATE outlast_journal SET entries = 'oops'")
        await run.signal("go")
        assert "cannot be read" in (await reaches(engine, run.id, "blocked")).blocked_reason
        assert await engine.run(doubling, 1) == 2
