"""Blobs that are lost, blob stores that are away or slow, and writers that die or pause."""

import asyncio
import contextlib

import pytest

from outlast import (
    Engine,
    EngineClosedError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
    workflow,
)
from outlast.stores import SqliteStore
from outlast.testing import MutableClock, create_test_engine
from tests.engine.test_blobs import WatchedBlobs, big, child, echo, using
from tests.engine.test_blobs_lifetime import asking, evicting, records
from tests.support.engines import doubling, listening
from tests.support.every_commit import fail_each_commit
from tests.support.faulty_store import FaultyStore
from tests.support.waiting import until


@pytest.fixture
def blobs():
    return WatchedBlobs()


@pytest.fixture
def calls():
    return []


@pytest.fixture
def job(calls):
    async def work(label):
        calls.append(label)
        return big(label)

    @workflow
    async def job(ctx, text):
        made = await ctx.step(work, "step")
        heard = await ctx.wait_for_signal("go")
        await ctx.step(work, "last")
        return [text, made, heard] == [big("input"), big("step"), big("signal")]

    return job


def client_of(t, blobs):
    return Engine(t.store, work=False, **using(blobs))


@pytest.mark.parametrize("harm", ["missing", "damaged", "unreadable"])
@pytest.mark.parametrize("label", ["new input", "input", "step", "signal"])
async def test_a_lost_blob_blocks_its_run_until_it_is_back(blobs, job, calls, label, harm):
    async def deny(method, asked):
        if asked == key:
            raise PermissionError("injected")

    async with create_test_engine(job, **using(blobs)) as t:
        await t.run(job, big("input"), id="r", delay=1 if label == "new input" else None)
        async with client_of(t, blobs) as client:
            await client.signal("r", "go", big("signal"))
        data = blobs.keys[key := blobs.key_of(label.removeprefix("new "))]
        if harm == "unreadable":
            blobs.before = deny
        else:
            await (blobs.delete(key) if harm == "missing" else blobs.write(key, data[:-3] + b'ab"'))

        await t.tick(1)
        await t.tick(5)
        run = await t.engine.get_run("r")
        assert run.status == "blocked"
        assert f'Run "r" needs the blob "{key}", which ' in run.blocked_reason
        assert harm.replace("unreadable", "PermissionError") in run.blocked_reason
        assert (await t.run(doubling, 1)).output == 2

        blobs.before = None
        await blobs.write(key, data)
        await t.tick("10m")
        assert (await t.finish("r")).output is True
    assert calls == ["step", "last"]


async def test_a_run_stays_blocked_and_backs_off_while_its_mail_cannot_be_read(blobs):
    async with create_test_engine(listening, **using(blobs)) as t:
        await t.run(listening, id="r")
        async with client_of(t, blobs) as client:
            await client.signal("r", "go", big("signal"))
        await blobs.delete(blobs.key_of("signal"))
        await t.settle()
        await t.tick("1h")

        blobs.calls.clear()
        await t.tick("5m")
        assert blobs.calls == []


async def test_a_worker_without_a_blob_store_blocks_the_run_for_one_that_has_it(blobs, job):
    async with create_test_engine(job) as t:
        async with client_of(t, blobs) as client:
            await client.start(job, big("input"), id="r", signals={"go": big("signal")})
        blocked = await t.finish("r")
        assert blocked.status == "blocked"
        assert "this engine has no blob store" in blocked.error.message
        assert "Engine(blobs=...)" in blocked.error.message
        await t.engine.drain()

        async with create_test_engine(job, clock=t.clock, store=t.store, **using(blobs)) as other:
            assert (await other.finish("r")).output is True


async def test_a_blob_store_that_gives_no_bytes_is_blamed_and_not_the_workflow(blobs):
    async def read_as_text(key):
        return blobs.keys[key].decode()

    blobs.read = read_as_text
    async with create_test_engine(**using(blobs)) as t:
        blocked = await t.run(echo, big("a"), id="r")
    assert 'Run "r" needs the blob' in blocked.error.message
    assert "cannot be read: TypeError" in blocked.error.message


async def test_a_reader_is_told_of_a_lost_blob_only_when_it_wants_the_value(blobs):
    async with create_test_engine(**using(blobs)) as t:
        await t.run(echo, big("a"), id="r")
        await blobs.delete(blobs.key_of("a"))

        info = await t.engine.get_run("r")
        assert info.status == "completed"
        with pytest.raises(StoreError, match="missing from the blob store"):
            _ = info.output
        for read in (t.engine.wait_for_run, t.engine.get_history):
            with pytest.raises(StoreError, match="missing from the blob store"):
                await read("r")


