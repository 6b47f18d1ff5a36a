"""Reads a database without changing it."""

from collections.abc import AsyncGenerator

from outlast import Engine, RunSummary, Status

UNFINISHED = tuple(status for status in Status if not status.terminal)
_PAGE = 500


def reader(url: str | None, namespace: str) -> Engine:
    """An engine that runs nothing, and neither creates a database nor migrates one."""
    return Engine(url, namespace=namespace, work=False, setup="never")


async def each_run(
    engine: Engine,
    *,
    status: tuple[Status, ...] | None = None,
    workflow: str | None = None,
    tag: str | None = None,
    after: str | None = None,
) -> AsyncGenerator[RunSummary, None]:
    """Every run that matches, newest first."""
    while True:
        page = await engine.list_runs(
            status=status, workflow=workflow, tag=tag, after=after, limit=_PAGE
        )
        for run in page:
            yield run
        if len(page) < _PAGE:
            return
        after = page[-1].id
