"""Which payloads go to the blob store, how they come back, and what that costs."""

import asyncio
import contextlib
import sqlite3

import pytest
from pydantic import BaseModel

from outlast import (
    Engine,
    InvalidOptionError,
    RunConflictError,
    SerializationError,
    StoreUnavailableError,
    SyncEngine,
    current_step,
    workflow,
)
from outlast._model.codec import UNTYPED
from outlast.blobs import MemoryBlobStore
from outlast.stores import SqliteStore
from outlast.testing import (
    assert_output,
    assert_replayable,
    capture_history,
    create_test_engine,
    parse_run_history,
    recorded_steps,
)
from tests.support.engines import doubling, listening, sql

THRESHOLD = 1_000
MIB = 1 << 20


def big(label):
    return f"{label}:{'~' * THRESHOLD}é"


class WatchedBlobs(MemoryBlobStore):
    """Shows what it has and what was asked of it. `before(method, key)` may wait, or raise."""

    def __init__(self):
        super().__init__()
        self.keys = {}
        self.calls = []
        self.before = None

    async def _note(self, method, key):
        self.calls.append(method)
        if self.before is not None:
            await self.before(method, key)

    async def read(self, key):
        await self._note("read", key)
        return await super().read(key)

    async def write(self, key, data):
        await self._note("write", key)
        await super().write(key, data)
        self.keys[key] = data

    async def delete(self, key):
        await self._note("delete", key)
        await super().delete(key)
        self.keys.pop(key, None)

    async def close(self):
        self.calls.append("close")

    @property
    def labels(self):
        return sorted(data.decode().split(":~")[0].split('"')[-1] for data in self.keys.values())

    def key_of(self, label):
        [key] = (key for key, data in self.keys.items() if f'"{label}:~'.encode() in data)
        return key

    def go_away(self, *methods, error=None):
        async def refuse(method, key):
            if method in methods:
                raise error or StoreUnavailableError("injected: away.")

        self.before = refuse

    def hold_once(self, held_method):
        """Gives the events "held" and "go on"."""
        held, go_on = asyncio.Event(), asyncio.Event()

        async def hold(method, key):
            if method == held_method:
                self.before = None
                held.set()
                await go_on.wait()

        self.before = hold
        return held, go_on


def using(blobs):
    return {"blobs": blobs, "blob_threshold": THRESHOLD}


def texts_in_database(url):
    columns = {"runs": "result", "inputs": "input", "journal": "entries", "mail": "body"}
    rows = [
        sql(url, f"SELECT {c} FROM outlast_{t}") for t, c in [*columns.items(), ("notes", "body")]
    ]
    return str(rows)


def make(label):
    return big(label)


def make_and_emit(label):
    current_step().emit(big("by-step"))
    return big(label)


def make_in_transaction(connection):
    return big("transaction")


def handler(text):
    current_step().emit(big("by-handler"))
    return text.replace("task", "reply")


@workflow
async def child(ctx, text):
    return text.replace("child-in", "child-out")


@workflow
async def everything(ctx, text):
    seen = [text, await ctx.step(make_and_emit, "step"), await ctx.transaction(make_in_transaction)]
    seen.append(await ctx.remote_step("handler", big("task")))
    seen.append(await ctx.child(child, big("child-in")))
    seen.append(await ctx.child(child, big("child-in-named"), id=f"{ctx.run_id}-named"))
    ctx.set_state("key", big("state"))
    ctx.emit(big("by-body"))
    await ctx.signal(ctx.run_id, "own", big("own-signal"))
    await ctx.publish("own", big("own-event"))
    seen += [await ctx.wait_for_signal(name) for name in ("first", "own", "go")]
    seen += [await ctx.wait_for_event(name) for name in ("own", "news")]
    return {
        "output": big("output"),
        "whole": [each == big(each.split(":")[0]) for each in seen],
    } | {"seen": [each.split(":")[0] for each in seen]}


SEEN = ["input", "step", "transaction", "reply", "child-out", "child-out-named", "first"]
SEEN += ["own-signal", "signal", "own-event", "event"]
OUTPUT = {"output": big("output"), "whole": [True] * len(SEEN), "seen": SEEN}
EMITTED = [big("by-step"), big("by-handler"), big("by-body")]


