"""Workflow `concurrency` and named `limits`, under real engines and under virtual time."""

import asyncio
import contextlib
import gc
import weakref
from functools import partial

import pytest
import redis

from outlast import Engine, InvalidOptionError, Limit, StoreUnavailableError, current_step, workflow
from outlast.admission import MemoryAdmission, RedisAdmission
from outlast.testing import MutableClock, create_test_engine, fail_once
from tests.support.engines import on_postgres, reaches
from tests.support.every_commit import waits_for
from tests.support.waiting import until
from tests.support.worker_program import open_gate, read_ledger

ONE = {"api": Limit(concurrency=1)}


class Api:
    """Counts the calls that are under way. Those of runs named "holder" last until it opens."""

    def __init__(self):
        self.calls, self.busy, self.peak = [], 0, 0
        self.open = asyncio.Event()

    async def call(self, what=None):
        self.calls.append(what)
        self.busy += 1
        self.peak = max(self.peak, self.busy)
        try:
            is_holder = current_step().run_id.startswith("holder")
            await (self.open.wait() if is_holder else asyncio.sleep(0.002))
        finally:
            self.busy -= 1

    def workflow(self, limit="api", **options):
        @workflow(**options)
        async def calling(ctx, keys: list[str]):
            step = partial(ctx.step, self.call, limit=limit)
            await asyncio.gather(*(step(k, fairness_key=limit and k[0]) for k in keys))

        return calling

    async def held_by(self, engine, calling, run_id="holder"):
        before = len(self.calls)
        run = await engine.start(calling, ["holder"], id=run_id)
        await until(lambda: len(self.calls) > before)
        return run


@pytest.fixture
def api():
    return Api()


async def completes(engine, *run_ids):
    """On a clock that stands still no offer lapses, so a place that is wasted is lost for good."""
    for run_id in run_ids:
        assert (await engine.wait_for_run(run_id, timeout=8)).status == "completed"


# Rates, under virtual time


def timed_calls(clock, times):
    def call(what):
        times.append((what, clock.now()))

    @workflow
    async def calling(ctx, count: int):
        await asyncio.gather(*(ctx.step(call, n, limit="api") for n in range(count)))

    return calling


