"""What a backend lends to a `Plan`: reads and locks inside the batch's transaction."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from outlast._model.status import Status
from outlast._model.ties import NO_TIES, Ties
from outlast.stores.notes import Notes

__all__ = ["Head", "Tables"]


@dataclass(slots=True, eq=False)
class Head:
    """A run's row. The fields from `status` on are those that change."""

    key: int  # the backend's own, rising with age
    id: str
    workflow: str
    priority: int
    parent: str | None
    status: Status
    version: str
    updated_at: float
    owner: str | None = None
    epoch: int = 0
    ready: bool = False
    wake_at: float | None = None
    mail_count: int = 0
    mail_consumed: int = 0
    crashes: int = 0
    detail: str | None = None
    result: str | None = None
    ties: Ties = NO_TIES  # stored as `ties.to_text()`, and read with `read_ties`

    def key_and_changing(self) -> tuple[object, ...]:
        """The key, then the fields that change, as they are stored."""
        return (
            self.key,
            self.status.value,
            self.version,
            self.updated_at,
            self.owner,
            self.epoch,
            self.ready,
            self.wake_at,
            self.mail_count,
            self.mail_consumed,
            self.crashes,
            self.detail,
            self.result,
            None if self.ties is NO_TIES else self.ties.to_text(),
        )


class Tables(Protocol):
    """Of the batch's namespace."""

    @property
    def notes(self) -> Notes: ...

    def heads(self, run_ids: Sequence[str]) -> Iterable[Head]:
        """Lock and read those that exist.

        The first call names all that `runs_in` gives. Later ones name runs that only the plan could
        find, so a backend that locks in order must not wait for those.
        """

    def known_letters(self, letters: Sequence[tuple[int, str]]) -> Iterable[tuple[int, str]]:
        """Those of the pairs of a run's key and a letter's id that the mail has, or has had."""

    def unfinished_children(self, run_id: str) -> Iterable[str]: ...

    def is_registered(self, worker_id: str) -> bool:
        """Asked only of the batch's sender, whom nobody may strike off before it has committed."""

    def next_key(self) -> int:
        """For a run that `heads` did not find."""
