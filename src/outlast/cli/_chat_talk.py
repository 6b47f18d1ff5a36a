"""The course of a chat: it follows the agent's log, and reads a line whenever the agent waits."""

import asyncio
import contextlib
import re
from typing import Any

from outlast import Engine, RunBlockedError
from outlast._showing.text import count
from outlast.agents import (
    Agent,
    Agents,
    ApprovalRequested,
    MessageClaimed,
    ModelAnswered,
    SessionEvent,
    TurnEnded,
)
from outlast.cli._chat_input import Lines
from outlast.cli._chat_views import InputWanted, View, is_unanswered
from outlast.cli._database import open_or_create
from outlast.cli._exits import Exit, Mistake, Stop
from outlast.cli._interrupts import first_interrupt, say_once_draining
from outlast.cli._streams import note, show_logs

_CARRY_ON = "Run the same command again to carry on."
_MESSAGES_RECALLED = 8
_EVENTS_SEARCHED = 200
_YES = re.compile(r"(?ai)y|yes")
_NO = re.compile(r"(?ais)no?(?:[\s,.:]+(?P<reason>.*))?")


async def talk(agents: Agents, engine: Engine, agent_id: str, lines: Lines, view: View) -> None:
    show_logs()
    # A copy of their engine serves their turns, but their handles stay on the original.
    handles = agents if engine is agents.engine else Agents(engine)
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(engine.close)
        await stack.enter_async_context(agents)
        # Before any work, or the end of a turn that was cut off could pass for the past.
        place = {name: engine.options[name] for name in ("namespace", "blobs")}
        await open_or_create(client := Engine(engine.store, work=False, **place))
        try:
            seen = await _recall(await _pick_up(agents, client, agent_id), lines, view)
        finally:
            await client.close()
        with first_interrupt(_CARRY_ON) as interrupted:
            await engine.open()
            try:
                await _Chat(await handles.get(agent_id), seen, lines, view).run(interrupted)
            finally:
                if interrupted.done():
                    say_once_draining(note)
                await engine.drain()
    if interrupted.done():
        note(f"The conversation is kept. {_CARRY_ON}")
        raise Stop(interrupted.result())


async def _pick_up(agents: Agents, client: Engine, agent_id: str) -> Agent:
    kind = agents.services.agents.kind
    agent = await Agents(client, kind=kind).open(agent_id)
    if (own := (await agent.info()).kind) != kind and "loop" in agents.services.mounted:
        raise Mistake(
            f'Agent "{agent_id}" is of the kind "{own}", and these agents are of the kind '
            f'"{kind}". Name its own agents, or give another --id.'
        )
    return agent


async def _recall(agent: Agent, lines: Lines, view: View) -> int:
    """Show the end of the conversation so far, and give the number of its last event."""
    info = await agent.info()
    events = await agent.log.events(after=max(await agent.log.last_number() - _EVENTS_SEARCHED, 0))
    said = [n for n, each in enumerate(events) if isinstance(each, MessageClaimed | ModelAnswered)]
    if said or info.status != "idle":
        state = "" if info.status == "idle" else ", the last unfinished"
        note(f'Carrying on with agent "{info.id}", after {count(info.turns, "turn")}{state}.')
    else:
        note(f'Talking to agent "{info.id}".{" Ctrl-D ends the chat." * lines.are_typed}')
    if said:
        view.recall(events[said[-_MESSAGES_RECALLED:][0] :])
    return events[-1].number


class _Chat:
    def __init__(self, agent: Agent, seen: int, lines: Lines, view: View) -> None:
        self._agent = agent
        self._lines = lines
        self._view = view
        self._seen = seen
        self._asked: InputWanted | None = None
        self._turn: asyncio.Future[None] | None = None

    async def run(self, interrupted: asyncio.Future[Exit]) -> None:
        """Until the input ends, or it is interrupted."""
        items = self._agent.log.follow(after=self._seen)
        item = asyncio.ensure_future(anext(items))
        try:
            wanted = await self._look()
            while not interrupted.done():
                waits: list[asyncio.Future[Any] | None] = [interrupted, item, self._turn]
                if wanted is not None:
                    self._ask(wanted)
                    waits.append(self._lines.arrival())
                await asyncio.wait(filter(None, waits), return_when=asyncio.FIRST_COMPLETED)
                if interrupted.done():
                    return
                if item.done():
                    shown, item = item.result(), asyncio.ensure_future(anext(items))
                    self._view.show(shown)
                    if not isinstance(shown, SessionEvent):
                        continue
                    self._pass(shown)
                elif self._turn is not None and self._turn.done():
                    self._require_unblocked(self._turn)
                elif wanted is not None and not await self._act_on_line(wanted):
                    return
                wanted = await self._look()
        finally:
            watchers = [each for each in (item, self._turn) if each is not None]
            for watcher in watchers:
                watcher.cancel()
            await asyncio.gather(*watchers, return_exceptions=True)
            await items.aclose()
            self._view.end_line()

    async def _look(self) -> InputWanted | None:
        """What the agent waits for, once all that led up to it has been shown."""
        approvals, status = await self._agent.approvals(), (await self._agent.info()).status
        if await self._agent.log.last_number() != self._seen:
            return None
        if status != "running":
            return InputWanted(approvals[0] if approvals else None)
        if self._turn is None:  # unlike following, this tells of a turn that cannot go on
            self._turn = asyncio.ensure_future(self._agent.when_idle())
        return None

    def _require_unblocked(self, turn: asyncio.Future[None]) -> None:
        self._turn = None
        try:
            turn.result()
        except RunBlockedError as error:
            raise Stop(Exit.BLOCKED, str(error)) from None

    def _pass(self, event: SessionEvent) -> None:
        self._seen = event.number
        if not self._view.is_asking:
            self._asked = None
        # The lines that follow were written for an answer.
        if isinstance(event, TurnEnded) and is_unanswered(event) and not self._lines.are_typed:
            raise Stop(
                Exit.FAILED,
                f"The turn ended without an answer, after {count(self._lines.number, 'line')} of "
                "the input. The conversation is kept.",
            )

    def _ask(self, wanted: InputWanted) -> None:
        if wanted != self._asked:
            if wanted.approval is not None:
                self._lines.drop_typed_ahead()
            self._view.ask(wanted)
            self._asked = wanted

    async def _act_on_line(self, wanted: InputWanted) -> bool:
        """False at the end of the input."""
        call, self._asked = wanted.approval, None
        if (line := self._lines.take()) is None:
            if call is None:
                return False
            self._view.end_line()
            note(f"The input has ended, and {call.tool} still awaits approval. {_CARRY_ON}")
            raise Stop(Exit.BLOCKED)
        self._view.note_line()
        if line.strip() and call is not None:
            await self._answer(call, line.strip())
        elif line.strip():
            self._view.note_line((await self._agent.followup(line)).id)
        return True

    async def _answer(self, call: ApprovalRequested, line: str) -> None:
        if _YES.fullmatch(line):
            is_first = await self._agent.approve(call.id)
        elif denial := _NO.fullmatch(line):
            is_first = await self._agent.deny(call.id, denial["reason"] or "")
        elif self._lines.are_typed:
            return
        else:
            # Were it skipped, a later line that was meant for something else could approve.
            raise self._lines.mistake(
                "is neither y nor n", f"Answer first: {call.tool} still awaits approval."
            )
        if not is_first:
            self._view.end_line()
            note(f"That came too late: the call of {call.tool} had been settled elsewhere.")