@pytest.mark.parametrize("runs", [1, 7])
async def test_a_rate_lets_exactly_so_many_begin_in_each_window(runs):
    clock, times = MutableClock(0), []
    calling = timed_calls(clock, times)
    async with create_test_engine(clock=clock, limits={"api": Limit(rate="3/minute")}) as t:
        for run in range(runs):
            await t.run(calling, 7 // runs, id=str(run))
        assert [(w.kind, w.name) for w in (await t.engine.get_run(str(run))).waiting_for] == [
            ("limit", "api")
        ]
        await t.tick("59s")
        assert len(times) == 3
        assert (await t.finish(str(run))).status == "completed"
    assert [at for _, at in times] == [0, 0, 0, 60, 60, 60, 120]


async def test_two_engines_share_one_window(timed_store, clock):
    began, times = clock.now, []
    calling = timed_calls(MutableClock(), times)
    engine = partial(Engine, timed_store, workflows=[calling], limits={"api": Limit(rate="3/m")})
    async with engine(only_runs=["a"]) as one, engine(only_runs=["b"]) as two:
        await one.run(calling, 2, id="a")
        await two.start(calling, 2, id="b")
        await waits_for(two, "b", "limit")
        await until(lambda: len(times) >= 3)
        await reaches(two, "b", "suspended")
        assert len(times) == 3
        clock.now = began + 60
        await completes(two, "b")


async def test_a_window_slides_and_each_attempt_counts():
    clock, times = MutableClock(0), []

    def flaky():
        times.append(clock.now())
        raise ConnectionError

    @workflow
    async def trying(ctx, attempts: int):
        await ctx.step(flaky, attempts=attempts, limit="api")

    async with create_test_engine(clock=clock, limits={"api": Limit(rate="2/10s")}) as t:
        await t.run(trying, 1)
        await t.tick("7s")
        await t.finish((await t.run(trying, 4)).run_id)
    assert times == [0, 7, 10, 17, 20]


async def test_a_window_that_opens_for_more_than_one_decision_can_offer_lets_all_go():
    clock, times = MutableClock(0), []
    calling, limits = timed_calls(clock, times), {"api": Limit(rate="120/s")}
    async with create_test_engine(calling, clock=clock, limits=limits, check_replay=False) as t:
        await asyncio.gather(*(t.engine.start(calling, 1) for _ in range(250)))
        await t.tick("1s")
    assert [at for _, at in times] == [0] * 120 + [1] * 120


async def test_priority_goes_first_and_then_fairness_keys_take_turns(api):
    calling = api.workflow()
    async with create_test_engine(limits={"api": Limit(rate="1/s")}) as t:
        for key in ("a1", "a2", "a3", "a4", "b1", "b2", "c1"):
            await t.run(calling, [key])
        await t.run(calling, ["urgent"], priority=1)
        await t.tick("1m", stepwise=True)
    assert api.calls == ["a1", "urgent", "b1", "c1", "a2", "b2", "a3", "a4"]


async def test_a_step_that_is_given_up_in_the_line_never_runs_and_uses_up_nothing(api):
    @workflow
    async def impatient(ctx):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                await ctx.step(api.call, "impatient", limit="api")
        await ctx.sleep("1h")

    calling = api.workflow()
    async with create_test_engine(limits={"api": Limit(rate="1/minute")}) as t:
        began = t.clock.now()
        await t.run(calling, ["first"])
        await t.run(impatient)
        await t.run(calling, ["cancelled"], id="cancelled")
        await t.run(calling, ["forced"], id="forced")
        await t.run(calling, ["last"], id="last")
        await t.cancel("cancelled")
        await t.cancel("forced", force=True)
        await t.finish("last")
        assert (api.calls, t.clock.now()) == (["first", "last"], began + 60)


async def test_an_unknown_limit_blocks_the_run_and_bad_limits_are_refused(api):
    async with create_test_engine() as t:
        result = await t.run(api.workflow(), ["a"])
        assert '"api"' in (await t.engine.get_run(result.run_id)).blocked_reason
    with pytest.raises(InvalidOptionError, match="Give each a name and a Limit"):
        Engine("memory://", limits={"api": 5})


# Concurrency


@pytest.mark.parametrize("kind", ["limit", "concurrency"])
async def test_a_cap_is_reached_and_never_passed_over_three_engines(url, api, kind):
    calling = api.workflow() if kind == "limit" else api.workflow(None, concurrency=3)
    async with contextlib.AsyncExitStack() as stack:
        options = {"workflows": [calling], "limits": {"api": Limit(concurrency=3)}}
        engines = [await stack.enter_async_context(Engine(url, **options)) for _ in range(3)]
        runs = [await api.held_by(e, calling, f"holder {i}") for i, e in enumerate(engines)]
        runs += [await engines[i % 3].start(calling, [f"{i}"]) for i in range(15)]
        await waits_for(engines[0], runs[-1].id, kind)
        api.open.set()
        await asyncio.gather(*(run.result(timeout=8) for run in runs))
    assert (api.peak, len(api.calls)) == (3, 18)


async def test_a_run_that_waits_or_awaits_its_children_takes_no_place(api):
    @workflow(concurrency=1)
    async def nested(ctx, depth: int):
        await ctx.step(api.call)
        await (ctx.all(nested, [depth - 1] * 2) if depth else ctx.sleep("1h"))
        await ctx.step(api.call)

    async with create_test_engine() as t:
        await t.run(nested, 2, id="root")
        assert len(api.calls) == 7
        assert (await t.finish("root")).status == "completed"
    assert (api.peak, len(api.calls)) == (1, 14)


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("kind", ["limit", "concurrency"])
async def test_cancelling_the_holder_frees_its_place(timed_store, api, kind, force):
    calling = api.workflow() if kind == "limit" else api.workflow(None, concurrency=1)
    async with Engine(timed_store, workflows=[calling], limits=ONE) as engine:
        holder = await api.held_by(engine, calling)
        await engine.start(calling, ["next"], id="next")
        await waits_for(engine, "next", kind)
        await holder.cancel(force=force)
        await completes(engine, "next")
    assert api.peak == 1


async def test_killing_the_holders_process_frees_its_place(url, start_worker, tmp_path):
    name, kind = ("alone", "concurrency") if on_postgres(url) else ("limited", "limit")
    async with Engine(url, work=False) as client:
        holder = await start_worker(only_runs=["holder"])
        await client.start(name, str(tmp_path), id="holder")
        await until(lambda: read_ledger(tmp_path))
        other = await start_worker(only_runs=["next"])
        open_gate(tmp_path, other.pid)
        run = await client.start(name, str(tmp_path), id="next")
        await waits_for(client, "next", kind)
        holder.kill()

        assert await run.result(timeout=30) == other.pid


@pytest.mark.sqlite_only
async def test_a_holder_that_drains_hands_its_place_on(timed_store, api):
    calling = api.workflow()
    engine = partial(Engine, timed_store, workflows=[calling], limits=ONE)
    async with engine(only_runs=["next"]) as other:
        async with engine(only_runs=["holder"]) as leaving:
            await api.held_by(leaving, calling)
            await other.start(calling, ["next"], id="next")
            await waits_for(other, "next", "limit")
            asyncio.get_running_loop().call_soon(api.open.set)
        await completes(other, "holder", "next")


@pytest.mark.sqlite_only
@pytest.mark.usefixtures("small_heap")
async def test_waiting_runs_leave_memory_and_keep_their_order(timed_store, api):
    class Local:
        pass

    in_memory = weakref.WeakSet()

    @workflow
    async def waiting(ctx, number: int):
        in_memory.add(local := Local())
        await ctx.step(api.call, number, limit="api")
        return type(local).__name__

    calling = api.workflow()
    async with Engine(timed_store, workflows=[calling, waiting], limits=ONE) as engine:
        await api.held_by(engine, calling)
        for number in range(10):
            await engine.start(waiting, number, id=str(number))
            await waits_for(engine, str(number), "limit")
        await until(lambda: gc.collect() >= 0 and not in_memory)
        api.open.set()
        await completes(engine, *map(str, range(10)))
    assert api.calls == ["holder", *range(10)]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(("admission", "loads"), [(None, 0), (MemoryAdmission(), 1)])
async def test_a_waiting_run_is_soon_replayed_only_if_the_backend_may_forget_it(
    timed_store, clock, api, admission, loads
):
    calling = api.workflow()
    async with Engine(timed_store, workflows=[calling], limits=ONE, admission=admission) as engine:
        await api.held_by(engine, calling)
        await engine.start(calling, ["next"], id="next")
        await waits_for(engine, "next", "limit")
        await put_away(engine, "next")
        clock.now += 20
        await engine.resume_due_timers()
        assert timed_store.loads == loads
        api.open.set()
        await completes(engine, "next")


def put_away(engine, run_id):
    """As happens by itself after two seconds."""
    worker = engine._open_session().worker
    asyncio.get_running_loop().call_soon(worker.drivers[run_id].park)
    return until(lambda: run_id not in worker.drivers)


@pytest.mark.sqlite_only
@pytest.mark.parametrize("is_loaded_first", [False, True])
async def test_a_place_is_not_wasted_on_a_reloaded_run_that_puts_another_step_first(
    timed_store, clock, api, is_loaded_first
):
    flaky = fail_once(None)

    @workflow
    async def two_steps(ctx):
        retried = asyncio.create_task(ctx.step(flaky, name="flaky", attempts=2, limit="api"))
        await ctx.wait_for_signal("go")
        ctx.set_state("in line", True)
        await asyncio.gather(retried, ctx.step(api.call, limit="api"))

    calling = api.workflow()
    async with Engine(timed_store, workflows=[calling, two_steps], limits=ONE) as engine:
        run = await engine.start(two_steps, id="r")
        await waits_for(engine, "r", "retry")
        await api.held_by(engine, calling)
        clock.now += 5
        await engine.resume_due_timers()
        await waits_for(engine, "r", "limit")
        await run.signal("go")
        await until(partial(engine.get_state, "r", "in line"))
        await put_away(engine, "r")
        if is_loaded_first:
            await run.signal("other")
            await engine.wait_for_run("r", terminal=False)
        api.open.set()
        await completes(engine, "r")


@pytest.mark.sqlite_only
async def test_a_place_is_not_wasted_on_a_reloaded_run_that_no_longer_wants_it(
    timed_store, clock, api
):
    @workflow(concurrency=1)
    async def patient(ctx, seconds: int):
        try:
            async with asyncio.timeout(seconds):
                await ctx.step(api.call)
        except TimeoutError:
            await ctx.wait_for_signal("never")

    async with Engine(timed_store, workflows=[patient]) as engine:
        for run_id, seconds in {"holder": 99, "gives up": 5, "next": 99}.items():
            await engine.start(patient, seconds, id=run_id)
            await until(lambda: api.calls)
            if run_id != "holder":
                await waits_for(engine, run_id, "concurrency")
        await put_away(engine, "gives up")
        clock.now += 6
        await engine.resume_due_timers()
        await waits_for(engine, "gives up", "signal")
        api.open.set()
        await completes(engine, "next")


async def test_a_release_that_has_to_be_repeated_takes_no_later_place_away(api):
    class Hiccup(MemoryAdmission):
        failures = 1
        repeated = asyncio.Event()

        async def release(self, *args):
            if self.failures:
                self.failures -= 1
                await run.signal("go")
                raise StoreUnavailableError("injected.")
            self.repeated.set()
            return await super().release(*args)

    @workflow(concurrency=1)
    async def twice(ctx):
        await ctx.step(int)
        await ctx.wait_for_signal("go")
        await ctx.step(api.call)

    async with Engine("memory://", workflows=[twice], admission=Hiccup()) as engine:
        run = await engine.start(twice, id="holder")
        await until(lambda: api.calls and Hiccup.repeated.is_set())
        await engine.start(twice, id="other", signals={"go": None})
        await engine.wait_for_run("other", terminal=False)
        api.open.set()
        await completes(engine, "holder", "other")
    assert api.peak == 1


async def test_no_place_is_lost_or_doubled_whichever_commit_fails(at_every_commit):
    api = Api()
    calling = api.workflow(concurrency=2)

    async def scenario(engine):
        await asyncio.gather(*(engine.run(calling, [key]) for key in "abc"))

    assert await at_every_commit(scenario, calling, limits=ONE) > 8
    assert api.peak == 1


# Redis


@pytest.mark.sqlite_only
async def test_redis_holds_a_cap_over_two_engines_and_runs_go_on_after_a_flush(
    timed_store, clock, private_redis, api
):
    calling = api.workflow()

    def engine():
        admission = RedisAdmission(private_redis.url)
        return Engine(timed_store, workflows=[calling], limits=ONE, admission=admission)

    async with engine() as one, engine() as two:
        await api.held_by(one, calling)
        for run_id in "abcd":
            await two.start(calling, [run_id], id=run_id)
            await waits_for(two, run_id, "limit")
        with redis.Redis.from_url(private_redis.url) as server:
            server.flushall()
        # As it does each second: the holder's next call writes its place back.
        access = one._open_session().facilities
        await access.settings.admission.review(access, "limit/api", ONE["api"])
        for each in (one, two):
            for run_id in each._open_session().worker.drivers.keys() & set("abcd"):
                await put_away(each, run_id)
        clock.now += 11
        await two.resume_due_timers()
        await waits_for(two, "d", "limit")
        api.open.set()
        await completes(two, *"abcd")
    assert (api.peak, len(api.calls)) == (1, 5)
