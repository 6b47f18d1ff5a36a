"""Exceptions as data: recorded once, and revived the same on every replay.

A record has "type", "message" and "traceback". If the exception survives faithfully, it also has
"exceptions": a description of each exception nested in it and, last, of the exception itself.
"""

import json
from contextlib import suppress
from typing import Any

from outlast._model import tagged, validation_errors
from outlast._model.annotations import attribute_annotation
from outlast._model.codec import UNTYPED, codec_for
from outlast._model.errors import SerializationError, StepError
from outlast._model.exception_state import (
    StandIn,
    arguments_of,
    find_class,
    is_loaded,
    new_exception,
    origin_of,
    set_builtin,
    set_origin,
    set_state,
    stand_in_class,
    state_of,
)
from outlast._model.exception_text import MAX_MESSAGE_CHARS, clip, message_of, traceback_of
from outlast._model.limits import MAX_NAME_CHARS, MAX_PAYLOAD_BYTES
from outlast._model.refusals import Refusal, TooLarge, ignoring_blobs, one_line, unstorable
from outlast._model.shape import check_shape

# The rest of the payload limit is for the message, the traceback and the entry around them.
_MAX_DESCRIPTION_BYTES = MAX_PAYLOAD_BYTES // 2
# Raised into a coroutine, these end it or turn into a RuntimeError.
_UNRAISABLE = (StopIteration, StopAsyncIteration)
# decimal's errors hold exception classes. Any process can find those of these modules.
_ALWAYS_LOADED = ("builtins", "decimal")


class RecordedTraceback(Exception):
    """The `__cause__` of a revived exception: shows where it was first raised."""


def record_failure(exc: BaseException) -> dict[str, Any]:
    """`exc` as JSON data. This never raises."""
    name, message = _headline(exc)
    record: dict[str, Any] = {
        "type": _escape_surrogates(clip(name, MAX_NAME_CHARS)),
        "message": _escape_surrogates(clip(message, MAX_MESSAGE_CHARS)),
        "traceback": _escape_surrogates(traceback_of(exc)),
    }
    # Whatever stops the description, the record without it is the answer: a StepError.
    with suppress(Exception), ignoring_blobs():
        if type(exc) is not StepError or state_of(exc).keys() != {"type", "message"}:
            record["exceptions"] = _Recorder().describe_faithfully(exc)
    return record


def revive_failure(record: dict[str, Any], home: str | None = None) -> Exception:
    """A fresh exception from `record`. `home` is the name of the workflow's module."""
    try:
        name, message, traceback = _texts(record, "type", "message", "traceback")
        if "exceptions" in record:
            exception = _revive_all(record["exceptions"], home)[-1]
        else:
            exception = StepError(name, message)
    except SerializationError:
        raise
    except Exception as error:
        raise SerializationError(
            f"The recorded failure is malformed ({one_line(error)})."
        ) from error
    return _with_traceback(exception, traceback)


def failure_or_stand_in(record: dict[str, Any], home: str | None = None) -> Exception:
    """As `revive_failure`, but a record that cannot be revived gives a `StepError`."""
    try:
        return revive_failure(record, home)
    except SerializationError:
        entries = record.items() if isinstance(record, dict) else ()
        texts = {key: text for key, text in entries if isinstance(text, str)}
        error = StepError(texts.get("type", "Exception"), texts.get("message", ""))
        return _with_traceback(error, texts.get("traceback", ""))


