"""Gathers the commands, and turns whatever stops one into a message and an exit code."""

import io
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from outlast import HistoryError, OutlastError, StoreError
from outlast.cli._chat import chat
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
from outlast.cli._streams import note
from outlast.cli._ui import ui
from outlast.cli._worker import worker


@click.group(
    commands=[
        *(run, worker, chat, start, signal, publish, cancel, retry, fork),
        *(list_runs, show, ui, export, replay, lint, copy, outbox),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="outlast", message="%(prog)s %(version)s")
def outlast() -> None:
    """Run workflows that survive crashes, and look into their runs."""


def main(args: Sequence[str] | None = None) -> NoReturn:
    """Carry out a command line, by default this process's, and exit."""
    try:
        outlast.main(args, prog_name="outlast", standalone_mode=False)
    except click.ClickException as error:
        error.show(usage := io.StringIO())
        note(usage.getvalue().rstrip())
        sys.exit(Exit.MISTAKE)
    except click.Abort:
        sys.exit(Exit.INTERRUPTED)
    except Stop as stop:
        _fail(stop.code, stop)
    except (StoreError, HistoryError) as error:
        _fail(Exit.STORAGE, error)
    except OutlastError as error:
        _fail(Exit.MISTAKE, error)
    sys.exit(Exit.OK)


def _fail(code: Exit, error: Exception) -> NoReturn:
    if str(error):
        note(f"Error: {error}")
    sys.exit(code)
