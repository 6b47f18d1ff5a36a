"""The system prompt: named sections, in order."""

import inspect
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_name
from outlast.agents._scopes import Scoped
from outlast.agents._services import Service

Section: TypeAlias = str | Callable[[str], str | Awaitable[str]]


class SystemPrompt(Service):
    """The service that puts the system prompt together from named sections."""

    _place = "prompt"

    def __init__(self) -> None:
        self._sections: Scoped[tuple[int, str, Section]] = Scoped("prompt section")

    def add(
        self, name: str, text: Section, *, order: int = 0, agent_id: str | None = None
    ) -> Callable[[], None]:
        """`text` may be a function of the agent's id, which is called for each request."""
        if not (isinstance(text, str) or callable(text)) or type(order) is not int:
            raise InvalidOptionError(
                f'Prompt section "{name}" has the text {text!r:.60} and the order {order!r:.20}. '
                "Give a str or a function of the agent's id, and a whole number."
            )
        return self._sections.add(check_name(name, "section name"), (order, name, text), agent_id)

    async def render(self, agent_id: str) -> str:
        """The agent's prompt: its sections by `order` and then as added, without the empty ones."""
        parts = []
        for _, name, section in sorted(self._sections.of(agent_id), key=lambda each: each[0]):
            text = section if isinstance(section, str) else section(agent_id)
            if inspect.isawaitable(text):
                text = await text
            if not isinstance(text, str):
                raise InvalidOptionError(f'Prompt section "{name}" gave {text!r:.60}. Give a str.')
            parts.append(text)
        return "\n\n".join(filter(None, parts))
