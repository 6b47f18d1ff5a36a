"""`Agent`: one conversation, as any process can talk to it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any

from outlast._model.durations import Duration, format_seconds, optional_seconds
from outlast._model.errors import InvalidOptionError, WaitTimeoutError
from outlast._model.limits import check_name
from outlast.agents import _events as events
from outlast.agents import _rules as rules
from outlast.agents._errors import NoAnswerError
from outlast.agents._events import ApprovalRequested, Message, SessionEvent
from outlast.agents._inbox import Inbox, LoggedInbox
from outlast.agents._log import SessionLog
from outlast.agents._projections import HISTORY, PROGRESS
from outlast.agents._prompt import Section
from outlast.agents._rules import AgentInfo
from outlast.agents._services import Services
from outlast.agents.models.contract import ChatMessage


class Agent:
    """Get one from `Agents.open`. All that it is told is durable on return."""

    def __init__(self, services: Services, id: str) -> None:
        self.id = id
        self.log: SessionLog = SessionLog(services, id)
        self._inbox = LoggedInbox(services, id)
        self._services = services
        self._undos: list[Callable[[], None]] = []

    def __repr__(self) -> str:
        return f"<agent {self.id}>"

    @property
    def inbox(self) -> Inbox:
        """The messages that wait for a turn or a step."""
        return self._inbox

    # Talking

    async def followup(self, message: str | Message) -> Message:
        """Queue a turn, and wake the agent."""
        await self._inbox._send("next-turn", sent := await self._message(message), wakes=True)
        return sent

    async def steer(self, message: str | Message) -> Message:
        """Join the running turn at its next step, or wake the agent if it is idle."""
        await self._inbox._send("next-step", sent := await self._message(message), wakes=True)
        return sent

    async def inject(self, message: str | Message) -> Message:
        """As `steer`, but an idle agent stays so, and finds it at its next turn."""
        await self._inbox._send("next-step", sent := await self._message(message), wakes=False)
        return sent

    async def ask(self, message: str | Message, *, timeout: Duration | None = None) -> str:
        """`followup`, and then the last answer of that turn. Raises `NoAnswerError` without one."""
        timeout_s = optional_seconds(timeout, "timeout")
        sent = await self._message(message)
        number = await self._inbox._send("next-turn", sent, wakes=True)
        question = _Question(self.id, sent.id)
        async with self._within(timeout_s), aclosing(self.log._looks(waits=True)) as looks:
            async for snapshot, _ in looks:
                while number < snapshot.number and (page := await self.log._page_after(number)):
                    for event in page:
                        number = event.number
                        if (answer := question.answer_after(event)) is not None:
                            return answer
                if number == snapshot.number and (ending := snapshot[PROGRESS].ending):
                    raise question.unanswered(ending)  # it failed before it could claim anything
        raise AssertionError("unreachable")

    async def cancel(self, *, keep_inbox: bool = False) -> bool:
        """End the turn at once, and clear the inbox. False if there was no turn."""
        cancel = partial(rules.cancel, keep_inbox=keep_inbox)
        return await rules.write(self._services.sessions, self.id, cancel)

    async def when_idle(self, *, timeout: Duration | None = None) -> None:
        """Wait until no turn is running or queued. One that awaits approval is still running."""
        timeout_s = optional_seconds(timeout, "timeout")
        async with self._within(timeout_s), aclosing(self.log._looks(waits=True)) as looks:
            async for _, has_stopped in looks:
                if has_stopped:
                    return

    async def _message(self, given: str | Message) -> Message:
        if isinstance(given, Message):
            return given
        facilities = await self._services.sessions._facilities()
        return Message(id=facilities.runtime.token(), text=given)

    @asynccontextmanager
    async def _within(self, timeout_s: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(timeout_s):
                yield
        except TimeoutError:
            status = (await self.info()).status.replace("_", " ")
            raise WaitTimeoutError(
                f'After {format_seconds(timeout_s or 0)}, agent "{self.id}" is still {status}.'
            ) from None

    # Reading

    async def info(self) -> AgentInfo:
        """Its kind, its status and its latest turn."""
        return rules.info_of(self.id, (await self.log._settled())[PROGRESS])

    async def history(self) -> list[ChatMessage]:
        """The whole conversation, oldest first."""
        return (await self.log._settled())[HISTORY].messages()

    # Approvals

    async def approvals(self) -> list[ApprovalRequested]:
        """The calls that wait for an answer, in the model's order."""
        return (await self.log._settled())[PROGRESS].approvals

    async def approve(self, id: str) -> bool:
        """False if no call of that id waits: the first answer stands."""
        return await self._answer(id, True, "")

    async def deny(self, id: str, reason: str = "") -> bool:
        """The model is told the `reason`. False if no call of that id waits."""
        return await self._answer(id, False, events.check_text(reason, "The reason"))

    async def _answer(self, id: str, approved: bool, reason: str) -> bool:
        id = check_name(id, "approval id")
        answer = partial(rules.answer_approval, call_id=id, approved=approved, reason=reason)
        return await rules.write(self._services.sessions, self.id, answer)

    # What this agent alone has, in this process

    def add_tool(self, tool: Callable[..., Any]) -> Callable[[], None]:
        """Give this agent a tool, in this process. The result takes it back."""
        return self._own(self._services.tools.register(tool, agent_id=self.id))

    def add_section(self, name: str, text: Section, *, order: int = 0) -> Callable[[], None]:
        """Add to this agent's system prompt, in this process. The result takes it back."""
        return self._own(self._services.prompt.add(name, text, order=order, agent_id=self.id))

    def listen(self, listener: Callable[[SessionEvent], object]) -> Callable[[], None]:
        """Call a plain or async `listener(event)` after each commit of this process."""
        if not callable(listener):
            raise InvalidOptionError(f"The listener is {listener!r:.60}. Give a function.")
        listen = self._services.sessions.listen
        return self._own(listen(lambda _, event: listener(event), agent_id=self.id))

    def close(self) -> None:
        """Unwind its own tools, sections and listeners. The conversation is kept."""
        while self._undos:
            self._undos.pop()()
        if "agents" in self._services.mounted:
            self._services.agents._forget(self)

    def _own(self, undo: Callable[[], None]) -> Callable[[], None]:
        self._undos.append(undo)
        self._services.agents._keep(self)
        return undo


