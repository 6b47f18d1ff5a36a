"""A blob stays for as long as anything needs it, and no longer."""

import asyncio

import pytest

from outlast import Engine, StoreError, workflow
from outlast.stores import copy_store, holds
from outlast.testing import MutableClock, create_test_engine
from tests.engine.test_blobs import (
    OUTPUT,
    SEEN,
    WatchedBlobs,
    big,
    child,
    echo,
    everything,
    make,
    run_everything,
    using,
)
from tests.support.engines import listening, sql
from tests.support.waiting import until


@pytest.fixture
def blobs():
    return WatchedBlobs()


def evicting(blobs, *workflows, retention="1 day", **options):
    return create_test_engine(*workflows, retention=retention, **using(blobs), **options)


def records(t):
    return t.store.read_notes("default", "blobs", "", "~", 100)


async def run_ids(t):
    return sorted(run.id for run in await t.engine.list_runs())


async def test_retention_archives_every_kind_of_payload_and_then_deletes_it(blobs, url):
    archive = {}

    def on_evict(history):
        archive[history.run_id] = history.to_json()

    async with evicting(blobs, everything, child, store=url, on_evict=on_evict) as t:
        assert (await run_everything(t)).output == OUTPUT
        await t.tick("1 day")

        assert (await run_ids(t), blobs.labels, records(t)) == ([], [], [])
    assert all(big(label) in archive["r"] for label in [*SEEN, "output"])


async def test_a_run_whose_blob_is_missing_is_not_archived_without_it(blobs, caplog):
    archive = []
    async with evicting(blobs, on_evict=archive.append) as t:
        await t.run(echo, big("a"), id="r")
        await blobs.delete(blobs.key_of("a"))
        await t.tick("1 day")
        assert (await run_ids(t), archive) == (["r"], [])
    assert "missing from the blob store" in caplog.text


@workflow
async def two_steps(ctx, text):
    first = await ctx.step(make, "first")
    await ctx.wait_for_signal("go")
    await ctx.step(make, f"second-{ctx.run_id}")
    await ctx.wait_for_signal("end")
    return [text, first] == [big("input"), big("first")]


async def test_a_fork_keeps_the_blobs_that_it_needs_when_its_source_goes(blobs):
    async with evicting(blobs) as t:
        await t.run(two_steps, big("input"), id="a", signals={"go": big("go")})
        await t.fork("a", from_step=3, new_id="b")
        await t.signal("a", "end")
        await t.tick("1 day")

        assert await run_ids(t) == ["b"]
        assert blobs.labels == ["first", "go", "input", "second-b"]
        assert (await t.signal("b", "end")).output is True
        await t.tick("1 day")
        assert (blobs.labels, records(t)) == ([], [])


async def test_a_fork_whose_source_goes_while_it_is_made_is_refused(blobs, monkeypatch):
    async with evicting(blobs) as t:
        await t.run(echo, big("input"), id="a")
        loaded = t.store.load("default", "a")
        await t.tick("1 day")
        monkeypatch.setattr(t.store, "load", lambda *_: loaded)  # as a paused client has it

        with pytest.raises(StoreError, match="has been deleted with the last run that had it"):
            await t.fork("a", from_step=1)
        assert await run_ids(t) == []


async def test_a_retry_keeps_the_blobs_of_the_generation_that_it_ends(blobs):
    labels = iter(["undone", "again"])

    @workflow
    async def flaky(ctx):
        made = await ctx.step(lambda: big(next(labels)), name="make", undo=len)
        if made == big("undone"):
            raise ValueError("not yet")

    async with evicting(blobs) as t:
        await t.run(flaky, id="r")
        assert (await t.retry("r")).status == "completed"
        await t.tick("1h")

        assert (await t.engine.get_history("r", generation=1)).steps()[0].output == big("undone")
        await t.tick("1 day")
        assert (blobs.labels, records(t)) == ([], [])


