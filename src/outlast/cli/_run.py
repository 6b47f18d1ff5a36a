"""`outlast run`: takes one run to its end."""

import asyncio
import contextlib
import itertools
import shlex
from typing import Any

import click

from outlast import (
    BlobError,
    Engine,
    HistoryError,
    RunInfo,
    SerializationError,
    Status,
    StepRecord,
    StoreError,
)
from outlast._model.durations import format_seconds
from outlast._showing.runs import awaited_by, waits_of
from outlast._showing.text import count
from outlast._showing.tracebacks import brief_failure
from outlast._showing.values import plain, summary_json
from outlast.cli._catalog import Catalog
from outlast.cli._completion.files import gives, is_workflow, targets
from outlast.cli._completion.stored import run_ids
from outlast.cli._database import UNFINISHED
from outlast.cli._engines import engine_from, place_given
from outlast.cli._exits import Exit, Stop
from outlast.cli._family import hindrances
from outlast.cli._inputs import read_input
from outlast.cli._interrupts import RESUME_ADVICE, first_interrupt, say_once_draining
from outlast.cli._kinds import Seconds
from outlast.cli._modules import split_target
from outlast.cli._options import common_options, factory_option, input_option
from outlast.cli._progress import Progress
from outlast.cli._starting import Request
from outlast.cli._streams import Stdout, note, show_logs

_LOOK_EVERY_S = 0.2
_LOOKS_PER_FAMILY_LOOK = 5
_LONGEST_GRACE_S = 10.0  # for the steps in flight when time is up


