"""Completes what is in the database that the line so far names, which is only read."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from typing import Any

import click
from click.shell_completion import CompletionItem

from outlast import Engine
from outlast.cli._completion.files import Completer

_MOST_RUNS = 100

_Finder = Callable[[Engine, dict[str, Any], str], Awaitable[list[CompletionItem]]]


def _from_the_database(find: _Finder) -> Completer:
    def complete(context: click.Context, _: click.Parameter, typed: str) -> list[CompletionItem]:
        given = context.params
        url = None if given["url"] is None else os.path.expandvars(given["url"])

        async def read() -> list[CompletionItem]:
            async with Engine(url, namespace=given["namespace"], work=False, setup="never") as it:
                return await find(it, given, typed)

        return asyncio.run(read())

    return complete


@_from_the_database
async def run_ids(engine: Engine, _given: dict[str, Any], typed: str) -> list[CompletionItem]:
    runs = await (
        engine.find_runs(typed, limit=_MOST_RUNS) if typed else engine.list_runs(limit=_MOST_RUNS)
    )
    found = [CompletionItem(run.id, help=f"{run.workflow}, {run.status}") for run in runs]
    # Or the shell would fill in a beginning that only those that were read have in common.
    return found if len(runs) < _MOST_RUNS else [*found, CompletionItem(typed, help="and more")]


@_from_the_database
async def workflow_names(engine: Engine, _given: dict[str, Any], _: str) -> list[CompletionItem]:
    names = {name for worker in await engine.list_workers() for name, _version in worker.workflows}
    names |= {run.workflow for run in await engine.list_runs(limit=_MOST_RUNS)}
    return list(map(CompletionItem, sorted(names)))


@_from_the_database
async def signal_names(engine: Engine, given: dict[str, Any], _: str) -> list[CompletionItem]:
    run = await engine.get_run(given["run_id"], read_blobs=False)
    return [CompletionItem(wait.name or "") for wait in run.waiting_for if wait.kind == "signal"]
