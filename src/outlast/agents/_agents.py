"""`Agents`: the short way to the six services and the loop."""

import builtins
from collections.abc import Callable, Iterable
from typing import Any, Self

from outlast._engine.engine import Engine
from outlast._model.backoff import Backoff
from outlast._model.durations import Duration
from outlast._model.errors import InvalidOptionError
from outlast.agents._agent import Agent
from outlast.agents._loop import MAX_STEPS, MODEL_ATTEMPTS, MODEL_BACKOFF, AgentLoop
from outlast.agents._models import Models
from outlast.agents._projections import Projections
from outlast.agents._prompt import Section, SystemPrompt
from outlast.agents._registry import AgentRegistry
from outlast.agents._rules import AgentInfo
from outlast.agents._services import Services
from outlast.agents._sessions import SessionStore
from outlast.agents._tools import Tools
from outlast.agents.models.contract import Model


class Agents:
    """The agents in an engine's database. The engine need not be open yet.

    With a `model`, the engine's worker takes the turns of the agents of this `kind`. Without one,
    this process can still talk to every agent, read it and answer its approvals. `setup(agent)`
    gives an agent its own tools, sections and listeners. The other options are `AgentLoop`'s.
    """

    def __init__(
        self,
        engine: Engine,
        *,
        model: Model | None = None,
        tools: Iterable[Callable[..., Any]] = (),
        instructions: Section = "",
        kind: str = "agent",
        setup: Callable[[Agent], object] | None = None,
        max_steps: int = MAX_STEPS,
        max_tokens: int | None = None,
        attempts: int = MODEL_ATTEMPTS,
        backoff: Backoff | Duration = MODEL_BACKOFF,
    ) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise InvalidOptionError(
                f"tools is {tools!r:.60}. Give a list, such as tools=[refund]."
            )
        loop = AgentLoop(
            max_steps=max_steps, max_tokens=max_tokens, attempts=attempts, backoff=backoff
        )
        self.engine = engine
        services = Services()
        self.services: Services = services
        store, registry = SessionStore(engine), AgentRegistry(kind)
        for service in (Models(), store, Projections(), SystemPrompt(), Tools(), registry):
            service(services)
        services.prompt.add("instructions", instructions)
        for each in tools:
            services.tools.register(each)
        if setup is not None:
            registry.on_open(setup)
        if model is not None:
            services.models.register(model)
            loop(services)

    async def open(self, id: str) -> Agent:
        """Create the agent, or pick it up."""
        return await self.services.agents.open(id)

    async def get(self, id: str) -> Agent:
        """An agent that exists. Raises `AgentNotFoundError`."""
        return await self.services.agents.get(id)

    async def list(self, *, limit: int = 100, after: str | None = None) -> builtins.list[AgentInfo]:
        """Agents of every kind, by id. For the next page, give the last id as `after`."""
        return await self.services.agents.list(limit=limit, after=after)

    async def delete(self, id: str) -> bool:
        """Cancel its turn, and erase its conversation for good. False if there is none."""
        return await self.services.agents.delete(id)

    async def close(self) -> None:
        """Let the steps in flight end, and close the model. Turns go on in the next process."""
        await self.services.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()
