"""An outbox's options: their names, their defaults and their checks."""

import os
import random
import re
import time
import uuid
from collections.abc import Callable
from typing import TypedDict

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count
from outlast.outbox._memory import MemoryOutboxStore
from outlast.outbox._sqlite import SqliteOutboxStore
from outlast.outbox.contract import OutboxStore
from outlast.outbox.rules import Policy


class Options(TypedDict, total=False):
    concurrency: int
    attempts: int
    first_pause: Duration
    longest_pause: Duration
    longest_silence: Duration
    approve_after: Duration
    keep_sent: Duration
    lease: Duration
    timeout: Duration
    poll: Duration
    drain_timeout: Duration
    clock: Callable[[], float]
    new_key: Callable[[], str]
    new_token: Callable[[], str]
    random: Callable[[], float]


class Settings:
    def __init__(self, options: Options) -> None:
        for name in options:
            if name not in Options.__annotations__:
                known = ", ".join(["client", *Options.__annotations__])
                raise InvalidOptionError(f'An outbox has no option "{name}". It has: {known}.')
        self.concurrency = options.get("concurrency", 8)
        check_count(self.concurrency, "concurrency", most=1000)
        check_count(attempts := options.get("attempts", 30), "attempts")
        self.policy = Policy(
            attempts=attempts,
            first_pause_s=_positive(options.get("first_pause", "1s"), "first_pause"),
            longest_pause_s=_positive(options.get("longest_pause", "5m"), "longest_pause"),
            longest_silence_s=_positive(options.get("longest_silence", "1d"), "longest_silence"),
            lease_s=_positive(options.get("lease", "15s"), "lease"),
            # Well inside the 30 days for which a server keeps a key, unless it is told otherwise.
            approve_after_s=_positive(options.get("approve_after", "25d"), "approve_after"),
            keep_sent_s=to_seconds(options.get("keep_sent", "7d"), "keep_sent"),
        )
        self.timeout_s = _positive(options.get("timeout", "5m"), "timeout")
        self.poll_s = _positive(options.get("poll", "1s"), "poll")
        self.drain_timeout_s = to_seconds(options.get("drain_timeout", "5s"), "drain_timeout")
        self.clock = options.get("clock", time.time)
        self.new_key = options.get("new_key", _unique)
        self.new_token = options.get("new_token", _unique)
        self.random = options.get("random", random.SystemRandom().random)
        for name in ("clock", "new_key", "new_token", "random"):
            if not callable(getattr(self, name)):
                raise InvalidOptionError(
                    f"{name} is not callable. Give a function of no arguments."
                )


def store_at(place: str | os.PathLike[str] | OutboxStore) -> OutboxStore:
    """No message repeats a URL, since one may hold a password."""
    if place in ("memory://", ":memory:"):
        return MemoryOutboxStore()
    if isinstance(place, str) and re.match(r"(?i)[a-z][a-z0-9+.-]+://", place):
        raise InvalidOptionError(
            'An outbox is kept in a local file, not at a URL. Give a path, or "memory://".'
        )
    if isinstance(place, str | os.PathLike):
        return SqliteOutboxStore(place)
    if not hasattr(place, "update") or not hasattr(place, "census"):
        raise InvalidOptionError(
            f"The outbox's store is a {type(place).__name__}. Give a path or an OutboxStore."
        )
    return place


def _positive(value: Duration, what: str) -> float:
    if (seconds := to_seconds(value, what)) < 0.001:
        raise InvalidOptionError(f"{what} is {value!r}. Give at least a millisecond.")
    return seconds


def _unique() -> str:
    return str(uuid.uuid4())
