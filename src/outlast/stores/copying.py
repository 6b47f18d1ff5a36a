"""Moves a stopped deployment from one store to another."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import TypeAlias

from outlast._model.errors import StoreError
from outlast._model.status import Status
from outlast.stores.contents import TABLES, Contents, Row, RunRow
from outlast.stores.contract import StateStore
from outlast.stores.sqlite.store import Setup
from outlast.stores.urls import store_at

Place: TypeAlias = str | os.PathLike[str] | StateStore


def copy_store(
    source: Place, target: Place, *, on_progress: Callable[[int, int], None] | None = None
) -> dict[str, int]:
    """Copy every namespace into an empty store, wholly or not at all. Gives each table's rows.

    Neither may have live workers. The source is only read, and your own tables are not copied.
    `on_progress` is called with the rows copied so far and the rows in all. It blocks.
    """
    origin, destination = _store(source, "never"), _store(target, "if-empty")
    with _opened(origin, source), closing(origin.contents()) as old:
        counts, activity = _survey(old)
        if not any(counts.values()):
            raise StoreError(f"The source, {old.where}, has no runs. Check its URL.")
        with _opened(destination, target), closing(destination.contents(to_fill=True)) as new:
            _require_empty(new)
            done = 0
            for table in TABLES:
                for rows in old.read(table):
                    new.add(table, list(map(_freed, rows)) if table == "runs" else rows)
                    done += len(rows)
                    if on_progress is not None:
                        on_progress(done, sum(counts.values()))
            _require_counts(new, counts)
            # A client may have been told that its start or its signal is safe.
            with closing(origin.contents()) as now:
                if _survey(now) != (counts, activity):
                    raise StoreError(
                        f"The source, {old.where}, was written to during the copy, so nothing was "
                        "copied. Stop all that starts or signals runs, and try again."
                    )
            new.commit()
    return counts


def _store(place: Place, setup: Setup) -> StateStore:
    return place if isinstance(place, StateStore) else store_at(place, setup=setup, clock=time.time)


@contextmanager
def _opened(store: StateStore, given: Place) -> Iterator[None]:
    """As with an engine, a store that was given as an object is left open."""
    try:
        store.open()
        yield
    finally:
        if store is not given:
            store.close()


def _survey(source: Contents) -> tuple[dict[str, int], Row]:
    _require_stopped(source, "source")
    return {table: source.count(table) for table in TABLES}, source.activity()


def _require_stopped(contents: Contents, role: str) -> None:
    if workers := contents.living_workers():
        raise StoreError(
            f"The {role}, {contents.where}, has {workers} live worker{'s' * (workers > 1)}, so "
            "nothing was copied. Stop every worker, and try again."
        )


def _require_empty(target: Contents) -> None:
    if any(target.count(table) for table in TABLES):
        raise StoreError(
            f"The target, {target.where}, is not empty, so nothing was copied. Give a new file, "
            "database or ?schema=."
        )
    _require_stopped(target, "target")


def _require_counts(target: Contents, counts: dict[str, int]) -> None:
    for table, expected in counts.items():
        if (found := target.count(table)) != expected:
            raise StoreError(
                f"The source has {expected:,} rows of {table}, and {found:,} reached the target, "
                "so nothing was copied. Check both databases for damage."
            )


def _freed(row: Row) -> Row:
    """As when a worker leaves. The run is not blamed: its worker was stopped for the move."""
    run = RunRow(*row)
    if run.owner is None:
        return run
    status = run.status if run.status == Status.SUSPENDED else Status.PENDING.value
    return run._replace(owner=None, epoch=run.epoch + 1, ready=True, status=status)
