"""Tells how a power cut made a check fail."""

import textwrap
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from outlast.testing._power.disk import LOST, Cut, Damage
from outlast.testing._power.events import Ack, Change, Event, Naming, Write
from outlast.testing._power.images import Entry, Image, show
from outlast.testing._power.recording import format_error

_LAST_CALLS = 25
_MAX_LISTED = 12


@dataclass(frozen=True)
class Story:
    events: list[Event]  # up to the cut
    unsynced: list[Change]
    cut: Cut
    image: Image
    error: BaseException
    kept_in: Path
    unseen: list[str]
    seed: int

    def __str__(self) -> str:
        when = f"after call {len(self.events)}" if self.events else "before the first call"
        acked = [repr(event.label[:200]) for event in self.events if isinstance(event, Ack)]
        if len(acked) > _MAX_LISTED:
            acked[:-_MAX_LISTED] = [f"({len(acked) - _MAX_LISTED} more)"]
        left = [_describe(path, entry) for path, entry in self.image.items()]
        parts = [
            f"A power cut {when} fails the check (seed={self.seed}).",
            *_section("Calls", self._calls()),
            *(_section("Lost", _first(self._losses())) or [self._nothing_lost()]),
            f"Acked: [{', '.join(acked)}]",
            *(_section("Left on the disk", _first(left)) or ["Left on the disk: nothing"]),
            *_section("Not seen, and so missing from every state", _first(self.unseen)),
            *_section("The check", [format_error(self.error)]),
            f"That directory, as it was before the check, is kept in {self.kept_in}",
        ]
        return "\n".join(parts)

    def _calls(self) -> list[str]:
        count = len(self.events)
        damaged = [n for n, event in enumerate(self.events) if event in self.cut][:_MAX_LISTED]
        shown = {*range(count - _LAST_CALLS, count), *(n + d for n in damaged for d in (-1, 0, 1))}
        threads = {t: n for n, t in enumerate(dict.fromkeys(e.thread for e in self.events), 1)}
        unsynced, lines = set(self.unsynced), []
        for is_shown, run in groupby(range(count), shown.__contains__):
            if not is_shown:
                lines.append(f"{'':>{len(str(count))}}  ({len(list(run))} more)")
                continue
            for index in run:
                event, note = self.events[index], ""
                if isinstance(event, Change) and event in self.cut:
                    note = "  <- LOST" if self.cut[event] == LOST else "  <- TORN"
                elif event in unsynced:
                    note = "  (not synced, but survived)"
                thread = f"[thread {threads[event.thread]}] " if len(threads) > 1 else ""
                lines.append(f"{index + 1:>{len(str(count))}}  {thread}{event.text}{note}")
        return lines

    def _losses(self) -> list[str]:
        return [
            f"call {number}, {event.text}: {_explain(event, self.cut[event])}"
            for number, event in enumerate(self.events, 1)
            if isinstance(event, Change) and event in self.cut
        ]

    def _nothing_lost(self) -> str:
        if not self.events:
            return "Lost: nothing. The check must accept the directory as the workload finds it."
        return "Lost: nothing. Killing the process here would leave the same."


def _explain(change: Change, damage: Damage) -> str:
    cause = f"no sync of {'its directory' if isinstance(change, Naming) else 'the file'} covered it"
    if damage == LOST or not isinstance(change, Write):
        return cause
    if not damage.kept_sectors:
        return f"{cause}, and the file grew by zeros"
    return f"{cause}, and {len(damage.kept_sectors)} of its {change.sectors} sectors arrived"


def _describe(path: bytes, entry: Entry) -> str:
    if entry.kind == "file":
        return f"{show(path)} ({len(entry.data)} bytes)"
    if entry.kind == "directory":
        return f"{show(path)}/"
    return f"{show(path)} ({entry.kind} to {show(entry.data)})"


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _MAX_LISTED
    return lines if more <= 0 else [*lines[:_MAX_LISTED], f"({more} more)"]


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"{title}:", textwrap.indent("\n".join(lines), "  ")] if lines else []
