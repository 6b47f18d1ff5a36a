"""Values to and from stored JSON text, guided by an annotation where there is one."""

import functools
import inspect
import json
import math
from collections.abc import Callable
from contextlib import suppress
from json.encoder import encode_basestring
from typing import TYPE_CHECKING, Any, get_args

from outlast._model import tagged, validation
from outlast._model.annotations import Unresolved
from outlast._model.errors import InvalidInputError, SerializationError
from outlast._model.lowering import lower
from outlast._model.masking import has_serializer
from outlast._model.records import fields_of, is_model
from outlast._model.refusals import Refusal, TooLarge, one_line
from outlast._model.sameness import check_same, is_same
from outlast._model.shape import check_shape, holds_set

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_ANNOTATE = (
    "Annotate the return type (or pass returns=) with a pydantic model, a dataclass or another "
    "type that pydantic knows, or use plain data."
)
_MATCH_ANNOTATION = (
    "Give a value of exactly the annotated type, or correct the annotation (the return type, or "
    "returns=) so that it names every class in the value."
)
_SEND_PLAIN_DATA = "Use plain data, a pydantic model or a dataclass."
STORED_VALUE = "The stored value"  # begins each error of `decode`
_WRONG_SCALAR = frozenset({"int_type", "float_type", "bool_type", "string_type"})
_CONSTANTS = {"null": None, "true": True, "false": False}


class Codec:
    """Stores values of one annotation. This base class is the codec for no annotation."""

    def __init__(self, remedy: str = _ANNOTATE) -> None:
        self._remedy = remedy

    def encode(self, value: object, what: str) -> str:
        """Text that `decode` turns into the same value, or a `SerializationError` about `what`."""
        try:
            return self._encode(value)
        except Exception as error:
            raise _cannot_store(what, error, self._remedy) from None

    def decode(self, text: str) -> Any:
        """A fresh copy of the value that `text` holds."""
        try:
            return self._decode(text)
        except SerializationError:
            raise
        except Exception as error:
            raise SerializationError(
                f"{STORED_VALUE} cannot be read ({one_line(error)})."
            ) from error

    def coerce(self, value: object, what: str) -> Any:
        """A caller's value as the annotated type, converted where pydantic's lax mode would."""
        return value

    def parse(self, json_text: str, what: str) -> Any:
        """The value of JSON text that a person wrote. Tags mean nothing here."""
        return _parse_plain(json_text, what)

    def _encode(self, value: Any) -> str:
        return _encode_untyped(value, None)

    def _decode(self, text: str) -> Any:
        if text in _CONSTANTS:
            return _CONSTANTS[text]
        return int(text) if text.isascii() and text.isdigit() else tagged.loads(text)


