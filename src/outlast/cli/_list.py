"""`outlast list`: runs, newest first."""

import asyncio
import contextlib
import shlex
import sys

import click

from outlast import RunSummary, Status
from outlast._showing.runs import detail_of
from outlast._showing.text import columns
from outlast._showing.values import summary_json
from outlast.cli._completion.stored import run_ids, workflow_names
from outlast.cli._database import each_run, reader
from outlast.cli._kinds import Members, Number
from outlast.cli._options import common_options
from outlast.cli._streams import Stdout, note


@click.command("list", short_help="List runs, newest first.")
@click.option(
    "--status",
    "statuses",
    type=Members(Status, "status"),
    multiple=True,
    help=f"Only runs with one of these, with commas between them: {', '.join(Status)}.",
)
@click.option(
    "--workflow",
    metavar="WORKFLOW",
    shell_complete=workflow_names,
    help="Only runs of this workflow.",
)
@click.option("--tag", metavar="TAG", help="Only runs with this tag.")
@click.option(
    "--parent", metavar="ID", shell_complete=run_ids, help="Only the children of this run."
)
@click.option(
    "--limit", type=Number(most=10**9), default=50, show_default=True, help="The most runs to list."
)
@click.option(
    "--after",
    metavar="ID",
    shell_complete=run_ids,
    help="Begin after this run, the last of the page before.",
)
@common_options
def list_runs(
    statuses: tuple[list[Status], ...],
    workflow: str | None,
    tag: str | None,
    parent: str | None,
    limit: int,
    after: str | None,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """List runs, newest first, with what each waits for or why it stopped."""
    stdout = Stdout(sys.stdout)
    wanted = tuple(status for given in statuses for status in given) or None

    async def read_one_too_many() -> list[RunSummary]:
        found: list[RunSummary] = []
        async with reader(url, namespace) as engine:
            matching = each_run(
                engine, status=wanted, workflow=workflow, tag=tag, parent=parent, after=after
            )
            async with contextlib.aclosing(matching):
                async for run in matching:
                    found.append(run)
                    if len(found) > limit:
                        break
            if parent is not None and not found:
                # A mistyped id is not a run without children.
                await engine.get_run(parent, read_blobs=False)
        return found

    found = asyncio.run(read_one_too_many())
    runs = found[:limit]
    if as_json:
        stdout.json([summary_json(run) for run in runs])
    elif runs:
        heading = ("ID", "WORKFLOW", "STATUS", "STARTED (UTC)", "")
        stdout.lines(columns([heading, *map(_row, runs)], stdout.width))
    else:
        filtered = wanted or workflow or tag or parent or after
        note(f'No {"such " if filtered else ""}runs in the namespace "{namespace}".')
    if len(found) > limit:
        note(f"There are more. For the next page, add --after {shlex.quote(runs[-1].id)}")


def _row(run: RunSummary) -> tuple[str, ...]:
    workflow = run.workflow if run.version in (None, "1") else f"{run.workflow} v{run.version}"
    return (
        str(run.id),
        str(workflow),
        run.status,
        f"{run.created_at:%Y-%m-%d %H:%M:%S}",
        detail_of(run),
    )
