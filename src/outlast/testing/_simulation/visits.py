"""The user's code at work on a worker: a step, a handler, a factory or `on_evict`."""

import asyncio
import contextlib
import copy
import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextvars import Context, ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from outlast._engine.registry import Registry
from outlast._workflow.definition import Definition
from outlast._workflow.steps import is_async
from outlast.testing._frames import at_site, awaiters
from outlast.testing._tested_engine import TestRegistry

if TYPE_CHECKING:
    from outlast.testing._simulation.node import Node

__tracebackhide__ = True


@dataclass(eq=False)
class Visit:
    who: str
    tasks: list[asyncio.Task[Any]] = field(default_factory=list)  # its own, then those it began

    @property
    def whereabouts(self) -> str:
        return f"{self.who} has not returned: it waits{at_site(awaiters(self.tasks[0]))}."


_CURRENT: ContextVar[Visit | None] = ContextVar("outlast.simulated_visit")


def visit_in(context: Context) -> Visit | None:
    """The one that scheduled this. It may since have ended."""
    return context.get(_CURRENT)


@contextlib.contextmanager
def visiting(node: "Node", who: str) -> Iterator[None]:
    visit = Visit(who, list(filter(None, [asyncio.current_task()])))
    _CURRENT.set(visit)
    node.visits.append(visit)
    try:
        yield
    finally:
        node.visits.remove(visit)
        _CURRENT.set(None)


def visited(node: "Node", who: str, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Sync or async as it was. Only what it gives to be awaited is a visit."""

    async def wait_for(outcome: Awaitable[Any]) -> Any:
        with visiting(node, who):
            return await outcome

    def call(argument: Any) -> Any:
        return wait_for(outcome) if inspect.isawaitable(outcome := function(argument)) else outcome

    async def call_async(argument: Any) -> Any:
        return await call(argument)

    return call_async if is_async(function) else call


class WorkerRegistry(TestRegistry):
    def __init__(self, node: "Node") -> None:
        super().__init__()
        self._node = node

    def add(self, definition: Definition) -> None:
        super().add(definition)
        if definition.factory is not None:
            own = copy.copy(self.registered_as(definition))
            who = f'The factory of workflow "{definition.name}"'
            vars(own)["factory"] = visited(self._node, who, definition.factory)
            Registry.add(self, own)
