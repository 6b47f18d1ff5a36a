"""Finds exception classes, and reads and builds their instances, without calling their code."""

import functools
import sys
from abc import ABCMeta
from collections.abc import Sequence
from types import GetSetDescriptorType, MemberDescriptorType
from typing import Any

from outlast._model.records import attributes_of

_BASE_DESCRIPTORS = vars(BaseException)
_HEAP_TYPE_FLAG = 1 << 9
_ORIGIN_SLOT = "_outlast_origin"


class StandIn:
    """The first base of a class that plays the part of one whose module is not loaded."""

    __slots__ = ()

    def __init_subclass__(cls) -> None:
        """Ends the chain of hooks: the other bases were named by stored data."""

    def __str__(self) -> str:
        return str(origin_of(self)["message"])


def origin_of(stand_in: StandIn) -> dict[str, Any]:
    """The stored description that a stand-in was built from."""
    origin: dict[str, Any] = object.__getattribute__(stand_in, _ORIGIN_SLOT)
    return origin


def set_origin(stand_in: Exception, origin: dict[str, Any]) -> None:
    """Keep the description with the stand-in, outside its attributes."""
    vars(type(stand_in))[_ORIGIN_SLOT].__set__(stand_in, origin)


def is_loaded(module: str) -> bool:
    """Whether this process has imported `module`."""
    return sys.modules.get(module) is not None


def find_class(module: str, qualified_name: str) -> type[Exception] | None:
    """The `Exception` subclass of that name in a loaded module, if there is one."""
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = (vars(found) if issubclass(type(found), type) else attributes_of(found)).get(name)
    if issubclass(type(found), type) and issubclass(found, Exception):
        cls: type[Exception] = found
        return cls
    return None


@functools.lru_cache(maxsize=256)
def stand_in_class(
    module: str, qualified_name: str, ancestors: tuple[type[Exception], ...]
) -> type[Exception]:
    """A class of that name which every `except` for one of `ancestors` catches."""
    bases = [
        base
        for base in dict.fromkeys((*ancestors, Exception))
        if not any(base in other.__mro__[1:] for other in ancestors)
    ]
    metaclass = max(map(type, bases), key=lambda candidate: len(candidate.__mro__))
    body = {"__module__": module, "__qualname__": qualified_name, "__slots__": (_ORIGIN_SLOT,)}
    # Past any metaclass of the user's. An ABC needs its own caches, or it would share its base's.
    build: Any = ABCMeta.__new__ if issubclass(metaclass, ABCMeta) else type.__new__
    cls: type[Exception] = build(
        metaclass, qualified_name.rpartition(".")[2], (StandIn, *bases), body
    )
    return cls


def new_exception(cls: type[Exception], arguments: Sequence[object]) -> Exception:
    """An instance made by the nearest built-in base. Only a group needs `arguments`."""
    base: Any = cls
    while base.__flags__ & _HEAP_TYPE_FLAG or base.__module__ != "builtins":
        base = base.__base__
    exception: Exception = base.__new__(cls, *arguments)
    return exception


def arguments_of(exception: BaseException) -> tuple[Any, ...]:
    """The real `args`, even where a subclass hides them behind a property."""
    arguments: tuple[Any, ...] = _BASE_DESCRIPTORS["args"].__get__(exception)
    return arguments


def set_builtin(exception: BaseException, name: str, value: object) -> None:
    """Set `args` or `__cause__`, even on a frozen class."""
    _BASE_DESCRIPTORS[name].__set__(exception, value)


def state_of(exception: BaseException) -> dict[str, Any]:
    """Every attribute: `__dict__`, slots, and members such as `errno` that live in C."""
    state = dict(_BASE_DESCRIPTORS["__dict__"].__get__(exception))
    for name, member in _members(type(exception)).items():
        try:
            value = member.__get__(exception)
        except AttributeError:
            continue
        # An unset C member reads as None, but str() tells the two apart.
        if value is not None or "__slots__" in vars(member.__objclass__):
            state[name] = value
    if issubclass(type(exception), find_class("psycopg", "Error") or ()):
        _detach_from_libpq(state)
    return state


def _detach_from_libpq(state: dict[str, Any]) -> None:
    """As psycopg does to pickle an error: plain fields for its result, and no connection."""
    state["_pgconn"] = None  # which holds the password
    result: Any = state.get("_info")
    if hasattr(result, "error_field"):
        fields = map(int, sys.modules["psycopg.pq"].DiagnosticField)
        state["_info"] = {field: result.error_field(field) for field in fields}


def set_state(exception: BaseException, state: dict[str, Any]) -> None:
    """Put back what `state_of` read."""
    members = _members(type(exception))
    attributes = _BASE_DESCRIPTORS["__dict__"].__get__(exception)
    for name, value in state.items():
        if name in members:
            members[name].__set__(exception, value)
        else:
            attributes[name] = value


def _members(cls: type) -> dict[str, Any]:
    members = {
        name: member
        for base in reversed(cls.__mro__)
        if base not in (object, BaseException, BaseExceptionGroup)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
        or (base is OSError and type(member) is GetSetDescriptorType)
    }
    if issubclass(cls, AttributeError) and members["obj"].__objclass__ is AttributeError:
        del members["obj"]  # whatever lacked the attribute; it serves only "Did you mean"
    members.pop(_ORIGIN_SLOT, None)
    members.pop("__weakref__", None)
    return members
