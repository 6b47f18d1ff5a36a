"""A store that fails: nothing acknowledged is lost, and no finished step runs again."""

import asyncio
import contextlib
import random
from collections import Counter

import pytest

from outlast import (
    CommitUnknownError,
    Engine,
    RunBlockedError,
    StoreError,
    StoreFullError,
    current_step,
    workflow,
)
from outlast.stores.contract import Advance, Send, Start
from tests.support.engines import DAY, doubling, listening, on_postgres, reaches, sql, steps_of
from tests.support.every_commit import Hurried
from tests.support.faulty_store import (
    FAULTS,
    UNKNOWN_OUTCOMES,
    FaultyStore,
    advances_in,
    holds_a_result,
    pages_in,
)
from tests.support.soak import seeds
from tests.support.waiting import until


def holds(kind):
    return lambda batch: any(isinstance(write, kind) for write in batch.writes)


def puts_a_run_away(batch):
    return any(write.release for write in advances_in(batch))


def counted_chain(calls):
    async def work(number):
        calls.append(number)
        return number

    @workflow
    async def chain(ctx):
        return [await ctx.step(work, number) for number in (1, 2, 3)]

    return chain


@pytest.mark.parametrize("fault", ["unavailable", "full", *UNKNOWN_OUTCOMES])
@pytest.mark.parametrize("entry", ['"started"', '"value":2', '"end"'])
async def test_a_run_outlives_a_fault_at_any_of_its_commits(store, fault, entry):
    calls = []
    chain = counted_chain(calls)
    store.choose = lambda batch: fault if entry in pages_in(batch) and not store.faults else None
    async with Engine(store, workflows=[chain]) as engine:
        run = await engine.start(chain)
        assert (await reaches(engine, run.id, "completed")).output == [1, 2, 3]
    assert (store.faults, calls) == ([fault], [1, 2, 3])


@pytest.mark.parametrize("fault", ["unavailable", *UNKNOWN_OUTCOMES])
async def test_a_start_and_a_signal_count_once_after_a_fault(store, fault):
    async with Engine(store, work=False) as client:
        store.fail_once(fault, holds(Start))
        run = await client.start(listening)
        store.fail_once(fault, holds(Send))
        await run.signal("go", "only once")
        assert len(await client.list_runs()) == 1
        assert (await client.get_history(run.id)).to_json().count("only once") == 1
    assert store.faults == [fault, fault]


async def test_a_run_claimed_by_a_commit_with_an_unknown_outcome_is_not_stranded(store):
    async with Engine(store, workflows=[doubling], lease="1h", _runtime=Hurried()) as engine:
        store.fail_once("landed", holds(Start))
        run = await engine.start(doubling, 1)
        assert (await reaches(engine, run.id, "completed")).output == 2


async def test_a_caller_is_not_told_that_nothing_was_written_when_it_may_have_been(store):
    faults = iter(["landed", "full"])
    async with Engine(store, work=False) as client:
        store.choose = lambda batch: next(faults)
        with pytest.raises(CommitUnknownError):
            await client.start(doubling, 1)


async def test_what_finishes_during_an_outage_is_written_after_it(store):
    outage, second_done, all_done = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def second():
        await outage.wait()
        second_done.set()

    async def third():
        all_done.set()

    @workflow
    async def job(ctx):
        async def branch():
            await ctx.step(second)
            await ctx.step(third)

        await asyncio.gather(ctx.step(all_done.wait), ctx.step(asyncio.sleep, 0), branch())

    store.choose = lambda batch: "unavailable" if holds_a_result(batch) else None
    async with Engine(store, workflows=[job], drain_timeout=0) as engine:
        run = await engine.start(job)
        await until(lambda: store.faults)
        outage.set()
        await second_done.wait()
        failures = len(store.faults)
        await until(lambda: len(store.faults) > failures + 1)
        store.heal()
        await reaches(engine, run.id, "completed")


