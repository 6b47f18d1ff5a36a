"""What holds up the runs that `outlast run` is waiting for."""

from collections.abc import Container, Iterator, Sequence

from outlast import RunSummary
from outlast._showing.runs import workflow_of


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
