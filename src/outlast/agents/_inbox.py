"""The inbox's queue operations, written once over whatever keeps the queues."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import TypeAlias, TypeVar

from outlast._model.errors import InvalidOptionError
from outlast.agents import _rules as rules
from outlast.agents._commit import Commit
from outlast.agents._events import InboxChanged, Message, Target
from outlast.agents._folds import MAX_PENDING, TARGETS, Queues, fold_inbox
from outlast.agents._projections import INBOX
from outlast.agents._services import Services

T = TypeVar("T")

Plan: TypeAlias = Callable[[Queues], tuple[list[InboxChanged], T]]


class Inbox(ABC):
    """Two queues. An id is unique over both while it is pending. No operation wakes the agent."""

    @abstractmethod
    async def _queues(self) -> Queues: ...

    @abstractmethod
    async def _change(self, plan: Plan[T]) -> T:
        """Make all of its changes or none."""

    async def pending(self, target: Target) -> list[Message]:
        """The messages in that queue, in the order in which they will be claimed."""
        return list((await self._queues()).pending[check_target(target)])

    async def append(self, target: Target, message: Message) -> None:
        """Add a message at the end of that queue."""
        await self.splice(target, MAX_PENDING, 0, [message])

    async def prepend(self, target: Target, message: Message) -> None:
        """Add a message at the front of that queue."""
        await self.splice(target, 0, 0, [message])

    async def splice(
        self, target: Target, start: int, count: int, messages: Iterable[Message] = ()
    ) -> list[Message]:
        """Put `messages` in the place of `count` from `start`, and give those.

        `start` is read as in a slice: a negative one counts from the end.
        """
        check_target(target)
        if type(start) is not int or type(count) is not int or count < 0:
            raise InvalidOptionError(
                f"splice was given start={start!r:.20} and count={count!r:.20}. Give whole "
                "numbers, and a count of 0 or more."
            )
        if not isinstance(messages, Iterable):
            raise InvalidOptionError(f"messages is {messages!r:.60}. Give a list of messages.")
        inserted = tuple(map(_check_message, messages))

        def plan(queues: Queues) -> tuple[list[InboxChanged], list[Message]]:
            queue = queues.pending[target]
            index = slice(start, None).indices(len(queue))[0]
            removed = queue[index : index + count]
            return _splicing(target, index, removed, inserted), list(removed)

        return await self._change(plan)

    async def replace(self, id: str, message: Message) -> bool:
        """In its place, and waking the agent if the old one would. False for an unknown id."""
        return await self._swap(id, (_check_message(message),))

    async def remove(self, id: str) -> bool:
        """False for an unknown id."""
        return await self._swap(id, ())

    async def clear(self) -> None:
        """Empty both queues, the step queue first."""

        def plan(queues: Queues) -> tuple[list[InboxChanged], None]:
            return [c for each in TARGETS for c in _splicing(each, 0, queues.pending[each])], None

        await self._change(plan)

    async def _swap(self, message_id: str, inserted: tuple[Message, ...]) -> bool:
        def plan(queues: Queues) -> tuple[list[InboxChanged], bool]:
            if (found := queues.find(message_id)) is None:
                return [], False
            (target, index), wakes = found, bool(inserted) and message_id in queues.waking
            return _splicing(target, index, (queues.pending[target][index],), inserted, wakes), True

        return await self._change(plan)


class LoggedInbox(Inbox):
    def __init__(self, services: Services, agent_id: str) -> None:
        self._services = services
        self._agent_id = agent_id

    async def _queues(self) -> Queues:
        return (await self._services.sessions._snapshot(self._agent_id))[INBOX]

    async def _change(self, plan: Plan[T]) -> T:
        def rule(commit: Commit) -> T:
            changes, result = plan(commit.queues)
            for change in changes:
                _log(commit, change)
            return result

        return await rules.write(self._services.sessions, self._agent_id, rule)

    async def _send(self, target: Target, message: Message, *, wakes: bool) -> int:
        """Gives the number of its event."""

        def rule(commit: Commit) -> int:
            end = len(commit.queues.pending[target])
            _log(commit, InboxChanged(target=target, start=end, inserted=(message,), wakes=wakes))
            return commit.snapshot.number

        return await rules.write(self._services.sessions, self._agent_id, rule)


def _log(commit: Commit, change: InboxChanged) -> None:
    fold_inbox(commit.queues, change)  # for the inbox's own words, and not a projection's
    commit.append(change)


def _splicing(
    target: Target,
    start: int,
    removed: tuple[Message, ...],
    inserted: tuple[Message, ...] = (),
    wakes: bool = False,
) -> list[InboxChanged]:
    if removed == inserted:
        return []
    ids = tuple(each.id for each in removed)
    return [InboxChanged(target=target, start=start, removed=ids, inserted=inserted, wakes=wakes)]


def check_target(target: Target) -> Target:
    if target not in TARGETS:
        raise InvalidOptionError(f'The queue is {target!r:.40}. Give "next-turn" or "next-step".')
    return target


def _check_message(message: Message) -> Message:
    if not isinstance(message, Message):
        raise InvalidOptionError(f"{message!r:.60} is no message. Give Message(id=..., text=...).")
    return message
