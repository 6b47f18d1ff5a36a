from outlast import Engine
from tests.support.engines import doubling, listening


async def test_an_in_memory_store_has_nothing_of_the_one_closed_before_it():
    async with Engine("memory://", workflows=[doubling, listening]) as first:
        assert await first.run(doubling, 1, id="a", tags=["old"]) == 2
        await first.start(listening, id="b", delay="1h")
        await first.signal("b", "go", "stale", id="s")

    async with Engine("memory://", workflows=[doubling, listening]) as second:
        assert await second.list_runs() == []
        assert await second.run(doubling, 5, id="a") == 10
        run = await second.start(listening, id="b")
        await run.signal("go", "fresh", id="s")
        assert await run.result() == "fresh"
        assert await second.list_runs(tag="old") == []


async def test_two_in_memory_stores_that_are_open_together_share_nothing():
    async with Engine("memory://"):
        pass
    async with Engine("memory://", work=False) as one, Engine("memory://") as other:
        await one.start("anything")
        assert await other.list_runs() == []
