"""Children and fans, under virtual time."""

import asyncio
from dataclasses import dataclass

import pytest

from outlast import RunCancelledError, RunConflictError, workflow
from outlast.testing import create_test_engine
from tests.support.engines import doubling, listening
from tests.support.shop import Shop, statuses


@pytest.fixture
async def t():
    async with create_test_engine(doubling, listening, napping) as t:
        yield t


@dataclass
class Parcel:
    grams: int


class TooHeavyError(Exception):
    def __init__(self, grams, limit):
        super().__init__(f"{grams} > {limit}")
        self.grams = grams


@workflow
async def packing(ctx, parcel: Parcel) -> Parcel:
    if parcel.grams > 100:
        raise TooHeavyError(parcel.grams, 100)
    return Parcel(parcel.grams + 1)


@workflow
async def napping(ctx, seconds: int) -> int:
    """Fails after its nap if `seconds` is below zero."""
    await ctx.sleep(abs(seconds))
    if seconds < 0:
        raise ValueError(f"woke after {-seconds}")
    return seconds


async def test_a_child_gives_its_typed_output_or_its_own_exception(t):
    @workflow
    async def parent(ctx):
        packed = await ctx.child(packing, Parcel(1))
        try:
            await ctx.child(packing, Parcel(500))
        except TooHeavyError as error:
            return [packed.grams, error.grams, str(error)]

    assert (await t.run(parent, id="p")).output == [2, 500, "500 > 100"]
    children = await t.engine.list_runs(workflow="packing")
    assert [(run.parent, run.id[:4]) for run in children] == [("p", "p.2-"), ("p", "p.1-")]


async def test_a_child_by_name_is_read_as_the_given_type(t):
    @workflow
    async def parent(ctx):
        plain = await ctx.child("packing", {"grams": 1})
        return [plain, (await ctx.child("packing", Parcel(2), returns=Parcel)).grams]

    t.engine.register(packing)
    assert (await t.run(parent)).output == [{"grams": 2}, 3]


async def test_a_childs_type_error_fails_its_parent_and_does_not_block_it(t):
    def broken():
        raise TypeError("in a step")

    @workflow
    async def child(ctx):
        await ctx.step(broken)

    @workflow
    async def parent(ctx):
        await ctx.child(child)

    result = await t.run(parent)
    assert (result.status, str(result.error)) == ("failed", "TypeError: in a step")


@pytest.mark.parametrize("target", [packing, "packing"])
async def test_the_parent_is_told_of_a_childs_bad_input(t, target):
    @workflow
    async def parent(ctx):
        await ctx.child(target, {"grams": "heavy"})

    t.engine.register(packing)
    for result in (await t.run(parent, id="p"), await t.retry("p")):
        assert (result.status, result.error.type) == ("failed", "InvalidInputError")
        assert "grams" in result.error.message


async def test_a_parent_whose_child_nobody_serves_says_so_and_can_be_cancelled(t):
    @workflow
    async def parent(ctx):
        await ctx.child("unheard_of")

    assert (await t.run(parent, id="p")).status == "suspended"
    [wait] = (await t.engine.get_run("p")).waiting_for
    [childs_wait] = (await t.engine.get_run(wait.name)).waiting_for
    assert (wait.kind, childs_wait.kind, childs_wait.name) == ("child", "worker", '"unheard_of"')
    assert (await t.cancel("p")).status == "cancelled"
    assert (await t.engine.get_run(wait.name)).status == "cancelled"


@workflow
async def adopting(ctx, seconds: int):
    return await ctx.child(napping, seconds, id="nap")


async def test_an_id_that_exists_gives_that_run_to_every_parent(t):
    await t.run(napping, 5, id="nap")
    await t.run(adopting, 5, id="early")
    await t.run(adopting, 5, id="also early")
    await t.tick(5)
    for run_id in ("early", "also early", "late"):
        assert (await t.run(adopting, 5, id=run_id)).output == 5
    assert await statuses(t.engine, napping) == ["completed"]


async def test_a_parent_neither_cancels_nor_retries_a_run_that_it_did_not_start(t):
    await t.run(napping, -5, id="nap")
    await t.run(adopting, -5, id="p")
    assert (await t.cancel("p")).status == "cancelled"
    assert (await t.finish("nap")).status == "failed"
    assert (await t.retry("p")).error.message == "woke after 5"
    assert (await t.engine.get_run("nap")).generation == 1


@pytest.mark.parametrize("method", ["child", "start_child"])
@pytest.mark.parametrize(
    ("run_id", "cause"), [("nap", "with another input"), ("p", "cannot be its own child")]
)
async def test_an_id_that_is_taken_raises_in_the_parent(t, method, run_id, cause):
    @workflow
    async def parent(ctx):
        try:
            await getattr(ctx, method)(napping if run_id == "nap" else parent, *args, id=run_id)
        except RunConflictError as error:
            return str(error)

    args = [6] if run_id == "nap" else []
    await t.run(napping, 5, id="nap")
    assert cause in (await t.run(parent, id="p")).output


