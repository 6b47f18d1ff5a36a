"""How `outlast chat` shows a conversation: to people, or as lines of JSON."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TypeAlias

from outlast._model.durations import format_seconds
from outlast._model.limits import printable
from outlast._showing.text import clip, ends_of, one_line
from outlast.agents import (
    ApprovalAnswered,
    ApprovalRequested,
    MessageClaimed,
    ModelAnswered,
    ModelFailed,
    SessionEvent,
    TextDiscarded,
    TextStreamed,
    ToolFinished,
    TurnEnded,
)
from outlast.cli._exits import Stop
from outlast.cli._streams import Stdout

Item: TypeAlias = SessionEvent | TextStreamed | TextDiscarded

_YOU, _AGENT, _MARGIN = "you>   ", "agent> ", "\n       "
_BRIEF_CHARS = 200
_RECALLED_CHARS = 2_000
_STRING_OR_SPACE = re.compile(r'("(?:[^"\\]|\\.)*+")|\s+')


@dataclass(frozen=True)
class InputWanted:
    """The next line answers this approval or, without one, is a message."""

    approval: ApprovalRequested | None


class Output(Stdout):
    def text(self, text: str, *, bold: bool = False) -> None:
        text = printable(text)
        if bold and self.width is not None and os.environ.get("TERM") != "dumb":
            text = f"\x1b[1m{text}\x1b[0m"
        self._write(text.encode(self._stream.encoding, "backslashreplace"))


class JsonView:
    is_asking = True  # no line covers up a question

    def __init__(self, stdout: Output) -> None:
        self._stdout = stdout

    def recall(self, events: Sequence[SessionEvent]) -> None:
        for event in events:
            self._print(event, earlier=True)

    def show(self, item: Item) -> None:
        self._print(item)

    def ask(self, wanted: InputWanted) -> None:
        self._print(wanted)

    def note_line(self, message_id: str | None = None) -> None:
        pass

    def end_line(self) -> None:
        pass

    def _print(self, item: Item | InputWanted, **more: object) -> None:
        kind = re.sub(r"(?<=.)(?=[A-Z])", "_", type(item).__name__).lower()
        self._stdout.json_line({"type": kind, **asdict(item), **more})


class TextView:
    """Answers go to stdout, and the rest to stderr.

    Only its own words begin a line, so that a model's cannot pass for a question. A file or a pipe
    cannot take text back, so it gets each answer once that is whole.
    """

    def __init__(self, stdout: Output, *, is_typed: bool) -> None:
        self._stdout = stdout
        self._stderr = None if sys.stderr is None else Output(sys.stderr)
        self._is_typed = is_typed
        self._is_live = stdout.width is not None
        self._is_answering = False
        self.is_asking = False
        self._typed_id: str | None = None

    def recall(self, events: Sequence[SessionEvent]) -> None:
        for event in events:
            if isinstance(event, MessageClaimed):
                self._say(_YOU + _indented(_shortened(event.message.text)))
            elif isinstance(event, ModelAnswered):
                if event.text:
                    self._say(_AGENT + _indented(_shortened(event.text)))
                self._remark_on(event)
            elif not isinstance(event, ModelFailed):
                self._remark_on(event)

    def show(self, item: Item) -> None:
        if isinstance(item, TextStreamed):
            if self._is_live:
                if not self._is_answering:
                    self.end_line()
                    self._stdout.text(_AGENT)
                self._is_answering = True
                self._stdout.text(_indented(item.text))
        elif isinstance(item, TextDiscarded):
            if self._is_live:
                self.end_line()
                self._stdout.text("[That answer broke off, and is withdrawn.]", bold=True)
                self._stdout.text("\n")
        elif isinstance(item, MessageClaimed):
            if item.message.id != self._typed_id:
                self._say(_YOU + _indented(item.message.text))
        else:
            if isinstance(item, ModelAnswered) and item.text:
                self.end_line()
                if not self._is_live:
                    self._stdout.lines([item.text])
            self._remark_on(item)

    def ask(self, wanted: InputWanted) -> None:
        if (call := wanted.approval) is not None:
            self._say(f"[needs approval] {_call(call.tool, call.arguments)}")
            self._prompt(f"Approve {_visible(call.tool)}? (y, or n and any reason) ")
        elif self._is_typed:
            self._prompt(_YOU)

    def note_line(self, message_id: str | None = None) -> None:
        """A line was read, and perhaps sent. One that was typed is on the screen already."""
        if self._is_typed:
            self.is_asking, self._typed_id = False, message_id

    def end_line(self) -> None:
        was_answering, self._is_answering = self._is_answering, False
        was_asking, self.is_asking = self.is_asking, False
        if was_answering:
            self._stdout.text("\n")
        if was_asking:
            self._write("\n")

    def _remark_on(self, event: SessionEvent) -> None:
        match event:
            case ModelAnswered():
                if event.finish_reason == "length":
                    self._say("[The answer was cut at the model's limit.]")
                for call in event.tool_calls:
                    self._say(f"[call] {clip(_call(call.name, call.arguments), _BRIEF_CHARS)}")
            case ApprovalAnswered():
                self._say("[approved]" if event.approved else "[denied]")
            case ToolFinished() if event.outcome != "denied":
                result = clip(one_line(f"{event.tool}: {event.text}"), _BRIEF_CHARS)
                self._say(f"[{event.outcome}] {result}")
            case ModelFailed() if event.retry_in_s is not None:
                pause = format_seconds(round(event.retry_in_s, 1))
                self._say(f"[Trying again in {pause}.] {one_line(event.message)}")
            case TurnEnded() if is_unanswered(event):
                self._say(f"[No answer: {event.reason}.] {one_line(event.detail)}".rstrip())

    def _prompt(self, text: str) -> None:
        self.end_line()
        self._write(text, bold=True)
        self.is_asking = True

    def _say(self, text: str) -> None:
        self.end_line()
        self._write(f"{text}\n")

    def _write(self, text: str, *, bold: bool = False) -> None:
        if self._stderr is not None:
            with contextlib.suppress(Stop):  # that nobody listens is no reason to stop
                self._stderr.text(text, bold=bold)


View: TypeAlias = TextView | JsonView


def is_unanswered(ending: TurnEnded) -> bool:
    return ending.reason not in ("completed", "no_input")


def _indented(text: str) -> str:
    return text.replace("\n", _MARGIN)


def _shortened(text: str) -> str:
    return "\n".join(ends_of([clip(line, _RECALLED_CHARS) for line in text.split("\n")], 5, 15))


def _call(tool: str, arguments: str) -> str:
    """On one line, with nothing left out but the space between JSON's values."""
    return _visible(f"{tool} {_squeezed(arguments)}")


def _squeezed(arguments: str) -> str:
    try:
        json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
    return _STRING_OR_SPACE.sub(lambda found: found[1] or " ", arguments)


def _visible(text: str) -> str:
    """Also escapes what has no width or turns text around, which could disguise a call."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
