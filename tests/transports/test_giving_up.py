"""Remote steps that their run no longer wants, and what handlers emit."""

import asyncio

import pytest

from outlast import Engine, current_step, workflow
from outlast.testing import create_test_engine
from tests.support.faulty_store import FaultyStore
from tests.support.waiting import until
from tests.transports.support import Doubler, doubling, purpose_of, task_notes


@pytest.mark.parametrize("timeout", [None, "1h"])
async def test_cancel_drops_a_task_that_has_not_begun(url_of_each_store, timeout):
    @workflow
    async def asking(ctx):
        await ctx.remote_step("double", 1, timeout=timeout)

    async with Engine(url_of_each_store, workflows=[asking]) as engine:
        run = await engine.start(asking)
        await until(lambda: task_notes(engine), "the offer")
        await run.cancel()
        assert (await engine.wait_for_run(run.id)).status == "cancelled"
        assert task_notes(engine) == []


async def test_the_last_silence_drops_the_task(url):
    @workflow
    async def impatient(ctx):
        await ctx.remote_step("double", 1, timeout=0.05, attempts=2)

    async with Engine(url, workflows=[impatient]) as engine:
        with pytest.raises(TimeoutError, match="had no answer"):
            await engine.run(impatient)
        assert task_notes(engine) == []


async def test_a_task_given_up_before_its_offer_is_written_never_begins():
    @workflow
    async def fickle(ctx):
        asked = asyncio.ensure_future(ctx.remote_step("double", 1))
        await ctx.sleep(1e-6)
        asked.cancel()
        return await ctx.remote_step("double", 2)

    doubler = Doubler()
    async with Engine("memory://", workflows=[fickle], handlers=doubler.handlers) as engine:
        assert await engine.run(fickle) == 4
        assert (doubler.inputs, task_notes(engine)) == ([2], [])


async def test_a_step_with_undo_is_served_after_a_cancel_and_then_undone():
    @workflow
    async def booking(ctx):
        await ctx.remote_step("double", 21, undo="unbook")

    undone = []
    async with create_test_engine(booking) as t:
        await t.run(booking, id="b")
        await t.engine.cancel("b")
        await t.tick("1h")
        assert not (await t.engine.get_run("b")).status.terminal
        t.transport.handle("double", lambda number: 2 * number)
        t.transport.handle("unbook", lambda result: undone.append(result))
        assert (await t.finish("b")).status == "cancelled"
    assert undone == [42]


async def test_the_task_of_a_run_that_was_ended_by_force_never_begins(url, transport):
    doubler = Doubler()
    async with Engine(url, workflows=[doubling], transport=transport) as engine:
        run = await engine.start(doubling, 1)
        await until(lambda: task_notes(engine), "the offer")
        await engine.cancel(run.id, force=True)
        async with Engine(url, handlers=doubler.handlers, max_handlers=1, transport=transport):
            assert await engine.run(doubling, 2) == 4
        assert (doubler.inputs, task_notes(engine)) == ([2], [])


async def test_a_retry_of_the_run_asks_the_handler_again(url):
    answers = [42]

    async with Engine(url, workflows=[doubling], handlers={"double": lambda: answers[1]}) as engine:
        run = await engine.start(doubling, 21)
        assert (await engine.wait_for_run(run.id)).error.type == "IndexError"
        answers.append(42)
        await engine.retry(run.id)
        assert await run.result() == 42


async def test_what_a_handler_emits_is_read_while_it_works(url_of_each_store):
    gate = asyncio.Event()

    async def double(number):
        current_step().emit("begun")
        await gate.wait()
        await asyncio.to_thread(current_step().emit, {"done": True})
        return 2 * number

    async with (
        Engine(url_of_each_store, workflows=[doubling]) as engine,
        Engine(url_of_each_store, handlers={"double": double}),
    ):
        stream = engine.stream((await engine.start(doubling, 21)).id)
        assert await anext(stream) == "begun"
        gate.set()
        assert [value async for value in stream] == [{"done": True}]


async def test_a_reader_in_the_handlers_own_engine_needs_no_poll():
    gate = asyncio.Event()

    async def double(number):
        await gate.wait()
        current_step().emit("begun")
        await asyncio.Event().wait()

    async with create_test_engine(doubling) as t:  # which has no poll
        t.transport.handle("double", double)
        await t.run(doubling, 21, id="d")
        stream = t.engine.stream("d")
        first = asyncio.ensure_future(anext(stream))
        await t.tick(1)
        gate.set()
        await until(first.done, "the value")
        assert first.result() == "begun"
        await stream.aclose()


@pytest.mark.parametrize("fault", ["landed", "not landed", "unavailable"])
async def test_a_failed_commit_neither_loses_nor_repeats_emitted_values(tmp_path, fault):
    def double(number):
        for each in range(3):
            current_step().emit(each)
        return 2 * number

    store = FaultyStore(tmp_path / "faulty.db")
    store.fail_once(fault, lambda batch: "emit" in map(purpose_of, batch.writes))
    async with Engine(store, workflows=[doubling], handlers={"double": double}) as engine:
        run = await engine.start(doubling, 21)
        assert [value async for value in engine.stream(run.id)] == [0, 1, 2]
    store.close()
    assert store.faults == [fault]
