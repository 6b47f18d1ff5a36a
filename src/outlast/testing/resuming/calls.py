"""One call of `step`, and whether it is the same as a call that was saved."""

import functools
import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

from outlast._model.annotations import annotation_of
from outlast._model.codec import codec_for
from outlast.testing.resuming.code_reading import captured_by, functions_behind
from outlast.testing.resuming.digests import Digester
from outlast.testing.resuming.ledger import SavedStep


@dataclass
class Comparison:
    change: str | None = None
    doubts: list[str] = field(default_factory=list)  # where a change could have gone unseen


def name_of(fn: object) -> str:
    while isinstance(fn, functools.partial):
        fn = fn.func
    name = getattr(fn, "__name__", None)
    return name if isinstance(name, str) else type(fn).__name__


class Call:
    def __init__(
        self,
        fn: Callable[..., Any],
        args: Sequence[object],
        *,
        always: bool,
        rollback: Callable[[Any], object] | None,
        returns: object,
        digester: Digester,
    ) -> None:
        self.fn, self.args, self.always, self.rollback = fn, args, always, rollback
        self.name = name_of(fn)
        self._digester = digester
        keywords: dict[str, object] = {}
        while isinstance(fn, functools.partial):
            args, keywords = (*fn.args, *args), fn.keywords | keywords
            fn = fn.func
        self.target = fn
        self.annotation = annotation_of(fn, "return") if returns is None else returns
        self.codec = codec_for(self.annotation)
        self._owner, self._functions = _take_apart(fn)
        self.is_async = inspect.iscoroutinefunction(fn) or any(
            map(inspect.iscoroutinefunction, self._functions[:1])
        )
        spelling = re.sub(r" at 0x\w+", "", repr(self.annotation))
        self.code = digester.exact([spelling, *map(digester.code.read, self._functions)])
        self._arguments = _by_name(fn, args, keywords)
        self.inputs = {name: digester.digest(value) for name, value in self._inputs().items()}

    def compare(self, saved: SavedStep) -> Comparison:
        if saved.name != self.name:
            return Comparison(f"it takes the place of {saved.name}")
        if saved.always != self.always:
            return Comparison("its always= changed")
        if saved.code != self.code:
            return Comparison("its code changed")
        inputs = self._inputs()
        if odd := sorted(inputs.keys() ^ saved.inputs.keys()):
            return Comparison(f"its {odd[0]} was {'added' if odd[0] in inputs else 'removed'}")
        doubts = []
        for name, value in inputs.items():
            if name in saved.outputs:
                continue
            before, now = saved.inputs[name], self.inputs[name]
            # Blanks go where the saved ones are: a literal 1 may have looked fresh only then.
            if before.blanks.keys() != now.blanks.keys():
                now = self._digester.digest(value, before.blanks)
            if before.hash != now.hash:
                return Comparison(f"its {name} changed")
            for place, blank in before.blanks.items():
                if blank.exact == now.blanks[place].exact:
                    continue
                if set(blank.origins).isdisjoint(now.blanks[place].origins):
                    return Comparison(f"its {name} changed")
                if blank.common:
                    doubts.append(f"its {name} changed, but is taken to come from an always step")
            if now.opaque:
                doubts.append(f"an object in its {name} is compared by type only")
        return Comparison(doubts=list(dict.fromkeys(doubts)))

    def has_inputs_of(self, saved: SavedStep) -> bool:
        """Whether the inputs that both have are the same, whatever became of the code."""
        shared = (self.inputs.keys() & saved.inputs.keys()).difference(saved.outputs)
        return all(self.inputs[name].hash == saved.inputs[name].hash for name in shared)

    def outputs(self) -> list[str]:
        """Once the step has run: the variables that it wrote to, such as a list of calls."""
        return [
            name
            for name, value in self._variables().items()
            if (before := self.inputs.get(name)) is not None
            and self._digester.digest(value, before.blanks).hash != before.hash
        ]

    def _inputs(self) -> dict[str, object]:
        return self._arguments | self._variables()

    def _variables(self) -> dict[str, object]:
        # `lambda: tmp_path` as an always step is the way to declare a value fresh.
        if self.always:
            return {}
        captured = {} if self._owner is None else {"self": self._owner}
        for function in self._functions:
            captured |= captured_by(function)
        return {
            f'variable "{name}"': value
            for name, value in captured.items()
            if not any(value is function for function in self._functions)
        }


def _take_apart(fn: Any) -> tuple[object, list[FunctionType]]:
    """The object that `fn` is bound to, if any, and the functions that it runs."""
    if inspect.ismethod(fn):
        return fn.__self__, functions_behind(fn.__func__)
    if isinstance(fn, type):
        return None, functions_behind(inspect.getattr_static(fn, "__init__"))
    if inspect.isbuiltin(fn):
        return fn.__self__, []
    if functions := functions_behind(fn):
        return None, functions
    return fn, functions_behind(type(fn).__call__)


def _by_name(fn: Any, args: Sequence[object], keywords: dict[str, object]) -> dict[str, object]:
    try:
        named = dict(inspect.signature(fn).bind(*args, **keywords).arguments)
    except (TypeError, ValueError):  # no signature, or a wrong call, which will speak for itself
        named = {str(number): value for number, value in enumerate(args, 1)} | keywords
    return {f'argument "{name}"': value for name, value in named.items()}
