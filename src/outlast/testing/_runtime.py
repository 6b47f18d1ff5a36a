"""The engine's seam, filled in for tests: virtual time, stubs, and a note of which runs moved."""

import asyncio
import os
from collections import Counter
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from outlast._engine.runtime import Alarm, Runtime
from outlast._workflow.calls import StepCall
from outlast._workflow.definition import Definition
from outlast.stores.contract import StoredRun
from outlast.testing._clock import MutableClock
from outlast.testing._stubs import Stubs


class _NeverRings:
    def cancel(self) -> None:
        pass


class VirtualRuntime(Runtime):
    def __init__(self, clock: MutableClock, *, skip_backoff: bool) -> None:
        self.stubs = Stubs()
        self.on_child: Callable[[Definition], None] = lambda definition: None
        self.moves = 0
        self.moves_of: Counter[str] = Counter()
        self.last_move_at = self.monotonic()
        self._last_moves: dict[str, int] = {}  # the latest last
        self._clock = clock
        self._skip_backoff = skip_backoff
        self._mark = os.urandom(4).hex()

    def time(self) -> float:
        return self._clock.now()

    def token(self) -> str:
        return os.urandom(12).hex() + self._mark

    def made(self, token: str) -> bool:
        return token.endswith(self._mark)

    def chance(self) -> float:
        return 0.0  # no jitter, so that a test can tick to the very end of a pause

    def set_alarm(self, delay_s: float, callback: Callable[[], None]) -> Alarm:
        """Real time brings no alarm nearer. The test engine looks for what is due."""
        return asyncio.get_running_loop().call_soon(callback) if delay_s <= 0 else _NeverRings()

    def repeat(self, interval_s: float, work: Callable[[], None]) -> Callable[[], None]:
        return lambda: None  # the lease outlasts any test

    def step_function(self, call: StepCall, run: StoredRun) -> Callable[..., Any]:
        return self.stubs.function_for(call.name, super().step_function(call, run))

    def retry_pause_s(self, pause_s: float) -> float:
        return 0.0 if self._skip_backoff else pause_s

    def child_starts(self, definition: Definition) -> None:
        self.on_child(definition)

    def run_advanced(self, run_id: str) -> None:
        self.moves += 1
        self.moves_of[run_id] += 1
        self.last_move_at = self.monotonic()
        self._last_moves.pop(run_id, None)
        self._last_moves[run_id] = self.moves

    def moved_since(self, moves: int) -> list[str]:
        """The runs that have moved since `self.moves` stood at that, the latest last."""
        latest_first = takewhile(lambda item: item[1] > moves, reversed(self._last_moves.items()))
        return [run_id for run_id, _ in latest_first][::-1]
