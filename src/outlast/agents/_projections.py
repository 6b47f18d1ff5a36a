"""Projections: pure folds over a log, and their states as of one event."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from outlast._model.errors import InvalidOptionError
from outlast._model.refusals import one_line
from outlast.agents import _folds as folds
from outlast.agents._errors import ProjectionError
from outlast.agents._events import AgentDeleted, SessionEvent
from outlast.agents._scopes import Scoped
from outlast.agents._services import Service
from outlast.agents.models.contract import ChatMessage

State = TypeVar("State")


@dataclass(frozen=True, eq=False)
class Projection(Generic[State]):
    """`apply(state, event)` gives the next state and changes nothing: any thread may call it."""

    name: str
    initial: State
    apply: Callable[[State, SessionEvent], State]


INBOX = Projection("inbox", folds.Queues(), folds.fold_inbox)
HISTORY = Projection("history", folds.History(), folds.fold_history)
PROGRESS = Projection("progress", folds.Progress(), folds.fold_progress)


@dataclass(frozen=True)
class _Stuck:
    number: int
    cause: str


@dataclass(frozen=True)
class Snapshot:
    """The states of an agent's projections after event `number`."""

    agent_id: str
    number: int
    states: Mapping[Projection[Any], Any]

    def __getitem__(self, projection: Projection[State]) -> State:
        state: State = self.states[projection]
        if isinstance(state, _Stuck):
            raise ProjectionError(
                f'Projection "{projection.name}" cannot apply event {state.number} of agent '
                f'"{self.agent_id}": {state.cause}. Mend the projection; the log is unharmed.'
            )
        return state

    def after(self, stored: Iterable[SessionEvent]) -> "Snapshot":
        """A projection that cannot go on stops there, and says so when it is read."""
        number, states = self.number, dict(self.states)
        for event in stored:
            number = event.number
            if isinstance(event, AgentDeleted):
                states = {projection: projection.initial for projection in states}
            for projection, state in states.items():
                if not isinstance(state, _Stuck):
                    try:
                        states[projection] = projection.apply(state, event)
                    except Exception as error:
                        states[projection] = _Stuck(number, one_line(error))
        return Snapshot(self.agent_id, number, states)

    def accepting(self, event: SessionEvent) -> "Snapshot":
        following = self.after([event])
        if isinstance(event, AgentDeleted):
            return following  # no plugin may stand in its way
        for projection, state in following.states.items():
            if isinstance(state, _Stuck) and state.number == event.number:
                raise ProjectionError(
                    f'Projection "{projection.name}" refuses {type(event).__name__} for agent '
                    f'"{self.agent_id}": {state.cause}. Nothing was written.'
                )
        return following


class Projections(Service):
    """The service that has the folds over each log, and says what the model is shown."""

    _place = "projections"

    def __init__(self) -> None:
        self._projections: Scoped[Projection[Any]] = Scoped("projection")
        for each in (INBOX, HISTORY, PROGRESS):
            self.register(each)

    def register(self, projection: Projection[Any]) -> Callable[[], None]:
        """At any time: it is folded over what the logs already hold."""
        if not isinstance(projection, Projection) or not callable(projection.apply):
            raise InvalidOptionError(
                f"{projection!r:.60} is no projection. Give Projection(name, initial, apply)."
            )
        return self._projections.add(projection.name, projection, None)

    def _all(self) -> list[Projection[Any]]:
        return self._projections.of(None)

    def shown_to_model(self, history: list[ChatMessage]) -> list[ChatMessage]:
        """The messages of the next request. Override it to shorten a long conversation."""
        return history
