"""The folds that every agent has: its inbox, its history and how far its turn has come."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from outlast.agents import _events as events
from outlast.agents._errors import InboxError
from outlast.agents._events import Message, SessionEvent, Target
from outlast.agents.models.contract import ChatMessage, ToolCall

MAX_PENDING = 1_000
_CHARS_PER_MESSAGE = 100  # so that many short ones weigh something too
TARGETS: tuple[Target, ...] = ("next-step", "next-turn")


@dataclass(frozen=True)
class Queues:
    pending: Mapping[Target, tuple[Message, ...]] = field(
        default_factory=lambda: dict.fromkeys(TARGETS, ())
    )
    waking: frozenset[str] = frozenset()

    def find(self, message_id: str) -> tuple[Target, int] | None:
        for target, queue in self.pending.items():
            for index, message in enumerate(queue):
                if message.id == message_id:
                    return target, index
        return None


def fold_inbox(queues: Queues, event: SessionEvent) -> Queues:
    if isinstance(event, events.MessageClaimed):
        event = events.InboxChanged(target=event.target, start=0, removed=(event.message.id,))
    if not isinstance(event, events.InboxChanged):
        return queues
    queue, stop = queues.pending[event.target], event.start + len(event.removed)
    found = tuple(message.id for message in queue[event.start : stop])
    if found != event.removed or not 0 <= event.start <= len(queue):
        raise InboxError(f"it does not fit the queue {event.target}")
    inserted: set[str] = set()
    if event.inserted:
        taken = {each.id for queue in queues.pending.values() for each in queue} - set(found)
        for message in event.inserted:
            if message.id in taken or message.id in inserted:
                raise InboxError(f'message "{message.id}" is already pending')
            inserted.add(message.id)
        if len(taken) + len(inserted) > MAX_PENDING:
            raise InboxError(
                f"The inbox holds at most {MAX_PENDING:,} messages. Let the agent catch up first."
            )
    waking = queues.waking - (set(found) - inserted)
    queue = (*queue[: event.start], *event.inserted, *queue[stop:])
    return Queues(
        {**queues.pending, event.target: queue}, waking | inserted if event.wakes else waking
    )


@dataclass(frozen=True, eq=False, repr=False)
class History:
    # Each link is (the link before, a message), so that adding one copies nothing.
    chain: Any = None
    calls: tuple[ToolCall, ...] = ()  # of the last answer, until each has its result
    results: Mapping[int, ChatMessage] = field(default_factory=dict)
    chars: int = 0

    def messages(self) -> list[ChatMessage]:
        messages, link = [], self.chain
        while link is not None:
            link, message = link
            messages.append(message)
        return [*reversed(messages), *(self.results[each] for each in sorted(self.results))]


def fold_history(history: History, event: SessionEvent) -> History:
    match event:
        case events.MessageClaimed():
            asked = ChatMessage("user", event.message.text)
            return replace(
                history, chain=(history.chain, asked), chars=history.chars + _size(asked)
            )
        case events.ModelAnswered():
            answer = ChatMessage("assistant", event.text, event.tool_calls)
            return History(
                (history.chain, answer), event.tool_calls, {}, history.chars + _size(answer)
            )
        case events.ToolFinished():
            index = events.index_of(event.id)
            model_id, is_error = history.calls[index].id, event.outcome != "ok"
            result = ChatMessage("tool", event.text, tool_call_id=model_id, is_error=is_error)
            results, chain = {**history.results, index: result}, history.chain
            chars = history.chars + _size(result)
            if len(results) < len(history.calls):
                return replace(history, results=results, chars=chars)
            for index in sorted(results):
                chain = chain, results[index]
            return History(chain, chars=chars)
    return history


def _size(message: ChatMessage) -> int:
    return (
        _CHARS_PER_MESSAGE + len(message.text) + sum(len(c.arguments) for c in message.tool_calls)
    )


@dataclass(frozen=True)
class OpenCall:
    call: ToolCall
    approval: events.ApprovalRequested | None = None
    verdict: events.ApprovalAnswered | None = None
    has_started: bool = False

    @property
    def awaits_approval(self) -> bool:
        return self.approval is not None and self.verdict is None


@dataclass(frozen=True)
class Progress:
    """Of the latest turn."""

    kind: str = ""
    created_at: float = 0.0
    turn: int = 0
    run_id: str | None = None
    first_number: int = 1  # of the oldest event that the log holds
    # A turn that was cut short may leave a tool running, so the next one's run waits in line for
    # its run. This is the turn that began the line.
    line: int = 1
    ending: events.TurnEnded | None = None
    step: int = 0
    request: int | None = None  # the number of the event of the request under way
    failures: tuple[events.ModelFailed, ...] = ()  # of this step
    is_answered: bool = False
    called_tools: bool = False
    calls: Mapping[str, OpenCall] = field(default_factory=dict)  # that have no result yet
    tokens: int = 0

    @property
    def exists(self) -> bool:
        return bool(self.kind)

    @property
    def is_open(self) -> bool:
        return self.run_id is not None and self.ending is None

    @property
    def approvals(self) -> list[events.ApprovalRequested]:
        return [each.approval for each in self.calls.values() if each.approval and not each.verdict]


def fold_progress(now: Progress, event: SessionEvent) -> Progress:
    match event:
        case events.AgentCreated():
            return replace(now, kind=event.kind, created_at=event.at)
        case events.AgentDeleted():
            return Progress(turn=event.turns, first_number=event.number)
        case events.TurnStarted():
            was_cut_short = now.ending is not None and now.ending.reason in ("cancelled", "failed")
            line = now.line if was_cut_short else event.turn
            return Progress(
                now.kind, now.created_at, event.turn, event.run_id, now.first_number, line
            )
        case events.ModelRequested():
            failures = now.failures if event.step == now.step else ()
            return replace(
                now, step=event.step, request=event.number, failures=failures, is_answered=False
            )
        case events.ModelFailed():
            return replace(now, request=None, failures=(*now.failures, event))
        case events.ModelAnswered():
            calls = {
                events.call_id(event.turn, event.step, index): OpenCall(call)
                for index, call in enumerate(event.tool_calls)
            }
            now = replace(now, request=None, is_answered=True, tokens=now.tokens + event.tokens)
            return replace(now, calls=calls, called_tools=bool(calls))
        case events.ApprovalRequested():
            return _with_call(now, event.id, approval=event)
        case events.ApprovalAnswered():
            return _with_call(now, event.id, verdict=event)
        case events.ToolStarted():
            return _with_call(now, event.id, has_started=True)
        case events.ToolFinished():
            calls = dict(now.calls)
            del calls[event.id]
            return replace(now, calls=calls)
        case events.TurnEnded():
            return replace(now, request=None, ending=event)
    return now


def _with_call(now: Progress, call_id: str, **changes: Any) -> Progress:
    return replace(now, calls={**now.calls, call_id: replace(now.calls[call_id], **changes)})
