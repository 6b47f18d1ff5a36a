"""The `Agents` that `outlast chat` is given, and the engine that it opens for them."""

import inspect
from collections.abc import Callable
from typing import Any

from outlast import Engine, OutlastError
from outlast._showing.tracebacks import brief_exception
from outlast.agents import Agents
from outlast.cli._blobs import blobs_given
from outlast.cli._engines import engine_from
from outlast.cli._exits import Mistake
from outlast.cli._modules import named_by

_REMEDY = "Name an Agents object, or a function that takes an engine and returns one."


async def agents_from(target: str, place: dict[str, Any]) -> tuple[Agents, Engine]:
    """The engine is not yet open. It is theirs, or a copy if the command overrides an option."""
    found = named_by(target, "agents", _REMEDY)
    what, offered = "is", None
    if callable(found):
        offered = await engine_from(None, place)
        what, found = "returns", await _call(target, found, offered)
    if not isinstance(found, Agents):
        kind = "None" if found is None else f"a value of the type {type(found).__name__}"
        raise Mistake(f"{target} {what} {kind}. {_REMEDY}")
    engine, own_blobs = found.engine, found.engine.options["blobs"]
    if engine is offered:
        return found, engine
    blobs = blobs_given(own_blobs)
    # Tools may use the engine that they know, so it is copied only if need be.
    is_overridden = bool(place) or blobs is not own_blobs
    return found, engine.with_options(blobs=blobs, **place) if is_overridden else engine


async def _call(target: str, function: Callable[..., object], engine: Engine) -> object:
    try:
        inspect.signature(function).bind(engine)
    except (TypeError, ValueError):
        raise Mistake(f"{target} cannot be called with an engine alone. {_REMEDY}") from None
    try:
        made = function(engine)
        return await made if inspect.isawaitable(made) else made
    except OutlastError:
        raise
    except (Exception, SystemExit) as error:
        raise Mistake(f"Calling {target} failed.\n{brief_exception(error)}") from None
