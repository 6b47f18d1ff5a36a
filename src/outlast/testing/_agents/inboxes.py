"""Inboxes for code that needs one, and no log behind it."""

from typing import TypeVar

from outlast.agents._errors import InboxError
from outlast.agents._folds import Queues, fold_inbox
from outlast.agents._inbox import Inbox, Plan

T = TypeVar("T")


class _InboxStub(Inbox):
    def __init__(self) -> None:
        self._state = Queues()

    async def _queues(self) -> Queues:
        return self._state

    async def _change(self, plan: Plan[T]) -> T:
        state = self._state
        changes, result = plan(state)
        for change in changes:
            state = fold_inbox(state, change)
        self._state = state
        return result


class _UnsupportedInbox(_InboxStub):
    async def _change(self, plan: Plan[T]) -> T:
        raise InboxError("this test Agent does not support Inbox mutations")


def create_inbox_stub() -> Inbox:
    """The queue operations on two lists in memory. Nothing is logged, and nobody is told."""
    return _InboxStub()


def unsupported_inbox() -> Inbox:
    """An empty inbox that refuses every change, for code that must leave it alone."""
    return _UnsupportedInbox()
