"""A run's effects: attempts, errands and remote dispatches, each held until it is recorded."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

from outlast._engine import errands, remote
from outlast._engine.attempt import Attempt
from outlast._engine.facilities import Facilities
from outlast._engine.gate import Gate
from outlast._engine.limiter import Limiter
from outlast._engine.requests import Requester
from outlast._engine.transactions import TransactionAttempt
from outlast._model.journal import Event
from outlast._model.ties import Follower
from outlast._workflow.calls import StepCall
from outlast._workflow.definition import Definition
from outlast._workflow.steps import StepInfo
from outlast.stores.contract import Edit, StoredRun
from outlast.transports import ledger
from outlast.transports.tasks import RemoteTask


def _do_nothing() -> None:
    pass


class Effects:
    def __init__(
        self,
        facilities: Facilities,
        limiter: Limiter,
        requester: Requester,
        run: StoredRun,
        definition: Definition,
        on_change: Callable[[], None],
    ) -> None:
        self.nonce = ""
        self.outcomes: deque[Event] = deque()
        self.emitted: deque[str] = deque()  # by steps, from any thread
        self.attempts: dict[int, Attempt] = {}
        self.errands: dict[int, asyncio.Task[Event]] = {}
        self.dispatches: dict[int, asyncio.Task[None]] = {}  # offers under way
        self.withdrawals: list[Edit] = []  # for the write that records their steps' outcomes
        self.gate: Gate | None = None  # made for the first step that is under a limit
        self.interrupted = False  # a step stopped with no outcome, so it must run again
        self.disturbed: StepCall | None = None  # someone else cancelled it, as a closing loop does
        self.has_mailed_itself = False
        self._facilities = facilities
        self._limiter = limiter
        self._requester = requester
        self._run = run
        self._definition = definition
        self._on_change = on_change
        self._held: dict[int, StepCall] = {}  # for the next write
        self._committing: dict[int, StepCall] = {}  # for the write under way
        self._behind_straggler: dict[int, StepCall] = {}
        self._undo_behind_stragglers: StepCall | None = None
        self._emission_is_told = False
        self._stopped = False

    @property
    def has_held(self) -> bool:
        return bool(self._held or self._committing)

    @property
    def in_flight(self) -> bool:
        return bool(
            self.attempts or self.errands or (self.gate is not None and self.gate.is_asking)
        )

    @property
    def has_local_work(self) -> bool:
        return self.in_flight or self.holds_local_step

    @property
    def holds_local_step(self) -> bool:
        for call in self._held.values():  # noqa: SIM110 (a generator would cost more than the rest)
            if call.kind != "remote_step":
                return True
        return False

    def knows_limit(self, name: str) -> bool:
        return name in self._limiter.limits

    def hold(self, call: StepCall) -> None:
        self._held[call.n] = call

    def withdraw(self, call: StepCall) -> None:
        """The body gave the step up. It still gets an outcome, once its code has stopped."""
        attempt = self.attempts.get(call.n)
        if call.n in self.errands or (
            call.undo is not None and attempt and not attempt.has_outcome
        ):
            return  # only its own outcome can tell whether there is something to undo
        if call.undo is not None and call.may_have_begun:
            self.hold(call)
            return
        call.given_up = True
        self._held.pop(call.n, None)
        if attempt is not None:
            attempt.cancel()
            return
        if call.kind == "remote_step":
            self.withdraw_task(call)
        elif self._is_limited(call):
            self._gate().forget(call)
        self._record_cancelled(call)

    def withdraw_task(self, call: StepCall) -> None:
        if call.n in self.dispatches:
            self.dispatches[call.n].cancel()  # or it could land after its withdrawal
        self.withdrawals.append(ledger.withdrawing(self._task_of(call)))

    def await_commit(self) -> None:
        """A write is leaving, and it records all that is held."""
        self._committing.update(self._held)
        self._held = {}

    def release(self) -> None:
        """That write is durable."""
        calls, self._committing = self._committing, {}
        for call in calls.values():
            self._begin(call)

    def stop(self) -> None:
        """Begin nothing more, not even what only waits for a free thread."""
        if not self._stopped:
            self._stopped = True
            for attempt in self.attempts.values():
                attempt.hold_back()
            if self.gate is not None:
                self.interrupted |= self.gate.is_asking or self.gate.is_waiting
                self.gate.close(set(self.attempts))

    def cut_off(self) -> None:
        self.stop()
        self.interrupted |= bool(self.dispatches)  # so that the next worker offers them at once
        for attempt in self.attempts.values():
            attempt.interrupt()
        for task in (*self.dispatches.values(), *self.errands.values()):
            task.cancel()

    def let_go(self) -> None:
        """Of a driver that is gone, unless it has yet to hear that a step's code has stopped."""
        if not self.attempts:
            self._on_change = _do_nothing

    def _begin(self, call: StepCall) -> None:
        # Since it was held, mail may have told of a failed attempt, or another hold begun it.
        is_pausing = call.function is not None and call.until is not None
        if call.over or call.given_up or is_pausing or call.begun_attempt == call.attempt:
            if self.gate is not None and call.n not in self.attempts:
                self.gate.step_stopped(call)
            return
        if self._stopped:
            self.hold(call)
        elif call.n in self.attempts:
            self._behind_straggler[call.n] = call  # a timed-out try never overlaps the next
        elif call.undoes is not None and self.attempts:
            self._undo_behind_stragglers = call  # nor does an undo overtake it
        elif call.kind == "remote_step":
            call.may_have_begun = True
            self._dispatch(call)
        elif call.function is None:
            self._begin_errand(call)
        elif not self._is_limited(call) or self._gate().admits(call):
            self._begin_attempt(call)

    # Local steps

    def _is_limited(self, call: StepCall) -> bool:
        limited = call.limit is not None or self._definition.concurrency is not None
        return limited and call.function is not None and not self._stopped

    def _gate(self) -> Gate:
        if self.gate is None:
            facilities, definition = self._facilities, self._definition
            self.gate = Gate(facilities, self._limiter, self._run, definition, self._admitted)
        return self.gate

    def nudge(self, about: str) -> None:
        if not self._stopped:
            self._gate().nudge(about)

    def _admitted(self, calls: list[StepCall]) -> None:
        # Held again, so that the run's row says that it is running before they begin.
        for call in calls:
            self.hold(call)
        self._on_change()

    def _begin_attempt(self, call: StepCall) -> None:
        call.may_have_begun, call.begun_attempt = False, call.attempt
        info = StepInfo(self._run.id, call.name, call.attempt, call.identity, self._emit)
        if call.kind == "transaction":
            attempt: Attempt = TransactionAttempt(
                self, self._facilities, self._run, call, info, self.nonce
            )
        else:
            attempt = Attempt(self, self._facilities, self._run, call, info)
        self.attempts[call.n] = attempt
        attempt.start()

    def attempt_reported(self, attempt: Attempt, outcome: Event | None) -> None:
        call = attempt.call
        if outcome is not None:
            self.outcomes.append(outcome)
            self.has_mailed_itself |= call.kind == "transaction" and outcome.kind == "result"
        if not attempt.running:
            del self.attempts[call.n]
            if self.gate is not None:
                self.gate.step_stopped(call)
                if self._stopped and not self.attempts:
                    self.gate.rest()
            if call.given_up and outcome is None and not attempt.is_in_doubt:
                self._record_cancelled(call)
            elif attempt.cut_off:
                self.interrupted, call.begun_attempt = True, 0
                if attempt.disturbed:
                    self.disturbed = call
                self.stop()
                self.hold(call)
            if self._behind_straggler.pop(call.n, None):
                self._begin(call)
            if (undo := self._undo_behind_stragglers) is not None and not self.attempts:
                self._undo_behind_stragglers = None
                self._begin(undo)
        self._on_change()

    def _record_cancelled(self, call: StepCall) -> None:
        self.outcomes.append(Event("cancelled", self._facilities.now(), call.n))

    def _emit(self, value: str) -> None:
        """From any thread."""
        self.emitted.append(value)
        if not self._emission_is_told:
            self._emission_is_told = True
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop = self._facilities.loop
                loop.call_soon_threadsafe(self._emitted, context=self._facilities.context.copy())

    def _emitted(self) -> None:
        self._emission_is_told = False
        self._on_change()

    # Errands and remote steps

    def _begin_errand(self, call: StepCall) -> None:
        if call.n in self.errands:
            return
        follower = Follower(self._run.id, self.nonce, call.n)
        errand = errands.carry_out(self._facilities, self._requester, call, follower)
        self.errands[call.n] = task = self._facilities.loop.create_task(errand)
        task.add_done_callback(lambda _: self._errand_done(call))

    def _errand_done(self, call: StepCall) -> None:
        task = self.errands.pop(call.n)
        if task.cancelled() or task.exception() is not None:
            self.interrupted, self.disturbed = True, None if self._stopped else call
            self.stop()
            self.hold(call)
        else:
            self.outcomes.append(task.result())
        self._on_change()

    def _task_of(self, call: StepCall) -> RemoteTask:
        return RemoteTask(
            namespace=self._facilities.namespace,
            run_id=self._run.id,
            number=call.n,
            nonce=self.nonce,
            key=call.identity,
            attempt=call.attempt,
            name=call.name,
            input=call.input,
            trace=self._run.ties.trace_context,
        )

    def _dispatch(self, call: StepCall) -> None:
        if call.n in self.dispatches:
            self.dispatches[call.n].cancel()  # that of an earlier attempt
        offer = remote.offer(self._facilities, self._task_of(call))
        self.dispatches[call.n] = dispatch = self._facilities.loop.create_task(offer)
        dispatch.add_done_callback(lambda _: self._dispatched(call, dispatch))

    def _dispatched(self, call: StepCall, dispatch: asyncio.Task[None]) -> None:
        if self.dispatches.get(call.n) is dispatch:
            del self.dispatches[call.n]
        self._on_change()
