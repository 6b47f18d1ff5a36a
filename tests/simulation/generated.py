"""A scenario that makes up its own workflows, with every feature of the engine mixed in.

A workflow is a tree of `[kind, path, branches]`, which one body interprets. While the runs go on,
the scenario sends them signals and events, cancels them and retries them. In the end it mends what
fails and retries until all have completed. Then each effect must stand exactly once.
"""

import asyncio
import contextlib
import random
from collections import Counter, defaultdict

from outlast import (
    InvalidOptionError,
    Limit,
    OutlastError,
    RunFinishedError,
    RunStateError,
    current_step,
    workflow,
)

LIMITS = {"crowd": Limit(concurrency=2), "pace": Limit(rate="2/s")}
OPTIONS = {"limits": LIMITS, "skip_backoff": False, "max_runs": 6}

STEPS = ("plain", "thread", "undone", "undone thread", "broken", "flaky", "timed", "remote")
STEPS += ("remote undone", "crowded", "crowded undone", "paced")
LEAVES = (*STEPS, "insert", "sleep", "long sleep", "own signal", "own event", "event", "emit")
IN_ORDER = ("then", "then", "together", "gather")
RACES = ("race", "timeout")
FAMILIES = ("child", "named child", "handle", "fan", "settled fan", "capped child")
WITH_UNDO = ("undone", "undone thread", "flaky", "remote undone", "crowded undone")
RETRIES = 8


class World:
    """All that lies outside the engine. It goes by idempotency keys, as a good service would."""

    def __init__(self):
        self.is_broken = True
        self.keys = defaultdict(set)
        self.undone = set()
        self.calls = 0
        self.forced = set()  # runs, which owe no undo

    def act(self, path: str) -> str:
        self.keys[path].add(key := current_step().idempotency_key)
        self.calls += 1
        return f"{key} {self.calls}"

    def take_back(self, receipt: str) -> None:
        self.undone.add(receipt.split()[0])


world = World()


def act_on_thread(path: str) -> str:
    return world.act(path)


def take_back_on_thread(receipt: str) -> None:
    world.take_back(receipt)


async def act(path: str) -> str:
    receipt = world.act(path)
    await asyncio.sleep(0.002)
    return receipt


async def take_back(receipt: str) -> None:
    world.take_back(receipt)


async def act_once_mended(path: str) -> str:
    if world.is_broken:
        raise ValueError(path)
    return world.act(path)


def act_on_second_try(path: str) -> str:
    if current_step().attempt == 1:
        raise ConnectionError(path)
    return world.act(path)


def insert(connection, path: str) -> None:
    connection.execute("INSERT INTO effects VALUES (?)", (path,))


# The body


async def walk(ctx, node):
    """Gives the paths of the leaves that are sure to be done."""
    kind, path, branches = node
    if not branches:
        await do_leaf(ctx, kind, path)
        return [path]
    if kind in RACES:
        await race(ctx, kind, branches)
        return []
    return [path for done in await branch_out(ctx, kind, path, branches) for path in done]


async def do_leaf(ctx, kind, path):
    match kind:
        case "plain":
            await ctx.step(act, path)
        case "thread":
            await ctx.step(act_on_thread, path)
        case "undone":
            await ctx.step(act, path, undo=take_back)
        case "undone thread":
            await ctx.step(act_on_thread, path, undo=take_back_on_thread)
        case "broken":
            await ctx.step(act_once_mended, path)
        case "flaky":
            await ctx.step(act_on_second_try, path, attempts=2, backoff=0.3, undo=take_back)
        case "timed":
            await ctx.step(act_on_thread, path, timeout=0.1, attempts=20, backoff=0)
        case "remote":
            await ctx.remote_step("act", path, timeout=0.5, attempts=100)
        case "remote undone":
            await ctx.remote_step("act", path, undo="take back")
        case "crowded":
            await ctx.step(act, path, limit="crowd")
        case "crowded undone":
            await ctx.step(act_on_thread, path, limit="crowd", undo=take_back)
        case "paced":
            await ctx.step(act, path, limit="pace")
        case "insert":
            await ctx.transaction(insert, path)
        case "sleep":
            await asyncio.sleep(0.02)
        case "long sleep":
            await ctx.sleep("1 day")
        case "own signal":
            await ctx.signal(ctx.run_id, path)
            await ctx.wait_for_signal(path)
        case "own event":
            await ctx.publish("happened", {"path": path})
            await ctx.wait_for_event("happened", match={"path": path})
        case "event":
            await impatiently(ctx.wait_for_event, "happened", match={"path": path})
        case "signals":
            got = [await impatiently(ctx.wait_for_signal, path) for _ in range(2)]
            assert got == [1, 2], f"the signals came as {got}"
        case "emit":
            ctx.emit(path)


