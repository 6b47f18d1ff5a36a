"""A request as Chat Completions wants it. No I/O."""

import json
import re
from collections.abc import Mapping
from typing import Any

from pydantic_core import from_json

from outlast.agents.models.contract import ChatMessage, ModelRequest, ToolCall, ToolSchema

RESERVED_FIELDS = ("model", "messages", "tools", "stream", "n")

_FIELDS_ABOUT_TOOLS = ("tool_choice", "parallel_tool_calls")
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")
_NOT_IN_A_TOOL_NAME = re.compile(r"[^A-Za-z0-9_-]")
_MAX_TOOL_NAME_CHARS = 64


def body_of(name: str, request: ModelRequest, options: Mapping[str, Any]) -> dict[str, Any]:
    system = [{"role": "system", "content": _encodable(request.system)}] if request.system else []
    body = {
        "model": name,
        "messages": [*system, *map(_message, request.messages)],
        "tools": list(map(_tool, request.tools)) or None,
        "stream": True,
        "stream_options": {"include_usage": True},
        **options,
    }
    if not request.tools:
        body.update(dict.fromkeys(_FIELDS_ABOUT_TOOLS))  # OpenAI refuses them then
    return {field: value for field, value in body.items() if value is not None}


def _tool(tool: ToolSchema) -> dict[str, Any]:
    function = {
        "name": tool.name,
        "description": _encodable(tool.description),
        "parameters": dict(tool.parameters),
    }
    return {"type": "function", "function": function}


def _message(message: ChatMessage) -> dict[str, Any]:
    text = _encodable(message.text)
    if message.role == "tool":
        if message.is_error and not text.startswith("Error"):  # the protocol has no flag for it
            text = f"Error: {text}"
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": text}
    if message.tool_calls:
        calls = list(map(_call, message.tool_calls))
        return {"role": message.role, "content": text or None, "tool_calls": calls}
    return {"role": message.role, "content": text}


def _call(call: ToolCall) -> dict[str, Any]:
    """Servers refuse a history with a malformed call, so one slip would end the conversation."""
    name = _NOT_IN_A_TOOL_NAME.sub("_", call.name[:_MAX_TOOL_NAME_CHARS]) or "_"
    arguments = _encodable(call.arguments)
    if not _is_json_object(arguments):
        arguments = json.dumps({"invalid_arguments": arguments} if arguments.strip() else {})
    return {"id": call.id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(from_json(text, allow_inf_nan=False), dict)
    except ValueError:
        return False


def _encodable(text: str) -> str:
    return text if text.isascii() else _LONE_SURROGATE.sub("\ufffd", text)
