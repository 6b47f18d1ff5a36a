"""How the commands open a database, and go through its runs."""

import contextlib
import os
from collections.abc import AsyncGenerator, AsyncIterator
from pathlib import Path

from outlast import Engine, RunNotFoundError, RunSummary, Status, StoreFullError
from outlast.cli._blobs import blobs_given
from outlast.cli._exits import Mistake
from outlast.stores import SqliteStore
from outlast.stores.urls import DEFAULT_PATH

UNFINISHED = tuple(status for status in Status if not status.terminal)
_RUNS_PER_READ = 500
_MOST_SUGGESTED = 3
_EMPTY_DATABASE_BYTES = 4096  # a header, and no tables


def default_url() -> str:
    return os.environ.get("OUTLAST_URL", "").strip() or DEFAULT_PATH


def reader(url: str | None, namespace: str) -> Engine:
    """An engine that runs nothing, and neither creates a database nor migrates one."""
    return Engine(url, namespace=namespace, work=False, setup="never", blobs=blobs_given())


@contextlib.asynccontextmanager
async def opened_for(engine: Engine, run_id: str | None) -> AsyncIterator[Engine]:
    """If that run turns out not to exist, it suggests some that were perhaps meant."""
    async with engine:
        try:
            yield engine
        except RunNotFoundError:
            if run_id is None:
                raise
            runs = await engine.find_runs(run_id, limit=_MOST_SUGGESTED)
            runs += await engine.list_runs(limit=_RUNS_PER_READ)
            part = run_id.strip().lower()
            alike = list({f'"{run.id}"': None for run in runs if part in run.id.lower()})
            hint = f" Did you mean {' or '.join(alike[:_MOST_SUGGESTED])}?" if alike else ""
            raise Mistake(
                f'Run "{run_id}" was not found in the namespace "{engine.options["namespace"]}".'
                + (hint or " Check the id, --url and --namespace.")
            ) from None


def require_lasting(engine: Engine) -> Engine:
    if isinstance(engine.store, SqliteStore) and engine.store.path is None:
        raise Mistake("No worker can reach a database in this command's memory. Check --url.")
    return engine


async def open_or_create(engine: Engine) -> None:
    """A full disk leaves no half-made database behind."""
    path = engine.store.path if isinstance(engine.store, SqliteStore) else None
    is_new = path is not None and not os.path.lexists(path)
    try:
        await engine.open()
    except StoreFullError:
        if path is not None and is_new:
            _remove_if_empty(path)
        raise


def _remove_if_empty(database: Path) -> None:
    """Unless another process has managed to write to it meanwhile."""
    log, index = Path(f"{database}-wal"), Path(f"{database}-shm")
    with contextlib.suppress(OSError):
        logged = log.exists() and log.stat().st_size > 0
        if not logged and database.stat().st_size <= _EMPTY_DATABASE_BYTES:
            for file in (database, log, index):
                file.unlink(missing_ok=True)


async def each_run(
    engine: Engine,
    *,
    status: tuple[Status, ...] | None = None,
    workflow: str | None = None,
    tag: str | None = None,
    parent: str | None = None,
    after: str | None = None,
) -> AsyncGenerator[RunSummary, None]:
    """Every run that matches, newest first."""
    while True:
        page = await engine.list_runs(
            status=status,
            workflow=workflow,
            tag=tag,
            parent=parent,
            after=after,
            limit=_RUNS_PER_READ,
        )
        for run in page:
            yield run
        if len(page) < _RUNS_PER_READ:
            return
        after = page[-1].id
