"""Turns models, enums, paths and the like into plain data from which pydantic rebuilds them."""

from collections import deque
from collections.abc import Mapping
from enum import Enum
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import PurePath
from typing import Any

from outlast._model.masking import serialized_fields
from outlast._model.records import extras_of, fields_of, is_secret, pydantic_fields
from outlast._model.refusals import Refusal, unstorable


def lower(value: Any) -> Any:
    """`value`, one level nearer to plain data."""
    if is_secret(type(value)):
        raise unstorable(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, PurePath | IPv4Address | IPv6Address | IPv4Network | IPv6Network):
        return str(value)
    if (fields := fields_of(value)) is not None:
        return _lower_record(value, fields)
    if isinstance(value, tuple):
        return tuple(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | deque):
        return list(value)
    if isinstance(value, set | frozenset):
        return set(value)
    if isinstance(value, bytes | bytearray):
        return bytes(value)
    return _lower_leaf(value)


def _lower_record(record: Any, fields: dict[str, Any]) -> Any:
    cls: type = type(record)
    # A serializer may be there to mask a password, so never write around one.
    if serialized_fields(cls, tuple(fields)):
        raise Refusal(
            f"is of type {cls.__name__}, whose serializers do not give it back as it is",
            "Make its serializers and validators undo each other, or pass plain data.",
        )
    if isinstance(record, tuple):
        return tuple(record)
    if getattr(cls, "__pydantic_root_model__", False):
        return fields["root"]
    infos = pydantic_fields(cls)
    by_alias = getattr(cls, "model_config", {}).get("validate_by_alias", True)
    data = dict(extras_of(record))
    for name, item in fields.items():
        info = infos.get(name)
        if info is not None and info.exclude:
            continue
        *parents, key = _input_path(name, info) if by_alias else [name]
        holder = data
        for parent in parents:
            holder[parent] = dict(holder.get(parent, {}))
            holder = holder[parent]
        holder[key] = item
    return data


def _input_path(name: str, info: Any) -> list[str]:
    """The keys under which validation looks for a field."""
    alias = getattr(info, "validation_alias", None)
    for choice in getattr(alias, "choices", [alias]):
        path = getattr(choice, "path", [choice])
        if all(isinstance(key, str) for key in path):
            return list(path)
    return [name]


def _lower_leaf(value: object) -> Any:
    """URLs, patterns and subclasses of scalars, as pydantic writes them."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, float):
        return float(value)
    try:
        data = to_jsonable_python(value)
    except Exception:
        raise unstorable(value) from None
    if type(data) not in (str, int):
        raise unstorable(value)
    return data
