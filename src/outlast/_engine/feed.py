"""Feeds a body its events in the order of their times, and keeps the entries to be written."""

import logging
import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from outlast._engine.effects import Effects
from outlast._engine.facilities import Facilities
from outlast._engine.fetching import Prefetch
from outlast._engine.requests import Requester
from outlast._model.durations import format_seconds
from outlast._model.errors import HistoryError
from outlast._model.failures import record_failure
from outlast._model.journal import STEPS, Event, to_line
from outlast._model.mail import Mail, event_in
from outlast._model.ties import Follower
from outlast._model.timeline import StepRecord, step_after, step_begun
from outlast._workflow import faults
from outlast._workflow.body import Body
from outlast._workflow.calls import Call, ChildCall, EventWait, StepCall, deadline
from outlast.stores.contract import Abandon, Emit, StoredRun, Write

# The body runs ahead of the disk by no more than one write of about this size.
_MAX_UNWRITTEN_ENTRIES = 2_000
_MAX_UNWRITTEN_CHARS = 4 << 20

logger = logging.getLogger("outlast")


@dataclass(slots=True)
class Unwritten:
    lines: list[str] = field(default_factory=list)
    chars: int = 0
    mail_consumed: int | None = None
    outcomes: list[Event] = field(default_factory=list)  # that exist nowhere else
    # Most writes have none of these.
    steps: tuple[StepRecord, ...] = ()  # for `on_step`
    then: tuple[Write, ...] = ()
    opening: tuple[int, ...] = ()


