"""Workflows for the worker processes of test_crashes.py."""

import asyncio
import os
from datetime import UTC, datetime
from decimal import Decimal

from pydantic import BaseModel

from outlast import workflow
from tests.histories.races import work
from tests.support.crashing import crash_point, note

WORDS = frozenset(f"word{number}" for number in range(12))
VALUES = [
    (1, ("two", 3.0)),
    datetime(2030, 1, 2, 3, 4, 5, 6, tzinfo=UTC),
    {1: "one", 2: [b"\xff", Decimal("1.10")]},
]
SHIFTS_ADDRESSES = [asyncio.Event() for _ in range(int(os.environ.get("PADDING", 0)))]


class Declined(Exception):
    def __init__(self, code, retry_in):
        super().__init__(f"declined with {code}")
        self.code = code
        self.retry_in = retry_in


class Card(BaseModel):
    last4: int


async def seen(what):
    note(what)


@workflow
async def two_branches(ctx):
    async def slow():
        first = await ctx.step(work, "slow1", "fast3")
        await ctx.step(crash_point)
        return [first, await ctx.step(work, "slow2"), await ctx.step(work, "slow3")]

    async def fast():
        return [await ctx.step(work, f"fast{number}") for number in (1, 2, 3)]

    return await asyncio.gather(slow(), fast())


async def quick_after_the_crash():
    if "RECOVERING" not in os.environ:
        await asyncio.Future()


@workflow
async def timed_out(ctx):
    try:
        async with asyncio.timeout(0.05):
            outcome = await ctx.step(quick_after_the_crash)
    except TimeoutError as error:
        outcome = type(error).__name__
    await ctx.step(seen, outcome)
    await ctx.step(crash_point)
    return outcome


@workflow
async def values(ctx):
    found = repr(await asyncio.gather(*(ctx.step(VALUES.__getitem__, i) for i in range(3))))
    await ctx.step(seen, found)
    await ctx.step(crash_point)
    return found


def decline():
    raise Declined(51, (1, "day"))


def read_card():
    return Card.model_validate({"last4": "none"})


def read_price():
    return Decimal("ten")


@workflow
async def exceptions(ctx):
    caught = []
    for step in (decline, read_card, read_price):
        try:
            await ctx.step(step)
        except (Declined, ValueError, ArithmeticError) as error:
            caught.append(f"{type(error).__name__} {error} {vars(error)}")
    await ctx.step(seen, repr(caught))
    await ctx.step(crash_point)
    return repr(caught)


@workflow
async def declined(ctx):
    await ctx.step(crash_point)
    await ctx.step(decline)


@workflow
async def set_gathered(ctx):
    words = list(WORDS)
    results = await asyncio.gather(*(ctx.step(work, word) for word in words))
    await ctx.step(len, WORDS)
    await ctx.step(crash_point)
    return words == results


@workflow
async def set_walked(ctx):
    for word in WORDS:
        await ctx.step(work, word)
    await ctx.step(crash_point)
