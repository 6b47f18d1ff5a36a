"""The agent registry: the agents in the database, and this process's handles on them."""

import builtins
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from weakref import WeakValueDictionary

from outlast._engine import topics
from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count, check_name
from outlast._workflow.steps import is_async
from outlast.agents import _rules as rules
from outlast.agents import _waking as waking
from outlast.agents._agent import Agent
from outlast.agents._commit import INDEX_TOPIC
from outlast.agents._projections import PROGRESS
from outlast.agents._rules import AgentInfo
from outlast.agents._scopes import Scoped
from outlast.agents._services import Service, Services
from outlast.stores import notes

_MAX_ID_CHARS = 200  # a turn's run id holds it
_MAX_LISTED = 10_000
_SETUPS_KEPT = 1_000


class AgentRegistry(Service):
    """An agent that is created here is served, from then on, by the loops of this `kind`."""

    _place = "agents"

    def __init__(self, kind: str = "agent") -> None:
        self.kind: str = _check_id(kind, "kind")
        self._setups: Scoped[Callable[[Agent], object]] = Scoped("setup")
        self._handles: WeakValueDictionary[str, Agent] = WeakValueDictionary()
        self._kept: dict[Agent, None] = {}  # those that have something to unwind
        # Those that only the loop has met, which nobody else could close, oldest first.
        self._visitors: dict[Agent, None] = {}
        self._steps_in_flight: Counter[Agent] = Counter()

    def __call__(self, services: Services) -> None:
        super().__call__(services)
        services.on_exit(self._close)

    def on_open(self, setup: Callable[[Agent], object]) -> Callable[[], None]:
        """Call `setup(agent)` when this process first meets an agent, in a recovered turn too."""
        if not callable(setup) or is_async(setup):
            raise InvalidOptionError(f"The setup is {setup!r:.60}. Give a plain def setup(agent).")
        return self._setups.add(object(), setup, None)

    async def open(self, id: str) -> Agent:
        """Create the agent, or pick it up."""
        sessions, id = self.services.sessions, _check_id(id, "agent id")
        agent = self._hand_out(id)
        if not (await agent.log._settled())[PROGRESS].exists:
            await rules.write(sessions, id, partial(rules.create, kind=self.kind))
        return agent

    async def get(self, id: str) -> Agent:
        """An agent that exists. Raises `AgentNotFoundError`."""
        id = _check_id(id, "agent id")
        if not await self.services.sessions._notes(INDEX_TOPIC, id, notes.after(id), 1):
            raise rules.not_found(id)
        return self._hand_out(id)

    async def delete(self, id: str) -> bool:
        """Cancel its turn, and erase its conversation for good. False if there is none."""
        sessions, id = self.services.sessions, _check_id(id, "agent id")
        existed = await rules.write(sessions, id, rules.delete)
        if (agent := self._handles.get(id)) is not None:
            agent.close()
        # A failed run holds its error's words. A second call finishes what a crash left here.
        tag = waking.tag_of(id)
        await topics.delete_ended(await sessions._facilities(), tag, f"{tag}:")
        return existed

    async def list(self, *, limit: int = 100, after: str | None = None) -> builtins.list[AgentInfo]:
        """Agents of every kind, by id. For the next page, give the last id as `after`."""
        check_count(limit, "limit", _MAX_LISTED)
        start = "" if after is None else notes.after(_check_id(after, "agent id"))
        sessions = self.services.sessions

        async def read() -> Sequence[AgentInfo]:
            found = await sessions._notes(INDEX_TOPIC, start, notes.LAST_KEY, limit)
            return [rules.info_in(*each) for each in found]

        infos = await read()
        busy = {each.run_id: each.id for each in infos if each.run_id and each.status != "idle"}
        ended = await topics.ended_among(await sessions._facilities(), [*busy])
        for run_id in ended:
            await rules.catch_up(sessions, busy[run_id])
        return [*(await read() if ended else infos)]

    def _hand_out(self, agent_id: str) -> Agent:
        self._visitors.pop(agent := self._handle(agent_id), None)
        return agent

    @contextmanager
    def _serving(self, agent_id: str) -> Iterator[None]:
        """The agent has what its setups give it, for the length of a step."""
        is_new, agent = agent_id not in self._handles, self._handle(agent_id)
        if (is_new and agent in self._kept) or agent in self._visitors:
            self._visitors.pop(agent, None)
            self._visitors[agent] = None
        self._steps_in_flight[agent] += 1
        try:
            yield
        finally:
            self._steps_in_flight[agent] -= 1
            if not self._steps_in_flight[agent]:
                del self._steps_in_flight[agent]
            excess = len(self._visitors) - len(self._steps_in_flight) - _SETUPS_KEPT
            idle = (each for each in self._visitors if each not in self._steps_in_flight)
            for each in [*islice(idle, max(excess, 0))]:
                each.close()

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
        self._visitors.pop(agent, None)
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
