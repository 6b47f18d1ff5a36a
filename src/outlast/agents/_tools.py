"""`@tool`, and the service that says which tools an agent has."""

import functools
import inspect
import re
from collections.abc import Callable
from types import MethodType
from typing import Annotated, Any, Generic, ParamSpec, TypeVar, overload

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.json_schema import GenerateJsonSchema

from outlast._model.annotations import Unresolved, annotation_of
from outlast._model.durations import Duration, optional_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.refusals import one_line
from outlast.agents._scopes import Scoped
from outlast.agents._services import Service
from outlast.agents.models.contract import ToolSchema

P = ParamSpec("P")
R = TypeVar("R")

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")  # what model servers accept
_ARGS_BLOCK = re.compile(r"^(?:Args|Arguments|Parameters):\n((?:[ \t]+.*\n?|\n)*)", re.MULTILINE)
_ARG = re.compile(r"^(\w+)(?: \(.*?\))?:(.*(?:\n[ \t]+.*)*)", re.MULTILINE)
_PARAM = re.compile(r"^:param (?:\S+ )?(\w+):(.*(?:\n[ \t]+.*)*)", re.MULTILINE)


class Tool(Generic[P, R]):
    """A function that a model may call. Called directly, it is that function."""

    def __init__(
        self,
        function: Callable[P, R],
        *,
        name: str | None = None,
        needs_approval: bool = False,
        idempotent: bool = False,
        parallel: bool = False,
        timeout: Duration | None = None,
    ) -> None:
        if not callable(function):
            raise InvalidOptionError(
                f"@tool was given {function!r:.60}. Give a function, and options by keyword."
            )
        functools.update_wrapper(self, function, updated=())
        self.name: str = getattr(function, "__name__", "") if name is None else name
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise InvalidOptionError(
                f"A tool cannot be named {self.name!r:.80}. Give name= of up to 64 ASCII letters, "
                "digits, dashes and underscores."
            )
        if {type(needs_approval), type(idempotent), type(parallel)} != {bool}:
            raise InvalidOptionError(
                f'Tool "{self.name}": needs_approval, idempotent and parallel take True or False.'
            )
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidOptionError(f'Tool "{self.name}" is a generator. Return a list instead.')
        self.function = function
        self.needs_approval = needs_approval
        self.idempotent = idempotent
        self.parallel = parallel
        self.timeout_s: float | None = optional_seconds(timeout, f'timeout of tool "{self.name}"')

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> "Tool[..., R]":
        """As a method it is bound, so that `self` is no parameter for the model."""
        if instance is None or not inspect.isfunction(self.function):
            return self
        return Tool(
            MethodType(self.function, instance),
            name=self.name,
            needs_approval=self.needs_approval,
            idempotent=self.idempotent,
            parallel=self.parallel,
            timeout=self.timeout_s,
        )

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    # Worked out at registration, since an annotation may name a class that is defined later.

    @functools.cached_property
    def schema(self) -> ToolSchema:
        """What the model is told of it."""
        documented = self.function
        while isinstance(documented, functools.partial):
            documented = documented.func
        description, notes = _read_docstring(inspect.getdoc(documented) or "")
        try:
            parameters = self._arguments.model_json_schema(schema_generator=_Untitled)
        except InvalidOptionError:
            raise
        except Exception as error:
            raise InvalidOptionError(
                f'Tool "{self.name}" has a parameter that JSON cannot carry: {one_line(error)}'
            ) from None
        del parameters["title"]
        for name, about in parameters["properties"].items():
            if name in notes:
                about.setdefault("description", notes[name])
        return ToolSchema(self.name, description, parameters)

    @functools.cached_property
    def _arguments(self) -> type[BaseModel]:
        fields: dict[str, Any] = {}
        bound = self.function.keywords if isinstance(self.function, functools.partial) else {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if name in bound:
                continue  # the model must not override what the application has fixed
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise InvalidOptionError(
                    f'Tool "{self.name}" has the parameter "{parameter}", but a model passes '
                    "arguments by name. Give each a plain name."
                )
            if isinstance(annotation := annotation_of(self.function, name), Unresolved):
                raise InvalidOptionError(
                    f'Tool "{self.name}" has the annotation "{annotation.text}", which cannot be '
                    f"resolved: {annotation.cause}. Import it at run time."
                )
            default = ... if parameter.default is parameter.empty else parameter.default
            # Under an alias, because a model class reserves names such as "json" and "copy".
            fields[f"p{len(fields)}"] = Annotated[annotation, Field(alias=name)], default
        return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


class _Untitled(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # titles repeat the names, and cost tokens


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The description, and what an `Args:` block or `:param` lines say of each parameter."""
    found = _PARAM.findall(text)
    if block := _ARGS_BLOCK.search(text):
        found += _ARG.findall(inspect.cleandoc("\n" + block[1]))
    description = _PARAM.sub("", _ARGS_BLOCK.sub("", text)).strip()
    return description, {name: " ".join(about.split()) for name, about in found}


@overload
def tool(function: Callable[P, R], /) -> Tool[P, R]: ...
@overload
def tool(
    *,
    name: str | None = None,
    needs_approval: bool = False,
    idempotent: bool = False,
    parallel: bool = False,
    timeout: Duration | None = None,
) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a plain or async function. Its annotations and docstring are its schema.

    A call that `needs_approval` waits for a person. One that a crash cut off runs again only if
    it is `idempotent`. Neighbouring calls that are marked `parallel` run together.
    """
    return functools.partial(Tool, **options) if function is None else Tool(function, **options)


class Tools(Service):
    """The service that says which tools an agent has."""

    _place = "tools"

    def __init__(self) -> None:
        self._tools: Scoped[Tool[..., Any]] = Scoped("tool")

    def register(
        self, function: Callable[..., Any], *, agent_id: str | None = None
    ) -> Callable[[], None]:
        """A bare function counts as a tool with no options."""
        added = function if isinstance(function, Tool) else Tool(function)
        return self._tools.add(added.schema.name, added, agent_id)

    def tools_for(self, agent_id: str) -> list[Tool[..., Any]]:
        """The shared tools and that agent's own. Override it to offer others."""
        return self._tools.of(agent_id)