async def run_everything(t):
    t.transport.handle("handler", handler)
    await t.run(everything, big("input"), id="r", signals={"first": big("first")})
    await t.signal("r", "go", big("signal"))
    await t.publish("news", big("event"))
    return await t.finish("r")


async def test_every_kind_of_payload_is_kept_out_of_the_database_and_comes_back(url):
    blobs = WatchedBlobs()
    async with create_test_engine(everything, child, store=url, **using(blobs)) as t:
        assert (await run_everything(t)).output == OUTPUT

        assert "~" * 50 not in texts_in_database(url)
        others = ["task", "child-in", "child-in-named", "state", "output"]
        assert blobs.labels == sorted([*SEEN, *others, "by-step", "by-handler", "by-body"])
        info = await t.engine.get_run("r")
        assert (info.input, info.output) == (big("input"), OUTPUT)
        assert (await t.engine.wait_for_run("r")).output == OUTPUT
        assert await t.engine.get_state("r", "key") == big("state")
        assert [each async for each in t.engine.stream("r")] == EMITTED
        await assert_output(t.store, "r", OUTPUT, blobs=blobs)
        assert (await recorded_steps(t.store, "r", blobs=blobs))[0].output == big("step")
        with pytest.raises(InvalidOptionError, match="Give blobs="):
            await assert_output(t.store, "r", OUTPUT)
    assert "close" not in blobs.calls


async def test_a_history_has_its_payloads_in_it_and_replays_with_no_blob_store():
    async with create_test_engine(everything, child, **using(WatchedBlobs())) as t:
        await run_everything(t)
        text = (await capture_history(t.engine, "r")).to_json()
        await t.engine.start(
            "everything", big("later"), id="unread", delay=60, signals={"a": big("a")}
        )
        unread = (await t.engine.get_history("unread")).to_json()

    assert "$blob" not in text + unread
    assert all(big(label) in text for label in [*SEEN, "output"])
    assert big("a") in unread
    await assert_replayable(everything, parse_run_history(text))


@workflow
async def echo(ctx, value):
    return await ctx.step(lambda: value, name="echo")


@pytest.mark.parametrize(
    ("value", "is_blob"),
    [("a" * 998, False), ("a" * 999, True), ("é" * 499, False), ("é" * 500, True)],
    ids=["at", "above", "at-as-utf8", "above-as-utf8"],
)
async def test_the_threshold_counts_encoded_bytes(value, is_blob):
    async with create_test_engine(**using(blobs := WatchedBlobs())) as t:
        assert (await t.run(echo, value)).output == value
    assert len(blobs.keys) == is_blob


async def test_the_threshold_is_256_kib_unless_it_is_given():
    async with create_test_engine(blobs=(blobs := WatchedBlobs())) as t:
        await t.run(echo, "a" * (256 * 1024 - 2))
        assert not blobs.keys
        await t.run(echo, "a" * (256 * 1024 - 1))
        assert len(blobs.keys) == 1


@pytest.mark.parametrize(("of_client", "of_worker"), [(THRESHOLD, MIB), (MIB, THRESHOLD)])
async def test_a_client_and_a_worker_may_differ_in_their_thresholds(of_client, of_worker):
    blobs = WatchedBlobs()
    async with (
        create_test_engine(echo, blobs=blobs, blob_threshold=of_worker) as t,
        Engine(t.store, work=False, blobs=blobs, blob_threshold=of_client) as client,
    ):
        run = await client.start(echo, big("a"))
        await t.finish(run.id)
        assert await run.result() == big("a")
    assert blobs.labels == ["a"]


async def test_even_the_smallest_payloads_can_be_blobs():
    async with create_test_engine(everything, child, blobs=WatchedBlobs(), blob_threshold=1) as t:
        assert (await run_everything(t)).output == OUTPUT


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"blobs": "postgresql://u:secret@h/db"},
            "^blobs is a str. Give a store from outlast.blobs",
        ),
        ({"blob_threshold": 0}, "blob_threshold is 0"),
        ({"blob_threshold": 17 * MIB}, "from 1 to 16,777,216"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InvalidOptionError, match=message):
        Engine("memory://", **options)


