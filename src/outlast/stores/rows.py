"""What a store keeps about runs and workers, as it is read and asked for."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TypeAlias

from outlast._model.mail import Mail
from outlast._model.status import Status
from outlast._model.ties import NO_TIES, Ties

ANY_VERSION = ""  # of a run that was started by name alone, until a worker takes it
CRASHES_COUNTED = 2  # by the store; from there on, a run's workers count

WorkflowKey: TypeAlias = tuple[str, str]  # name and version


@dataclass(slots=True, kw_only=True)
class StoredRun:
    """A run's row: a summary of its journal."""

    id: str
    workflow: str
    version: str
    status: Status
    priority: int
    tags: tuple[str, ...]
    created_at: float
    updated_at: float
    epoch: int
    wake_at: float | None
    has_mail: bool  # that is not in the journal yet
    has_journal: bool
    detail: str | None
    input: str | None = None  # None in listings
    result: str | None = None  # the output or the failure record; None in listings
    parent: str | None = None
    ties: Ties = NO_TIES
    crashes: int = 0  # of workers that died while it ran, since it last made progress
    was_suspended: bool = False  # until the claim that gives it

    def as_claimed(self, now: float) -> "StoredRun":
        """Change it as a claim changes its row, but keep `wake_at` to tell what woke it."""
        self.epoch, self.updated_at = self.epoch + 1, now
        if self.status is Status.SUSPENDED:
            self.was_suspended, self.detail = True, None
        if self.status is not Status.BLOCKED:
            self.status = Status.RUNNING
        return self


@dataclass(frozen=True, slots=True)
class WorkerRecord:
    id: str
    workflows: tuple[WorkflowKey, ...]


@dataclass(slots=True)
class LoadedRun:
    """A run with its journal and its unconsumed mail, as of one moment."""

    run: StoredRun
    pages: list[str]
    mail: list[Mail]


@dataclass(frozen=True, slots=True, kw_only=True)
class RunQuery:
    statuses: Collection[Status] | None = None
    workflow: str | None = None
    tag: str | None = None
    parent: str | None = None
    after: str | None = None  # a run's id: only older runs match
    limit: int = 100
