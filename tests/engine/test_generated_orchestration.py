"""Generated workflows that mix the features, on two workers that fail and crash at random.

Whatever fails or is cancelled is retried, and then each effect must stand exactly once. Set
OUTLAST_SOAK to multiply the few seeds that run by default.
"""

import asyncio
import random
from collections import Counter, defaultdict

import pytest

from outlast import Engine, Limit, current_step, workflow
from outlast.testing import assert_replayable
from tests.support.faulty_store import FaultyStore
from tests.support.services import split_schema
from tests.support.soak import seeds
from tests.support.waiting import until

RUNS = 8
LEAVES = ("do", "do", "plain", "fail", "limited", "sleep", "event", "signal", "remote", "insert")
BRANCHES = ("then", "then", "together", "child", "handle", "fan")
LIMIT = 2


def generate(chance, path, depth):
    """A tree of `[kind, path, branches]`."""
    if depth == 0 or chance.random() < 0.15:
        return [chance.choice(LEAVES), path, []]
    kind = chance.choice(BRANCHES)
    width = 1 if kind in ("child", "handle") else chance.randint(2, 3)
    return [kind, path, [generate(chance, f"{path}{i}", depth - 1) for i in range(width)]]


def leaves_of(node):
    return [leaf for branch in node[2] for leaf in leaves_of(branch)] if node[2] else [node]


class World:
    """All that lies outside the engine."""

    def __init__(self, chance, table):
        self.table = table
        self.chance = chance
        self.is_broken = True
        self.keys = defaultdict(set)
        self.undone = set()
        self.at_once = self.most_at_once = 0
        self.problems = []

    async def act(self, path: str) -> str:
        key = current_step().idempotency_key
        self.keys[path].add(key)
        await asyncio.sleep(self.chance.random() / 200)
        if key in self.undone:
            self.problems.append(f"{path} ran after its undo")
        return key

    async def take_back(self, key: str) -> None:
        self.undone.add(key)

    async def fail(self, path: str) -> str:
        if self.is_broken:
            raise ValueError(path)
        return await self.act(path)

    async def crowd(self, path: str) -> str:
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            return await self.act(path)
        finally:
            self.at_once -= 1

    def insert(self, connection, path: str) -> None:
        connection.execute(f"INSERT INTO {self.table} VALUES ('{path}')")


def interpreter(world):
    async def walk(ctx, node):
        kind, path, branches = node
        match kind:
            case "then":
                return [done for each in branches for done in await walk(ctx, each)]
            case "together":
                async with asyncio.TaskGroup() as group:
                    tasks = [group.create_task(walk(ctx, each)) for each in branches]
                return [done for task in tasks for done in task.result()]
            case "child":
                return await ctx.child(program, branches[0])
            case "handle":
                return await (await ctx.start_child(program, branches[0])).result()
            case "fan":
                outputs = await ctx.all(program, branches, concurrency=2)
                return [done for output in outputs for done in output]
            case "do":
                await ctx.step(world.act, path, undo=world.take_back)
            case "plain":
                await ctx.step(world.act, path)
            case "fail":
                await ctx.step(world.fail, path)
            case "limited":
                await ctx.step(world.crowd, path, limit="crowd")
            case "remote":
                await ctx.remote_step("act", path)
            case "insert":
                await ctx.transaction(world.insert, path)
            case "sleep":
                await ctx.sleep(0.01)
            case "event":
                await ctx.publish("happened", {"path": path})
                await ctx.wait_for_event("happened", match={"path": path})
            case "signal":
                await ctx.signal(ctx.run_id, path)
                await ctx.wait_for_signal(path)
        return [path]

    @workflow
    async def program(ctx, node):
        return await walk(ctx, node)

    return program


