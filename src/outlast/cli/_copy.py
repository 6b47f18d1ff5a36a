"""`outlast copy`: moves a stopped deployment to another database."""

import sys
import time

import click

from outlast._showing.text import count
from outlast.cli._completion.files import files
from outlast.cli._database import default_url
from outlast.cli._exits import Exit, Stop
from outlast.cli._options import json_option
from outlast.cli._streams import Stdout, note
from outlast.stores import copy_store

_NOTE_EVERY_S = 5.0


@click.command(short_help="Copy a stopped deployment to an empty database.")
@click.option(
    "--to",
    "target",
    metavar="URL",
    required=True,
    shell_complete=files(),
    help="The empty database, which gets all or nothing.",
)
@click.option(
    "--from",
    "--url",
    "source",
    metavar="URL",
    shell_complete=files(),
    help="The database to read.  [default: $OUTLAST_URL, then outlast.db]",
)
@json_option
def copy(source: str | None, target: str, as_json: bool) -> None:
    """Copy every run of every namespace, unfinished ones included, to an empty database.

    Stop all workers and clients first. Your own tables are not copied.
    """
    stdout, noted_at = Stdout(sys.stdout), time.monotonic()

    def on_progress(done: int, total: int) -> None:
        nonlocal noted_at
        if time.monotonic() - noted_at >= _NOTE_EVERY_S:
            noted_at = time.monotonic()
            note(f"Copied {done:,} of {count(total, 'row')}.")

    try:
        rows = copy_store(
            default_url() if source is None else source, target, on_progress=on_progress
        )
    except KeyboardInterrupt:
        note("Stopped. The target has all of the copy or none of it; give the same command to see.")
        raise Stop(Exit.INTERRUPTED) from None
    if as_json:
        stdout.json(rows)
    else:
        copied = f"{count(rows['runs'], 'run')}, {count(sum(rows.values()), 'row')} in all"
        stdout.lines([f"Copied {copied}, and checked the counts."])
    note(
        "Tables of your own were not copied: move those that ctx.transaction uses before you start "
        "workers on the target. Start none on the source, or its unfinished runs will run twice."
    )