async def impatiently(wait, name, **options):
    for timeout in (0.01, 1.5):
        with contextlib.suppress(TimeoutError):
            return await wait(name, timeout=timeout, **options)
    return await wait(name, **options)


async def branch_out(ctx, kind, path, branches):
    jobs = [{"laps": [each], "done": []} for each in branches]
    match kind:
        case "then":
            return [await walk(ctx, each) for each in branches]
        case "together":
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(walk(ctx, each)) for each in branches]
            return [task.result() for task in tasks]
        case "gather":
            return await asyncio.gather(*(walk(ctx, each) for each in branches))
        case "child":
            return [await ctx.child(plain, job) for job in jobs]
        case "named child":
            return [await ctx.child(plain, job, id=f"{path}#{n}") for n, job in enumerate(jobs)]
        case "capped child":
            return await ctx.all(capped, jobs)
        case "handle":
            return [await (await ctx.start_child(plain, job)).result() for job in jobs]
        case "fan":
            return await ctx.all(plain, jobs, concurrency=2)
        case "settled fan":
            await ctx.all_settled(plain, jobs)
            return []


async def race(ctx, kind, branches):
    if kind == "timeout":
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.02):
                for each in branches:
                    await walk(ctx, each)
        return
    tasks = [asyncio.create_task(walk(ctx, each)) for each in branches]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
            task.add_done_callback(lambda task: task.cancelled() or task.exception())


async def run_laps(ctx, job):
    done = job["done"] + await walk(ctx, job["laps"][0])
    if job["laps"][1:]:
        await ctx.continue_as_new({"laps": job["laps"][1:], "done": done})
    return done


@workflow
async def plain(ctx, job):
    return await run_laps(ctx, job)


@workflow(concurrency=1)
async def capped(ctx, job):
    return await run_laps(ctx, job)


@workflow(singleton=lambda job: "one")
async def exclusive(ctx, job):
    return await run_laps(ctx, job)


WORKFLOWS = (plain, capped, exclusive)


# Making it up


class Author:
    """Each uses only some of the features, so that those meet each other often."""

    def __init__(self):
        self.leaves = random.sample([*LEAVES, "signals"], random.randint(2, 6))
        self.branches = random.sample([*IN_ORDER, *RACES, *FAMILIES], random.randint(1, 4))
        self.workflows = random.choice([[plain], [plain], [capped], [exclusive, exclusive, plain]])

    def tree(self, path, depth, *, is_in_child=False):
        if depth == 0 or random.random() < 0.2:
            kind = random.choice(self.leaves)
            return ["own signal" if kind == "signals" and is_in_child else kind, path, []]
        kind = random.choice(self.branches)
        is_in_child |= kind in FAMILIES
        width = random.choice((1, 2, 2, 3) if kind in FAMILIES else (2, 2, 3))
        paths = (f"{path}{n}" for n in range(width))
        return [kind, path, [self.tree(each, depth - 1, is_in_child=is_in_child) for each in paths]]

    def laps(self, run_id):
        count = random.choice((1, 1, 1, 2))
        return [self.tree(f"{run_id}-{n}", random.choice((1, 1, 2))) for n in range(count)]


def leaves_of(trees, *, is_sure=True):
    """The kind and the path of each, and whether it is sure to be done."""
    for kind, path, branches in trees:
        if not branches:
            yield kind, path, is_sure
        yield from leaves_of(branches, is_sure=is_sure and kind not in (*RACES, "settled fan"))


# The scenario


async def scenario(t):
    world.__init__()
    author = Author()
    roots = {f"r{n}": author.laps(f"r{n}") for n in range(random.choice((1, 1, 2, 3)))}
    leaves = list(leaves_of(tree for laps in roots.values() for tree in laps))
    prepare_for(t, leaves)

    retried = await asyncio.gather(*(see_to(t, author, *root) for root in roots.items()))
    world.is_broken = False
    for _ in range(RETRIES):
        await t.tick("1 day", stepwise=True)
        statuses = [(await t.engine.get_run(run_id)).status for run_id in roots]
        if set(statuses) == {"completed"}:
            break
        for run_id, status in zip(roots, statuses, strict=True):
            if status in ("failed", "cancelled"):
                check_that_all_was_undone(run_id, roots[run_id])
                retried.append(await try_to_retry(t, run_id))
                await send_mail(t, run_id, roots[run_id])

    for run_id, laps in roots.items():
        result = await t.finish(run_id, max_timers=100)
        assert result.output == [path for _, path, is_sure in leaves_of(laps) if is_sure], result
    await check_effects(t, leaves, was_retried=any(retried))
    if any(retried):
        await check_that_results_stood(t)