async def test_a_pause_between_attempts_stands_when_the_failure_came_by_mail(timed_store, clock):
    attempts = []

    async def flaky():
        attempts.append(current_step().attempt)
        assert len(attempts) > 1

    @workflow
    async def job(ctx):
        await ctx.step(flaky, attempts=2, backoff="1 day")

    timed_store.fail_once("not landed", lambda batch: '"kind":"retry"' in pages_in(batch))
    async with Engine(timed_store, workflows=[job]) as engine:
        run = await engine.start(job)
        assert (await engine.wait_for_run(run.id, terminal=False)).status == "suspended"
        await engine.drain()
        assert attempts == [1]
    clock.now += DAY
    async with engine:
        await run.result()
    assert attempts == [1, 2]


async def test_outcomes_in_more_mail_than_one_write_holds_do_not_run_again(store):
    calls = []

    async def fetch(number):
        calls.append(number)
        return "x" * 3_000_000

    @workflow
    async def job(ctx):
        return len(await asyncio.gather(*(ctx.step(fetch, number) for number in range(4))))

    store.fail_once("not landed", holds_a_result)
    async with Engine(store, workflows=[job]) as engine:
        assert await engine.run(job) == 4
    assert calls == [0, 1, 2, 3]


async def test_a_run_that_cannot_be_read_just_now_is_not_claimed_again_and_again(store):
    async with Engine(store, workflows=[listening]) as engine:
        run = await engine.start(listening)
        await reaches(engine, run.id, "suspended")
        # A reader may see a commit before the store has noted it.
        await until(lambda: any(map(puts_a_run_away, store.batches)))
        store.readable, store.loads = False, 0
        store.batches.clear()
        await run.signal("go", 1)
        await until(lambda: store.loads >= 3)
        assert not any(map(holds(Advance), store.batches))
        store.readable = True
        assert await run.result() == 1


def refuse_poison(url, table, column):
    trigger = f"""CREATE TRIGGER refuse_{table} BEFORE INSERT ON outlast_{table}
        WHEN instr(NEW.{column}, 'poison') BEGIN SELECT RAISE(ABORT, 'too odd'); END"""
    if on_postgres(url):
        trigger = f"""ALTER TABLE outlast_{table}
            ADD CONSTRAINT "too odd" CHECK (strpos({column}, 'poison') = 0) NOT VALID"""
    sql(url, trigger)


async def test_a_write_that_always_fails_blocks_its_run_and_no_other(store, url):
    calls = []

    async def fetch(number):
        calls.append(number)
        return "poison" if number == 7 else "tea"

    @workflow
    async def job(ctx, number: int):
        return await ctx.step(fetch, number)

    async with Engine(store, workflows=[job]) as engine:
        refuse_poison(url, "journal", "entries")
        runs = await asyncio.gather(*(engine.start(job, number) for number in range(20)))
        with pytest.raises(RunBlockedError, match=r"cannot be recorded.*too odd"):
            await runs[7].result()
        assert [await run.result() for run in runs if run is not runs[7]] == ["tea"] * 19
    mend = 'ALTER TABLE outlast_journal DROP CONSTRAINT "too odd"'
    sql(url, mend if on_postgres(url) else "DROP TRIGGER refuse_journal")
    async with engine:
        assert await runs[7].result() == "poison"
    assert sorted(calls) == list(range(20))


async def test_an_outcome_that_fits_nowhere_fails_its_step_and_spares_the_others(store, url):
    calls = []

    async def fetch(number):
        calls.append(number)
        return "poison" if number == 1 else "tea"

    @workflow
    async def job(ctx):
        steps = (ctx.step(fetch, number) for number in range(3))
        return [str(each) for each in await asyncio.gather(*steps, return_exceptions=True)]

    async with Engine(store, workflows=[job]) as engine:
        refuse_poison(url, "journal", "entries")
        refuse_poison(url, "mail", "body")
        run = await engine.start(job)
        await until(lambda: len(calls) == 3)
    async with engine:
        first, second, third = await run.result()
    assert (first, third, calls) == ("tea", "tea", [0, 1, 2])
    assert "Step 2 ran, but the database refuses its outcome" in second


async def test_a_store_that_refuses_everything_for_a_while_loses_no_outcome(store):
    calls = []
    chain = counted_chain(calls)

    def choose(batch):
        has_begun = store.faults or holds_a_result(batch)
        return "refused" if has_begun and len(store.faults) < 9 else None

    store.choose = choose
    async with Engine(store, workflows=[chain]) as engine:
        run = await engine.start(chain)
        await until(lambda: len(store.faults) == 9)
    async with engine:
        assert await run.result() == calls == [1, 2, 3]


