"""Who gets a published event. These rules run inside a commit, on the notes of the event's name.

Publishing and waiting read the same topic, so neither can miss the other. Its keys are:

    last                  the order of the latest event
    id/<id>               an id that has been published
    on/<workflow>         a workflow that each event starts
    wait/<label>/<wait>   an open wait, under one of the labels of its match
    of/<wait>             that key or, until the wait closes, the order of the event sent to it
    sent/<order>          an event that no wait has used yet, and how many of them still may
    kept/<order>          an event that has had no taker
    has/<label>/<order>   the same, under each of its labels

The notes under sent/ and kept/ each hold their event's blob, if it has one.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

from outlast._engine.packing import parcel
from outlast._model.event_matching import digest, labels_of, matches, plain
from outlast._model.journal import Event, to_json, to_line
from outlast._model.mail import Letter
from outlast._model.references import key_in, keys_of
from outlast._workflow.definition import version_order
from outlast.stores import holds
from outlast.stores.contract import ANY_VERSION, Desk, Edit, Send, Start, Verdict
from outlast.stores.notes import Notes, each_under, numbered, timed, under

TRIGGERS_TOPIC = "triggers"  # by workflow: its event and its version
AGES_TOPIC = "events"  # every event, by the time when it was published

_FEW = 16  # up to so many notes, reading them all beats looking them up


@dataclass(frozen=True, slots=True)
class Published:
    order: str
    id: str
    payload: str  # encoded
    gist: Any = None  # what waits are matched against, if the payload is a reference

    @property
    def data(self) -> Any:
        return plain(self.payload) if key_in(self.payload) is None else self.gist


@dataclass(frozen=True, slots=True)
class Waiting:
    run_id: str
    nonce: str
    n: int
    match: Any
    until: float | None


@dataclass(frozen=True, slots=True)
class Trigger:
    event: str | None  # None if the workflow has no trigger
    version: str
    takes_input: bool
    tags: tuple[str, ...]


def topic_of(name: str) -> str:
    return f"event/{name}"


def publishing(name: str, event_id: str, payload: str) -> Edit:
    """It gives whether the event is new."""

    def make(stored: str) -> Edit:
        gist = None if key_in(stored) is None else plain(payload)
        change = partial(_publish, name=name, event_id=event_id, payload=stored, gist=gist)
        return Edit(change, [topic_of(name)])

    return parcel(make, payload)


def _publish(desk: Desk, name: str, event_id: str, payload: str, gist: Any) -> bool:
    notes, topic = desk.notes, topic_of(name)
    known = notes.get(topic, ["last", f"id/{event_id}"])
    if f"id/{event_id}" in known:
        return False
    # From the clock, so that no order comes again after the topic has expired.
    order = max(int(known.get("last", 0)) + 1, int(desk.now * 1_000))
    event = Published(numbered(order), event_id, payload, gist)
    notes.put(topic, "last", event.order)
    notes.put(topic, f"id/{event_id}", "")
    notes.put(AGES_TOPIC, f"{timed(desk.now)}/{event.order}/{name}", event_id)
    _offer(desk, name, event)
    return True


def _start(name: str, workflow: str, trigger: Trigger, event: Published) -> Start:
    return Start(
        run_id=f"{workflow[:200]}-{digest(name, event.id)}",
        workflow=workflow,
        version=ANY_VERSION,
        input=event.payload if trigger.takes_input else "null",
        tags=tuple(trigger.tags),
    )


def _offer(desk: Desk, name: str, event: Published) -> None:
    notes, topic, data = desk.notes, topic_of(name), event.data
    triggers = list(each_under(notes, topic, "on/"))
    desk.apply([_start(name, key[3:], Trigger(*json.loads(body)), event) for key, body in triggers])
    labels = labels_of(data)
    found = notes.scan(topic, *under("wait/"), _FEW)
    if len(found) == _FEW:
        found = [
            each for label in ("", *labels) for each in each_under(notes, topic, f"wait/{label}/")
        ]
    waits = {key: Waiting(*json.loads(body)) for key, body in found}
    # One whose time is up takes nothing, however late its worker sees that.
    waits = {
        key: wait
        for key, wait in waits.items()
        if matches(wait.match, data) and (wait.until is None or desk.now <= wait.until)
    }
    verdicts = desk.apply([_delivery(wait, event) for wait in waits.values()])
    takers = [w for w, v in zip(waits.values(), verdicts, strict=True) if v is Verdict.APPLIED]
    if waits:
        notes.remove(topic, [*waits, *(_of(wait.run_id, wait.n) for wait in waits.values())])
    if triggers:
        return
    if takers:
        _note_takers(notes, topic, takers, event)
        return
    notes.put(topic, f"kept/{event.order}", to_json(astuple(event)))
    holds.take(notes, keys_of(event.payload))
    for label in labels:
        notes.put(topic, f"has/{label}/{event.order}", "")


def _delivery(wait: Waiting, event: Published) -> Send:
    data = {"id": event.order}
    entry = Event("event", 0.0, wait.n, name=wait.nonce, data=data, value=event.payload)
    return Send(wait.run_id, Letter(f"event:{wait.nonce}:{wait.n}:{event.order}", to_line(entry)))


def _note_takers(notes: Notes, topic: str, waits: list[Waiting], event: Published) -> None:
    notes.put(topic, f"sent/{event.order}", to_json([len(waits), *astuple(event)]))
    holds.take(notes, keys_of(event.payload))
    for wait in waits:
        notes.put(topic, _of(wait.run_id, wait.n), to_json([event.order]), wait.run_id)


def _of(run_id: str, n: int) -> str:
    return f"of/{digest(run_id, n)}"


# Waits


def open_wait(desk: Desk, name: str, wait: Waiting) -> None:
    notes, topic = desk.notes, topic_of(name)
    labels = labels_of(wait.match)
    if (event := _oldest_kept(notes, topic, wait.match, labels)) is not None:
        if desk.apply([_delivery(wait, event)]) == [Verdict.APPLIED]:
            _forget_kept(desk, topic, event)
            _note_takers(notes, topic, [wait], event)
        return
    label = labels[0] if labels else ""
    if len(labels) > 1:
        # Under the label that the fewest share: an order's id, and not its currency.
        label = min(labels, key=lambda each: len(notes.scan(topic, *under(f"wait/{each}/"), _FEW)))
    key = f"wait/{label}/{digest(wait.run_id, wait.n)}"
    notes.put(topic, key, to_json(astuple(wait)), wait.run_id)
    notes.put(topic, _of(wait.run_id, wait.n), to_json(key), wait.run_id)


def close_wait(desk: Desk, name: str, run_id: str, n: int, used: str | None) -> None:
    """An event that crossed the closing of every wait that it was sent to is offered again."""
    notes, topic, of = desk.notes, topic_of(name), _of(run_id, n)
    if (body := notes.get(topic, [of]).get(of)) is None:
        return
    if isinstance(found := json.loads(body), str):
        notes.remove(topic, [of, found])
        return
    notes.remove(topic, [of])
    sent = f"sent/{found[0]}"
    if (body := notes.get(topic, [sent]).get(sent)) is None:
        return
    takers, *fields = json.loads(body)
    if found[0] != used and takers > 1:
        notes.put(topic, sent, to_json([takers - 1, *fields]))
        return
    notes.remove(topic, [sent])
    holds.give_up(notes, keys_of(Published(*fields).payload), desk.now)
    if found[0] != used:
        _offer(desk, name, Published(*fields))


def _oldest_kept(notes: Notes, topic: str, match: Any, labels: list[str]) -> Published | None:
    limit = 2 if match else 1
    bodies = [body for _, body in notes.scan(topic, *under("kept/"), limit)]
    is_all = len(bodies) < limit
    while True:
        for body in bodies:
            if matches(match, (event := Published(*json.loads(body))).data):
                return event
        if is_all:
            return None
        limit *= 4
        prefixes = [f"has/{label}/" for label in labels] or ["kept/"]
        fewest = min((notes.scan(topic, *under(each), limit) for each in prefixes), key=len)
        kept = notes.get(topic, [f"kept/{key.rpartition('/')[2]}" for key, _ in fewest])
        bodies, is_all = [kept[key] for key in sorted(kept)], len(fewest) < limit


def _forget_kept(desk: Desk, topic: str, event: Published) -> None:
    pointers = (f"has/{label}/{event.order}" for label in labels_of(event.data))
    desk.notes.remove(topic, [f"kept/{event.order}", *pointers])
    holds.give_up(desk.notes, keys_of(event.payload), desk.now)


# Triggers


def set_triggers(desk: Desk, triggers: Mapping[str, Trigger], newest: Collection[str] = ()) -> None:
    """They stay in the store, so that an event starts its runs even while no worker is up.

    That of a higher version stands, but for the workflows of which no worker has one: `newest`.
    """
    notes = desk.notes
    stored = notes.get(TRIGGERS_TOPIC, list(triggers))
    added: dict[str, dict[str, Trigger]] = {}
    for workflow, trigger in triggers.items():
        if not differs(stored.get(workflow), trigger):
            continue
        if workflow in stored:
            old = Trigger(*json.loads(stored[workflow]))
            is_older = version_order(trigger.version) < version_order(old.version)
            if is_older and workflow not in newest:
                continue
            if old.event is not None:
                notes.remove(topic_of(old.event), [f"on/{workflow}"])
        # Also one that is taken away, so that an older version does not bring it back.
        notes.put(TRIGGERS_TOPIC, workflow, to_json(astuple(trigger)))
        if trigger.event is not None:
            added.setdefault(trigger.event, {})[workflow] = trigger
    for name, by_workflow in added.items():
        topic = topic_of(name)
        kept = [Published(*json.loads(each)) for _, each in each_under(notes, topic, "kept/")]
        for workflow, trigger in by_workflow.items():
            notes.put(topic, f"on/{workflow}", to_json(astuple(trigger)))
            desk.apply([_start(name, workflow, trigger, event) for event in kept])
        for event in kept:
            _forget_kept(desk, topic, event)


def differs(stored: str | None, trigger: Trigger) -> bool:
    """A workflow that never had a trigger has no note."""
    return trigger.event is not None if stored is None else stored != to_json(astuple(trigger))


# Age


def expire(desk: Desk, before: float, limit: int) -> int:
    """Forget up to `limit` events that were published before then, kept or not. Says how many."""
    notes = desk.notes
    ages = notes.scan(AGES_TOPIC, *ages_before(before), limit)
    for key, event_id in ages:
        _, order, name = key.split("/", 2)
        topic = topic_of(name)
        known = notes.get(topic, ["last", f"kept/{order}", f"sent/{order}"])
        if (body := known.get(f"kept/{order}")) is not None:
            _forget_kept(desk, topic, Published(*json.loads(body)))
        if (body := known.get(f"sent/{order}")) is not None:
            holds.give_up(notes, keys_of(Published(*json.loads(body)[1:]).payload), desk.now)
        last = ["last"] if known.get("last") == order else []
        notes.remove(topic, [f"id/{event_id}", f"sent/{order}", *last])
    if ages:
        notes.remove(AGES_TOPIC, [key for key, _ in ages])
    return len(ages)


def ages_before(seconds: float) -> tuple[str, str]:
    """The `start` and `stop`, under `AGES_TOPIC`, of the events published before then."""
    return "", timed(seconds)
