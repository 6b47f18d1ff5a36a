"""A worker that streams until it is told to go on, and is killed inside its second payment."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from outlast import Engine
from outlast.agents import Agents, CustomEvent, Message, Model, ModelAnswer, ToolCall


async def main(url, ledger):
    def pay(to: str) -> None:
        with Path(ledger).open("a") as file:
            file.write(to)
        if to == "b":
            os.kill(os.getpid(), signal.SIGKILL)

    class Slow(Model):
        async def complete(self, request, on_text):
            agent = await agents.get("a")
            await agent.inject(Message(id="theirs", text="A note"))
            on_text("One moment.")
            async for item in agent.log.follow():
                if isinstance(item, CustomEvent):
                    break
            calls = (ToolCall("", "pay", f'{{"to": "{to}"}}') for to in "abc")
            return ModelAnswer("One moment.", tuple(calls))

    engine = Engine(url)
    agents = Agents(engine, model=Slow(), tools=[pay])
    async with engine:
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
