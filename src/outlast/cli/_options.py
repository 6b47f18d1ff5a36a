"""The options that every command takes."""

from collections.abc import Callable
from typing import TypeVar

import click

from outlast.cli._blobs import blobs_option

Command = TypeVar("Command", bound=Callable[..., None])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")

_COMMON = (
    click.option(
        "--url", metavar="URL", help="The database.  [default: $OUTLAST_URL, then outlast.db]"
    ),
    click.option(
        "--namespace",
        metavar="NAME",
        default="default",
        show_default=True,
        help="The part of the database to use.",
    ),
    blobs_option,
    json_option,
)


def common_options(command: Command) -> Command:
    for option in reversed(_COMMON):
        command = option(command)
    return command


generation_option = click.option(
    "--generation",
    metavar="N",
    type=click.IntRange(min=1),
    help="An earlier generation, which a retry ended.",
)

factory_option = click.option(
    "--factory",
    metavar="MODULE:NAME",
    help="A function that is given a workflow's class and returns an instance.",
)
