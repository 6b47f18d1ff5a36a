"""A batch's changes to rows, journals and mail, gathered in memory until a backend writes them."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import replace

from outlast._model.errors import StoreError
from outlast._model.event_matching import digest
from outlast._model.mail import Letter
from outlast._model.references import keys_in_lines, keys_of
from outlast._model.status import TERMINAL, Status
from outlast._model.ties import Ties
from outlast.stores import holds
from outlast.stores.contract import (
    News,
    ReadyRun,
    Start,
    Verdict,
)
from outlast.stores.notes import Notes, numbered
from outlast.stores.tables import Head, Tables

# Mail does not hurry these. A run that has yet to begin keeps its delay. A blocked one keeps its
# back-off: mail cannot mend it, and each try replays its journal and reads all of its mail.
DEAF_TO_MAIL = frozenset({Status.PENDING, Status.BLOCKED})

# How the ids begin of children's endings, events, outcomes and nudges. A body ignores a copy of
# one that was meant for an earlier generation. Not "followed:", which also names the cancel of a
# child, and not "reply:", which keeps a late offer from having a remote step run again.
_ANSWERS = ("ended", "event", "result", "failure", "place")


class Draft:
    """Carry it out in the order of the attributes. Notes are written as it is made."""

    def __init__(self, tables: Tables, now: float) -> None:
        self.deleted: list[Head] = []  # each with all that it owns
        self.cleared: list[int] = []  # the keys of the runs whose journals go
        self.created: dict[Head, Start] = {}
        self.changed: dict[Head, None] = {}
        self.pages: list[tuple[int, int, str]] = []  # run key, page number, text
        self.mail: dict[tuple[int, str], tuple[int, str]] = {}  # (run key, id): (number, body)
        self.consumed: list[tuple[int, int, int]] = []  # run key, after, up to
        self.forgotten: list[tuple[int, str, str]] = []  # run key, and ids from and before
        self.now = now
        self._heads: dict[str, Head | None] = {}
        self._deleted_ids: set[str] = set()
        self.notes: Notes = _CheckedNotes(tables.notes, self._heads, self._deleted_ids)
        self._tables = tables
        self._known_letters: dict[tuple[int, str], bool] = {}
        self._ended_from_outside: list[str] = []
        self._readied: dict[Head, None] = {}

    def news(self, *, with_ready: bool) -> News:
        ready = [head for head in self._readied if head.ready]
        return News(
            stirred=bool(ready or self.mail),
            ended=self._ended_from_outside,
            ready=[ReadyRun(h.id, h.workflow, h.version, h.priority) for h in ready if with_ready],
        )

    def status_of(self, run_id: str) -> Status | None:
        head = self._head(run_id)
        return None if head is None else head.status

    def has_received(self, run_id: str, letter_id: str) -> bool:
        self._fetch([(run_id, letter_id)])
        return (head := self._heads[run_id]) is not None and self._is_known(head, letter_id)

    def _fetch(self, wanted: Collection[tuple[str, str | None]]) -> None:
        heads, known = self._heads, self._known_letters
        if missing := list({run_id: None for run_id, _ in wanted if run_id not in heads}):
            heads.update(dict.fromkeys(missing))
            heads.update((head.id, head) for head in self._tables.heads(missing))
        letters = {
            (head.key, letter_id): False
            for run_id, letter_id in wanted
            if letter_id is not None
            and (head := heads[run_id]) is not None
            and head not in self.created
            and (head.key, letter_id) not in known
        }
        if letters:
            known.update(letters)
            known.update(dict.fromkeys(self._tables.known_letters(list(letters)), True))

    def _head(self, run_id: str) -> Head | None:
        if run_id not in self._heads:
            self._fetch([(run_id, None)])
        return self._heads[run_id]

    def _replace_journal(self, head: Head, pages: Sequence[str]) -> None:
        self.cleared.append(head.key)
        self.pages = [each for each in self.pages if each[0] != head.key]
        if head.ties.has_blobs:
            sweep_at, last_read = self.now + holds.LINGER_S, f"mail/{numbered(head.mail_consumed)}"
            holds.release(self.notes, head.id, "journal/", sweep_at)
            holds.release(self.notes, head.id, "mail/", sweep_at, lambda place: place <= last_read)
        for number, page in enumerate(pages):
            self._add_page(head, number, page)

    def _add_page(self, head: Head, number: int, page: str) -> None:
        self.pages.append((head.key, number, page))
        self._hold(head, "journal", keys_in_lines(page))

    def _remove(self, head: Head) -> None:
        if head.ties.has_blobs:
            holds.release(self.notes, head.id, "", self.now)
        if head in self.changed or head in self.created:
            self.changed.pop(head, None)
            self.created.pop(head, None)
            self.pages = [each for each in self.pages if each[0] != head.key]
            self.mail = {key: each for key, each in self.mail.items() if key[0] != head.key}
        self._heads[head.id] = None
        self._deleted_ids.add(head.id)
        self.deleted.append(head)

    # Blobs. A run that has had none costs no statement here.

    def hold_blobs(self, run_id: str, place: str, *payloads: str | None) -> None:
        head, keys = self._head(run_id), keys_of(*payloads)
        if head is not None and (keys or head.ties.has_blobs):
            place = f"note/{digest(place)}"
            holds.release(self.notes, run_id, f"{place}/", self.now + holds.LINGER_S)
            self._hold(head, place, keys)

    def _hold(self, head: Head, place: str, keys: Sequence[str]) -> None:
        if keys:
            holds.hold(self.notes, head.id, place, keys)
            if not head.ties.has_blobs:
                self._tie(head, replace(head.ties, has_blobs=True))

    # Mail and wake-ups

    def _send(self, head: Head, letter: Letter) -> Verdict:
        verdict = self._post(head, letter)
        if verdict is Verdict.APPLIED and head.owner is None and head.status not in DEAF_TO_MAIL:
            self._make_ready(head)
        return verdict

    def _post(self, head: Head, letter: Letter) -> Verdict:
        if self._is_known(head, letter.id):
            return Verdict.DUPLICATE
        if head.status in TERMINAL:
            return Verdict.FINISHED
        head.mail_count += 1
        self.mail[head.key, letter.id] = head.mail_count, letter.body
        if keys := keys_in_lines(letter.body):
            self._hold(head, f"mail/{numbered(head.mail_count)}", keys)
        self._change(head)
        return Verdict.APPLIED

    def _forget_answers(self, head: Head) -> None:
        """Those that have been consumed. Only once no command of the run is open."""
        if head.mail_consumed:
            self.forgotten += [(head.key, f"{kind}:", f"{kind};") for kind in _ANSWERS]

    def _is_known(self, head: Head, letter_id: str) -> bool:
        identity = head.key, letter_id
        return identity in self.mail or self._known_letters.get(identity, False)

    def _let_go(self, head: Head) -> None:
        head.owner, head.epoch, head.ready, head.wake_at = None, head.epoch + 1, False, None
        self._change(head)

    def _wake(self, head: Head, wake_at: float | None) -> None:
        head.ready, head.wake_at = False, wake_at
        if wake_at is not None and wake_at <= self.now:
            head.wake_at = None
            self._make_ready(head)

    def _make_ready(self, head: Head) -> None:
        if not head.ready:
            head.ready = True
            self._readied[head] = None

    def _tie(self, head: Head, ties: Ties) -> None:
        head.ties = ties
        self._change(head)

    def _change(self, head: Head) -> None:
        if head not in self.created:
            self.changed[head] = None


class _CheckedNotes:
    """Notes are written before runs are deleted, and a deletion takes those of the run's id."""

    def __init__(self, notes: Notes, heads: Mapping[str, Head | None], deleted: Set[str]) -> None:
        self.get, self.scan, self.remove = notes.get, notes.scan, notes.remove
        self._notes = notes
        self._heads = heads
        self._deleted = deleted

    def put(self, topic: str, key: str, body: str, owner: str | None = None) -> None:
        if owner is not None and owner in self._deleted and self._heads[owner] is not None:
            raise StoreError(
                f'One batch cannot delete run "{owner}" and give notes to a new run of that id. '
                "Commit the deletion first."
            )
        self._notes.put(topic, key, body, owner)
