"""`assert_transport_conformance`: a transport's queues by themselves, then under remote steps."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any, TypeAlias, get_args

from outlast._model.durations import Duration, to_seconds
from outlast._workflow.context import Context
from outlast._workflow.decorator import workflow
from outlast._workflow.steps import StepInfo, current_step
from outlast.testing._cluster import PATIENCE_S, Cluster, expect
from outlast.transports.contract import Dispatch, Queue, QueueKind, Transport

Property: TypeAlias = Callable[[Cluster], Awaitable[None]]

PROPERTIES: list[Property] = []

_ODD_TEXTS = ("a", "A", "a ", "a:0", "a/b", "%", "%25", "*", "{a}", "'\"\\", "\u00e9", "e\u0301")
_LONG_TEXTS = ("\U0001f40d" * 254 + "1", "\U0001f40d" * 254 + "2")


async def assert_transport_conformance(
    transport: Transport, *, patience: Duration = PATIENCE_S
) -> None:
    """Raise an `AssertionError` at the first property that the transport does not have.

    It keeps to namespaces of its own. `patience` bounds each wait for something to happen.
    """
    for each in PROPERTIES:
        await check(each, transport, to_seconds(patience, "patience"))


async def check(each: Property, transport: Transport, patience_s: float = PATIENCE_S) -> None:
    async with contextlib.AsyncExitStack() as stack:
        cluster = Cluster(transport, patience_s)
        try:
            await each(await stack.enter_async_context(cluster))
            await stack.aclose()
        except Exception as error:
            name = f'{type(transport).__name__} fails "{each.__name__.replace("_", " ")}"'
            cause = error if isinstance(error, AssertionError) else f"It raised {error!r}."
            raise AssertionError(f"{name}. {cause}") from error


def _property(each: Property) -> Property:
    PROPERTIES.append(each)
    return each


# The queues by themselves


class _Ends:
    """Connects to one queue, as often as a property likes."""

    def __init__(self, cluster: Cluster, kind: QueueKind) -> None:
        self.cluster = cluster
        self.kind: QueueKind = kind
        self.opened: list[Queue] = []
        self._count = 0

    def try_new(self, suffix: str = "", kind: QueueKind | None = None) -> Queue | None:
        self._count += 1
        namespace = self.cluster.namespace + suffix
        queue = self.cluster.spy.real.connect(namespace, kind or self.kind, f"{self._count:032}")
        if queue is not None:
            self.opened.append(queue)
        return queue

    def new(self, suffix: str = "") -> Queue:
        queue = self.try_new(suffix)
        assert queue is not None, "connect() gave a queue once, and then None."
        return queue

    async def collect(
        self, queue: Queue, lanes: Sequence[str], count: int, limit: int = 100
    ) -> list[Dispatch]:
        """Take and acknowledge until `count` have come."""
        collected: list[Dispatch] = []

        async def has_all() -> bool:
            while len(collected) < count and (taken := await queue.take(lanes, limit)):
                expect(min(len(taken), limit), len(taken), f"How many a take of {limit} may give")
                collected.extend(taken)
                await queue.ack(taken)
            return len(collected) >= count

        await self.cluster.until(has_all, f"{count} dispatches")
        return collected


def _of_each_queue(each: Callable[[_Ends, Queue], Awaitable[None]]) -> Property:
    """A transport without a queue of some kind has nothing to show for that kind."""

    async def of_both_kinds(cluster: Cluster) -> None:
        for kind in get_args(QueueKind):
            async with _ends_of(cluster, kind) as ends:
                if (queue := ends.try_new()) is not None:
                    await each(ends, queue)

    of_both_kinds.__name__ = each.__name__
    return _property(of_both_kinds)


@contextlib.asynccontextmanager
async def _ends_of(cluster: Cluster, kind: QueueKind) -> AsyncIterator[_Ends]:
    ends = _Ends(cluster, kind)
    try:
        async with asyncio.timeout(3 * cluster.patience_s):  # for a call that never returns
            yield ends
    finally:
        for queue in ends.opened:
            await queue.close()


def _numbered(count: int, lane: str = "lane") -> list[Dispatch]:
    return [Dispatch(lane, str(number)) for number in range(count)]


@_of_each_queue
async def dispatches_come_back_unchanged(ends: _Ends, queue: Queue) -> None:
    priorities = (0, 1, -1, 2**31 - 1, -(2**31))
    texts = enumerate((*_ODD_TEXTS, *_LONG_TEXTS))
    sent = [Dispatch(text, text, priorities[number % 5]) for number, text in texts]
    await queue.enqueue(sent)
    taken = await ends.collect(ends.new(), [dispatch.lane for dispatch in sent], len(sent))
    expect(Counter(taken), Counter(sent), "What was taken")


@_of_each_queue
async def lanes_are_apart(ends: _Ends, queue: Queue) -> None:
    sent = [Dispatch(lane, "id") for lane in (*_ODD_TEXTS, *_LONG_TEXTS)]
    await queue.enqueue(sent)
    for dispatch in reversed(sent):
        expect(await ends.collect(queue, [dispatch.lane], 1), [dispatch], "What one lane gave")


@_of_each_queue
async def namespaces_and_kinds_are_apart(ends: _Ends, queue: Queue) -> None:
    other_kind = ends.try_new(kind="tasks" if ends.kind == "runs" else "runs")
    queues = [queue, *map(ends.new, (":x", "/x", "x", "X")), *filter(None, [other_kind])]
    for number, each in enumerate(queues):
        await each.enqueue([Dispatch("lane", str(number))])
    for number, each in reversed(list(enumerate(queues))):
        taken = await ends.collect(each, ["lane"], 1)
        expect(taken, [Dispatch("lane", str(number))], "What one queue gave")


@_of_each_queue
async def a_take_keeps_to_its_limit(ends: _Ends, queue: Queue) -> None:
    await queue.enqueue([*_numbered(10, "a"), *_numbered(10, "b")])
    await ends.collect(queue, ["a", "b"], 20, limit=3)


@_of_each_queue
async def order_is_priority_then_arrival(ends: _Ends, queue: Queue) -> None:
    priorities = (0, 9, -3, 10, 0, 9, 0)
    sent = [Dispatch("a", f"id{9 - n}", priority) for n, priority in enumerate(priorities)]
    sent.append(Dispatch("b", "other lane", 5))
    await queue.enqueue(sent[:3])
    await queue.enqueue(sent[3:])
    taken = await ends.collect(queue, ["a", "b"], len(sent), limit=2)
    expect(taken, sorted(sent, key=lambda dispatch: -dispatch.priority), "The order")


@_of_each_queue
async def a_dispatch_goes_to_one_consumer(ends: _Ends, queue: Queue) -> None:
    consumers, sent, taken = [ends.new() for _ in range(5)], _numbered(50), list[Dispatch]()
    await queue.enqueue(sent)

    async def race() -> bool:
        shares = await asyncio.gather(*(each.take(["lane"], 4) for each in consumers))
        for consumer, share in zip(consumers, shares, strict=True):
            if share:
                taken.extend(share)
                await consumer.ack(share)
        return len(taken) >= len(sent)

    await ends.cluster.until(race, "five consumers to take 50 dispatches")
    expect(Counter(taken), Counter(sent), "What five consumers took")
    expect(list(await queue.take(["lane"], 100)), [], "What is left once all is acknowledged")


@_of_each_queue
async def a_dispatch_in_hand_holds_up_no_equal_one(ends: _Ends, queue: Queue) -> None:
    in_hand: list[Dispatch] = []

    async def takes_one() -> bool:
        in_hand.extend(await queue.take(["lane"], 1))
        return bool(in_hand)

    await queue.enqueue(_numbered(1))
    await ends.cluster.until(takes_one, "the first dispatch")
    await queue.enqueue(_numbered(1))
    await ends.collect(ends.new(), ["lane"], 1)
    await queue.ack(in_hand)


@_of_each_queue
async def a_dispatch_waits_for_a_later_consumer(ends: _Ends, queue: Queue) -> None:
    await queue.enqueue(_numbered(3))
    ends.opened.remove(queue)
    await queue.close()
    expect(await ends.collect(ends.new(), ["lane"], 3), _numbered(3), "What was kept")


@_of_each_queue
async def an_enqueue_wakes_every_consumer(ends: _Ends, queue: Queue) -> None:
    waiting, busy = [queue, ends.new()], ends.new()
    for dispatch in _numbered(2):
        waits = [asyncio.ensure_future(each.wait()) for each in waiting]
        try:
            await asyncio.sleep(0)
            await queue.enqueue([dispatch])
            waits.append(asyncio.ensure_future(busy.wait()))  # it was not waiting at the time
            _, asleep = await asyncio.wait(waits, timeout=ends.cluster.patience_s)
            expect(len(asleep), 0, "How many of three consumers slept on")
        finally:
            for wait in waits:
                wait.cancel()
            await asyncio.wait(waits)
        await asyncio.gather(*waits)
    await ends.collect(queue, ["lane"], 2)


# Remote steps


@workflow
async def _asking(ctx: Context, numbers: list[int]) -> Any:
    steps = [ctx.remote_step("handler", n, timeout="1h", attempts=2) for n in numbers]
    try:
        return await asyncio.gather(*steps)
    except KeyError as error:
        return f"caught {error.args}"


class _Handler:
    """It answers with its input, once its gate is open."""

    def __init__(self, *, is_open: bool = True) -> None:
        self.calls: list[StepInfo] = []
        self.inputs: list[int] = []
        self.gate = asyncio.Event()
        self.table = {"handler": self.serve}
        if is_open:
            self.gate.set()

    async def serve(self, number: int) -> int:
        self.calls.append(current_step())
        self.inputs.append(number)
        await self.gate.wait()
        if number < 0:
            raise KeyError(number)
        return number


@_property
async def a_result_comes_back(cluster: Cluster) -> None:
    asker = await cluster.engine(_asking)
    await cluster.engine(handlers={"another": lambda: "wrong"})
    await cluster.engine(handlers=_Handler().table)
    await asker.start(_asking, [7], id="run")
    expect(await cluster.output(asker, "run"), [7], "The output")


@_property
async def an_error_comes_back(cluster: Cluster) -> None:
    asker, handler = await cluster.engine(_asking), _Handler()
    await cluster.engine(handlers=handler.table)
    await asker.start(_asking, [-7], id="run")
    expect(await cluster.output(asker, "run"), "caught (-7,)", "The output")
    expect(handler.inputs, [-7], "The handler's calls")


@_property
async def a_redelivered_task_counts_once(cluster: Cluster) -> None:
    cluster.spy.copies = 3
    asker, handler = await cluster.engine(_asking), _Handler()
    for _ in range(2):
        await cluster.engine(handlers=handler.table, max_handlers=1)
    for number in (1, 2):  # the second is behind all copies of the first
        await asker.start(_asking, [number], id=f"run-{number}")
        expect(await cluster.output(asker, f"run-{number}"), [number], "The output")
    expect(handler.inputs, [1, 2], "The handler's calls")


@_property
async def silence_is_dispatched_again_and_one_result_counts(cluster: Cluster) -> None:
    asker, silent, prompt = await cluster.engine(_asking), _Handler(is_open=False), _Handler()
    slow_worker = await cluster.engine(handlers=silent.table, max_handlers=1)
    await asker.start(_asking, [7], id="run")
    await cluster.until(lambda: silent.calls, "the first attempt")
    await cluster.parked("run")
    await cluster.engine(handlers=prompt.table)
    cluster.advance("1h")
    expect(await cluster.output(asker, "run"), [7], "The output")
    silent.gate.set()
    await slow_worker.drain(cluster.patience_s)
    first, second = *silent.calls, *prompt.calls
    expect((first.attempt, second.attempt), (1, 2), "The attempts")
    expect(second.idempotency_key, first.idempotency_key, "The second attempt's key")
    steps = (await asker.get_history("run")).steps()
    expect([(step.status, step.attempts) for step in steps], [("completed", 2)], "The record")


@_property
async def a_dead_workers_task_moves_on(cluster: Cluster) -> None:
    asker, stuck, heir = await cluster.engine(_asking), _Handler(is_open=False), _Handler()
    victim = await cluster.engine(handlers=stuck.table)
    await asker.start(_asking, [7], id="run")
    await cluster.until(lambda: stuck.calls, "the task to begin")
    await cluster.engine(handlers=heir.table)
    await cluster.kill(victim)
    expect(await cluster.output(asker, "run"), [7], "The output")
    expect([call.attempt for call in heir.calls], [1], "The attempts on the second worker")


@_property
async def two_workers_split_a_fan(cluster: Cluster) -> None:
    asker, numbers = await cluster.engine(_asking), list(range(12))
    one, two = _Handler(is_open=False), _Handler(is_open=False)
    for handler in (one, two):
        await cluster.engine(handlers=handler.table, max_handlers=3)
    await asker.start(_asking, numbers, id="run")
    await cluster.until(lambda: len(one.calls) == len(two.calls) == 3, "3 tasks on each worker")
    one.gate.set()
    two.gate.set()
    expect(await cluster.output(asker, "run"), numbers, "The output")
    expect(sorted(one.inputs + two.inputs), numbers, "The handlers' calls")
