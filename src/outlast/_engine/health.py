"""Whether a worker is doing its job, judged with no I/O so that any thread may ask at any time."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from outlast._engine.runtime import Runtime
from outlast._model.durations import format_seconds
from outlast._model.errors import StoreError

HealthState: TypeAlias = Literal["ok", "starting", "stalled", "disconnected", "draining", "closed"]

_STALLED_AFTER_S = 10.0
_POLLS_UNANSWERED = 10
_POLLS_AFTER_AN_ERROR = 3  # longer than the pause between two tries of a write


@dataclass(frozen=True, slots=True)
class Health:
    """What `Engine.health()` gives. `alive` is false only where a restart is what would help."""

    state: HealthState
    reason: str | None = None
    alive: bool = True

    @property
    def ok(self) -> bool:
        """Whether it takes work, and its writes go through."""
        return self.state == "ok"


CLOSED = Health("closed", "The engine is not open.", alive=False)
STARTING = Health("starting", "The worker has not reached its database yet.")
DRAINING = Health("draining", "The worker is stopping, and takes no more work.")


class Pulse:
    """Silence is counted in polls, not in seconds: a blocked loop is not the database's fault."""

    def __init__(self, runtime: Runtime, max_stall_s: float) -> None:
        self._runtime = runtime
        self._max_stall_s = max_stall_s
        self._polled_at = runtime.monotonic()
        self._polls = 0
        self._answered_in = 0
        self._failure: tuple[int, str] | None = None

    def beat(self) -> None:
        """With each slow poll."""
        self._polled_at, self._polls = self._runtime.monotonic(), self._polls + 1

    def answered(self) -> None:
        self._answered_in = self._polls

    def failed(self, error: StoreError) -> None:
        self._failure = self._polls, str(error)

    @property
    def is_past_max_stall(self) -> bool:
        return self._stalled_s >= self._max_stall_s

    @property
    def _stalled_s(self) -> float:
        return self._runtime.monotonic() - self._polled_at

    def stall(self) -> Health | None:
        if (stalled_s := self._stalled_s) < min(_STALLED_AFTER_S, self._max_stall_s):
            return None
        reason = (
            f"The event loop has been blocked for {format_seconds(round(stalled_s, 1))}. Look for "
            "an async step that makes a blocking call."
        )
        return Health("stalled", reason, alive=stalled_s < self._max_stall_s)

    def outage(self) -> Health | None:
        polls, failure = self._polls, self._failure
        if failure is not None and (
            polls - failure[0] < _POLLS_AFTER_AN_ERROR or self._answered_in <= failure[0]
        ):
            return Health("disconnected", failure[1])
        if polls - self._answered_in > _POLLS_UNANSWERED:
            return Health(
                "disconnected", "The database does not answer, or another holds its lock."
            )
        return None
