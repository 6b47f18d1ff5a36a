"""Describes a rollback as JSON, so that another process can find or rebuild it.

Code is saved by name and data by value. A fresh value, or an object that is not data, is saved as
the place where a later run will have its own.
"""

import builtins
import functools
import importlib
import inspect
import operator
import os
import sys
import typing
from collections.abc import Hashable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, ModuleType, UnionType
from typing import Any, TypeAlias

from outlast._model.codec import UNTYPED, codec_for
from outlast._model.errors import SerializationError
from outlast.testing.resuming.code_reading import (
    cells_of,
    functions_behind,
    globals_read_by,
    instructions_of,
    is_local,
    nested_in,
)
from outlast.testing.resuming.digests import Digester
from outlast.testing.resuming.fresh import is_common
from outlast.testing.resuming.variables import Variables

Reference: TypeAlias = list[Any]  # a kind, and what that kind needs

_MAX_DEPTH = 10


class References:
    def __init__(self, digester: Digester, variables: Variables) -> None:
        self._digester = digester
        self._fresh = digester.fresh
        self._variables = variables

    def to(self, value: Any, depth: int = 0) -> Reference:
        """This never fails: what cannot be described gives a reference that cannot be followed."""
        found = None
        if depth < _MAX_DEPTH:
            found = (
                _by_name(value)
                or self._to_fresh(value)
                or self._to_callable(value, depth + 1)
                or self._to_data(value)
                or self._to_variable(value)
                or self._to_container(value, depth + 1)
            )
        return found or ["lost", f"it uses a {type(value).__name__} that no variable holds"]

    def to_annotation(self, annotation: Any) -> Reference:
        if annotation is type(None):
            annotation = None
        origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
        if origin is None or not arguments:
            return ["ellipsis"] if annotation is Ellipsis else self.to(origin or annotation)
        parts = [self.to_annotation(argument) for argument in arguments]
        if origin in (typing.Union, UnionType):
            return ["union", parts]
        return ["generic", self.to(origin), parts]

    def code_of(self, fn: Any) -> str:
        """Tells one callable from another, whatever values it holds."""
        while isinstance(fn, functools.partial):
            fn = fn.func
        name = str(getattr(fn, "__qualname__", type(fn).__qualname__))
        if name.endswith("<lambda>"):
            return self._hash_of(fn.__code__)
        return f"{getattr(fn, '__module__', '')}:{name}"

    def follow(self, reference: Reference) -> Any:
        """What `reference` stands for in this run. Any exception means that it is not there."""
        match reference:
            case ["named", module, name]:
                return _look_up(module, name)
            case ["fresh", origin]:
                with suppress(KeyError):
                    return self._fresh.value_at(origin)
                raise LookupError("it uses the result of an always step that has not run yet")
            case ["variable", path]:
                return self._variables.follow(path)
            case ["data", kind, text, original]:
                return self._follow_data(kind, text, original)
            case ["method", owner, name]:
                return getattr(self.follow(owner), name)
            case ["partial", fn, args, keywords]:
                return functools.partial(
                    self.follow(fn), *self.follow(args), **self.follow(keywords)
                )
            case ["local", module, name, code, parts]:
                return self._rebuild(module, name, code, *map(self.follow, parts))
            case ["list", items]:
                return list(map(self.follow, items))
            case ["tuple", items]:
                return tuple(map(self.follow, items))
            case ["dict", entries]:
                return {self.follow(key): self.follow(item) for key, item in entries}
            case ["generic", origin, parts]:
                return self.follow(origin)[tuple(map(self.follow, parts))]
            case ["union", parts]:
                return functools.reduce(operator.or_, map(self.follow, parts))
            case ["ellipsis"]:
                return Ellipsis
        raise LookupError(reference[-1])

    def _to_fresh(self, value: object) -> Reference | None:
        if not is_common(value):
            for origin in self._fresh.origins_of(value):
                with suppress(KeyError):  # text that was built around a token has no place
                    self._fresh.value_at(origin)
                    return ["fresh", origin]
        return None

    def _to_callable(self, fn: Any, depth: int) -> Reference | None:
        if isinstance(fn, functools.partial):
            args, keywords = (self._to_container(part, depth) for part in (fn.args, fn.keywords))
            return ["partial", self.to(fn.func, depth), args, keywords]
        if inspect.ismethod(fn) or inspect.isbuiltin(fn):
            with suppress(AttributeError):
                if getattr(fn.__self__, fn.__name__) == fn:
                    return ["method", self.to(fn.__self__, depth), fn.__name__]
        if isinstance(fn, FunctionType) and is_local(fn):
            parts = (cells_of(fn), fn.__defaults__ or (), fn.__kwdefaults__ or {})
            return [
                "local",
                fn.__globals__.get("__name__"),
                fn.__code__.co_qualname,
                self._hash_of(fn.__code__),
                [self._to_container(part, depth) for part in parts],
            ]
        return None

    def _to_data(self, value: object) -> Reference | None:
        blanks = self._digester.digest(value).blanks.values()
        if any(not blank.common for blank in blanks):
            return None  # an old token is of no use, and is a secret
        path = None if isinstance(value, Hashable) else self._variables.path_to(value)
        original = path and [path, os.getpid(), id(value)]
        with suppress(SerializationError):
            return ["data", None, UNTYPED.encode(value, "It"), original]
        if kind := _by_name(type(value)):
            with suppress(SerializationError):
                return ["data", kind, codec_for(type(value)).encode(value, "It"), original]
        return None

    def _follow_data(self, kind: Reference | None, text: str, original: list[Any] | None) -> Any:
        # In the process that saved it, a rollback must change the very list and not a copy.
        if original is not None:
            path, *identity = original
            with suppress(LookupError, AttributeError):
                value = self._variables.follow(path)
                if identity == [os.getpid(), id(value)]:
                    return value
        return (UNTYPED if kind is None else codec_for(self.follow(kind))).decode(text)

    def _to_variable(self, value: object) -> Reference | None:
        path = self._variables.path_to(value)
        return path and ["variable", path]

    def _to_container(self, value: Any, depth: int) -> Reference | None:
        if type(value) is dict:
            return ["dict", [[self.to(k, depth), self.to(v, depth)] for k, v in value.items()]]
        if type(value) in (list, tuple):
            return [type(value).__name__, [self.to(item, depth) for item in value]]
        return None

    def _rebuild(
        self,
        module: str,
        name: str,
        code_hash: str,
        cells: dict[str, object],
        defaults: tuple[object, ...],
        keyword_defaults: dict[str, object],
    ) -> FunctionType:
        code = self._find_code(module, name, code_hash)
        names = vars(_look_up(module, ""))
        missing = [each for each in code.co_freevars if each not in cells]
        if name == "<lambda>":  # in a script, the test's variables are globals
            known = names.keys() | vars(builtins).keys()
            missing += [each for each in globals_read_by(code) if each not in known]
        if missing:
            raise LookupError(f'its variable "{missing[0]}" has no value yet')
        closure = tuple(CellType(cells[each]) for each in code.co_freevars)
        fn = FunctionType(code, names, None, defaults, closure)
        fn.__kwdefaults__ = keyword_defaults
        return fn

    def _find_code(self, module: str, name: str, code_hash: str) -> CodeType:
        roots = set(self._variables.code)
        with suppress(AttributeError):
            outermost = _look_up(module, name.partition(".<")[0])
            roots.update(fn.__code__ for fn in functions_behind(outermost))
        namesakes = {code for root in roots for code in nested_in(root) if code.co_qualname == name}
        for code in namesakes:
            if self._hash_of(code) == code_hash:
                return code
        # A function that was edited still has its name. A lambda could be any of its neighbours.
        if len(namesakes) == 1 and not name.endswith("<lambda>"):
            return namesakes.pop()
        raise LookupError(f"{name} was edited or removed")

    def _hash_of(self, code: CodeType) -> str:
        return self._digester.exact(instructions_of(code))


def _by_name(value: Any) -> Reference | None:
    if isinstance(value, ModuleType):
        return ["named", value.__name__, ""]
    if callable(value):
        with suppress(Exception):
            module, name = value.__module__, value.__qualname__
            if module in sys.modules and _look_up(module, name) is value:
                return ["named", module, name]
    return None


def _look_up(module: str, name: str) -> Any:
    found = sys.modules.get(module) or importlib.import_module(module)
    return operator.attrgetter(name)(found) if name else found
