"""Signals from runs and with starts, state, streams, and `continue_as_new`."""

import asyncio
import threading
from functools import partial

import pytest
from pydantic import BaseModel

from outlast import (
    Engine,
    EngineClosedError,
    InvalidOptionError,
    RunFinishedError,
    RunNotFoundError,
    SerializationError,
    Signal,
    StoreUnavailableError,
    SyncEngine,
    current_step,
    workflow,
)
from outlast.testing import create_test_engine, fail_once
from tests.support.engines import listening, reaches
from tests.support.waiting import until
from tests.support.worker_program import open_gate

NUMBER = Signal("number", int)


@workflow
async def collecting(ctx) -> list[int]:
    numbers = []
    while number := await ctx.wait_for_signal(NUMBER):
        numbers.append(number)
    return numbers


@workflow
async def sending(ctx, run_id: str):
    for number in (1, 1, 2, 0):
        await ctx.signal(run_id, NUMBER, number)


async def values_of(engine, run_id, *args, **options):
    return [value async for value in engine.stream(run_id, *args, **options)]


# Signals


async def test_a_runs_signals_arrive_once_and_in_order_whichever_commit_fails(at_every_commit):
    async def scenario(engine):
        receiver = await engine.start(collecting, signals={NUMBER: 7})
        await engine.run(sending, receiver.id)
        assert await receiver.result() == [7, 1, 1, 2]

    assert await at_every_commit(scenario, collecting, sending) > 8


async def test_a_signal_to_an_unknown_or_ended_run_raises_in_the_body():
    @workflow
    async def telling(ctx, run_id: str):
        try:
            await ctx.signal(run_id, "go", "hello")
        except (RunNotFoundError, RunFinishedError) as error:
            return type(error).__name__

    async with create_test_engine() as t:
        await t.run(listening, id="r")
        told = [(await t.run(telling, run_id)).output for run_id in ("nobody", "r", "r")]
        assert told == ["RunNotFoundError", None, "RunFinishedError"]


async def test_a_retry_does_not_send_or_publish_again():
    def check():
        pass

    @workflow
    async def announcing(ctx):
        await ctx.signal("r", NUMBER, 1)
        await ctx.publish("news")
        await ctx.step(check)

    @workflow(on="news")
    async def reading(ctx):
        pass

    async with create_test_engine(reading) as t:
        t.stub(check, fail_once(None))
        await t.run(collecting, id="r")
        assert (await t.run(announcing, id="a")).status == "failed"
        assert (await t.retry("a")).status == "completed"
        assert (await t.signal("r", NUMBER, 0)).output == [1]
        assert len(await t.engine.list_runs(workflow="reading")) == 1


async def test_a_repeated_start_sends_only_the_signals_that_are_new():
    async with create_test_engine() as t:
        for _ in range(2):
            await t.run(collecting, id="r", signals=[(NUMBER, 1), ("number", 1)])
        assert (await t.run(collecting, id="r", signals={NUMBER: 0})).output == [1, 1]
        await t.run(collecting, id="r", signals={NUMBER: 0})
        with pytest.raises(RunFinishedError):
            await t.run(collecting, id="r", signals={NUMBER: 5})


@pytest.mark.parametrize("signals", ["go", ["go"], 3, {"": 1}, [("go", 1, 2)]])
async def test_bad_signals_are_refused_and_nothing_starts(signals):
    async with create_test_engine() as t:
        with pytest.raises(InvalidOptionError, match="signal"):
            await t.run(listening, signals=signals)
        assert await t.engine.list_runs() == []


# State and streams


class Progress(BaseModel):
    done: int


def speak(word: str) -> None:
    current_step().emit(word)


@workflow
async def reporting(ctx):
    ctx.set_state("progress", Progress(done=0))
    ctx.emit("begun")
    await ctx.step(speak, "from a step")
    ctx.set_state("progress", Progress(done=1))
    ctx.emit("waiting")
    await ctx.wait_for_signal("go")
    ctx.set_state("progress", Progress(done=2))
    ctx.emit("done")


