"""The file in which `RecordedModel` keeps requests and their answers."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from outlast._model.errors import HistoryError
from outlast._model.limits import printable
from outlast._model.text_files import decode_json_text
from outlast.agents.models.contract import ChatMessage, ModelAnswer, ModelRequest, ToolSchema
from outlast.blobs import disk

_FORMAT = "outlast-model-recording"
_VERSION = 1
_MAX_FILE_BYTES = 256 * 1024 * 1024


@dataclass(frozen=True)
class Outcome:
    answer: ModelAnswer | None = None
    pieces: tuple[str, ...] = ()
    context_too_long: str | None = None  # the error's message


@dataclass(frozen=True, kw_only=True)
class _Entry:
    """With `continues`, the request is that of an earlier entry, and then these messages."""

    number: int
    continues: int | None = None
    system: str = ""
    tools: tuple[ToolSchema, ...] = ()
    messages: tuple[ChatMessage, ...]
    outcome: Outcome


@dataclass(frozen=True)
class _Content:
    model: str
    exchanges: list[_Entry]


@dataclass
class Recording:
    model: str
    exchanges: list[tuple[ModelRequest, Outcome]] = field(default_factory=list)

    def outcome_of(self, request: ModelRequest) -> Outcome | None:
        return next((outcome for known, outcome in self.exchanges if known == request), None)


def as_recorded(request: ModelRequest) -> ModelRequest:
    """With the containers that it has when it is read back."""
    tools = tuple(
        ToolSchema(tool.name, tool.description, json.loads(json.dumps(dict(tool.parameters))))
        for tool in request.tools
    )
    return ModelRequest(system=request.system, messages=tuple(request.messages), tools=tools)


def read(path: Path) -> Recording | None:
    try:
        with path.open("rb") as file:
            if os.fstat(file.fileno()).st_size > _MAX_FILE_BYTES:
                raise ValueError(f"it is larger than {_MAX_FILE_BYTES >> 20} MiB")
            return _parse(json.loads(decode_json_text(file.read())), path)
    except FileNotFoundError:
        return None
    except HistoryError:
        raise
    except OSError as error:
        raise HistoryError(f'The recording "{path}" cannot be read: {error.strerror}.') from None
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
    except (ValueError, RecursionError) as error:
        cause = str(error)
    raise HistoryError(
        f'The recording "{path}" is damaged ({printable(cause)}). '
        "Restore it, or delete it and record again."
    )


def _parse(document: Any, path: Path) -> Recording:
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise HistoryError(f'"{path}" is not a recording of a model. Give another path.')
    version = document.get("version")
    if type(version) is int and version > _VERSION:
        raise HistoryError(
            f'The recording "{path}" has version {version}, and this Outlast reads version '
            f"{_VERSION}. Upgrade Outlast."
        )
    if version != _VERSION:
        raise ValueError("it has no version")
    content = _adapter().validate_python(document)
    recording = Recording(content.model)
    requests: dict[int, ModelRequest] = {}
    for entry in content.exchanges:
        if (entry.outcome.answer is None) == (entry.outcome.context_too_long is None):
            raise ValueError(f"exchange {entry.number} must have one outcome")
        if entry.continues is None:
            start = ModelRequest(system=entry.system, messages=(), tools=entry.tools)
        elif entry.continues in requests:
            start = requests[entry.continues]
        else:
            raise ValueError(f"exchange {entry.number} continues one that is missing")
        messages = (*start.messages, *entry.messages)
        request = ModelRequest(system=start.system, messages=messages, tools=start.tools)
        requests[entry.number] = request
        recording.exchanges.append((request, entry.outcome))
    return recording


def render(recording: Recording) -> str:
    requests = [request for request, _ in recording.exchanges]
    entries = [
        _entry(request, outcome, requests[:place])
        for place, (request, outcome) in enumerate(recording.exchanges)
    ]
    content = _adapter().dump_python(_Content(recording.model, entries), exclude_defaults=True)
    document = {"format": _FORMAT, "version": _VERSION, **content}
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def _entry(request: ModelRequest, outcome: Outcome, earlier: Sequence[ModelRequest]) -> _Entry:
    number, messages = len(earlier) + 1, tuple(request.messages)
    for place in reversed(range(len(earlier))):
        start, shared = earlier[place], len(earlier[place].messages)
        if start == ModelRequest(
            system=request.system, messages=messages[:shared], tools=request.tools
        ):
            rest = messages[shared:]
            return _Entry(number=number, continues=place + 1, messages=rest, outcome=outcome)
    tools = tuple(request.tools)
    return _Entry(
        number=number, system=request.system, tools=tools, messages=messages, outcome=outcome
    )


def write(path: Path, text: str) -> None:
    """Whole or not at all."""
    path = path.resolve()
    draft = path.with_name(f".outlast-{os.urandom(8).hex()}.tmp")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with draft.open("xb") as file:
            file.write(text.encode(errors="backslashreplace"))  # a lone surrogate, as JSON has it
            file.flush()
            disk.sync(file.fileno())
        disk.patiently(lambda: draft.replace(path))
    finally:
        draft.unlink(missing_ok=True)


@cache
def _adapter() -> TypeAdapter[_Content]:
    return TypeAdapter(_Content)
