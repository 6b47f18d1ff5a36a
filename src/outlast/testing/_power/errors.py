"""What is raised when there is no verdict to give."""

from outlast._model.errors import OutlastError


class RecordingError(OutlastError):
    """The workload could not be run, traced or understood, so nothing was checked."""


def too_large(what: str, max_bytes: int) -> RecordingError:
    return RecordingError(
        f"{what} is past the limit of {max_bytes:,} bytes. A small workload finds the same "
        "faults sooner: write less, or raise max_bytes."
    )
