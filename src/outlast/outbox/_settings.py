"""An outbox's options: their names, their defaults and their checks."""

import os
import random
import re
import time
import uuid
from collections.abc import Callable
from typing import NamedTuple, TypedDict

from outlast._model.backoff import Backoff, as_backoff
from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count
from outlast.outbox._memory import MemoryOutboxStore
from outlast.outbox._sqlite import SqliteOutboxStore
from outlast.outbox.contract import OutboxStore
from outlast.outbox.rules import Policy
from outlast.stores.urls import MEANT_FOR_POSTGRES

_BACKOFF = Backoff(initial=1, maximum=300, jitter=0.25)
_FORMS = "Give a path, sqlite:///relative/path, sqlite:////absolute/path or memory://."


class Options(TypedDict, total=False):
    concurrency: int
    attempts: int
    backoff: Backoff | Duration
    longest_silence: Duration
    approve_after: Duration
    keep_sent: Duration
    lease: Duration
    timeout: Duration
    poll: Duration
    drain_timeout: Duration
    clock: Callable[[], float]


def _unique() -> str:
    return str(uuid.uuid4())


class Chance(NamedTuple):
    """All that is random in an outbox, which a simulation replaces."""

    new_key: Callable[[], str] = _unique
    new_token: Callable[[], str] = _unique
    jitter: Callable[[], float] = random.SystemRandom().random


class Settings:
    def __init__(self, options: Options, chance: Chance) -> None:
        for name in options:
            if name not in Options.__annotations__:
                known = ", ".join(["client", *Options.__annotations__])
                raise InvalidOptionError(f'An outbox has no option "{name}". It has: {known}.')
        self.concurrency = options.get("concurrency", 8)
        check_count(self.concurrency, "concurrency", most=1000)
        check_count(attempts := options.get("attempts", 30), "attempts")
        backoff = as_backoff(options.get("backoff", _BACKOFF), "backoff")
        _positive(backoff.initial, "The first pause of backoff")
        self.policy = Policy(
            attempts=attempts,
            backoff=backoff,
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
        if not callable(self.clock):
            raise InvalidOptionError("clock is not callable. Give a function of no arguments.")
        self.chance = chance


def store_at(place: str | os.PathLike[str] | OutboxStore) -> OutboxStore:
    """No message repeats a URL, since one may hold a password."""
    if isinstance(place, OutboxStore):
        return place
    if isinstance(place, str):
        if found := re.fullmatch(r"(?i)sqlite:///([^?]+)", place):
            place = found[1]
        elif place.lower() == "memory://":
            return MemoryOutboxStore()
        elif "://" in place or MEANT_FOR_POSTGRES.search(place):
            raise InvalidOptionError(f"An outbox is kept in a local file. {_FORMS}")
    elif not isinstance(place, os.PathLike):
        raise InvalidOptionError(
            f"The outbox's store is a {type(place).__name__}. Give a path, or an instance of a "
            "subclass of OutboxStore."
        )
    return MemoryOutboxStore() if place == ":memory:" else SqliteOutboxStore(place)


def _positive(value: Duration, what: str) -> float:
    if (seconds := to_seconds(value, what)) < 0.001:
        raise InvalidOptionError(f"{what} is {value!r}. Give at least a millisecond.")
    return seconds
