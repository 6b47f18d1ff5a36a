"""Resolves one annotation at a time, so that an unresolvable neighbour does no harm."""

import functools
import inspect
import sys
import typing
from collections.abc import Awaitable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from outlast._model.refusals import one_line

_MAX_WRAPPERS = 100


@dataclass(frozen=True)
class Unresolved:
    """An annotation that names something which does not exist at run time."""

    text: str
    cause: str


def annotation_of(fn: object, name: str, local_names: Mapping[str, Any] | None = None) -> Any:
    """The annotation of `fn`'s parameter `name`, or of its awaited result for "return".

    A missing annotation gives `Any`, and one that cannot be resolved gives an `Unresolved`.
    """
    target, owner = _unwrap(fn)
    if isinstance(target, type):
        if name == "return":
            return target
        owner, target = target, _unwrap(inspect.getattr_static(target, "__init__"))[0]
    written = written_annotations(target)
    if name not in written:
        return Any
    names = {**_class_names(owner), **_closure_names(target), **(local_names or {})}
    annotation = _resolve(written[name], getattr(target, "__globals__", {}), names)
    return _awaited(annotation) if name == "return" else annotation


def attribute_annotation(cls: type, name: str) -> Any:
    """The annotation of an attribute: in the class body, or else on a parameter of `__init__`."""
    for base in cls.__mro__:
        written = written_annotations(base)
        if name in written:
            module_names = getattr(sys.modules.get(base.__module__), "__dict__", {})
            return _resolve(written[name], module_names, _class_names(base))
    for base in cls.__mro__:
        if inspect.isfunction(init := vars(base).get("__init__")):
            for parameter in (name, name.lstrip("_")):
                if (annotation := annotation_of(init, parameter)) is not Any:
                    return annotation
    return Any


def _unwrap(fn: Any) -> tuple[Any, type | None]:
    """The function or class that bears the annotations, and the class that it belongs to."""
    owner = None
    for _ in range(_MAX_WRAPPERS):
        if isinstance(fn, type):
            break
        if isinstance(fn, functools.partial):
            fn = fn.func
        elif inspect.ismethod(fn):
            owner = fn.__self__ if isinstance(fn.__self__, type) else type(fn.__self__)
            fn = fn.__func__
        elif inspect.getattr_static(fn, "__wrapped__", None) is not None:
            fn = fn.__wrapped__
        elif callable(fn) and inspect.isfunction(call := type(fn).__call__):
            owner, fn = type(fn), call
        else:
            break
    return fn, owner


def written_annotations(target: Any) -> Mapping[str, Any]:
    """The annotations as they stand, even if some name what is not defined yet."""
    if sys.version_info >= (3, 14):
        import annotationlib

        # Annotations are evaluated lazily there, and by default all of them or none.
        read = functools.partial(inspect.get_annotations, format=annotationlib.Format.FORWARDREF)
    else:
        read = inspect.get_annotations
    try:
        return read(target)
    except (TypeError, ValueError):
        return {}


def _class_names(owner: type | None) -> dict[str, Any]:
    names: dict[str, Any] = {}
    for base in reversed(owner.__mro__ if owner else ()):
        names |= {name: item for name, item in vars(base).items() if isinstance(item, type)}
        names |= {parameter.__name__: parameter for parameter in _type_parameters(base)}
    if owner is not None:
        names[owner.__name__] = owner
    return names


def _closure_names(fn: Any) -> dict[str, Any]:
    names = {parameter.__name__: parameter for parameter in _type_parameters(fn)}
    if inspect.isfunction(fn):
        for name, cell in zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True):
            with suppress(ValueError):  # the variable is not assigned yet
                names[name] = cell.cell_contents
    return names


def _type_parameters(generic: object) -> tuple[Any, ...]:
    parameters = getattr(generic, "__type_params__", ())
    return parameters if isinstance(parameters, tuple) else ()


def _resolve(written: Any, module_names: dict[str, Any], names: dict[str, Any]) -> Any:
    holder = SimpleNamespace(__annotations__={"it": written})
    try:
        return typing.get_type_hints(holder, module_names, names, include_extras=True)["it"]
    except Exception as error:
        return Unresolved(written if isinstance(written, str) else repr(written), one_line(error))


def _awaited(annotation: Any) -> Any:
    while (typing.get_origin(annotation) or annotation) in (Awaitable, Coroutine):
        arguments = typing.get_args(annotation)
        annotation = arguments[-1] if arguments else Any
    return type(None) if annotation is None else annotation
