"""Tells the store which events start this worker's workflows."""

from outlast._engine import events
from outlast._engine.facilities import Facilities
from outlast._engine.registry import Registry
from outlast._model.errors import StoreError
from outlast.stores.contract import Edit, Outcome

# In a rolling deploy, a worker with the old code may take a trigger away again.
_REPEAT_S = 60.0


class Triggers:
    next_at: float | None = None

    def __init__(self, facilities: Facilities, registry: Registry) -> None:
        self._facilities = facilities
        self._registry = registry
        self._told: object = ()
        self._repeat_at: float | None = None

    def look(self) -> None:
        repeat = self._repeat_at is not None and self._facilities.now() >= self._repeat_at
        if repeat or self._told != self._registry.keys():
            self._facilities.committer.enqueue(self)

    def take_write(self) -> Edit:
        self._told = self._registry.keys()
        triggers = {
            each.name: events.Trigger(
                each.trigger, each.version, each.input_parameter is not None, each.tags
            )
            for each in self._registry.newest()
        }
        topics = [events.topic_of(each.event) for each in triggers.values() if each.event]
        self._repeat_at = self._facilities.now() + _REPEAT_S if topics else None
        return Edit(
            lambda desk: events.set_triggers(desk, triggers), [events.TRIGGERS_TOPIC, *topics]
        )

    def written(self, outcome: Outcome | StoreError) -> None:
        if isinstance(outcome, StoreError):
            self._told = ()

    def close(self) -> None:
        """The triggers stay."""