REPORTS = ["begun", "from a step", "waiting", "done"]


async def test_another_engine_reads_the_state_and_follows_the_stream_as_they_change(url):
    async with Engine(url, workflows=[reporting]), Engine(url, work=False) as client:
        run = await client.start("reporting")
        stream = client.stream(run.id, str)
        assert [await anext(stream) for _ in range(3)] == REPORTS[:3]
        assert await client.get_state(run.id, "progress", Progress) == Progress(done=1)
        await run.signal("go")

        assert [value async for value in stream] == ["done"]
        assert await client.get_state(run.id, "progress") == {"done": 2}
        assert await client.get_state(run.id, "other") is None
        assert await values_of(client, run.id, after=2) == REPORTS[2:]
        assert await values_of(client, run.id, after=9) == []


async def test_a_body_emits_exactly_once_whichever_commit_fails(at_every_commit):
    async def scenario(engine):
        run = await engine.start(reporting)
        await reaches(engine, run.id, "suspended")
        await run.signal("go")
        values = await values_of(engine, run.id)
        assert [value for value in values if value != "from a step"] == [REPORTS[0], *REPORTS[2:]]
        assert values[1] == "from a step"
        assert await engine.get_state(run.id, "progress") == {"done": 2}

    assert await at_every_commit(scenario, reporting) > 2


@pytest.mark.parametrize("fault", ["landed", "not landed", "unavailable"])
async def test_what_a_step_emits_shows_once_while_it_still_runs(store, fault):
    go_on = threading.Event()

    def talk():
        for number in range(1_200):
            current_step().emit(number)
        go_on.wait(30)

    @workflow
    async def talking(ctx):
        await ctx.step(talk)

    store.fail_once(fault, lambda batch: any(getattr(w, "then", ()) for w in batch.writes))
    async with Engine(store, workflows=[talking]) as engine:
        stream = engine.stream((await engine.start(talking)).id)
        try:
            assert [await anext(stream) for _ in range(1_200)] == list(range(1_200))
        finally:
            go_on.set()
        assert [value async for value in stream] == []
    assert store.faults == [fault]


async def test_a_stream_outlasts_an_outage_of_the_store(store, monkeypatch):
    def fail(*_):
        monkeypatch.undo()
        raise StoreUnavailableError("injected.")

    async with Engine(store, workflows=[reporting]) as engine:
        run = await engine.start(reporting, signals={"go": None})
        monkeypatch.setattr(store, "read_notes", fail)
        assert await values_of(engine, run.id) == REPORTS


async def test_reading_says_what_is_wrong():
    async with create_test_engine() as t:
        await t.run(reporting, id="r")
        with pytest.raises(RunNotFoundError):
            await t.engine.get_state("nobody", "progress")
        with pytest.raises(RunNotFoundError):
            await values_of(t.engine, "nobody")
        with pytest.raises(SerializationError, match='state "progress" of run "r"'):
            await t.engine.get_state("r", "progress", int)
        with pytest.raises(SerializationError, match='Value 1 of the stream of run "r"'):
            await values_of(t.engine, "r", int)
        with pytest.raises(InvalidOptionError, match="after is -1"):
            t.engine.stream("r", after=-1)


@pytest.mark.parametrize("ending", ["cancel", "close"])
async def test_a_reader_is_not_left_waiting(url, ending):
    async with Engine(url, workflows=[reporting]) as engine, Engine(url, work=False) as client:
        run = await engine.start(reporting)
        stream = client.stream(run.id, after=2)
        await anext(stream)
        reading = asyncio.ensure_future(anext(stream, "the end"))
        if ending == "cancel":
            await run.cancel(force=True)
            assert await reading == "the end"
        else:
            await client.close()
            with pytest.raises(EngineClosedError):
                await reading