@workflow
async def typed_echo(ctx, value: dict[str, str]) -> dict[str, str]:
    return await ctx.step(lambda: value, name="echo", returns=dict[str, str])


@pytest.mark.parametrize("flow", [echo, typed_echo])
async def test_a_value_that_looks_like_a_reference_stays_a_value(flow):
    async with create_test_engine(**using(blobs := WatchedBlobs())) as t:
        await t.run(echo, big("secret"))
        for key in (blobs.key_of("secret"), "unknown"):
            line = f',\t"value":{{"$blob":"{key}"}}}}'
            for value in ({"$blob": key}, {"$blob": key, "more": "x"}, {"line": line}):
                assert (await t.run(flow, value)).output == value


class Order(BaseModel):
    id: int
    scan: str


@workflow
async def matching(ctx, match):
    return (await ctx.wait_for_event("order", Order, match=match)).id


@pytest.mark.parametrize("is_kept", [False, True], ids=["awaited", "kept"])
async def test_a_large_event_is_matched_by_its_short_and_its_long_fields(is_kept):
    async def publish():
        for number, label in enumerate("abc"):
            await t.publish("order", Order(id=number, scan=big(label)))

    async with create_test_engine(**using(WatchedBlobs())) as t:
        if is_kept:
            await publish()
        await t.run(matching, {"id": 2}, id="short")
        await t.run(matching, {"scan": big("b")}, id="long")
        if not is_kept:
            await publish()
        assert [(await t.finish(each)).output for each in ("short", "long")] == [2, 1]


async def test_starting_again_with_the_same_large_input_is_the_same_run(url):
    blobs, given = WatchedBlobs(), {"a": big("a"), "b": 1}
    async with create_test_engine(store=url, **using(blobs)) as t:
        await t.run(echo, given, id="r")
        assert (await t.run(echo, given, id="r")).output == given
        assert blobs.calls.count("write") == 1
        assert (await t.run(echo, {"b": 1, "a": big("a")}, id="r")).output == given
        with pytest.raises(RunConflictError, match="another input"):
            await t.run(echo, {"a": big("other"), "b": 1}, id="r")
        async with Engine(t.store, work=False) as client_without_blobs:
            await client_without_blobs.start(echo, given, id="r")

        await t.tick("1m")
        assert blobs.labels == ["a"]


@workflow
async def naming_twice(ctx):
    return [await ctx.child(echo, big("in"), id="named") == big("in") for _ in range(2)]


async def test_a_child_with_the_same_id_and_the_same_large_input_is_the_same_child():
    async with create_test_engine(**using(WatchedBlobs())) as t:
        assert (await t.run(naming_twice)).output == [True, True]


async def test_listings_and_statuses_read_no_blob():
    async with create_test_engine(**using(blobs := WatchedBlobs())) as t:
        await t.run(echo, big("a"), id="r")
        run = await t.engine.start(echo, big("a"), id="r")
        blobs.calls.clear()

        assert [each.id for each in await t.engine.list_runs()] == ["r"]
        assert await run.status() == "completed"
        info = await t.engine.get_run("r", read_blobs=False)
        assert blobs.calls == []
        with pytest.raises(SerializationError, match="is in the blob store, and was not read"):
            _ = info.output


@workflow
async def small_task(ctx):
    return await ctx.remote_step("handler", 2)


@workflow
async def small_talk(ctx):
    ctx.set_state("key", await ctx.child(doubling, 1))
    await ctx.publish("news", 2)
    ctx.emit(await ctx.wait_for_event("news"))
    return await ctx.wait_for_signal("go")


async def test_small_payloads_cost_no_statement_and_no_call(tmp_path, monkeypatch):
    statements, connect = [], sqlite3.connect

    def traced(*args, **options):
        db = connect(*args, **options)
        db.set_trace_callback(statements.append)
        return db

    def on_the_loop(now):  # so that the batches are the same each time
        store = SqliteStore(tmp_path / f"{len(statements)}.db", clock=now)
        store.blocking = False
        # Its hints come from a thread, at any moment, and each one sets off a poll.
        store.watch = lambda _sender, _on_change: lambda: None
        return store

    async def cost(**options):
        async with create_test_engine(store=on_the_loop, **options) as t:
            await t.settle()
            statements.clear()
            assert (await t.run(small_talk, signals={"go": 3})).output == 3
            of_the_run = [each for each in statements if not each.lstrip().startswith("PRAGMA")]
            t.transport.handle("handler", str)
            assert (await t.run(small_task)).output == "2"
            assert not [each for each in statements if "'blobs'" in each]
            return len(of_the_run)

    monkeypatch.setattr(sqlite3, "connect", traced)
    assert await cost(**using(blobs := WatchedBlobs())) == await cost() > 0
    assert blobs.calls == []


