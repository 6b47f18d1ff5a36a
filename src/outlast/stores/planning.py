"""What a batch's writes do to the runs that they name, worked out once for every backend.

A backend opens a transaction, lends a `Plan` its `Tables`, and then writes what the plan says in a
fixed number of statements.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from outlast._model.detail import cancelled_record, failed_detail
from outlast._model.errors import StoreError
from outlast._model.journal import to_json
from outlast._model.mail import Letter, cancel_letter, ending_letter, nudge_letter
from outlast._model.status import TERMINAL, TRANSITIONS, Status
from outlast._model.ties import Follower, Ties
from outlast.stores import singletons
from outlast.stores.contract import (
    Abandon,
    Advance,
    Batch,
    Cancel,
    Delete,
    Edit,
    Edited,
    Emit,
    Follow,
    Join,
    Leave,
    News,
    Outcome,
    ReadyRun,
    Restart,
    Send,
    Start,
    Summary,
    Verdict,
    Write,
)
from outlast.stores.notes import Notes, numbered, stream_topic
from outlast.stores.tables import Head, Tables

# Mail does not hurry these. A run that has yet to begin keeps its delay. A blocked one keeps its
# back-off: mail cannot mend it, and each try replays its journal and reads all of its mail.
_DEAF_TO_MAIL = frozenset({Status.PENDING, Status.BLOCKED})


def topics_in(writes: Sequence[Write]) -> Iterator[str]:
    """The topics that the writes are known to read, for a backend to lock first and in order."""
    for write in writes:
        if isinstance(write, Edit):
            yield from write.topics
        elif isinstance(write, Start | Advance):
            if write.singleton is not None:
                yield singletons.topic_of(write.singleton)
            if isinstance(write, Advance):
                yield from topics_in(write.then)


def runs_in(writes: Sequence[Write]) -> Iterator[tuple[str, str | None]]:
    """The runs that the writes are known to touch, each with the id of any letter to it."""
    for write in writes:
        if isinstance(write, Edit | Join | Leave):
            continue
        yield write.run_id, None
        if isinstance(write, Advance):
            yield from ((write.run_id, letter.id) for letter in write.letters)
            yield from ((run_id, None) for run_id in write.tells)
            yield from runs_in(write.then)
        elif isinstance(write, Send):
            yield write.run_id, write.letter.id
        elif isinstance(write, Cancel | Restart):
            yield write.run_id, write.id
        elif isinstance(write, Follow | Abandon):
            yield write.follower.run_id, _answer_id(write.follower)
            if isinstance(write, Abandon):
                yield write.run_id, _answer_id(write.follower)


def _answer_id(follower: Follower) -> str:
    return f"followed:{follower.nonce}:{follower.n}"


class Plan:
    """Carry it out in the order of the attributes. Notes are written as it is made."""

    def __init__(self, batch: Batch, tables: Tables, now: float) -> None:
        self.deleted: list[Head] = []  # each with all that it owns
        self.cleared: list[int] = []  # the keys of the runs whose journals go
        self.created: dict[Head, Start] = {}
        self.changed: dict[Head, None] = {}
        self.pages: list[tuple[int, int, str]] = []  # run key, page number, text
        self.mail: dict[tuple[int, str], tuple[int, str]] = {}  # (run key, id): (number, body)
        self.consumed: list[tuple[int, int, int]] = []  # run key, after, up to
        self.now = now
        self.notes: Notes = tables.notes
        self._sender = batch.sender
        self._tables = tables
        self._heads: dict[str, Head | None] = {}
        self._known_letters: dict[tuple[int, str], bool] = {}
        self._ended_from_outside: list[str] = []
        self._readied: dict[Head, None] = {}
        # A `Start` that is DUPLICATE here is answered with the stored run, once all is written.
        self.outcomes = self.apply(batch.writes)

    def news(self, *, with_ready: bool) -> News:
        ready = [head for head in self._readied if head.ready]
        return News(
            stirred=bool(ready or self.mail),
            ended=self._ended_from_outside,
            ready=[ReadyRun(h.id, h.workflow, h.version, h.priority) for h in ready if with_ready],
        )

    def apply(self, writes: Sequence[Write]) -> list[Outcome]:
        self._fetch(list(runs_in(writes)))
        return [self._apply(write) for write in writes]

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

    def _apply(self, write: Write) -> Outcome:
        if isinstance(write, Join | Leave):
            return Verdict.APPLIED  # they are the backend's
        if isinstance(write, Edit):
            try:
                return Edited(write.change(self))
            except (ValueError, LookupError, TypeError) as error:
                raise StoreError(f"The notes under {write.topics} are damaged: {error}") from error
        head = self._heads[write.run_id]
        if isinstance(write, Advance):
            return self._advance(head, write)
        if isinstance(write, Start):
            return self._start(write) if head is None else Verdict.DUPLICATE
        if isinstance(write, Follow | Abandon):
            return self._follow(head, write)
        if head is None:
            return Verdict.NOT_FOUND
        if isinstance(write, Send):
            return self._send(head, write.letter)
        if isinstance(write, Cancel):
            return self._cancel(head, write.id, force=write.force)
        if isinstance(write, Emit):
            return self._emit(head, write)
        return (
            self._restart(head, write) if isinstance(write, Restart) else self._delete(head, write)
        )

    # Beginnings

    def _start(self, write: Start) -> Verdict:
        head = Head(
            self._tables.next_key(),
            write.run_id,
            write.workflow,
            write.priority,
            write.parent,
            Status.PENDING,
            write.version,
            self.now,
        )
        self._heads[write.run_id] = head
        self.created[head] = write
        if write.follower is not None:
            head.ties = Ties(followers=(write.follower,), detached=write.detached)
        self.pages += [(head.key, number, page) for number, page in enumerate(write.pages)]
        for letter in write.letters:
            self._post(head, letter)
        self._wake(head, write.wake_at if write.wake_at is not None else self.now)
        if write.singleton is not None:
            self._queue_up(head, write.singleton)
        return Verdict.APPLIED

    def _restart(self, head: Head, write: Restart) -> Verdict:
        if self._is_known(head, write.id):
            return Verdict.DUPLICATE
        if head.epoch != write.epoch or head.owner is not None:
            return Verdict.STALE
        had_ended = head.status in TERMINAL
        self._consume(head, write.mail_consumed)
        self._set_summary(head, Summary(Status.PENDING, head.version))
        self._begin_generation(head, write.pages)
        head.epoch, head.crashes = head.epoch + 1, 0
        self._post(head, nudge_letter(write.id))
        self._wake(head, self.now)
        if had_ended and head.ties.singleton is not None:
            self._queue_up(head, head.ties.singleton)
        self.apply(write.then)
        return Verdict.APPLIED

    def _begin_generation(self, head: Head, pages: Sequence[str]) -> None:
        self.cleared.append(head.key)
        self.pages = [each for each in self.pages if each[0] != head.key]
        self.pages += [(head.key, number, page) for number, page in enumerate(pages)]
        self._tie(head, replace(head.ties, generation=head.ties.generation + 1))

    # The owner's writes

    def _advance(self, head: Head | None, write: Advance) -> Verdict:
        if head is None or head.epoch != write.epoch or head.owner != self._sender:
            return Verdict.STALE
        if write.page is not None:
            self.pages.append((head.key, write.page_number, write.page))
        self._consume(head, write.mail_consumed)
        mail_before = head.mail_count
        for letter in write.letters:
            self._post(head, letter)
        own_letters = head.mail_count - mail_before
        if write.crashes is not None:
            head.crashes = write.crashes
            self._change(head)
        for each in write.then:
            self._apply(each)
        if head.status in TERMINAL:
            return Verdict.APPLIED
        if write.summary is not None:
            self._set_summary(head, write.summary)
        if write.next_journal is not None:
            self._begin_generation(head, write.next_journal)
        if head.status in TERMINAL:
            self._end(head)
        elif write.release is not None:
            self._let_go(head)
            self._wake(head, write.release.wake_at)
            # Compare-and-set on the counter, so that mail which raced this write is not missed.
            unseen = head.mail_count - own_letters > write.release.mail_known
            if unseen and head.status not in _DEAF_TO_MAIL:
                self._make_ready(head)
            if write.singleton is not None and head.ties.singleton is None:
                self._queue_up(head, write.singleton)
        return Verdict.APPLIED

    def _consume(self, head: Head, up_to: int | None) -> None:
        if up_to is not None and up_to > head.mail_consumed:
            self.consumed.append((head.key, head.mail_consumed, up_to))
            head.mail_consumed = up_to
            self._change(head)

    def _set_summary(self, head: Head, summary: Summary) -> None:
        if summary.status not in TRANSITIONS[head.status]:
            raise StoreError(f'Run "{head.id}" cannot go from {head.status} to {summary.status}.')
        head.status, head.version = summary.status, summary.version
        head.detail, head.result = summary.detail, summary.result
        head.updated_at = self.now
        self._change(head)

    def _emit(self, head: Head, write: Emit) -> Verdict:
        if head.status in TERMINAL:
            return Verdict.FINISHED
        emitted = head.ties.emitted
        for number, value in enumerate(write.values, emitted + 1):
            self.notes.put(stream_topic(head.id), numbered(number), value, head.id)
        self._tie(head, replace(head.ties, emitted=emitted + len(write.values)))
        return Verdict.APPLIED

    # Endings

    def _cancel(self, head: Head, letter_id: str, *, force: bool) -> Verdict:
        verdict = self._send(head, cancel_letter(letter_id))
        has_begun = head.epoch > 0 and not head.ties.held
        if verdict is not Verdict.APPLIED or (has_begun and not force):
            return verdict
        doomed = [head]
        while doomed:
            head = doomed.pop()
            record = cancelled_record(head.id)
            summary = Summary(
                Status.CANCELLED, head.version, failed_detail(record), to_json(record)
            )
            self._set_summary(head, summary)
            self._end(head)
            self._ended_from_outside.append(head.id)
            if force:
                doomed += self._awaited_children(head)
        return Verdict.APPLIED

    def _awaited_children(self, parent: Head) -> list[Head]:
        run_ids = [
            *self._tables.unfinished_children(parent.id),
            *(head.id for head in self.created if head.parent == parent.id),
        ]
        self._fetch([(run_id, None) for run_id in run_ids])
        children = filter(None, map(self._heads.get, run_ids))
        return [each for each in children if not (each.status in TERMINAL or each.ties.detached)]

    def _end(self, head: Head) -> None:
        self._let_go(head)
        ties = head.ties
        if ties.followers or ties.held:
            self._tie(head, replace(ties, followers=(), held=False, delayed_until=None))
        self._fetch([(follower.run_id, None) for follower in ties.followers])
        for follower in ties.followers:
            # The epoch makes the id a new one, so it need not be looked up.
            letter_id = f"ended:{follower.nonce}:{follower.n}:{head.key}:{head.epoch}"
            self._tell(follower, ending_letter(letter_id, follower, head.status, head.result))
        if ties.singleton is not None and not ties.held:
            self._pass_turn(ties.singleton)

    def _follow(self, head: Head | None, write: Follow | Abandon) -> Verdict:
        follower = write.follower
        answer_id = _answer_id(follower)
        if head is None or head.status in TERMINAL:
            status, result = (None, None) if head is None else (head.status, head.result)
            self._tell(follower, ending_letter(answer_id, follower, status, result))
            return Verdict.NOT_FOUND if head is None else Verdict.FINISHED
        others = tuple(each for each in head.ties.followers if each != follower)
        if isinstance(write, Follow):
            self._tie(head, replace(head.ties, followers=(*others, follower)))
        elif head.parent == follower.run_id:
            return self._cancel(head, answer_id, force=False)
        else:
            self._tie(head, replace(head.ties, followers=others))
            self._tell(follower, ending_letter(answer_id, follower, Status.CANCELLED, None))
        return Verdict.APPLIED

    def _tell(self, follower: Follower, letter: Letter) -> None:
        if (head := self._head(follower.run_id)) is not None:
            self._send(head, letter)

    def _delete(self, head: Head, write: Delete) -> Verdict:
        if write.epoch not in (None, head.epoch):
            return Verdict.STALE
        if head.status not in TERMINAL:
            self._cancel(head, "deleted", force=True)  # so that nothing waits for it for ever
        if head in self.changed or head in self.created:
            self.changed.pop(head, None)
            self.created.pop(head, None)
            self.pages = [each for each in self.pages if each[0] != head.key]
            self.mail = {key: each for key, each in self.mail.items() if key[0] != head.key}
        self._heads[head.id] = None
        self.deleted.append(head)
        return Verdict.APPLIED

    # Singletons

    def _queue_up(self, head: Head, key: str) -> None:
        if singletons.enter(self.notes, key, head.id):
            self._tie(head, replace(head.ties, singleton=key))
        else:
            ties = replace(head.ties, singleton=key, held=True, delayed_until=head.wake_at)
            self._tie(head, ties)
            head.ready, head.wake_at = False, None

    def _pass_turn(self, key: str) -> None:
        while (run_id := singletons.next_in_line(self.notes, key)) is not None:
            head = self._head(run_id)
            if head is not None and head.ties.held and head.ties.singleton == key:
                self._wake(head, head.ties.delayed_until or self.now)
                self._tie(head, replace(head.ties, held=False, delayed_until=None))
                return

    # Mail and wake-ups

    def _send(self, head: Head, letter: Letter) -> Verdict:
        verdict = self._post(head, letter)
        if verdict is Verdict.APPLIED and head.owner is None and head.status not in _DEAF_TO_MAIL:
            self._make_ready(head)
        return verdict

    def _post(self, head: Head, letter: Letter) -> Verdict:
        if self._is_known(head, letter.id):
            return Verdict.DUPLICATE
        if head.status in TERMINAL:
            return Verdict.FINISHED
        head.mail_count += 1
        self.mail[head.key, letter.id] = head.mail_count, letter.body
        self._change(head)
        return Verdict.APPLIED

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
