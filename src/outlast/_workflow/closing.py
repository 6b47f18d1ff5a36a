"""How a body ends: its leftover tasks, then its undos, then its route for the error."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn

from outlast._model.codec import UNTYPED, encode_message
from outlast._model.detail import cancelled_record
from outlast._model.durations import format_seconds
from outlast._model.errors import RunTimeoutError, SerializationError
from outlast._model.failures import record_failure
from outlast._model.runs import FailedRun, error_info
from outlast._workflow import children, faults, making
from outlast._workflow.calls import Call, ChildCall, StepCall
from outlast._workflow.definition import Definition
from outlast._workflow.sites import format_site

if TYPE_CHECKING:
    from outlast._workflow.body import Body

_MAX_WIND_UP_ROUNDS = 100
_ERRORS_REMEMBERED = 1_000


@dataclass(frozen=True, slots=True)
class Ending:
    """The body's encoded output, its failure record, or the input that it continues with."""

    output: str | None = None
    failure: dict[str, Any] | None = None
    cancelled: bool = False  # it has a failure record too
    next_input: str | None = None


class Continuing(BaseException):
    """Unwinds a body for `continue_as_new`. `except Exception` does not see it."""


class Closing:
    def __init__(self, body: "Body") -> None:
        self.outcome: Ending | None = None  # set when the body's function has ended
        self.cancel_requested = False
        self.cancel_unheard = False  # it came after the function had ended
        self.undos: list[tuple[StepCall, str]] = []  # each with its encoded result, oldest first
        self._body = body
        self._main: asyncio.Task[None] | None = None
        self._stop: tuple[str, int] | None = None  # why it is cancelled, and since which turn
        self._ended_tasks: list[asyncio.Task[Any]] = []  # that may have ended with `Continuing`
        self._stray: Continuing | None = None  # that ended a task which nobody awaited
        self._route: Definition | None = None
        self._route_call: ChildCall | None = None
        self._errors: dict[int, tuple[BaseException, int, bool]] = {}
        self._swallowed_in: int | None = None
        self._steps_code_errors: list[BaseException] = []
        self._leftover_tasks: Sequence[asyncio.Task[Any]] = ()
        self._winding_up = False
        self._wound_up = False
        self._amends: asyncio.Task[None] | None = None

    @property
    def coroutine(self) -> Any:
        return self._main and self._main.get_coro()

    def start(self, run: Callable[[], Awaitable[object]]) -> None:
        self._main = self._body.loop.create_task(self._run(run), context=self._body.new_context())

    def let_go(self) -> None:
        del self._body

    def stop(self, cause: str) -> None:
        """Deliver a "cancel" or a "timeout"."""
        self.cancel_requested |= cause == "cancel"
        if self.outcome is None and self._main is not None:
            turn = self._body.turn_index if self._stop is None else self._stop[1]
            self._stop = "cancel" if self.cancel_requested else cause, turn
            self._main.cancel()
        elif self._route_call is not None:
            self._body.withdraw(self._route_call)
        else:
            self.cancel_unheard = True

    def continue_as_new(self, input_text: str) -> NoReturn:
        if asyncio.current_task() is not self._main:
            for task in self._body.loop.tasks:
                task.add_done_callback(self._ended_tasks.append)
        raise Continuing(input_text)

    def heed_strays(self) -> None:
        """A task that continues as new ends the body, even if nothing takes its exception."""
        while self._ended_tasks:
            task = self._ended_tasks.pop()
            # asyncio has no public way to ask whether an exception has been retrieved.
            unheard = task._exception if task._log_traceback else None
            if unheard is not None and isinstance(stray := _sole(unheard), Continuing):
                task.exception()  # so that it is not logged
                if not (self._stray or self._stop or self._winding_up):
                    self._end_for(stray)

    def _end_for(self, stray: Continuing) -> None:
        self._stray = stray
        if self.outcome is None and self._main is not None:
            self._main.cancel()
            self._body.loop.run_ready()
        elif self.outcome is not None and self.outcome.output is not None:
            self.outcome = Ending(next_input=stray.args[0])  # it returned later in this turn

    def note(self, error: BaseException, *, delivered: bool) -> None:
        """Remember the turn in which an error first showed, for `retry` to go back to."""
        if delivered:
            self._steps_code_errors += faults.code_errors_in(error)
        self._errors.setdefault(id(error), (error, self._body.turn_index, delivered))
        if len(self._errors) > _ERRORS_REMEMBERED:
            del self._errors[next(iter(self._errors))]

    def swallowed(self, error: BaseException) -> None:
        """A cancellation has taken its place, so `retry` would not find it behind any other."""
        turn = self._origin_of(error)
        self._swallowed_in = min(turn, self._swallowed_in or turn)

    # The function

    async def _run(self, run: Callable[[], Awaitable[object]]) -> None:
        body = self._body
        try:
            output = await run()
            if not body.loop.unwinding:
                self.outcome = Ending(self._encode_output(output))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            if not body.loop.unwinding:
                self._escaped(error)

    def _encode_output(self, output: object) -> str:
        definition = self._body.definition
        return definition.output_codec.encode(output, f'The output of workflow "{definition.name}"')

    def _escaped(self, error: BaseException) -> None:
        body = self._body
        if self._stop is None and isinstance(_sole(error), asyncio.CancelledError):
            error = self._stray or error
        if isinstance(continuing := _sole(error), Continuing):
            if not self.cancel_requested:
                self.outcome = Ending(next_input=continuing.args[0])
                return
            error = asyncio.CancelledError()  # or one in a `finally` could never be cancelled
        from_steps = set(map(id, self._steps_code_errors))
        if own := [each for each in faults.code_errors_in(error) if id(each) not in from_steps]:
            body.block(faults.code_error(body.run_id, body.definition, own[0]))
            return
        origin = self._origin_of(error)
        if self._stop is not None and isinstance(_sole(error), asyncio.CancelledError):
            cause, origin = self._stop
            if cause == "cancel":
                self.outcome = Ending(failure=cancelled_record(body.run_id), cancelled=True)
            else:
                limit = format_seconds(body.timeout_s or 0.0)
                error = RunTimeoutError(f'Run "{body.run_id}" timed out after {limit}.')
        if self.outcome is None:
            self.outcome = Ending(failure=record_failure(error))
            self._route = body.definition.route_for(_sole(error))
        body.mark(
            "failed",
            (self.outcome.failure or {})["type"],
            min(origin, self._swallowed_in or origin),
        )

    def _origin_of(self, error: BaseException) -> int:
        """The turn that brought the error or, if the body raised it, the errors behind it."""
        origin, seen, errors = self._body.turn_index, set(), [error]
        while errors:
            if id(error := errors.pop()) in seen:
                continue
            seen.add(id(error))
            _, turn, delivered = self._errors.get(id(error), (None, origin, False))
            origin = min(origin, turn)
            if not delivered:
                errors += filter(None, (error.__cause__, error.__context__))
                errors += error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        return origin

    # After it

    def go_on(self, outcome: Ending) -> Ending | None:
        """The ending, once there is nothing more to do for it."""
        body = self._body
        if not self._wound_up and not self._wind_up(outcome):
            return None
        if outcome.failure is None or self._amends is not None:
            return self.outcome if self._amends is None or self._amends.done() else None
        owed = body.calls.by_number
        if not (self.undos or self._route or any(map(_has_undo, owed.values()))):
            return outcome
        # A refund must not overtake its charge, so every step has its outcome first.
        if owed:
            return None
        amends = self._make_amends(outcome.failure)
        self._amends = body.loop.create_task(amends, context=body.new_context())
        body.loop.run_ready()
        return self.go_on(outcome)

    def _wind_up(self, outcome: Ending) -> bool:
        """Cancel the tasks and close the generators that the body left. True once all are gone."""
        body, loop = self._body, self._body.loop
        if loop.is_empty and not (body.issued or body.unstarted or body.calls.by_number):
            self._winding_up = self._wound_up = True
            return True
        forgotten = [call for call in body.issued if isinstance(call, StepCall)]
        first_time, self._winding_up = not self._winding_up, True
        body.close_deadline()
        rounds = 0
        while all(task.done() for task in self._leftover_tasks):
            if (rounds := rounds + 1) > _MAX_WIND_UP_ROUNDS:
                cause = "It has ended, but starts a new task whenever one is cancelled."
                raise faults.mistake(body.run_id, body.definition, None, cause)
            for task in loop.tasks:
                task.cancel()
            if not loop.tasks and not loop.close_generators():
                break
            self._leftover_tasks = list(loop.tasks)
            loop.run_ready()
        if first_time and outcome.failure is None:
            # A coroutine that still has its frame was neither awaited nor cancelled.
            unstarted = [call for call, coroutine in body.unstarted.items() if coroutine.cr_frame]
            body.never_awaited = [
                f"{call.text} at {format_site(call.site or body.definition.site)}"
                for call in [*unstarted, *(c for c in forgotten if c not in body.issued)]
            ]
        if loop.tasks:
            return False
        for call in [*body.issued, *body.calls.by_number.values()]:
            if call.callback is not None:
                call.callback.cancel()
            elif isinstance(call, ChildCall) and call.is_left_to_itself:
                body.calls.close(call)
        self._wound_up = True
        return True

    async def _make_amends(self, failure: dict[str, Any]) -> None:
        body = self._body
        try:
            failed_undos = await self._undo_all()
            assert self.outcome is not None
            if failed_undos:
                # No route either: its success would hide that something is left half done.
                self.outcome = replace(self.outcome, failure={**failure, "undos": failed_undos})
            elif self._route is not None and not self.cancel_requested:
                self.outcome = await self._take_route(self._route, failure)
        except Exception as error:
            body.block(faults.code_error(body.run_id, body.definition, error))

    async def _undo_all(self) -> list[dict[str, Any]]:
        failed = []
        while self.undos:
            step, result = self.undos.pop()
            call = making.undo_of(self._body, step, result)
            try:
                await self._body.perform(call)
            except Exception as error:
                info = error_info(record_failure(error))
                failed.append(
                    {
                        "step": step.name,
                        "undo": call.name,
                        "type": info.type,
                        "message": info.message,
                    }
                )
        return failed

    async def _take_route(self, route: Definition, failure: dict[str, Any]) -> Ending:
        body = self._body
        try:
            text = "null"
            if route.input_parameter is not None:
                given = next(iter(body.definition.decode_input(body.input_text)), None)
                failed = FailedRun(body.known_as, given, error_info(failure))
                text = encode_message(failed, f'The input of workflow "{route.name}"')
            call = ChildCall.of(route, text, body.definition.site, UNTYPED)
            call.handling = call.settles = True
            self._route_call = call
            outcome = await children.outcome_of(body, call)
            if outcome.value is not None:
                return Ending(self._encode_output(route.output_codec.decode(outcome.value)))
        except SerializationError as error:
            message = (
                f'The on_error route of workflow "{body.definition.name}" does not fit: {error}'
            )
            return Ending(failure=record_failure(SerializationError(message)))
        record = dict(outcome.data or {})
        if record.pop("status", None) == "cancelled":
            return Ending(failure=cancelled_record(body.run_id), cancelled=True)
        return Ending(failure=record)


def _has_undo(call: Call) -> bool:
    return isinstance(call, StepCall) and call.undo is not None


def _sole(error: BaseException) -> BaseException:
    """The one error in a task group's, or else the error itself."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