@workflow
async def endless(ctx, text):
    label = text.split(":")[0]
    await ctx.step(make, f"step-{label}")
    heard = await ctx.wait_for_signal("go")
    await ctx.continue_as_new(heard.replace("go", "input"))


async def test_continuing_as_new_keeps_what_it_carries_and_lets_go_of_the_rest(blobs):
    async with evicting(blobs) as t:
        await t.run(endless, big("input0"), id="r", signals={"unread": big("carried")})
        for number in (1, 2, 3):
            await t.signal("r", "go", big(f"go{number}"))
            await t.tick("2m")

        assert blobs.labels == ["carried", "input0", "input3", "step-input3"]
        assert (await t.engine.get_run("r")).generation == 4


async def test_a_new_generation_keeps_mail_that_is_still_unread(blobs):
    async with evicting(blobs) as t:
        await t.run(listening, id="r")
        blobs.go_away("read", error=PermissionError())
        await t.signal("r", "go", big("unread"))
        await t.retry("r")
        await t.tick("2m")

        blobs.before = None
        assert (await t.retry("r")).output == big("unread")


@workflow
async def patient_parent(ctx):
    result = await ctx.child(child, big("child-in"), id="child")
    await ctx.wait_for_signal("go")
    return result == big("child-out")


async def test_a_parent_keeps_the_result_of_a_child_that_is_gone(blobs):
    async with evicting(blobs) as t:
        await t.run(patient_parent, id="parent")
        await t.tick("1 day")

        assert (await run_ids(t), blobs.labels) == (["parent"], ["child-out"])
        assert (await t.signal("parent", "go")).output is True


@workflow
async def subscriber(ctx):
    news = await ctx.wait_for_event("news")
    await ctx.wait_for_signal("go")
    return news == big("news")


@workflow(on="news")
async def triggered(ctx, news):
    return news == big("news")


@pytest.mark.parametrize("triggers", [[], [triggered]], ids=["waits", "waits-and-trigger"])
async def test_the_takers_of_an_event_share_its_blob_until_the_last_is_gone(blobs, triggers):
    async with evicting(blobs, *triggers) as t:
        for run_id in "ab":
            await t.run(subscriber, id=run_id)
        await t.publish("news", big("news"))
        for each in await t.engine.list_runs(workflow="triggered"):
            assert (await t.finish(each.id)).output is True

        for run_id in "ab":
            assert blobs.labels == ["news"]
            assert (await t.signal(run_id, "go")).output is True
            await t.tick("1 day")
        assert (blobs.labels, records(t), blobs.calls.count("write")) == ([], [], 1)


async def test_an_event_with_no_taker_keeps_its_blob_until_it_is_taken_or_expires(blobs):
    async with evicting(blobs) as t:
        await t.publish("news", big("news"))
        await t.publish("unwanted", big("unwanted"))
        await t.tick("23h")
        await t.run(subscriber, id="r")
        await t.tick("2h")

        assert blobs.labels == ["news"]
        assert (await t.signal("r", "go")).output is True
        await t.tick("1 day")
        assert (blobs.labels, records(t)) == ([], [])


async def test_an_event_whose_taker_never_reads_it_lets_go_when_it_expires(blobs):
    clock = MutableClock()
    async with evicting(blobs, clock=clock) as t:
        await t.run(subscriber, id="r")
        await t.engine.drain()
        await t.engine.publish("news", big("news"))
        await t.engine.cancel("r", force=True)
        async with evicting(blobs, clock=clock, store=t.store) as later:
            await later.tick("25h")
        assert (blobs.labels, records(t)) == ([], [])


@workflow
async def reporting(ctx):
    while True:
        ctx.set_state("report", await ctx.step(str.upper, await ctx.wait_for_signal("go")) * 300)


