"""The service that says which model answers an agent."""

from collections.abc import Callable

from outlast._model.errors import InvalidOptionError
from outlast.agents._errors import ServiceError
from outlast.agents._scopes import Scoped
from outlast.agents._services import Service, Services
from outlast.agents.models.contract import Model


class Models(Service):
    """The service that says which model answers an agent. It closes them as it unwinds."""

    _place = "models"

    def __init__(self) -> None:
        self._models: Scoped[Model] = Scoped("model")
        self._to_close: dict[int, Model] = {}

    def __call__(self, services: Services) -> None:
        super().__call__(services)
        services.on_exit(self._close)

    def register(self, model: Model, *, agent_id: str | None = None) -> Callable[[], None]:
        """The latest answers, and an agent's own goes before a shared one."""
        if not isinstance(model, Model):  # not shown: it could be a key
            raise InvalidOptionError(
                f"The model is a {type(model).__name__}. Give one such as OpenAIModel(name)."
            )
        self._to_close[id(model)] = model
        return self._models.add(object(), model, agent_id)

    def model_for(self, agent_id: str) -> Model:
        """The model for that agent's next request. Override it to choose another."""
        if not (models := self._models.of(agent_id)):
            raise ServiceError("No model is registered. Call services.models.register(model).")
        return models[-1]

    async def _close(self) -> None:
        while self._to_close:
            await self._to_close.popitem()[1].close()
