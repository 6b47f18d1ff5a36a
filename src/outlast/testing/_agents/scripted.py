"""`ScriptedModel`: a model that says what the test has written down."""

import inspect
import re
from collections.abc import Callable, Iterable
from typing import Any

from outlast._model.errors import InvalidOptionError
from outlast._workflow.steps import CURRENT_STEP
from outlast.agents.models.contract import Model, ModelAnswer, ModelRequest, ToolCall

_WORD = re.compile(r"\s*\S+|\s+")


class ScriptedModel(Model):
    """Each request takes the script's next line, and is added to `requests`.

    A line is a text, a `ToolCall`, an exception, a list of these, a `ModelAnswer`, or a plain or
    async function from the request to a line. Text is streamed by words, so `["Half", error]` is a
    broken stream. A request that a crash makes again gets its line again. A function in the place
    of the script answers every request.
    """

    name = "scripted"

    def __init__(self, script: Iterable[object] | Callable[[ModelRequest], object]) -> None:
        if isinstance(script, str) or not (callable(script) or isinstance(script, Iterable)):
            raise InvalidOptionError(f'The script is {script!r:.60}. Give a list, as in ["Hello"].')
        self.requests: list[ModelRequest] = []
        self._script = script if callable(script) else list(script)
        self._places: dict[object, int] = {}

    async def complete(self, request: ModelRequest, on_text: Callable[[str], None]) -> ModelAnswer:
        self.requests.append(request)
        line = self._next_line()
        if callable(line) and inspect.isawaitable(line := line(request)):
            line = await line
        parts = line if isinstance(line, list | tuple) else [line]
        text, calls = "", []
        for part in [line.text] if isinstance(line, ModelAnswer) else parts:
            if isinstance(part, BaseException):
                raise part
            if isinstance(part, ToolCall):
                calls.append(part)
            elif isinstance(part, str):
                text += part
                for word in _WORD.findall(part):
                    on_text(word)
            else:
                raise InvalidOptionError(
                    f"The script holds {part!r:.60}. Give a text, a ToolCall or an exception."
                )
        if isinstance(line, ModelAnswer):
            return line
        return ModelAnswer(text, tuple(calls), finish_reason="tool_calls" if calls else "stop")

    def _next_line(self) -> Any:
        if callable(self._script):
            return self._script
        step = CURRENT_STEP.get(None)
        asker = step.idempotency_key if step is not None and step.name == "model" else object()
        place = self._places.setdefault(asker, len(self._places))
        if place >= len(self._script):
            raise AssertionError(
                f"The model was asked for line {place + 1} of a script of {len(self._script)}."
            )
        return self._script[place]
