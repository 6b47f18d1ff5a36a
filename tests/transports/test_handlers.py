"""Remote steps between engines."""

import asyncio
import contextvars
import subprocess
import sys
import threading

import pytest

from outlast import Engine, InvalidOptionError, SyncEngine, current_step, workflow
from outlast.transports import MemoryTransport, RedisTransport
from tests.support import forking
from tests.support.engines import reaches
from tests.support.every_commit import Hurried
from tests.support.faulty_store import FAULTS, FaultyStore
from tests.support.waiting import until
from tests.transports.support import Doubler, doubling, fan, purpose_of, task_notes


@pytest.fixture
def store(tmp_path):
    store = FaultyStore(tmp_path / "faulty.db")
    yield store
    store.close()


async def test_a_task_waits_for_a_worker_that_starts_later(url, transport):
    async with Engine(url, workflows=[doubling], transport=transport) as engine:
        run = await engine.start(doubling, 21)
        await until(lambda: task_notes(engine), "the offer")
        waiting = await reaches(engine, run.id, "suspended")
        assert [(wait.kind, wait.name) for wait in waiting.waiting_for] == [
            ("remote_step", "double")
        ]
    async with Engine(url, handlers=Doubler().handlers, transport=transport) as server:
        await until(lambda: not task_notes(server), "the reply")
    async with Engine(url, workflows=[doubling], transport=transport) as engine:
        assert (await engine.wait_for_run(run.id)).output == 42


async def test_a_large_fan_runs_each_task_once_and_leaves_nothing(url_of_each_store, transport):
    url, doubler = url_of_each_store, Doubler()
    async with (
        Engine(url, workflows=[fan], handlers=doubler.handlers, transport=transport) as engine,
        Engine(url, handlers=doubler.handlers, transport=transport, max_handlers=5),
    ):
        assert await engine.run(fan, 300) == list(range(0, 600, 2))
        assert sorted(doubler.inputs) == list(range(300))
        assert task_notes(engine) == []


async def test_tasks_are_served_in_the_order_of_their_offers(transport):
    doubler = Doubler()
    options = {"handlers": doubler.handlers, "max_handlers": 1, "transport": transport}
    async with Engine("memory://", workflows=[fan], **options) as engine:
        await engine.run(fan, 12)
    assert doubler.inputs == list(range(12))


async def test_a_reloaded_run_does_not_repeat_a_task_at_work(url_of_each_store):
    url, doubler = url_of_each_store, Doubler(is_open=False)
    async with Engine(url, workflows=[doubling], handlers=doubler.handlers) as engine:
        run = await engine.start(doubling, 21)
        await doubler.has_begun()
        for _ in range(3):
            await run.signal("wake")
            await engine.wait_for_run(run.id, terminal=False)
        doubler.gate.set()
        assert await run.result() == 42
    assert doubler.inputs == [21]


async def test_an_offer_that_crosses_its_reply_is_dropped(store, tmp_path):
    @workflow
    async def twice(ctx):
        return [await ctx.remote_step("double", 1), await ctx.remote_step("double", 2)]

    doubler = Doubler(is_open=False)
    async with (
        Engine(store, workflows=[twice]) as engine,
        Engine(tmp_path / "faulty.db", handlers=doubler.handlers) as server,
    ):
        run = await engine.start(twice)
        await doubler.has_begun()
        await until(lambda: store.get_runs("default", [run.id])[0].wake_at, "the run to park")
        # Its reload knows of no reply, and its offer is held up until the reply is stored.
        engine._open_session().facilities.committer._lanes._credit = -256  # commit on a thread
        held, go_on = store.hold_once(lambda batch: "offer" in map(purpose_of, batch.writes))
        await run.signal("wake")
        await until(held.is_set, "the second offer")
        doubler.gate.set()
        await until(lambda: not task_notes(server), "the reply")
        go_on.set()
        assert await run.result() == [2, 4]
    assert doubler.inputs == [1, 2]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("edit", ["offer", "take", "settle"])
async def test_a_failed_commit_neither_loses_nor_repeats_a_task(store, edit, fault):
    doubler = Doubler()
    store.fail_once(fault, lambda batch: edit in map(purpose_of, batch.writes))
    async with Engine(store, workflows=[doubling], _runtime=Hurried()) as engine:
        run = await engine.start(doubling, 21)
        await until(lambda: task_notes(engine), "the offer")
        async with Engine(store, handlers=doubler.handlers, _runtime=Hurried()):
            assert await run.result(timeout=30) == 42
        assert (store.faults, doubler.inputs, task_notes(engine)) == ([fault], [21], [])


async def test_a_reply_that_the_store_keeps_refusing_fails_its_step(store):
    def refuse_the_result(batch):
        replies = [write.change.args[0] for write in batch.writes if purpose_of(write) == "settle"]
        return "refused" if any(reply.value for reply in replies) else None

    store.choose = refuse_the_result
    async with Engine(store, workflows=[doubling], handlers=Doubler().handlers) as engine:
        run = await engine.start(doubling, 21)
        assert (await engine.wait_for_run(run.id)).error.type == "StoreError"


