"""The writes that go with a turn's entries: its children, its waits for events, its state."""

from collections.abc import Iterator
from functools import partial

from outlast._engine import events
from outlast._engine.facilities import Facilities
from outlast._engine.packing import parcel
from outlast._engine.registry import Registry
from outlast._model.errors import InvalidInputError, InvalidOptionError
from outlast._model.event_matching import plain
from outlast._model.ties import Follower
from outlast._workflow.body import Body
from outlast._workflow.calls import ChildCall
from outlast._workflow.definition import Definition
from outlast._workflow.talking import Requests
from outlast.stores.contract import ANY_VERSION, Desk, Edit, Emit, Start, StoredRun, Write


def state_topic(run_id: str) -> str:
    return f"state/{run_id}"


class Requester:
    """For one run."""

    def __init__(self, facilities: Facilities, registry: Registry, run: StoredRun) -> None:
        self._facilities = facilities
        self._registry = registry
        self._run = run

    def writes_for(self, body: Body, requests: Requests) -> Iterator[Write]:
        run_id = self._run.id
        for call in requests.children:
            yield self.start_of(call, Follower(run_id, body.nonce, call.n))
        for wait, opens, used in requests.waits:
            if not wait.n:
                continue  # given up within its own turn
            name = wait.name or ""
            if opens:
                waiting = events.Waiting(run_id, body.nonce, wait.n, plain(wait.match), wait.until)
                change = partial(events.open_wait, name=name, wait=waiting)
            else:
                change = partial(events.close_wait, name=name, run_id=run_id, n=wait.n, used=used)
            yield Edit(change, [events.topic_of(name)])
        if requests.state:
            yield parcel(
                partial(_setting_state, run_id, [*requests.state]), *requests.state.values()
            )
        if requests.emitted:
            yield Emit(run_id, requests.emitted)

    def definition_for(self, call: ChildCall) -> Definition | None:
        """None for one that is given by name: the worker that takes it checks its input."""
        if isinstance(call.workflow, str):
            return None
        self._facilities.runtime.child_starts(call.workflow)
        return self._registry.registered_as(call.workflow)

    def known_here(self, call: ChildCall) -> Definition | None:
        return self.definition_for(call) or self._registry.find(call.name)

    def start_of(self, call: ChildCall, follower: Follower) -> Start:
        start = Start(
            run_id=call.identity,
            workflow=call.name,
            version=ANY_VERSION,
            input=call.input,
            priority=self._run.priority,
            parent=self._run.id,
            follower=follower,
            detached=call.kind == "start_child",
            origin=self._run.ties.trace_context,
        )
        if (definition := self.definition_for(call)) is not None:
            start.workflow, start.version = definition.name, definition.version
            start.tags = definition.tags
            try:
                start.singleton = definition.singleton_key(call.input)
            except (InvalidInputError, InvalidOptionError):
                start.singleton = None  # the child's own worker fails it so
        return start


def _setting_state(run_id: str, keys: list[str], *values: str) -> Edit:
    return Edit(partial(_set_state, run_id=run_id, state=dict(zip(keys, values, strict=True))))


def _set_state(desk: Desk, run_id: str, state: dict[str, str]) -> None:
    for key, value in state.items():
        desk.notes.put(state_topic(run_id), key, value, run_id)
        desk.hold_blobs(run_id, f"state/{key}", value)
