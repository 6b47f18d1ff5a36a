"""What a body has inherited from an earlier generation of its run, and not used yet."""

import heapq
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from outlast._model.carrying import carried_event, keep, kept_command, kept_outcome
from outlast._model.journal import Command, Event, to_json
from outlast._workflow.calls import Call, ChildCall


class Kept(NamedTuple):
    place: int  # in the order in which the journal has them
    key: str
    command: Command
    value: str | None


class Carryover:
    def __init__(self) -> None:
        self.backlog: OrderedDict[tuple[str, int], Event] = OrderedDict()  # to be fed next
        self.kept: dict[str, Kept] = {}  # by key
        self._count = 0
        self._equals: defaultdict[object, list[tuple[int, str]]] = defaultdict(list)  # heaps
        self._adopted: list[tuple[int, Event]] = []  # in this turn
        self._promised: dict[int, Kept] = {}  # events, by the wait that is to be fed each
        self._may_pair = False  # a wait that is open already may be equal to a kept one

    def read(self, entry: Event) -> None:
        if entry.kind == "carried":
            event = carried_event(entry)
            self.backlog[event.kind, event.n] = event
        else:
            command = kept_command(entry)
            self._count += 1
            self._offer(Kept(self._count, command.key or "", command, entry.value))

    def adopt(self, call: Call, *, has_key: bool) -> None:
        """Give a new call the key of its equal, first to first, and what was kept under it."""
        if not has_key:
            call.key = self._first_equal(call) or call.key
        if (kept := self.kept.pop(call.key or "", None)) is None:
            return
        if kept.value is not None:
            self._adopted.append((kept.place, kept_outcome(call.kind, call.n, kept.value)))
            if call.kind == "event_wait":
                self._promised[call.n] = kept
        elif isinstance(call, ChildCall):
            call.again = True

    def resume_wait(self, wait: Call) -> None:
        self.adopt(wait, has_key=True)
        self._may_pair = True

    def end_turn(self, open_calls: Iterable[Call]) -> None:
        """Events that race each other come in their old order, whichever wait began first."""
        if self._may_pair and self.kept:
            for call in sorted(open_calls, key=lambda each: each.n):
                is_served = call.n in self._promised or ("event", call.n) in self.backlog
                if call.kind == "event_wait" and not is_served:
                    self._pair(call)
        self._may_pair = False
        for _, outcome in sorted(self._adopted, key=lambda each: each[0]):
            self.backlog.setdefault((outcome.kind, outcome.n), outcome)
        self._adopted.clear()

    def _pair(self, wait: Call) -> None:
        """Its command is recorded already, so the event says under which key it was kept."""
        if (key := self._first_equal(wait)) is not None:
            kept = self._promised[wait.n] = self.kept.pop(key)
            outcome = kept_outcome(wait.kind, wait.n, kept.value or "null")
            self._adopted.append((kept.place, replace(outcome, data={"kept": key})))

    def close_wait(self, wait: Call, *, was_fed: bool) -> None:
        """An event that its wait has not stayed for goes to the next equal one."""
        if (kept := self._promised.pop(wait.n, None)) is not None and not was_fed:
            self.backlog.pop(("event", wait.n), None)
            self._offer(kept)
            self._may_pair = True

    def reject(self) -> None:
        """The wait goes on, and may take the next."""
        self._may_pair = True

    def unread(self) -> Iterator[Event]:
        return (event for event in self.backlog.values() if event.kind in ("signal", "cancel"))

    def unread_events(self, at: float) -> Iterable[Event]:
        events = sorted(each for each in self.kept.values() if each.command.kind == "event_wait")
        return [keep(each.command, each.key, each.value, at) for each in events]

    def _first_equal(self, call: Call) -> str | None:
        equals = self._equals.get(_likeness(call), [])
        while equals and equals[0][1] not in self.kept:
            heapq.heappop(equals)
        return equals[0][1] if equals else None

    def _offer(self, kept: Kept) -> None:
        self.kept[kept.key] = kept
        heapq.heappush(self._equals[_likeness(kept.command)], (kept.place, kept.key))


def _likeness(side: Call | Command) -> object:
    return side.kind, side.name, to_json(side.args)
