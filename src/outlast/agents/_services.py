"""`Services`: what the loop depends on, mounted in order and unwound in reverse."""

import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, cast

from outlast._model.errors import InvalidOptionError
from outlast.agents._errors import ServiceError

if TYPE_CHECKING:
    from outlast.agents._loop import AgentLoop
    from outlast.agents._models import Models
    from outlast.agents._projections import Projections
    from outlast.agents._prompt import SystemPrompt
    from outlast.agents._registry import AgentRegistry
    from outlast.agents._sessions import SessionStore
    from outlast.agents._tools import Tools

Plugin: TypeAlias = Callable[["Services"], object]


class Service:
    """A plugin that takes one of the named places. Mount a subclass to replace it."""

    _place: ClassVar[str]
    services: "Services"

    def __call__(self, services: "Services") -> None:
        services._provide(self)
        self.services = services


class Services:
    """Owns what is mounted, and unwinds it in reverse. Use it with `async with`."""

    def __init__(self) -> None:
        self._places: dict[str, Service] = {}
        self._exits = AsyncExitStack()
        self._is_closed = False

    async def mount(self, plugin: Plugin) -> None:
        """Call a plain or async `plugin(services)`. If it raises, its exits still run later."""
        self._require_open()
        is_generator = inspect.isasyncgenfunction(plugin) or inspect.isgeneratorfunction(plugin)
        if not callable(plugin) or isinstance(plugin, type) or is_generator:
            raise InvalidOptionError(
                f"The plugin is {plugin!r:.60}. Give a service such as Tools(), or a function "
                "that takes the services and cleans up through services.on_exit(fn)."
            )
        if inspect.isawaitable(outcome := plugin(self)):
            await outcome

    def on_exit(self, undo: Callable[[], object]) -> None:
        """Call a plain or async function on exit, before all that was mounted earlier."""

        async def call() -> None:
            if inspect.isawaitable(outcome := undo()):
                await outcome

        self._require_open()
        self._exits.push_async_callback(call)

    async def close(self) -> None:
        """Unwind. An exit that fails stops none of the others, and is raised afterwards."""
        self._is_closed = True
        await self._exits.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    @property
    def mounted(self) -> list[str]:
        """The places that are taken, in the order of their mounting."""
        return list(self._places)

    @property
    def models(self) -> "Models":
        """The mounted `Models`. Raises `ServiceError` if there is none."""
        return cast("Models", self._at("models", "Models()"))

    @property
    def sessions(self) -> "SessionStore":
        """The mounted `SessionStore`. Raises `ServiceError` if there is none."""
        return cast("SessionStore", self._at("sessions", "SessionStore(engine)"))

    @property
    def projections(self) -> "Projections":
        """The mounted `Projections`. Raises `ServiceError` if there is none."""
        return cast("Projections", self._at("projections", "Projections()"))

    @property
    def prompt(self) -> "SystemPrompt":
        """The mounted `SystemPrompt`. Raises `ServiceError` if there is none."""
        return cast("SystemPrompt", self._at("prompt", "SystemPrompt()"))

    @property
    def tools(self) -> "Tools":
        """The mounted `Tools`. Raises `ServiceError` if there is none."""
        return cast("Tools", self._at("tools", "Tools()"))

    @property
    def agents(self) -> "AgentRegistry":
        """The mounted `AgentRegistry`. Raises `ServiceError` if there is none."""
        return cast("AgentRegistry", self._at("agents", "AgentRegistry()"))

    @property
    def loop(self) -> "AgentLoop":
        """The mounted `AgentLoop`. Raises `ServiceError` if there is none."""
        return cast("AgentLoop", self._at("loop", "AgentLoop()"))

    def _at(self, place: str, example: str) -> Any:
        if place not in self._places:
            self._require_open()
            raise ServiceError(f'The service "{place}" is not mounted. Mount {example} first.')
        return self._places[place]

    def _provide(self, service: Service) -> None:
        if service._place in self._places:
            raise ServiceError(
                f'The service "{service._place}" is mounted already. To replace it, mount yours '
                "and not the other."
            )
        self.on_exit(lambda: self._places.pop(service._place))
        self._places[service._place] = service

    def _require_open(self) -> None:
        if self._is_closed:
            raise ServiceError("These services have been unwound. Make new ones.")
