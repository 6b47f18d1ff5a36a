"""One run's body: events go in, commands come out. Live runs and replays share this code."""

import asyncio
import contextvars
import logging
import zlib
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

from outlast._model.codec import Codec
from outlast._model.errors import HistoryError, SerializationError, WorkflowCodeError
from outlast._model.failures import record_failure, revive_failure
from outlast._model.journal import Command, Event, Issued, Marker
from outlast._model.runs import error_info
from outlast._workflow import faults, matching, ordering
from outlast._workflow.calls import Call, OpenCalls, StepCall, deadline
from outlast._workflow.context import Context
from outlast._workflow.definition import Definition
from outlast._workflow.loop import BodyLoop, Callback
from outlast._workflow.signals import SignalBuffer
from outlast._workflow.sites import Site, awaiting_site, calling_site, format_site
from outlast._workflow.steps import CURRENT_STEP
from outlast._workflow.unwinding import Unloaded, unwind

T = TypeVar("T")

# Raised whenever a change here would make the same code take another course through a journal.
SEMANTICS = 1
_MAX_WIND_UP_ROUNDS = 100

logger = logging.getLogger("outlast")


def started_event(at: float, seed: str, nonce: str) -> Event:
    """The seed feeds `ctx.random`. The nonce feeds idempotency keys, which outsiders see."""
    data = {"seed": seed, "nonce": nonce, "python": faults.PYTHON_VERSION, "semantics": SEMANTICS}
    return Event("started", at, data=data)


