"""Puts a round into the user's words: the faults, the failed check, and what to do about it."""

import traceback
from collections.abc import Iterator, Sequence
from types import FrameType

from outlast._model.durations import format_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.fingerprint import summarise
from outlast._model.journal import Command, Event, from_pages
from outlast._model.limits import printable
from outlast._model.status import TERMINAL
from outlast._model.timeline import entry_text
from outlast._workflow.sites import format_site
from outlast.stores.contract import Advance, Cancel, Edit, Restart, Send, Start, Write
from outlast.testing import _captured
from outlast.testing._failure import SimulationFailure
from outlast.testing._frames import is_users
from outlast.testing._simulation.audit import BrokenGuarantee
from outlast.testing._simulation.faults import Fault, Kind
from outlast.testing._simulation.rounds import NotAsyncError, Played
from outlast.testing._simulation.trace import Commit, Entry, Execution

KEEPS_STATE = (
    "The scenario passed at first, and now fails with no fault at all: it keeps state from one "
    "round to the next. Make its fakes anew inside it."
)

_USE_A_KEY = "Pass current_step().idempotency_key to the service, or use ctx.transaction."
_ONLY_SQL = "A transaction rolls back only what it does on its connection. Move the rest to a step."
_PARTS_OF_A_COMMIT = 4
_TRACE_LINES = 60


def failure_of(played: Played, lines: Sequence[str]) -> SimulationFailure:
    failure = SimulationFailure(printable("\n".join(lines)))
    failure.__cause__ = played.error
    for timeline in played.timelines:
        failure.add_note(timeline)
    _captured.add_to(failure, played.printed)
    return failure


def raise_if_misused(played: Played) -> None:
    if isinstance(played.error, NotAsyncError):
        raise InvalidOptionError(str(played.error))


def require_passed(played: Played) -> None:
    raise_if_misused(played)
    if played.error is not None:
        lines = ["The scenario fails with no crash at all.", *error_lines(played.error)]
        raise failure_of(played, lines)


def advice(repeated: Sequence[Execution]) -> list[str]:
    kinds = {each.call and each.call.kind for each in repeated}
    return [_ONLY_SQL if kinds == {"transaction"} else _USE_A_KEY]


def error_lines(error: BaseException | None) -> list[str]:
    """The first has the user's own line, where a runner would show only the values."""
    assert error is not None
    if isinstance(error, BrokenGuarantee):
        return [f"A guarantee of Outlast was broken, which is a bug in Outlast: {error}"]
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [(frame, line) for frame, line in frames if is_users(frame)]
    headline = f"{type(error).__name__}: {error}".removesuffix(": ")
    if not own:
        return [headline]
    site, source = format_site((own[-1][0].f_code.co_filename, own[-1][1])), _source(*own[-1])
    if isinstance(error, AssertionError) and own[-1] == frames[-1] and source.startswith("assert"):
        details = [f"  {line}" for line in str(error).splitlines()]
        return [f"AssertionError: {source}", *details, f"  at {site}"]
    return [headline, f"  at {site}"]


def _source(frame: FrameType, line: int) -> str:
    return traceback.FrameSummary(frame.f_code.co_filename, line, "").line or ""


def identity_of(error: BaseException | None) -> object:
    """Equal for two errors that are the same failure, if not with the same values."""
    if error is None:
        return None
    return type(error), [(frame.f_code, n) for frame, n in traceback.walk_tb(error.__traceback__)]


def repeated_steps(trace: Sequence[Entry]) -> list[Execution]:
    """The later executions of attempts that ran more than once."""
    seen, repeated = set(), []
    for entry in trace:
        if entry.what == "began" and isinstance(execution := entry.subject, Execution):
            attempt = execution.key, execution.attempt, execution.generation
            if attempt in seen:
                repeated.append(execution)
            seen.add(attempt)
    return repeated


def name_of(execution: Execution, *, with_values: bool = False) -> str:
    if (call := execution.call) is None:
        return f"the handler of remote step {execution.name}"
    noun = "undo" if call.undoes is not None else call.kind
    arguments = summarise(call.args or {}) if with_values else ", ".join(call.args or ())
    attempt = f", attempt {execution.attempt}," if execution.attempt > 1 else ""
    return f"{noun} {call.name}({arguments}){attempt}"


