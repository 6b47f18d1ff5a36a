"""Shows where a request departs from the nearest one that was recorded."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from outlast._model.limits import printable
from outlast.agents.models.contract import ChatMessage, ModelRequest, ToolSchema

_BEFORE_CHARS = 60
_SHOWN_CHARS = 200


def describe_difference(request: ModelRequest, recorded: Sequence[ModelRequest]) -> str:
    def nearness(known: ModelRequest) -> tuple[int, bool, int, int]:
        shared = _shared(known.messages, request.messages)
        same_setting = (known.system, known.tools) == (request.system, request.tools)
        length_gap = abs(len(known.messages) - len(request.messages))
        next_lines = (_line(each.messages, shared) for each in (known, request))
        return shared, same_setting, -length_gap, _shared(*next_lines)

    nearest = max(recorded, key=nearness)
    what, then, now = _first_difference(nearest, request)
    start = max(0, _shared(then, now) - _BEFORE_CHARS)
    return (
        f"The nearest, number {recorded.index(nearest) + 1}, differs in {printable(what)}:\n"
        f"  recorded: {_excerpt(then, start)}\n"
        f"  now:      {_excerpt(now, start)}"
    )


def _first_difference(then: ModelRequest, now: ModelRequest) -> tuple[str, str, str]:
    if then.system != now.system:
        return "the system prompt", _json(then.system), _json(now.system)
    names = [[tool.name for tool in each.tools] for each in (then, now)]
    if names[0] != names[1]:
        return "its tools", _json(names[0]), _json(names[1])
    for old, new in zip(then.tools, now.tools, strict=True):
        if old != new:
            return f'the tool "{new.name}"', _schema(old), _schema(new)
    place = _shared(then.messages, now.messages)
    return f"message {place + 1}", _line(then.messages, place), _line(now.messages, place)


def _schema(tool: ToolSchema) -> str:
    return f"{_json(tool.description)} {_json(tool.parameters)}"


def _line(messages: Sequence[ChatMessage], place: int) -> str:
    if place >= len(messages):
        return "(none)"
    fields = asdict(messages[place])
    line = f"{fields.pop('role')} {_json(fields.pop('text'))}"
    return line + "".join(f" {name}={_json(value)}" for name, value in fields.items() if value)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True)


def _shared(one: Sequence[Any], other: Sequence[Any]) -> int:
    """The length of their common beginning."""
    return sum(takewhile(bool, (a == b for a, b in zip(one, other, strict=False))))


def _excerpt(text: str, start: int) -> str:
    end = start + _SHOWN_CHARS
    return printable(f"{'...' if start else ''}{text[start:end]}{'...' if text[end:] else ''}")
