"""The support agent, tested at each tier, from the lowest that can show a behaviour.

`support_agent.json` was recorded from SmolLM2-360M-Instruct behind llama-server. To record again,
as any change to the instructions, the tools or the questions calls for, delete that file and run:

    make real-model ARGS="--serve --port 8089"    # in another terminal
    export OPENAI_BASE_URL=http://127.0.0.1:8089/v1 OPENAI_MODEL=SmolLM2-360M-Instruct
    export OPENAI_API_KEY=local-key-of-llama-server
    OUTLAST_RECORD=1 pytest tests/examples/test_support_agent.py -k real_model

So small a model looks an order up unbidden, but refunds only when it is told which tool to call.
Asked plainly, it says that it has refunded, and calls nothing.
"""

import os
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import pytest

from examples.support_agent import Shop, pass_on_news, support
from outlast.agents import (
    ApprovalRequested,
    Message,
    OpenAIModel,
    Services,
    ToolCall,
    TurnEnded,
)
from outlast.testing import (
    RecordedModel,
    ScriptedModel,
    crash_everywhere,
    create_inbox_stub,
    mount_agent_loop_test_dependencies,
    mount_agent_loop_test_harness,
)
from tests.support import forking
from tests.support.examples import EXAMPLES

RECORDING = Path(__file__).with_name("support_agent.json")
LOOK_UP = ToolCall("1", "get_order", '{"order_id": "1002"}')


def refund_of(euros):
    return ToolCall("2", "refund_order", f'{{"order_id": "1002", "euros": {euros}}}')


def refunds_in(shop):
    with closing(sqlite3.connect(shop.path)) as db:
        return db.execute("SELECT order_id, cents FROM refunds").fetchall()


async def tell(agent, text, *, approve):
    """Takes one turn, answers its approvals, and gives those."""
    asked, seen = [], await agent.log.last_number()
    await agent.followup(text)
    async for item in agent.log.follow(after=seen):
        if isinstance(item, ApprovalRequested):
            asked.append(item)
            await (agent.approve(item.id) if approve else agent.deny(item.id, "It was found."))
        elif isinstance(item, TurnEnded):
            assert item.reason == "completed", item.detail
            break
    return asked


async def results_of(agent):
    return [each.text for each in await agent.history() if each.role == "tool"]


@pytest.fixture
def shop(tmp_path):
    return Shop(tmp_path / "shop.db")


# A stub inbox, for code that only edits the queues


async def test_later_news_of_an_order_replaces_the_unread():
    inbox = create_inbox_stub()
    await pass_on_news(inbox, "1002", "is lost")
    await pass_on_news(inbox, "1003", "is late")
    await pass_on_news(inbox, "1002", "was found")

    assert [each.text for each in await inbox.pending("next-step")] == [
        "The carrier says: order 1002 was found.",
        "The carrier says: order 1003 is late.",
    ]


# The real inbox, for what the loop claims


async def test_news_wakes_nobody_and_is_claimed_ahead_of_the_question():
    async with Services() as services:
        await mount_agent_loop_test_dependencies(services)
        harness = await mount_agent_loop_test_harness(services)
        agent = await harness.create("ticket-7")
        await agent.inbox.append("next-turn", Message(id="question", text="Where is my lamp?"))

        await pass_on_news(agent.inbox, "1002", "was found")

        assert (await agent.info()).turns == 0
        claimed = await harness.claim(agent, "next-turn", 1)
        assert [each.id for each in claimed] == ["carrier-1002", "question"]


# A scripted model, for tools, approvals and whole turns


async def test_a_refund_that_is_denied_pays_nothing(outlast_engine, shop):
    model = ScriptedModel([LOOK_UP, refund_of(20), "Your lamp is on its way."])
    agent = await support(outlast_engine.engine, model, shop).open("ticket-7")

    [asked] = await tell(agent, "My lamp never came.", approve=False)

    assert asked.tool == "refund_order"
    assert refunds_in(shop) == []
    assert await results_of(agent) == [
        "The lamp is lost. Up to 20.00 euros can be refunded.",
        "The call was denied. It was found.",
    ]


async def test_approved_refunds_never_exceed_what_was_paid(outlast_engine, shop):
    model = ScriptedModel([*map(refund_of, [12.35, 8, -1, 0.001]), "That is all I can do."])
    agent = await support(outlast_engine.engine, model, shop).open("ticket-7")

    await tell(agent, "I want more.", approve=True)

    assert refunds_in(shop) == [("1002", 1235)]
    assert (await results_of(agent))[1:] == ["ValueError: Give whole cents, up to 7.65 euros."] * 3


# Recorded traffic, for what a real model makes of the instructions and the tools


@pytest.fixture
def recorded_model():
    if not os.environ.get("OUTLAST_RECORD"):
        return RecordedModel(RECORDING)
    name, url = os.environ["OPENAI_MODEL"], os.environ["OPENAI_BASE_URL"]
    options = {"temperature": 0, "max_tokens": 60}
    return RecordedModel(RECORDING, OpenAIModel(name, base_url=url, options=options))


async def test_a_real_model_looks_the_order_up_and_refunds_it(outlast_engine, shop, recorded_model):
    async with support(outlast_engine.engine, recorded_model, shop) as agents:
        agent = await agents.open("ticket-7")
        assert "lost" in await agent.ask("What is the status of order 1002?")

        order = "Call the tool refund_order with order_id 1002 and euros 20."
        assert len(await tell(agent, order, approve=True)) == 1

    assert refunds_in(shop) == [("1002", 2000)]


# Crashes, for what must happen exactly once


def test_no_crash_loses_a_refund_or_pays_it_twice(tmp_path):
    async def scenario(t):
        shop = Shop(Path(tempfile.mkdtemp(dir=tmp_path), "shop.db"))
        # Only a part, or the order's own total would stop a second payment.
        model = ScriptedModel([refund_of(5), "Five euros are on their way."])
        agent = await support(t.engine, model, shop).open("ticket-7")

        await tell(agent, "My lamp was late.", approve=True)

        assert refunds_in(shop) == [("1002", 500)]
        assert await results_of(agent) == ["Refunded 5.00 euros."]

    crash_everywhere(scenario)


# The command line


def test_the_chat_says_how_to_name_a_model(tmp_path):
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENAI_")}
    chat = ["-m", "outlast.cli", "chat", f"{EXAMPLES}/support_agent.py:support", "--id", "t"]
    done = forking.run([sys.executable, "-B", *chat], cwd=tmp_path, env=env, stdin=subprocess.PIPE)

    assert done.returncode == 2
    assert done.stderr.startswith("Error: No model is named. Set OPENAI_BASE_URL")
    assert list(tmp_path.iterdir()) == []