async def test_a_refused_start_fails_its_caller_alone(store):
    def refuse_one(batch):
        return "refused" if any(write.run_id == "3" for write in batch.writes) else None

    async with Engine(store, work=False) as client:
        store.choose = refuse_one
        starts = (client.start(doubling, number, id=str(number)) for number in range(8))
        outcomes = await asyncio.gather(*starts, return_exceptions=True)
        assert [type(each) is StoreError for each in outcomes] == [n == 3 for n in range(8)]
        assert sorted(run.id for run in await client.list_runs()) == list("0124567")


async def test_a_caller_who_waits_hears_of_a_full_disk_and_the_run_goes_on_later(store):
    store.choose = lambda batch: "full" if holds_a_result(batch) else None
    async with Engine(store, workflows=[doubling]) as engine:
        run = await engine.start(doubling, 1)
        with pytest.raises(StoreFullError):
            await run.result()
        assert await steps_of(engine, run.id) == [("double", "started")]
        store.heal()
        await reaches(engine, run.id, "completed")


async def test_a_drain_gives_up_on_a_store_that_stays_down(store):
    store.choose = lambda batch: "unavailable" if holds_a_result(batch) else None
    async with Engine(store, workflows=[doubling], drain_timeout=0) as engine:
        run = await engine.start(doubling, 1)
        await until(lambda: store.faults)
        assert await engine.drain(0) is False
    store.heal()
    async with engine:
        assert await run.result() == 2


@pytest.mark.parametrize("seed", seeds(2))
async def test_two_engines_converge_through_random_faults(url, seed):
    chance, executions = random.Random(seed), Counter()

    async def work(name):
        step = current_step()
        executions[step.run_id, name, step.attempt] += 1
        await asyncio.sleep(chance.random() / 200)
        if name == "flaky" and step.attempt == 1:
            raise OSError("try again")
        return name

    @workflow
    async def job(ctx):
        async def branch(name):
            return [
                await ctx.step(work, name, attempts=2, backoff=0),
                await ctx.step(work, name * 2),
            ]

        done = await asyncio.gather(branch("a"), branch("b"), branch("flaky"))
        await ctx.sleep(0.01)
        return done, [await ctx.wait_for_signal("item") for _ in range(2)]

    async def insist(call):
        while True:
            with contextlib.suppress(StoreError):
                return await call()

    async def send(run_id):
        await insist(lambda: chance.choice(engines).start(job, id=run_id))
        for item in "xy":
            await insist(lambda: chance.choice(engines).signal(run_id, "item", item, id=item))  # noqa: B023

    def make_faulty(store, chance):
        def choose(batch):
            store.late_by = chance.randint(1, 4)
            return chance.choice(FAULTS) if chance.random() < 0.25 else None

        store.choose = choose

    stores, run_ids = [FaultyStore(url), FaultyStore(url)], [f"run-{n}" for n in range(16)]
    engines = [Engine(store, workflows=[job], max_runs=3, lease="1h") for store in stores]
    with contextlib.closing(stores[0]), contextlib.closing(stores[1]):
        async with engines[0], engines[1]:
            for store in stores:
                make_faulty(store, random.Random(chance.random()))
            await asyncio.gather(*map(send, run_ids))

            async def at_rest():
                return not await engines[0].list_runs(status=["pending", "running", "suspended"])

            async def tried_enough():
                return await at_rest() or sum(len(store.faults) for store in stores) >= 60

            await until(tried_enough)
            for store in stores:
                store.heal()
            await until(at_rest, "each run to end or to be blocked")
        async with engines[0], engines[1]:  # a worker that starts tries blocked runs at once
            runs = [await reaches(engines[0], run_id, "completed") for run_id in run_ids]

    assert sum(len(store.faults) for store in stores) >= 5
    expected = [["a", "aa"], ["b", "bb"], ["flaky", "flakyflaky"]], ["x", "y"]
    assert [run.output for run in runs] == [expected] * len(run_ids)
    assert [key for key, count in executions.items() if count > 1] == []
    assert len(executions) == 7 * len(run_ids)
