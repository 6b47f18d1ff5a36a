"""Things that are registered for all agents or for one, and taken away again."""

from collections.abc import Callable
from typing import Generic, TypeVar

from outlast._model.errors import InvalidOptionError

T = TypeVar("T")


class Scoped(Generic[T]):
    """An agent's own entry hides the shared one of its name."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._entries: dict[str | None, dict[object, T]] = {}

    def add(self, name: object, value: T, agent_id: str | None) -> Callable[[], None]:
        entries = self._entries.setdefault(agent_id, {})
        if name in entries:
            raise InvalidOptionError(
                f'There is a {self._what} "{name}" already. Give this one another name.'
            )
        entries[name] = value
        is_there = True

        def undo() -> None:
            nonlocal is_there
            if is_there:
                is_there = False
                del entries[name]
                if not entries:
                    del self._entries[agent_id]

        return undo

    def of(self, agent_id: str | None) -> list[T]:
        return list({**self._entries.get(None, {}), **self._entries.get(agent_id, {})}.values())
