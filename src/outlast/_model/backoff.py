"""How the pauses between attempts grow, for steps, models and the outbox alike."""

from dataclasses import dataclass

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError


@dataclass(frozen=True)
class Backoff:
    """Pauses between attempts: `initial`, then `factor` times longer each time, up to `maximum`.

    Each pause is shortened by a random share of up to `jitter`, so that runs do not retry in step.
    """

    initial: Duration = 0.5
    factor: float = 2.0
    maximum: Duration = 60.0
    jitter: float = 0.2

    def __post_init__(self) -> None:
        to_seconds(self.initial, "Backoff's initial")
        to_seconds(self.maximum, "Backoff's maximum")
        if not (isinstance(self.factor, int | float) and 1 <= self.factor <= 1000):
            raise InvalidOptionError(f"Backoff's factor is {self.factor!r}. Give 1 to 1000.")
        if not (isinstance(self.jitter, int | float) and 0 <= self.jitter <= 1):
            raise InvalidOptionError(f"Backoff's jitter is {self.jitter!r}. Give 0 to 1.")


def as_backoff(given: Backoff | Duration, what: str) -> Backoff:
    """A duration is a fixed pause."""
    if isinstance(given, Backoff):
        return given
    seconds = to_seconds(given, what)
    return Backoff(seconds, 1, seconds, 0)


def pause_after_s(backoff: Backoff, attempt: int, chance: float) -> float:
    """The pause after `attempt` failed, for a `chance` between 0 and 1."""
    initial_s = to_seconds(backoff.initial)
    # A first pause above the maximum is meant: the maximum then only stops it growing.
    longest_s = max(initial_s, to_seconds(backoff.maximum))
    try:
        grown_s = initial_s * float(backoff.factor) ** (attempt - 1)
    except OverflowError:
        grown_s = longest_s if initial_s else 0.0
    return min(grown_s, longest_s) * (1 - backoff.jitter * chance)
