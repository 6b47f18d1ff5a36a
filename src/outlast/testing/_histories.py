"""Replay in CI: capture a run's history, and check today's code against it."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace

from outlast._engine.engine import Engine
from outlast._model.errors import (
    HistoryError,
    InvalidOptionError,
    NonDeterminismError,
    RunNotFoundError,
    SerializationError,
)
from outlast._model.history import RunHistory
from outlast._model.status import Status
from outlast._workflow import faults
from outlast._workflow.decorator import AnyWorkflow, definition_of
from outlast._workflow.definition import Definition, Factory, version_order
from outlast._workflow.faults import Fault
from outlast._workflow.replay import close_soon, replay
from outlast.testing._mocks import seeing_through_mocks

__tracebackhide__ = True


async def capture_history(engine: Engine, id: str) -> RunHistory | None:
    """All that a run has recorded so far, or None if there is no such run."""
    if not isinstance(engine, Engine):
        raise InvalidOptionError(
            f"The engine is a {type(engine).__name__}. Give t.engine, or an open Engine."
        )
    try:
        return await engine.get_history(id)
    except RunNotFoundError:
        return None


async def assert_replayable(
    workflow: AnyWorkflow | Iterable[AnyWorkflow],
    history: RunHistory,
    *,
    factory: Factory | None = None,
    name: str | None = None,
) -> None:
    """Raise `NonDeterminismError` unless the code takes the course that the history recorded.

    No step runs. Of several workflows, the one with the history's name and version is used.
    `factory` and `name` are those of `Engine.register`.
    """
    _require_whole(history)
    if callable(workflow):
        definition = definition_of(workflow, name=name, factory=factory)
        if definition.name != history.workflow:
            raise HistoryError(
                f'The history of run "{history.run_id}" is of another workflow: '
                f'"{history.workflow}", not "{definition.name}". Give that workflow, or pass '
                f'name="{history.workflow}" if this one is registered under that name.'
            )
    else:
        definition = _serving(workflow, history, factory)
    try:
        await _replay(seeing_through_mocks(await _built(definition)), history)
    except Fault as fault:
        raise _error_for(fault, definition, history) from fault.__cause__


def _require_whole(history: object) -> None:
    if history is None:
        raise HistoryError("The history is None, as capture_history gives for an unknown run id.")
    if not isinstance(history, RunHistory):
        raise HistoryError(
            f"The history is a {type(history).__name__}, not a RunHistory. "
            "Read a file with parse_run_history(path.read_bytes())."
        )
    if history.status is Status.COMPLETED and all(e.kind != "end" for e in history._journal):
        raise HistoryError(
            f'The history of run "{history.run_id}" is damaged: the run completed, but its journal '
            "has no end. Export it again with `outlast export ID --out FILE`."
        )


def _serving(
    workflows: Iterable[AnyWorkflow], history: RunHistory, factory: Factory | None
) -> Definition:
    """The workflow to which a worker would give the run."""
    if isinstance(workflows, str) or not isinstance(workflows, Iterable):
        raise InvalidOptionError(
            f"{workflows!r:.60} is not a workflow. Give the function or class, or a list of them."
        )
    definitions = [definition_of(each) for each in workflows]
    fitting = [
        each
        for each in definitions
        if each.name == history.workflow and history.version in (None, each.version)
    ]
    if not fitting:
        given = ", ".join(f'"{each.name}" version "{each.version}"' for each in definitions)
        version = "" if history.version is None else f' version "{history.version}"'
        raise HistoryError(
            f'Run "{history.run_id}" is of workflow "{history.workflow}"{version}, which is not '
            f"among those given ({given or 'none'}). Keep a version until its runs have ended."
        )
    newest = max(fitting, key=lambda each: version_order(each.version))
    return replace(newest, factory=factory) if newest.is_class else newest


async def _built(definition: Definition) -> Definition:
    """A class is built first, since a failure to build it says nothing about the history."""
    if not definition.is_class:
        return definition
    instance = await definition.build()
    return replace(definition, factory=lambda _: instance)


async def _replay(definition: Definition, history: RunHistory) -> None:
    if not history._journal and not history.status.terminal:
        try:
            definition.decode_input(history._input)
        except SerializationError as cause:
            raise faults.undecodable(history.run_id, definition, None, "The input", cause) from None
    try:
        close_soon(await replay(history.run_id, definition, history._input, history._journal))
    finally:
        await asyncio.sleep(0)  # the body unwinds now, and not after the caller has moved on


def _error_for(fault: Fault, definition: Definition, history: RunHistory) -> Exception:
    message = str(fault).replace(" The run is paused; nothing is lost.", "")
    if message.startswith(f'Run "{history.run_id}" cannot be read'):
        return HistoryError(message)
    if history.version not in (None, definition.version):
        message += (
            f'\nThe run is of version "{history.version}", and this code is version '
            f'"{definition.version}". A run keeps its version, so replay it against that one.'
        )
    return NonDeterminismError(message)
