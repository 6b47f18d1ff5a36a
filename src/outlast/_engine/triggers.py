"""Tells the store which events start this worker's workflows."""

import contextlib
from functools import partial

from outlast._engine import events
from outlast._engine.facilities import Facilities
from outlast._engine.registry import Registry
from outlast._model.errors import OutlastError, StoreError
from outlast._workflow.definition import version_order
from outlast.stores.contract import ANY_VERSION, Edit, Outcome
from outlast.stores.notes import LAST_KEY

# In a rolling deploy, a worker with the old code may undo a change, so each checks now and then.
_CHECK_EVERY_S = 60.0
_MOST_TRIGGERS = 100_000


class Triggers:
    next_at: float | None = None

    def __init__(self, facilities: Facilities, registry: Registry) -> None:
        self._facilities = facilities
        self._registry = registry
        self._told: object = ()
        self._check_at = 0.0

    def look(self) -> None:
        facilities = self._facilities
        if self._told != self._registry.keys():
            facilities.committer.enqueue(self)
        elif self._told and facilities.now() >= self._check_at:
            self._check_at = facilities.now() + _CHECK_EVERY_S
            facilities.spawn(self._check())

    def take_write(self) -> Edit:
        self._told = self._registry.keys()
        self._check_at = self._facilities.now() + _CHECK_EVERY_S
        return _edit(self._own(), are_newest=False)

    def written(self, outcome: Outcome | StoreError) -> None:
        if isinstance(outcome, StoreError):
            self._told = ()

    def close(self) -> None:
        """The triggers stay."""

    def _own(self) -> dict[str, events.Trigger]:
        return {
            each.name: events.Trigger(
                each.trigger, each.version, each.input_parameter is not None, each.tags
            )
            for each in self._registry.newest()
        }

    async def _check(self) -> None:
        """The newest version that any worker has decides, so a rollback takes effect too."""
        facilities = self._facilities
        with contextlib.suppress(OutlastError):  # the worker's own writes report it
            notes = await facilities.read_notes(events.TRIGGERS_TOPIC, "", LAST_KEY, _MOST_TRIGGERS)
            stored, own = dict(notes), self._own()
            wrong = {name: t for name, t in own.items() if events.differs(stored.get(name), t)}
            if not wrong:
                return
            live_workers = partial(facilities.store.live_workers, facilities.namespace)
            served = {key for each in await facilities.ask(live_workers) for key in each.workflows}
            for name, version in served:
                is_rival = name in wrong and version != ANY_VERSION
                if is_rival and version_order(version) > version_order(wrong[name].version):
                    del wrong[name]
            if wrong:
                await facilities.committer.write(_edit(wrong, are_newest=True))


def _edit(triggers: dict[str, events.Trigger], *, are_newest: bool) -> Edit:
    topics = [events.topic_of(each.event) for each in triggers.values() if each.event]
    change = partial(events.set_triggers, triggers=triggers, newest=triggers if are_newest else ())
    return Edit(change, [events.TRIGGERS_TOPIC, *topics])
