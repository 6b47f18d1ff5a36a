"""Finds serializers of the user's own. One may mask a password, so nothing is written around it."""

import functools
import sys
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from outlast._model.annotations import attribute_annotation
from outlast._model.records import pydantic_fields

_RECORD_SCHEMAS = ("model", "dataclass")
_NOT_SCHEMAS = ("metadata", "default", "definitions", "serialization")


def has_serializer(annotation: Any) -> bool:
    """Whether an annotation brings its own way of writing a value, at any depth.

    The fields of models and dataclasses are left to `serialized_fields`.
    """
    if annotation in (Any, str, int, float, bool, None) or "pydantic_core" not in sys.modules:
        return False
    from pydantic import PlainSerializer, TypeAdapter, WrapSerializer

    if isinstance(annotation, PlainSerializer | WrapSerializer):
        return True
    if get_origin(annotation) is not Literal and any(map(has_serializer, get_args(annotation))):
        return True
    try:
        # Only the schema shows what is behind a TypedDict, a NamedTuple, an alias or a custom type.
        schema = dict(TypeAdapter(annotation).core_schema)
    except Exception:
        return False
    definitions = {each["ref"]: each for each in schema.get("definitions", ())}
    return any(map(_serializes, _parts_of(schema, definitions)))


@functools.lru_cache(maxsize=1024)
def serialized_fields(cls: type, names: tuple[str, ...]) -> frozenset[str]:
    """Those of a record's fields that it does not write as they are."""
    decorated: set[str] = set()
    if decorators := getattr(cls, "__pydantic_decorators__", None):
        for serializer in decorators.field_serializers.values():
            decorated.update(serializer.info.fields)
        if decorators.model_serializers or "*" in decorated:
            return frozenset(names)
    infos = pydantic_fields(cls)

    def annotation(name: str) -> Any:
        info = infos.get(name)
        return attribute_annotation(cls, name) if info is None else info.rebuild_annotation()

    return frozenset(n for n in names if n in decorated or has_serializer(annotation(n)))


def _parts_of(schema: object, unvisited: dict[str, Any]) -> Iterator[dict[str, Any]]:
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _parts_of(part, unvisited)
    elif isinstance(schema, dict):
        kind = schema.get("type")
        if not isinstance(kind, str):  # fields or choices, by name
            yield from _parts_of(list(schema.values()), unvisited)
            return
        yield schema
        if kind == "definition-ref":
            yield from _parts_of(unvisited.pop(schema["schema_ref"], None), unvisited)
        elif kind not in _RECORD_SCHEMAS:
            inner = [part for key, part in schema.items() if key not in _NOT_SCHEMAS]
            yield from _parts_of(inner, unvisited)


def _serializes(schema: dict[str, Any]) -> bool:
    function = schema.get("serialization", {}).get("function")
    while isinstance(function, functools.partial):
        function = function.func
    # pydantic's own serializers, as for paths and deques, hide nothing.
    own = function is None or str(getattr(function, "__module__", "")).startswith("pydantic.")
    return not own or bool(schema.get("serialization_exclude"))
