"""A user's tests, for a pytest that has no plugin but Outlast's two."""

from pathlib import Path

from outlast import workflow


@workflow
async def nap(ctx) -> str:
    await ctx.sleep("3 days")
    return "rested"


async def test_the_engine(outlast_engine):
    await outlast_engine.run(nap, id="nap")
    assert (await outlast_engine.finish("nap")).output == "rested"


async def prepare() -> int:
    return 42


async def test_resuming(resumable):
    assert await resumable.step(prepare) == 42
    assert Path("mended").exists()
