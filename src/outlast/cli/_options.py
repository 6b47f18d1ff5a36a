"""The options and arguments that several commands take."""

from collections.abc import Callable
from typing import TypeVar

import click

from outlast.cli._blobs import blobs_option
from outlast.cli._completion.files import files, is_function, json_file, targets
from outlast.cli._completion.stored import run_ids
from outlast.cli._kinds import Number

Command = TypeVar("Command", bound=Callable[..., None])


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")

common_options = _together(
    click.option(
        "--url",
        metavar="URL",
        shell_complete=files(),
        help="The database: a path or a URL.  [default: $OUTLAST_URL, then outlast.db]",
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

# So that a script can give the same --url to every command.
no_database_options = _together(
    click.option(
        "--url", metavar="URL", expose_value=False, help="Ignored, since this looks at no runs."
    ),
    json_option,
)

run_argument = click.argument("run_id", metavar="ID", shell_complete=run_ids)

input_option = click.option(
    "--input",
    metavar="JSON|@FILE|@-",
    shell_complete=json_file,
    help="The input: JSON, a file of it, or stdin.",
)

generation_option = click.option(
    "--generation", type=Number(most=10**15), help="An earlier generation, which a retry ended."
)

factory_option = click.option(
    "--factory",
    metavar="MODULE:NAME",
    shell_complete=targets(is_function),
    help="A function that is given a workflow's class and returns an instance.",
)
