"""`@workflow`: checks a function or a class with its options, and makes its definition."""

import contextlib
import dataclasses
import inspect
import re
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from functools import update_wrapper
from types import ModuleType
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar, overload

from outlast._model.annotations import written_annotations
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import (
    InvalidOptionError,
    WorkflowCodeError,
)
from outlast._model.limits import check_count, check_name
from outlast._workflow.definition import Definition, Factory, check_tags, takes_one_argument
from outlast._workflow.schedules import Cron, Every, Schedule
from outlast._workflow.steps import is_async

if TYPE_CHECKING:
    from outlast._workflow.context import Context

In = TypeVar("In")
Out = TypeVar("Out")
In_contra = TypeVar("In_contra", contravariant=True)
Out_co = TypeVar("Out_co", covariant=True)
Class = TypeVar("Class", bound=type)


_ATTRIBUTE = "__outlast_workflow__"


class Workflow(Generic[In_contra, Out_co]):
    """An async function that `@workflow` has made durable."""

    def __init__(self, definition: Definition) -> None:
        update_wrapper(self, definition.target)
        setattr(self, _ATTRIBUTE, definition)
        self.name = definition.name
        self.version = definition.version
        self._function: Callable[..., Coroutine[Any, Any, Out_co]] = definition.target

    def __call__(self, ctx: "Context", /, *input: In_contra) -> Coroutine[Any, Any, Out_co]:
        """Run it as a part of the calling body."""
        return self._function(ctx, *input)

    def __repr__(self) -> str:
        return f"<workflow {self.name} version {self.version}>"


class TakesInput(Protocol[In_contra, Out_co]):
    def run(self, ctx: "Context", input: In_contra, /) -> Awaitable[Out_co]: ...


class TakesNoInput(Protocol[Out_co]):
    def run(self, ctx: "Context", /) -> Awaitable[Out_co]: ...


class _HasDefaultInput(Protocol[In_contra, Out_co]):
    def __call__(self, ctx: "Context", input: In_contra = ..., /) -> Awaitable[Out_co]: ...


Startable: TypeAlias = Workflow[In, Out] | type[TakesInput[In, Out]]
StartableAlone: TypeAlias = Workflow[None, Out] | type[TakesNoInput[Out]]
AnyWorkflow: TypeAlias = Workflow[Any, Any] | type | Callable[..., Awaitable[Any]]


class _Decorator(Protocol):
    @overload
    def __call__(self, target: Class, /) -> Class: ...
    @overload
    def __call__(self, target: _HasDefaultInput[In, Out], /) -> Workflow[In | None, Out]: ...
    @overload
    def __call__(
        self, target: Callable[["Context", In], Awaitable[Out]], /
    ) -> Workflow[In, Out]: ...
    @overload
    def __call__(self, target: Callable[["Context"], Awaitable[Out]], /) -> Workflow[None, Out]: ...


@overload
def workflow(target: Class, /) -> Class: ...
@overload
def workflow(target: _HasDefaultInput[In, Out], /) -> Workflow[In | None, Out]: ...
@overload
def workflow(target: Callable[["Context", In], Awaitable[Out]], /) -> Workflow[In, Out]: ...
@overload
def workflow(target: Callable[["Context"], Awaitable[Out]], /) -> Workflow[None, Out]: ...
@overload
def workflow(
    *,
    name: str | None = None,
    version: str = "1",
    tags: Iterable[str] = (),
    timeout: Duration | None = None,
    singleton: Callable[[Any], object] | None = None,
    concurrency: int | None = None,
    on_error: Mapping[type[Exception], AnyWorkflow] | None = None,
    on: str | None = None,
    schedule: Cron | Every | None = None,
) -> _Decorator: ...
def workflow(
    target: Any = None,
    /,
    *,
    name: str | None = None,
    version: str = "1",
    tags: Iterable[str] = (),
    timeout: Duration | None = None,
    singleton: Callable[[Any], object] | None = None,
    concurrency: int | None = None,
    on_error: Mapping[type[Exception], AnyWorkflow] | None = None,
    on: str | None = None,
    schedule: Cron | Every | None = None,
) -> Any:
    """Make a workflow of `async def f(ctx, input)`, or of a class with such a `run` method.

    Runs whose inputs give one `singleton` key take turns. At most `concurrency` runs execute steps
    at once. `on_error` names the workflow that takes over after each class of error. Each event
    that is published under the name `on` starts a run, and so does each tick of `schedule`.
    """
    caller = sys._getframe(1)
    local_names = {} if caller.f_locals is caller.f_globals else dict(caller.f_locals)

    def decorate(target: Any) -> Any:
        definition = _define(target, name, version, tags, local_names)
        of = f'of workflow "{definition.name}"'
        if concurrency is not None:
            check_count(concurrency, f"The concurrency {of}")
        definition = dataclasses.replace(
            definition,
            timeout_s=None if timeout is None else _checked_timeout(timeout, of),
            singleton=None if singleton is None else _checked_singleton(singleton, of),
            concurrency=concurrency,
            routes=() if on_error is None else _checked_routes(on_error, of),
            trigger=None if on is None else check_name(on, f"event name in on= {of}"),
            schedule=None if schedule is None else _checked_schedule(schedule, of),
        )
        with contextlib.suppress(WorkflowCodeError):  # a later class: `register` checks again
            definition.require_input_for_ticks()
        if not definition.is_class:
            return Workflow(definition)
        setattr(target, _ATTRIBUTE, definition)
        return target

    return decorate if target is None else decorate(target)


