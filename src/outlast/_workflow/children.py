"""Child runs, as their parent's body sees them: one, a handle on one, or a fan of many."""

import asyncio
from collections import deque
from collections.abc import Coroutine, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from outlast._model.codec import UNTYPED, codec_for, encode_message
from outlast._model.errors import (
    InvalidInputError,
    InvalidOptionError,
    RunCancelledError,
    RunDeadError,
    RunNotFoundError,
)
from outlast._model.failures import revive_failure
from outlast._model.fingerprint import fingerprint
from outlast._model.journal import Event
from outlast._model.limits import check_count, check_name
from outlast._model.runs import RunResult, Signal, error_info, failed_undos
from outlast._model.status import Status
from outlast._workflow import talking
from outlast._workflow.calls import ChildCall
from outlast._workflow.decorator import definition_of
from outlast._workflow.definition import Definition
from outlast._workflow.sites import Site, calling_site

if TYPE_CHECKING:
    from outlast._workflow.body import Body

T = TypeVar("T")
Out_co = TypeVar("Out_co", covariant=True)

MAX_FAN = 100_000


def calls_for(
    workflow: object,
    inputs: Sequence[object],
    site: Site | None,
    returns: object,
    run_id: str | None = None,
) -> list[ChildCall]:
    """Every input is checked before any child starts."""
    target: Definition | str
    if isinstance(workflow, str):
        target = name = check_name(workflow, "workflow name")
        codec = UNTYPED
    else:
        target = definition_of(workflow)
        name, codec = target.name, target.output_codec
    calls = []
    for position, given in enumerate(inputs):
        try:
            if isinstance(target, str):
                text = encode_message(given, f'The input of workflow "{name}"')
            else:
                text = target.encode_input(given)
        except InvalidInputError as error:
            if len(inputs) > 1:
                raise InvalidInputError(f"At position {position}: {error}") from None
            raise
        call = ChildCall.of(target, text, site, codec if returns is None else codec_for(returns))
        named: dict[str, object] = {}
        if run_id is not None:
            # First, so that a large input cannot crowd it out of the fingerprint.
            named["id"] = call.key = check_name(run_id, "run id")
            call.has_given_id = True
        if given is not None:
            named["input"] = given
        call.args = fingerprint(named) if named else None
        calls.append(call)
    return calls


def fan_inputs(inputs: Iterable[object], concurrency: int | None) -> list[object]:
    if concurrency is not None:
        check_count(concurrency, "concurrency")
    if isinstance(inputs, str | bytes | set | frozenset) or not isinstance(inputs, Iterable):
        raise InvalidOptionError(
            f"The inputs of a fan are a {type(inputs).__name__}. Give a list, with one input for "
            "each child; sort a set, whose order differs between processes."
        )
    listed = list(islice(inputs, MAX_FAN + 1))
    if len(listed) > MAX_FAN:
        raise InvalidOptionError(
            f"A fan has at most {MAX_FAN:,} children. Give each child a batch of the inputs."
        )
    return listed


def ended(body: "Body", call: ChildCall, outcome: Event) -> None:
    """Raises `SerializationError` if the outcome no longer decodes."""
    call.outcome = outcome
    if outcome.value is not None:
        call.output = call.codec.decode(outcome.value)
    elif not call.settles:
        call.error = _error_of(body, call, outcome.data or {})
        body.closing.note(call.error, delivered=True)
    tell(call)


def tell(call: ChildCall) -> None:
    for listener in call.listeners:
        listener(call)


def _error_of(body: "Body", call: ChildCall, record: dict[str, Any]) -> Exception:
    child = f'Child run "{call.key}" of workflow "{call.name}"'
    match record.get("status", Status.FAILED):
        case Status.CANCELLED:
            return RunCancelledError(f"{child} was cancelled.")
        case Status.DEAD:
            return RunDeadError(f"{child} is dead. {record['message']}")
        case None:
            return RunNotFoundError(f"{child} has been deleted.")
    home = body.definition if isinstance(call.workflow, str) else call.workflow
    return revive_failure(record, home.home)


