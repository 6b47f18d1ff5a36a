"""A whole store in dictionaries, on public names alone: the least that a backend must do.

It copies everything at each commit, so it is for reading and not for use.
"""

import copy
import threading
from dataclasses import dataclass, field, replace

from outlast import StoreError, StoreUnavailableError
from outlast.stores.contract import (
    CRASHES_COUNTED,
    Claimed,
    Committed,
    Join,
    Leave,
    LoadedRun,
    Mail,
    ReadyRun,
    Start,
    StateStore,
    Status,
    StoredRun,
    Verdict,
    WorkerRecord,
)
from outlast.stores.planning import Plan
from outlast.stores.tables import Head


@dataclass
class Run:
    head: Head
    start: Start
    created_at: float
    pages: dict = field(default_factory=dict)  # by number
    mail: dict = field(default_factory=dict)  # by id, and kept once it is consumed

    def unread(self, known=0):
        after = max(known, self.head.mail_consumed)
        return [each for each in self.mail.values() if each.number > after]

    def stored(self, *, values=True):
        head = self.head
        same = "id workflow version status priority updated_at epoch wake_at detail parent ties"
        return StoredRun(
            **{name: getattr(head, name) for name in [*same.split(), "crashes"]},
            tags=self.start.tags,
            created_at=self.created_at,
            has_mail=head.mail_count > head.mail_consumed,
            has_journal=bool(self.pages),
            input=self.start.input if values else None,
            result=head.result if values else None,
        )


class Space:
    """One namespace. It is the `Tables` and the `Notes` that a `Plan` reads."""

    def __init__(self):
        self.runs, self.workers, self.texts, self.last_key = {}, {}, {}, 0
        self.notes = self

    def heads(self, run_ids):
        return [replace(self.runs[each].head) for each in run_ids if each in self.runs]

    def known_letters(self, letters):
        known = {(run.head.key, each) for run in self.runs.values() for each in run.mail}
        return known.intersection(letters)

    def unfinished_children(self, run_id):
        heads = [run.head for run in self.runs.values()]
        return [head.id for head in heads if head.parent == run_id and not head.status.terminal]

    def is_registered(self, worker_id):
        return worker_id in self.workers

    def next_key(self):
        self.last_key += 1
        return self.last_key

    def get(self, topic, keys):
        return {key: self.texts[topic, key][0] for key in keys if (topic, key) in self.texts}

    def scan(self, topic, start, stop, limit):
        keys = sorted(key for at, key in self.texts if at == topic and start <= key < stop)
        return list(self.get(topic, keys[:limit]).items())

    def put(self, topic, key, body, owner=None):
        self.texts[topic, key] = body, owner

    def remove(self, topic, keys):
        for key in keys:
            self.texts.pop((topic, key), None)

    def carry_out(self, plan):
        for head in plan.deleted:
            self.runs.pop(head.id, None)
            self.texts = {key: note for key, note in self.texts.items() if note[1] != head.id}
        for run in self.runs.values():
            if run.head.key in plan.cleared:
                run.pages.clear()
        for head, start in plan.created.items():
            self.runs[head.id] = Run(head, start, plan.now)
        for head in plan.changed:
            self.runs[head.id].head = head
        by_key = {run.head.key: run for run in self.runs.values()}
        for key, number, text in plan.pages:
            if number in by_key[key].pages:
                raise StoreError(f"Page {number} has been written already.")
            by_key[key].pages[number] = text
        for (key, letter_id), (number, body) in plan.mail.items():
            by_key[key].mail[letter_id] = Mail(number, plan.now, body)
        for key, start, stop in plan.forgotten:
            run = by_key.get(key)
            for letter_id, mail in list(run.mail.items()) if run else ():
                if start <= letter_id < stop and mail.number <= run.head.mail_consumed:
                    del run.mail[letter_id]


