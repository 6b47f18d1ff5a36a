"""Outcomes that missed the journal, on their way into the run's mail so that no step runs again."""

from collections.abc import Iterable

from outlast._model.errors import StoreError
from outlast._model.failures import record_failure
from outlast._model.journal import Event
from outlast._model.mail import Letter, outcome_letter

_REFUSALS_AS_PROOF = 3


class Salvage:
    """Once the store refuses some, they go one by one, with a write that holds none between tries.

    If the store takes those writes and keeps refusing an outcome, the outcome is at fault. Its step
    then fails, as it would for a value that cannot be encoded.
    """

    def __init__(self) -> None:
        self.outcomes: list[Event] = []
        self._taken = 0
        self._one_by_one = False
        self._probing = False
        self._refusals = 0
        self._stand_in: Event | None = None

    @property
    def has_more(self) -> bool:
        """Whether any will be left after the write under way."""
        return len(self.outcomes) > self._taken

    def add(self, outcomes: Iterable[Event]) -> None:
        # A cancellation follows from the journal again, and its step may never have been recorded.
        self.outcomes += [each for each in outcomes if each.kind != "cancelled"]

    def take_letters(self, nonce: str) -> list[Letter]:
        most = 0 if self._probing else 1 if self._one_by_one else None
        taken = self.outcomes[:most]
        self._taken = len(taken)
        return [outcome_letter(each, nonce) for each in taken]

    def stored(self) -> None:
        if self._taken:
            del self.outcomes[: self._taken]
            self._refusals = 0
        self._taken, self._probing = 0, False

    def refused(self, error: StoreError) -> None:
        if not self._taken:
            return
        self._refusals += self._taken == 1
        self._taken, self._one_by_one, self._probing = 0, True, True
        if self._refusals == _REFUSALS_AS_PROOF:
            self._refusals = 0
            if self.outcomes[0] is self._stand_in:
                del self.outcomes[0]  # it takes no mail at all, so nothing can be saved
            else:
                self.outcomes[0] = self._stand_in = _failure_to_store(self.outcomes[0], error)


def _failure_to_store(outcome: Event, cause: StoreError) -> Event:
    error = StoreError(
        f"Step {outcome.n} ran, but the database refuses its outcome: {cause} "
        "Mend the database, or return smaller values."
    )
    failure = record_failure(error)
    return Event("failure", outcome.at, outcome.n, attempt=outcome.attempt, data=failure)
