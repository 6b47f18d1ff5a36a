"""A remote step as the ledger gives it to a handler, and the reply."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteTask:
    namespace: str
    run_id: str
    number: int  # of the command in its run
    nonce: str  # of its run's generation
    key: str  # what its idempotency key derives from, which a `retry` of the run may keep
    attempt: int
    name: str
    input: str  # encoded
    trace: str | None = None  # its run's `traceparent` and, after a space, any `tracestate`

    @property
    def identity(self) -> str:
        """The same for all attempts of this task, and for no other task."""
        return f"{self.nonce}:{self.number}"


@dataclass(frozen=True, slots=True)
class RemoteReply:
    """A handler's encoded result, or the record of its error."""

    task: RemoteTask
    value: str | None = None
    failure: dict[str, Any] | None = None
