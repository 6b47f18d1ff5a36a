"""`RunDispatchConformance`: real engines whose runs move only if the transport delivers them."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from outlast._model.durations import Duration, to_seconds
from outlast._model.status import Status
from outlast._workflow.context import Context
from outlast._workflow.decorator import workflow
from outlast.testing._cluster import PATIENCE_S, Cluster, expect
from outlast.testing.conformance._mid_turn import assert_mid_turn_child_wake
from outlast.testing.conformance._own_loop import on_own_loop
from outlast.testing.conformance._skipping import skipping_if_unavailable
from outlast.transports.contract import Transport

_Kit: TypeAlias = "RunDispatchConformance"

_FAN = 120
_MOST_ENQUEUES = 12


def _case(play: Callable[[_Kit, Cluster], Awaitable[None]]) -> Callable[[_Kit], None]:
    async def run(self: _Kit) -> None:
        with skipping_if_unavailable(type(self)):
            transport = self.new_transport()
        async with Cluster(transport, to_seconds(self.patience, "patience")) as cluster:
            await play(self, cluster)

    # Not functools.wraps, through which pytest would take the parameters for fixtures.
    run.__name__, run.__qualname__, run.__doc__ = play.__name__, play.__qualname__, play.__doc__
    return on_own_loop(run)


@workflow
async def _echo(ctx: Context, number: int) -> int:
    return number


@workflow
async def _listening(ctx: Context) -> int:
    return await ctx.wait_for_signal("go", int)


class _Gated:
    """A workflow whose one step notes its input, and then waits for the gate."""

    def __init__(self, *, is_open: bool = False, **options: Any) -> None:
        self.begun: list[int] = []
        self.gate = asyncio.Event()
        if is_open:
            self.gate.set()

        async def at_gate(number: int) -> int:
            self.begun.append(number)
            await self.gate.wait()
            return number

        async def gated(ctx: Context, number: int) -> int:
            return await ctx.step(at_gate, number)

        self.workflow: Any = workflow(**options)(gated)


def _fanning(child: Any, *, settled: bool = False, concurrency: int | None = None) -> Any:
    @workflow(name=f"fan-{settled}-{concurrency}")
    async def fan(ctx: Context, count: int) -> list[Any]:
        if settled:
            results = await ctx.all_settled(child, range(count), concurrency=concurrency)
            return [result.output for result in results]
        return list(await ctx.all(child, range(count), concurrency=concurrency))

    return fan


class RunDispatchConformance:
    """What a transport must do for runs. Subclass it as `Test...`, with `new_transport`."""

    patience: Duration = PATIENCE_S
    """How long a case waits for any one thing to happen."""

    def new_transport(self) -> Transport:
        """Called once for each case, whose engines share it, in a namespace of their own.

        Raise `StateStoreUnavailableError` if there is no server, and the cases are skipped.
        """
        raise NotImplementedError(f"{type(self).__name__} must define new_transport(self).")

    # Whatever makes a run due goes through the queue

    @_case
    async def test_start(self, cluster: Cluster) -> None:
        client, _ = await cluster.engine(work=False), await cluster.engine(_echo)
        await client.start(_echo, 1, id="as defined", priority=7)
        await client.start("_echo", 2, id="by name", priority=-7)
        for run_id, output in (("as defined", 1), ("by name", 2)):
            expect(await cluster.output(client, run_id), output, "The output")
            cluster.expect_dispatched(run_id)

    @_case
    async def test_child_start_and_wake_by_child(self, cluster: Cluster) -> None:
        child = _Gated()

        @workflow
        async def parent(ctx: Context) -> Any:
            return await ctx.child(child.workflow, 5, id="child")

        engine, _ = await cluster.engine(parent), await cluster.engine(child.workflow)
        await engine.start(parent, id="parent", priority=3)
        await cluster.parked("parent")
        child.gate.set()
        expect(await cluster.output(engine, "parent"), 5, "The output")
        cluster.expect_dispatched("child")
        cluster.expect_dispatched("parent", times=2)

    @_case
    async def test_continue_as_new(self, cluster: Cluster) -> None:
        @workflow
        async def counting(ctx: Context, number: int) -> int:
            if number < 2:
                await ctx.continue_as_new(number + 1)
            return number

        engine = await cluster.engine(counting)
        await engine.start(counting, 0, id="run", priority=3)
        expect(await cluster.output(engine, "run"), 2, "The output")
        cluster.expect_dispatched("run", times=3)

    @_case
    async def test_retry(self, cluster: Cluster) -> None:
        results: list[str] = []

        async def fails_at_first() -> str:
            return results.pop()

        @workflow
        async def frail(ctx: Context) -> str:
            return await ctx.step(fails_at_first)

        client, _ = await cluster.engine(work=False), await cluster.engine(frail)
        await client.start(frail, id="run", priority=3)
        await cluster.ended("run")
        expect(cluster.row("run").status, Status.FAILED, "The status before the retry")
        results.append("mended")
        await client.retry("run")
        expect(await cluster.output(client, "run"), "mended", "The output")
        cluster.expect_dispatched("run", times=2)

    @_case
    async def test_recovery(self, cluster: Cluster) -> None:
        stuck, free = _Gated(), _Gated(is_open=True)
        victim = await cluster.engine(stuck.workflow)
        await victim.start(stuck.workflow, 5, id="run", priority=3)
        await cluster.until(lambda: stuck.begun, "the run to begin")
        heir = await cluster.engine(free.workflow)
        await cluster.kill(victim)
        expect(await cluster.output(heir, "run"), 5, "The output")
        cluster.expect_dispatched("run", times=2)

    @_case
    async def test_wake_by_signal(self, cluster: Cluster) -> None:
        client, _ = await cluster.engine(work=False), await cluster.engine(_listening)
        await client.start(_listening, id="run", priority=3)
        await cluster.parked("run")
        await client.signal("run", "go", 5)
        expect(await cluster.output(client, "run"), 5, "The output")
        cluster.expect_dispatched("run", times=2)

    @_case
    async def test_due_timer(self, cluster: Cluster) -> None:
        @workflow
        async def sleeping(ctx: Context) -> None:
            await ctx.sleep("1h")

        engine = await cluster.engine(sleeping)
        await engine.start(sleeping, id="run", priority=3)
        await cluster.parked("run")
        cluster.advance("1h")
        await cluster.output(engine, "run")
        cluster.expect_dispatched("run", times=2)

    @_case
    async def test_freed_singleton_slot(self, cluster: Cluster) -> None:
        single = _Gated(singleton=lambda number: "key")
        engine = await cluster.engine(single.workflow)
        await engine.start(single.workflow, 1, id="first")
        await engine.start(single.workflow, 2, id="second", priority=3)
        await cluster.until(lambda: single.begun, "the first run to begin")
        expect(cluster.deliveries_of("second"), [], "Deliveries of a run that waits for its turn")
        single.gate.set()
        expect(await cluster.output(engine, "second"), 2, "The output")
        cluster.expect_dispatched("second")

    # Who gets what

    @_case
    async def test_priority_then_age(self, cluster: Cluster) -> None:
        gated = _Gated()
        engine = await cluster.engine(gated.workflow, max_runs=1)
        await engine.start(gated.workflow, 0, id="run-0")
        await cluster.until(lambda: gated.begun, "the first run to begin")
        for number, priority in ((1, 0), (2, 9), (3, -1), (4, 10), (5, 0)):
            await engine.start(gated.workflow, number, id=f"run-{number}", priority=priority)
        await cluster.sent()
        gated.gate.set()
        await cluster.until(lambda: len(gated.begun) == 6, "all runs to begin")
        expect(gated.begun, [0, 4, 2, 1, 5, 3], "The order of the runs")

    @_case
    async def test_each_namespace_has_its_queue(self, cluster: Cluster) -> None:
        client, busy = await cluster.engine(work=False), _Gated()
        await cluster.engine(busy.workflow, max_runs=1)
        free = _Gated(is_open=True)
        stranger = await cluster.engine(free.workflow, namespace=f"{cluster.namespace}-other")
        await client.start(busy.workflow, 1, id="first")
        await client.start(busy.workflow, 2, id="second")
        await cluster.sent()
        await stranger.start(free.workflow, 3, id="first")
        expect(await cluster.output(stranger, "first"), 3, "The output in the other namespace")
        busy.gate.set()
        expect(await cluster.output(client, "second"), 2, "The output")

    @_case
    async def test_a_worker_leaves_other_workflows(self, cluster: Cluster) -> None:
        busy = _Gated()
        engine = await cluster.engine(busy.workflow, max_runs=1)
        stranger = await cluster.engine(_echo, _Gated(version="another").workflow)
        for number in (1, 2):
            await engine.start(busy.workflow, number, id=f"run-{number}")
        await cluster.sent()
        await stranger.start(_echo, 3, id="its own")
        await cluster.output(stranger, "its own")
        busy.gate.set()
        expect(await cluster.output(engine, "run-2"), 2, "The output")

    @_case
    async def test_next_dispatch_passes_one_being_handled(self, cluster: Cluster) -> None:
        first = await cluster.engine(_listening)
        cluster.spy.holds_acks_of.add(cluster.id_of(first))
        await first.start(_listening, id="run")
        await cluster.parked("run")
        second = await cluster.engine(_listening)
        await second.signal("run", "go", 5)
        expect(await cluster.output(second, "run"), 5, "The output")

    # Fans

    @_case
    async def test_child_starts_go_in_batches(self, cluster: Cluster) -> None:
        fans = [
            _fanning(_echo, settled=settled, concurrency=concurrency)
            for settled in (False, True)
            for concurrency in (None, 40)
        ]
        engine = await cluster.engine(_echo, *fans)
        for number, fan in enumerate(fans):
            cluster.spy.enqueues.clear()
            run_id = (await engine.start(fan, _FAN, id=f"fan-{number}")).id
            expect(await cluster.output(engine, run_id), list(range(_FAN)), "The outputs")
            sizes = [sum(d.id != run_id for d in each) for each in cluster.spy.enqueues]
            expect(sum(sizes), _FAN, "The number of children that were enqueued")
            count = len(list(filter(None, sizes)))
            expect(count, min(count, _MOST_ENQUEUES), f"The enqueues for {_FAN} children, at most")

    @_case
    async def test_two_engines_split_a_fan(self, cluster: Cluster) -> None:
        one, two = _Gated(), _Gated()
        fan = _fanning(one.workflow)
        engine = await cluster.engine(fan)
        for gated in (one, two):
            await cluster.engine(gated.workflow, max_runs=4)
        await engine.start(fan, 20, id="fan")
        await cluster.until(lambda: len(one.begun) == len(two.begun) == 4, "4 on each engine")
        one.gate.set()
        two.gate.set()
        expect(await cluster.output(engine, "fan"), list(range(20)), "The outputs")
        expect(sorted(one.begun + two.begun), list(range(20)), "The children that ran")

    @_case
    async def test_each_step_of_a_fan_runs_once(self, cluster: Cluster) -> None:
        cluster.spy.copies, ran = 2, Counter[int]()

        async def note(number: int) -> None:
            ran[number] += 1

        @workflow
        async def fan(ctx: Context) -> None:
            await asyncio.gather(*(ctx.step(note, number) for number in range(20)))

        engine, _ = await cluster.engine(fan, max_runs=1), await cluster.engine(fan, max_runs=1)
        await engine.start(fan, id="fan")
        await cluster.output(engine, "fan")
        expect(ran, Counter(range(20)), "How often each step ran")

    # When things go wrong

    @_case
    async def test_a_failed_enqueue_is_left_for_the_poll(self, cluster: Cluster) -> None:
        client, _ = await cluster.engine(work=False), await cluster.engine(_echo)
        cluster.spy.refuses_enqueues = True
        await client.start(_echo, 1, id="lost")
        await cluster.sent()
        cluster.spy.refuses_enqueues = False
        await client.start(_echo, 2, id="later")
        expect(await cluster.output(client, "later"), 2, "The output of a later run")
        cluster.poll()
        expect(await cluster.output(client, "lost"), 1, "The output")

    @_case
    async def test_a_run_that_is_not_pending_is_skipped(self, cluster: Cluster) -> None:
        gated = _Gated()
        engine = await cluster.engine(gated.workflow, max_runs=1)
        await engine.start(gated.workflow, 0, id="run-0")
        await cluster.until(lambda: gated.begun, "the first run to begin")
        for number in (1, 2):
            await engine.start(gated.workflow, number, id=f"run-{number}")
        await engine.cancel("run-1")
        gated.gate.set()
        await cluster.output(engine, "run-2")
        expect(gated.begun, [0, 2], "The runs that began")

    @_case
    async def test_a_draining_engine_takes_no_more(self, cluster: Cluster) -> None:
        old, new = _Gated(), _Gated(is_open=True)
        leaving = await cluster.engine(old.workflow)
        await leaving.start(old.workflow, 1, id="first")
        await cluster.until(lambda: old.begun, "the first run to begin")
        staying = await cluster.engine(new.workflow)
        drained = asyncio.create_task(leaving.drain())
        try:
            await asyncio.sleep(0)
            for number in range(2, 6):
                await leaving.start(old.workflow, number, id=f"run-{number}")
                await cluster.output(staying, f"run-{number}")
        finally:
            old.gate.set()
            await drained
        expect(await cluster.output(staying, "first"), 1, "The output of the run in flight")
        expect((old.begun, new.begun), ([1], [2, 3, 4, 5]), "The runs on each engine")

    @_case
    async def test_mid_turn_child_wake(self, cluster: Cluster) -> None:
        await assert_mid_turn_child_wake(cluster.spy.real, patience=self.patience)
