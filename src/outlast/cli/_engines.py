"""The engine that a command works with: the user's own, or a plain one."""

import inspect
from typing import Any

import click
from click.core import ParameterSource

from outlast import Engine, OutlastError, SyncEngine
from outlast._showing.tracebacks import brief_exception
from outlast.cli._blobs import blobs_given
from outlast.cli._exits import Mistake
from outlast.cli._modules import named_by


def place_given(url: str | None, namespace: str) -> dict[str, Any]:
    """Those of `--url` and `--namespace` that were given, and so override an engine's own."""
    given: dict[str, Any] = {} if url is None else {"url": url}
    source = click.get_current_context().get_parameter_source("namespace")
    return given if source is ParameterSource.DEFAULT else {**given, "namespace": namespace}


async def engine_from(target: str | None, options: dict[str, Any]) -> Engine:
    """Not yet open. `target` is the `MODULE:NAME` of an engine, or of a function that gives one."""
    if target is None:
        return Engine(setup="if-empty", blobs=blobs_given(), **options)
    engine = await _load(target)
    if not engine.options["work"]:
        raise Mistake(f"{target} has work=False, so it would run nothing. Name one that works.")
    return engine.with_options(blobs=blobs_given(engine.options["blobs"]), **options)


async def _load(target: str) -> Engine:
    found = named_by(target, "engine")
    what = "is"
    if callable(found):
        what, found = "returns", await _call(target, found)
    if isinstance(found, Engine):
        return found
    kind = "None" if found is None else f"a {type(found).__name__}"
    remedy = "; it takes the same options" if isinstance(found, SyncEngine) else ""
    raise Mistake(
        f"{target} {what} {kind}. Name an Engine, or a function that returns one{remedy}."
    )


async def _call(target: str, function: Any) -> object:
    try:
        inspect.signature(function).bind()
    except (TypeError, ValueError):
        raise Mistake(
            f"{target} is not an Engine, nor a function that returns one and needs no arguments."
        ) from None
    try:
        made = function()
        return await made if inspect.isawaitable(made) else made
    except OutlastError:
        raise
    except (Exception, SystemExit) as error:
        raise Mistake(f"Calling {target} failed.\n{brief_exception(error)}") from None
