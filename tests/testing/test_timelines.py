import pytest

from outlast import workflow
from outlast.testing import create_test_engine


async def count(n):
    if n < 0:
        raise ValueError("\x1b[2Jnegative")


@workflow
async def counting(ctx, numbers: list[int]):
    for n in numbers:
        await ctx.step(count, n)


async def notes_after(runs):
    async def scenario():
        async with create_test_engine() as t:
            t.stub("notify", print)
            for run_id, numbers in runs.items():
                await t.run(counting, numbers, id=run_id)
            raise KeyError("the test's own")

    with pytest.raises(KeyError) as caught:
        await scenario()
    return "\n".join(caught.value.__notes__)


async def test_failed_run_is_shown_with_its_traceback_among_many_others():
    notes = await notes_after({"bad": [-1], **{f"good-{n}": [] for n in range(9)}})
    assert 'Timeline of run "bad" (counting), now failed with ValueError' in notes
    assert "raise ValueError(" in notes
    assert notes.count("Timeline of run") == 5
    assert "Runs not shown: 5" in notes
    assert "Stubs that no step used: notify" in notes
    assert "\x1b" not in notes


async def test_long_timeline_keeps_both_ends():
    notes = await notes_after({"long": list(range(100))})
    assert "count(n=0)" in notes
    assert "count(n=99)" in notes
    assert "... 152 more ..." in notes
