import asyncio
import queue
import threading
import time

import pytest
from pydantic import BaseModel

from outlast import current_step, workflow
from outlast.testing import assert_step_attempts, create_test_engine


class Parcel(BaseModel):
    grams: int


class Label(BaseModel):
    code: str


@workflow
async def ship(ctx, grams: int) -> Label:
    return await ctx.remote_step("label", Parcel(grams=grams), returns=Label)


@workflow
async def ship_in_time(ctx):
    return await ctx.remote_step("label", timeout="10s", attempts=3)


def print_label(parcel: Parcel):
    return Label(code=f"L{parcel.grams}")


@pytest.fixture
def t(outlast_engine):
    return outlast_engine


async def test_handler_gets_and_gives_models(t):
    t.transport.handle("label", print_label)
    assert (await t.run(ship, 5)).output == Label(code="L5")


async def test_run_is_suspended_until_a_handler_comes(t):
    run = await t.engine.start(ship, 5)
    assert (await t.engine.wait_for_run(run.id, terminal=False)).status == "suspended"
    assert await t.tick("1 day") == []
    t.transport.handle("label", print_label)
    assert await run.result() == Label(code="L5")


async def test_error_reaches_the_body_and_is_not_dispatched_again(t):
    calls = []

    def jammed():
        calls.append(1)
        raise KeyError("paper")

    @workflow
    async def careful(ctx):
        try:
            await ctx.remote_step("label", timeout="1m", attempts=3)
        except KeyError as error:
            await ctx.sleep("1h")
            return error.args

    t.transport.handle("label", jammed)
    await t.run(careful, id="c")
    assert (await t.finish("c")).output == ("paper",)
    assert calls == [1]


async def sleeps():
    await asyncio.sleep(0.1)
    return "done"


async def uses_a_thread():
    await asyncio.get_running_loop().run_in_executor(None, time.sleep, 0.1)
    return "done"


async def fans_out():
    return (await asyncio.gather(sleeps(), sleeps()))[0]


def blocks():
    time.sleep(0.1)
    return "done"


def waits_briefly():
    threading.Event().wait(0.1)
    return "done"


@pytest.mark.parametrize("handler", [sleeps, uses_a_thread, fans_out, blocks, waits_briefly])
async def test_run_waits_for_a_handler_at_work(t, handler):
    t.transport.handle("label", handler)
    assert (await t.run(ship_in_time)).output == "done"


async def test_handlers_that_queue_behind_each_other_are_waited_for(t):
    one_at_a_time = asyncio.Lock()

    async def handler():
        async with one_at_a_time:
            return await sleeps()

    @workflow
    async def three(ctx):
        return await asyncio.gather(*(ctx.remote_step("label") for _ in range(3)))

    t.transport.handle("label", handler)
    assert (await t.run(three)).output == ["done"] * 3


SILENCES = {
    "event": lambda: asyncio.Event().wait(),
    "future": asyncio.Future,
    "queue": lambda: asyncio.Queue().get(),
    "long sleep": lambda: asyncio.sleep(11),
}


@pytest.mark.parametrize("silence", SILENCES.values(), ids=SILENCES)
async def test_silence_uses_up_the_attempts(silence):
    seen = []

    async def silent():
        seen.append(current_step())
        await silence()

    # With this patience, the test ends in time only if the silence is seen for what it is.
    async with create_test_engine(patience="1h") as t:
        t.transport.handle("label", silent)
        assert (await t.run(ship_in_time, id="s")).status == "suspended"
        assert (await t.finish("s")).error.type == "TimeoutError"
        await assert_step_attempts(t.store, "s", "label", 3)
        assert t.clock.now() == 1030
    assert [step.attempt for step in seen] == [1, 2, 3]
    assert len({step.idempotency_key for step in seen}) == 1


async def test_second_attempt_answers_after_a_silent_first(t):
    async def handler():
        if current_step().attempt == 1:
            await asyncio.Event().wait()
        return "second"

    t.transport.handle("label", handler)
    await t.run(ship_in_time)
    assert [result.output for result in await t.tick("10s")] == ["second"]


async def test_sync_handler_answers_when_the_test_lets_it(t):
    answers = queue.Queue()
    t.transport.handle("label", lambda parcel: answers.get())
    assert (await t.run(ship, 1, id="s")).status == "suspended"
    with pytest.raises(AssertionError, match=r'handler of remote step "label".* is stuck at test_'):
        await t.finish("s")
    answers.put({"code": "late"})
    assert (await t.finish("s")).output == Label(code="late")


async def polls_for_ever(_):
    while True:
        await asyncio.sleep(0.01)


async def test_handler_that_works_for_ever_is_left_to_its_timeout():
    async with create_test_engine(patience="4s") as t:
        t.transport.handle("label", polls_for_ever)
        assert (await t.run(ship_in_time)).status == "suspended"


async def test_handler_that_works_for_ever_without_a_timeout_is_named():
    async with create_test_engine(patience="1s") as t:
        t.transport.handle("label", polls_for_ever)
        with pytest.raises(AssertionError, match=r'handler of remote step "label".* is stuck'):
            await t.run(ship, 1)


async def test_answer_that_does_not_fit_blocks_the_run(t):
    t.transport.handle("label", lambda parcel: {"kode": 1})
    result = await t.run(ship, 1)
    assert result.status == "blocked"
    assert "does not decode" in result.error.message
