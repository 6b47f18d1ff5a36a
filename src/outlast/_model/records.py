"""Reads the fields of models, dataclasses and namedtuples without running their code."""

import dataclasses
import functools
import sys
from types import MemberDescriptorType
from typing import Any

_read = object.__getattribute__


def is_model(cls: type) -> bool:
    """Whether `cls` is a pydantic model."""
    return type(cls) is not type and _inherits(cls, "pydantic.main", "BaseModel")


def is_secret(cls: type) -> bool:
    """Whether `cls` is one of pydantic's secret types."""
    return any(
        _inherits(cls, "pydantic.types", name) for name in ("SecretStr", "SecretBytes", "Secret")
    )


def pydantic_fields(cls: type) -> dict[str, Any]:
    """The `FieldInfo` of each field of a pydantic model or pydantic dataclass."""
    fields: dict[str, Any] | None = getattr(cls, "__pydantic_fields__", None)
    if fields is None and is_model(cls):
        fields = vars(cls).get("model_fields")  # where pydantic kept them before 2.10
    return fields or {}


def fields_of(value: Any) -> dict[str, Any] | None:
    """The declared fields of a model, a dataclass or a namedtuple; `None` for anything else."""
    cls = type(value)
    if is_model(cls):
        stored = attributes_of(value)
        return {name: stored[name] for name in pydantic_fields(cls) if name in stored}
    if issubclass(cls, tuple):
        names = getattr(cls, "_fields", None)
        if type(names) is not tuple:
            return None
        return dict(zip(names, tuple.__iter__(value), strict=False))
    if not dataclasses.is_dataclass(cls):
        return None
    stored = attributes_of(value)
    fields = {}
    for field in dataclasses.fields(cls):
        if field.name in stored:
            fields[field.name] = stored[field.name]
        elif type(slot := getattr(cls, field.name, None)) is MemberDescriptorType:
            try:
                fields[field.name] = slot.__get__(value)
            except AttributeError:
                continue
    return fields


def plain_fields_of(value: object) -> dict[str, Any] | None:
    """The `__dict__` itself, of a model that holds its declared fields and nothing else."""
    cls: type = type(value)
    try:
        if type(cls) is type or (names := _field_names(cls)) is None:
            return None
        stored: dict[str, Any] = _read(value, "__dict__")
        if _read(value, "__pydantic_extra__") or _read(value, "__pydantic_private__"):
            return None
    except (AttributeError, TypeError):  # the latter for a class that cannot be hashed
        return None
    return stored if [*stored] == names else None


@functools.lru_cache(maxsize=1024)
def _field_names(cls: type) -> list[str] | None:
    return [*pydantic_fields(cls)] if is_model(cls) else None


def extras_of(value: object) -> dict[str, Any]:
    """The undeclared fields of a model with `extra="allow"`."""
    return _mapping_at(value, "__pydantic_extra__") if is_model(type(value)) else {}


def private_attributes_of(model: object) -> dict[str, Any]:
    """The private attributes of a model."""
    return _mapping_at(model, "__pydantic_private__")


def attributes_of(value: object) -> dict[str, Any]:
    """The object's own `__dict__`, or an empty dict."""
    return _mapping_at(value, "__dict__")


def _mapping_at(value: object, name: str) -> dict[str, Any]:
    try:
        return _read(value, name) or {}
    except AttributeError:
        return {}


def _inherits(cls: type, module: str, name: str) -> bool:
    # Nothing can inherit from a class whose module is not loaded, so this imports nothing.
    base = getattr(sys.modules.get(module), name, None)
    return base is not None and type.__subclasscheck__(base, cls)