def is_workflow(candidate: object) -> bool:
    """Whether `@workflow` made it."""
    return isinstance(candidate, Workflow | type) and _ATTRIBUTE in vars(candidate)


def workflows_in(module: ModuleType) -> list[AnyWorkflow]:
    """Every workflow that a module defines or imports."""
    return list({id(each): each for each in vars(module).values() if is_workflow(each)}.values())


def name_and_version(workflow: AnyWorkflow) -> tuple[str, str]:
    """What a workflow, a function or a class, is recorded as unless `register` overrides it."""
    definition = definition_of(workflow)
    return definition.name, definition.version


def definition_of(
    given: object,
    *,
    name: str | None = None,
    version: str | None = None,
    factory: Factory | None = None,
) -> Definition:
    """The definition of a workflow, decorated or not, with any overrides."""
    definition: Definition = (
        vars(given)[_ATTRIBUTE] if is_workflow(given) else _define(given, name, "1", (), {})
    )
    if name is None and version is None and factory is None:
        return definition
    if factory is not None and not definition.is_class:
        raise InvalidOptionError(
            f'Workflow "{definition.name}" is a function, and a factory builds classes. '
            "Leave the factory out, or make the workflow a class with a run method."
        )
    return dataclasses.replace(
        definition,
        name=definition.name if name is None else check_name(name, "workflow name"),
        version=definition.version if version is None else check_name(version, "version"),
        factory=factory,
    )


def _checked_timeout(timeout: Duration, of: str) -> float:
    if not (seconds := to_seconds(timeout, f"timeout {of}")):
        raise InvalidOptionError(f"The timeout {of} is zero. Leave it out for no limit.")
    return seconds


def _checked_singleton(singleton: Callable[[Any], object], of: str) -> Callable[[Any], object]:
    if not takes_one_argument(singleton) or is_async(singleton):
        raise InvalidOptionError(
            f"The singleton {of} is {singleton!r:.60}. Give a plain function from the input to a "
            "key, as in singleton=lambda order: order.customer_id."
        )
    return singleton


def _checked_schedule(schedule: object, of: str) -> Schedule:
    if not isinstance(schedule, Cron | Every):
        raise InvalidOptionError(
            f'The schedule {of} is {schedule!r:.60}. Give Cron("0 9 * * *") or Every("5m").'
        )
    return schedule


def _checked_routes(routes: object, of: str) -> tuple[tuple[type[Exception], Definition], ...]:
    if not isinstance(routes, Mapping) or not all(
        isinstance(each, type) and issubclass(each, Exception) for each in routes
    ):
        raise InvalidOptionError(
            f"The on_error {of} is {routes!r:.80}. Map exception classes to workflows, as in "
            "on_error={OutOfStock: back_order}."
        )
    return tuple((error, definition_of(route)) for error, route in routes.items())


def _define(
    target: Any, name: str | None, version: str, tags: Iterable[str], names: Mapping[str, object]
) -> Definition:
    is_class = isinstance(target, type)
    function = getattr(target, "run", None) if is_class else target
    own_name = getattr(target, "__name__", None)
    if inspect.iscoroutine(target):
        target.close()
        raise WorkflowCodeError(
            f"{own_name} was called where the workflow itself is wanted. Write "
            f"ctx.child({own_name}, input) or engine.start({own_name}, input)."
        )
    if own_name is None or not inspect.iscoroutinefunction(function):
        raise WorkflowCodeError(
            f"{own_name or repr(target)[:80]} cannot be a workflow. Write async def f(ctx, input), "
            "or a class with async def run(self, ctx, input); options go by keyword."
        )
    parameters = list(inspect.signature(function).parameters.values())[1 if is_class else 0 :]
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    if not 1 <= len(parameters) <= 2 or any(p.kind not in positional for p in parameters):
        raise WorkflowCodeError(
            f'Workflow "{own_name}" takes ({", ".join(p.name for p in parameters)}). It must take '
            "ctx and at most one input: put several values in a dataclass or a model."
        )
    # Only what the annotations mention, so that a definition keeps no other locals alive.
    mentioned = set(re.findall(r"\w+", str(written_annotations(function)))) if names else set()
    return Definition(
        target=target,
        name=check_name(own_name if name is None else name, "workflow name"),
        version=check_name(version, "version"),
        tags=check_tags(tags),
        input_parameter=parameters[1] if len(parameters) == 2 else None,
        local_names={key: value for key, value in names.items() if key in mentioned},
    )