@click.command(short_help="Run a workflow to its end, or resume it.")
@click.argument("target", metavar="MODULE[:WORKFLOW]", shell_complete=targets(is_workflow))
@input_option
@click.option(
    "--id",
    "run_id",
    metavar="ID",
    shell_complete=run_ids,
    help="The run's id.  [default: a random one]",
)
@click.option(
    "--timeout", "timeout_s", type=Seconds(), help="Stop after, say, 90s or 1h, and keep the run."
)
@click.option(
    "--engine",
    "engine_target",
    metavar="MODULE:NAME",
    shell_complete=targets(gives("Engine")),
    help="An Engine, or a function that returns one, whose handlers, limits and options to use.",
)
@factory_option
@common_options
def run(
    target: str,
    input: str | None,
    run_id: str | None,
    timeout_s: float | None,
    engine_target: str | None,
    factory: str | None,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Run a workflow to its end, and print its output as JSON.

    MODULE is a file (app.py) or a module (shop.workflows). After Ctrl-C or a crash, the same
    command resumes: it takes up the run with that --id or, without one, the unfinished run of
    this workflow that has the same input.
    """
    raw_input = None if input is None else read_input(input, may_have_blobs=bool(engine_target))
    stdout = Stdout.reserved()
    module, name = split_target(target)
    request = Request(Catalog(module, factory), name, raw_input, run_id)
    place = place_given(url, namespace)

    async def carry_out() -> None:
        model = await engine_from(engine_target, place)
        show_logs()
        request.catalog.defer_to(model.workflows)
        request.catalog.register(model)
        await request.check(model)
        client = await request.open_client(model)
        try:
            info, stopped_by = await _take_to_rest(client, model, request, timeout_s)
            await _tell_of_children(client, info, stopped_by)
        finally:
            await client.close()
        _print_result(stdout, info, as_json)
        _explain(info, stopped_by, timeout_s)

    asyncio.run(carry_out())


async def _take_to_rest(
    client: Engine, model: Engine, request: Request, timeout_s: float | None
) -> tuple[RunInfo, Exit | None]:
    """The run as it is left, and what stopped the work on it if that was not the run itself."""
    # The client starts the run, so that nothing is worked on until the command has proved sound.
    info, is_new = await request.take_up(client)
    if info.status.terminal and not is_new:
        note(f'Run "{info.id}" has already ended, so nothing ran.')
        if info.status is Status.FAILED:
            note(_retry_advice(info))
        return info, None
    steps_done = 0 if is_new else await _steps_done(client, info.id)
    progress, own_on_step = Progress(steps_done), model.options["on_step"]

    def on_step(run_id: str, step: StepRecord) -> None:
        progress.count_step(step)
        if own_on_step is not None:
            own_on_step(run_id, step)

    worker = model.with_options(
        url=client.store, only_runs=[info.id], on_step=on_step, drain_timeout=0
    )
    with first_interrupt(RESUME_ADVICE) as interrupted, progress:
        if is_new:
            note(f'Started run "{info.id}".')
        else:
            note(f'Resuming run "{info.id}", with {count(steps_done, "step")} done.')
        try:
            async with worker:
                stopped_by = await _follow(worker, info.id, progress, interrupted, timeout_s)
                grace_s = min(timeout_s or 0, _LONGEST_GRACE_S)
                if interrupted.done():
                    say_once_draining(note)
                await worker.drain(grace_s if stopped_by is Exit.TIMED_OUT else None)
        except StoreError as error:
            raise Stop(Exit.STORAGE, f'{error}\nRun "{info.id}" is kept. {RESUME_ADVICE}') from None
    # The client knows no annotations, so it gives the output as it is stored: as plain data.
    return await client.get_run(info.id), stopped_by


async def _steps_done(client: Engine, run_id: str) -> int:
    try:
        history = await client.get_history(run_id)
        return sum(step.ended_at is not None for step in history.steps())
    except (HistoryError, BlobError):
        return 0  # the worker will block the run, and say why


async def _follow(
    worker: Engine,
    run_id: str,
    progress: Progress,
    interrupted: asyncio.Future[Exit],
    timeout_s: float | None,
) -> Exit | None:
    """Until the run has ended or is blocked, or the command must stop."""
    ended = asyncio.ensure_future(worker.wait_for_run(run_id))
    stops: list[asyncio.Future[Any]] = [ended, interrupted]
    looks, handlers = itertools.count(1), worker.options["handlers"] or ()
    try:
        async with asyncio.timeout(timeout_s):
            while not (ended.done() or interrupted.done()):
                await asyncio.wait(
                    stops, timeout=_LOOK_EVERY_S, return_when=asyncio.FIRST_COMPLETED
                )
                if interrupted.done():
                    break  # at once, since steps go on beginning until the drain does
                info = await worker.get_run(run_id, read_blobs=False)
                if info.status is Status.BLOCKED:
                    return Exit.BLOCKED
                progress.update(info)
                if next(looks) % _LOOKS_PER_FAMILY_LOOK == 0:
                    family = await awaited_by(worker, info)
                    if any(each.status is Status.BLOCKED for each in family):
                        return Exit.BLOCKED
                    for hindrance in hindrances([info, *family], handlers):
                        progress.note_once(hindrance, hindrance)
    except TimeoutError:
        return Exit.TIMED_OUT
    finally:
        ended.cancel()
    if interrupted.done():
        return interrupted.result()
    with contextlib.suppress(SerializationError):  # the output is read without its annotation
        ended.result()
    return None


async def _tell_of_children(client: Engine, info: RunInfo, stopped_by: Exit | None) -> None:
    if info.status.terminal:
        if await client.list_runs(parent=info.id, status=UNFINISHED, limit=1):
            note(f'Children of run "{info.id}" are unfinished. `outlast worker` goes on with them.')
    elif stopped_by is Exit.BLOCKED:
        for child in await awaited_by(client, info):
            if child.blocked_reason is not None:
                note(_with_advice(child.blocked_reason))
                return


def _with_advice(blocked_reason: str) -> str:
    lacks_limit = "limits={" in blocked_reason
    return blocked_reason + "\nName an engine that has it with --engine MODULE:NAME." * lacks_limit


def _print_result(stdout: Stdout, info: RunInfo, as_json: bool) -> None:
    try:
        output = plain(info.output)
    except SerializationError as error:
        raise Stop(Exit.STORAGE, str(error)) from None
    if as_json:
        stdout.json({**summary_json(info), "output": output})
    elif info.status is Status.COMPLETED:
        stdout.json(output)


def _explain(info: RunInfo, stopped_by: Exit | None, timeout_s: float | None) -> None:
    """Say why the run gave no output, if it gave none. It may have ended during a drain."""
    if info.status is Status.COMPLETED:
        return
    if info.status.terminal:
        raise Stop(Exit.FAILED, _ending_of(info))
    if info.status is Status.SUSPENDED and stopped_by is Exit.BLOCKED:
        raise Stop(Exit.BLOCKED, f'Run "{info.id}" waits for a child run that is blocked.')
    if info.status is Status.BLOCKED or stopped_by in (None, Exit.BLOCKED):
        reason = _with_advice(info.blocked_reason or "")
        raise Stop(Exit.BLOCKED, f'Run "{info.id}" is blocked.\n{reason}')
    assert stopped_by is not None
    waits = waits_of(info)
    standing = f"is waiting for {waits}" if waits else "is unfinished"
    when = f"After {format_seconds(timeout_s or 0)}, run" if stopped_by is Exit.TIMED_OUT else "Run"
    note(f'{when} "{info.id}" {standing}. {RESUME_ADVICE}')
    raise Stop(stopped_by)


def _ending_of(info: RunInfo) -> str:
    undos = [str(undo) for undo in info.failed_undos]
    if info.status is Status.FAILED:
        cause = [] if info.error is None else [brief_failure(info.error)]
        return "\n".join([f'Run "{info.id}" failed.', *cause, *undos])
    ending = f'Run "{info.id}" is {info.status}.' if info.error is None else info.error.message
    return "\n".join([ending, *undos, _retry_advice(info)])


def _retry_advice(info: RunInfo) -> str:
    return (
        f"To have it go on, give `outlast retry {shlex.quote(info.id)}`, then this command again."
    )
