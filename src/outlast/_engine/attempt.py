"""One try of one local step: on the host loop if it is async, on a thread if not."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from outlast._engine.facilities import Facilities
from outlast._engine.run_log import log_retry
from outlast._model.durations import format_seconds
from outlast._model.errors import SerializationError
from outlast._model.failures import record_failure
from outlast._model.journal import Event
from outlast._workflow.calls import StepCall, deadline
from outlast._workflow.steps import CURRENT_STEP, StepInfo, is_async
from outlast.stores.contract import StoredRun

if TYPE_CHECKING:
    from outlast._engine.otel.observer import StepWatch

_Async: TypeAlias = Callable[..., Awaitable[Any]]

_WORDS = {"result": "completed", "retry": "retrying", "failure": "failed"}

logger = logging.getLogger("outlast")


class Owner(Protocol):
    def attempt_reported(self, attempt: "Attempt", outcome: Event | None) -> None:
        """Told when the attempt gets its outcome and when its code stops, at once or in turn."""


class Returned:
    """What came of the step's function, once it has been encoded."""

    __slots__ = ("error", "retriable", "value")

    def __init__(
        self, value: str | None = None, error: BaseException | None = None, retriable: bool = True
    ) -> None:
        self.value = value
        self.error = error
        self.retriable = retriable