class _Question:
    """Follows one message through the log, to the end of the turn that claims it."""

    def __init__(self, agent_id: str, message_id: str) -> None:
        self._agent_id = agent_id
        self._message_id = message_id
        self._is_claimed = False
        self._answer = ""

    def answer_after(self, event: SessionEvent) -> str | None:
        if isinstance(event, events.AgentDeleted):
            raise NoAnswerError("deleted", f'Agent "{self._agent_id}" was deleted.')
        if self._is_claimed:
            if isinstance(event, events.ModelAnswered):
                self._answer = event.text
            elif isinstance(event, events.TurnEnded):
                if event.reason != "completed":
                    raise self.unanswered(event)
                return self._answer
        elif isinstance(event, events.MessageClaimed):
            self._is_claimed = event.message.id == self._message_id
        elif isinstance(event, events.InboxChanged) and self._message_id in event.removed:
            if event.wakes:
                self._message_id = event.inserted[0].id  # it was replaced
            elif all(each.id != self._message_id for each in event.inserted):
                raise NoAnswerError(
                    "removed", f'The message left the inbox of agent "{self._agent_id}" unread.'
                )
        return None

    def unanswered(self, ending: events.TurnEnded) -> NoAnswerError:
        why = f"{ending.reason}: {ending.detail.rstrip('.')}".removesuffix(": ")
        return NoAnswerError(
            ending.reason,
            f'Turn {ending.turn} of agent "{self._agent_id}" ended without an answer ({why}). '
            "The conversation is kept.",
        )