class _Inbox:
    """Collects the calls that have news, for one task."""

    def __init__(self, body: "Body") -> None:
        self._body = body
        self._calls: deque[ChildCall] = deque()
        self._future: asyncio.Future[None] | None = None

    def __call__(self, call: ChildCall) -> None:
        self._calls.append(call)
        if self._future is not None and not self._future.done():
            self._future.set_result(None)

    async def next(self) -> ChildCall:
        while not self._calls:
            self._future = asyncio.Future(loop=self._body.loop)
            await self._future
        return self._calls.popleft()


async def _wait(body: "Body", call: ChildCall, *, until_accepted: bool = False) -> None:
    """Cancelling the task that waits cancels the child."""
    inbox = _Inbox(body)
    call.listeners.append(inbox)
    try:
        while call.outcome is None and not (until_accepted and call.accepted):
            await inbox.next()
    except asyncio.CancelledError as error:
        body.closing.note(error, delivered=True)
        body.withdraw(call)
        raise
    finally:
        call.listeners.remove(inbox)


async def _output_of(body: "Body", call: ChildCall) -> Any:
    await _wait(body, call)
    if call.error is not None:
        raise call.error
    return call.output


async def outcome_of(body: "Body", call: ChildCall) -> Event:
    await body.issue(call)
    await _wait(body, call)
    assert call.outcome is not None
    return call.outcome


async def run(body: "Body", call: ChildCall) -> Any:
    await body.issue(call)
    return await _output_of(body, call)


async def start(body: "Body", call: ChildCall) -> "ChildRun[Any]":
    await body.issue(call)
    await _wait(body, call, until_accepted=True)
    # A failure with no status is not the child's own: it could not be started.
    if call.error is not None and call.outcome and "status" not in (call.outcome.data or {}):
        raise call.error
    return ChildRun(body, call)


async def fan(
    body: "Body", label: ChildCall, calls: Sequence[ChildCall], concurrency: int | None
) -> list[Any]:
    """One task drives them all. After a failure, it waits for those that it cancels."""
    body.unstarted.pop(label, None)
    inbox, waiting = _Inbox(body), iter(calls)
    running: dict[ChildCall, None] = {}
    failure: Exception | None = None
    try:
        while True:
            room = 0 if failure else (concurrency or len(calls)) - len(running)
            for call in islice(waiting, room):
                call.listeners.append(inbox)
                call.settles = label.settles
                await body.issue(call)
                running[call] = None
            if not running:
                break
            if (call := await inbox.next()).outcome is None:
                continue
            running.pop(call, None)
            if call.error is not None and failure is None:
                failure = call.error
                for each in running:
                    each.settles = True
                    body.withdraw(each)
                running = {each: None for each in running if not each.over}
    except asyncio.CancelledError as error:
        body.closing.note(error, delivered=True)
        if failure is not None:
            body.closing.swallowed(failure)
        for each in running:
            body.withdraw(each)
        raise
    if failure is not None:
        raise failure
    return [_settled(call) if label.settles else call.output for call in calls]


def _settled(call: ChildCall) -> RunResult[Any]:
    assert call.outcome is not None
    assert call.key is not None
    if (record := call.outcome.data) is None:
        return RunResult(call.key, Status.COMPLETED, call.output)
    status = Status(record.get("status") or "failed")
    return RunResult(call.key, status, None, error_info(record), failed_undos(record))


class ChildRun(Generic[Out_co]):
    """Made by `ctx.start_child`. Unless the parent is waiting for it, the child outlives it."""

    def __init__(self, body: "Body", call: ChildCall) -> None:
        self.id = call.key or ""
        self._body = body
        self._call = call

    def __repr__(self) -> str:
        return f"<ChildRun {self.id}>"

    def result(self) -> Coroutine[Any, Any, Out_co]:
        """The child's output, or its own exception. Cancelling this wait cancels the child."""
        self._body.require_running("A child's result()")
        return _output_of(self._body, self._call)

    def cancel(self) -> None:
        """Ask the child to stop. The parent does not end before it has."""
        self._body.require_running("A child's cancel()")
        self._body.withdraw(self._call)

    @overload
    def signal(self, name: Signal[T], payload: T) -> Coroutine[Any, Any, None]: ...
    @overload
    def signal(self, name: str, payload: object = None) -> Coroutine[Any, Any, None]: ...
    def signal(self, name: str | Signal[Any], payload: object = None) -> Coroutine[Any, Any, None]:
        """See `Context.signal`."""
        call = talking.signal_call(calling_site(), self.id, name, payload)
        return self._body.track(call, self._body.perform(call))