class Narrator:
    """Give it a round's entries in their order, since a commit names its steps only by number."""

    def __init__(self, trace: Sequence[Entry]) -> None:
        self._trace = trace
        self._commands: dict[str, dict[int, Command]] = {}
        self._commits: dict[Commit, str] = {}
        for entry in trace:
            if isinstance(commit := entry.subject, Commit) and commit not in self._commits:
                self._commits[commit] = self._contents(commit)

    def moment(self, entry: Entry) -> str:
        """Such as `after step charge(order) ran and before it was recorded`."""
        subject, side = entry.subject, entry.what.partition("-")[0]
        if isinstance(subject, Execution):
            if side == "before":
                return f"before {name_of(subject).removesuffix(',')} began"
            verb = "ran" if subject.error is None else "failed"
            return f"after {name_of(subject)} {verb} and before it was recorded"
        if isinstance(subject, str):
            return subject
        if subject.transaction is not None:
            if side == "before":
                return f"after {name_of(subject.transaction)} ran and before it was committed"
            return f"after {name_of(subject.transaction)} was committed"
        return f"{side} the commit that {self._commits[subject]}"

    def fault(self, entry: Entry) -> str:
        assert entry.fault is not None
        subject = entry.subject
        if isinstance(subject, str):
            fate = {
                Kind.LOSE: "was lost",
                Kind.DOUBLE: "came twice",
                Kind.FAIL: "failed",
            }.get(entry.fault.kind, f"was {format_seconds(entry.fault.seconds)} late")
            return f"{subject} {'for' if entry.what == 'hint' else 'of'} {entry.who} {fate}"
        run = f' (run "{subject.run_id}")' if isinstance(subject, Execution) else ""
        return f"{entry.who} {_befell(entry.fault)} {self.moment(entry)}{run}"

    def lines(self) -> Iterator[str]:
        """The end of the round, step by step."""
        lines = [
            f"  {entry.at_us / 1e6:9.3f}s  {text}"
            for entry in self._trace
            if (text := self._happening(entry))
        ]
        if len(lines) > _TRACE_LINES:
            yield f"  ... {len(lines) - _TRACE_LINES:,} earlier lines ..."
        yield from lines[-_TRACE_LINES:]

    def _happening(self, entry: Entry) -> str | None:
        who, subject = entry.who, entry.subject
        if entry.fault is not None:
            return f"FAULT: {self.fault(entry)}"
        if entry.what == "began" and isinstance(subject, Execution):
            step = name_of(subject, with_values=True)
            return f'{who} begins {step} for run "{subject.run_id}"'
        if entry.what == "committed" and isinstance(subject, Commit):
            if subject.transaction is not None:
                return f"{who} commits {name_of(subject.transaction)}"
            return f"{who} {self._commits[subject]}"
        return f"{who} {subject}" if entry.what == "note" else None

    def _contents(self, commit: Commit) -> str:
        parts = list(dict.fromkeys(map(self._write_text, commit.writes)))
        if commit.committed is not None and commit.committed.claimed is not None:
            parts += (f'claims run "{run.id}"' for run in commit.committed.claimed.runs)
        if (more := len(parts) - _PARTS_OF_A_COMMIT) > 1:
            parts[_PARTS_OF_A_COMMIT:] = [f"{more:,} more"]
        return ", and ".join(parts) or "looks for work"

    def _write_text(self, write: Write) -> str:
        if isinstance(write, Advance):
            return self._advance_text(write)
        if isinstance(write, Start) and write.first is not None:
            return f'starts run "{write.run_id}", and {self._advance_text(write.first)}'
        if isinstance(write, Edit):
            return f"updates {', '.join(write.topics) or 'its notes'}"
        if (run_id := getattr(write, "run_id", None)) is None:
            return f"{type(write).__name__.lower()}s the workers"
        verbs = {Start: "starts", Send: "sends mail to", Cancel: "cancels", Restart: "retries"}
        return f'{verbs.get(type(write), "writes to")} run "{run_id}"'

    def _advance_text(self, write: Advance) -> str:
        commands, texts = self._commands.setdefault(write.run_id, {}), []
        for entry in from_pages([write.page] if write.page else []):
            if isinstance(entry, Command):
                commands[entry.n] = entry
            if isinstance(entry, Command | Event) and entry.kind not in ("end", "doubt"):
                texts.append(entry_text(entry, commands))
        if write.letters:
            texts.append("outcomes, as mail")
        if (summary := write.summary) and (write.release or summary.status in TERMINAL):
            texts.append(summary.status)
        if (more := len(texts) - _PARTS_OF_A_COMMIT) > 1:
            texts[_PARTS_OF_A_COMMIT:] = [f"{more:,} more"]
        return f'records for run "{write.run_id}" [{"; ".join(texts) or "its status"}]'


def _befell(fault: Fault) -> str:
    span = format_seconds(fault.seconds)
    return {
        Kind.CRASH: "crashed",
        Kind.VANISH: "went down with its machine",
        Kind.PAUSE: f"was paused for {span}",
        Kind.CUT: f"was cut off from the database for {span}",
        Kind.DRAIN: f"was told to drain within {span}",
        Kind.SLOW: f"took {span} longer",
        Kind.FAIL: "was refused by the database",
        Kind.FULL: "found the disk full",
        Kind.UNKNOWN: "got no answer from the database",
        Kind.LATE: "got no answer, though the write landed later,",
    }[fault.kind]
