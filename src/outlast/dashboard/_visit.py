"""What a page is given, and what it answers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from outlast import Engine
from outlast.agents import Agents


class Refusal(Exception):
    """The request is not served, and the page says why."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


@dataclass(frozen=True)
class Visit:
    engine: Engine
    agents: Agents
    query: Mapping[str, str]
    now: datetime  # by the database's clock

    def text(self, name: str) -> str | None:
        return self.query.get(name) or None

    def number(self, name: str) -> int | None:
        if (given := self.text(name)) is None:
            return None
        if not re.fullmatch(r"[0-9]{1,15}", given):
            raise Refusal(400, f'"{name}" in the address is {given!r:.40}. Give a whole number.')
        return int(given)

    @property
    def id(self) -> str:
        if (given := self.text("id")) is None:
            raise Refusal(400, 'The address lacks "id". Check the link.')
        return given


@dataclass(frozen=True)
class View:
    template: str
    values: dict[str, Any] = field(default_factory=dict)
    is_live: bool = True


def link(page: str, /, **query: object) -> str:
    """Relative, so that it holds under any prefix. Ids go in the query, since they may be ".."."""
    given = {name: value for name, value in query.items() if value is not None}
    return f"./{page}?{urlencode(given, errors='replace')}".removesuffix("?")