class _TypedCodec(Codec):
    """Leaves the work to pydantic, and checks each value by reading it back."""

    def __init__(self, annotation: Any) -> None:
        super().__init__(_MATCH_ANNOTATION)
        self._annotation = annotation

    # Built at first use: a workflow is often defined above the classes that its models refer to.
    @functools.cached_property
    def _adapter(self) -> "TypeAdapter[Any] | None":
        from pydantic import TypeAdapter

        try:
            adapter: TypeAdapter[Any] = TypeAdapter(self._annotation)
            _ = adapter.validator.validate_python  # raises if a forward reference is undefined
        except Exception as error:
            cause = one_line(error).partition(". ")[0]
            self._remedy = (
                f"The annotation {self._name} is of no help, because pydantic cannot handle it "
                f"({cause}). {_ANNOTATE}"
            )
            return None
        return adapter

    @functools.cached_property
    def _has_serializer(self) -> bool:
        return has_serializer(self._annotation)

    @property
    def _name(self) -> str:
        return validation.name_of(self._annotation)

    def coerce(self, value: object, what: str) -> Any:
        if self._adapter is None or (is_model(type(value)) and type(value) is self._annotation):
            return value
        try:
            check_shape(value)
        except Exception as error:
            raise _cannot_accept(what, error) from None
        return self._validate_input(self._adapter.validate_python, value, what)

    def parse(self, json_text: str, what: str) -> Any:
        value = _parse_plain(json_text, what)
        if self._adapter is None:
            return value
        return self._validate_input(self._adapter.validate_json, _without_mark(json_text), what)

    def _validate_input(self, validate: Callable[[Any], Any], given: object, what: str) -> Any:
        from pydantic import ValidationError

        try:
            return validate(given)
        except ValidationError as error:
            problems = validation.field_by_field(error)
            raise InvalidInputError(f"{what} does not fit {self._name}:\n{problems}") from None
        except Exception as error:
            raise InvalidInputError(
                f"{what} does not fit {self._name}: a validator raised {one_line(error)}."
            ) from error

    def _encode(self, value: Any, *, sort_sets: bool = False) -> str:
        adapter = self._adapter
        if adapter is None:
            return super()._encode(value)
        check_shape(value)
        writers = [self._as_json, self._as_tagged_dump, self._as_tagged_fields]
        if sort_sets and holds_set(value):
            writers.append(writers.pop(0))  # pydantic's JSON lists a set in hash order
        failures = {}
        for write in writers:
            try:
                text = write(adapter, value)
                check_same(value, self._read(adapter, text), widen=True)
            except TooLarge:
                raise
            except Exception as error:
                failures[write] = error
            else:
                return text
        # The tagged dump blurs least, so what it trips over is the real fault.
        raise self._most_telling(
            [
                failures[self._as_tagged_dump],
                failures[self._as_tagged_fields],
                failures[self._as_json],
            ]
        )

    def _as_json(self, adapter: "TypeAdapter[Any]", value: object) -> str:
        dumped = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
        # Histories pass through the standard parser, so store only what it would write again.
        data = json.loads(tagged.check_size(dumped.decode()))
        return tagged.dumps(data)

    def _as_tagged_dump(self, adapter: "TypeAdapter[Any]", value: object) -> str:
        """For what JSON blurs: a tuple under `Any`, binary bytes, infinity, a time zone."""
        dumped = adapter.dump_python(value, by_alias=True, round_trip=True, warnings=False)
        return tagged.dumps(tagged.tag(dumped, lower))

    def _as_tagged_fields(self, adapter: "TypeAdapter[Any]", value: object) -> str:
        """For models that read a field under another name than they write it."""
        if self._has_serializer:
            raise Refusal("is not given back as it is by the serializer in its annotation")
        return tagged.dumps(tagged.tag(value, lower))

    def _most_telling(self, failures: list[Exception]) -> Exception:
        from pydantic import ValidationError

        for failure in failures:
            if isinstance(failure, ValidationError):
                return validation.as_refusal(failure, self._annotation)
            if isinstance(failure, Refusal):
                return failure
        return failures[0]

    def _decode(self, text: str) -> Any:
        adapter = self._adapter
        if adapter is None:
            return super()._decode(text)
        try:
            return self._read(adapter, text)
        except ValueError as error:
            from pydantic import ValidationError

            if not isinstance(error, ValidationError):
                raise
            raise self._misfit(validation.in_one_line(error)) from None

    def _read(self, adapter: "TypeAdapter[Any]", text: str) -> Any:
        has_tags, data = tagged.loads_if_tagged(text)
        if not has_tags:
            return adapter.validate_json(text)
        from pydantic import ValidationError

        try:
            return adapter.validate_python(data)
        except ValidationError as error:
            if any(detail["type"] in _WRONG_SCALAR for detail in error.errors()):
                raise
        # Strict mode wants the very enums and dataclasses that were lowered for storage.
        return adapter.validate_python(tagged.loads(text), strict=False)

    def _misfit(self, cause: str) -> SerializationError:
        return SerializationError(f"{STORED_VALUE} does not fit {self._name}: {cause}.")


class _ScalarCodec(_TypedCodec):
    """For int, float, str, bool and None, which need pydantic only to convert an input."""

    def coerce(self, value: object, what: str) -> Any:
        return value if type(value) is self._annotation else super().coerce(value, what)

    def parse(self, json_text: str, what: str) -> Any:
        return self.coerce(_parse_plain(json_text, what), what)

    def _encode(self, value: Any, *, sort_sets: bool = False) -> str:
        if type(value) is not self._annotation:
            if not self._widens(value):
                raise Refusal(f"is of type {type(value).__name__}, not {self._name}")
            value = float(value)
        return _encode_untyped(value, None)

    def _decode(self, text: str) -> Any:
        value = Codec._decode(self, text)
        if type(value) is self._annotation:
            return value
        if self._widens(value):
            return float(value)
        raise self._misfit(f"it is of type {validation.name_of(type(value))}")

    def _widens(self, value: object) -> bool:
        if self._annotation is not float or type(value) is not int:
            return False
        return value.bit_length() < 1024 and float(value) == value


UNTYPED = Codec()

_SCALARS: dict[object, Codec] = {
    kind: _ScalarCodec(kind) for kind in (int, float, str, bool, type(None))
}


