"""`outlast start`: enqueues a run for a worker."""

import asyncio
import contextlib
import difflib
from typing import Any

import click
from click.shell_completion import CompletionItem

from outlast import Engine, InvalidInputError, OutlastError, RawJson, RunInfo, RunNotFoundError
from outlast._showing.values import summary_json
from outlast.cli._blobs import blobs_given, stand_in_for
from outlast.cli._catalog import Catalog
from outlast.cli._completion.files import is_workflow, targets
from outlast.cli._completion.stored import workflow_names
from outlast.cli._database import open_or_create, require_lasting
from outlast.cli._exits import Exit, Mistake, Stop
from outlast.cli._inputs import read_input
from outlast.cli._kinds import Number, Seconds
from outlast.cli._modules import split_target
from outlast.cli._options import common_options, input_option
from outlast.cli._prospects import tell_prospects
from outlast.cli._streams import Stdout, note

_TOP_PRIORITY = 2**31 - 1


def _workflows(context: click.Context, target: click.Parameter, typed: str) -> list[CompletionItem]:
    found = targets(is_workflow)(context, target, typed)
    with contextlib.suppress(OutlastError):  # there may be no database yet
        found += workflow_names(context, target, typed)
    return found


@click.command(short_help="Start a run, for a worker to take.")
@click.argument("target", metavar="WORKFLOW|MODULE[:WORKFLOW]", shell_complete=_workflows)
@input_option
@click.option("--id", "run_id", metavar="ID", help="The run's id.  [default: a random one]")
@click.option(
    "--priority",
    type=Number(-_TOP_PRIORITY, _TOP_PRIORITY),
    default=0,
    show_default=True,
    help="Runs with a higher one are taken first.",
)
@click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="A tag for the run. May be repeated."
)
@click.option("--delay", "delay_s", type=Seconds(), help="Begin only after, say, 90s or 1h.")
@common_options
def start(
    target: str,
    input: str | None,
    run_id: str | None,
    priority: int,
    tags: tuple[str, ...],
    delay_s: float | None,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Start a run, print its id, and do not wait for it.

    MODULE is a file (app.py) or a module (shop.workflows). With it, the input is checked now. With
    the name of the WORKFLOW alone no code is imported, and the worker checks it.
    """
    raw_input = None if input is None else read_input(input)
    options: dict[str, Any] = {"id": run_id, "priority": priority, "tags": tags, "delay": delay_s}

    async def carry_out() -> tuple[RunInfo, bool, str]:
        workflow = await _rehearse(target, raw_input, options)
        client = Engine(url, namespace=namespace, work=False, setup="if-empty", blobs=blobs_given())
        await open_or_create(require_lasting(client))
        try:
            is_new = run_id is None or not await _exists(client, run_id)
            run = await client.start(workflow, raw_input, **options)
            info = await client.get_run(run.id, read_blobs=False)
            return info, is_new, await _suggestion(client, info)
        finally:
            await client.close()

    stdout = Stdout.reserved()
    run, is_new, suggestion = asyncio.run(carry_out())
    if as_json:
        stdout.json(summary_json(run))
    else:
        stdout.lines([run.id])
    if not is_new:
        raise Stop(Exit.NOTHING_DONE, f'Run "{run.id}" was started before, and is {run.status}.')
    note(f'Started run "{run.id}".')
    tell_prospects(run, "begins", suggestion)


async def _rehearse(target: str, input: RawJson | None, options: dict[str, Any]) -> Any:
    """Gives what to start. It is tried in memory, so that a mistake creates no database."""
    module, name = split_target(target)
    async with Engine("memory://", work=False, blobs=stand_in_for(blobs_given())) as engine:
        if not module or not (name or module.endswith(".py")):
            await engine.start(module or name, input, **options)
            return module or name
        catalog = Catalog(module, None)
        name, chosen = catalog.choose(name)
        catalog.register(engine, name)
        try:
            run = await engine.start(name if chosen is None else chosen.workflow, input, **options)
        except InvalidInputError as error:
            if input is not None:
                raise
            raise Mistake(f'A run of "{name}" needs --input. {error}') from None
        entry = catalog.find(name, (await engine.get_run(run.id)).version)
        assert entry is not None
        return entry.workflow


async def _suggestion(client: Engine, run: RunInfo) -> str:
    """A name alone is checked by nobody, so a misspelt one would wait for ever."""
    if run.served or run.version is not None:
        return ""
    names = {name for worker in await client.list_workers() for name, _ in worker.workflows}
    close = difflib.get_close_matches(run.workflow, sorted(names), 1, 0.8)
    return f'Did you mean "{close[0]}"? Then cancel this run.' if close else ""


async def _exists(client: Engine, run_id: str) -> bool:
    try:
        await client.get_run(run_id, read_blobs=False)
    except RunNotFoundError:
        return False
    return True
