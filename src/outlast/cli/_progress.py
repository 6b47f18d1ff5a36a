"""Shows on stderr how a run gets on: a live line on a terminal, and rare notes elsewhere."""

import sys
import time
from collections import deque
from typing import TYPE_CHECKING, Self

from outlast import RunSummary, StepRecord
from outlast._model.durations import format_seconds
from outlast._showing.runs import waits_of
from outlast._showing.text import count, one_line
from outlast.cli._streams import note

if TYPE_CHECKING:
    from rich.live import Live

_RATE_WINDOW_S = 5.0
_MAX_NOTES = 100


class Progress:
    def __init__(self, steps_done: int) -> None:
        self._steps_done = steps_done
        self._began_at = time.monotonic()
        self._samples = deque([(self._began_at, steps_done)])
        self._noted: set[object] = set()
        self._live: Live | None = None

    def __enter__(self) -> Self:
        if sys.stderr is not None and sys.stderr.isatty():
            self._live = _start_live_line()
        return self

    def __exit__(self, *_exception: object) -> None:
        if self._live is not None:
            self._live.stop()

    def count_step(self, step: StepRecord) -> None:
        self._steps_done += step.ended_at is not None

    def note_once(self, key: object, text: str) -> None:
        """Once for each, so that a loop around a sleep does not fill a log."""
        if key not in self._noted and len(self._noted) < _MAX_NOTES:
            self._noted.add(key)
            note(text)

    def update(self, run: RunSummary) -> None:
        if self._live is None:
            self._note_new_waits(run)
            return
        from rich.text import Text

        now = time.monotonic()
        parts = [
            f"{count(self._steps_done, 'step')} done",
            format_seconds(int(now - self._began_at)),
        ]
        if waits := waits_of(run):
            parts.append(f"waiting for {waits}")
        else:
            parts.append(f"{self._rate(now):,.1f} steps/s")
        line = Text()
        line.append(one_line(run.workflow), "bold").append(f"  {one_line(', '.join(parts))}")
        line.truncate(self._live.console.width - 1, overflow="ellipsis")
        self._live.update(line, refresh=True)

    def _rate(self, now: float) -> float:
        samples = self._samples
        samples.append((now, self._steps_done))
        while now - samples[1][0] > _RATE_WINDOW_S:
            samples.popleft()
        then, done_then = samples[0]
        return (self._steps_done - done_then) / max(now - then, 0.001)

    def _note_new_waits(self, run: RunSummary) -> None:
        for wait in run.waiting_for:
            if wait.kind == "child":
                self.note_once(wait.kind, "Waiting for child runs.")
            elif wait.kind != "timeout":
                self.note_once((wait.kind, wait.name), f"Waiting for {wait}.")


def _start_live_line() -> "Live | None":
    from rich.console import Console
    from rich.live import Live

    # What steps print passes through this console, to appear above the line, and unchanged.
    console = Console(file=sys.stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not console.is_interactive:
        return None
    live = Live(console=console, auto_refresh=False, transient=True)
    live.start()
    console.show_cursor()  # a process that is killed could not bring it back
    return live