@dataclass(frozen=True, slots=True)
class Ending:
    """The body's encoded output, or its failure record."""

    output: str | None = None
    failure: dict[str, Any] | None = None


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
        self.definition = definition
        self.loop = BodyLoop(self._start_timer, self._report)
        self.calls = OpenCalls()
        self.origin: dict[str, Any] = {}  # the data of the "started" event
        self.turns = 0
        self.ending: Ending | None = None  # set once every task has finished
        self.never_awaited: list[str] = []
        # Steps that were issued, are to be sent again or were withdrawn, for the engine to take.
        self.changed_steps: dict[int, StepCall] = {}
        self._function = function
        self._input_text = input_text
        self._signals = SignalBuffer()
        self._patches: dict[str, bool] = {}
        self._last_n = 0
        self._main: asyncio.Task[None] | None = None
        self._outcome: Ending | None = None
        self._winding_up = False
        self._leftover_tasks: list[asyncio.Task[Any]] = []
        self._unstarted: dict[Call, Any] = {}
        self._steps_code_errors: list[BaseException] = []
        self._fault: faults.Fault | None = None
        # Of the current turn:
        self._recorded: Sequence[Issued] | None = None
        self._recorded_markers: set[tuple[str, str, int]] | None = None  # made when first asked
        self._issued: dict[Call, None] = {}
        self._markers: list[Marker] = []
        self._withdrawn: list[StepCall] = []

    @property
    def silent(self) -> bool:
        """Whether what the body does now has been done before, or will be done again."""
        return self._recorded is not None or self.loop.unwinding

    @property
    def is_running(self) -> bool:
        """Whether the caller is the body's own code."""
        return asyncio._get_running_loop() is self.loop.aio

    def expects(self, event: Event) -> bool:
        """False for a copy of an outcome that the journal has, or one that came too late."""
        if event.kind == "signal":
            return self.ending is None
        call = self.calls.by_number.get(event.n)
        if not isinstance(call, StepCall):
            return False
        return event.kind != "retry" or event.attempt == call.attempt

    def turn(self, event: Event, recorded: Sequence[Issued] | None = None) -> list[Issued]:
        """Feed one event and run until nothing is ready.

        A new turn returns what the body issued; a replayed one is checked against `recorded`.
        After a `Fault` the turn does not count, and the body can only be closed.
        """
        if self.loop.has_ready:
            raise faults.woken_from_outside(self.run_id, self.definition, self._waiting_site())
        self.turns += 1
        self.loop.now = max(self.loop.now, event.at)
        self._recorded, self._issued, self._markers = recorded, {}, []
        self._recorded_markers = None
        try:
            self._apply(event)
            self.loop.run_ready()
            if self._outcome is not None and self.ending is None:
                self._wind_up(self._outcome)
        except (faults.Fault, KeyboardInterrupt):
            raise
        except BaseException as error:  # from a bare callback, or sys.exit in a task
            raise faults.code_error(self.run_id, self.definition, error) from error
        if self._fault is not None:
            raise self._fault
        calls = list(self._issued)
        if recorded is None:
            for call in calls:
                self._last_n = call.n = self._last_n + 1
        else:
            self._match(calls, [entry for entry in recorded if isinstance(entry, Command)])
        for call in calls:
            if not call.over:
                self.calls.add(call)
                if isinstance(call, StepCall):
                    self.changed_steps[call.n] = call
        if not self.calls.by_number and self.ending is None:
            raise faults.stuck(self.run_id, self.definition, self._waiting_site())
        # Only now that the turn counts: a step in flight must not learn of one that does not.
        while self._withdrawn:
            step = self._withdrawn.pop(0)
            step.withdrawn = True
            self.calls.set_deadline(step, None)
            self.changed_steps[step.n] = step
        return [] if recorded is not None else [*self._markers, *(c.command() for c in calls)]

    def close(self) -> None:
        if self.loop.unwinding:
            return
        unwind(self.loop)
        for coroutine in self._unstarted.values():
            coroutine.close()
        self._unstarted.clear()

    # Events

    def _apply(self, event: Event) -> None:
        if event.kind == "started":
            self._start(event)
        elif event.kind == "signal":
            self._signals.receive(event)
        elif (call := self.calls.by_number.get(event.n)) is None:
            pass  # a timer that changed code has cancelled; any effect shows in the commands
        elif isinstance(call, StepCall) != (event.kind != "due"):
            cause = HistoryError(f'a "{event.kind}" event answers {call.kind} {call.n}')
            raise faults.unreadable(self.run_id, cause)
        elif isinstance(call, StepCall):
            self._apply_to_step(call, event)
        else:
            self.calls.close(call)
            if call.callback is not None:
                self.loop.make_ready(call.callback)
            elif call.future is not None:
                call.future.set_result(False)

    def _start(self, event: Event) -> None:
        self.origin = event.data or {}
        if self.origin["semantics"] > SEMANTICS:
            cause = HistoryError(f"it follows the newer replay rules {self.origin['semantics']}")
            raise faults.unreadable(self.run_id, cause)
        try:
            arguments = self.definition.decode_input(self._input_text)
        except SerializationError as error:
            what = "The input"
            raise faults.undecodable(self.run_id, self.definition, None, what, error) from None
        self.loop.ranks = ordering.ranks_below(zlib.crc32(self.origin["seed"].encode()))
        # An empty context, so that the body sees nothing of whoever happens to be running it.
        self._main = self.loop.create_task(self._run(arguments), context=contextvars.Context())

    def _apply_to_step(self, call: StepCall, event: Event) -> None:
        if event.kind == "retry":
            call.attempt = (event.attempt or call.attempt) + 1
            self.calls.set_deadline(call, event.until)
            self.changed_steps[call.n] = call
            return
        self.calls.close(call)
        self.changed_steps.pop(call.n, None)
        if call.future is None or call.future.done():
            return
        if event.kind == "cancelled":
            step = matching.describe(call, call.n)
            self._diverge(call, f"{step} was cancelled", f"{step} is still awaited")
        try:
            if event.value is not None:
                call.future.set_result(call.codec.decode(event.value))
                return
            error = revive_failure(event.data or {}, self.definition.home)
        except SerializationError as cause:
            what = f'The {event.kind} of step {call.n} "{call.name}"'
            raise faults.undecodable(self.run_id, self.definition, call.site, what, cause) from None
        self._steps_code_errors += faults.code_errors_in(error)
        call.future.set_exception(error)

    # The end

    async def _run(self, arguments: tuple[object, ...]) -> None:
        try:
            output = await self._function(Context(self), *arguments)
            if not self.loop.unwinding:
                what = f'The output of workflow "{self.definition.name}"'
                self._outcome = Ending(self.definition.output_codec.encode(output, what))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if self.loop.unwinding:
                return
            from_steps = set(map(id, self._steps_code_errors))
            own = [each for each in faults.code_errors_in(error) if id(each) not in from_steps]
            if own:
                self._fault = self._fault or faults.code_error(self.run_id, self.definition, own[0])
            else:
                self._outcome = Ending(failure=record_failure(error))

    def _wind_up(self, outcome: Ending) -> None:
        """Cancel the tasks and close the generators that the body left, and end after them."""
        forgotten = [call for call in self._issued if isinstance(call, StepCall)]
        first_time, self._winding_up = not self._winding_up, True
        rounds = 0
        while all(task.done() for task in self._leftover_tasks):
            if (rounds := rounds + 1) > _MAX_WIND_UP_ROUNDS:
                cause = "It has ended, but starts a new task whenever one is cancelled."
                raise faults.mistake(self.run_id, self.definition, None, cause)
            for task in self.loop.tasks:
                task.cancel()
            if not self.loop.tasks and not self.loop.close_generators():
                break
            self._leftover_tasks = list(self.loop.tasks)
            self.loop.run_ready()
        if first_time and outcome.failure is None:
            # A coroutine that still has its frame was neither awaited nor cancelled.
            unstarted = [call for call, coro in self._unstarted.items() if coro.cr_frame]
            self.never_awaited = [
                f"{_call_text(call)} at {format_site(call.site or self.definition.site)}"
                for call in [*unstarted, *(c for c in forgotten if c not in self._issued)]
            ]
        if not self.loop.tasks:
            for call in [*self._issued, *self.calls.by_number.values()]:
                if call.callback is not None:
                    call.callback.cancel()
            self.ending = outcome
            self._issued[Call("end", None, None, over=True)] = None

    # Matching

    def _match(self, calls: list[Call], commands: list[Command]) -> None:
        mismatch = matching.match(calls, commands)
        if mismatch is None:
            self._last_n = max([self._last_n, *(command.n for command in commands)])
            return
        recorded, now = matching.describe_both(mismatch, self._last_n + len(commands) + 1)
        if mismatch.now and mismatch.now.kind == "end" and self.ending and self.ending.failure:
            now = f"the workflow fails with {str(error_info(self.ending.failure))[:300]}"
        self._diverge(mismatch.now, recorded, now)

    def _diverge(self, call: Call | None, recorded: str, now: str) -> NoReturn:
        site = (call and call.site) or self._waiting_site()
        python = self.origin["python"]
        raise faults.divergence(self.run_id, self.definition, site, recorded, now, python)

    def _waiting_site(self) -> Site | None:
        return awaiting_site(self._main and self._main.get_coro())

    def _marked(self, kind: str, name: str, n: int = 0) -> bool:
        if self._recorded_markers is None:
            markers = (entry for entry in self._recorded or () if isinstance(entry, Marker))
            self._recorded_markers = {(each.kind, each.name, each.n) for each in markers}
        return (kind, name, n) in self._recorded_markers

    # What the context builds on

    def track(self, call: Call, coroutine: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """Remember a call until it is awaited, so that a forgotten `await` can be named."""
        if self.is_running:
            self._unstarted[call] = coroutine
        elif not self.loop.unwinding or CURRENT_STEP.get(None) is not None:
            coroutine.close()
            self.require_running(_call_text(call))
        return coroutine

    def require_running(self, what: str) -> None:
        if not self.is_running:
            raise WorkflowCodeError(
                f"{what} was used outside its workflow's body. Only the body may use ctx: pass a "
                "step the values that it needs."
            )

    async def perform(self, call: Call, after_s: float | None = None) -> Any:
        """Issue a step or a timer, and wait for its event."""
        await self._issue(call, after_s)
        call.future = asyncio.Future(loop=self.loop.aio)
        try:
            return await call.future
        except asyncio.CancelledError:
            self._withdraw(call)
            raise

    async def sleep(self, call: Call, after_s: float | None) -> None:
        await self.perform(call, after_s)

    async def receive(self, call: Call, codec: Codec, timeout_s: float | None) -> Any:
        await self._issue(call, timeout_s)
        self._signals.enter(call)
        try:
            while True:
                while (signal := self._signals.take(call.name)) is not None:
                    if payload := self._read_signal(call, signal, codec):
                        return payload[0]
                call.future = asyncio.Future(loop=self.loop.aio)
                if not await call.future:
                    raise TimeoutError(f'The signal "{call.name}" did not come in time.')
        finally:
            self.calls.close(call)
            self._signals.leave(call)

    def _read_signal(self, call: Call, signal: Event, codec: Codec) -> tuple[Any] | None:
        name = signal.name or ""
        if self._marked("rejected", name, signal.n):
            return None
        try:
            return (codec.decode(signal.value or "null"),)
        except SerializationError as cause:
            if self._recorded is None:
                self._markers.append(Marker("rejected", name, signal.n, str(cause)))
                logger.warning('Run "%s" rejected a signal "%s": %s', self.run_id, name, cause)
            elif self._fault is None:
                what = f'The signal "{name}"'
                self._fault = faults.undecodable(
                    self.run_id, self.definition, call.site, what, cause
                )
            return None

    def patched(self, patch_id: str) -> bool:
        if patch_id not in self._patches:
            if self._recorded is None:
                self._markers.append(Marker("patched", patch_id))
            self._patches[patch_id] = self._recorded is None or self._marked("patched", patch_id)
        return self._patches[patch_id]

    async def _issue(self, call: Call, after_s: float | None) -> None:
        if self.loop.unwinding:
            # Wait for the next round: raising at once would let a retry loop spin for ever.
            await asyncio.Future(loop=self.loop.aio)
            raise Unloaded
        self._unstarted.pop(call, None)
        if after_s is not None:
            call.until = deadline(self.loop.now + after_s)
        if isinstance(call, StepCall):
            call.issued_at = self.loop.now
        self._issued[call] = None

    def _start_timer(self, when: float, callback: Callback) -> None:
        call = Call("timer", None, calling_site(), until=deadline(when), callback=callback)
        callback.on_cancel = lambda: self._withdraw(call)
        self._issued[call] = None

    def _withdraw(self, call: Call) -> None:
        if call.over or self.loop.unwinding:
            return
        if call in self._issued and not call.n:
            del self._issued[call]  # given up within its own turn, so never recorded
            call.over = True
        elif isinstance(call, StepCall):
            self._withdrawn.append(call)
        else:
            self.calls.close(call)

    def _report(self, context: dict[str, Any]) -> None:
        if not self.silent:
            message, error = context["message"], context.get("exception")
            logger.error('In run "%s": %s', self.run_id, message, exc_info=error)


def _call_text(call: Call) -> str:
    method = {"timer": "sleep", "wait": "wait_for_signal"}.get(call.kind, call.kind)
    return f"ctx.{method}({call.name or '...'})"
