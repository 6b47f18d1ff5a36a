"""The workflows of `generated`, under a run timeout that must strike, and not before its time.

A run is kept from ending: by mail that is held back, so that the timeout finds it in the middle of
its tree, or else by a last wait. It must fail with everything undone, and complete on a retry.
"""

import asyncio
import random

from outlast import workflow
from tests.simulation import generated
from tests.simulation.generated import world

LONGEST_LAP_DAYS = 9  # of sleeps
TIMEOUT_DAYS = 2 * LONGEST_LAP_DAYS + 2


async def run_laps_and_wait(ctx, job):
    done = await generated.run_laps(ctx, job)
    await ctx.wait_for_signal("released")
    return done


TIMED = [
    workflow(name=name, timeout=f"{TIMEOUT_DAYS} days", **options)(run_laps_and_wait)
    for name, options in [
        ("timed", {}),
        ("timed and capped", {"concurrency": 1}),
        ("timed and exclusive", {"singleton": lambda job: "one"}),
    ]
]
WORKFLOWS = (*generated.WORKFLOWS, *TIMED)


async def scenario(t):
    world.__init__()
    world.is_broken = False
    laps = generated.Author().laps("r")
    leaves = list(generated.leaves_of(laps))
    generated.prepare_for(t, leaves)

    await t.engine.start(random.choice(TIMED), {"laps": laps, "done": []}, id="r")
    for _ in range(random.choice((1, 1, 2))):
        if random.random() < 0.7:
            await asyncio.sleep(random.choice((0, 0.02, 1.5)))
            await generated.send_mail(t, "r", laps)
        await check_that_it_times_out(t)
        generated.check_that_all_was_undone("r", laps)
        await t.engine.retry("r")

    await generated.send_mail(t, "r", laps)
    await t.engine.signal("r", "released")
    result = await t.finish("r", max_timers=100)
    assert result.output == [path for _, path, is_sure in leaves if is_sure], result
    await generated.check_effects(t, leaves, was_retried=True)
    await generated.check_that_results_stood(t)


async def check_that_it_times_out(t):
    """The time counts from the start or the retry, and anew from a second lap."""
    await t.tick(f"{TIMEOUT_DAYS - 1} days", stepwise=True)
    run = await t.engine.get_run("r")
    assert not run.status.terminal, f"it ended before its timeout: {run.error}"
    await t.tick(f"{LONGEST_LAP_DAYS + 2} days", stepwise=True)
    run = await t.engine.get_run("r")
    assert run.error, f"it is {run.status} past its timeout"
    assert run.error.type == "RunTimeoutError", run.error
