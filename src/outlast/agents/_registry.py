"""The agent registry: the agents in the database, and this process's handles on them."""

from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count, check_name
from outlast._workflow.steps import is_async
from outlast.agents import _rules as rules
from outlast.agents._agent import Agent
from outlast.agents._commit import INDEX_TOPIC
from outlast.agents._errors import AgentNotFoundError
from outlast.agents._projections import PROGRESS
from outlast.agents._rules import AgentInfo
from outlast.agents._scopes import Scoped, Undo
from outlast.agents._services import Service, Services
from outlast.stores import notes

_MAX_ID_CHARS = 200  # a turn's run id holds it
_MAX_LISTED = 10_000


class AgentRegistry(Service):
    """An agent that is created here is served, from then on, by the loops of this `kind`."""

    place = "agents"

    def __init__(self, kind: str = "agent") -> None:
        self.kind = _check_id(kind, "kind")
        self._setups: Scoped[Callable[[Agent], object]] = Scoped("setup")
        self._handles: WeakValueDictionary[str, Agent] = WeakValueDictionary()
        self._kept: dict[Agent, None] = {}  # those that have something to unwind

    def __call__(self, services: Services) -> None:
        super().__call__(services)
        services.on_exit(self._close)

    def on_open(self, setup: Callable[[Agent], object]) -> Undo:
        """Call `setup(agent)` when this process first meets an agent, in a recovered turn too."""
        if not callable(setup) or is_async(setup):
            raise InvalidOptionError(f"The setup is {setup!r:.60}. Give a plain def setup(agent).")
        return self._setups.add(object(), setup, None)

    async def open(self, id: str) -> Agent:
        """Create the agent, or pick it up."""
        sessions, id = self.services.sessions, _check_id(id, "agent id")
        agent, snapshot = self._handle(id), await sessions._snapshot(id)
        if snapshot.number == 0 or snapshot[PROGRESS].is_open:  # its run may have died
            await rules.write(sessions, id, partial(rules.create, kind=self.kind))
        return agent

    async def get(self, id: str) -> Agent:
        """An agent that exists. Raises `AgentNotFoundError`."""
        if not await self.services.sessions.read(id := _check_id(id, "agent id"), 0, 1):
            raise AgentNotFoundError(f'Agent "{id}" was not found. Check the id and the database.')
        return self._handle(id)

    async def list(self, *, limit: int = 100, after: str | None = None) -> list[AgentInfo]:
        """Agents of every kind, by id. For the next page, give the last id as `after`."""
        check_count(limit, "limit", _MAX_LISTED)
        start = "" if after is None else notes.after(_check_id(after, "agent id"))
        found = await self.services.sessions._notes(INDEX_TOPIC, start, notes.LAST_KEY, limit)
        return [rules.info_in(*each) for each in found]

    def _handle(self, agent_id: str) -> Agent:
        if (agent := self._handles.get(agent_id)) is None:
            agent = self._handles[agent_id] = Agent(self.services, agent_id)
            try:
                for setup in self._setups.of(None):
                    self._keep(agent)
                    setup(agent)
            except BaseException:
                agent.close()
                raise
        return agent

    def _keep(self, agent: Agent) -> None:
        self._kept[agent] = None

    def _forget(self, agent: Agent) -> None:
        self._kept.pop(agent, None)
        if self._handles.get(agent.id) is agent:
            del self._handles[agent.id]

    def _close(self) -> None:
        for agent in reversed([*self._kept]):
            agent.close()


def _check_id(given: str, what: str) -> str:
    if len(name := check_name(given, what)) > _MAX_ID_CHARS:
        raise InvalidOptionError(
            f"Invalid {what} {name[:40]!r}...: it is too long. Shorten it to {_MAX_ID_CHARS}."
        )
    return name
