"""One run's body: events go in, commands come out. Live runs and replays share this code."""

import asyncio
import contextvars
import logging
import sys
import weakref
import zlib
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn, TypeVar

from outlast._model.carrying import continuing
from outlast._model.errors import HistoryError, SerializationError, WorkflowCodeError
from outlast._model.failures import revive_failure
from outlast._model.journal import INERT, Command, Event, Issued, Marker, MarkerKind
from outlast._model.refusals import ALLOWS_LARGE
from outlast._model.runs import error_info
from outlast._model.ties import child_id
from outlast._workflow import children, faults, matching, ordering, resuming
from outlast._workflow.calls import Call, ChildCall, EventWait, OpenCalls, StepCall, deadline
from outlast._workflow.carryover import Carryover
from outlast._workflow.closing import Closing, Ending
from outlast._workflow.context import Context
from outlast._workflow.definition import Definition
from outlast._workflow.loop import BodyLoop, Callback
from outlast._workflow.signals import SignalBuffer
from outlast._workflow.sites import Site, awaiting_site, calling_site
from outlast._workflow.steps import CURRENT_STEP
from outlast._workflow.talking import Requests
from outlast._workflow.unwinding import Unloaded, unwind

T = TypeVar("T")

# Raised whenever a change here would make the same code take another course through a journal.
SEMANTICS = 1

logger = logging.getLogger("outlast")


def started_event(at: float, seed: str, nonce: str, timeout_s: float | None = None) -> Event:
    """The seed feeds `ctx.random`. The nonce feeds idempotency keys, which outsiders see."""
    data = {"seed": seed, "nonce": nonce, "python": faults.PYTHON_VERSION, "semantics": SEMANTICS}
    until = None if timeout_s is None else deadline(at + timeout_s)
    return Event("started", at, until=until, data=data)