async def test_a_sync_engine_follows_a_run_in_another_process(url, start_worker, tmp_path):
    def follow():
        with SyncEngine(url, work=False) as engine:
            run = engine.start("narrating", str(tmp_path))
            stream = engine.stream(run.id, str)
            assert [next(stream), next(stream)] == ["begun", "at the gate"]
            assert next(engine.stream(run.id)) == "begun"  # and left unfinished
            assert engine.get_state(run.id, "stage", str) == "begun"
            open_gate(tmp_path)
            engine.publish("last word", "bye")
            return list(stream)

    await start_worker()
    assert await asyncio.to_thread(follow) == ["bye"]


# continue_as_new


def summing(version="1", factor=1):
    @workflow(name="summing", version=version)
    async def summing(ctx, total: int) -> int:
        if not (number := await ctx.wait_for_signal(NUMBER)):
            return total
        ctx.emit(number)
        ctx.set_state("total", total := total + factor * number)
        return ctx.continue_as_new(total)

    return summing


async def test_unread_signals_carry_over_whichever_commit_fails(at_every_commit):
    async def scenario(engine):
        run = await engine.start("summing", 0, signals=[(NUMBER, 1), (NUMBER, 20)])
        for number in (300, 0):
            await run.signal(NUMBER, number)
        assert await run.result() == 321
        assert await values_of(engine, run.id) == [1, 20, 300]

    assert await at_every_commit(scenario, summing()) > 3


async def test_the_journal_stays_small_and_the_state_and_signal_ids_stay():
    async with create_test_engine(summing()) as t:
        await t.run("summing", 0, id="r")
        for number in [*range(50), 0]:
            await t.signal("r", NUMBER, 1, id=str(number))

        assert (await t.engine.get_run("r")).generation == 51
        assert await t.engine.get_state("r", "total") == 50
        assert len((await t.engine.get_history("r")).timeline()) < 5


async def test_a_new_generation_takes_the_newest_version():
    async with create_test_engine(summing()) as t:
        await t.run("summing", 0, id="r")
        t.engine.register(summing("2", factor=100))
        for number in (1, 1, 0):
            result = await t.signal("r", NUMBER, number)
        assert result.output == 101


@pytest.mark.parametrize("racer", ["cancel", "signal"])
async def test_mail_that_races_the_new_generation_reaches_it(store, url, racer):
    async with Engine(store, workflows=[summing()]) as engine, Engine(url, work=False) as client:
        held, go_on = store.hold_once(
            lambda batch: any(getattr(write, "next_journal", None) for write in batch.writes)
        )
        run = await engine.start("summing", 0, signals={NUMBER: 4})
        await until(held.is_set)
        await (client.cancel(run.id) if racer == "cancel" else client.signal(run.id, NUMBER, 0))
        go_on.set()

        result = await engine.wait_for_run(run.id, timeout=30)
        expected = ("cancelled", None) if racer == "cancel" else ("completed", 4)
        assert (result.status, result.output) == expected


async def test_a_cancel_that_is_read_after_the_body_has_ended_carries_over(url):
    engine = partial(Engine, url, workflows=[summing()])
    async with engine() as first:
        run = await first.start("summing", 0)
        await reaches(first, run.id, "suspended")
        await first.drain()
        await run.signal(NUMBER, 1)
        await run.cancel()
    async with engine() as second:
        assert (await second.wait_for_run(run.id, timeout=30)).status == "cancelled"
        assert await second.get_state(run.id, "total") == 1


async def test_an_event_for_a_wait_that_the_old_generation_left_goes_to_the_new():
    @workflow
    async def restless(ctx, is_new: bool):
        waiting = asyncio.create_task(ctx.wait_for_event("news"))
        if is_new:
            return await waiting
        await ctx.sleep(0)
        return ctx.continue_as_new(True)

    async with create_test_engine() as t:
        await t.run(restless, False, id="r")
        await t.publish("news", 1)
        assert (await t.finish("r")).output == 1
