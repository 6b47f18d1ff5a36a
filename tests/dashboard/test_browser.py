"""The pages in Chromium, mounted under a prefix in another application."""

import contextlib

import pytest
import pytest_asyncio
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from outlast import Engine, workflow
from outlast.dashboard import Dashboard
from tests.dashboard.support import (
    TOKEN,
    WORKFLOWS,
    agent_awaiting_approval,
    checkout,
    chromium,
    counting,
    serving,
)
from tests.support.engines import double, reaches
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    expect.set_options(timeout=PATIENCE_S * 1000)
    async with chromium() as browser:
        yield browser


@contextlib.asynccontextmanager
async def visiting(browser, *, token=None, **options):
    """Gives a worker and a tab. A script's error, or a breach of the policy, fails the test."""
    async with Engine("memory://", workflows=WORKFLOWS) as engine:
        app = Starlette(routes=[Mount("/ops/flows", Dashboard(engine, token=token))])
        async with (
            serving(app) as address,
            await browser.new_context(base_url=f"{address}/ops/flows/", **options) as context,
        ):
            page, complaints = await context.new_page(), []
            page.on("pageerror", lambda error: complaints.append(str(error)))
            page.on("console", lambda said: complaints.extend([said.text] * (said.type == "error")))
            yield engine, page
    assert [text for text in complaints if "401" not in text] == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def test_without_scripts_someone_on_call_finds_an_order_and_mends_it(browser, tmp_path):
    carrier = tmp_path / "carrier"
    async with visiting(browser, token=TOKEN, java_script_enabled=False) as (engine, page):
        await engine.start(checkout, str(carrier), id="order-42")
        await reaches(engine, "order-42", "failed")

        await page.goto("../flows")
        await page.get_by_label("The token").fill(TOKEN)
        await button(page, "Sign in").click()
        await page.get_by_role("searchbox").fill("42")
        await page.keyboard.press("Enter")
        await page.wait_for_url("search?q=42")
        await page.get_by_role("link", name="order-42").click()
        standing = page.get_by_label("How the run stands")
        await expect(standing).to_contain_text('raise ConnectionError("the carrier is away")')
        await expect(page.locator(".timeline")).to_contain_text('undo 3 refund(charge="ch_1")')

        carrier.touch()
        await expect(button(page, "Retry the run")).to_be_hidden()
        await button(page, "Retry").click()
        await button(page, "Retry the run").click()
        await expect(page.get_by_role("status")).to_have_text("The run was retried.")
        assert (await engine.wait_for_run("order-42")).output == "parcel 7"
        assert [cookie["path"] for cookie in await page.context.cookies()] == ["/ops/flows"]


async def test_a_live_page_keeps_what_was_opened_and_typed(browser):
    @workflow
    async def twice(ctx):
        while not await ctx.wait_for_signal("go"):
            await ctx.step(double, 21)

    async with visiting(browser) as (engine, page):
        engine.register(twice)
        await engine.start(twice, id="r")
        await reaches(engine, "r", "suspended")
        await page.clock.install()
        await page.goto("run?id=r")
        await page.locator(".span summary").first.click()
        await (payload := page.get_by_label("Payload of go")).fill("true")

        async def refreshed_until(text):
            while text not in await page.locator("main").inner_text():
                await page.clock.fast_forward(1_000)

        await engine.signal("r", "go", False)
        await refreshed_until("wait 3 for")
        await expect(page.locator(".timeline")).to_contain_text("returned 42")
        await expect(page.locator(".span li").first).to_be_visible()
        await expect(payload).to_be_focused()
        await expect(payload).to_have_value("true")

        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_have_text("The signal was sent.")
        await refreshed_until("Completed after")

        await engine.start(counting, id="kept", delay="1h")
        await page.goto("runs?status=pending")
        await engine.start(counting, id="newer", delay="1h")
        await refreshed_until("newer")
        await expect(page.locator("a.id")).to_have_text(["newer", "kept"])
        await engine.cancel("kept")
        await engine.start(counting, id="newest", delay="1h")
        await refreshed_until("newest")
        await expect(page.locator("a.id")).to_have_text(["newest", "newer"])


async def test_a_live_retry_stays_current_and_a_second_click_does_nothing(browser):
    async with visiting(browser) as (engine, page):
        await engine.start(checkout, "nowhere", id="r")
        await reaches(engine, "r", "failed")
        await page.clock.install()
        await page.goto("run?id=r")
        await engine.retry("r")
        await reaches(engine, "r", "failed")
        while not await page.get_by_role("link", name="Generation 1").count():
            await page.clock.fast_forward(1_000)

        await button(page, "Retry").press("Enter")
        second_click = """button => button.dispatchEvent(
            new MouseEvent("click", {detail: 2, bubbles: true, cancelable: true}))"""
        assert not await button(page, "Retry the run").evaluate(second_click)
        await button(page, "Retry the run").press("Enter")
        await expect(page.get_by_role("status")).to_have_text("The run was retried.")
        assert (await engine.get_run("r")).generation == 3


async def test_users_text_stays_text_and_fits_a_phone(browser):
    text = '"><i class=planted>../&amp;{{7*7}}' + "w" * 100

    def fail(_given):
        raise ValueError(f"{text}\ud800")

    @workflow(name=text)
    async def odd(ctx, given):
        await ctx.wait_for_signal(text)
        await ctx.step(fail, given, name=text)

    async with visiting(browser, viewport={"width": 360, "height": 700}) as (engine, page):

        async def check():
            await expect(page.locator("main")).to_contain_text(text)
            assert await page.locator(".planted").count() == 0
            assert await page.evaluate("document.documentElement.scrollWidth") == 360

        engine.register(odd)
        await engine.start(odd, {text: text}, id=text, tags=[text], signals={text: text})
        await engine.start(counting, id="..")
        await reaches(engine, text, "failed")
        agent = await agent_awaiting_approval(engine, text, text, '{"note": "<i class=planted>"}')
        for section in ("./", "workers", "runs"):
            await page.goto(section)
            await check()
        await page.locator("a.id", has_text=text).last.click()
        await expect(page.get_by_label("How the run stands")).to_contain_text(f"{text}\\ud800")
        await check()
        await page.go_back()
        await page.get_by_role("link", name="..", exact=True).click()
        await expect(page.locator("h1 .id")).to_have_text("..")

        await page.goto("agents")
        await page.locator("a.id").click()
        await expect(button(page, "Approve")).to_be_visible()
        await check()
        await button(page, "Approve").click()
        await agent.when_idle()
        assert (await agent.history())[2].text == "Paid back."
