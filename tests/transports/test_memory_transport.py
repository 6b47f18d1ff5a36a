import asyncio
import dataclasses

import pytest

from outlast import Engine, InvalidOptionError, StoreUnavailableError, workflow
from outlast.transports import MemoryTransport
from outlast.transports.contract import RemoteTask
from tests.support.waiting import until

TASK = RemoteTask(
    namespace="shop",
    run_id="r",
    number=1,
    nonce="r:1",
    key="r:1",
    attempt=1,
    name="double",
    input="21",
)


@pytest.fixture
async def transport():
    transport = MemoryTransport()
    yield transport
    await transport.aclose()


def replies_of(transport, namespace="shop"):
    replies = asyncio.Queue()
    transport.subscribe(namespace, replies.put)
    return replies


async def test_task_waits_for_its_handler_and_reply_for_its_namespace(transport):
    served = []
    elsewhere = replies_of(transport, "other")
    await transport.dispatch(TASK)
    transport.handle("double", lambda n: served.append(n) or 2 * n)
    await until(lambda: served)
    assert (await replies_of(transport).get()).value == "42"
    assert elsewhere.empty()


async def test_offers_of_one_attempt_count_once(transport):
    attempts, gate = [], asyncio.Event()

    async def handler(n):
        attempts.append(n)
        await gate.wait()

    transport.handle("double", handler)
    replies = replies_of(transport)
    for attempt in (1, 1, 2, 1, 2):
        await transport.dispatch(dataclasses.replace(TASK, attempt=attempt))
    gate.set()
    assert [(await replies.get()).task.attempt for _ in range(2)] == [1, 2]
    await transport.dispatch(dataclasses.replace(TASK, attempt=2))
    await transport.dispatch(dataclasses.replace(TASK, nonce="r:2", key="r:2", input="0"))
    await replies.get()
    assert attempts == [21, 21, 0]


async def test_reply_that_one_receiver_refuses_goes_to_another(transport):
    async def refuse(reply):
        raise StoreUnavailableError("down")

    transport.subscribe("shop", refuse)
    replies = replies_of(transport)
    transport.handle("double", lambda n: 2 * n)
    await transport.dispatch(TASK)
    assert (await replies.get()).value == "42"


async def awaits_something_cancelled(n):
    future = asyncio.Future()
    future.cancel()
    await future


def wants_text(n: str):
    pass


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (lambda n: n / 0, "ZeroDivisionError"),
        (lambda n: object(), "SerializationError"),
        (wants_text, "SerializationError"),
        (lambda n: next(iter(())), "StopIteration"),
        (awaits_something_cancelled, "CancelledError"),
    ],
)
async def test_whatever_goes_wrong_in_a_handler_is_its_reply(transport, handler, error):
    transport.handle("double", handler)
    replies = replies_of(transport)
    await transport.dispatch(TASK)
    await until(replies.qsize, "the reply")
    assert replies.get_nowait().failure["type"] == error


async def test_handler_must_be_a_function(transport):
    with pytest.raises(InvalidOptionError, match='handler of "double" is a dict'):
        transport.handle("double", {"result": 42})


async def test_closing_does_not_wait_for_ever_on_a_handler_that_ignores_it(transport):
    entered, released = asyncio.Event(), asyncio.Event()

    async def stubborn(n):
        entered.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            await released.wait()

    transport.handle("double", stubborn)
    await transport.dispatch(TASK)
    await entered.wait()
    closing = asyncio.create_task(transport.aclose())
    try:
        await until(closing.done, "the transport to close")
    finally:
        released.set()


async def test_remote_step_is_answered_across_a_restart(transport, url):
    @workflow
    async def doubling(ctx):
        return await ctx.remote_step("double", 21, returns=int)

    async with Engine(url, workflows=[doubling], transport=transport) as engine:
        await engine.start(doubling, id="d")
        assert (await engine.wait_for_run("d", terminal=False)).status == "suspended"
    transport.handle("double", lambda n: 2 * n)
    async with Engine(url, workflows=[doubling], transport=transport) as engine:
        assert (await engine.wait_for_run("d")).output == 42
