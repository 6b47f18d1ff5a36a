"""Notes: ordered texts under topics, which a store keeps without knowing what they mean.

Singleton queues, events, state, streams, schedules, limits and remote tasks are all rules written
once on top of them.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol

__all__ = ["MAX_KEY_CHARS", "Notes"]

MAX_KEY_CHARS = 400
LAST_KEY = "\U0010ffff" * 2  # sorts after every key
_PAGE = 1_000


class Notes(Protocol):
    """One namespace's notes, inside a transaction that sees its own changes.

    Reading a topic locks it until the transaction ends; `put` and `remove` take no such lock.
    Topics and keys hold no control characters, and keys sort by code point.
    """

    def get(self, topic: str, keys: Sequence[str]) -> dict[str, str]:
        """The bodies of those of the keys that exist."""

    def scan(self, topic: str, start: str, stop: str, limit: int) -> list[tuple[str, str]]:
        """The first keys from `start` up to, but without, `stop`, each with its body."""

    def put(self, topic: str, key: str, body: str, owner: str | None = None) -> None:
        """Add or replace a note. It is deleted with the run whose id is `owner`."""

    def remove(self, topic: str, keys: Sequence[str]) -> None: ...


def under(prefix: str) -> tuple[str, str]:
    """The `start` and `stop` of the keys that begin with `prefix`."""
    return prefix, prefix + LAST_KEY


def after(key: str) -> str:
    """A `start` for the keys that follow `key`."""
    return key + "\x01"


def each_under(notes: Notes, topic: str, prefix: str) -> Iterator[tuple[str, str]]:
    start, stop = under(prefix)
    while True:
        yield from (page := notes.scan(topic, start, stop, _PAGE))
        if len(page) < _PAGE:
            return
        start = after(page[-1][0])


def numbered(number: int) -> str:
    """A key that sorts as its number does."""
    return f"{number:016d}"


def timed(seconds: float) -> str:
    """A key that sorts as its time does."""
    return f"{max(seconds, 0.0):019.6f}"


def stream_topic(run_id: str) -> str:
    return f"stream/{run_id}"