class Transaction:
    """What is left to a backend once the plan is carried out: workers, and the claim."""

    def __init__(self, space, batch, news, now):
        self.space, self.batch, self.news, self.now = space, batch, news, now
        self.heads = [run.head for run in space.runs.values()]

    def make_due(self, head):
        head.ready = True
        if self.batch.report_ready:
            self.news.ready.append(ReadyRun(head.id, head.workflow, head.version, head.priority))

    def free(self, worker, *, died=False, but=()):
        for head in self.heads:
            if head.owner == worker and head.id not in but:
                head.owner, head.epoch = None, head.epoch + 1
                if head.status is not Status.SUSPENDED:
                    head.status = Status.PENDING
                    head.crashes += died and head.crashes < CRASHES_COUNTED
                self.make_due(head)

    def join(self, join):
        self.space.workers[self.batch.sender] = join.workflows, self.now + join.lease_s
        for head in self.heads:
            is_stuck = head.status is Status.BLOCKED and head.owner is None
            if is_stuck and (head.workflow, head.version) in join.new_workflows:
                head.status, head.wake_at = Status.PENDING, None
                self.make_due(head)

    def strike_off(self, worker, *, died):
        self.space.workers.pop(worker, None)
        self.free(worker, died=died)

    def claim(self, claim):
        sender, runs, claimed = self.batch.sender, self.space.runs, Claimed(self.now)
        for worker, (_, lease_until) in list(self.space.workers.items()):
            if claim.reap and worker != sender and lease_until < self.now:
                self.strike_off(worker, died=True)
        if sender not in self.space.workers:
            return Claimed(self.now, registered=False)
        if claim.holding is not None:
            owned = {head.id for head in self.heads if head.owner == sender}
            claimed.lost = [run_id for run_id in claim.holding if run_id not in owned]
            self.free(sender, but=claim.holding)
        asleep = [head for head in self.heads if head.wake_at is not None and not head.ready]
        for head in asleep:
            if head.wake_at <= self.now:
                self.make_due(head)
        claimed.next_wake_at = min(
            (each.wake_at for each in asleep if not each.ready), default=None
        )

        def is_named(head):
            parent = runs.get(head.parent) if claim.descendants else None
            return head.id in claim.only or (parent is not None and is_named(parent.head))

        due = [
            head
            for head in sorted(self.heads, key=lambda head: (-head.priority, head.key))
            if head.ready
            and (head.workflow, head.version) in claim.workflows
            and (claim.only is None or is_named(head))
        ]
        for head in due[: claim.limit]:
            run = runs[head.id].stored().as_claimed(self.now)
            head.owner, head.ready, head.wake_at, head.updated_at = sender, False, None, self.now
            head.epoch, head.status, head.detail = run.epoch, run.status, run.detail
            claimed.runs.append(run)
        claimed.more = len(due) > claim.limit
        for run_id, run in runs.items():
            if run.head.owner == sender and (mail := run.unread(claim.mail_known.get(run_id, 0))):
                claimed.mail[run_id] = mail
        return claimed


class DictStore(StateStore):
    def __init__(self, clock):
        self._clock, self._lock, self._is_open = clock, threading.Lock(), False
        self._spaces, self._watchers = {}, {}

    def open(self):
        self._is_open = True

    def close(self):
        self._is_open = False

    def now(self):
        return self._clock()

    def _space(self, namespace):
        """A commit replaces it whole, so readers need no lock."""
        if not self._is_open:
            raise StoreUnavailableError("The store is not open.")
        return self._spaces.get(namespace) or Space()

    def commit(self, batch):
        with self._lock:
            space, now = copy.deepcopy(self._space(batch.namespace)), self.now()
            plan = Plan(batch, space, now)
            space.carry_out(plan)
            committed = Committed(plan.outcomes, news=plan.news(with_ready=batch.report_ready))
            transaction = Transaction(space, batch, committed.news, now)
            for index, write in enumerate(batch.writes):
                if isinstance(write, Start) and plan.outcomes[index] is Verdict.DUPLICATE:
                    committed.outcomes[index] = space.runs[write.run_id].stored()
                elif isinstance(write, Join):
                    transaction.join(write)
                elif isinstance(write, Leave):
                    transaction.strike_off(batch.sender, died=False)
            committed.claimed = batch.claim and transaction.claim(batch.claim)
            self._spaces[batch.namespace] = space
        for sender, on_change in list(self._watchers.items()):
            if batch.writes and sender != batch.sender:
                on_change()
        return committed

    def heartbeat(self, worker_id, lease_s):
        with self._lock:
            for space in self._spaces.values():
                if worker_id in space.workers:
                    space.workers[worker_id] = space.workers[worker_id][0], self.now() + lease_s
                    return True
        return False

    def load(self, namespace, run_id):
        run = self._space(namespace).runs.get(run_id)
        return run and LoadedRun(run.stored(), list(run.pages.values()), run.unread())

    def get_runs(self, namespace, run_ids):
        runs = self._space(namespace).runs
        return [runs[run_id].stored() for run_id in run_ids if run_id in runs]

    def _rows(self, namespace):
        return [run.stored(values=False) for run in self._space(namespace).runs.values()]

    def list_runs(self, namespace, query):
        rows = self._rows(namespace)
        if query.after is not None:
            rows = next((rows[:n] for n, row in enumerate(rows) if row.id == query.after), [])
        return [
            row
            for row in reversed(rows)
            if (query.statuses is None or row.status in query.statuses)
            and query.workflow in (None, row.workflow)
            and query.parent in (None, row.parent)
        ][: query.limit]

    def ended_runs(self, namespace, after, before, limit):
        rows = {(row.updated_at, row.id): row for row in self._rows(namespace)}
        ended = [at for at in sorted(rows) if rows[at].status.terminal]
        return [rows[at] for at in ended if after < at and at[0] < before][:limit]

    def live_workers(self, namespace):
        workers = self._space(namespace).workers.items()
        return [WorkerRecord(id, flows) for id, (flows, until) in workers if until > self.now()]

    def read_notes(self, namespace, topic, start, stop, limit):
        return self._space(namespace).scan(topic, start, stop, limit)

    def watch(self, sender, on_change):
        self._watchers[sender] = on_change
        return lambda: self._watchers.pop(sender, None)
