"""Gathers the commands, and turns whatever stops one into a message and an exit code."""

import io
import itertools
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from outlast import HistoryError, OutlastError, StoreError
from outlast.cli._chat import chat
from outlast.cli._completion.shells import SCRIPTS, answers
from outlast.cli._copy import copy
from outlast.cli._exits import Exit, Stop
from outlast.cli._export import export
from outlast.cli._lint.command import lint
from outlast.cli._list import list_runs
from outlast.cli._outbox import outbox
from outlast.cli._replay import replay
from outlast.cli._run import run
from outlast.cli._show import show
from outlast.cli._start import start
from outlast.cli._steering import cancel, fork, publish, retry, signal
from outlast.cli._streams import Stdout, note, one_command, tell_programs
from outlast.cli._ui import ui
from outlast.cli._worker import worker

_SECTIONS: dict[str, list[click.Command]] = {
    "Run workflows": [run, worker, start, chat],
    "Look into runs": [list_runs, show, ui, export],
    "Steer runs": [signal, publish, cancel, retry, fork],
    "Check code": [lint, replay],
    "Look after data": [copy, outbox],
}
_EPILOG = """`outlast COMMAND --help` tells more. Options go after the command.

Exit codes: 0 done, 1 failed, 2 a mistake in the command, 3 the database or the output cannot be
used, 4 blocked, 5 nothing was done, 124 timed out, 130 or 143 stopped, 141 the pipe was closed.
"""


class _Root(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for heading, commands in _SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(f"{c.name:{width}}", c.short_help or "") for c in commands])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            if not any(error.option_name in each.opts for each in show.params):
                raise
            raise click.UsageError(f"Put {error.option_name} after the command.", ctx) from None


def _print_script(context: click.Context, _option: click.Parameter, shell: str | None) -> None:
    if shell is not None and not context.resilient_parsing:
        Stdout(sys.stdout).lines([SCRIPTS[shell]])
        context.exit()


@click.group(
    cls=_Root,
    commands=[command for commands in _SECTIONS.values() for command in commands],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.option(
    "--completion",
    metavar="SHELL",
    type=click.Choice(list(SCRIPTS)),
    expose_value=False,
    callback=_print_script,
    help="Print the script that completes commands in bash, zsh or fish. For ~/.bashrc: "
    'eval "$(outlast --completion bash)"',
)
@click.version_option(package_name="outlast", message="%(prog)s %(version)s")
def outlast() -> None:
    """Run workflows that survive crashes, and look into their runs."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Carry out a command line, by default this process's, and exit."""
    words = sys.argv[1:] if args is None else args
    with one_command(as_json="--json" in itertools.takewhile("--".__ne__, words)):
        try:
            if shell := os.environ.get("_OUTLAST_SHELL"):
                Stdout(sys.stdout).lines(answers(outlast, shell))
            else:
                _carry_out(args)
        except click.ClickException as error:
            error.show(usage := io.StringIO())
            note(usage.getvalue().rstrip())
            tell_programs(Exit.MISTAKE, error.format_message())
            sys.exit(Exit.MISTAKE)
        except Stop as stop:
            if str(stop):
                note(f"Error: {stop}")
            tell_programs(stop.code, str(stop))
            sys.exit(stop.code)
    sys.exit(Exit.OK)


def _carry_out(args: Sequence[str] | None) -> None:
    try:
        outlast.main(args, prog_name="outlast", standalone_mode=False)
    except click.Abort:
        raise Stop(Exit.INTERRUPTED) from None
    except (StoreError, HistoryError) as error:
        raise Stop(Exit.STORAGE, str(error)) from None
    except OutlastError as error:
        raise Stop(Exit.MISTAKE, str(error)) from None
