"""An engine's options, checked."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

from outlast._engine.handlers import Handlers
from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count
from outlast._model.timeline import StepRecord


@dataclass(frozen=True, kw_only=True)
class Settings:
    namespace: str
    only_runs: tuple[str, ...] | None
    max_runs: int
    max_threads: int
    handlers: Handlers
    lease_s: float
    max_stall_s: float
    on_step: Callable[[str, StepRecord], None] | None

    def __post_init__(self) -> None:
        check_count(self.max_runs, "max_runs")
        check_count(self.max_threads, "max_threads")
        on_step = self.on_step
        if on_step is not None and (not callable(on_step) or inspect.iscoroutinefunction(on_step)):
            raise InvalidOptionError(
                f"on_step is {on_step!r:.60}. Give a plain function of a run's id and a step."
            )
        for what, seconds in (("lease", self.lease_s), ("max_stall", self.max_stall_s)):
            if seconds < 0.1:
                raise InvalidOptionError(f"{what} is too short to be kept. Give 100ms or more.")
