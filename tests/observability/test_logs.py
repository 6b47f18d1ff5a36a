"""Each record about a run says which run."""

import logging

import pytest

from outlast import Engine, RunLogFilter, current_step, workflow

shop = logging.getLogger("shop")


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.DEBUG)
    caplog.handler.addFilter(added := RunLogFilter())
    form = logging.Formatter("%(run_id)s %(step)s %(attempt)s %(message)s")
    yield lambda: [form.format(each) for each in caplog.records if each.name != "asyncio"]
    caplog.handler.removeFilter(added)


def charge(_=None):
    shop.info("charging")
    if current_step().attempt == 1 and current_step().name == "charge":
        raise ConnectionError("no route")


@workflow
async def checkout(ctx):
    ctx.log.info("begun")
    await ctx.step(charge, attempts=2, backoff="1ms")
    await ctx.remote_step("label", None)


async def test_the_filter_puts_the_run_on_the_records_of_any_logger(lines):
    async with Engine("memory://", workflows=[checkout], handlers={"label": charge}) as engine:
        await engine.run(checkout, id="r")
        shop.info("outside")
        shop.info("its own", extra={"run_id": "mine"})
    assert lines() == [
        "r - - begun",
        "r charge 1 charging",
        'r charge 1 Step "charge" will be tried again in 1ms. Attempt 1 failed with '
        "ConnectionError: no route",
        "r charge 2 charging",
        "r label 1 charging",
        'r - - "checkout" ended as completed',
        "- - - outside",
        "mine - - its own",
    ]


async def test_a_run_that_a_step_starts_does_not_log_as_that_step(lines):
    @workflow
    async def inner(ctx):
        ctx.log.info("inside")

    async def start_another():
        await engine.run(inner, id="inner")

    @workflow
    async def outer(ctx):
        await ctx.step(start_another)

    async with Engine("memory://", workflows=[inner, outer]) as engine:
        await engine.run(outer, id="outer")
    assert lines()[:2] == ["inner - - inside", 'inner - - "inner" ended as completed']


async def test_the_engines_warnings_about_a_run_have_its_id(caplog):
    def fail():
        raise ValueError

    @workflow
    async def careless(ctx):
        await ctx.wait_for_signal("go", int)
        try:
            await ctx.step(fail, attempts=2, retry_on=lambda error: 1 / 0)
        except ValueError:
            ctx.sleep(1)

    signals = [("go", "no number"), ("go", 1)]
    async with Engine("memory://", workflows=[careless], on_step=lambda *_: 1 / 0) as engine:
        await engine.run(careless, id="r", signals=signals)
    for phrase in ("rejected", "retry_on", "on_step", "never awaited"):
        assert [each.run_id for each in caplog.records if phrase in each.message] == ["r"]


async def test_an_ending_that_no_worker_saw_is_logged_too(lines):
    async with Engine("memory://", work=False) as client:
        await client.start("checkout", id="r")
        await client.cancel("r")
    assert lines() == ["r - - The run was cancelled by force, or before it began."]
