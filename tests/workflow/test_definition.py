"""What `@workflow` accepts, with annotations that are only text."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from outlast import (
    Context,
    Engine,
    InvalidInputError,
    InvalidOptionError,
    SerializationError,
    WorkflowCodeError,
    workflow,
)
from tests.workflow.helpers import park, resume, run

if TYPE_CHECKING:
    from fractions import Fraction


@workflow
async def early(ctx: Context, order: Order) -> list[Order]:
    """Names a class that is defined below it."""
    return [await ctx.step(double, order, None)]


def double(order: Order, unresolvable: Fraction | None) -> Order:
    return Order(order.total * 2)


@dataclass
class Order:
    total: int


async def test_an_annotation_may_name_a_class_that_is_defined_later():
    assert await run(early, {"total": "4"}) == [Order(8)]


async def test_an_annotation_may_name_a_local_class():
    @dataclass
    class Parcel:
        weight: int

    @workflow
    async def body(ctx: Context, parcel: Parcel) -> list[Parcel]:
        return [parcel]

    assert await run(body, {"weight": 2}) == [Parcel(2)]


async def test_an_input_annotation_that_cannot_be_resolved_is_named():
    async def body(ctx: Context, share: Fraction) -> None:
        pass

    with pytest.raises(WorkflowCodeError, match=r'"Fraction".*not under TYPE_CHECKING'):
        await run(body, 1)


async def test_an_output_annotation_that_cannot_be_resolved_is_named_before_any_run():
    async def body(ctx: Context) -> Fraction:
        return 1

    with pytest.raises(WorkflowCodeError, match="not under TYPE_CHECKING"):
        Engine("memory://", workflows=[body])


async def test_a_steps_annotation_that_cannot_be_resolved_matters_only_beyond_plain_data():
    def identity(value) -> Fraction:
        return value

    async def body(ctx: Context) -> None:
        assert await ctx.step(identity, (1, 2)) == (1, 2)
        assert await ctx.step(identity, Order(1), returns=Order) == Order(1)
        await ctx.step(identity, Order(2))

    with pytest.raises(SerializationError, match='"Fraction" cannot be resolved'):
        await run(body)


async def test_an_input_that_does_not_fit_is_refused_and_starts_nothing():
    async def takes_none(ctx):
        pass

    async with Engine("memory://", workflows=[early, takes_none]) as engine:
        with pytest.raises(InvalidInputError, match="total"):
            await engine.start(early, {"total": "many"})
        with pytest.raises(InvalidInputError, match="takes no input"):
            await engine.start(takes_none, 1)
        assert await engine.list_runs() == []


async def test_a_default_input_is_recorded_so_that_changing_it_changes_no_run(url):
    def body_with(default):
        async def body(ctx: Context, count: int = default) -> int:
            await ctx.wait_for_signal("go")
            return count

        return body

    await park(url, body_with(3))
    assert await resume(url, body_with(4)) == 3


async def test_a_workflow_can_be_called_as_a_part_of_another():
    async def body(ctx: Context) -> int:
        return (await early(ctx, Order(1)))[0].total

    assert await run(body) == 2


async def test_a_class_is_built_anew_for_a_replay(url):
    @workflow
    class Counter:
        count = 0

        async def run(self, ctx: Context) -> int:
            self.count += 1
            await ctx.wait_for_signal("go")
            return self.count

    await park(url, Counter)
    assert await resume(url, Counter) == 1


def test_a_workflow_keeps_its_name_and_docstring():
    assert (early.name, early.version, early.__name__) == ("early", "1", "early")
    assert early.__doc__ == "Names a class that is defined below it."


async def no_context(): ...
async def two_inputs(ctx, first, second): ...
async def keyword_input(ctx, *, order): ...
async def any_inputs(ctx, *orders): ...
async def fine(ctx): ...
async def generator(ctx):
    yield


class SyncRun:
    def run(self, ctx): ...


@pytest.mark.parametrize("target", [double, generator, Order, SyncRun, "checkout"])
def test_what_is_not_async_cannot_be_a_workflow(target):
    with pytest.raises(WorkflowCodeError, match="cannot be a workflow"):
        workflow(target)


@pytest.mark.parametrize("target", [no_context, two_inputs, keyword_input, any_inputs])
def test_a_workflow_takes_ctx_and_at_most_one_input(target):
    with pytest.raises(WorkflowCodeError, match=f'"{target.__name__}" takes .* at most one input'):
        workflow(target)


@pytest.mark.parametrize(
    ("options", "explanation"),
    [
        ({"name": ""}, "workflow name: it is empty"),
        ({"version": 2}, "version: it must be a str"),
        ({"tags": "billing"}, r"tags=\['billing'\]"),
        ({"tags": map(str, range(65))}, "at most 64"),
    ],
)
def test_a_malformed_option_is_named(options, explanation):
    with pytest.raises(InvalidOptionError, match=explanation):
        workflow(**options)(fine)


def test_a_factory_is_refused_for_a_function():
    with pytest.raises(InvalidOptionError, match="a factory builds classes"):
        Engine("memory://").register(fine, factory=lambda cls: cls())