class Body:
    """Use it from plain callbacks of the host loop, and `close` it when done."""

    def __init__(
        self,
        run_id: str,
        definition: Definition,
        function: Callable[..., Awaitable[object]],
        input_text: str,
    ) -> None:
        self.run_id = run_id
        self.known_as = run_id  # a fork replays its beginning under its source's id
        self.definition = definition
        self.input_text = input_text
        self.has_blobs = False  # whether the engine that takes its new turns has a blob store
        self.loop = BodyLoop(self._start_timer, self._report)
        self.calls = OpenCalls()
        self.closing = Closing(self)
        self.carryover: Carryover | None = None
        self.origin: dict[str, Any] = {}  # the data of the "started" event
        self.nonce = self.seed = ""
        self.turn_index = -1  # counts the turns in which code may run
        self.answers = 0  # how many events have answered a step or a child
        self.deadline: Call | None = None  # of the whole run
        self.timeout_s: float | None = None
        self.state: dict[str, str] = {}
        self.ending: Ending | None = None  # set once there is nothing more to run
        self.never_awaited: Sequence[str] = ()
        self.unstarted: dict[Call, Any] = {}
        # Steps that were issued, are to be sent again or were withdrawn, for the engine to take.
        self.changed_steps: dict[int, StepCall] = {}
        self._function = function
        self._signals: SignalBuffer | None = None
        self._patches: dict[str, bool] = {}
        self._last_n = 0
        self._fault: faults.Fault | None = None
        # Of the current turn:
        self.issued: dict[Call, None] = {}
        self.made_requests: Requests | None = None
        self._recorded: Sequence[Issued] | None = None
        self._recorded_markers: set[tuple[str, str, int]] | None = None  # made when first asked
        self._markers: list[Marker] = []
        self._withdrawn: list[StepCall] = []
        self._error_around: BaseException | None = None  # that whoever runs the turn is handling

    @property
    def signals(self) -> SignalBuffer:
        if self._signals is None:
            self._signals = SignalBuffer()
        return self._signals

    @property
    def is_replaying(self) -> bool:
        return self._recorded is not None

    @property
    def silent(self) -> bool:
        """Whether what the body does now has been done before, or will be done again."""
        return self._recorded is not None or self.loop.unwinding

    @property
    def is_running(self) -> bool:
        """Whether the caller is the body's own code."""
        return asyncio._get_running_loop() is self.loop

    @property
    def replay_cost(self) -> int:
        return max(self.turn_index + 1, self._last_n)

    def expects(self, event: Event) -> bool:
        """False for a copy of an outcome that the journal has, or one that came too late."""
        kind = event.kind
        if kind in ("signal", "cancel"):
            if (ending := self.ending) is not None and ending.next_input is None:
                return kind == "signal" and ending.failure is not None  # for a retry to read
            return not (kind == "cancel" and self.closing.cancel_requested)
        if kind in ("resumed", "doubt", "nudge"):
            return kind == "resumed"
        call = self.calls.by_number.get(event.n)
        if call is None or event.name not in (None, self.nonce):
            return False
        if not isinstance(call, StepCall):
            return kind == "due" or (kind == "event" and isinstance(call, EventWait))
        if kind == "accepted":
            return isinstance(call, ChildCall) and not call.accepted
        return kind != "retry" or event.attempt == call.attempt

    def turn(self, event: Event, recorded: Sequence[Issued] | None = None) -> list[Issued]:
        """Feed one event and run until nothing is ready.

        A new turn returns what the body issued; a replayed one is checked against `recorded`.
        After a `Fault` the turn does not count, and the body can only be closed.
        """
        if self.loop.has_ready:
            raise faults.woken_from_outside(self.run_id, self.definition, self._waiting_site())
        if event.kind in INERT:
            self._inherit(event)
            return []
        if self.carryover is not None:
            self.carryover.backlog.pop((event.kind, event.n), None)
        self.turn_index += 1
        self.loop.now = max(self.loop.now, event.at)
        self._recorded, self.issued, self._markers = recorded, {}, []
        self._recorded_markers = self.made_requests = None
        self._error_around = sys.exception()
        try:
            self._apply(event)
            self.loop.run_ready()
            self.closing.heed_strays()
            if (outcome := self.closing.outcome) is not None and self.ending is None:
                self.ending = self.closing.go_on(outcome)
                if self.ending is not None:
                    self.issued[Call("end", None, None, over=True)] = None
        except (faults.Fault, KeyboardInterrupt):
            raise
        except BaseException as error:  # from a bare callback, or sys.exit in a task
            raise faults.code_error(self.run_id, self.definition, error) from error
        if self._fault is not None:
            raise self._fault
        calls = list(self.issued)
        if recorded is None:
            for call in calls:
                self._last_n = call.n = self._last_n + 1
        else:
            self._match(calls, [entry for entry in recorded if isinstance(entry, Command)])
        for call in calls:
            if not call.over:
                self._open(call)
        if self.carryover is not None:
            self.carryover.end_turn(self.calls.by_number.values())
        if not self.calls.by_number and self.ending is None:
            raise faults.stuck(self.run_id, self.definition, self._waiting_site())
        # Only now that the turn counts: a step in flight must not learn of one that does not.
        if self._withdrawn:
            self._give_up_withdrawn()
        return [] if recorded is not None else [*self._markers, *map(Call.command, calls)]

    def close(self) -> None:
        if self.loop.unwinding:
            return
        unwind(self.loop)
        for coroutine in self.unstarted.values():
            coroutine.close()
        self.unstarted.clear()
        # With no cycles left it is freed at once, and costs the garbage collector nothing.
        self.loop.let_go()
        self.closing.let_go()

    def next_journal(self, input_text: str) -> list[Event]:
        """What `continue_as_new` leaves: all that the run has been sent and has not read."""
        inherited, now = self.carryover or Carryover(), self.loop.now
        cancels = [Event("cancel", now)] if self.closing.cancel_unheard else []
        unread = [*self.signals.unread(), *inherited.unread(), *cancels]
        return continuing(input_text, inherited.unread_events(now), unread, now)

    def _open(self, call: Call) -> None:
        call.nonce = self.nonce
        self.calls.add(call)
        if self.carryover is not None and self.carryover.kept:
            self.carryover.adopt(call, has_key=self.is_replaying)
        if isinstance(call, ChildCall):
            own_id = child_id(self.known_as, self.nonce, call.n)
            call.key = call.key or own_id
            # No other run can have that id, so the child is created in the write of this turn.
            if call.key == own_id and call.kind == "child":
                call.accepted = True
                self.requests.children.append(call)
                return
        if isinstance(call, StepCall):
            self.changed_steps[call.n] = call

    def _give_up_withdrawn(self) -> None:
        steps, self._withdrawn = self._withdrawn, []
        for step in steps:
            step.withdrawn = True
            if step.function is not None or step.undo is None:
                self.calls.set_deadline(step, None)
            self.changed_steps[step.n] = step

    # Events

    def _inherit(self, entry: Event) -> None:
        if entry.kind == "continued":
            self.input_text = entry.value or "null"
        else:
            self.carryover = self.carryover or Carryover()
            self.carryover.read(entry)

    def _apply(self, event: Event) -> None:
        kind = event.kind
        if kind == "started":
            self._start(event)
        elif kind == "signal":
            self.signals.receive(event, self.turn_index)
        elif kind == "cancel":
            if event.name == "timeout":
                self.close_deadline()
            self.closing.stop(event.name or "cancel")
        elif kind == "resumed":
            resuming.resume(self, event)
        elif kind == "doubt":
            for step in map(self.calls.by_number.get, (event.data or {})["steps"]):
                if isinstance(step, StepCall):
                    step.is_in_doubt = True
        elif (call := self.calls.by_number.get(event.n)) is None:
            pass  # a timer that changed code has cancelled; any effect shows in the commands
        elif isinstance(call, StepCall) == (kind in ("due", "event")):
            cause = HistoryError(f'a "{kind}" event answers {call.kind} {call.n}')
            raise faults.unreadable(self.run_id, cause)
        elif isinstance(call, StepCall):
            self._apply_to_step(call, event)
        else:
            if kind == "due":
                self.calls.close(call)
            if call.callback is not None:
                self.loop.make_ready(call.callback)
            elif call.future is not None:
                call.future.set_result(kind == "event" and event)

    def _start(self, event: Event) -> None:
        self.origin = event.data or {}
        if self.origin["semantics"] > SEMANTICS:
            cause = HistoryError(f"it follows the newer replay rules {self.origin['semantics']}")
            raise faults.unreadable(self.run_id, cause)
        self.nonce, self.seed = self.origin["nonce"], self.origin["seed"]
        self.known_as = self.origin.get("run_id", self.run_id)
        try:
            arguments = self.definition.decode_input(self.input_text)
        except SerializationError as error:
            what = "The input"
            raise faults.undecodable(self.run_id, self.definition, None, what, error) from None
        if event.until is not None:
            self.timeout_s = event.until - event.at
            self.deadline = Call("timer", None, None, until=event.until, timeout_s=self.timeout_s)
            self.calls.add(self.deadline)
        self.loop.ranks = ordering.ranks_below(zlib.crc32(self.seed.encode()))
        self.closing.start(partial(self._function, Context(self), *arguments))

    def close_deadline(self) -> None:
        if self.deadline is not None:
            self.calls.close(self.deadline)

    def _apply_to_step(self, call: StepCall, event: Event) -> None:
        self.answers += 1
        if event.kind == "retry":
            call.attempt = (event.attempt or call.attempt) + 1
            call.may_have_begun &= call.function is None
            call.is_in_doubt = False
            self.calls.set_deadline(call, event.until)
            self.changed_steps[call.n] = call
            return
        self.changed_steps.pop(call.n, None)
        if event.kind == "accepted" and isinstance(call, ChildCall):
            call.accepted = True
            if call.withdrawn:
                self.changed_steps[call.n] = call
            children.tell(call)
            return
        self.calls.close(call)
        try:
            if isinstance(call, ChildCall):
                children.ended(self, call, event)
            else:
                self._deliver(call, event)
        except SerializationError as cause:
            what = f'The {event.kind} of {call.noun} {call.n} "{call.name}"'
            raise faults.undecodable(self.run_id, self.definition, call.site, what, cause) from None

    def _deliver(self, call: StepCall, event: Event) -> None:
        if call.undo is not None and event.value is not None:
            self.closing.undos.append((call, event.value))
        if call.future is None or call.future.done():
            return
        if event.kind == "cancelled":
            step = matching.describe(call, call.n)
            self._diverge(call, f"{step} was cancelled", f"{step} is still awaited")
        if event.value is not None:
            call.future.set_result(call.codec.decode(event.value))
        else:
            error = revive_failure(event.data or {}, self.definition.home)
            self.closing.note(error, delivered=True)
            call.future.set_exception(error)

    # Matching

    def _match(self, calls: list[Call], commands: list[Command]) -> None:
        mismatch = matching.match(calls, commands)
        if mismatch is not None and commands and commands[0].n <= self.origin.get("unchecked", 0):
            mismatch = matching.match(calls, [replace(each, args=None) for each in commands])
        if mismatch is None:
            self._last_n = max([self._last_n, *(command.n for command in commands)])
            return
        recorded, now = matching.describe_both(mismatch, self._last_n + len(commands) + 1)
        failure = self.closing.outcome and self.closing.outcome.failure
        if failure and mismatch.now and (mismatch.now.kind == "end" or mismatch.now.undoes):
            now = f"the workflow fails with {str(error_info(failure))[:300]}"
        self._diverge(mismatch.now, recorded, now)

    def _diverge(self, call: Call | None, recorded: str, now: str) -> NoReturn:
        site = (call and call.site) or self._waiting_site()
        python = self.origin["python"]
        raise faults.divergence(self.run_id, self.definition, site, recorded, now, python)

    def _waiting_site(self) -> Site | None:
        return awaiting_site(self.closing.coroutine)

    # What the context builds on

    @property
    def requests(self) -> Requests:
        if self.made_requests is None:
            self.made_requests = Requests()
        return self.made_requests

    def block(self, fault: faults.Fault) -> None:
        """From inside the turn, which then does not count."""
        self._fault = self._fault or fault

    def mark(self, kind: MarkerKind, name: str, n: int = 0, reason: str | None = None) -> None:
        self._markers.append(Marker(kind, name, n, reason))

    def marked(self, kind: MarkerKind, name: str, n: int = 0) -> bool:
        if self._recorded_markers is None:
            markers = (entry for entry in self._recorded or () if isinstance(entry, Marker))
            self._recorded_markers = {(each.kind, each.name, each.n) for each in markers}
        return (kind, name, n) in self._recorded_markers

    def patched(self, patch_id: str) -> bool:
        if patch_id not in self._patches:
            self.mark("patched", patch_id)
            self._patches[patch_id] = self._recorded is None or self.marked("patched", patch_id)
        return self._patches[patch_id]

    def new_context(self) -> contextvars.Context:
        """Made from nothing, so that the body sees nothing of whoever happens to be running it."""
        context = contextvars.Context()
        # Weakly, since a task that has to be destroyed never lets go of its context.
        body = weakref.proxy(self)
        context.run(ALLOWS_LARGE.set, lambda: body._allows_large())
        return context

    def _allows_large(self) -> bool:
        """Recorded, so that a payload is taken or refused on replay as it was at first."""
        if self._recorded is not None:
            return self.marked("large", "payload")
        if self.has_blobs and Marker("large", "payload") not in self._markers:
            self.mark("large", "payload")
        return self.has_blobs

    def track(self, call: Call, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """Remember a call until it is awaited, so that a forgotten `await` can be named."""
        if self.is_running:
            self.unstarted[call] = coroutine
        elif not self.loop.unwinding or CURRENT_STEP.get(None) is not None:
            coroutine.close()
            self.require_running(call.text)
        return coroutine

    def require_running(self, what: str) -> None:
        if not self.is_running:
            raise WorkflowCodeError(
                f"{what} was used outside its workflow's body. Only the body may use ctx: pass a "
                "step the values that it needs."
            )

    async def perform(self, call: Call, after_s: float | None = None) -> Any:
        """Issue a step or a timer, and wait for its event."""
        await self.issue(call, after_s)
        call.future = asyncio.Future(loop=self.loop)
        try:
            return await call.future
        except asyncio.CancelledError as error:
            self.closing.note(error, delivered=True)
            self.withdraw(call)
            raise

    async def sleep(self, call: Call, after_s: float | None) -> None:
        await self.perform(call, after_s)

    async def issue(self, call: Call, after_s: float | None = None) -> None:
        if self.loop.unwinding:
            # Wait for the next round: raising at once would let a retry loop spin for ever.
            await asyncio.Future(loop=self.loop)
            raise Unloaded
        self.unstarted.pop(call, None)
        if (after_s := call.timeout_s if after_s is None else after_s) is not None:
            call.until = deadline(self.loop.now + after_s)
        if isinstance(call, StepCall):
            call.issued_at = self.loop.now
        if (error := sys.exception()) is not self._error_around and error is not None:
            call.handling = True
            self.closing.note(error, delivered=False)
        self.issued[call] = None

    def withdraw(self, call: Call) -> None:
        if call.over or self.loop.unwinding:
            return
        if call in self.issued and not call.n:
            del self.issued[call]  # given up within its own turn, so never recorded
            call.over = True
        elif not isinstance(call, StepCall):
            self.calls.close(call)
        elif not call.withdrawn:
            call.is_wanted = False
            self._withdrawn.append(call)

    def _start_timer(self, when: float, callback: Callback) -> None:
        call = Call("timer", None, calling_site(), until=deadline(when), callback=callback)
        if not resuming.is_sleep(callback):
            call.timeout_s = when - self.loop.now
        callback.on_cancel = lambda: self.withdraw(call)
        self.issued[call] = None

    def _report(self, context: dict[str, Any]) -> None:
        if not self.silent:
            message, error = context["message"], context.get("exception")
            logger.error(
                'In run "%s": %s',
                self.run_id,
                message,
                exc_info=error,
                extra={"run_id": self.run_id},
            )
