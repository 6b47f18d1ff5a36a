"""A run's statuses, and every legal change between them."""

from enum import StrEnum


class Status(StrEnum):
    """Where a run stands."""

    PENDING = "pending"
    RUNNING = "running"
    SUSPENDED = "suspended"
    BLOCKED = "blocked"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DEAD = "dead"

    @property
    def terminal(self) -> bool:
        """Whether the run has ended."""
        return self in TERMINAL


TERMINAL = frozenset({Status.COMPLETED, Status.FAILED, Status.CANCELLED, Status.DEAD})
_ANY = frozenset(Status)

TRANSITIONS: dict[Status, frozenset[Status]] = {
    # Only a claim gives a pending run an owner, and only an owner reports on a run.
    Status.PENDING: frozenset({Status.RUNNING, Status.CANCELLED}),
    Status.RUNNING: _ANY,
    Status.SUSPENDED: _ANY,
    # A claim leaves it blocked, so that a try that fails again shows no flicker.
    Status.BLOCKED: _ANY,
    Status.COMPLETED: frozenset(),
    # By `retry` alone, which begins a new generation.
    **dict.fromkeys(TERMINAL - {Status.COMPLETED}, frozenset({Status.PENDING})),
}