async def test_a_lost_blob_is_not_used_for_a_new_payload_of_the_same_content(blobs):
    async with create_test_engine(**using(blobs)) as t:
        await t.run(echo, big("a"))
        await blobs.delete(blobs.key_of("a"))
        assert (await t.run(echo, big("a"))).output == big("a")


async def test_the_lost_input_of_a_remote_task_is_written_again(blobs):
    seen = []
    async with create_test_engine(**using(blobs)) as t:
        await t.run(asking)
        await blobs.delete(blobs.key_of("task"))
        await t.tick("1m")
        t.transport.handle("len", seen.append)
        await t.settle()
    assert seen == [big("task")]


async def test_a_handler_without_a_blob_store_leaves_its_task_to_another(blobs, caplog):
    seen = []
    async with Engine("memory://", workflows=[asking], **using(blobs)) as engine:
        await engine.start(asking)
        async with Engine(engine.store, handlers={"len": seen.append}, drain_timeout=0):
            await until(lambda: "this engine has no blob store" in caplog.text)
        async with Engine(engine.store, handlers={"len": seen.append}, **using(blobs)):
            assert await until(lambda: seen) == [big("task")]


# A blob store that is away, or slow


@pytest.mark.parametrize("error", [None, OSError("injected")], ids=["away", "failing"])
async def test_a_step_does_not_run_again_while_its_result_cannot_be_written(
    blobs, job, calls, error
):
    async with create_test_engine(job, **using(blobs)) as t:
        await t.run(job, big("input"), id="r", delay=1, signals={"go": big("signal")})
        blobs.go_away("write", error=error)
        blobs.calls.clear()
        finishing = asyncio.create_task(t.finish("r"))
        await until(lambda: blobs.calls.count("write") >= 3)
        assert calls == ["step"]

        blobs.before = None
        assert (await finishing).output is True
        assert calls == ["step", "last"]
        assert not [key for key, _ in records(t) if key.startswith("due/")]


@pytest.mark.parametrize("is_new", [True, False], ids=["input", "journal"])
async def test_a_run_outwaits_a_blob_store_that_cannot_be_read(blobs, job, calls, is_new):
    async with create_test_engine(job, **using(blobs)) as t:
        await t.run(job, big("input"), id="r", delay=1 if is_new else None)
        async with client_of(t, blobs) as client:
            await client.signal("r", "go", big("signal"))
        blobs.go_away("read")
        blobs.calls.clear()
        finishing = asyncio.create_task(t.finish("r"))
        await until(lambda: len(blobs.calls) >= 2)

        blobs.before = None
        assert (await finishing).output is True
    assert calls == ["step", "last"]


async def test_a_caller_outwaits_the_blob_store_for_a_result_within_its_timeout(blobs):
    async with Engine("memory://", workflows=[echo], **using(blobs)) as engine:
        run = await engine.start(echo, big("a"))
        await run.result()
        blobs.go_away("read")
        with pytest.raises(StoreUnavailableError, match="cannot be read"):
            await run.result(timeout=0.01)

        blobs.calls.clear()
        result = asyncio.create_task(run.result())
        await until(lambda: blobs.calls)
        blobs.before = None
        assert await result == big("a")


async def test_a_stream_outwaits_the_blob_store_and_other_reads_do_not(blobs):
    @workflow
    async def telling(ctx):
        ctx.set_state("key", big("state"))
        ctx.emit(big("emitted"))

    async with create_test_engine(**using(blobs)) as t:
        await t.run(telling, id="r")
        blobs.go_away("read")
        with pytest.raises(StoreUnavailableError, match="cannot be read"):
            await t.engine.get_state("r", "key")

        blobs.calls.clear()
        async with contextlib.aclosing(t.engine.stream("r")) as stream:
            first = asyncio.ensure_future(anext(stream))
            await until(lambda: blobs.calls)
            blobs.before = None
            assert await first == big("emitted")


