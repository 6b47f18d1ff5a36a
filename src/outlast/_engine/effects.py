"""A run's effects: its local attempts and its remote dispatches, each held until it is recorded."""

import asyncio
from collections import deque
from collections.abc import Callable

from outlast._engine import remote
from outlast._engine.attempt import Attempt
from outlast._engine.facilities import Facilities
from outlast._model.journal import Event
from outlast._workflow.calls import StepCall
from outlast._workflow.steps import StepInfo
from outlast.transports.contract import RemoteTask


class Effects:
    def __init__(self, facilities: Facilities, run_id: str, on_change: Callable[[], None]) -> None:
        self.nonce = ""
        self.outcomes: deque[Event] = deque()
        self.attempts: dict[int, Attempt] = {}
        self.dispatches: set[asyncio.Task[None]] = set()
        self.interrupted = False  # a step stopped with no outcome, so it must run again
        self.disturbed: StepCall | None = None  # someone else cancelled it, as a closing loop does
        self._facilities = facilities
        self._run_id = run_id
        self._on_change = on_change
        self._held: dict[int, StepCall] = {}  # for the next write
        self._committing: dict[int, StepCall] = {}  # for the write under way
        self._behind_straggler: dict[int, StepCall] = {}
        self._stopped = False

    @property
    def has_held(self) -> bool:
        return bool(self._held or self._committing)

    @property
    def has_local_work(self) -> bool:
        return bool(self.attempts) or any(call.function is not None for call in self._held.values())

    def hold(self, call: StepCall) -> None:
        self._held[call.n] = call

    def withdraw(self, call: StepCall) -> None:
        """The body gave the step up. It still gets an outcome, once its code has stopped."""
        self._held.pop(call.n, None)
        if call.n in self.attempts:
            self.attempts[call.n].cancel()
        else:
            self._record_cancelled(call)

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

    def cut_off(self) -> None:
        self.stop()
        for attempt in self.attempts.values():
            attempt.interrupt()
        for dispatch in self.dispatches:
            dispatch.cancel()

    def _begin(self, call: StepCall) -> None:
        if call.over or call.withdrawn:
            return
        if call.function is not None and call.until is not None:
            return  # since it was held, mail has told of a failed attempt: it waits out its pause
        if self._stopped:
            self.hold(call)
        elif call.function is None:
            dispatch = self._facilities.loop.create_task(self._dispatch(call))
            self.dispatches.add(dispatch)
            dispatch.add_done_callback(self._dispatched)
        elif call.n in self.attempts:
            self._behind_straggler[call.n] = call  # a timed-out try never overlaps the next
        else:
            info = StepInfo(self._run_id, call.name, call.attempt, self._identity(call))
            self.attempts[call.n] = attempt = Attempt(self, self._facilities, call, info)
            attempt.start()

    def _identity(self, call: StepCall) -> str:
        return f"{self.nonce}:{call.n}"

    def attempt_reported(self, attempt: Attempt, outcome: Event | None) -> None:
        call = attempt.call
        if outcome is not None:
            self.outcomes.append(outcome)
        if not attempt.running:
            del self.attempts[call.n]
            if call.withdrawn and outcome is None:
                self._record_cancelled(call)
            elif attempt.cut_off:
                self.interrupted = True
                if attempt.disturbed:
                    self.disturbed = call
                self.stop()
                self.hold(call)
            if self._behind_straggler.pop(call.n, None):
                self._begin(call)
        self._on_change()

    def _record_cancelled(self, call: StepCall) -> None:
        self.outcomes.append(Event("cancelled", self._facilities.now(), call.n))

    async def _dispatch(self, call: StepCall) -> None:
        task = RemoteTask(
            namespace=self._facilities.namespace,
            run_id=self._run_id,
            number=call.n,
            nonce=self.nonce,
            key=self._identity(call),
            attempt=call.attempt,
            name=call.name,
            input=call.input,
        )
        await remote.offer(self._facilities, task)

    def _dispatched(self, dispatch: asyncio.Task[None]) -> None:
        self.dispatches.discard(dispatch)
        self._on_change()
