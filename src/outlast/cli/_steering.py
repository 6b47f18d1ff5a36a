"""`outlast signal`, `publish`, `cancel`, `retry` and `fork`: commands to runs that exist."""

import asyncio
import re
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

import click

from outlast import Engine, RawJson, RunFinishedError, RunInfo, RunStateError, Status
from outlast._showing.values import summary_json
from outlast.cli._completion.files import json_file
from outlast.cli._completion.stored import signal_names
from outlast.cli._database import opened_for, reader, require_lasting
from outlast.cli._exits import Exit, Stop
from outlast.cli._inputs import read_input
from outlast.cli._options import common_options, run_argument
from outlast.cli._prospects import tell_prospects
from outlast.cli._streams import Stdout, note

T = TypeVar("T")

_payload_argument = click.argument(
    "payload", metavar="[JSON|@FILE|@-]", required=False, shell_complete=json_file
)
_once_option = click.option(
    "--id", "once", metavar="ID", help="An id for this sending, so that a repeat changes nothing."
)


@click.command(short_help="Send a signal to a run.")
@run_argument
@click.argument("name", shell_complete=signal_names)
@_payload_argument
@_once_option
@common_options
def signal(
    run_id: str,
    name: str,
    payload: str | None,
    once: str | None,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Send the signal NAME to a run, which keeps it until it waits for it.

    Its payload is JSON, a file of it, or stdin.
    """
    value = _payload(payload)

    async def send(engine: Engine) -> RunInfo:
        if not await engine.signal(run_id, name, value, id=once):
            raise Stop(Exit.NOTHING_DONE, f'Run "{run_id}" has had the signal "{once}" before.')
        return await engine.get_run(run_id, read_blobs=False)

    run = _carry_out(url, namespace, run_id, send)
    _report(run, f'Sent the signal "{name}" to run "{run_id}".', as_json)
    # A run that has already woken waits for nothing.
    awaited = [wait.name for wait in run.waiting_for if wait.kind == "signal"]
    if awaited and name not in awaited:
        note(f'It is waiting for "{awaited[0]}", and keeps "{name}" until it asks for that.')
    tell_prospects(run, "reads it")


@click.command(short_help="Publish an event.")
@click.argument("name")
@_payload_argument
@_once_option
@common_options
def publish(
    name: str, payload: str | None, once: str | None, url: str | None, namespace: str, as_json: bool
) -> None:
    """Publish the event NAME to the runs that wait for it and the workflows that it starts.

    Its payload is JSON, a file of it, or stdin. With no taker, it is kept for the first.
    """
    value = _payload(payload)
    if not _carry_out(url, namespace, None, lambda engine: engine.publish(name, value, id=once)):
        raise Stop(Exit.NOTHING_DONE, f'"{name}" has been published with the id "{once}" before.')
    if as_json:
        Stdout(sys.stdout).json({"name": name, "id": once})
    note(f'Published the event "{name}".')


@click.command(short_help="Ask a run to stop.")
@run_argument
@click.option("--force", is_flag=True, help="End it at once: no code runs, and nothing is undone.")
@common_options
def cancel(run_id: str, force: bool, url: str | None, namespace: str, as_json: bool) -> None:
    """Ask a run to stop. Its worker cancels the children that it awaits, and undoes its steps."""

    async def ask(engine: Engine) -> tuple[bool, RunInfo]:
        return await engine.cancel(run_id, force=force), await engine.get_run(
            run_id, read_blobs=False
        )

    was_unfinished, run = _carry_out(url, namespace, run_id, ask)
    if not was_unfinished:
        raise Stop(Exit.NOTHING_DONE, f'Run "{run_id}" has already ended: it is {run.status}.')
    done = "Cancelled run {}." if run.status is Status.CANCELLED else "Asked run {} to stop."
    _report(run, done.format(f'"{run_id}"'), as_json)
    tell_prospects(run, "stops", "--force ends it now, and undoes nothing.")


@click.command(short_help="Have a failed run go on from before its failure.")
@run_argument
@click.option("--accept-args", is_flag=True, help="Stop comparing recorded steps' arguments.")
@common_options
def retry(run_id: str, accept_args: bool, url: str | None, namespace: str, as_json: bool) -> None:
    """Have a failed, cancelled, dead or blocked run go on, under the same id.

    Steps that failed or were undone run again, and other results are kept.
    """

    async def restart(engine: Engine) -> RunInfo:
        await engine.retry(run_id, accept_args=accept_args)
        return await engine.get_run(run_id, read_blobs=False)

    run = _carry_out(url, namespace, run_id, restart)
    _report(run, f'Retrying run "{run_id}", as generation {run.generation}.', as_json)
    tell_prospects(run, "goes on")


@click.command(short_help="Start a new run from part of another.")
@run_argument
@click.option(
    "--from-step",
    metavar="N|NAME",
    required=True,
    help="The first step to run again, as `outlast show` has it.",
)
@click.option("--id", "new_id", metavar="ID", help="The new run's id.  [default: a random one]")
@common_options
def fork(
    run_id: str, from_step: str, new_id: str | None, url: str | None, namespace: str, as_json: bool
) -> None:
    """Start a new run that has this one's results up to a step, and print its id."""
    step = int(from_step) if re.fullmatch(r"[0-9]{1,15}", from_step) else from_step

    async def start(engine: Engine) -> RunInfo:
        forked = await engine.fork(run_id, from_step=step, new_id=new_id)
        return await engine.get_run(forked.id, read_blobs=False)

    run = _carry_out(url, namespace, run_id, start)
    if not as_json:
        Stdout(sys.stdout).lines([run.id])
    _report(run, f'Forked run "{run_id}" as "{run.id}".', as_json)
    tell_prospects(run, "goes on")


def _payload(given: str | None) -> RawJson | None:
    return None if given is None else read_input(given, "payload")


def _carry_out(
    url: str | None, namespace: str, run_id: str | None, command: Callable[[Engine], Awaitable[T]]
) -> T:
    async def connect_and_carry_out() -> T:
        async with opened_for(require_lasting(reader(url, namespace)), run_id) as engine:
            return await command(engine)

    try:
        return asyncio.run(connect_and_carry_out())
    except (RunFinishedError, RunStateError) as error:
        raise Stop(Exit.NOTHING_DONE, str(error)) from None


def _report(run: RunInfo, done: str, as_json: bool) -> None:
    if as_json:
        Stdout(sys.stdout).json(summary_json(run))
    note(done)
