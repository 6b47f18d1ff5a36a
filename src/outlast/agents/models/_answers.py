"""Puts an answer together from the chunks of a Chat Completions stream. No I/O."""

import codecs
import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from outlast.agents.models._events import too_large
from outlast.agents.models._failures import Failure, from_event
from outlast.agents.models.contract import FinishReason, ModelAnswer, ToolCall, Usage

T = TypeVar("T")

MAX_ANSWER_CHARS = 1_000_000
MAX_TOOL_CALLS = 256
_MAX_TOKENS = 2**40

_CUT_SHORT: dict[str, FinishReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
}
_GIVEN_UP = ("error", "abort", "insufficient_system_resource")


class _Text:
    """Joins the halves of a surrogate pair that came apart, and replaces one that stays alone."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-16-le")("replace")
        self._pieces: list[str] = []

    def add(self, piece: str) -> str:
        if piece := self._decoder.decode(piece.encode("utf-16-le", "surrogatepass")):
            self._pieces.append(piece)
        return piece

    def __str__(self) -> str:
        return "".join(self._pieces)


@dataclass
class _Call:
    id: str = ""
    name: str = ""
    arguments: _Text = field(default_factory=_Text)

    def is_other_than(self, id: str, name: str, is_numbered: bool) -> bool:
        """Ollama numbers every call 0, and Gemini numbers none."""
        if not (name and self.name):
            return False
        return id != self.id if id and self.id else not is_numbered


class AnswerBuilder:
    def __init__(self) -> None:
        self._text = _Text()
        self._calls: list[_Call] = []
        self._open_calls: dict[int | None, _Call] = {}
        self._usage: Usage | None = None
        self._finish_reason = ""
        self._size_chars = 0

    @property
    def is_finished(self) -> bool:
        return bool(self._finish_reason)

    def add(self, chunk: Any) -> str:
        """Gives the text that is new."""
        choices = _get(chunk, "choices", list)
        if error := chunk.get("error"):
            raise from_event(error)
        if chunk.get("object") == "error":  # older vLLM
            raise from_event(chunk)
        self._add_usage(chunk.get("usage"))
        if not choices:
            return ""
        choice = choices[0]
        finish_reason = _get(choice, "finish_reason", str)
        if finish_reason in _GIVEN_UP:
            if error := choice.get("error"):
                raise from_event(error)
            raise Failure("broken_stream", "gave up its answer", finish_reason)
        size_before = self._size_chars
        delta = _get(choice, "delta", dict)
        if delta is None:
            delta = _get(choice, "message", dict) or {}
            self._add_calls([{**call, "index": n} for n, call in enumerate(_calls_in(delta))])
        else:
            self._add_calls(_calls_in(delta))
        piece = self._text.add(self._counted(_text_in(delta)))
        if finish_reason or self._size_chars > size_before:  # an answer that goes on is unfinished
            self._finish_reason = finish_reason or ""
        return piece

    def answer(self, is_done: bool) -> ModelAnswer:
        """Some servers give no reason for finishing, and others send no [DONE]."""
        if not (self.is_finished or (is_done and self._size_chars)):
            raise Failure("broken_stream", "stopped before the end of its answer")
        calls = tuple(ToolCall(call.id, call.name, str(call.arguments)) for call in self._calls)
        reason = _CUT_SHORT.get(self._finish_reason, "tool_calls" if calls else "stop")
        return ModelAnswer(str(self._text), calls, self._usage, reason)

    def _add_calls(self, parts: list[dict[str, Any]]) -> None:
        for part in parts:
            function = _get(part, "function", dict) or {}
            id = _Text().add(_get(part, "id", str) or "")
            name = _Text().add(_get(function, "name", str) or "")
            index = _get(part, "index", int)
            call = self._open_calls.get(index)
            if call is None or call.is_other_than(id, name, index is not None):
                if len(self._calls) == MAX_TOOL_CALLS:
                    raise too_large(f"{MAX_TOOL_CALLS} tool calls")
                call = _Call()
                self._calls.append(call)
            self._open_calls[index] = self._open_calls[None] = call
            call.id = call.id or self._counted(id)
            call.name = call.name or self._counted(name)
            arguments = function.get("arguments")
            if not isinstance(arguments, str):
                arguments = "" if arguments is None else json.dumps(arguments)
            call.arguments.add(self._counted(arguments))

    def _add_usage(self, usage: object) -> None:
        """An odd count is no reason to throw away an answer that was paid for."""
        if isinstance(usage, dict):
            counts = [usage.get(name, 0) for name in ("prompt_tokens", "completion_tokens")]
            if all(type(n) is int and 0 <= n < _MAX_TOKENS for n in counts) and any(counts):
                self._usage = Usage(*counts)

    def _counted(self, text: str) -> str:
        self._size_chars += len(text)
        if self._size_chars > MAX_ANSWER_CHARS:
            raise too_large(f"{MAX_ANSWER_CHARS:,} characters")
        return text


def _calls_in(delta: dict[str, Any]) -> list[dict[str, Any]]:
    calls = _get(delta, "tool_calls", list) or []
    if not all(isinstance(call, dict) for call in calls):
        raise _malformed("tool_calls")
    return calls


def _text_in(delta: dict[str, Any]) -> str:
    if isinstance(parts := delta.get("content"), list):  # Mistral, where some parts are reasoning
        return "".join(_get(part, "text", str) or "" for part in parts)
    return _get(delta, "content", str) or _get(delta, "refusal", str) or ""


def _get(holder: object, name: str, kind: type[T]) -> T | None:
    if isinstance(holder, dict):
        value = holder.get(name)
        if value is None or isinstance(value, kind):
            return value
    raise _malformed(name)


def _malformed(name: str) -> Failure:
    return Failure("broken_stream", f'sent a malformed chunk, at "{name}"')
