"""What a step is: its function, its retry policy, and what it can learn about itself."""

import functools
import hashlib
import inspect
import uuid
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from outlast._model.annotations import annotation_of
from outlast._model.backoff import Backoff, as_backoff, pause_after_s
from outlast._model.codec import Codec, codec_for, encode_message
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import FatalError, InvalidOptionError, WorkflowCodeError

RetryOn: TypeAlias = type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]

DEFAULT_BACKOFF = Backoff()


@dataclass(frozen=True, slots=True)
class StepPolicy:
    attempts: int = 1
    retry_on: RetryOn = Exception
    backoff: Backoff = DEFAULT_BACKOFF
    timeout_s: float | None = None

    def retries(self, error: BaseException, attempt: int) -> bool:
        if attempt >= self.attempts:
            return False
        if not isinstance(error, Exception) or isinstance(error, FatalError):
            return False
        if isinstance(self.retry_on, type | tuple):
            return isinstance(error, self.retry_on)
        return bool(self.retry_on(error))

    def pause_s(self, attempt: int, chance: float) -> float:
        """The pause after `attempt` failed, for a `chance` between 0 and 1."""
        return pause_after_s(self.backoff, attempt, chance)


ONE_TRY = StepPolicy()


def step_policy(
    name: str,
    attempts: int,
    timeout: Duration | None,
    retry_on: RetryOn = Exception,
    backoff: Backoff | Duration = DEFAULT_BACKOFF,
) -> StepPolicy:
    if attempts == 1 and timeout is None and retry_on is Exception and backoff is DEFAULT_BACKOFF:
        return ONE_TRY
    if type(attempts) is not int or attempts < 1:
        raise InvalidOptionError(
            f'Step "{name}" has attempts={attempts!r}. Give the total number of tries, 1 or more.'
        )
    if isinstance(retry_on, type | tuple):
        classes = retry_on if isinstance(retry_on, tuple) else (retry_on,)
        valid = all(isinstance(each, type) and issubclass(each, BaseException) for each in classes)
    else:
        valid = callable(retry_on)
    if not valid:
        raise InvalidOptionError(
            f'Step "{name}" has retry_on={retry_on!r}. Give an exception class, a tuple of them, '
            "or a function from the exception to a bool."
        )
    backoff = as_backoff(backoff, f'backoff of step "{name}"')
    timeout_s = None if timeout is None else to_seconds(timeout, f'timeout of step "{name}"')
    return StepPolicy(attempts, retry_on, backoff, timeout_s)


@dataclass(frozen=True, slots=True)
class StepShape:
    """What a step function's definition says, worked out once."""

    name: str | None  # None for a lambda
    codec: Codec
    is_async: bool
    signature: inspect.Signature | None
    positional: tuple[str, ...]
    fitting_counts: set[int] = field(default_factory=set)

    def name_arguments(
        self, step: str, args: tuple[object, ...], keywords: dict[str, object]
    ) -> dict[str, object]:
        """The arguments by parameter name. A call that cannot work is the body's own mistake."""
        if self.signature is not None and (keywords or len(args) not in self.fitting_counts):
            try:
                self.signature.bind(*args, **keywords)
            except TypeError as error:
                raise WorkflowCodeError(f'Step "{step}" cannot be called so: {error}.') from None
            if not keywords:
                self.fitting_counts.add(len(args))
        named = dict(zip(self.positional, args, strict=False))
        if len(args) > len(named):
            named["*args"] = args[len(named) :]
        return named | keywords if keywords else named


def is_async(function: Callable[..., object]) -> bool:
    while isinstance(function, functools.partial):
        function = function.func
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(
        type(function).__call__
    )


class StepShapes:
    """A cache of shapes that keeps no function alive."""

    def __init__(self) -> None:
        self._plain: WeakKeyDictionary[Any, StepShape] = WeakKeyDictionary()
        self._bound: WeakKeyDictionary[Any, StepShape] = WeakKeyDictionary()

    def of(self, function: Callable[..., object]) -> StepShape:
        key: object = function
        cache = self._plain
        if inspect.ismethod(function):
            key, cache = function.__func__, self._bound
        try:
            return cache[key]
        except KeyError:
            shape = cache[key] = _shape_of(function)
            return shape
        except TypeError:  # unhashable, or not weakly referable
            return _shape_of(function)


def _shape_of(function: Callable[..., object]) -> StepShape:
    if not callable(function):
        if inspect.iscoroutine(function):
            function.close()
        raise WorkflowCodeError(
            f"ctx.step was given a value of type {type(function).__name__}, not a function. "
            "Write ctx.step(fn, arg), not ctx.step(fn(arg))."
        )
    if not isinstance(name := getattr(function, "__name__", None), str):
        name = type(function).__name__
    signature = None
    positional: tuple[str, ...] = ()
    try:
        shown = inspect.signature(function)
        # A decorator may supply arguments of its own, so only the outermost function can judge.
        signature = inspect.signature(function, follow_wrapped=False)
        kinds = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
        positional = tuple(p.name for p in shown.parameters.values() if p.kind in kinds)
    except (TypeError, ValueError):
        pass  # some built-in functions have no signature
    return StepShape(
        name=None if name == "<lambda>" else name,
        codec=codec_for(annotation_of(function, "return")),
        is_async=is_async(function),
        signature=signature,
        positional=positional,
    )


@dataclass(frozen=True, slots=True)
class StepInfo:
    """What `current_step()` gives."""

    run_id: str
    name: str
    attempt: int
    _identity: str = field(repr=False)
    _emit: Callable[[str], None] | None = field(default=None, repr=False, compare=False)

    @property
    def idempotency_key(self) -> str:
        """A UUID, as text, that is the same for every attempt of this step and for no other."""
        return str(derived_uuid(self._identity))

    def emit(self, value: object) -> None:
        """Add a value to the run's stream, without waiting. Another attempt adds its own."""
        if self._emit is None:
            raise WorkflowCodeError(
                f'Step "{self.name}" has no stream to emit to, since no engine runs it. Give the '
                "handler to Engine(handlers=...)."
            )
        self._emit(encode_message(value, f'A value that step "{self.name}" emits'))


def derived_uuid(source: str) -> uuid.UUID:
    return uuid.UUID(bytes=hashlib.sha256(source.encode()).digest()[:16], version=4)


CURRENT_STEP: ContextVar[StepInfo] = ContextVar("outlast.current_step")


def current_step() -> StepInfo:
    """The step that is running this code."""
    try:
        return CURRENT_STEP.get()
    except LookupError:
        raise WorkflowCodeError(
            "current_step() was called outside a step. Call it in a function that is run by "
            "ctx.step(fn)."
        ) from None
