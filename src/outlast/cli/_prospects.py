"""Says when a run will not act yet on what a command has asked of it."""

from outlast import RunSummary, Status
from outlast._showing.runs import workflow_of
from outlast.cli._streams import note


def tell_prospects(run: RunSummary, acts: str, otherwise: str = "") -> None:
    """`acts` completes "the run ..."; `otherwise` is a way not to wait for that."""
    if run.status is Status.BLOCKED:
        note(f"It is blocked, and {acts} only once its code is mended. {otherwise}".rstrip())
    elif not (run.served or run.status.terminal):
        absent = f"No running worker serves {workflow_of(run)}."
        note(f"{absent} The run {acts} when one does. {otherwise}".rstrip())
