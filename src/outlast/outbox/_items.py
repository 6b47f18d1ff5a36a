"""Plain data: an item, its answer, and what an outbox says about them. Times are Unix seconds."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, TypeAlias

Cause: TypeAlias = Literal["silence", "in_progress", "failure", "refusal", "age"]

UNREADABLE = "unreadable"  # in place of the digest of an item that its store cannot decode
DAMAGED = "It is damaged in the store, and is not sent. Discard it, or restore a backup."


class State(StrEnum):
    """Where an item is. One that is stuck stays so until it is retried, approved or discarded."""

    WAITING = "waiting"
    SENDING = "sending"
    SENT = "sent"
    STUCK = "stuck"


UNSENT = (State.WAITING, State.SENDING, State.STUCK)


class Outcome(StrEnum):
    """What came of `cancel`, `discard`, `retry` or `approve`."""

    CANCELLED = "cancelled"
    DISCARDED = "discarded"
    DISCARDED_MAY_EXIST = "discarded_may_exist"  # on the server
    RELEASED = "released"
    # With these, nothing was changed.
    IN_FLIGHT = "in_flight"
    ALREADY_SENT = "already_sent"
    NOT_FOUND = "not_found"
    NOT_STUCK = "not_stuck"
    NEEDS_APPROVAL = "needs_approval"
    NEEDS_RETRY = "needs_retry"


@dataclass(frozen=True, slots=True)
class KeptAnswer:
    """What an outbox keeps of the server's answer: no cookies, and header names in lower case."""

    status: int
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes = field(default=b"", repr=False)
    truncated: bool = False  # the content was too long to keep, or broke off

    @property
    def text(self) -> str:
        """The content, read as UTF-8."""
        return self.content.decode(errors="replace")

    def json(self) -> Any:
        """The content, parsed as JSON."""
        return json.loads(self.content)


@dataclass(frozen=True, slots=True, kw_only=True)
class Item:
    """One request and how far it has got: its `key`, `method`, `url`, `headers`, `order_key`,
    `written_at`, `position`, `state`, `touched`, `due_at`, `tries`, `attempts`, `reason` and
    `answer`.

    Its other fields are the outbox's own, and may change. A store keeps them all.
    """

    key: str
    method: str
    url: str
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    order_key: str | None = None
    written_at: float
    position: int = 0  # given by the store, in the order of writing

    state: State = State.WAITING
    touched: bool = False  # an attempt has begun, so the server may have it
    # Waiting: its next try. Sending: its claim goes stale. Sent: it is pruned. Stuck: never.
    due_at: float | None
    tries: int = 0
    attempts: int = 0  # those tries that the server failed or refused
    reason: str | None = None  # for the last setback
    answer: KeptAnswer | None = None  # the latest

    # It was written as a path, so it goes to the sending client's host.
    relative: bool = field(default=False, repr=False)
    digest: str = field(repr=False)  # of the request, its content and its `order_key`
    token: str | None = field(default=None, repr=False)  # of the claim
    changed_at: float = field(repr=False)
    aged_from: float = field(repr=False)  # its writing, or its approval
    approve_after_s: float = field(repr=False)  # the shortest of its writer's and its senders'
    cause: Cause | None = field(default=None, repr=False)  # of the last setback
    cause_since: float | None = field(default=None, repr=False)

    @property
    def needs_approval(self) -> bool:
        """Whether it is stuck for its age, so that only `approve` releases it."""
        return self.state is State.STUCK and self.cause == "age"


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """What this call has sent, and what is left in the whole outbox, whoever wrote it."""

    sent: int
    waiting: int
    sending: int
    stuck: int
    next_due_at: float | None  # None if nothing will move by itself

    @property
    def done(self) -> bool:
        """Whether the server has every item."""
        return not (self.waiting or self.sending or self.stuck)