class Feed:
    def __init__(
        self,
        facilities: Facilities,
        run: StoredRun,
        effects: Effects,
        requester: Requester,
        prefetch: Prefetch,
    ) -> None:
        self.unwritten = Unwritten()
        self.mail_known = 0
        self.needs_poll = False
        self.timer_fired = False
        self.opening: set[int] = set()  # waits for events that the store does not know of yet
        self._facilities = facilities
        self._run = run
        self._emits = 0
        self._effects = effects
        self._requester = requester
        self._prefetch = prefetch
        self._mail: deque[Mail] = deque()
        self._has_backlog = False

    @property
    def has_events(self) -> bool:
        return bool(self._mail or self._effects.outcomes or self.needs_poll or self._has_backlog)

    @property
    def has_mail(self) -> bool:
        return bool(self._mail) or self._has_backlog

    def add_mail(self, mail: Iterable[Mail]) -> None:
        for each in mail:
            if each.number > self.mail_known:
                self.mail_known = each.number
                self._mail.append(each)

    def take_unwritten(self) -> Unwritten:
        taken, self.unwritten = self.unwritten, Unwritten()
        if withdrawals := self._effects.withdrawals:
            taken.then += tuple(withdrawals)
            withdrawals.clear()
        return taken

    def take_emitted(self) -> None:
        """What steps have emitted goes into the stream before what follows from their results."""
        emitted = self._effects.emitted
        if emitted:
            values = [emitted.popleft() for _ in range(len(emitted))]
            self._emits += 1
            self.unwritten.then += (Emit(self._run.id, values, (self._run.epoch, self._emits)),)

    def discard(self, in_doubt: Unwritten, *, keep_emitted: bool) -> list[Event]:
        """Drop what a replay will bring again, and give the outcomes, which it will not."""
        later = self.take_unwritten()
        if keep_emitted:
            writes = (*in_doubt.then, *later.then)
            self.unwritten.then += tuple(w for w in writes if isinstance(w, Emit) and w.mark)
        return [*in_doubt.outcomes, *later.outcomes]

    def run(self, body: Body, mail_as_of: float) -> None:
        """Feed all that is there. On a `Fault`, the event that met it stays where it was."""
        outcomes, mail, unwritten = self._effects.outcomes, self._mail, self.unwritten
        now = self._facilities.now()
        self.needs_poll = self._has_backlog = False
        while True:
            full = (
                len(unwritten.lines) >= _MAX_UNWRITTEN_ENTRIES
                or unwritten.chars >= _MAX_UNWRITTEN_CHARS
            )
            if body.carryover is not None and (backlog := body.carryover.backlog):
                if full:
                    self._has_backlog = True
                    return
                if body.expects(event := backlog.popitem(last=False)[1]):
                    self.turn(body, replace(event, at=now))
                continue
            if body.changed_steps:
                self._take_changed_steps(body)
            outcome_at = outcomes[0].at if outcomes else math.inf
            mail_at = mail[0].sent_at if mail else math.inf
            due_at, due = body.calls.earliest() or (math.inf, None)
            timer_first = due_at <= now and due_at < min(outcome_at, mail_at)
            # An event that was kept for it beats even a timeout of zero.
            if timer_first and isinstance(due, EventWait):
                timer_first = not any(_is_delivery_to(due, body, each) for each in mail)
            # Mail sent before a deadline beats it, so look for mail before letting a timer fire.
            if timer_first and due and (full or due_at > mail_as_of or due.n in self.opening):
                self.needs_poll = True
                return
            if full:
                return
            if due is not None and timer_first:
                self._fire(body, due, now)
            elif mail and mail_at <= outcome_at:
                if not self._read(body, mail[0], now):
                    return
                unwritten.mail_consumed = mail.popleft().number
            elif outcomes:
                if body.expects(outcomes[0]):
                    self.turn(body, outcomes[0])
                    unwritten.outcomes.append(outcomes[0])
                outcomes.popleft()
            else:
                return

    def turn(self, body: Body, event: Event) -> None:
        event.at = max(event.at, body.loop.now)
        call = body.calls.by_number.get(event.n) if event.kind != "signal" else None
        ended, unwritten = body.ending is not None, self.unwritten
        issued = body.turn(event)
        self._effects.nonce = body.nonce
        # Now and not in the write, where an entry that cannot be encoded would hold up others.
        lines = [to_line(event), *map(to_line, issued)]
        self.take_emitted()
        if (requests := body.made_requests) is not None:
            unwritten.then += tuple(self._requester.writes_for(body, requests))
            opening = tuple(wait.n for wait, opens, _ in requests.waits if opens)
            unwritten.opening += opening
            self.opening.update(opening)
        unwritten.lines += lines
        unwritten.chars += len(lines[0])
        if (
            self._facilities.settings.on_step is not None
            and call is not None
            and call.kind in STEPS
        ):
            assert isinstance(call, StepCall)
            begun = step_begun(call.command(), call.issued_at)
            unwritten.steps += (step_after(begun, event),)
        if body.never_awaited and body.ending is not None and not ended:
            for forgotten in body.never_awaited:
                logger.warning(
                    'Run "%s" never awaited %s.',
                    body.run_id,
                    forgotten,
                    extra={"run_id": body.run_id},
                )

    def _take_changed_steps(self, body: Body) -> None:
        calls, body.changed_steps = body.changed_steps, {}
        effects, abandoned = self._effects, []
        for call in calls.values():
            if call.over:
                continue
            if call.limit is not None and not effects.knows_limit(call.limit):
                raise faults.unknown_limit(body.run_id, body.definition, call.site, call.limit)
            if isinstance(call, ChildCall):
                # It may exist already, so even one that is withdrawn is started, and then told.
                if not call.accepted:
                    effects.hold(call)
                elif call.withdrawn:
                    follower = Follower(body.run_id, body.nonce, call.n)
                    abandoned.append(Abandon(call.identity, follower))
            elif call.withdrawn:
                effects.withdraw(call)
            elif call.function is None or call.until is None:
                effects.hold(call)
        if abandoned:
            self.unwritten.then += tuple(abandoned)

    def _read(self, body: Body, mail: Mail, now: float) -> bool:
        """False while its payload is on its way from the blob store."""
        event = _event_in(body, mail)
        if body.expects(event):
            if event.value is not None:
                event.value = self._prefetch.take(event.value)
                if event.value is None:
                    return False
            event.at = now
            if event.kind != "signal":
                event.name = None
            self.turn(body, event)
        elif event.kind == "nudge" and event.name is not None:
            self._effects.nudge(event.name)
        self._prefetch.cancel()  # the body may have stopped expecting it meanwhile
        return True

    def _fire(self, body: Body, call: Call, now: float) -> None:
        self.timer_fired = True
        if call is body.deadline:
            self.turn(body, Event("cancel", now, name="timeout"))
        elif not isinstance(call, StepCall):
            self.turn(body, Event("due", now, call.n))
        elif call.function is not None:
            body.calls.set_deadline(call, None)  # the pause before its next attempt is over
            self._effects.hold(call)
        else:
            self.turn(body, _silence(call, now))
            if call.over:
                self._effects.withdraw_task(call)


def _event_in(body: Body, mail: Mail) -> Event:
    try:
        return event_in(mail)
    except HistoryError as error:
        raise faults.unreadable(body.run_id, error) from None


def _is_delivery_to(wait: EventWait, body: Body, mail: Mail) -> bool:
    event = _event_in(body, mail)
    return (event.kind, event.n, event.name) == ("event", wait.n, body.nonce)


def _silence(call: StepCall, now: float) -> Event:
    timeout_s = call.policy.timeout_s or 0.0
    message = f'Remote step "{call.name}" had no answer within {format_seconds(timeout_s)}.'
    failure = record_failure(TimeoutError(message))
    if call.attempt >= call.policy.attempts:
        return Event("failure", now, call.n, attempt=call.attempt, data=failure)
    until = deadline(now + timeout_s)
    return Event("retry", now, call.n, attempt=call.attempt, until=until, data=failure)