async def test_state_that_is_replaced_lets_go_of_its_blob_a_minute_later(blobs):
    async with evicting(blobs) as t:
        await t.run(reporting, id="r")
        for text in ("old:~", "new:~"):
            await t.signal("r", "go", text)
        await t.tick("45s")
        assert blobs.labels == ["NEW", "OLD"]
        await t.tick("45s")
        assert blobs.labels == ["NEW"]

        await t.signal("r", "go", "")
        await t.tick("2m")
        assert blobs.labels == []


@workflow
async def asking(ctx):
    await ctx.remote_step("len", big("task"))
    await ctx.wait_for_signal("go")


async def test_a_remote_task_lets_go_of_its_input_once_it_is_answered(blobs):
    async with evicting(blobs) as t:
        await t.run(asking)
        await t.tick("2h")
        assert blobs.labels == ["task"]
        t.transport.handle("len", len)
        await t.tick("2m")
        assert blobs.labels == []


async def test_a_payload_that_is_refused_or_repeated_leaves_nothing_behind(blobs):
    async with evicting(blobs) as t:
        await t.run(listening, id="r")
        await t.signal("r", "other", big("first"), id="s")
        await t.signal("r", "other", big("repeat"), id="s")
        with pytest.raises(LookupError):
            await t.signal("unknown", "go", big("astray"))
        await t.tick("1m")
        assert blobs.labels == ["first"]


async def test_a_deletion_that_fails_is_tried_again_and_holds_up_no_other(blobs):
    async def refuse_one(method, key):
        if key == stubborn:
            raise OSError("injected")

    async with evicting(blobs) as t:
        await asyncio.gather(*(t.engine.run(echo, big(f"n{number}")) for number in range(20)))
        stubborn, blobs.before = min(blobs.keys), refuse_one
        await t.tick("1 day")
        assert list(blobs.keys) == [stubborn]

        blobs.before = None
        await t.tick("6m")
        assert (blobs.labels, records(t)) == ([], [])


async def test_a_worker_without_blobs_evicts_and_one_with_them_sweeps(blobs):
    async with create_test_engine(**using(blobs)) as t:
        await t.run(echo, big("a"))
        async with create_test_engine(clock=t.clock, store=t.store, retention="1 day") as other:
            await other.tick("1 day")
        assert (await run_ids(t), blobs.labels) == ([], ["a"])
        await t.settle()
        assert blobs.labels == []


async def test_a_worker_with_only_runs_sweeps_nothing(blobs):
    async with create_test_engine(**using(blobs)) as t:
        with pytest.raises(LookupError):
            await t.signal("unknown", "go", big("astray"))
        await until(lambda: t.store.read_notes("default", "blobs", *holds.due_by(t.clock.now()), 1))
        async with Engine(t.store, workflows=[echo], only_runs=["r"], **using(blobs)) as engine:
            await engine.run(echo, 1, id="r")
        assert blobs.labels == ["astray"]
        async with Engine(t.store, **using(blobs)):
            await until(lambda: not blobs.labels)


async def test_a_copy_of_the_database_knows_who_holds_each_blob(blobs, url, tmp_path):
    source, clock = tmp_path / "source.db", MutableClock()
    async with evicting(blobs, store=source, clock=clock) as t:
        await t.run(two_steps, big("input"), id="a", signals={"go": None})
        await t.fork("a", from_step=3, new_id="b")
    copy_store(source, url)

    async with evicting(blobs, two_steps, store=url, clock=clock) as t:
        for run_id in "ab":
            assert (await t.signal(run_id, "end")).output is True
            await t.tick("1 day")
    assert (blobs.labels, sql(url, "SELECT key FROM outlast_notes WHERE topic = 'blobs'")) == (
        [],
        [],
    )


async def test_namespaces_that_share_a_blob_store_do_not_share_blobs(blobs):
    async with (
        evicting(blobs) as t,
        Engine(t.store, namespace="other", workflows=[echo], **using(blobs)) as other,
    ):
        await other.run(echo, big("a"), id="r")
        await t.run(echo, big("a"))
        await t.tick("1 day")
        assert (await other.get_run("r")).output == big("a")
