"""Who gets a published event. These rules run inside a commit, on the notes of the event's name.

Publishing and waiting read the same topic, so neither can miss the other. Its keys are:

    count                 how many events there have been, which gives each its order
    id/<id>               an id that has been published
    on/<workflow>         a workflow that each event starts
    wait/<label>/<wait>   an open wait, under one of the labels of its match
    of/<wait>             that key or, until the wait closes, the event that it alone was sent
    kept/<order>          an event that has had no taker
    has/<label>/<order>   the same, under each of its labels
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import astuple, dataclass
from typing import Any

from outlast._model.event_matching import digest, labels_of, matches, plain
from outlast._model.journal import Event, to_json, to_line
from outlast._model.mail import Letter
from outlast._workflow.definition import version_order
from outlast.stores.contract import ANY_VERSION, Desk, Send, Start, Verdict
from outlast.stores.notes import Notes, after, numbered, under

TRIGGERS_TOPIC = "triggers"  # by workflow: its event and its version
AGES_TOPIC = "events"  # every event, by the time when it was published

_FEW = 16  # up to so many notes, reading them all beats looking them up
_PAGE = 1_000


@dataclass(frozen=True, slots=True)
class Published:
    order: str
    id: str
    payload: str  # encoded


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


def publish(desk: Desk, name: str, event_id: str, payload: str) -> None:
    notes, topic = desk.notes, topic_of(name)
    known = notes.get(topic, ["count", f"id/{event_id}"])
    if f"id/{event_id}" in known:
        return
    event = Published(numbered(int(known.get("count", 0)) + 1), event_id, payload)
    notes.put(topic, "count", event.order)
    notes.put(topic, f"id/{event_id}", "")
    age = f"{_time_key(desk.now)}/{event.order}/{name}"
    notes.put(AGES_TOPIC, age, event_id)
    triggers = list(_each(notes, topic, "on/"))
    desk.apply([_start(name, key[3:], Trigger(*json.loads(body)), event) for key, body in triggers])
    _offer(desk, topic, event, taken=bool(triggers))


def _start(name: str, workflow: str, trigger: Trigger, event: Published) -> Start:
    return Start(
        run_id=f"{workflow[:200]}-{digest(name, event.id)}",
        workflow=workflow,
        version=ANY_VERSION,
        input=event.payload if trigger.takes_input else "null",
        tags=tuple(trigger.tags),
    )


def _offer(desk: Desk, topic: str, event: Published, *, taken: bool) -> None:
    notes, data = desk.notes, plain(event.payload)
    labels = labels_of(data)
    found = notes.scan(topic, *under("wait/"), _FEW)
    if len(found) == _FEW:
        found = [each for label in ("", *labels) for each in _each(notes, topic, f"wait/{label}/")]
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
    if not (taken or takers):
        notes.put(topic, f"kept/{event.order}", to_json(astuple(event)))
        for label in labels:
            notes.put(topic, f"has/{label}/{event.order}", "")
    elif not taken and len(takers) == 1:
        _note_sole_taker(notes, topic, takers[0], event)


def _delivery(wait: Waiting, event: Published) -> Send:
    data = {"id": event.order}
    entry = Event("event", 0.0, wait.n, name=wait.nonce, data=data, value=event.payload)
    return Send(wait.run_id, Letter(f"event:{wait.nonce}:{wait.n}:{event.order}", to_line(entry)))


def _note_sole_taker(notes: Notes, topic: str, wait: Waiting, event: Published) -> None:
    notes.put(topic, _of(wait.run_id, wait.n), to_json(astuple(event)), wait.run_id)


def _of(run_id: str, n: int) -> str:
    return f"of/{digest(run_id, n)}"


# Waits


def open_wait(desk: Desk, name: str, wait: Waiting) -> None:
    notes, topic = desk.notes, topic_of(name)
    labels = labels_of(wait.match)
    if (event := _oldest_kept(notes, topic, wait.match, labels)) is not None:
        if desk.apply([_delivery(wait, event)]) == [Verdict.APPLIED]:
            _forget_kept(notes, topic, event)
            _note_sole_taker(notes, topic, wait, event)
        return
    label = labels[0] if labels else ""
    if len(labels) > 1:
        # Under the label that the fewest share: an order's id, and not its currency.
        label = min(labels, key=lambda each: len(notes.scan(topic, *under(f"wait/{each}/"), _FEW)))
    key = f"wait/{label}/{digest(wait.run_id, wait.n)}"
    notes.put(topic, key, to_json(astuple(wait)), wait.run_id)
    notes.put(topic, _of(wait.run_id, wait.n), to_json(key), wait.run_id)


def close_wait(desk: Desk, name: str, run_id: str, n: int, used: str | None) -> None:
    """An event that crossed the closing of its only taker is offered again."""
    notes, topic, of = desk.notes, topic_of(name), _of(run_id, n)
    if (body := notes.get(topic, [of]).get(of)) is None:
        return
    if isinstance(found := json.loads(body), str):
        notes.remove(topic, [of, found])
        return
    notes.remove(topic, [of])
    if (event := Published(*found)).order != used:
        _offer(desk, topic, event, taken=False)


def _oldest_kept(notes: Notes, topic: str, match: Any, labels: list[str]) -> Published | None:
    limit = _FEW if match else 1
    bodies = [body for _, body in notes.scan(topic, *under("kept/"), limit)]
    is_all = len(bodies) < limit
    while True:
        for body in bodies:
            if matches(match, plain((event := Published(*json.loads(body))).payload)):
                return event
        if is_all:
            return None
        limit *= 4
        prefixes = [f"has/{label}/" for label in labels] or ["kept/"]
        fewest = min((notes.scan(topic, *under(each), limit) for each in prefixes), key=len)
        kept = notes.get(topic, [f"kept/{key.rpartition('/')[2]}" for key, _ in fewest])
        bodies, is_all = [kept[key] for key in sorted(kept)], len(fewest) < limit


def _forget_kept(notes: Notes, topic: str, event: Published) -> None:
    pointers = (f"has/{label}/{event.order}" for label in labels_of(plain(event.payload)))
    notes.remove(topic, [f"kept/{event.order}", *pointers])


# Triggers


def set_triggers(desk: Desk, triggers: Mapping[str, Trigger]) -> None:
    """They stay in the store, so that an event starts its runs even while no worker is up."""
    notes = desk.notes
    stored = notes.get(TRIGGERS_TOPIC, list(triggers))
    for workflow, trigger in triggers.items():
        body = to_json(astuple(trigger))
        if workflow in stored:
            old = Trigger(*json.loads(stored[workflow]))
            if stored[workflow] == body or version_order(old.version) > version_order(
                trigger.version
            ):
                continue
            notes.remove(topic_of(old.event or ""), [f"on/{workflow}"])
            notes.remove(TRIGGERS_TOPIC, [workflow])
        if trigger.event is None:
            continue
        topic = topic_of(trigger.event)
        kept = [Published(*json.loads(each)) for _, each in _each(notes, topic, "kept/")]
        notes.put(TRIGGERS_TOPIC, workflow, body)
        notes.put(topic, f"on/{workflow}", body)
        desk.apply([_start(trigger.event, workflow, trigger, event) for event in kept])
        for event in kept:
            _forget_kept(notes, topic, event)


# Age


def expire(desk: Desk, before: float, limit: int) -> int:
    """Forget up to `limit` events that were published before then, kept or not. Says how many."""
    notes = desk.notes
    ages = notes.scan(AGES_TOPIC, "", _time_key(before), limit)
    for key, event_id in ages:
        _, order, name = key.split("/", 2)
        topic = topic_of(name)
        known = notes.get(topic, ["count", f"kept/{order}"])
        if (body := known.get(f"kept/{order}")) is not None:
            _forget_kept(notes, topic, Published(*json.loads(body)))
        notes.remove(topic, [f"id/{event_id}", *(["count"] * (known.get("count") == order))])
    if ages:
        notes.remove(AGES_TOPIC, [key for key, _ in ages])
    return len(ages)


def _time_key(seconds: float) -> str:
    return f"{max(seconds, 0.0):019.6f}"


def _each(notes: Notes, topic: str, prefix: str) -> Iterator[tuple[str, str]]:
    start, stop = under(prefix)
    while True:
        yield from (page := notes.scan(topic, start, stop, _PAGE))
        if len(page) < _PAGE:
            return
        start = after(page[-1][0])
