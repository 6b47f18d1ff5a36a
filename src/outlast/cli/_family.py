"""What `outlast run` learns of the runs that its own is waiting for."""

import contextlib
from collections.abc import Container, Iterator, Sequence

from outlast import Engine, RunInfo, RunNotFoundError, RunSummary
from outlast.cli._prospects import workflow_of

_MOST_LOOKED_AT = 20  # as the others end, one that is stuck comes to be among them


async def awaited_by(engine: Engine, run: RunInfo) -> list[RunInfo]:
    """Some of the children that it waits for, and of theirs, depth first."""
    found: list[RunInfo] = []
    ahead = _children_awaited(run)
    for _ in range(_MOST_LOOKED_AT):
        if ahead:
            with contextlib.suppress(RunNotFoundError):
                found.append(await engine.get_run(ahead.pop(), read_blobs=False))
                ahead += _children_awaited(found[-1])
    return found


def _children_awaited(run: RunSummary) -> list[str]:
    return [wait.name for wait in reversed(run.waiting_for) if wait.kind == "child" and wait.name]


def hindrances(runs: Sequence[RunSummary], handlers: Container[str]) -> Iterator[str]:
    """What they wait for that this command will not do itself."""
    for run in runs:
        if not (run.served or run.status.terminal):
            yield (
                f"A child run needs {workflow_of(run)}, which no running worker serves. Import it "
                "into the module, or start `outlast worker`."
            )
        for wait in run.waiting_for:
            if wait.kind == "remote_step" and wait.name not in handlers:
                yield (
                    f'The remote step "{wait.name}" needs a worker with that handler. To serve it '
                    "here, give --engine MODULE:NAME."
                )
            elif wait.kind == "singleton" and run.parent is None:
                yield "Another run has that key. Unless a worker serves it, resume or cancel it."