class Attempt:
    def __init__(
        self, owner: Owner, facilities: Facilities, run: StoredRun, call: StepCall, info: StepInfo
    ) -> None:
        self.call = call
        self.running = True  # stays true after a timeout, for as long as the code goes on
        self.disturbed = False  # its task was stopped, and not from here
        self.has_outcome = False
        self.is_in_doubt = False  # the store may hold an outcome that it does not know of
        self._owner = owner
        self._facilities = facilities
        self._run = run
        self._info = info
        self._cancelled = False
        self._held_back = False
        self._interrupted = False
        self._task: asyncio.Task[Returned] | None = None
        self._timeout: asyncio.TimerHandle | None = None
        self._context = facilities.context.copy()
        self._watch: StepWatch | None = None

    def start(self) -> None:
        call = self.call
        self._context.run(CURRENT_STEP.set, self._info)
        if (observer := self._facilities.observer) is not None:
            about = call.kind, self._run.workflow, self._run.ties.trace_context
            self._watch = self._context.run(observer.step_begins, self._info, *about)
        function = self._facilities.runtime.step_function(call, self._run)
        is_stub = function is not call.function and call.kind != "transaction"
        if is_async(function) if is_stub else call.is_async:
            self._start_timeout()
            self._await(function, call.arguments)
        else:
            work = partial(self._context.run, self._call_on_thread, function)
            self._facilities.step_threads.submit(work, self._thread_done)

    def cancel(self) -> None:
        """Ask it to stop. A thread that has begun cannot, and its outcome still counts."""
        if not self._cancelled:
            self._cancelled = True
            if self._task is not None:
                self._task.cancel()

    def hold_back(self) -> None:
        """If it still waits for a thread, it will not begin."""
        self._held_back = True

    def interrupt(self) -> None:
        """Cancel it as a crash would: an error that this causes is not the step's outcome."""
        self._interrupted |= self._task is not None and not self._task.done()
        self.cancel()

    def _await(self, function: _Async, arguments: tuple[Any, ...]) -> None:
        loop = self._facilities.loop
        self._task = loop.create_task(
            self._call_on_loop(function, arguments), context=self._context
        )
        self._task.add_done_callback(self._task_done, context=self._facilities.callback_context)

    async def _call_on_loop(self, function: _Async, arguments: tuple[Any, ...]) -> Returned:
        try:
            return self._encode(await function(*arguments))
        except asyncio.CancelledError as error:
            if self._task is not None and self._task.cancelling():
                raise
            return Returned(error=error)  # something that the step awaited was cancelled
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return Returned(error=error)

    def _call_on_thread(self, function: Callable[..., Any]) -> Returned | Awaitable[Any] | None:
        if self._cancelled or self._held_back:
            return None
        if self.call.policy.timeout_s is not None:
            # Only now, so that the wait for a free thread does not count.
            loop = self._facilities.loop
            loop.call_soon_threadsafe(self._start_timeout, context=contextvars.Context())
        return self._call(function)

    def _call(self, function: Callable[..., Any]) -> Returned | Awaitable[Any] | None:
        result = function(*self.call.arguments)
        return result if inspect.isawaitable(result) else self._encode(result)

    def _encode(self, result: object) -> Returned:
        try:
            return Returned(
                self.call.codec.encode(result, f'The result of step "{self.call.name}"')
            )
        except SerializationError as error:
            # Its effect has happened, and another try would only repeat that.
            return Returned(error=error, retriable=False)

    def _thread_done(self, result: Any, error: BaseException | None) -> None:
        if error is not None:
            self._finish(Returned(error=error))
        elif not inspect.isawaitable(result):
            self._finish(result)
        elif self._cancelled and inspect.iscoroutine(result):
            result.close()
            self._finish(None)
        else:
            self._await(lambda: result, ())

    def _task_done(self, task: asyncio.Task[Returned]) -> None:
        if task.cancelled() or task.exception():
            self.disturbed = not self._cancelled
            self._finish(None)
        else:
            returned = task.result()
            caused_here = self._interrupted and returned.error is not None and returned.retriable
            self._finish(None if caused_here else returned)

    def _start_timeout(self) -> None:
        if self.running and (timeout_s := self.call.policy.timeout_s) is not None:
            self._timeout = self._facilities.loop.call_later(timeout_s, self._time_out, timeout_s)

    def _time_out(self, timeout_s: float) -> None:
        if self._task is not None and self._task.done():
            return
        error = TimeoutError(
            f'Step "{self.call.name}" timed out after {format_seconds(timeout_s)}.'
        )
        self.cancel()
        self._report(self._outcome(Returned(error=error)))

    def _finish(self, returned: Returned | None) -> None:
        """`returned` is None if the function was cut off, or never began."""
        self.running = False
        if self._timeout is not None:
            self._timeout.cancel()
        owes_outcome = returned is not None and not self.has_outcome
        self._report(self._outcome(returned) if returned and owes_outcome else None)

    def _report(self, outcome: Event | None) -> None:
        if (watch := self._watch) is not None:
            self._watch = None
            if outcome is None:
                watch.end("cancelled" if self.call.given_up else "interrupted")
            else:
                watch.end(_WORDS[outcome.kind], outcome.data)
        if outcome is not None and outcome.kind == "retry":
            log_retry(self._info, outcome)
        self._owner.attempt_reported(self, outcome)

    @property
    def cut_off(self) -> bool:
        """Whether it stopped with no outcome."""
        return not self.running and not self.has_outcome

    def _outcome(self, returned: Returned) -> Event:
        self.has_outcome = True
        call, attempt, now = self.call, self._info.attempt, self._facilities.now()
        if returned.error is None:
            return Event("result", now, call.n, attempt=attempt, value=returned.value)
        failure = record_failure(returned.error)
        if not (returned.retriable and not call.withdrawn and self._retries(returned.error)):
            return Event("failure", now, call.n, attempt=attempt, data=failure)
        runtime = self._facilities.runtime
        until = deadline(
            now + runtime.retry_pause_s(call.policy.pause_s(attempt, runtime.chance()))
        )
        return Event("retry", now, call.n, attempt=attempt, until=until, data=failure)

    def _retries(self, error: BaseException) -> bool:
        try:
            return self.call.policy.retries(error, self._info.attempt)
        except Exception:
            logger.exception(
                'retry_on of step "%s" failed, so it is not retried.',
                self.call.name,
                extra={"run_id": self._run.id},
            )
            return False
