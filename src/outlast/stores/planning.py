"""What a batch's writes do to the runs that they name, worked out once for every backend.

A backend locks and reads the runs' heads, asks for a `Plan`, and writes what the plan says in a
fixed number of statements.
"""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from outlast._model.errors import StoreError
from outlast._model.mail import Letter
from outlast._model.status import TERMINAL, TRANSITIONS, Status
from outlast.stores.contract import Advance, Send, Start, Verdict, Write

# Mail does not hurry these. A run that has yet to begin keeps its delay. A blocked one keeps its
# back-off: mail cannot mend it, and each try replays its journal and reads all of its mail.
_DEAF_TO_MAIL = frozenset({Status.PENDING, Status.BLOCKED})


@dataclass(slots=True, eq=False)
class Head:
    """The columns of a run that change."""

    key: int  # the backend's own, rising with age
    status: Status
    version: str
    updated_at: float
    owner: str | None = None
    epoch: int = 0
    ready: bool = False
    wake_at: float | None = None
    mail_count: int = 0
    mail_consumed: int = 0
    detail: str | None = None
    result: str | None = None


def letters_in(writes: Iterable[Write]) -> Iterator[tuple[str, Letter]]:
    """Each letter of a batch, with its run's id."""
    for write in writes:
        if isinstance(write, Send):
            yield write.run_id, write.letter
        elif isinstance(write, Advance):
            for letter in write.letters:
                yield write.run_id, letter


class Plan:
    def __init__(
        self,
        sender: str,
        now: float,
        heads: dict[str, Head],
        known_letters: Container[tuple[int, str]],
        next_key: int,
    ) -> None:
        self.created: dict[Head, Start] = {}
        self.changed: dict[Head, None] = {}
        self.pages: list[tuple[int, int, str]] = []  # run key, page number, text
        self.mail: dict[tuple[int, str], tuple[int, str]] = {}  # (run key, id): (number, body)
        self.consumed: list[tuple[int, int, int]] = []  # run key, after, up to
        self._sender = sender
        self._now = now
        self._heads = heads
        self._known_letters = known_letters
        self._next_key = next_key

    def start(self, write: Start) -> Verdict:
        if write.run_id in self._heads:
            return Verdict.DUPLICATE
        head = Head(self._next_key, Status.PENDING, write.version, self._now)
        self._next_key += 1
        self._wake(head, write.wake_at if write.wake_at is not None else self._now)
        self._heads[write.run_id] = head
        self.created[head] = write
        return Verdict.APPLIED

    def send(self, write: Send) -> Verdict:
        head = self._heads.get(write.run_id)
        if head is None:
            return Verdict.NOT_FOUND
        verdict = self._post(head, write.letter)
        if verdict is Verdict.APPLIED and head.owner is None and head.status not in _DEAF_TO_MAIL:
            head.ready = True
        return verdict

    def advance(self, write: Advance) -> Verdict:
        head = self._heads.get(write.run_id)
        if head is None or head.epoch != write.epoch or head.owner != self._sender:
            return Verdict.STALE
        if write.page is not None:
            self.pages.append((head.key, write.page_number, write.page))
        if write.mail_consumed is not None:
            self.consumed.append((head.key, head.mail_consumed, write.mail_consumed))
            head.mail_consumed = write.mail_consumed
            self._change(head)
        mail_from_others = head.mail_count
        for letter in write.letters:
            self._post(head, letter)
        if (summary := write.summary) is not None:
            if summary.status not in TRANSITIONS[head.status]:
                raise StoreError(
                    f'Run "{write.run_id}" cannot go from {head.status} to {summary.status}.'
                )
            head.status, head.version = summary.status, summary.version
            head.detail, head.result = summary.detail, summary.result
            head.updated_at = self._now
            self._change(head)
        if write.release is not None or head.status in TERMINAL:
            head.owner, head.epoch, head.wake_at = None, head.epoch + 1, None
            if write.release is not None and head.status not in TERMINAL:
                self._wake(head, write.release.wake_at)
                # Compare-and-set on the counter, so that mail which raced this write is not missed.
                if mail_from_others > write.release.mail_known:
                    head.ready |= head.status not in _DEAF_TO_MAIL
            self._change(head)
        return Verdict.APPLIED

    def _post(self, head: Head, letter: Letter) -> Verdict:
        identity = head.key, letter.id
        if identity in self._known_letters or identity in self.mail:
            return Verdict.DUPLICATE
        if head.status in TERMINAL:
            return Verdict.FINISHED
        head.mail_count += 1
        self.mail[identity] = head.mail_count, letter.body
        self._change(head)
        return Verdict.APPLIED

    def _wake(self, head: Head, wake_at: float | None) -> None:
        head.ready = wake_at is not None and wake_at <= self._now
        head.wake_at = None if head.ready else wake_at

    def _change(self, head: Head) -> None:
        if head not in self.created:
            self.changed[head] = None
