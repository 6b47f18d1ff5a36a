"""The ledger of remote tasks: who holds each, or its place in line. It is written on notes.

Each handler's name has a topic, whose lock covers all of its tasks. A task is in the ledger from
its offer until its reply or its withdrawal, and every rule here is safe to repeat.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import NamedTuple

from outlast._model.journal import Event, EventKind, to_json
from outlast._model.mail import outcome_letter
from outlast._model.references import key_in
from outlast.stores.contract import Desk, Edit, Emit, Send
from outlast.stores.notes import numbered, under
from outlast.transports.contract import Dispatch
from outlast.transports.tasks import RemoteReply, RemoteTask

HOLDS = "tasks"  # a topic that lists the holds of all names, so that one read finds them
LINE = under("line/")


class Hold(NamedTuple):
    name: str
    identity: str
    attempt: int
    worker: str


@dataclass(slots=True, kw_only=True)
class _Entry:
    run_id: str
    number: int
    nonce: str
    key: str
    attempt: int
    place: str  # its key in the line, which it keeps through all attempts
    worker: str | None = None
    emitted: str | None = None  # the token of the last values that a handler emitted
    trace: str | None = None


def topic_of(name: str) -> str:
    return f"tasks/{name}"


def hold_in(body: str) -> Hold:
    return Hold(*json.loads(body))


def offering(task: RemoteTask) -> Edit:
    """Put an attempt in line, in place of any earlier one. Gives False if that changes nothing."""
    return Edit(partial(_offer, task), [topic_of(task.name)], [(task.run_id, _reply_id(task))])


def withdrawing(task: RemoteTask) -> Edit:
    """A handler that has begun goes on, but the task is not given out again."""
    return Edit(partial(_withdraw, task), [topic_of(task.name)])


def emitting(task: RemoteTask, values: Sequence[str], token: str) -> Edit:
    """Add to the run's stream, once for each token, unless the task has ended."""
    return Edit(partial(_emit, task, values, token), [topic_of(task.name)])


def settling(reply: RemoteReply) -> Edit:
    """Mail a reply to its run. The first of any attempt counts, and ends the task."""
    task = reply.task
    return Edit(partial(_settle, reply), [topic_of(task.name)], [(task.run_id, _reply_id(task))])


def _offer(task: RemoteTask, desk: Desk) -> bool:
    known = _entries(desk, task.name, [task.identity]).get(task.identity)
    if known is not None and key_in(task.input) is not None:
        _put_input(desk, task)  # in a new blob, if the first has been lost
    if known is not None and known.attempt >= task.attempt:
        return False
    # A run that was loaded just before the reply came offers a task that has left the ledger.
    if desk.has_received(task.run_id, _reply_id(task)) or _is_over(desk, task.run_id):
        return False
    if known is None:
        _put_input(desk, task)
    arrival = f"{numbered(round(desk.now * 1e6))}/{task.nonce}/{numbered(task.number)}"
    entry = _Entry(
        run_id=task.run_id,
        number=task.number,
        nonce=task.nonce,
        key=task.key,
        attempt=task.attempt,
        place=f"line/{arrival}" if known is None else known.place,
        worker=None if known is None else known.worker,
        trace=task.trace,
    )
    _line_up(desk, task.name, task.identity, entry)
    return True


def _put_input(desk: Desk, task: RemoteTask) -> None:
    desk.notes.put(topic_of(task.name), f"input/{task.identity}", task.input, task.run_id)
    desk.hold_blobs(task.run_id, f"task/{task.identity}", task.input)


def _withdraw(task: RemoteTask, desk: Desk) -> None:
    for identity, entry in _entries(desk, task.name, [task.identity]).items():
        _strike(desk, task.name, identity, entry)


