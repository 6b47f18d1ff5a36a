"""`Context`: everything that a workflow's body can ask for."""

import functools
import logging
import random as random_module
from collections.abc import Awaitable, Callable, Coroutine
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, overload
from uuid import UUID

from outlast._model.codec import codec_for, encode_message
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError, WorkflowCodeError
from outlast._model.fingerprint import fingerprint
from outlast._model.limits import check_name
from outlast._model.runs import Signal, to_datetime
from outlast._workflow.calls import Call, StepCall, deadline
from outlast._workflow.sites import calling_site
from outlast._workflow.steps import DEFAULT_BACKOFF, Backoff, RetryOn, derived_uuid, step_policy

if TYPE_CHECKING:
    from outlast._workflow.body import Body

T = TypeVar("T")
Args = TypeVarTuple("Args")


class _ReplaySafeLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, body: "Body") -> None:
        about = {"run_id": body.run_id, "workflow": body.definition.name}
        super().__init__(logging.getLogger("outlast.workflow"), about)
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


class Context:
    """A body's one way to the world. The engine makes it, and passes it as the first argument."""

    def __init__(self, body: "Body") -> None:
        self._body = body
        self._uuids = 0

    @property
    def run_id(self) -> str:
        return self._body.run_id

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
        return derived_uuid(f"{self._body.origin['seed']}:uuid:{self._uuids}")

    @functools.cached_property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """The logger "outlast.workflow", silent on replay. Records have `run_id` and `workflow`."""
        return _ReplaySafeLog(self._body)

    def patched(self, id: str) -> bool:
        """False in runs that passed this point under the old code; true in all others."""
        self._body.require_running("ctx.patched(...)")
        return self._body.patched(check_name(id, "patch id"))

    @overload
    def step(
        self,
        fn: Callable[[*Args], Awaitable[T]],
        /,
        *args: *Args,
        name: str | None = None,
        attempts: int = 1,
        retry_on: RetryOn = Exception,
        backoff: Backoff | Duration = ...,
        timeout: Duration | None = None,
        returns: None = None,
        check_args: bool = True,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self,
        fn: Callable[[*Args], T],
        /,
        *args: *Args,
        name: str | None = None,
        attempts: int = 1,
        retry_on: RetryOn = Exception,
        backoff: Backoff | Duration = ...,
        timeout: Duration | None = None,
        returns: None = None,
        check_args: bool = True,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self,
        fn: Callable[[*Args], object],
        /,
        *args: *Args,
        name: str | None = None,
        attempts: int = 1,
        retry_on: RetryOn = Exception,
        backoff: Backoff | Duration = ...,
        timeout: Duration | None = None,
        returns: type[T],
        check_args: bool = True,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self,
        fn: Callable[[*Args], object],
        /,
        *args: *Args,
        name: str | None = None,
        attempts: int = 1,
        retry_on: RetryOn = Exception,
        backoff: Backoff | Duration = ...,
        timeout: Duration | None = None,
        returns: object,
        check_args: bool = True,
    ) -> Coroutine[Any, Any, Any]: ...
    def step(
        self,
        fn: Callable[[*Args], object],
        /,
        *args: *Args,
        name: str | None = None,
        attempts: int = 1,
        retry_on: RetryOn = Exception,
        backoff: Backoff | Duration = DEFAULT_BACKOFF,
        timeout: Duration | None = None,
        returns: object = None,
        check_args: bool = True,
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` in this worker and record its outcome, after which it never runs again.

        A sync function runs on a thread. `attempts` is the total number of tries, and `timeout`
        limits each. `returns` stands in for the function's return annotation.
        """
        inner: Callable[..., object] = fn
        all_args: tuple[object, ...] = args
        keywords: dict[str, object] = {}
        while isinstance(inner, functools.partial):
            all_args, keywords = (*inner.args, *all_args), {**inner.keywords, **keywords}
            inner = inner.func
        shape = self._body.definition.step_shapes.of(inner)
        name = shape.name if name is None else check_name(name, "step name")
        if name is None:
            raise WorkflowCodeError(
                'A lambda has no name to record. Write ctx.step(lambda: ..., name="...").'
            )
        named = shape.name_arguments(name, all_args, keywords)
        call = StepCall(
            "step",
            site=calling_site(),
            args=fingerprint(named) if check_args and named else None,
            name=name,
            codec=shape.codec if returns is None else codec_for(returns),
            policy=step_policy(name, attempts, timeout, retry_on, backoff),
            function=fn,
            arguments=args,
            is_async=shape.is_async,
        )
        return self._body.track(call, self._body.perform(call))

    @overload
    def remote_step(
        self,
        name: str,
        input: object = None,
        *,
        returns: type[T],
        timeout: Duration | None = None,
        attempts: int = 1,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def remote_step(
        self,
        name: str,
        input: object = None,
        *,
        returns: object = None,
        timeout: Duration | None = None,
        attempts: int = 1,
    ) -> Coroutine[Any, Any, Any]: ...
    def remote_step(
        self,
        name: str,
        input: object = None,
        *,
        returns: object = None,
        timeout: Duration | None = None,
        attempts: int = 1,
    ) -> Coroutine[Any, Any, Any]:
        """Have the transport's handler of that name take `input`, and wait for its answer.

        Its error reaches the body. Only silence for `timeout` uses up one of the `attempts`.
        """
        policy = step_policy(check_name(name, "remote step name"), attempts, timeout)
        call = StepCall(
            "remote_step",
            site=calling_site(),
            args=None if input is None else fingerprint({"input": input}),
            name=name,
            codec=codec_for(Any if returns is None else returns),
            policy=policy,
            input=encode_message(input, f'The input of remote step "{name}"'),
        )
        return self._body.track(call, self._body.perform(call, policy.timeout_s))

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
        if isinstance(name, Signal):
            type = name.type
            name = name.name
        call = Call("wait", check_name(name, "signal name"), calling_site())
        what = f'timeout of the wait for "{name}"'
        timeout_s = None if timeout is None else to_seconds(timeout, what)
        return self._body.track(call, self._body.receive(call, codec_for(type), timeout_s))
