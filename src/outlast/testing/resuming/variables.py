"""Names the objects that a test holds, so that a later run can find its own in their place."""

from collections import defaultdict, deque
from types import CodeType, FrameType, ModuleType
from typing import Any

from outlast._model.records import attributes_of

_RUNNERS = frozenset(
    {"_pytest", "pluggy", "unittest", "asyncio", "anyio", "trio", "threading", "runpy"}
)
_MAX_ATTRIBUTES_DEEP = 2
_MAX_SEARCHED = 10_000


class Variables:
    def __init__(self) -> None:
        self.code: set[CodeType] = set()  # of the functions that have called `step`
        # Every value that a variable has had at a step: in a loop, the third is not the first.
        self._values: defaultdict[tuple[str, str], list[object]] = defaultdict(list)
        self._in_scope: list[tuple[str, str]] = []

    def observe(self, frame: FrameType | None) -> None:
        """Note the variables of `frame` and of its callers, up to the test runner."""
        scopes: dict[str, dict[str, Any]] = {}
        modules = {}
        while frame is not None:
            module = str(frame.f_globals.get("__name__"))
            if module.partition(".")[0] in _RUNNERS or module == __package__ + ".pytest_plugin":
                break
            self.code.add(frame.f_code)
            modules[module] = frame.f_globals
            if frame.f_locals is not frame.f_globals:
                scopes.setdefault(frame.f_code.co_qualname, frame.f_locals)
            frame = frame.f_back
        self._in_scope = []
        for scope, variables in (scopes | modules).items():
            for name, value in list(variables.items()):
                if name.isidentifier() and not name.startswith("__"):
                    values = self._values[scope, name]
                    if not values or values[-1] is not value:
                        values.append(value)
                    self._in_scope.append((scope, name))

    def path_to(self, target: object) -> list[Any] | None:
        """A scope, a variable, which of its values, and then attributes, that lead to `target`."""
        waiting: deque[tuple[list[Any], object]] = deque(
            ([*variable, len(self._values[variable]) - 1], self._values[variable][-1])
            for variable in self._in_scope
        )
        for _ in range(_MAX_SEARCHED):
            if not waiting:
                break
            path, value = waiting.popleft()
            if value is target:
                return path
            if len(path) < 3 + _MAX_ATTRIBUTES_DEEP and not isinstance(value, ModuleType | type):
                attributes = list(attributes_of(value).items())
                waiting.extend(([*path, name], part) for name, part in attributes)
        return None

    def follow(self, path: list[Any]) -> object:
        scope, name, index, *attributes = path
        values = self._values.get((scope, name), [])
        if index >= len(values):
            raise LookupError(f'the test has not set its variable "{name}" yet')
        value = values[index]
        for attribute in attributes:
            value = getattr(value, attribute)
        return value
