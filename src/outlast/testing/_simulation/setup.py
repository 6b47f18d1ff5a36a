"""What all the rounds of a search share, checked once."""

import inspect
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias, TypedDict

from outlast._engine.engine import Engine
from outlast._engine.settings import OnEvict, RetentionOption
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.flow import Limit
from outlast._workflow.decorator import AnyWorkflow, definition_of, is_workflow
from outlast._workflow.definition import Definition
from outlast.testing._clock import MutableClock
from outlast.testing._verbs import TestEngine

Scenario: TypeAlias = Callable[[TestEngine], Awaitable[object]]


class Options(TypedDict, total=False):
    limits: Mapping[str, Limit] | None
    retention: RetentionOption | None
    on_evict: OnEvict | None
    blob_threshold: int  # gives each round a blob store of its own
    max_runs: int
    skip_backoff: bool
    start: float | datetime
    patience: Duration


@dataclass(frozen=True)
class Setup:
    scenario: Scenario
    definitions: Sequence[Definition]
    engine_options: Mapping[str, Any]
    skip_backoff: bool
    start: float
    patience_s: float
    as_called: str  # the arguments, for a line that repeats the call


def setup_of(scenario: Scenario, workflows: Sequence[AnyWorkflow], options: Options) -> Setup:
    if not callable(scenario) or is_workflow(scenario):
        if inspect.iscoroutine(scenario):
            scenario.close()
        raise InvalidOptionError(
            f"The scenario is {scenario!r:.60}. Give an `async def scenario(t)` itself, and then "
            "the workflows."
        )
    if unknown := sorted(options.keys() - Options.__optional_keys__):
        raise InvalidOptionError(
            f"There is no option {unknown[0]}. There are: {', '.join(Options.__annotations__)}."
        )
    if (patience_s := to_seconds(options.get("patience", 30), "patience")) < 0.01:
        raise InvalidOptionError("patience is too short to be kept. Give 10ms or more.")
    own = ("skip_backoff", "start", "patience")
    engine_options: dict[str, Any] = {k: v for k, v in options.items() if k not in own}
    Engine("memory://", workflows=workflows, **engine_options)  # it checks them
    names = [getattr(each, "__name__", "scenario") for each in (scenario, *workflows)]
    names += (f"{k}={getattr(v, '__name__', None) or repr(v)}" for k, v in options.items())
    return Setup(
        scenario,
        list(map(definition_of, workflows)),
        engine_options,
        options.get("skip_backoff", True),
        MutableClock(options.get("start", 1000.0)).now(),
        patience_s,
        ", ".join(names),
    )
