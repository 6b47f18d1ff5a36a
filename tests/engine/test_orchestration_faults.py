"""Children, undo, cancel, routes, retry and fork, with a fault at each commit in turn."""

from collections import Counter
from functools import partial

import pytest

from outlast import Engine, FailedRun, Limit, current_step, workflow
from outlast.stores.contract import Restart, Start
from tests.support.engines import DAY, doubling, reaches
from tests.support.every_commit import Hurried, fail_each_commit
from tests.support.faulty_store import UNKNOWN_OUTCOMES
from tests.support.shop import Shop, statuses
from tests.support.waiting import until


class World:
    """It does each effect once for each key, as a careful server would."""

    def __init__(self):
        self.reset()

        async def do(what: str) -> str:
            key = current_step().idempotency_key
            self.tries[key] += 1
            if what.endswith("!") and self.broken:
                raise ValueError(what)
            assert self.effects.setdefault(key, what) == what
            return what

        async def undo(what: str) -> None:
            await do(f"un-{what}")

        @workflow
        async def parcel(ctx, name: str) -> str:
            await ctx.step(do, "pack", undo=undo)
            return await (ctx.wait_for_signal("go") if name == "waits" else ctx.step(do, name))

        @workflow
        async def order(ctx, names: list[str]) -> list[str]:
            await ctx.step(do, "charge", undo=undo)
            first = await ctx.child(parcel, "first", id="first")
            return [first, *await ctx.all(parcel, names)]

        @workflow
        async def apology(ctx, failed: FailedRun[None]) -> str:
            return await ctx.step(do, f"sorry for {failed.error.type}")

        @workflow(on_error={ValueError: apology})
        async def routed(ctx) -> str:
            await ctx.step(do, "charge", undo=undo)
            return await ctx.step(do, "ship!")

        self.workflows = [parcel, order, routed]
        self.parcel = parcel

    def reset(self):
        self.effects, self.tries, self.broken, self._taken = {}, Counter(), True, 0

    def take_effects(self):
        effects = list(self.effects.values())[self._taken :]
        self._taken = len(self.effects)
        return " ".join(effects)


async def retrying_and_forking(client, world):
    await client.start("order", ["last!"], id="r")
    await reaches(client, "r", "failed")
    assert world.take_effects() == "charge pack first pack un-pack un-charge"
    world.broken = False
    await client.retry("r")
    assert (await reaches(client, "r", "completed")).output == ["first", "last!"]
    assert world.take_effects() == "charge pack last!"
    await client.fork("r", from_step=3, new_id="f")
    assert (await reaches(client, "f", "completed")).output == ["first", "last!"]
    assert world.take_effects() == "pack last!"
    assert await statuses(client, world.parcel) == ["completed"] * 3


async def cancelling(client, world):
    await client.start("order", ["waits", "waits"], id="r")
    await until(lambda: len(world.effects) == 5)
    await client.cancel("r")
    await reaches(client, "r", "cancelled")
    assert world.take_effects() == "charge pack first pack pack un-pack un-pack un-charge"
    assert await statuses(client, world.parcel) == ["completed", "cancelled", "cancelled"]


async def taking_a_route(client, world):
    await client.start("routed", id="r")
    assert (await reaches(client, "r", "completed")).output == "sorry for ValueError"
    assert world.take_effects() == "charge un-charge sorry for ValueError"


async def sweep(at_every_commit, story):
    world = World()

    async def scenario(client):
        world.reset()
        await story(client, world)
        # Only the steps that are in flight at a crash run again.
        assert world.tries.total() - len(world.tries) <= 2

    assert await at_every_commit(scenario, *world.workflows) >= 5


@pytest.mark.parametrize("story", [cancelling, taking_a_route])
async def test_a_fault_at_any_commit_changes_no_effect(at_every_commit, story):
    await sweep(at_every_commit, story)


@pytest.mark.parametrize("fault", ["landed", "worker dies"])
async def test_a_fault_at_any_commit_of_a_repair_changes_no_effect(fault):
    await sweep(partial(fail_each_commit, "memory://", fault), retrying_and_forking)


@pytest.mark.parametrize("story", [cancelling, taking_a_route, retrying_and_forking])
async def test_a_crash_between_any_effect_and_its_record_changes_no_effect(story):
    await sweep(partial(fail_each_commit, "memory://", "worker dies first"), story)


def holds(kind):
    return lambda batch: any(isinstance(write, kind) for write in batch.writes)


@pytest.mark.parametrize("fault", UNKNOWN_OUTCOMES)
async def test_a_retry_and_a_fork_count_once_after_a_commit_with_an_unknown_outcome(store, fault):
    async with Engine(store, workflows=[doubling], _runtime=Hurried()) as engine:
        await engine.run(doubling, 1, id="done")
        await (await engine.start(doubling, 2, id="stopped", delay="1h")).cancel()
        store.fail_once(fault, holds(Restart))
        assert await (await engine.retry("stopped")).result() == 4
        store.fail_once(fault, holds(Start))
        assert await (await engine.fork("done", from_step=1)).result() == 2
        assert [run.generation for run in await engine.list_runs()] == [1, 2, 1]
    assert store.faults == [fault, fault]


@pytest.mark.parametrize("attempt", [1, 2])
async def test_a_step_that_was_cut_off_runs_again_so_that_a_cancel_can_undo_it(
    timed_store, attempt
):
    shop = Shop()

    async def charge():
        if current_step().attempt < attempt:
            raise ConnectionError
        return await shop.charge()

    @workflow
    async def order(ctx):
        await ctx.step(charge, attempts=2, backoff=0, undo=shop.refund)

    shop.held.add("charge")
    async with Engine(timed_store, workflows=[order], drain_timeout=0) as engine:
        await engine.start(order, id="r")
        await shop.begins("charge")
    shop.held.clear()
    async with Engine(timed_store, work=False) as client:
        await client.cancel("r")
    async with Engine(timed_store, workflows=[order]) as engine:
        await reaches(engine, "r", "cancelled")
    assert (shop.take_log(), len(set(shop.keys["charge"]))) == ("charge charge refund", 1)


@pytest.mark.parametrize("cut_off", [True, False])
async def test_a_step_that_waits_for_a_limit_runs_for_a_cancel_only_if_it_was_cut_off(
    timed_store, clock, cut_off
):
    shop = Shop()

    @workflow
    async def order(ctx):
        await ctx.step(shop.charge, limit="bank", undo=shop.refund)

    def worker():
        limits = {"bank": Limit(rate="1/h")}
        return Engine(
            timed_store, workflows=[order], limits=limits, drain_timeout=0, lease="1 week"
        )

    shop.held.add("charge")
    async with worker() as engine:
        await engine.start(order, id="r" if cut_off else "another")
        await shop.begins("charge")
        if not cut_off:
            await engine.cancel("another", force=True)
    shop.held.clear()
    async with worker() as engine:
        await engine.start(order, id="r")
        await reaches(engine, "r", "suspended")
    shop.take_log()
    async with worker() as engine:
        await engine.cancel("r")
        while (await engine.wait_for_run("r", terminal=False)).status != "cancelled":
            clock.now += DAY / 24
            await engine.resume_due_timers()
    assert shop.take_log() == ("charge refund" if cut_off else "")
