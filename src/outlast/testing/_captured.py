"""Keeps what the rounds of a search print out of a test's report, but for the one that fails."""

import contextlib
from collections.abc import Iterator
from typing import Protocol

_LINES_SHOWN = 100


class Capture(Protocol):
    """What a test runner has captured of the test that is running."""

    def keep(self) -> None:
        """All that it has so far is the test's own, and stays in the report."""

    def take(self) -> str:
        """What has come since, which leaves the report."""


_captures: list[Capture] = []


@contextlib.contextmanager
def capturing(capture: Capture) -> Iterator[None]:
    _captures.append(capture)
    try:
        yield
    finally:
        _captures.remove(capture)


def begin_round() -> None:
    if _captures:
        _captures[-1].keep()


def end_round() -> str:
    """What the round printed and logged. It is empty if no runner captures that."""
    return _captures[-1].take() if _captures else ""


def add_to(failure: BaseException, printed: str) -> None:
    if lines := printed.splitlines():
        if (earlier := len(lines) - _LINES_SHOWN) > 0:
            lines[:earlier] = [f"... {earlier:,} earlier lines ..."]
        failure.add_note("\n  ".join(["Printed and logged in that round:", *lines]))
