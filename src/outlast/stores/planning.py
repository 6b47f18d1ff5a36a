"""What a batch's writes do to the runs that they name, worked out once for every backend.

A backend opens a transaction, lends a `Plan` its `Tables`, and then writes what the plan says in a
fixed number of statements.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from outlast._model.detail import cancelled_record, failed_detail
from outlast._model.errors import StoreError
from outlast._model.journal import to_json
from outlast._model.mail import Letter, cancel_letter, ending_letter, nudge_letter
from outlast._model.references import keys_of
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
    Outcome,
    Restart,
    Send,
    Start,
    Summary,
    Verdict,
    Write,
)
from outlast.stores.drafts import DEAF_TO_MAIL, Draft
from outlast.stores.footprint import answer_id_of, runs_in, topics_in
from outlast.stores.notes import numbered, stream_topic
from outlast.stores.tables import Head, Tables

__all__ = ["Plan", "runs_in", "topics_in"]


class Plan(Draft):
    """Carry it out as `Draft` says."""

    def __init__(self, batch: Batch, tables: Tables, now: float) -> None:
        super().__init__(tables, now)
        self._sender = batch.sender
        # By parent, the runs that this batch starts or restarts, which the tables cannot list yet.
        self._new_children: defaultdict[str | None, list[str]] = defaultdict(list)
        # A `Start` that is DUPLICATE here is answered with the stored run, once all is written.
        self.outcomes = self.apply(batch.writes)

    def apply(self, writes: Sequence[Write]) -> list[Outcome]:
        self._fetch(list(runs_in(writes)))
        return [self._apply(write) for write in writes]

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
        if write.first is not None and not self._sender_is_registered:
            return Verdict.STALE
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
        self._new_children[head.parent].append(head.id)
        if write.follower is not None or write.detached or write.origin is not None:
            followers = () if write.follower is None else (write.follower,)
            head.ties = Ties(followers=followers, detached=write.detached, origin=write.origin)
        self._hold(head, "life", keys_of(write.input))
        for number, page in enumerate(write.pages):
            self._add_page(head, number, page)
        for letter in write.letters:
            self._post(head, letter)
        if write.first is not None:
            head.status, head.owner, head.epoch = Status.RUNNING, self._sender, 1
            return self._advance(head, write.first)
        self._wake(head, write.wake_at if write.wake_at is not None else self.now)
        if write.singleton is not None:
            self._queue_up(head, write.singleton)
        # A forced cancel of its parent may have overtaken it.
        awaiting = None if write.detached else write.follower
        if awaiting is not None and self.status_of(awaiting.run_id) in TERMINAL:
            self._end_as_cancelled(head, with_children=False)
        return Verdict.APPLIED

    @cached_property
    def _sender_is_registered(self) -> bool:
        return self._tables.is_registered(self._sender)

    def _restart(self, head: Head, write: Restart) -> Verdict:
        if self._is_known(head, write.id):
            return Verdict.DUPLICATE
        if head.epoch != write.epoch or head.owner is not None:
            return Verdict.STALE
        if head.status is Status.COMPLETED:
            return Verdict.FINISHED
        had_ended = head.status in TERMINAL
        self._consume(head, write.mail_consumed)
        # It may be pending already: a join unblocks a run without moving its epoch.
        if head.status is not Status.PENDING:
            self._set_summary(head, Summary(Status.PENDING, head.version))
        head.detail = None
        self._new_children[head.parent].append(head.id)
        self._begin_generation(head, write.pages)
        head.epoch, head.crashes = head.epoch + 1, 0
        self._post(head, nudge_letter(write.id))
        if not head.ties.held:
            self._wake(head, self.now)
        if had_ended and head.ties.singleton is not None:
            self._queue_up(head, head.ties.singleton)
        self.apply(write.then)
        return Verdict.APPLIED

    def _begin_generation(self, head: Head, pages: Sequence[str]) -> None:
        self._replace_journal(head, pages)
        self._tie(head, replace(head.ties, generation=head.ties.generation + 1))

    # The owner's writes

    def _advance(self, head: Head | None, write: Advance) -> Verdict:
        if head is None or head.epoch != write.epoch or head.owner != self._sender:
            return Verdict.STALE
        if write.page is not None:
            self._add_page(head, write.page_number, write.page)
        self._consume(head, write.mail_consumed)
        mail_before = head.mail_count
        for letter in write.letters:
            self._post(head, letter)
        own_letters = head.mail_count - mail_before
        if write.crashes is not None:
            head.crashes = write.crashes
            self._change(head)
        if write.trace is not None and write.trace != head.ties.trace:
            self._tie(head, replace(head.ties, origin=None, trace=write.trace))
        for each in write.then:
            self._apply(each)
        if head.status in TERMINAL:
            return Verdict.APPLIED
        if write.summary is not None:
            self._set_summary(head, write.summary)
        if write.next_journal is not None:
            self._begin_generation(head, write.next_journal)
            self._forget_answers(head)
            self._tie(head, replace(head.ties, origin=head.ties.trace_context, trace=None))
        if head.status in TERMINAL:
            self._end(head)
        elif write.release is not None:
            self._let_go(head)
            self._wake(head, write.release.wake_at)
            # Compare-and-set on the counter, so that mail which raced this write is not missed.
            seen = max(write.release.mail_known, head.mail_consumed)
            unseen = head.mail_count - own_letters > seen
            if unseen and head.status not in DEAF_TO_MAIL:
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
        self._hold(head, "life", keys_of(summary.result))
        head.updated_at = self.now
        self._change(head)

    def _emit(self, head: Head, write: Emit) -> Verdict:
        if head.status in TERMINAL:
            return Verdict.FINISHED
        emitted, mark = head.ties.emitted, write.mark or head.ties.emit_mark
        if write.mark is not None and mark <= head.ties.emit_mark:
            return Verdict.DUPLICATE
        for number, value in enumerate(write.values, emitted + 1):
            self.notes.put(stream_topic(head.id), numbered(number), value, head.id)
        self._hold(head, "life", keys_of(*write.values))
        self._tie(head, replace(head.ties, emitted=emitted + len(write.values), emit_mark=mark))
        return Verdict.APPLIED

    # Endings

    def _cancel(self, head: Head, letter_id: str, *, force: bool) -> Verdict:
        verdict = self._send(head, cancel_letter(letter_id))
        if verdict is not Verdict.APPLIED:
            return verdict
        if force or head.epoch == 0 or head.ties.held:
            self._end_as_cancelled(head, with_children=force)
        elif head.status is Status.PENDING and head.owner is None:
            self._make_ready(head)  # other mail would wait out its delay
        return verdict

    def _end_as_cancelled(self, head: Head, *, with_children: bool) -> None:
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
            if with_children:
                doomed += self._awaited_children(head)

    def _awaited_children(self, parent: Head) -> list[Head]:
        stored = self._tables.unfinished_children(parent.id)
        run_ids = dict.fromkeys([*stored, *self._new_children[parent.id]])
        self._fetch([(run_id, None) for run_id in run_ids])
        children = filter(None, map(self._heads.get, run_ids))
        return [
            child
            for child in children
            if child.status not in TERMINAL and _is_awaited_by(parent.id, child)
        ]

    def _end(self, head: Head) -> None:
        self._let_go(head)
        ties = head.ties
        if ties.followers or ties.held:
            self._tie(head, replace(ties, followers=(), held=False, delayed_until=None))
        self._fetch([(follower.run_id, None) for follower in ties.followers])
        for follower in ties.followers:
            if (told := self._heads[follower.run_id]) is not None:
                # Its number makes the id a new one, so it need not be looked up.
                letter_id = f"ended:{told.mail_count + 1}"
                self._send(told, ending_letter(letter_id, follower, head.status, head.result))
        if ties.singleton is None:
            return
        if ties.held:
            singletons.leave(self.notes, ties.singleton, head.id)
        else:
            self._pass_turn(ties.singleton)

    def _follow(self, head: Head | None, write: Follow | Abandon) -> Verdict:
        follower = write.follower
        answer_id = answer_id_of(follower)
        if head is None or head.status in TERMINAL:
            status, result = (None, None) if head is None else (head.status, head.result)
            self._tell(follower, ending_letter(answer_id, follower, status, result))
            return Verdict.NOT_FOUND if head is None else Verdict.FINISHED
        others = tuple(each for each in head.ties.followers if each != follower)
        if isinstance(write, Follow):
            self._tie(head, replace(head.ties, followers=(*others, follower)))
        elif head.parent == follower.run_id:  # detached too: its handle is awaited or cancelled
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
            self._end_as_cancelled(head, with_children=True)  # so that nothing waits for it
        self._remove(head)
        return Verdict.APPLIED

    # Singletons

    def _queue_up(self, head: Head, key: str) -> None:
        if singletons.enter(self.notes, key, head.id):
            self._tie(head, replace(head.ties, singleton=key))
            return
        delayed_until = head.wake_at
        if head.status is not Status.PENDING:  # in which neither mail nor a join wakes it
            self._set_summary(head, Summary(Status.PENDING, head.version))
            delayed_until = None
        self._tie(head, replace(head.ties, singleton=key, held=True, delayed_until=delayed_until))
        head.ready, head.wake_at = False, None

    def _pass_turn(self, key: str) -> None:
        while (run_id := singletons.next_in_line(self.notes, key)) is not None:
            head = self._head(run_id)
            if head is not None and head.ties.held and head.ties.singleton == key:
                self._wake(head, head.ties.delayed_until or self.now)
                self._tie(head, replace(head.ties, held=False, delayed_until=None))
                return


def _is_awaited_by(parent_id: str, child: Head) -> bool:
    return child.parent == parent_id and not child.ties.detached