async def test_a_handle_signals_its_child_and_gives_the_result_more_than_once(t):
    @workflow
    async def parent(ctx):
        child = await ctx.start_child(listening, id="c")
        await child.signal("go", 7)
        return [child.id, await child.result(), await child.result()]

    assert (await t.run(parent)).output == ["c", 7, 7]


@pytest.mark.parametrize("ending", ["completed", "failed", "cancelled", "forced"])
async def test_a_child_that_nobody_awaits_outlives_its_parent(t, ending):
    @workflow
    async def parent(ctx):
        await ctx.start_child(napping, 60, id="c")
        if await ctx.wait_for_signal("end") == "failed":
            raise ValueError

    await t.run(parent, id="p")
    if ending in ("cancelled", "forced"):
        assert (await t.cancel("p", force=ending == "forced")).status == "cancelled"
    else:
        assert (await t.signal("p", "end", ending)).status == ending
    assert (await t.finish("c")).output == 60


@pytest.mark.parametrize("how", ["handle", "timeout"])
async def test_a_parent_that_gives_up_a_child_ends_after_it(t, how):
    @workflow
    async def slow_to_stop(ctx):
        try:
            await ctx.sleep("1h")
        finally:
            await ctx.sleep(10)

    @workflow
    async def parent(ctx):
        child = await ctx.start_child(slow_to_stop, id="c")
        if how == "handle":
            await ctx.sleep(1)
            child.cancel()
        else:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(child.result(), 1)

    await t.run(parent, id="p")
    assert [result.status for result in await t.tick(1)] == ["suspended"]
    assert (await t.finish("p")).status == "completed"
    assert (t.clock.now(), await statuses(t.engine, slow_to_stop)) == (1011, ["cancelled"])


async def test_a_parent_can_catch_the_cancelling_of_its_child(t):
    @workflow
    async def parent(ctx):
        try:
            await ctx.child(listening, id="c")
        except RunCancelledError as error:
            return str(error)

    await t.run(parent, id="p")
    await t.cancel("c")
    assert (await t.finish("p")).output == 'Child run "c" of workflow "listening" was cancelled.'


async def test_a_parent_follows_a_child_through_continue_as_new(t):
    @workflow
    async def countdown(ctx, left: int) -> str:
        await ctx.sleep(1)
        if left:
            ctx.continue_as_new(left - 1)
        return "zero"

    @workflow
    async def parent(ctx):
        return await ctx.child(countdown, 3)

    await t.run(parent, id="p")
    assert ((await t.finish("p")).output, t.clock.now()) == ("zero", 1004)


@pytest.mark.parametrize(("concurrency", "seconds"), [(None, 30), (2, 35), (1, 65)])
async def test_a_fan_gives_outputs_in_input_order_and_refills_each_place(t, concurrency, seconds):
    @workflow
    async def parent(ctx):
        assert await ctx.all(napping, []) == await ctx.all_settled(napping, []) == []
        return await ctx.all(napping, iter([30, 10, 20, 5]), concurrency=concurrency)

    await t.run(parent, id="p")
    assert (await t.finish("p")).output == [30, 10, 20, 5]
    assert t.clock.now() == 1000 + seconds


async def test_the_first_failure_cancels_the_rest_and_is_raised_once_they_have_ended(t):
    shop = Shop()

    @workflow
    async def booking(ctx, seconds: int):
        await ctx.step(shop.book, undo=shop.unbook)
        await napping(ctx, seconds)

    @workflow
    async def parent(ctx):
        try:
            await ctx.all(booking, [60, -1, 60, 60], concurrency=3)
        finally:
            await ctx.step(shop.report)

    await t.run(parent, id="p")
    assert (await t.finish("p")).error.message == "woke after 1"
    assert shop.take_log() == "book book book unbook unbook unbook report"
    assert await statuses(t.engine, booking) == ["cancelled", "failed", "cancelled"]


async def test_all_settled_tells_how_each_child_ended(t):
    @workflow
    async def parent(ctx):
        results = await ctx.all_settled(napping, [2, -1, 60])
        return [[r.run_id, str(r.status), r.output, r.error and r.error.type] for r in results]

    await t.run(parent, id="p")
    last, second, first = [run.id for run in await t.engine.list_runs(workflow="napping")]
    await t.cancel(last)
    assert (await t.finish("p")).output == [
        [first, "completed", 2, None],
        [second, "failed", None, "ValueError"],
        [last, "cancelled", None, "RunCancelledError"],
    ]


@pytest.mark.parametrize(
    ("inputs", "concurrency", "message"),
    [
        (["x", 1], None, "At position 0"),
        ([1, "x"], None, "At position 1"),
        ({1, 2}, None, "sort a set"),
        ("12", None, "Give a list"),
        (range(10**12), None, "at most 100,000"),
        ([1], 0, "concurrency"),
    ],
)
async def test_a_bad_fan_starts_no_child(t, inputs, concurrency, message):
    @workflow
    async def parent(ctx):
        await ctx.all(napping, inputs, concurrency=concurrency)

    assert message in (await t.run(parent)).error.message
    assert await statuses(t.engine, napping) == []
