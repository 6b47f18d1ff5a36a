"""Short ways to write a conversation down, and to read it back."""

import asyncio
import json
from contextlib import aclosing

from outlast.agents import Agents, Message, ToolCall, ToolFinished, TurnEnded
from outlast.testing import ScriptedModel


def call(tool, id="", **arguments):
    return ToolCall(id, tool, json.dumps(arguments))


def message(id, text=None):
    return Message(id=id, text=text or id)


async def agent_with(engine, script, **options):
    model = ScriptedModel(script)
    return await Agents(engine, model=model, **options).open("a"), model


async def logged(agent, kind):
    return [event for event in await agent.log.events() if isinstance(event, kind)]


async def endings(agent):
    return [event.reason for event in await logged(agent, TurnEnded)]


async def outcomes(agent):
    return [event.outcome for event in await logged(agent, ToolFinished)]


async def first(agent, kind, after=0):
    async with aclosing(agent.log.follow(after=after)) as items:
        async for item in items:
            if isinstance(item, kind):
                return item
    return None


def said(messages, role=None):
    return [each.text for each in messages if role in (None, each.role)]


def assert_each_call_has_one_result(history):
    owed = []
    for each in history:
        if each.role == "tool":
            assert each.tool_call_id == owed.pop(0)
        else:
            assert owed == []
            owed = [made.id for made in each.tool_calls]
    assert owed == []


class Gate:
    """Holds a tool or a model until the test lets it go."""

    def __init__(self):
        self.reached, self.opened = asyncio.Event(), asyncio.Event()

    async def hold(self):
        self.reached.set()
        await self.opened.wait()

    def before(self, line):
        async def held(request):
            await self.hold()
            return line

        return held
