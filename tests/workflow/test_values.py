"""What crosses between a step, the journal and the body is the same value, or is refused."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass

import pytest

from outlast import Engine, SerializationError, Status, StepError
from tests.workflow.helpers import echo, park, place, reason_on_resuming, resume, run


@dataclass
class Receipt:
    total: int


@dataclass
class TaxedReceipt:
    total: int
    tax: int


@dataclass
class MendedReceipt:
    total: int
    tax: int = 0


def holding_itself():
    (value := []).append(value)
    return value


async def test_the_body_gets_a_decoded_copy_on_the_first_run_too():
    kept = [1]

    async def body(ctx):
        (await ctx.step(lambda: kept, name="fetch")).append(2)
        return (await ctx.step(Receipt, 10)).total

    assert await run(body) == 10
    assert kept == [1]


@pytest.mark.parametrize(
    "make",
    [lambda: {"a": [object()]}, holding_itself, lambda: "x" * (17 << 20), lambda: iter([1])],
    ids=["unknown class", "cycle", "huge", "iterator"],
)
async def test_a_result_that_the_codec_cannot_hold_fails_the_step_without_a_retry(make):
    calls = []

    def fetch():
        calls.append("fetch")
        return make()

    async def body(ctx):
        await ctx.step(fetch, attempts=3, backoff=0)

    with pytest.raises(SerializationError, match='The result of step "fetch" cannot be stored'):
        await run(body)
    assert calls == ["fetch"]


async def test_an_output_that_the_codec_cannot_hold_fails_the_run():
    async def body(ctx):
        return {"client": object()}

    with pytest.raises(SerializationError, match=r'output of workflow "shop".*client'):
        await run(body)


async def test_an_error_that_the_codec_cannot_hold_is_a_step_error_every_time(url):
    seen = []

    def explode():
        error = KeyError("lost")
        error.connection = object()
        raise error

    async def body(ctx):
        try:
            await ctx.step(explode)
        except StepError as error:
            seen.append((error.type, error.message))
        await ctx.wait_for_signal("go")

    await park(url, body)
    await resume(url, body)
    assert seen == [("KeyError", "'lost'")] * 2


async def test_text_that_a_database_may_choke_on_survives_in_results_and_errors(url):
    awkward = 'nul \0, half a pair \ud800, \n,\t"value": \u2028'

    def complain():
        raise ValueError(awkward)

    async def body(ctx):
        try:
            await ctx.step(complain)
        except ValueError as error:
            result = await ctx.step(echo, awkward)
            await ctx.wait_for_signal("go")
            return result, error.args[0]

    await park(url, body)
    assert await resume(url, body) == (awkward, awkward)


async def test_a_recorded_result_that_no_longer_decodes_blocks_until_the_type_is_mended(url):
    handled = []

    def body_with(returns):
        async def body(ctx):
            try:
                receipt = await ctx.step(Receipt, 10, returns=returns)
            except Exception as error:
                handled.append(error)
            await ctx.wait_for_signal("go")
            return repr(receipt)

        return body

    await park(url, body_with(Receipt))
    reason = await reason_on_resuming(url, changed := body_with(TaxedReceipt))

    assert place(changed, "ctx.step") in reason
    assert 'The result of step 1 "Receipt" does not decode' in reason
    assert "tax" in reason
    assert handled == []
    assert await resume(url, body_with(MendedReceipt)) == "MendedReceipt(total=10, tax=0)"


async def test_a_recorded_input_that_no_longer_decodes_blocks(url):
    def body_with(input_type):
        async def body(ctx, receipt: input_type):
            await ctx.wait_for_signal("go")

        return body

    await park(url, body_with(Receipt), Receipt(10))
    assert "The input does not decode" in await reason_on_resuming(url, body_with(TaxedReceipt))


async def test_a_signal_that_was_read_and_no_longer_decodes_blocks(url):
    def body_with(payload_type):
        async def body(ctx):
            await ctx.wait_for_signal("paid", payload_type)
            await ctx.wait_for_signal("go")

        return body

    async with Engine(url, work=False) as client:
        await (await client.start("shop", id="r")).signal("paid", Receipt(10))
    await park(url, body_with(Receipt))
    reason = await reason_on_resuming(url, body_with(TaxedReceipt))
    assert 'The signal "paid" does not decode' in reason


class Gone(Exception):
    pass


async def test_a_recorded_exception_whose_class_is_gone_blocks(url, monkeypatch):
    def explode():
        raise Gone

    async def body(ctx):
        try:
            await ctx.step(explode)
        except Exception:
            await ctx.wait_for_signal("go")

    await park(url, body)
    monkeypatch.delitem(globals(), "Gone")
    assert "Bring the class back" in await reason_on_resuming(url, body)


async def test_one_undecodable_row_leaves_listings_working(url):
    async def body(ctx):
        return "fine"

    async with Engine(url, workflows=[body]) as engine:
        for run_id in ("good", "bad"):
            await engine.run(body, id=run_id)
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as database, database:
        database.execute("UPDATE outlast_runs SET detail = '{', result = '{' WHERE id = 'bad'")

    async with Engine(url, work=False) as client:
        runs = await client.list_runs()
        assert {run.id: run.status for run in runs} == dict.fromkeys(
            ("good", "bad"), Status.COMPLETED
        )
        assert (await client.get_run("good")).output == "fine"
        with pytest.raises(SerializationError, match='run "bad" does not decode'):
            _ = (await client.get_run("bad")).output