# Limits


def huge(size_mib):
    return "x" * (size_mib * MIB)


@workflow
async def too_large(ctx):
    refusals = []
    try:
        await ctx.step(huge, 17)
    except SerializationError as error:
        refusals.append(str(error))
    try:
        ctx.set_state("key", huge(17))
    except SerializationError as error:
        refusals.append(str(error))
    return await ctx.step(list, refusals)


async def test_past_16_mib_a_payload_is_refused_with_the_name_of_the_option():
    async with create_test_engine(listening) as t:
        refusals = (await t.run(too_large, id="r")).output
        for send in (
            t.run(echo, huge(17)),
            t.signal("r", "go", huge(17)),
            t.publish("e", huge(17)),
        ):
            with pytest.raises(SerializationError) as refused:
                await send
            refusals.append(str(refused.value))
        history = await capture_history(t.engine, "r")

    assert len(refusals) == 5
    assert all("16 MiB" in each and "256 MiB: Engine(blobs=...)" in each for each in refusals)
    await assert_replayable(too_large, history)


@workflow
async def enlarging(ctx, text):
    ctx.set_state("key", await ctx.step(huge, 17))
    await ctx.sleep("1h")
    return len(text)


async def test_with_a_blob_store_a_caller_a_step_and_a_body_may_each_pass_16_mib():
    async with create_test_engine(blobs=MemoryBlobStore(), check_replay=False) as t:
        await t.run(enlarging, huge(17), id="r")
        assert (await t.finish("r")).output == 17 * MIB  # by a replay


async def test_a_blob_store_changes_nothing_about_a_huge_exception():
    @workflow
    async def raising(ctx):
        raise ValueError([huge(1)] * 17)

    async with create_test_engine(blobs=MemoryBlobStore()) as t:
        failed = await t.run(raising, id="r")
        timeline = (await t.engine.get_history("r")).timeline()
    assert failed.error.message == "<the message is too large to show>"
    assert "blob store" not in str(timeline)


def test_a_refusal_that_no_engine_makes_does_not_advise_a_blob_store():
    with pytest.raises(SerializationError, match="more than 16 MiB") as refused:
        UNTYPED.encode([huge(1)] * 17, "The result of a resumable step")
    assert "blob" not in str(refused.value)


async def test_with_a_blob_store_the_limit_is_256_mib():
    async with create_test_engine(blobs=(blobs := WatchedBlobs())) as t:
        with pytest.raises(SerializationError, match="more than 256 MiB") as refused:
            await t.run(echo, [huge(1)] * 257)
    assert "blobs=" not in str(refused.value)
    assert blobs.calls == []


async def test_a_start_in_the_callers_transaction_keeps_its_input_in_the_database(path):
    async with Engine(path, workflows=[echo], **using(blobs := WatchedBlobs())) as engine:
        with contextlib.closing(sqlite3.connect(path)) as db:
            with pytest.raises(SerializationError, match=r"connection=.*16 MiB"):
                await engine.start(echo, huge(17), connection=db)
            with db:
                db.execute("BEGIN IMMEDIATE")
                run = await engine.start(echo, big("a"), connection=db)
                assert blobs.calls == []
        assert await run.result() == big("a")


def test_a_sync_engine_uses_blobs_too(path):
    with SyncEngine(path, workflows=[echo], **using(blobs := WatchedBlobs())) as engine:
        assert engine.run(echo, big("a"), id="r") == big("a")
        assert engine.get_run("r").input == big("a")
        with contextlib.closing(sqlite3.connect(path)) as db, db:
            db.execute("BEGIN IMMEDIATE")
            assert engine.start(echo, big("a"), id="r", connection=db).id == "r"
    assert blobs.labels == ["a"]
    assert "~" * 50 not in texts_in_database(path)
