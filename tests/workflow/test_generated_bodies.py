"""Random bodies, finishing orders and restarts: a replay takes the course that the run took."""

import asyncio
import contextlib
import contextvars
import itertools
import logging
import random

import pytest

from tests.support.soak import seeds
from tests.support.waiting import PATIENCE_S
from tests.workflow.helpers import resume, serving, start

LEAVES = ["step", "step", "step", "failing_step", "sleep", "chance"]
NODES = [
    *("sequence", "gather", "gather_all", "task_group", "wait", "race", "as_completed", "wait_for"),
    *("timeout", "shield", "semaphore", "lock", "event", "queue", "generator", "clean_up"),
]
current_node = contextvars.ContextVar("current_node", default=None)


def generate(rng, labels, depth):
    """A tree of (kind, label, children)."""
    if depth == 0 or (depth < 3 and rng.random() < 0.2):
        return rng.choice(LEAVES), next(labels), []
    children = [generate(rng, labels, depth - 1) for _ in range(rng.randint(2, 3))]
    return rng.choice(NODES), next(labels), children


class Interpreter:
    """Plays a tree as a body, and writes down all that it sees."""

    def __init__(self, ctx, work):
        self.ctx, self.work, self.course = ctx, work, []

    def see(self, *what):
        self.course.append(line := repr(what))
        self.ctx.log.info(line)

    async def play(self, node):
        kind, label, children = node
        self.see(label, kind, current_node.get())
        current_node.set(label)
        try:
            await getattr(self, kind)(label, children)
        except asyncio.CancelledError:
            self.see(label, "cancelled")
            raise
        except Exception as error:
            self.see(label, repr(error))
            if label % 2:
                raise
        self.see(label, "done", self.ctx.now())
        return label

    def tasks(self, children):
        return [asyncio.create_task(self.play(child)) for child in children]

    async def step(self, label, _):
        self.see(await self.ctx.step(self.work, label, False))

    async def failing_step(self, label, _):
        await self.ctx.step(self.work, label, True, attempts=1 + label % 2, backoff=0)

    async def sleep(self, label, _):
        await (asyncio.sleep if label % 2 else self.ctx.sleep)(label % 4 / 500)

    async def chance(self, label, _):
        self.see(self.ctx.random.random(), self.ctx.uuid())

    async def sequence(self, label, children):
        for child in children:
            await self.play(child)

    async def gather(self, label, children):
        self.see(await asyncio.gather(*map(self.play, children)))

    async def gather_all(self, label, children):
        self.see(await asyncio.gather(*map(self.play, children), return_exceptions=True))

    async def task_group(self, label, children):
        async with asyncio.TaskGroup() as group:
            for child in children:
                group.create_task(self.play(child))

    async def wait(self, label, children):
        done, pending = await asyncio.wait(self.tasks(children), timeout=label % 5 / 100)
        self.see([task.get_name() for task in (*done, *pending)])

    async def race(self, label, children):
        _, pending = await asyncio.wait(self.tasks(children), return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()

    async def as_completed(self, label, children):
        tasks = self.tasks(children[1:])
        await self.sleep(label, ())
        for each in asyncio.as_completed([self.play(children[0]), *tasks]):
            self.see(await each)

    async def wait_for(self, label, children):
        await asyncio.wait_for(self.gather(label, children), (1 + label % 5) / 100)

    async def timeout(self, label, children):
        async with asyncio.timeout(label % 5 / 100):
            await self.sequence(label, children)

    async def shield(self, label, children):
        await asyncio.shield(self.gather_all(label, children))

    async def semaphore(self, label, children, guard=None):
        guard = guard or asyncio.Semaphore(2)

        async def guarded(child):
            async with guard:
                await self.play(child)

        await asyncio.gather(*map(guarded, children))

    async def lock(self, label, children):
        await self.semaphore(label, children, asyncio.Lock())

    async def event(self, label, children):
        ready = asyncio.Event()

        async def follow(child):
            await ready.wait()
            await self.play(child)

        async with asyncio.TaskGroup() as group:
            for child in children[1:]:
                group.create_task(follow(child))
            await self.play(children[0])
            ready.set()

    async def queue(self, label, children):
        items = asyncio.Queue(maxsize=1)

        async def produce(child):
            await items.put(await self.play(child))

        async with asyncio.TaskGroup() as group:
            for child in children:
                group.create_task(produce(child))
            for _ in children:
                self.see(await items.get())

    async def generator(self, label, children):
        async def items():
            try:
                for child in children[1:]:
                    yield await self.play(child)
            finally:
                await self.play(children[0])

        async with contextlib.aclosing(items()) as stream:
            self.see(await anext(stream))

    async def clean_up(self, label, children):
        try:
            await self.gather(label, children[1:])
        finally:
            await self.play(children[0])


@pytest.mark.parametrize("seed", seeds(20))
async def test_the_replayed_course_equals_the_live_one(url, caplog, seed):
    rng = random.Random(seed)
    tree = generate(rng, itertools.count(), depth=4)
    in_flight, recorded, repeated = {}, set(), []

    async def work(label, fails):
        if f"label={label}, fails={fails}" in recorded:
            repeated.append(label)
        in_flight[label] = asyncio.get_running_loop().create_future()
        try:
            await in_flight[label]
        finally:
            del in_flight[label]
        if fails:
            raise ValueError(label)
        return label

    async def body(ctx):
        interpreter = Interpreter(ctx, work)
        await asyncio.wait(interpreter.tasks([tree]))
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        await ctx.wait_for_signal("go")
        return interpreter.course

    async def finish_steps_until_a_restart(engine):
        """True once the tree has been played."""
        while rng.random() > 0.05:
            waiting = sorted(label for label, future in in_flight.items() if not future.done())
            for label in rng.sample(waiting, min(len(waiting), rng.randint(1, 2))):
                in_flight[label].set_result(None)
            info = await engine.get_run("r")
            assert info.blocked_reason is None
            if any(wait.name == "go" for wait in info.waiting_for):
                return True
            await asyncio.sleep(0.001)
        return False

    caplog.set_level(logging.INFO, "outlast.workflow")
    played = False
    async with asyncio.timeout(3 * PATIENCE_S):
        while not played:
            async with serving(url, body, drain_timeout=0) as engine:
                await start(engine)
                played = await finish_steps_until_a_restart(engine)
                steps = (await engine.get_history("r")).steps()
                recorded.update(step.arguments for step in steps if step.ended_at)

    # ctx.log is silent on replay, so the log is the live course and the output a replayed one.
    replayed = await resume(url, body)
    assert replayed == [each.message for each in caplog.records if each.name == "outlast.workflow"]
    assert len(replayed) > 2
    assert repeated == []