def prepare_for(t, leaves):
    kinds = {kind for kind, _, _ in leaves}
    if "insert" in kinds:
        t.sql("CREATE TABLE effects (path TEXT)")
    if kinds & {"remote", "remote undone"}:
        t.transport.handle("act", act)
        t.transport.handle("take back", take_back_on_thread)


async def see_to(t, author, run_id, laps):
    """Start a run and meddle with it. Gives whether it was retried."""
    workflow, plan = random.choice(author.workflows), {"laps": laps, "done": []}
    if random.random() < 0.5:
        await start_on_a_worker(t, workflow, plan, run_id)
    await t.engine.start(workflow, plan, id=run_id)
    deeds = ["mail", *random.choice([[], [], ["cancel"], ["cancel", "retry"], ["force", "retry"]])]
    was_retried = False
    for deed in random.sample(deeds, len(deeds)):
        await asyncio.sleep(random.choice((0, 0.002, 0.005, 0.02, 0.3, 1.5)))
        if deed == "mail":
            await send_mail(t, run_id, laps)
        elif deed != "retry":
            world.forced.update([run_id] if deed == "force" else [])
            await t.engine.cancel(run_id, force=deed == "force")
        elif await try_to_retry(t, run_id):
            was_retried = True
            await send_mail(t, run_id, laps)
    return was_retried


async def start_on_a_worker(t, workflow, plan, run_id):
    """As a web server does that is also a worker. It may fail or die, so the caller repeats it."""

    async def start():
        node.errands += 1
        with contextlib.suppress(OutlastError):
            await node.engine.start(workflow, plan, id=run_id)
        node.errands -= 1

    await asyncio.sleep(0.02)
    if workers := t._cluster.workers:
        (node := random.choice(workers)).spawn(start)
        await asyncio.sleep(random.choice((0, 0.001, 0.02, 0.02)))


async def try_to_retry(t, run_id):
    with contextlib.suppress(RunStateError):
        return bool(await t.engine.retry(run_id))
    return False


async def send_mail(t, run_id, laps):
    """Each has an id, so it may all be sent again."""
    for kind, path, _ in leaves_of(laps):
        if kind == "event":
            await t.engine.publish("happened", {"path": path}, id=path)
    with contextlib.suppress(RunFinishedError):
        for kind, path, _ in leaves_of(laps):
            for number in (1, 1, 2) if kind == "signals" else ():
                await t.engine.signal(run_id, path, number, id=f"{path}/{number}")
                await asyncio.sleep(random.choice((0, 0, 0.05)))


def check_that_all_was_undone(run_id, laps):
    """A lap that has ended, like a child that has, is not undone."""
    for kind, path, branches in laps[-1:] if run_id not in world.forced else ():
        if kind in WITH_UNDO:
            assert world.keys[path] <= world.undone, f"{kind} {path} was not undone"
        for branch in branches if kind not in FAMILIES else ():
            check_that_all_was_undone(run_id, [branch])


async def check_effects(t, leaves, *, was_retried):
    kinds = {kind for kind, _, _ in leaves}
    counts = Counter({path: len(keys - world.undone) for path, keys in world.keys.items()})
    counted = {*STEPS, "insert"}
    if "insert" in kinds:
        counts.update(path for (path,) in t.sql("SELECT path FROM effects"))
    if "emit" in kinds and not was_retried:
        counted.add("emit")
        for run in await t.engine.list_runs(status=("completed", "failed", "cancelled")):
            counts.update([path async for path in t.engine.stream(run.id)])
    for kind, path, is_sure in leaves:
        if kind in counted:
            assert counts[path] in ((1,) if is_sure else (0, 1)), f"{kind} {path}: {counts[path]}"


async def check_that_results_stood(t):
    """No retry may have a step run again under a key whose result was recorded."""
    calls = defaultdict(set)
    for run in await t.engine.list_runs():
        for generation in range(1, run.generation + 1) if run.generation > 1 else ():
            with contextlib.suppress(InvalidOptionError):  # `continue_as_new` keeps no history
                for step in (await t.engine.get_history(run.id, generation=generation)).steps():
                    if step.output is not None:
                        calls[step.output.split()[0]].add(step.output)
    assert [receipts for receipts in calls.values() if len(receipts) > 1] == []
