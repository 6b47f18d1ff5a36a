"""Workflows to look at, and ways to look: a client, a web server on this loop, and Chromium."""

import asyncio
import contextlib
import html
import re
import shutil
import socket
from pathlib import Path

import httpx
import uvicorn

from outlast import workflow
from outlast.agents import Agents, ToolCall, tool
from outlast.testing import ScriptedModel
from tests.support.engines import double, doubling, listening
from tests.support.waiting import until

_QUIET = ("--disable-gpu", "--disable-quic", "--disable-background-networking")
TOKEN = "a-token-of-some-length"


def charge() -> str:
    return "ch_1"


def refund(charge: str) -> None: ...


def ship(carrier: str) -> str:
    if not Path(carrier).exists():
        raise ConnectionError("the carrier is away")
    return "parcel 7"


@workflow
async def checkout(ctx, carrier: str) -> str:
    await ctx.step(charge, undo=refund)
    return await ctx.step(ship, carrier)


@workflow
async def counting(ctx):
    return await ctx.wait_for_signal("go", int)


@workflow
async def echoing(ctx, value):
    await ctx.step(lambda: value, name="echo")
    return value


@workflow
async def chain(ctx, steps: int):
    for number in range(steps):
        await ctx.step(double, number)


WORKFLOWS = [checkout, counting, echoing, chain, doubling, listening]


async def agent_awaiting_approval(engine, id="ticket-7", says="Refund me.", arguments="{}"):
    @tool(needs_approval=True)
    async def pay_back(note: str = "") -> str:
        return "Paid back."

    model = ScriptedModel([ToolCall("1", "pay_back", arguments), "That is settled."])
    agent = await Agents(engine, model=model, tools=[pay_back]).open(id)
    await agent.followup(says)
    await until(agent.approvals)
    return agent


def client_of(app, address="http://localhost", peer="127.0.0.1"):
    """It calls the app itself, and opens no connection."""
    transport = httpx.ASGITransport(app, client=(peer, 1))
    return httpx.AsyncClient(transport=transport, base_url=address, follow_redirects=True)


def text_of(response, status=200):
    text = " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())
    assert response.status_code == status, text
    return text


def link_in(response, label):
    found = re.search(rf'<a [^>]*href="([^"]*)"[^>]*>{label}</a>', response.text)
    return found and response.url.join(html.unescape(found[1]))


def form_in(response, action):
    """What its button sends with nothing filled in."""
    form = re.search(rf'<form id="{action}".*?</form>', response.text, re.DOTALL)[0]
    return dict(re.findall(r'type="hidden" name="(\w+)" value="(.*?)"', form), action=action)


def standing_of(response):
    """The top of a run's page."""
    return text_of(response).partition("Timeline")[0]


def runs_in(response):
    return re.findall(r'<tr data-key="([^"]*)"', response.text)


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()


@contextlib.asynccontextmanager
async def serving(app):
    """Gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = _Server(uvicorn.Config(app, lifespan="off", ws="none", log_config=None))
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await task


@contextlib.asynccontextmanager
async def chromium():
    from playwright.async_api import async_playwright

    path = shutil.which("chromium")
    assert path, "Chromium is not on the PATH. Install it, as with: apt-get install chromium"
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=path, args=_QUIET)
        try:
            yield browser
        finally:
            await browser.close()