def codec_for(annotation: Any) -> Codec:
    """The codec for values of `annotation`."""
    if annotation is Any or annotation is object or annotation is inspect.Parameter.empty:
        return UNTYPED
    if annotation is None:
        annotation = type(None)
    if type(annotation) is type and annotation in _SCALARS:
        return _SCALARS[annotation]
    return _build_codec(_CacheKey(annotation))


def encode_message(value: object, what: str) -> str:
    """Text for a receiver whose annotation is not known here: models become plain data."""
    try:
        return _encode_untyped(value, _lower_for_message)
    except Exception as error:
        raise _cannot_store(what, error, _SEND_PLAIN_DATA) from None


def same_value(a_text: str, b_text: str, codec: Codec = UNTYPED) -> bool:
    """Whether two encodings hold the same value, whatever the order of keys and set members."""
    if a_text == b_text:
        return True
    for reader in dict.fromkeys((UNTYPED, codec)):
        with suppress(Exception):
            if is_same(reader.decode(a_text), reader.decode(b_text)):
                return True
    return False


class _CacheKey:
    """Tells apart equal annotations that validate differently, and takes unhashable ones."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        try:
            self._spelling = _spelling(annotation)
            self._hash = hash(self._spelling)
        except TypeError:
            # The id cannot be reused while the cache holds this key, and so the annotation.
            self._spelling = self._hash = id(annotation)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _CacheKey) and self._spelling == other._spelling


def _spelling(annotation: Any) -> object:
    # `int | str == str | int`, but the order decides which member a value becomes.
    if isinstance(annotation, type):
        return annotation
    return annotation, type(annotation), tuple(map(_spelling, get_args(annotation)))


@functools.lru_cache(maxsize=2048)
def _build_codec(key: _CacheKey) -> Codec:
    annotation = key.annotation
    if isinstance(annotation, Unresolved):
        return Codec(
            f'The annotation "{annotation.text}" cannot be resolved ({annotation.cause}). '
            "Define or import what it names at module level, outside `if TYPE_CHECKING`, "
            "or pass returns=."
        )
    return _TypedCodec(annotation)


def _encode_untyped(value: Any, lower: tagged.Lower | None) -> str:
    kind = type(value)
    if kind is int and value.bit_length() <= tagged.MAX_PLAIN_INT_BITS:
        return repr(value)
    if value is None:
        return "null"
    if kind is bool:
        return "true" if value else "false"
    if kind is float and math.isfinite(value):
        return repr(value)
    if kind is str and len(value) < 100_000 and tagged.is_unicode(value):
        return encode_basestring(value)
    check_shape(value)
    return tagged.dumps(tagged.tag(value, lower))


def _lower_for_message(value: Any) -> Any:
    # The receiver most likely has the sender's class, so prefer text which that class reads back.
    # Sets are sorted, because `same_value` may have no annotation to tell them from lists.
    if not isinstance(value, tuple) and fields_of(value) is not None:
        codec = codec_for(type(value))
        if isinstance(codec, _TypedCodec):
            with suppress(Exception):
                return tagged.loads(codec._encode(value, sort_sets=True))
    return lower(value)


def _parse_plain(json_text: str, what: str) -> Any:
    try:
        value = json.loads(
            tagged.check_size(_without_mark(json_text)),
            parse_constant=tagged.refuse_constant,
            parse_float=_finite_float,
        )
        check_shape(value)
    except ValueError as error:
        raise InvalidInputError(
            f"{what} is not valid JSON: {error}. Keys and strings need double quotes, "
            'as in {"name": "Ada"}.'
        ) from None
    except (Refusal, RecursionError) as error:
        raise _cannot_accept(what, error) from None
    return value


def _without_mark(json_text: str) -> str:
    return json_text.removeprefix("\ufeff")  # some editors open a file with a byte order mark


def _finite_float(literal: str) -> float:
    number = float(literal)
    if math.isinf(number):
        raise ValueError(f"{literal[:40]} is too large for a float")
    return number


def _cannot_store(what: str, error: Exception, remedy: str) -> SerializationError:
    return SerializationError(f"{what} cannot be stored: {_explain(error, remedy)}")


def _cannot_accept(what: str, error: Exception) -> InvalidInputError:
    return InvalidInputError(f"{what} cannot be accepted: {_explain(error, _SEND_PLAIN_DATA)}")


def _explain(error: Exception, remedy: str) -> str:
    if isinstance(error, Refusal):
        return f"{error}. {error.remedy or remedy}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply. Flatten it."
    return f"reading it raised {one_line(error)}. {remedy}"
