"""Mounts the production services and loop for a test."""

from collections.abc import Iterable
from functools import partial

from outlast._engine.engine import Engine
from outlast._model.errors import InvalidOptionError
from outlast.agents import (
    Agent,
    AgentLoop,
    AgentRegistry,
    Message,
    Models,
    Projections,
    Services,
    SessionStore,
    SystemPrompt,
    Target,
    Tools,
)
from outlast.agents._services import Service
from outlast.testing._test_engine import create_test_engine


async def mount_agent_loop_test_dependencies(
    services: Services, *, engine: Engine | None = None, replace: Iterable[Service] = ()
) -> None:
    """Mount models, session store, projections, system prompt, tools and agent registry, in order.

    There is no model and no loop. Logs go to `engine`, or else to a test engine in memory. Each
    service in `replace` is mounted in the place of its kind.
    """
    own = {getattr(each, "_place", None): each for each in replace}
    if not own.keys() <= {"models", "sessions", "projections", "prompt", "tools", "agents"}:
        raise InvalidOptionError(f"replace is {replace!r:.80}. Give only some of the six services.")
    await services.mount(own.get("models") or Models())
    await services.mount(own.get("sessions") or SessionStore(engine or await _engine_for(services)))
    for service in (Projections(), SystemPrompt(), Tools(), AgentRegistry()):
        await services.mount(own.get(service._place, service))


async def _engine_for(services: Services) -> Engine:
    t = create_test_engine()
    services.on_exit(partial(t.__aexit__, None, None, None))
    return (await t.__aenter__()).engine


class AgentLoopHarness:
    """What `mount_agent_loop_test_harness` gives: real agents, on the production loop."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._agents: dict[str, Agent] = {}
        services.agents.on_open(lambda agent: self._agents.setdefault(agent.id, agent))
        services.on_exit(self._bring_to_rest)

    async def create(self, id: str) -> Agent:
        """A production agent, with the real inbox and log."""
        return self._agents.setdefault(id, await self._services.agents.open(id))

    async def claim(self, agent: Agent, target: Target, turn: int) -> list[Message]:
        """Admit what the loop would for that turn, through its own claim, and ask no model."""
        return await self._services.loop._claim(agent.id, target, turn)

    async def _bring_to_rest(self) -> None:
        for agent in list(self._agents.values()):
            if (await agent.info()).status != "idle":
                await agent.cancel()
            await agent.when_idle()


async def mount_agent_loop_test_harness(
    services: Services, *, loop: AgentLoop | None = None
) -> AgentLoopHarness:
    """Mount the production loop, with no agents. On exit, turns that still run are cancelled."""
    await services.mount(loop or AgentLoop())
    return AgentLoopHarness(services)
