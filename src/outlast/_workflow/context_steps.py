"""The part of `Context` that runs code: steps, transactions and remote steps."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

from outlast._model.backoff import Backoff
from outlast._model.codec import codec_for
from outlast._model.durations import Duration
from outlast._model.errors import WorkflowCodeError
from outlast._model.limits import check_name, key_text
from outlast._workflow import making
from outlast._workflow.sites import calling_site
from outlast._workflow.steps import DEFAULT_BACKOFF, RetryOn, step_policy

if TYPE_CHECKING:
    from outlast._workflow.body import Body

T = TypeVar("T")
Args = TypeVarTuple("Args")


class _StepOptions(TypedDict, total=False):
    name: str | None
    attempts: int
    retry_on: RetryOn
    backoff: Backoff | Duration
    timeout: Duration | None
    limit: str | None
    fairness_key: object
    check_args: bool


class StepContext:
    _body: "Body"

    @overload
    def step(
        self,
        fn: Callable[[*Args], Awaitable[T]],
        /,
        *args: *Args,
        undo: Callable[[T], object] | None = None,
        returns: None = None,
        **options: Unpack[_StepOptions],
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self,
        fn: Callable[[*Args], T],
        /,
        *args: *Args,
        undo: Callable[[T], object] | None = None,
        returns: None = None,
        **options: Unpack[_StepOptions],
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self,
        fn: Callable[[*Args], object],
        /,
        *args: *Args,
        undo: Callable[[T], object] | None = None,
        returns: type[T],
        **options: Unpack[_StepOptions],
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def step(
        self,
        fn: Callable[[*Args], object],
        /,
        *args: *Args,
        undo: Callable[[Any], object] | None = None,
        returns: object,
        **options: Unpack[_StepOptions],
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
        undo: Callable[[Any], object] | None = None,
        limit: str | None = None,
        fairness_key: object = None,
        returns: object = None,
        check_args: bool = True,
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(*args)` in this worker and record its outcome, after which it never runs again.

        A sync function runs on a thread. `attempts` is the total number of tries, and `timeout`
        limits each. `undo(result)` runs if the workflow later fails or is cancelled. `limit` names
        one of the engine's limits, which serves the values of `fairness_key` in turn. `returns`
        stands in for the function's return annotation.
        """
        body = self._body
        call = making.local_step(body, "step", calling_site(), fn, args, name, returns, check_args)
        call.policy = step_policy(call.name, attempts, timeout, retry_on, backoff)
        if undo is not None:
            call.undo = making.checked_undo(body, call, undo)
        if limit is not None:
            call.limit = check_name(limit, "limit name")
        if fairness_key is not None:
            if limit is None:
                raise WorkflowCodeError(
                    f'Step "{call.name}" has a fairness_key and no limit to share out. Add limit=.'
                )
            call.fairness_key = key_text(fairness_key, f'The fairness_key of step "{call.name}"')
        return body.track(call, body.perform(call))

    @overload
    def transaction(
        self,
        fn: Callable[[Any, *Args], T],
        /,
        *args: *Args,
        name: str | None = None,
        returns: None = None,
        check_args: bool = True,
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def transaction(
        self,
        fn: Callable[[Any, *Args], object],
        /,
        *args: *Args,
        name: str | None = None,
        returns: type[T],
        check_args: bool = True,
    ) -> Coroutine[Any, Any, T]: ...
    def transaction(
        self,
        fn: Callable[[Any, *Args], object],
        /,
        *args: *Args,
        name: str | None = None,
        returns: object = None,
        check_args: bool = True,
    ) -> Coroutine[Any, Any, Any]:
        """Run `fn(connection, *args)` on the engine's database, exactly once.

        Its SQL and the record of its result share one commit. If it raises, both roll back and the
        error reaches the body. It may be called again after a rollback, so it must do only SQL.
        """
        body, site = self._body, calling_site()
        call = making.local_step(body, "transaction", site, fn, args, name, returns, check_args)
        return body.track(call, body.perform(call))

    @overload
    def remote_step(
        self,
        name: str,
        input: object = None,
        *,
        returns: type[T],
        timeout: Duration | None = None,
        attempts: int = 1,
        undo: Callable[[T], object] | str | None = None,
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
        undo: Callable[[Any], object] | str | None = None,
    ) -> Coroutine[Any, Any, Any]: ...
    def remote_step(
        self,
        name: str,
        input: object = None,
        *,
        returns: object = None,
        timeout: Duration | None = None,
        attempts: int = 1,
        undo: Callable[[Any], object] | str | None = None,
    ) -> Coroutine[Any, Any, Any]:
        """Have any worker with a handler of that name take `input`, and wait for its answer.

        Its error reaches the body. Only silence for `timeout` uses up one of the `attempts`.
        `undo` is a function, or the name of another handler.
        """
        policy = step_policy(name := check_name(name, "remote step name"), attempts, timeout)
        codec = codec_for(Any if returns is None else returns)
        call = making.remote_step(calling_site(), name, input, codec, policy)
        if undo is not None:
            call.undo = making.checked_undo(self._body, call, undo)
        return self._body.track(call, self._body.perform(call))
