"""The handlers that an engine has, by name."""

import asyncio
from collections.abc import Callable, Mapping

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count, check_name
from outlast.transports.contract import Handler
from outlast.transports.handling import Offload
from outlast.transports.tasks import RemoteTask


class Handlers:
    def __init__(self, given: Mapping[str, Handler] | None, limit: int, *, work: bool) -> None:
        check_count(limit, "max_handlers")
        self.limit = limit
        self.by_name: dict[str, Handler] = {}
        self.at_work: dict[asyncio.Task[None], RemoteTask] = {}  # until their replies are stored
        self.offload: Offload | None = None  # in place of the engine's threads
        self.on_added: Callable[[], None] = lambda: None
        self.on_offer: Callable[[RemoteTask], None] = lambda task: None  # by this engine
        if not isinstance(given, Mapping | None):
            raise InvalidOptionError(
                f'handlers is {given!r:.60}. Give a dict, such as handlers={{"label": function}}.'
            )
        if given and not work:
            raise InvalidOptionError(
                "An engine with work=False runs nothing, so it cannot have handlers. For a worker "
                "that serves only handlers, leave out work=False and give it no workflows."
            )
        for name, handler in (given or {}).items():
            self.add(name, handler)

    def add(self, name: str, handler: Handler) -> None:
        name = check_name(name, "handler name")
        if not callable(handler):
            raise InvalidOptionError(
                f'The handler of "{name}" is a {type(handler).__name__}, not a function. '
                "For a fixed result, write lambda input: value."
            )
        self.by_name[name] = handler
        self.on_added()