class Cluster:
    def __init__(self, url, world, program):
        self.is_hostile = True
        self._url, self._world, self._program = url, world, program
        self._engines = []

    async def add_worker(self):
        store, chance = FaultyStore(self._url), self._world.chance
        engine = Engine(
            store,
            workflows=[self._program],
            handlers={"act": self._world.act},
            limits={"crowd": Limit(concurrency=LIMIT)},
            lease=2,
        )
        await engine.open()
        faults = ("unavailable", "landed", "not landed", *[None] * 40)
        store.choose = lambda batch: chance.choice(faults) if self.is_hostile else None
        self._engines.append(engine)

    async def crash_worker(self):
        engine = self._engines.pop(0)
        await engine._shut_down(engine._session)  # it writes nothing more
        engine.store.close()

    async def close(self):
        while self._engines:
            await self.crash_worker()


async def all_have_ended(client):
    unfinished = ("pending", "running", "suspended", "blocked")
    runs = await client.list_runs(status=unfinished, limit=1000)
    assert [run.blocked_reason for run in runs if run.status == "blocked"] == []
    return not runs


async def stir(cluster, client, chance, run_ids):
    for _ in range(3):
        await asyncio.sleep(chance.random() / 10)  # when it strikes is part of the generated case
        if run_ids:
            await client.cancel(chance.choice(run_ids))
        await cluster.add_worker()
        await cluster.crash_worker()
    cluster.is_hostile = False
    try:
        await until(lambda: all_have_ended(client), "all runs to end")
    except AssertionError as error:
        for run in await client.list_runs(status=("pending", "running", "suspended", "blocked")):
            error.add_note(await story_of(client, run.id))
        raise


async def story_of(client, run_id):
    run = await client.get_run(run_id)
    lines = [f"{run_id} is {run.status}, waiting for {run.waiting_for}"]
    for generation in range(1, run.generation + 1):
        lines += (await client.get_history(run_id, generation=generation)).timeline()
    return "\n".join(map(str, lines))


def first_column(connection, statement: str) -> list[str]:
    cursor = connection.execute(statement)
    return [row[0] for row in cursor] if cursor.description else []


@workflow
async def query(ctx, statement: str) -> list[str]:
    return await ctx.transaction(first_column, statement)


@pytest.mark.parametrize("seed", seeds(2))
async def test_after_failures_cancels_crashes_and_retries_each_effect_stands_once(url, seed):
    chance = random.Random(seed)
    world = World(
        chance, "effects" if url.startswith("sqlite") else f"{split_schema(url)[1]}.effects"
    )
    program = interpreter(world)
    trees = {f"r{n}": generate(chance, f"r{n}-", 3) for n in range(RUNS)}
    cluster = Cluster(url, world, program)
    async with Engine(url, workflows=[query]) as client:
        await client.run(query, f"CREATE TABLE {world.table} (path TEXT)")
        try:
            await cluster.add_worker()
            await cluster.add_worker()
            for run_id, tree in trees.items():
                await client.start(program, tree, id=run_id)
            await stir(cluster, client, chance, list(trees))

            world.is_broken, cluster.is_hostile = False, True
            for run_id in trees:
                if (await client.get_run(run_id)).status != "completed":
                    await client.retry(run_id)
            await stir(cluster, client, chance, [])
        finally:
            await cluster.close()

        for run_id, tree in trees.items():
            result = await client.wait_for_run(run_id)
            paths = [path for _, path, _ in leaves_of(tree)]
            assert result.output == paths, await story_of(client, run_id)
        for run in await client.list_runs(workflow="program", limit=1000):
            await assert_replayable(program, await client.get_history(run.id))
        rows = Counter(await client.run(query, f"SELECT path FROM {world.table}"))

    for kind, path, _ in (leaf for tree in trees.values() for leaf in leaves_of(tree)):
        if kind in ("do", "plain", "fail", "limited", "remote"):
            assert len(world.keys[path] - world.undone) == 1, (kind, path)
        assert rows[path] == (kind == "insert"), path
    assert world.problems == []
    assert world.most_at_once <= LIMIT
