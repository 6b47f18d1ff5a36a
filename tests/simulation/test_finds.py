"""The bugs that generated histories have found in the engine."""

import asyncio

import pytest

from outlast import Engine, Limit, current_step, workflow
from outlast.testing import simulate

ONE_AT_A_TIME = {"one": Limit(concurrency=1)}


@workflow
async def impatient(ctx):
    timer = asyncio.create_task(asyncio.sleep(0.1))
    note = await ctx.wait_for_signal("note", str)
    await timer
    return note


def test_a_due_timer_does_not_spin_while_an_earlier_letter_is_fetched():
    async def scenario(t):
        await t.run(impatient, id="r")
        await t.signal("r", "note", "a long note")
        assert (await t.finish("r")).output == "a long note"

    slow_blobs = " ".join(f"blob/call.{n}=slow:500ms" for n in range(1, 9))
    report = simulate(scenario, impatient, faults=slow_blobs, blob_threshold=5, patience=5)

    assert report.faults["slow"] > 0


async def weigh():
    await asyncio.sleep(0.01)


@workflow
async def labelled(ctx):
    label, _ = await asyncio.gather(ctx.remote_step("label", "parcel"), ctx.step(weigh))
    return label


def test_a_drain_that_cuts_off_the_offer_of_a_remote_step_does_not_delay_it():
    async def scenario(t):
        t.transport.handle("label", str.upper)
        began_at = t.clock.now()
        assert await t.engine.run(labelled) == "PARCEL"
        assert t.clock.now() - began_at < 10

    refused_offers = " ".join(f"before-commit/other.{n}=fail" for n in range(1, 4))
    faults = f"{refused_offers} after-step/1.1=drain:5ms"
    report = simulate(scenario, labelled, workers=1, faults=faults)

    assert set(report.faults) == {"drain", "fail"}


async def toil():
    await asyncio.sleep(2)


@workflow(concurrency=1)
async def alone(ctx):
    for _ in range(3):
        await ctx.step(toil)


def test_a_worker_whose_lease_lapsed_keeps_its_places_for_as_long_as_it_keeps_its_runs():
    async def scenario(t):
        await t.engine.start(alone, id="first")
        await asyncio.sleep(0.5)
        assert (await t.run(alone, id="second")).status == "completed"

    nobody_reaps = " ".join(f"before-commit/poll.{n}=fail" for n in range(1, 15))
    faults = f"before-step/1.1=pause:4500ms {nobody_reaps}"

    assert simulate(scenario, alone, workers=2, faults=faults).faults["pause"] == 1


keys = []


def reserve():
    keys.append(current_step().idempotency_key)


def release(_):
    pass


def refuse():
    raise ValueError("not today")


@workflow
async def saga(ctx):
    ctx.set_state("stage", "reserving")
    await ctx.sleep(0)
    await ctx.step(reserve, undo=release)
    await ctx.step(refuse)


@pytest.mark.parametrize("verb", ["retry", "fork"])
async def test_a_generation_that_no_worker_took_up_hands_its_new_keys_on(verb, tmp_path):
    keys.clear()
    async with Engine(tmp_path / "runs.db", workflows=[saga]) as engine:
        await engine.wait_for_run((await engine.start(saga, id="r")).id)
    async with Engine(tmp_path / "runs.db", work=False) as client:
        run = await (
            client.retry("r") if verb == "retry" else client.fork("r", from_step="reserve")
        )
        await client.cancel(run.id, force=True)
        await client.retry(run.id)

    async with Engine(tmp_path / "runs.db", workflows=[saga]) as engine:
        await engine.wait_for_run(run.id)
        assert await engine.get_state(run.id, "stage") == "reserving"

    assert len(keys) == len(set(keys)) == 2


@workflow
async def crowded(ctx):
    await ctx.step(toil, limit="one")


@pytest.mark.parametrize("pause_ms", [4_500, 6_500])
def test_a_worker_that_has_lost_a_run_neither_takes_nor_strikes_its_ticket(pause_ms):
    async def scenario(t):
        runs = await asyncio.gather(*(t.engine.start(crowded) for _ in range(4)))
        for run in runs:
            await run.result(timeout=30)

    faults = f"after-commit/1.2=pause:{pause_ms}ms"
    report = simulate(scenario, crowded, faults=faults, limits=ONE_AT_A_TIME)

    assert report.faults == {"pause": 1}


def test_a_waiter_is_woken_in_the_commit_that_sets_its_place_aside():
    async def scenario(t):
        runs = [await t.engine.start(crowded) for _ in range(2)]
        for run in runs:
            await run.result(timeout=10)  # an offer that nobody is told of lapses only later

    # The release lands, and its decision is lost.
    faults = "after-commit/1.3=unknown"
    report = simulate(scenario, crowded, workers=1, faults=faults, limits=ONE_AT_A_TIME)

    assert report.faults == {"unknown": 1}


@workflow(concurrency=1)
async def regretted(ctx):
    await ctx.step(weigh, undo=release)


def test_a_step_that_is_cancelled_just_as_it_gets_its_place_begins_once():
    async def scenario(t):
        await t.engine.start(regretted, id="r")
        await asyncio.sleep(0.2)
        assert (await t.cancel("r")).status == "cancelled"

    # The crash leaves it in doubt, so that the cancel too wants it run.
    faults = "after-step/1.1=crash before-commit/other.4=slow:500ms"

    assert simulate(scenario, regretted, workers=1, faults=faults).faults == {"crash": 1, "slow": 1}


@workflow
async def crowded_for_long(ctx):
    await ctx.step(asyncio.sleep, 4, limit="one")


def test_a_worker_that_has_come_back_keeps_its_place_from_one_that_saw_it_gone():
    async def scenario(t):
        runs = [await t.engine.start(crowded_for_long) for _ in range(2)]
        for run in runs:
            await run.result(timeout=60)

    # The other stalls between seeing it gone and freeing its places.
    faults = "before-step/1.1=cut:6000ms before-commit/other.5=pause:4000ms"
    report = simulate(scenario, crowded_for_long, workers=2, faults=faults, limits=ONE_AT_A_TIME)

    assert report.faults == {"cut": 1, "pause": 1}
