"""`AgentLoop`: the plugin that has an engine's worker take agents' turns."""

from functools import partial

from outlast._engine import topics
from outlast._model.backoff import Backoff
from outlast._model.durations import Duration
from outlast._model.limits import check_count
from outlast._workflow.steps import step_policy
from outlast.agents import _rules as rules
from outlast.agents._errors import ServiceError
from outlast.agents._events import Message, Target
from outlast.agents._inbox import check_target
from outlast.agents._services import Service, Services
from outlast.agents._steps import Budget, TurnSteps
from outlast.agents._turn import Host
from outlast.agents._waking import workflow_name

MAX_STEPS = 25
MODEL_ATTEMPTS = 6
MODEL_BACKOFF = Backoff(initial=1)
_NEEDS = ("models", "sessions", "projections", "prompt", "tools", "agents")
_REST_WITHIN_S = 10.0


class AgentLoop(Service):
    """A turn ends after `max_steps` model requests, or once it has used `max_tokens`.

    A request that fails for a passing reason is tried `attempts` times in all.
    """

    _place = "loop"

    def __init__(
        self,
        *,
        max_steps: int = MAX_STEPS,
        max_tokens: int | None = None,
        attempts: int = MODEL_ATTEMPTS,
        backoff: Backoff | Duration = MODEL_BACKOFF,
    ) -> None:
        check_count(max_steps, "max_steps")
        if max_tokens is not None:
            check_count(max_tokens, "max_tokens", 10**12)
        retries = step_policy("model", attempts, None, Exception, backoff)
        self._budget = Budget(max_steps, max_tokens, retries)

    def __call__(self, services: Services) -> None:
        for place in _NEEDS:
            getattr(services, place)
        engine, kind = services.sessions.engine, services.agents.kind
        earlier = topics.registered_function(engine, workflow_name(kind))
        host: Host = getattr(earlier, "host", None) or Host()
        if host.steps is not None:
            raise ServiceError(
                f'This engine serves agents of the kind "{kind}" already. Give these another kind=.'
            )
        super().__call__(services)
        if getattr(earlier, "host", None) is None:
            engine.register(host.workflow(kind))
        host.steps = TurnSteps(services, self._budget)
        services.on_exit(partial(host.rest, _REST_WITHIN_S))

    async def _claim(self, agent_id: str, target: Target, turn: int) -> list[Message]:
        check_count(turn, "turn", 10**15)
        claim = partial(rules.claim, target=check_target(target), turn=turn)
        return await rules.write(self.services.sessions, agent_id, claim)
