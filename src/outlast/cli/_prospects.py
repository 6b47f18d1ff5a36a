"""Says what a run waits for, and when it will not act yet on what a command has asked of it."""

from outlast import RunSummary, Status
from outlast.cli._streams import note


def workflow_of(run: RunSummary) -> str:
    return f'"{run.workflow}"' + ("" if run.version is None else f' version "{run.version}"')


def waits_of(run: RunSummary) -> str:
    """In one line, however many children there are. The lack of a worker is told apart."""
    waits = [wait for wait in run.waiting_for if wait.kind != "worker"]
    if sum(wait.kind == "child" for wait in waits) < 2:
        return " and ".join(map(str, waits))
    return " and ".join(["child runs", *(str(wait) for wait in waits if wait.kind != "child")])


def tell_prospects(run: RunSummary, acts: str, otherwise: str = "") -> None:
    """`acts` completes "the run ..."; `otherwise` is a way not to wait for that."""
    if run.status is Status.BLOCKED:
        note(f"It is blocked, and {acts} only once its code is mended. {otherwise}".rstrip())
    elif not (run.served or run.status.terminal):
        absent = f"No running worker serves {workflow_of(run)}."
        note(f"{absent} The run {acts} when one does. {otherwise}".rstrip())
