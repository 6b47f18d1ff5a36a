"""Tells a test's author what was skipped, rolled back or lost, and how to ask for resuming."""

import sys
import warnings
from collections.abc import Callable

from outlast._model.durations import format_seconds
from outlast._model.limits import printable

RESUME_FLAG = "--outlast-resume"
RESUME_VARIABLE = "OUTLAST_RESUME"


class ResumeWarning(UserWarning):
    """A test's saved steps cannot be used, or a rollback cannot run when it should."""


class Reporter:
    def __init__(self, test: str, write: Callable[[str], object] | None) -> None:
        self._test = test
        self._write = write

    def say(self, line: str) -> None:
        if self._write is None:
            print(printable(f"{self._test}: {line}"), file=sys.stderr, flush=True)
        else:
            self._write(printable(line))

    def warn(self, message: str) -> None:
        try:
            warnings.warn(printable(f"{self._test}: {message}"), ResumeWarning, stacklevel=2)
        except ResumeWarning:
            # Where warnings are errors, what an earlier run left behind must not fail this one.
            self.say(f"warning: {message}")


def format_time_saved(seconds: float) -> str:
    return format_seconds(round(seconds, 1) if seconds >= 1 else seconds)
