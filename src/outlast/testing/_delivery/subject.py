"""What is put to the test: a server, how to write to it, and how to see what it has done."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from sqlite3 import Connection
from typing import Any, TypeAlias

import httpx

from outlast.idempotency import current_request
from outlast.testing._delivery.servers import App, as_app

Effect: TypeAlias = str | tuple[str, datetime | float]


@dataclass(frozen=True)
class Subject:
    app: App
    request: Callable[[str], Mapping[str, Any]]
    effects: Callable[[Any], Iterable[Effect]]
    setup: Callable[[Any], object]


def _insert(db: Connection, text: str, written_at: float) -> None:
    db.execute("INSERT INTO notes VALUES (?, ?)", (text, written_at))


async def _create_note(request: httpx.Request) -> httpx.Response:
    current = current_request()
    await current.run(_insert, request.content.decode(), current.written_at.timestamp())
    return httpx.Response(201)


NOTES = Subject(
    app=as_app(_create_note),
    request=lambda label: {"method": "POST", "url": "/notes", "content": label},
    effects=lambda db: db.execute("SELECT text, written_at FROM notes").fetchall(),
    setup=lambda db: db.execute("CREATE TABLE notes (text TEXT, written_at REAL)"),
)