class _Recorder:
    """Describes an exception and those nested in it, each once and innermost first."""

    def __init__(self) -> None:
        self._exceptions: list[BaseException] = []
        self._descriptions: list[dict[str, Any]] = []
        self._positions: dict[int, int | None] = {}
        self._least_bytes = 0

    def describe_faithfully(self, exception: BaseException) -> list[dict[str, Any]]:
        """The descriptions, once a trial has shown that they give the exception back."""
        self._position_of(exception)
        text = tagged.dumps(self._descriptions)
        if len(text.encode()) > _MAX_DESCRIPTION_BYTES:
            raise TooLarge(_MAX_DESCRIPTION_BYTES)
        descriptions: list[dict[str, Any]] = json.loads(text)
        for original, copy in zip(self._exceptions, _revive_all(descriptions, None), strict=True):
            # A stand-in passed this trial where its class was at hand.
            if isinstance(original, StandIn):
                continue
            if type(copy) is not type(original) or message_of(copy) != message_of(original):
                raise Refusal("would come back changed")
        return descriptions

    def _position_of(self, exception: BaseException) -> int:
        if id(exception) not in self._positions:
            self._positions[id(exception)] = None
            self._descriptions.append(self._describe(exception))
            self._positions[id(exception)] = len(self._exceptions)
            self._exceptions.append(exception)
        position = self._positions[id(exception)]
        if position is None:
            raise Refusal("contains itself")
        return position

    def _describe(self, exception: BaseException) -> dict[str, Any]:
        if validation_errors.is_validation_error(exception):
            return self._describe_validation_error(exception)
        description = _identity(exception)
        state, arguments = state_of(exception), arguments_of(exception)
        self._least_bytes += check_shape([state, arguments])
        if self._least_bytes > _MAX_DESCRIPTION_BYTES:
            raise TooLarge(_MAX_DESCRIPTION_BYTES)
        plain, annotated = self._describe_state(exception, state)
        # An argument is often the very object that an annotated attribute holds.
        names = {id(state[name]): name for name in annotated}

        def lower(value: object) -> tagged.Reference:
            name = names.get(id(value))
            return self._refer_to(value) if name is None else tagged.Reference(name)

        if isinstance(exception, BaseExceptionGroup):
            description["group"] = tagged.tag([exception.message, [*exception.exceptions]], lower)
        description["args"] = tagged.tag(list(arguments), lower)
        if plain:
            description["attributes"] = plain
        if annotated:
            description["annotated"] = annotated
        if isinstance(exception, StandIn):
            # Its plain copies of annotated attributes must be found again as references.
            description["args"] = _restore_references(description["args"], origin_of(exception))
        return description

    def _describe_validation_error(self, exception: BaseException) -> dict[str, Any]:
        parts = [validation_errors.parts_of(exception), state_of(exception)]
        self._least_bytes += check_shape(parts)
        if self._least_bytes > _MAX_DESCRIPTION_BYTES:
            raise TooLarge(_MAX_DESCRIPTION_BYTES)
        return validation_errors.IDENTITY | {"validation": tagged.tag(parts, self._refer_to)}

    def _describe_state(
        self, exception: BaseException, state: dict[str, Any]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        plain, annotated = {}, {}
        origin = origin_of(exception) if isinstance(exception, StandIn) else {}
        for name, value in state.items():
            if name in origin.get("annotated", ()):
                annotated[name] = tagged.tag(value)
                continue
            try:
                plain[name] = tagged.tag(value, self._refer_to)
            except Refusal:
                codec = codec_for(attribute_annotation(type(exception), name))
                annotated[name] = json.loads(codec.encode(value, name))
        return plain, annotated

    def _refer_to(self, value: object) -> tagged.Reference:
        if isinstance(value, type) and value.__module__ in _ALWAYS_LOADED:
            module, name = value.__module__, value.__qualname__
            if find_class(module, name) is value:
                return tagged.Reference(f"{module}:{name}")
        if not isinstance(value, BaseException):
            raise unstorable(value)
        return tagged.Reference(self._position_of(value))


def _identity(exception: BaseException) -> dict[str, Any]:
    """The name of the exception's class, and what a process without that class needs."""
    if isinstance(exception, StandIn):
        return {key: origin_of(exception)[key] for key in ("module", "name", "bases", "message")}
    cls = type(exception)
    if find_class(cls.__module__, cls.__qualname__) is not cls or issubclass(cls, _UNRAISABLE):
        raise unstorable(exception)
    identity: dict[str, Any] = {"module": cls.__module__, "name": cls.__qualname__}
    if cls.__module__ != "builtins":
        identity["bases"] = [
            [base.__module__, base.__qualname__]
            for base in cls.__mro__[1:]
            if issubclass(base, Exception) and base is not Exception
        ]
        identity["message"] = _escape_surrogates(message_of(exception))
    return identity


def _restore_references(arguments: list[Any], origin: dict[str, Any]) -> list[Any]:
    annotated = origin.get("annotated", {})

    def plain_copy(target: object) -> Any:
        return tagged.untag(annotated[target], plain_copy)

    with suppress(KeyError):
        if tagged.tag(tagged.untag(origin["args"], plain_copy)) == arguments:
            return list(origin["args"])
    return arguments


def _revive_all(descriptions: list[dict[str, Any]], home: str | None) -> list[Exception]:
    revived: list[Exception] = []
    for description in descriptions:
        revived.append(_revive(description, revived, home))
    return revived


def _revive(description: dict[str, Any], nested: list[Exception], home: str | None) -> Exception:
    if "validation" in description:
        parts, attributes = tagged.untag(description["validation"], lambda to: _follow(to, nested))
        error = validation_errors.rebuild(parts)
        set_state(error, attributes)
        return error
    cls = _class_for(description, home)
    if issubclass(cls, _UNRAISABLE):
        raise ValueError(f"{cls.__name__} cannot be raised into a workflow")
    state = {
        name: _read_annotated(cls, name, data)
        for name, data in description.get("annotated", {}).items()
    }

    def follow(target: int | str) -> Any:
        if isinstance(target, str) and target in state:
            return state[target]
        return _follow(target, nested)

    for name, data in description.get("attributes", {}).items():
        state[name] = tagged.untag(data, follow)
    exception = new_exception(cls, tagged.untag(description.get("group", []), follow))
    set_builtin(exception, "args", tuple(tagged.untag(description["args"], follow)))
    set_state(exception, state)
    if issubclass(cls, StandIn):
        _texts(description, "message")
        set_origin(exception, description)
    return exception


def _follow(target: int | str, nested: list[Exception]) -> object:
    """A nested exception by its position, or an exception class by its name."""
    if not isinstance(target, str):
        return nested[target]
    module, _, name = target.partition(":")
    if module not in _ALWAYS_LOADED or (cls := find_class(module, name)) is None:
        raise LookupError(f"{target!r:.80} is no exception class")
    return cls


def _read_annotated(cls: type[Exception], name: str, data: object) -> Any:
    # A stand-in has only its bases' annotations, which need not be those that wrote the data.
    codec = UNTYPED if issubclass(cls, StandIn) else codec_for(attribute_annotation(cls, name))
    try:
        return codec.decode(tagged.dumps(data))
    except SerializationError as error:
        raise SerializationError(
            f'The attribute "{name}" of the recorded {cls.__name__} cannot be revived. {error}'
        ) from None


def _class_for(description: dict[str, Any], home: str | None) -> type[Exception]:
    module, name = _texts(description, "module", "name")
    cls = _find(module, name, home)
    if cls is not None:
        return cls
    # Every process has a __main__; it is the recorded one only if the workflow is at hand too.
    if is_loaded(home or "") if module == "__main__" else is_loaded(module):
        raise SerializationError(
            f"The recorded exception {module}.{name} cannot be revived: its module has no "
            "exception class of that name. Bring the class back, or keep its old name as an alias."
        )
    ancestors: list[Any] = [_find(place, base, home) for place, base in description["bases"]]
    return stand_in_class(module, name, tuple(base for base in ancestors if base is not None))


def _find(module: str, name: str, home: str | None) -> type[Exception] | None:
    # One file is __main__ when it is run as a script, and has its own name when it is imported.
    if module == "__main__" and home is not None:
        return find_class(home, name) or find_class(module, name)
    if home == "__main__" and not is_loaded(module):
        cls = find_class(home, name)
        return cls if cls is not None and cls.__module__ == home else None
    return find_class(module, name)


def _headline(exception: Any) -> tuple[str, str]:
    if issubclass(type(exception), StepError):
        with suppress(Exception):
            return str.__str__(exception.type), str.__str__(exception.message)
    return type(exception).__name__, message_of(exception)


def _texts(data: dict[str, Any], *keys: str) -> list[str]:
    for key in keys:
        if not isinstance(data[key], str):
            raise TypeError(f'"{key}" is not text')
    return [data[key] for key in keys]


def _with_traceback(exception: Exception, traceback: str) -> Exception:
    if traceback:
        set_builtin(exception, "__cause__", RecordedTraceback("\n" + traceback.rstrip("\n")))
    return exception


def _escape_surrogates(text: str) -> str:
    return text.encode("utf-8", "backslashreplace").decode()
