"""`Context`: everything that a workflow's body can ask for."""

import functools
import logging
import random as random_module
from collections.abc import Coroutine
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, overload
from uuid import UUID

from outlast._model.codec import codec_for, encode_message
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError, WorkflowCodeError
from outlast._model.limits import check_name
from outlast._model.runs import Signal, to_datetime
from outlast._workflow import talking
from outlast._workflow.calls import Call, deadline
from outlast._workflow.context_children import ChildContext
from outlast._workflow.context_steps import StepContext
from outlast._workflow.held_logs import holdable
from outlast._workflow.sites import calling_site
from outlast._workflow.steps import derived_uuid

if TYPE_CHECKING:
    from outlast._workflow.body import Body

T = TypeVar("T")


class _ReplaySafeLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, body: "Body") -> None:
        about = {"run_id": body.run_id, "workflow": body.definition.name}
        super().__init__(holdable("outlast.workflow"), about)
        self._body = body

    def isEnabledFor(self, level: int) -> bool:
        body = self._body
        return not (body.is_running and body.silent) and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **(kwargs.get("extra") or {})}}


class _BodyRandom(random_module.Random):
    """Refuses a step, whose draws would not happen again on replay."""

    def __init__(self, body: "Body") -> None:
        super().__init__(body.origin["seed"])
        self._body = body

    def random(self) -> float:
        self._body.require_running("ctx.random")
        return super().random()

    def getrandbits(self, k: int, /) -> int:
        self._body.require_running("ctx.random")
        return super().getrandbits(k)