def take(
    desk: Desk,
    namespace: str,
    worker: str,
    names: Collection[str],
    limit: int,
    only: Iterable[Dispatch] | None,
) -> tuple[list[RemoteTask], bool]:
    """Hold up to `limit` tasks, the oldest first. Also tells whether more may be in line."""
    wanted = _first_in_line(desk, names, limit) if only is None else {(d.lane, d.id) for d in only}
    taken: list[tuple[str, RemoteTask]] = []
    for name in sorted({name for name, _ in wanted}.intersection(names)):
        topic = topic_of(name)
        entries = _entries(desk, name, [identity for lane, identity in wanted if lane == name])
        waiting = {identity: entry for identity, entry in entries.items() if entry.worker is None}
        inputs = desk.notes.get(topic, [f"input/{identity}" for identity in waiting])
        desk.notes.remove(topic, [entry.place for entry in waiting.values()])
        for identity, entry in waiting.items():
            if _is_over(desk, entry.run_id):
                _strike(desk, name, identity, entry)
                continue
            _put(desk, name, identity, replace(entry, worker=worker))
            hold = to_json(Hold(name, identity, entry.attempt, worker))
            desk.notes.put(HOLDS, identity, hold, entry.run_id)
            task = RemoteTask(
                namespace=namespace,
                run_id=entry.run_id,
                number=entry.number,
                nonce=entry.nonce,
                key=entry.key,
                attempt=entry.attempt,
                name=name,
                input=inputs[f"input/{identity}"],
                trace=entry.trace,
            )
            taken.append((entry.place, task))
    return [task for _, task in sorted(taken, key=lambda each: each[0])], len(wanted) >= limit


def free(desk: Desk, holds: Iterable[Hold]) -> list[Dispatch]:
    """Put those that still stand back in line, as the same attempt."""
    freed = []
    for name, identity, attempt, worker in holds:
        entry = _entries(desk, name, [identity]).get(identity)
        if entry is not None and (entry.attempt, entry.worker) == (attempt, worker):
            _line_up(desk, name, identity, entry)
            freed.append(Dispatch(name, identity))
    return freed


def _emit(task: RemoteTask, values: Sequence[str], token: str, desk: Desk) -> None:
    entry = _entries(desk, task.name, [task.identity]).get(task.identity)
    if entry is not None and entry.emitted != token:
        desk.apply([Emit(task.run_id, values)])
        _put(desk, task.name, task.identity, replace(entry, emitted=token))


def _settle(reply: RemoteReply, desk: Desk) -> None:
    task = reply.task
    _withdraw(task, desk)
    kind: EventKind = "result" if reply.failure is None else "failure"
    outcome = Event(
        kind, 0.0, task.number, attempt=task.attempt, data=reply.failure, value=reply.value
    )
    desk.apply(
        [Send(task.run_id, replace(outcome_letter(outcome, task.nonce), id=_reply_id(task)))]
    )


def _reply_id(task: RemoteTask) -> str:
    return f"reply:{task.identity}"


def _is_over(desk: Desk, run_id: str) -> bool:
    status = desk.status_of(run_id)
    return status is None or status.terminal


def _first_in_line(desk: Desk, names: Collection[str], limit: int) -> set[tuple[str, str]]:
    line = [
        (place, name, identity)
        for name in sorted(names)
        for place, identity in desk.notes.scan(topic_of(name), *LINE, limit)
    ]
    return {(name, identity) for _, name, identity in sorted(line)[:limit]}


def _entries(desk: Desk, name: str, identities: Iterable[str]) -> dict[str, _Entry]:
    found = desk.notes.get(topic_of(name), [f"task/{identity}" for identity in identities])
    return {key.removeprefix("task/"): _Entry(**json.loads(body)) for key, body in found.items()}


def _put(desk: Desk, name: str, identity: str, entry: _Entry) -> None:
    desk.notes.put(topic_of(name), f"task/{identity}", to_json(asdict(entry)), entry.run_id)


def _line_up(desk: Desk, name: str, identity: str, entry: _Entry) -> None:
    if entry.worker is not None:
        desk.notes.remove(HOLDS, [identity])
    _put(desk, name, identity, replace(entry, worker=None))
    desk.notes.put(topic_of(name), entry.place, identity, entry.run_id)


def _strike(desk: Desk, name: str, identity: str, entry: _Entry) -> None:
    if entry.worker is not None:
        desk.notes.remove(HOLDS, [identity])
    desk.notes.remove(topic_of(name), [f"task/{identity}", f"input/{identity}", entry.place])
    desk.hold_blobs(entry.run_id, f"task/{identity}")