async def test_a_full_blob_store_is_reported_and_the_run_goes_on_once_there_is_room(
    blobs, job, calls
):
    async with Engine("memory://", workflows=[job], **using(blobs)) as engine:
        held, go_on = blobs.hold_once("read")
        run = await engine.start(job, big("input"), signals={"go": big("signal")})
        await held.wait()
        blobs.go_away("write", error=StoreFullError("injected: full."))
        go_on.set()
        with pytest.raises(StoreFullError, match="A large payload cannot be stored: injected"):
            await run.result()

        blobs.before = None
        await until(lambda: "last" in calls)
        assert await run.result() is True
    assert calls == ["step", "last"]


async def test_a_start_whose_blob_cannot_be_written_is_refused(blobs, monkeypatch):
    monkeypatch.setattr("outlast._engine.committer._CALLER_RETRY_PAUSES_S", (0.0,))
    async with create_test_engine(**using(blobs)) as t:
        blobs.go_away("write")
        with pytest.raises(
            StoreUnavailableError, match="A large payload cannot be stored: injected"
        ):
            await t.run(echo, big("a"))
        assert await t.engine.list_runs() == []


@pytest.mark.parametrize("method", ["write", "read"])
async def test_a_slow_blob_holds_up_no_other_run(blobs, method):
    async with Engine("memory://", workflows=[echo, doubling], **using(blobs)) as engine:
        held, go_on = blobs.hold_once(method)
        slow = asyncio.create_task(engine.run(echo, big("slow")))
        await held.wait()

        assert await engine.run(doubling, 1) == 2
        assert await engine.run(echo, big("quick")) == big("quick")
        go_on.set()
        assert await slow == big("slow")


async def test_a_large_signal_is_not_overtaken_by_a_small_one_or_by_a_timer(blobs):
    @workflow
    async def hearing(ctx):
        return [await ctx.wait_for_signal("go", timeout="1h") for _ in range(2)]

    async with create_test_engine(**using(blobs)) as t:
        await t.run(hearing, id="r")
        async with client_of(t, blobs) as client:
            for payload in (big("first"), "second"):
                await client.signal("r", "go", payload)
        t.clock.advance("2h")
        assert (await t.finish("r")).output == [big("first"), "second"]


async def test_a_timer_that_is_due_behind_a_slow_blob_does_not_keep_the_worker_busy(blobs):
    @workflow
    async def hearing(ctx):
        return await ctx.wait_for_signal("go", timeout="1h")

    def now():
        looks.append(None)
        return clock.now()

    clock, looks = MutableClock(), []
    with contextlib.closing(SqliteStore(clock=now)) as store:
        async with create_test_engine(store=store, clock=clock, **using(blobs)) as t:
            await t.run(hearing, id="r")
            await t.engine.drain()
            await t.engine.signal("r", "go", big("signal"))
        clock.advance("2h")
        held, go_on = blobs.hold_once("read")

        async with Engine(store, workflows=[hearing], **using(blobs)) as engine:
            await held.wait()
            looks.clear()
            for _ in range(300):
                await asyncio.sleep(0)
            looks_meanwhile = len(looks)
            go_on.set()
            assert (await engine.wait_for_run("r")).output == big("signal")
    assert looks_meanwhile < 50


async def test_a_drain_keeps_the_outcome_of_a_step_that_waits_behind_a_slow_blob(blobs, calls):
    may_end = asyncio.Event()

    async def slow_step():
        calls.append("step")
        await may_end.wait()
        calls.append("ended")

    @workflow
    async def busy(ctx):
        await ctx.step(slow_step)
        return await ctx.wait_for_signal("go")

    async with Engine("memory://", workflows=[busy], **using(blobs)) as first:
        await first.start(busy, id="r")
        await until(lambda: calls)
        held, _ = blobs.hold_once("read")
        await first.signal("r", "go", big("signal"))
        await held.wait()
        may_end.set()
        await until(lambda: "ended" in calls)
        assert await first.drain(10)

        async with Engine(first.store, workflows=[busy], **using(blobs)) as second:
            assert (await second.wait_for_run("r")).output == big("signal")
    assert calls == ["step", "ended"]


async def test_a_step_that_ends_while_a_blob_is_written_is_recorded(blobs):
    may_end, never = asyncio.Event(), asyncio.Event()

    @workflow
    async def fanning(ctx):
        steps = {"large": lambda: big("large"), "small": may_end.wait, "endless": never.wait}
        await asyncio.gather(*(ctx.step(step, name=name) for name, step in steps.items()))

    async def completed():
        return [step.status for step in (await engine.get_history("r")).steps()].count("completed")

    async with Engine("memory://", workflows=[fanning], drain_timeout=0, **using(blobs)) as engine:
        held, go_on = blobs.hold_once("write")
        await engine.start(fanning, id="r")
        await held.wait()
        may_end.set()
        assert await completed() == await completed() == 0
        go_on.set()

        async def has_both():
            return await completed() == 2

        await until(has_both)


