"""What is known about a workflow: its code, its options and how its values are stored."""

import contextlib
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import cached_property
from typing import Any, TypeAlias

from outlast._model.annotations import Unresolved, annotation_of
from outlast._model.codec import UNTYPED, Codec, codec_for
from outlast._model.errors import (
    InvalidInputError,
    InvalidOptionError,
    SerializationError,
    WorkflowCodeError,
)
from outlast._model.limits import check_name, key_text
from outlast._model.runs import RawJson
from outlast._workflow.schedules import Schedule
from outlast._workflow.sites import Site
from outlast._workflow.steps import StepShapes

Factory: TypeAlias = Callable[[Any], object]

MAX_TAGS = 64
_SOME_TICK = datetime(2030, 1, 1, 9, 30, tzinfo=timezone(timedelta(hours=1)))


@dataclass(frozen=True)
class Definition:
    """A workflow's code, under a name and a version."""

    target: Any  # an async function, or a class with an async `run`
    name: str
    version: str
    tags: tuple[str, ...]
    input_parameter: inspect.Parameter | None
    local_names: Mapping[str, object]
    factory: Factory | None = None
    timeout_s: float | None = None
    singleton: Callable[[Any], object] | None = None
    concurrency: int | None = None
    routes: tuple[tuple[type[Exception], "Definition"], ...] = ()
    trigger: str | None = None
    schedule: Schedule | None = None

    @property
    def is_class(self) -> bool:
        return isinstance(self.target, type)

    @property
    def function(self) -> Any:
        return self.target.run if self.is_class else self.target

    @property
    def home(self) -> str:
        return str(self.target.__module__)

    @cached_property
    def site(self) -> Site:
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        return (self.home, 0) if code is None else (code.co_filename, code.co_firstlineno)

    @cached_property
    def step_shapes(self) -> StepShapes:
        return StepShapes()

    # The codecs wait for their first use, since an annotation may name a class defined later.

    @cached_property
    def input_codec(self) -> Codec:
        parameter = self.input_parameter
        return UNTYPED if parameter is None else self._codec(parameter.name)

    @cached_property
    def output_codec(self) -> Codec:
        return self._codec("return")

    def _codec(self, name: str) -> Codec:
        annotation = annotation_of(self.function, name, self.local_names)
        if isinstance(annotation, Unresolved):
            raise WorkflowCodeError(
                f'Workflow "{self.name}" has the annotation "{annotation.text}", which cannot be '
                f"resolved: {annotation.cause}. Import it at run time, not under TYPE_CHECKING."
            )
        return codec_for(annotation)

    def encode_input(self, value: object) -> str:
        """Check a caller's input against the annotation, and encode it."""
        what = f'The input of workflow "{self.name}"'
        parameter = self.input_parameter
        if isinstance(value, RawJson):
            value = self.input_codec.parse(value.text, what)
        if parameter is None and value is not None:
            raise InvalidInputError(f'Workflow "{self.name}" takes no input. Start it without one.')
        if value is None and parameter is not None and parameter.default is not parameter.empty:
            value = parameter.default
            if value is None:
                return "null"
        return self.input_codec.encode(self.input_codec.coerce(value, what), what)

    def decode_input(self, text: str) -> tuple[object, ...]:
        """The arguments that follow `ctx`."""
        parameter = self.input_parameter
        if parameter is None or (text == "null" and parameter.default is not parameter.empty):
            return ()
        return (self.input_codec.decode(text),)

    def require_input_for_ticks(self) -> None:
        if self.schedule is None or (parameter := self.input_parameter) is None:
            return
        with contextlib.suppress(InvalidInputError, SerializationError):
            if self.decode_input(self.encode_input(_SOME_TICK)) == (_SOME_TICK,):
                return
        raise InvalidOptionError(
            f'Workflow "{self.name}" has a schedule, so its input is the time of the tick, which '
            f'"{parameter.name}" cannot hold. Write {parameter.name}: datetime, or take no input.'
        )

    def singleton_key(self, input_text: str) -> str | None:
        """None for a run that need not wait for others."""
        if self.singleton is None:
            return None
        what = f'The singleton key of workflow "{self.name}"'
        try:
            key = self.singleton(next(iter(self.decode_input(input_text)), self._default_input))
        except Exception as error:
            raise InvalidInputError(f"{what} cannot be worked out: {error!r:.200}") from error
        return None if key is None else f"{self.name}/{key_text(key, what)}"

    @property
    def _default_input(self) -> object:
        return None if self.input_parameter is None else self.input_parameter.default

    def route_for(self, error: BaseException) -> "Definition | None":
        """The `on_error` workflow of the error's nearest class."""
        routes = dict(self.routes)
        return next((routes[each] for each in type(error).__mro__ if each in routes), None)

    async def entry_point(self) -> Any:
        """The body's function. A class is built anew each time, so its state replays too."""
        return (await self.build()).run if self.is_class else self.target

    async def build(self) -> Any:
        """A new instance of a class workflow."""
        if self.factory is not None:
            instance = self.factory(self.target)
            return await instance if inspect.isawaitable(instance) else instance
        try:
            return self.target()
        except TypeError as error:
            raise WorkflowCodeError(
                f'Workflow "{self.name}" cannot be built: {error}. Pass factory=, as in '
                f"engine.register({self.target.__name__}, factory=...)."
            ) from error


def check_tags(tags: Iterable[str]) -> tuple[str, ...]:
    if isinstance(tags, str):
        raise InvalidOptionError(f"tags takes several texts. Write tags=[{tags!r:.60}].")
    if not isinstance(tags, Iterable):
        raise InvalidOptionError(f'tags is {tags!r:.40}. Give a list, such as tags=["urgent"].')
    checked = tuple(dict.fromkeys(check_name(tag, "tag") for tag in tags))
    if len(checked) > MAX_TAGS:
        raise InvalidOptionError(f"{len(checked)} tags are too many. Give at most {MAX_TAGS}.")
    return checked


def version_order(version: str) -> list[tuple[str, int]]:
    """A sort key by which "10" is newer than "9", and "1.10" than "1.9"."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", version)]


def takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except TypeError:
        return False
    except ValueError:
        pass  # some built-in functions have no signature
    return True
