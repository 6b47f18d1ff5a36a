"""`outlast worker`: serves workflows until it is told to stop."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from outlast import Engine, Health, StoreUnavailableError, workflows_in
from outlast.cli._catalog import Catalog
from outlast.cli._completion.files import gives, is_workflow, targets
from outlast.cli._engines import engine_from, place_given
from outlast.cli._exits import Exit, Mistake, Stop
from outlast.cli._health import health_address, serving_health
from outlast.cli._interrupts import first_interrupt, say_once_draining
from outlast.cli._kinds import Number, Seconds
from outlast.cli._logs import LEVELS, WorkerLog
from outlast.cli._modules import import_module, split_target
from outlast.cli._options import common_options, factory_option
from outlast.cli._streams import Stdout
from outlast.stores import SqliteStore

_FIRST_PAUSE_S = 0.1
_LONGEST_PAUSE_S = 2.0
_COMPLAIN_EVERY_S = 10.0

logger = logging.getLogger("outlast")


@click.command(short_help="Serve workflows until stopped.")
@click.argument(
    "targets",
    metavar="MODULE[:NAME]...",
    nargs=-1,
    required=True,
    shell_complete=targets(is_workflow, gives("Engine"), needs_name=False),
)
@click.option(
    "--drain-timeout",
    type=Seconds(),
    help="How long steps in flight may take once it is stopped.  [default: 10s]",
)
@click.option("--max-runs", type=Number(), help="The most runs at once.  [default: 1000]")
@click.option("--max-threads", type=Number(), help="The most sync steps at once.  [default: 64]")
@click.option(
    "--lease", type=Seconds(), help="How long it keeps its runs while silent.  [default: 30s]"
)
@click.option(
    "--health",
    metavar="[HOST:]PORT",
    help="Answer GET /health and /live there. HOST is 127.0.0.1 unless given.",
)
@click.option(
    "--log-level",
    metavar="LEVEL",
    type=click.Choice(LEVELS, case_sensitive=False),
    default="info",
    show_default=True,
    help=f"The least that is logged: {', '.join(LEVELS)}.",
)
@factory_option
@common_options
def worker(
    targets: tuple[str, ...],
    drain_timeout: float | None,
    max_runs: int | None,
    max_threads: int | None,
    lease: float | None,
    health: str | None,
    log_level: str,
    factory: str | None,
    url: str | None,
    namespace: str,
    as_json: bool,
) -> None:
    """Serve every workflow in each MODULE, until Ctrl-C or SIGTERM.

    MODULE is a file (app.py) or a module (shop.workflows). NAME is one workflow, an Engine, or a
    function that returns an Engine. Options that are given override that engine's own.
    """
    tuning = {
        "drain_timeout": drain_timeout,
        "lease": lease,
        "max_runs": max_runs,
        "max_threads": max_threads,
    }
    options = place_given(url, namespace) | {k: v for k, v in tuning.items() if v is not None}
    probed_at = None if health is None else health_address(health)
    log = WorkerLog(Stdout.reserved() if as_json else None)
    engine_target, chosen = _sort_out(targets, factory)

    async def serve() -> None:
        engine = await engine_from(engine_target, options)
        _register(engine, chosen)
        log.start(log_level)
        if engine_target is None:
            _mention_unused_engines(targets)
        with _probed(engine, probed_at), first_interrupt(say=log.say_at_once) as interrupted:
            if await _open_when_possible(engine, interrupted):
                await _work_until(engine, interrupted)
        logger.info("Stopped.")

    asyncio.run(serve())


@contextlib.contextmanager
def _probed(engine: Engine, address: tuple[str, int] | None) -> Iterator[None]:
    def check() -> Health:
        # It is closed between two tries to reach the database, and no restart would help that.
        health = engine.health()
        return Health("starting") if health.state == "closed" else health

    with contextlib.ExitStack() as stack:
        if address is not None:
            logger.info("Its health is at %s.", stack.enter_context(serving_health(address, check)))
        yield


def _sort_out(
    targets: Sequence[str], factory: str | None
) -> tuple[str | None, list[tuple[Catalog, str]]]:
    """The target that is an engine, and for each other its module and its name, if it has one."""
    engines, modules = [], []
    for target in dict.fromkeys(targets):
        source, name = split_target(target)
        module = import_module(source)
        workflows, named = workflows_in(module), vars(module).get(name)
        names_a_workflow = any(each is named for each in workflows)
        if name and not names_a_workflow and (named is not None or not workflows):
            engines.append(target)
        else:
            modules.append((source, name, any(isinstance(each, type) for each in workflows)))
    if len(engines) > 1:
        raise Mistake(f"A worker has one engine, not {' and '.join(engines)}. Start one for each.")
    if factory is not None and not any(has_classes for *_, has_classes in modules):
        raise Mistake("--factory builds the classes of a MODULE, and there are none. Drop it.")
    return next(iter(engines), None), [
        (Catalog(source, factory if has_classes else None), name)
        for source, name, has_classes in modules
    ]


def _register(engine: Engine, chosen: Sequence[tuple[Catalog, str]]) -> None:
    own = engine.workflows
    for catalog, given in chosen:
        catalog.defer_to(own)
        for name in [catalog.choose(given)[0]] if given else catalog.names:
            for entry in catalog.versions_of(name):
                entry.require_buildable()
            catalog.register(engine, name)
    if not (engine.workflows or engine.options["handlers"] or engine.options["retention"]):
        raise Mistake(
            "The engine has no workflows and no handlers. Give it some, or name a module as well."
        )


def _mention_unused_engines(targets: Sequence[str]) -> None:
    for source, _ in map(split_target, targets):
        for name, value in vars(import_module(source)).items():
            if isinstance(value, Engine) and value.options["work"]:
                logger.warning("To use the options of the engine in %s, add :%s.", source, name)


async def _open_when_possible(engine: Engine, interrupted: asyncio.Future[Exit]) -> bool:
    """False if it was stopped first."""
    opening = asyncio.create_task(_keep_opening(engine))
    stops: list[asyncio.Future[Any]] = [opening, interrupted]
    await asyncio.wait(stops, return_when=asyncio.FIRST_COMPLETED)
    opening.cancel()
    await asyncio.wait([opening])
    return not opening.cancelled() and opening.result()


async def _keep_opening(engine: Engine) -> bool:
    """Only an outage is waited for: no wait mends a password or a schema."""
    pause_s, complain_at = _FIRST_PAUSE_S, 0.0
    while True:
        try:
            await engine.open()
        except StoreUnavailableError as error:
            if time.monotonic() >= complain_at:
                complain_at = time.monotonic() + _COMPLAIN_EVERY_S
                logger.warning("Waiting for the database. %s", error)
        else:
            return True
        await asyncio.sleep(pause_s)
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


async def _work_until(engine: Engine, interrupted: asyncio.Future[Exit]) -> None:
    options = engine.options
    served = [
        name if version == "1" else f"{name} v{version}" for name, version in engine.workflows
    ]
    served += [f"the remote step {name}" for name in options["handlers"] or ()]
    try:
        where = f'the namespace "{options["namespace"]}" of {_database_of(engine)}'
        logger.info(
            "Process %d serves %s in %s.", os.getpid(), ", ".join(served) or "retention", where
        )
        await interrupted
        say_once_draining(logger.info)
        in_time = await engine.drain(options["drain_timeout"])
    finally:
        await engine.close()
    if not in_time:
        logger.warning("Stopped after the drain timeout. Steps that were cut off will run again.")
        raise Stop(Exit.TIMED_OUT)


def _database_of(engine: Engine) -> str:
    """Never the URL, which may hold a password."""
    store = engine.store
    if isinstance(store, SqliteStore):
        return str(store.path or "a database in memory")
    is_ours = type(store).__module__.startswith("outlast.")
    return str(store) if is_ours else type(store).__name__
