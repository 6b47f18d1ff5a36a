"""Holds one run's local steps back until they have their places under its limits.

A step needs first the run's place under its workflow's `concurrency`, then one under its own
`limit`. Of the steps with one limit and fairness key, only the first waits in the backend. A
reloaded run may put another first, so a step whose old ticket comes up gets a line of its own.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from outlast._engine.facilities import Facilities
from outlast._engine.limiter import Limiter, step_limit, workflow_limit
from outlast._engine.runtime import Alarm
from outlast._model.event_matching import digest
from outlast._model.flow import Limit
from outlast._model.runs import WaitKind
from outlast._workflow.calls import StepCall
from outlast._workflow.definition import Definition
from outlast.admission.contract import Ticket
from outlast.admission.nudges import nudged_about
from outlast.stores.contract import StoredRun

# A backend may have lost a ticket, so it is shown again, at growing intervals.
_ASK_AGAIN_RANGE_S = (10.0, 600.0)
# Each time costs a replay. A durable backend needs it only as a last resort.
_ASK_DURABLE_AGAIN_RANGE_S = (300.0, 3_600.0)


@dataclass(slots=True, eq=False)
class _Line:
    name: str
    limit: Limit
    key: tuple[str, ...] = ()
    calls: OrderedDict[StepCall, None] = field(default_factory=OrderedDict)
    ticket: Ticket | None = None  # that is shown, or waits
    asking: asyncio.Task[None] | None = None
    nudged: bool = False  # while it was asking


class Gate:
    def __init__(
        self,
        facilities: Facilities,
        limiter: Limiter,
        run: StoredRun,
        definition: Definition,
        on_change: Callable[[list[StepCall]], None],
    ) -> None:
        """`on_change` is given the steps that may now come again."""
        self._facilities = facilities
        self._limiter = limiter
        self._run = run
        is_durable = facilities.settings.admission.durable
        self._ask_again_range_s = _ASK_DURABLE_AGAIN_RANGE_S if is_durable else _ASK_AGAIN_RANGE_S
        self._on_change = on_change
        self._own: _Line | None = None  # for the run's place
        if definition.concurrency is not None:
            limit = limiter.concurrency_of(definition.name, definition.concurrency)
            self._own = _Line(workflow_limit(definition.name), limit)
        self._own_ticket_id = digest(run.id)
        self._has_own_place = False
        self._lines: dict[tuple[str, ...], _Line] = {}
        self._in_line: dict[str, tuple[_Line, StepCall]] = {}  # by the id that its ticket has
        self._offers: dict[str, str] = {}  # that nothing has come for yet: the limit, by ticket
        self._waiting: dict[str, _Line] = {}  # by the id of the ticket
        self._asking: set[_Line] = set()
        self._places: dict[int, tuple[_Line, Ticket]] = {}  # by step
        self._alarm: Alarm | None = None

    @property
    def is_asking(self) -> bool:
        return bool(self._asking)

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def waits(self) -> Iterator[tuple[WaitKind, str]]:
        for line in self._waiting.values():
            yield "concurrency" if line is self._own else "limit", line.name.partition("/")[2]

    def ask_again_at(self, now: float) -> float:
        since = max(line.ticket.since for line in self._waiting.values() if line.ticket)
        shortest_s, longest_s = self._ask_again_range_s
        return now + min(max(now - since, shortest_s), longest_s)

    def admits(self, call: StepCall) -> bool:
        """If not, the step is kept until it can come again."""
        line = self._own
        if line is None or self._has_own_place:
            if call.limit is None or call.n in self._places:
                return True
            ticket_id = _ticket_id(call)
            key = (ticket_id,) if ticket_id in self._offers else (call.limit, call.fairness_key)
            if (line := self._lines.get(key)) is None:
                limit = self._limiter.limits[call.limit]
                line = self._lines[key] = _Line(step_limit(call.limit), limit, key)
            self._in_line[ticket_id] = line, call
        line.calls[call] = None
        if line.ticket is None:
            self._ask(line)
        return False

    def nudge(self, about: str) -> None:
        """A place is set aside for one of the run's tickets, or is no longer."""
        ticket_id, name = nudged_about(about)
        if (line := self._waiting.get(ticket_id)) is not None:
            self._ask(line)
            return
        for line in self._asking:
            if line.ticket is not None and line.ticket.id == ticket_id:
                line.nudged = True
                return
        if ticket_id == self._own_ticket_id and self._has_own_place:
            return
        if any(ticket.id == ticket_id for _, ticket in self._places.values()):
            return
        self._offers[ticket_id] = name
        if ticket_id in self._in_line:
            line, call = self._in_line[ticket_id]
            del line.calls[call]
            self.admits(call)

    def step_stopped(self, call: StepCall) -> None:
        if (place := self._places.pop(call.n, None)) is not None:
            self._release(*place)

    def forget(self, call: StepCall) -> None:
        """The step will not begin."""
        self.step_stopped(call)
        its_line, _ = self._in_line.pop(_ticket_id(call), (None, None))
        for line in (self._own, its_line):
            if line is None or call not in line.calls:
                continue
            was_first = next(iter(line.calls)) is call
            del line.calls[call]
            if was_first and line.asking is None and (line is not self._own or not line.calls):
                self._move_up(line)
            return
        # It may wait there from before the run was loaded.
        if call.limit in self._limiter.limits and call.limit is not None:
            name, limit = step_limit(call.limit), self._limiter.limits[call.limit]
            self._limiter.release(name, limit, _ticket_id(call), self._run.epoch)

    def rest(self) -> None:
        """The run has nothing to execute."""
        if self._own is not None and self._has_own_place and not self._lines:
            self._give_up_own_place(self._own)
        self._decline_offers()

    def close(self, running: set[int]) -> None:
        """Give back all but what the steps that are still running need. Waits stay in line."""
        if self._alarm is not None:
            self._alarm.cancel()
        for line in self._asking:
            if line.asking is not None and line.ticket is not None:
                line.asking.cancel()
                self._release(line, line.ticket)
        self._asking.clear()
        self._waiting.clear()
        self._lines.clear()
        self._in_line.clear()
        self._decline_offers()
        for n in self._places.keys() - running:
            self._release(*self._places.pop(n))
        if not running:
            self.rest()

    def _decline_offers(self) -> None:
        """Or they would keep others from their places until they lapse."""
        offers, self._offers = self._offers, {}
        for ticket_id, name in offers.items():
            if (limit := self._limiter.known_limits().get(name)) is not None:
                self._limiter.release(name, limit, ticket_id, self._run.epoch)

    def _give_up_own_place(self, own: _Line) -> None:
        self._has_own_place = False
        self._limiter.release(own.name, own.limit, self._own_ticket_id, self._run.epoch)

    def _release(self, line: _Line, ticket: Ticket) -> None:
        self._limiter.release(line.name, line.limit, ticket.id, self._run.epoch)

    def _move_up(self, line: _Line) -> None:
        """Its ticket is of no more use."""
        if line.ticket is not None:
            self._waiting.pop(line.ticket.id, None)
            self._release(line, line.ticket)
        self._next(line)

    def _next(self, line: _Line) -> None:
        line.ticket = None
        if line.calls:
            self._ask(line)
        else:
            self._lines.pop(line.key, None)

    def _ask(self, line: _Line) -> None:
        first, is_own = next(iter(line.calls)), line is self._own
        line.ticket = ticket = line.ticket or Ticket(
            id=self._own_ticket_id if is_own else _ticket_id(first),
            run_id=self._run.id,
            priority=self._run.priority,
            fairness_key="" if is_own else first.fairness_key,
            since=first.issued_at,
            epoch=self._run.epoch,
        )
        self._waiting.pop(ticket.id, None)
        self._offers.pop(ticket.id, None)
        self._asking.add(line)
        line.nudged = False

        async def ask() -> None:
            granted = await self._limiter.acquire(line.name, line.limit, ticket)
            self._facilities.loop.call_soon(self._answered, line, first, ticket, granted)

        line.asking = self._facilities.spawn(ask())

    def _answered(self, line: _Line, first: StepCall, ticket: Ticket, granted: bool) -> None:
        if line not in self._asking:
            return
        self._asking.discard(line)
        line.asking = None
        admitted: list[StepCall] = []
        if not line.calls or (line is not self._own and first not in line.calls):
            self._move_up(line)
        elif granted:
            if line is self._own:
                self._has_own_place, admitted = True, list(line.calls)
            else:
                self._places[first.n], admitted = (line, ticket), [first]
                self._in_line.pop(ticket.id, None)
            for call in admitted:
                del line.calls[call]
            self._next(line)
        elif line.nudged:
            self._ask(line)
        else:
            self._waiting[ticket.id] = line
            self._set_alarm()
        self._on_change(admitted)

    def _set_alarm(self) -> None:
        if self._alarm is None:
            delay_s = self._ask_again_range_s[0]
            self._alarm = self._facilities.runtime.set_alarm(delay_s, self._ask_again)

    def _ask_again(self) -> None:
        self._alarm = None
        for line in list(self._waiting.values()):
            self._ask(line)


def _ticket_id(call: StepCall) -> str:
    return f"{call.nonce}:{call.n}:{call.attempt}"
