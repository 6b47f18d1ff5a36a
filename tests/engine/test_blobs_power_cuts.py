"""After a power cut, each blob that the database names is there, and no other stays for good."""

import time

from outlast import Engine, workflow
from outlast.blobs import FileBlobStore
from outlast.testing import MutableClock, create_test_engine, cut_power_everywhere
from tests.engine.test_blobs import big, make, using
from tests.engine.test_power_cuts import migrate
from tests.support.soak import SOAK
from tests.testing.power.tools import scratch_in_memory

HOUR = 3600


@workflow
async def scanning(ctx, text):
    return text == big("input") and await ctx.step(make, "step") == big("step")


def blobs_in(directory):
    return using(FileBlobStore(directory / "blobs"))


def evicting_in(directory, *, hours_later):
    return create_test_engine(
        scanning,
        store=directory / "runs.db",
        clock=MutableClock(time.time() + hours_later * HOUR),
        retention="1 day",
        check_replay=False,
        **blobs_in(directory),
    )


async def workload(directory, ack):
    async with Engine(directory / "runs.db", workflows=[scanning], **blobs_in(directory)) as engine:
        run = await engine.start(scanning, big("input"), id="r")
        ack("started")
        await run.result()
    ack("evicting")
    async with evicting_in(directory, hours_later=25) as t:
        await t.settle()
    assert not list(directory.glob("blobs/[!.]*"))


async def check(directory, acked):
    # A cut may take the dead worker's lock file, and then only its lease tells.
    async with evicting_in(directory, hours_later=0.5) as t:
        if await t.engine.list_runs():
            assert (await t.finish("r")).output is True
            await t.engine.get_history("r")  # which reads each of its blobs
        else:
            assert acked != ["started"]
        await t.tick("2 days")
    assert [path.name for path in directory.rglob("blobs/**/*") if path.is_file()] in (
        [],
        ["format-1"],
    )


def test_large_payloads_survive_and_none_is_left_behind(monkeypatch):
    with scratch_in_memory(monkeypatch):
        report = cut_power_everywhere(workload, check, setup=migrate, states_per_point=4 * SOAK)
    assert report.acked == ("started", "evicting")