async def test_draining_finishes_handlers_in_flight_and_takes_no_more(url, transport):
    leaving, staying = Doubler(is_open=False), Doubler()
    async with (
        Engine(url, workflows=[doubling], transport=transport) as engine,
        Engine(url, handlers=leaving.handlers, transport=transport) as server,
    ):
        first = await engine.start(doubling, 1)
        await leaving.has_begun()
        drained = asyncio.create_task(server.drain())
        second = await engine.start(doubling, 2)
        await until(lambda: len(task_notes(engine)) == 6, "the second offer")
        async with Engine(url, handlers=staying.handlers, transport=transport):
            assert await second.result() == 4
            assert not drained.done()
            leaving.gate.set()
            assert await drained
            assert await first.result() == 2
    assert (leaving.inputs, staying.inputs) == ([1], [2])


async def test_a_handler_that_a_drain_cuts_off_runs_elsewhere_and_its_error_is_ignored(url):
    begun, heir = asyncio.Event(), Doubler()

    async def clumsy(number):
        try:
            begun.set()
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            raise ConnectionError("cut off") from None

    async with (
        Engine(url, workflows=[doubling]) as engine,
        Engine(url, handlers={"double": clumsy}) as server,
    ):
        run = await engine.start(doubling, 21)
        await begun.wait()
        async with Engine(url, handlers=heir.handlers):
            assert not await server.drain(0.01)
            assert await run.result() == 42
    assert heir.steps[0].attempt == 1


async def test_closing_does_not_wait_for_ever_on_a_handler_that_ignores_it(url):
    entered, released = asyncio.Event(), asyncio.Event()

    async def stubborn(number):
        entered.set()
        while not released.is_set():
            try:
                await released.wait()
            except asyncio.CancelledError:
                continue

    handlers = {"double": stubborn}
    async with Engine(url, workflows=[doubling], handlers=handlers, drain_timeout=0) as engine:
        await engine.start(doubling, 21)
        await entered.wait()
        closing = asyncio.create_task(engine.close())
        try:
            await until(closing.done, "the engine to close")
        finally:
            released.set()


@pytest.mark.parametrize("over", ["database", "redis"])
async def test_a_killed_workers_task_moves_at_once_as_the_same_attempt(
    url_of_each_store, over, request
):
    url = url_of_each_store
    redis_url = [request.getfixturevalue("private_redis").url] if over == "redis" else []
    transport, heir = RedisTransport(*redis_url) if redis_url else None, Doubler()
    with forking.Popen(
        [sys.executable, "-m", "tests.transports.handler_program", url, *redis_url],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        cwd=request.config.rootpath,
        text=True,
    ) as victim:
        try:
            assert await asyncio.to_thread(victim.stdout.readline) == "ready\n"
            async with Engine(url, workflows=[doubling], transport=transport) as engine:
                run = await engine.start(doubling, 21)
                attempt, key = (await asyncio.to_thread(victim.stdout.readline)).split()
                async with Engine(url, handlers=heir.handlers, transport=transport):
                    victim.kill()
                    assert await run.result(timeout=30) == 42  # its lease is an hour
                assert task_notes(engine) == []
        finally:
            victim.kill()
    assert [(step.attempt, step.idempotency_key) for step in heir.steps] == [(int(attempt), key)]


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
        (lambda n: sys.exit(1), "SystemExit"),
        (awaits_something_cancelled, "CancelledError"),
    ],
)
async def test_whatever_goes_wrong_in_a_handler_is_its_reply(handler, error):
    async with Engine("memory://", workflows=[doubling], handlers={"double": handler}) as engine:
        run = await engine.start(doubling, 21)
        await engine.wait_for_run(run.id)
        assert (await engine.get_history(run.id)).steps()[0].error.type == error


def test_a_sync_handler_has_its_step_and_the_engines_context_on_a_thread():
    tenant, seen = contextvars.ContextVar("tenant"), []

    def double(number):
        seen.append((current_step().name, tenant.get(), threading.current_thread().name))
        return 2 * number

    async def main():
        tenant.set("acme")
        async with Engine("memory://", workflows=[doubling], handlers={"double": double}) as engine:
            return await engine.run(doubling, 21)

    assert asyncio.run(main()) == 42
    assert seen == [("double", "acme", "outlast-handler")]


def test_engines_on_two_threads_share_a_memory_transport(url):
    transport = MemoryTransport()
    with (
        SyncEngine(url, workflows=[doubling], transport=transport) as engine,
        SyncEngine(url, handlers={"double": lambda n: 2 * n}, transport=transport),
    ):
        assert engine.run(doubling, 21) == 42


async def test_an_engine_without_handlers_or_remote_steps_leaves_the_notes_alone(store):
    @workflow
    async def local(ctx):
        return await ctx.step(abs, -1)

    topics, read_notes = [], store.read_notes
    store.read_notes = lambda *query: topics.append(query[1]) or read_notes(*query)
    tasks_before = asyncio.all_tasks()
    async with Engine(store, workflows=[local]) as engine:
        assert await engine.run(local) == 1
        await until(lambda: asyncio.all_tasks() == tasks_before, "no task to be left")
    assert set(topics) <= {"outlast", "schedules"}  # which any worker reads as it opens
    assert not any(batch.report_ready for batch in store.batches)
    assert not any(purpose_of(write) for batch in store.batches for write in batch.writes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"handlers": {"double": abs}, "work": False}, "work=False runs nothing"),
        ({"handlers": [abs]}, "Give a dict"),
        ({"handlers": {"double": {"result": 42}}}, 'handler of "double" is a dict'),
        ({"handlers": {"": abs}}, "handler name"),
        ({"max_handlers": 0}, "max_handlers is 0"),
        ({"transport": "redis://:secret@127.0.0.1"}, r"^transport is a str\. Give one such as Red"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InvalidOptionError, match=message):
        Engine("memory://", **options)