class Context(StepContext, ChildContext):
    """A body's one way to the world. The engine makes it, and passes it as the first argument."""

    def __init__(self, body: "Body") -> None:
        self._body = body
        self._uuids = 0

    @property
    def run_id(self) -> str:
        """The id of this run, the same on replay."""
        return self._body.known_as

    def now(self) -> datetime:
        """When the latest event reached this run, in UTC. The same on replay."""
        return to_datetime(self._body.loop.now)

    @functools.cached_property
    def random(self) -> random_module.Random:
        """A generator that gives the same numbers on replay. Not for secrets."""
        return _BodyRandom(self._body)

    def uuid(self) -> UUID:
        """A new UUID, the same on replay."""
        self._body.require_running("ctx.uuid()")
        self._uuids += 1
        return derived_uuid(f"{self._body.seed}:uuid:{self._uuids}")

    @functools.cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """The logger "outlast.workflow", silent on replay. Records have `run_id` and `workflow`."""
        return _ReplaySafeLog(self._body)

    def patched(self, id: str) -> bool:
        """False in runs that passed this point under the old code; true in all others."""
        self._body.require_running("ctx.patched(...)")
        return self._body.patched(check_name(id, "patch id"))

    def continue_as_new(self, input: object = None) -> NoReturn:
        """End this body, and run the workflow afresh with `input`, under the same id.

        The journal starts empty, so that an endless run stays small. Unread signals carry over.
        """
        self._body.require_running("ctx.continue_as_new(...)")
        self._body.closing.continue_as_new(self._body.definition.encode_input(input))

    def set_state(self, key: str, value: object) -> None:
        """Show a value to `Engine.get_state`, from the moment that this turn is recorded."""
        body = self._body
        body.require_running("ctx.set_state(...)")
        key = check_name(key, "state key")
        body.state[key] = body.requests.state[key] = encode_message(value, f'The state "{key}"')

    def emit(self, value: object) -> None:
        """Add a value to the run's stream, exactly once."""
        self._body.require_running("ctx.emit(...)")
        self._body.requests.emitted.append(encode_message(value, "An emitted value"))

    def sleep(self, duration: Duration) -> Coroutine[Any, Any, None]:
        """Wait, through crashes and deploys, at no cost in memory."""
        seconds = to_seconds(duration, "duration of ctx.sleep")
        call = Call("timer", None, calling_site())
        return self._body.track(call, self._body.sleep(call, seconds))

    def sleep_until(self, when: datetime) -> Coroutine[Any, Any, None]:
        """Wait until an aware datetime. One in the past ends the wait at once."""
        if not isinstance(when, datetime) or when.utcoffset() is None:
            raise InvalidOptionError(
                f"ctx.sleep_until was given {when!r:.80}. Give a datetime with a time zone, such "
                "as ctx.now() + timedelta(days=1)."
            )
        call = Call("timer", None, calling_site(), until=deadline(when.timestamp()))
        return self._body.track(call, self._body.sleep(call, None))

    @overload
    def wait_for_signal(
        self, name: Signal[T], *, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def wait_for_signal(
        self, name: str, type: type[T], *, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def wait_for_signal(
        self, name: str, type: object = ..., *, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, Any]: ...
    def wait_for_signal(
        self, name: str | Signal[Any], type: object = Any, *, timeout: Duration | None = None
    ) -> Coroutine[Any, Any, Any]:
        """The payload of the oldest unread signal of that name, or `TimeoutError`.

        A payload that does not fit `type` is recorded as rejected, and the wait goes on.
        """
        _require_type(type, "wait_for_signal")
        if isinstance(name, Signal):
            type = name.type
            name = name.name
        call = Call("wait", check_name(name, "signal name"), calling_site())
        call.timeout_s = _timeout_s(name, timeout)
        return self._body.track(call, talking.receive_signal(self._body, call, codec_for(type)))

    @overload
    def wait_for_event(
        self,
        name: str,
        type: type[T],
        *,
        match: dict[str, Any] | None = None,
        timeout: Duration | None = None,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def wait_for_event(
        self,
        name: str,
        type: object = ...,
        *,
        match: dict[str, Any] | None = None,
        timeout: Duration | None = None,
    ) -> Coroutine[Any, Any, Any]: ...
    def wait_for_event(
        self,
        name: str,
        type: object = Any,
        *,
        match: dict[str, Any] | None = None,
        timeout: Duration | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """The payload of a published event that has the fields of `match`, or `TimeoutError`.

        It takes the oldest that nobody was waiting for, or else the next.
        """
        _require_type(type, "wait_for_event")
        call = talking.event_wait(calling_site(), name, match)
        call.timeout_s = _timeout_s(name, timeout)
        return self._body.track(call, talking.receive_event(self._body, call, codec_for(type)))

    @overload
    def signal(self, run_id: str, name: Signal[T], payload: T) -> Coroutine[Any, Any, None]: ...
    @overload
    def signal(
        self, run_id: str, name: str, payload: object = None
    ) -> Coroutine[Any, Any, None]: ...
    def signal(
        self, run_id: str, name: str | Signal[Any], payload: object = None
    ) -> Coroutine[Any, Any, None]:
        """Send another run a signal, exactly once. It raises as `Engine.signal` does."""
        call = talking.signal_call(calling_site(), run_id, name, payload)
        return self._body.track(call, self._body.perform(call))

    def publish(self, name: str, payload: object = None) -> Coroutine[Any, Any, None]:
        """Publish an event, exactly once."""
        call = talking.publish_call(calling_site(), name, payload)
        return self._body.track(call, self._body.perform(call))


def _require_type(given: object, method: str) -> None:
    """An option in the place of the type would be ignored, and the wait would never end."""
    if isinstance(given, int | float | str | timedelta | dict):
        keyword = "match" if isinstance(given, dict) else "timeout"
        raise WorkflowCodeError(
            f"The second argument of ctx.{method} is the payload's type, not {given!r:.60}. Give "
            f"a type such as bool, and options by keyword, as in {keyword}=..."
        )


def _timeout_s(name: str, timeout: Duration | None) -> float | None:
    return None if timeout is None else to_seconds(timeout, f'timeout of the wait for "{name}"')