# Writers that die or pause


async def test_a_caller_that_gives_up_during_the_write_starts_nothing(blobs):
    async with evicting(blobs, echo) as t:
        held, go_on = blobs.hold_once("write")
        starting = asyncio.create_task(t.engine.start(echo, big("a")))
        await held.wait()
        starting.cancel()
        go_on.set()
        await t.tick("1m")
        assert (await t.engine.list_runs(), blobs.labels, records(t)) == ([], [], [])


@pytest.mark.parametrize("pauses", ["before its write", "after its write"])
async def test_a_writer_that_is_paused_past_the_sweep_writes_its_blob_again(blobs, pauses):
    async with evicting(blobs, echo) as t, client_of(t, blobs) as client:
        held, go_on = blobs.hold_once("write")
        if pauses == "after its write":
            hold = blobs.before

            async def write_first(method, key):
                blobs.before = None
                await blobs.write(key, f'"{big("a")}"'.encode())
                await hold(method, key)

            blobs.before = write_first
        starting = asyncio.create_task(client.start(echo, big("a"), id="r"))
        await held.wait()
        await t.tick("59m")
        assert "delete" not in blobs.calls

        deleting, may_delete = blobs.hold_once("delete")
        sweeping = asyncio.create_task(t.tick("2m"))
        await deleting.wait()
        go_on.set()
        await starting
        may_delete.set()  # only now that the writer has named a blob
        await sweeping
        await t.tick("1m")

        assert (await t.finish("r")).output == big("a")
        assert blobs.labels == ["a"]
        await t.tick("1 day")
        assert (blobs.labels, records(t)) == ([], [])


async def test_a_blob_that_is_swept_just_as_it_is_shared_is_written_again(blobs, url):
    async def sweep_after_the_read(key):
        del blobs.read
        data = await blobs.read(key)
        await t.tick("1 day")
        assert blobs.labels == []
        return data

    async with evicting(blobs, echo, store=url) as t, client_of(t, blobs) as client:
        await t.run(echo, big("a"), id="first")
        blobs.read = sweep_after_the_read
        await client.start(echo, big("a"), id="second")
        assert (await t.finish("second")).output == big("a")
        assert blobs.calls.count("write") == 2


async def test_a_blob_that_is_written_after_its_sweep_by_a_writer_that_then_dies_is_swept(blobs):
    async with evicting(blobs) as t:
        async with client_of(t, blobs) as client:
            held, _ = blobs.hold_once("write")
            starting = asyncio.create_task(client.start(echo, big("a")))
            await held.wait()
        with pytest.raises(EngineClosedError):
            await starting
        [key] = (key.removeprefix("blob/") for key, _ in records(t) if key.startswith("blob/"))
        await t.tick("30 days")
        assert blobs.calls == ["write", "delete"]

        await blobs.write(key, b"late")
        await t.tick("31 days")
        assert not blobs.keys
        await t.tick("366 days")
        assert records(t) == []


@workflow
async def family(ctx, text):
    result = await ctx.child(child, text)
    ctx.set_state("key", big("state"))
    return [result, await ctx.wait_for_event("news")]


@pytest.mark.parametrize("fault", ["landed", "not landed", "worker dies", "worker dies first"])
async def test_a_fault_at_any_commit_loses_no_blob_and_leaves_none_behind(blobs, fault, path):
    async def scenario(client):
        run = await client.start(family, big("child-in"), id="r")
        await client.publish("news", big("news"), id="e")
        assert await run.result() == [big("child-out"), big("news")]
        assert await client.get_state("r", "key") == big("state")

    rounds = await fail_each_commit(path, fault, scenario, family, child, **using(blobs))
    assert rounds >= 8

    clock = MutableClock(4e9)
    with contextlib.closing(FaultyStore(path, clock=clock.now)) as store:
        for number in range(rounds + 1):
            async with evicting(blobs, store=store, clock=clock, namespace=f"round-{number}") as t:
                await t.settle()
                assert store.read_notes(f"round-{number}", "blobs", "", "~", 1) == []
    assert blobs.labels == []
