"""A child ends while its parent's turn, on another engine, still holds the run."""

import asyncio
from typing import Any, Literal, get_args

from outlast._model.durations import Duration, to_seconds
from outlast._workflow.context import Context
from outlast._workflow.decorator import workflow
from outlast.testing._cluster import PATIENCE_S, Cluster, expect
from outlast.transports.contract import Transport

Wait = Literal["child", "all", "all_settled"]
Death = Literal["no engine", "the parent's engine", "the child's engine"]


async def assert_mid_turn_child_wake(
    transport: Transport, *, patience: Duration = PATIENCE_S
) -> None:
    """The parent must end with the clock frozen and no poll, also if either engine dies just then.

    It tries `child`, `all` and `all_settled`, and raises an `AssertionError` at the first failure.
    """
    for wait in get_args(Wait):
        for death in get_args(Death):
            try:
                async with Cluster(transport, to_seconds(patience, "patience")) as cluster:
                    await _play(cluster, wait, death)
            except AssertionError as error:
                raise AssertionError(f"With ctx.{wait}, when {death} dies: {error}") from error


async def _play(cluster: Cluster, wait: Wait, death: Death) -> None:
    children: list[str] = []
    is_held, child_may_end, turn_may_end = asyncio.Event(), asyncio.Event(), asyncio.Event()

    async def work(run_id: str) -> None:
        children.append(run_id)
        await child_may_end.wait()

    async def hold_the_run() -> None:
        is_held.set()
        await turn_may_end.wait()

    @workflow
    async def child(ctx: Context, number: int) -> int:
        await ctx.step(work, ctx.run_id)
        return number

    async def outputs_of_children(ctx: Context) -> list[Any]:
        if wait == "child":
            return [await ctx.child(child, 7)]
        if wait == "all":
            return list(await ctx.all(child, [7]))
        return [result.output for result in await ctx.all_settled(child, [7])]

    @workflow
    async def parent(ctx: Context) -> list[Any]:
        outputs, _ = await asyncio.gather(outputs_of_children(ctx), ctx.step(hold_the_run))
        return list(outputs)

    client = await cluster.engine(work=False)
    parents, childs = await cluster.engine(parent), await cluster.engine(child)
    await client.start(parent, id="parent", priority=3)
    await cluster.until(lambda: children and is_held.is_set(), "the child to begin")
    # So the parent's engine will put the run away without knowing that its child has ended.
    cluster.deafen(parents)
    child_may_end.set()
    await cluster.ended(children[0])
    if death == "the parent's engine":
        await cluster.engine(parent)
        await cluster.kill(parents)
    elif death == "the child's engine":
        await cluster.kill(childs)
    turn_may_end.set()
    await cluster.until(lambda: cluster.put_away("parent"), "the parent's turn to end")
    expect(await cluster.output(client, "parent"), [7], "The parent's output")
    expect(len(children), 1, "How often the child's step ran")
    cluster.expect_dispatched("parent", times=2)
