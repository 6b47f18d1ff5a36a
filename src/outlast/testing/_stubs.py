"""Stand-ins for steps' functions."""

import difflib
import functools
import inspect
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from types import CodeType
from typing import Any, TypeVar

from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_name
from outlast._workflow.definition import Definition
from outlast.testing._mocks import with_plain_result

T = TypeVar("T")

_MISSPELT_FROM = 0.8  # how alike two names are, as difflib counts


def fail_once(value: T, error: Exception | type[Exception] | None = None) -> Callable[..., T]:
    """A step's function that raises `error` on its first call, and then returns `value`."""
    return fail_times(1, value, error)


def fail_times(
    n: int, value: T, error: Exception | type[Exception] | None = None
) -> Callable[..., T]:
    """A step's function that raises `error` on its first `n` calls, and then returns `value`.

    It takes any arguments. The default error is `RuntimeError("injected failure")`.
    """
    if type(n) is not int or n < 0:
        raise InvalidOptionError(f"fail_times was given n={n!r:.40}. Give a count, 0 or more.")
    is_class = isinstance(error, type) and issubclass(error, Exception)
    if not (error is None or is_class or isinstance(error, Exception)):
        raise InvalidOptionError(
            f"The error to inject is {error!r:.60}. Give an exception, as in ValueError('no')."
        )
    calls = itertools.count()

    def flaky(*_args: Any, **_keywords: Any) -> Any:
        if next(calls) >= n:
            return value
        if isinstance(error, Exception):
            raise error.with_traceback(None)
        raise (error or RuntimeError)("injected failure")

    return flaky


class Stubs:
    def __init__(self) -> None:
        self._functions: dict[str, Callable[..., Any]] = {}
        self._used: set[str] = set()
        self._ran_unstubbed: set[str] = set()

    def add(self, step: str | Callable[..., Any], function: Callable[..., Any]) -> None:
        name = check_name(_name_of(step) if callable(step) else step, "step name")
        if not callable(function):
            raise InvalidOptionError(
                f'The stub of step "{name}" is a {type(function).__name__}, not a function. '
                "For a fixed result, write lambda *_: value."
            )
        self._functions[name] = function

    def function_for(self, name: str, real: Callable[..., Any]) -> Callable[..., Any]:
        if name not in self._functions:
            self._ran_unstubbed.add(name)
            return _in_place_of(real)
        self._used.add(name)
        return _in_place_of(real, self._functions[name])

    def unused(self) -> list[str]:
        return [name for name in self._functions if name not in self._used]

    def mistake(self, workflows: Iterable[Definition], remote: Collection[str]) -> str | None:
        """A stub may be for a branch not taken, so only one that clearly missed is a mistake."""
        if not (unused := self.unused()):
            return None
        known = {name for each in workflows for name in _names_in(each)}
        for name in unused:
            if name in self._ran_unstubbed:
                continue  # it was stubbed later, for a run that did not come to it
            if name in remote:
                return (
                    f'The stub "{name}" was never used, because "{name}" is a remote step. '
                    f'Serve it with t.transport.handle("{name}", fn).'
                )
            close = difflib.get_close_matches(name, self._ran_unstubbed, 1, _MISSPELT_FROM)
            if close and name not in known:
                return (
                    f'The stub "{name}" matched no step, and the real "{close[0]}" ran. '
                    "Correct the name, or pass t.stub the function itself."
                )
        return None


def _name_of(function: Callable[..., Any]) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


def _in_place_of(
    real: Callable[..., Any], stub: Callable[..., Any] | None = None
) -> Callable[..., Any]:
    """`functools.partial` is how a step is given keywords, so its stub gets them too."""
    if not isinstance(real, functools.partial):
        return with_plain_result(real if stub is None else stub)
    inner = _in_place_of(real.func, stub)
    return real if inner is real.func else functools.partial(inner, *real.args, **real.keywords)


def _names_in(definition: Definition) -> Iterator[str]:
    """Every name by which a workflow could mean a step."""
    function = inspect.unwrap(definition.function)
    yield from getattr(function, "__globals__", ())
    yield from dir(definition.target)
    codes = [getattr(function, "__code__", None)]
    while codes:
        if isinstance(code := codes.pop(), CodeType):
            yield from (*code.co_names, *code.co_freevars, *code.co_varnames)
            yield from (each for each in code.co_consts if isinstance(each, str))
            codes += code.co_consts
