"""Stores that are each wrong in one way. A docstring is its store's row in docs/adapters.md."""

import contextlib
import itertools
import sqlite3
import threading
from dataclasses import replace
from types import SimpleNamespace

from outlast.stores import SqliteStore
from outlast.stores.contract import (
    Advance,
    Batch,
    Cancel,
    Claimed,
    Committed,
    Delete,
    Edit,
    Join,
    Letter,
    News,
    Release,
    Restart,
    RunQuery,
    Send,
    Start,
    Status,
    TransactionFailed,
    Verdict,
)
from tests.support.waiting import PATIENCE_S

HERE = "here"  # the namespace of most cases
NOTHING = Edit(lambda desk: None)


class Broken(SqliteStore):
    """A subclass may define `on_start(write)`, `on_advance(write)` and so on, to change a write."""

    in_a_file = False

    def commit(self, batch):
        claim = batch.claim and self.on_claim(batch.claim)
        return super().commit(replace(batch, writes=self._changed(batch.writes), claim=claim))

    def on_claim(self, claim):
        return claim

    def _changed(self, writes):
        changed = []
        for write in writes:
            if isinstance(write, Advance | Restart):
                write = replace(write, then=self._changed(write.then))
            change = getattr(self, f"on_{type(write).__name__.lower()}", None)
            changed.append(change(write) if change else write)
        return changed


class Racy(Broken):
    """Makes a race certain: the first two threads to reach the gap wait there for each other."""

    def __init__(self, *args, **options):
        super().__init__(*args, **options)
        self._arrivals, self._both = itertools.count(), threading.Barrier(2)
        self._home = threading.current_thread()

    def is_racing(self):
        return threading.current_thread() is not self._home and next(self._arrivals) < 2

    def gap(self):
        self._both.wait(PATIENCE_S)


# Runs


class TrimsText(Broken):
    """Trims white space from inputs"""

    def on_start(self, write):
        return replace(write, input=write.input.strip())


class FoldsCase(Broken):
    """Folds the case of workflows and tags"""

    def on_start(self, write):
        return replace(
            write, workflow=write.workflow.lower(), tags=tuple(map(str.lower, write.tags))
        )


class ClampsPriority(Broken):
    """Has no priority below zero"""

    def on_start(self, write):
        return replace(write, priority=max(0, write.priority))


class SortsNumbersAsText(Broken):
    """Puts page 10 before page 2, and mail likewise"""

    def load(self, namespace, run_id):
        if loaded := super().load(namespace, run_id):
            loaded.pages = [loaded.pages[n] for n in sorted(range(len(loaded.pages)), key=str)]
            loaded.mail.sort(key=lambda mail: str(mail.number))
        return loaded


class Overwrites(Broken):
    """Lets a start replace the run that has its id"""

    def commit(self, batch):
        starts = [write.run_id for write in batch.writes if isinstance(write, Start)]
        committed = super().commit(replace(batch, writes=[*map(Delete, starts), *batch.writes]))
        return replace(committed, outcomes=committed.outcomes[len(starts) :])


class NotAtomic(Broken):
    """Commits each write, and each of its `then`, by itself"""

    def commit(self, batch):
        outcomes, news = [], News()

        def commit_one(write):
            done = Broken.commit(self, replace(batch, writes=[write], claim=None))
            news.stirred |= done.news.stirred
            news.ended += done.news.ended
            news.ready += done.news.ready
            return done.outcomes[0]

        for write in batch.writes:
            if isinstance(write, Advance):
                for each in write.then:
                    commit_one(each)
                write = replace(write, then=())
            outcomes.append(commit_one(write))
        last = super().commit(replace(batch, writes=[]))
        news.ready += last.news.ready
        return Committed(outcomes, last.claimed, news)


class Unfenced(Broken):
    """Does not compare epochs"""

    def on_advance(self, write):
        runs = self.get_runs(HERE, [write.run_id])
        return replace(write, epoch=runs[0].epoch) if runs else write

    on_restart = on_advance

    def transact(self, namespace, sender, run_id, epoch, work):
        (run,) = self.get_runs(namespace, [run_id])
        return super().transact(namespace, sender, run_id, run.epoch, work)


class SilentlyRefuses(Broken):
    """Answers `APPLIED` to writes that it refuses"""

    def commit(self, batch):
        committed = super().commit(batch)
        committed.outcomes = [
            Verdict.APPLIED if each in (Verdict.STALE, Verdict.FINISHED) else each
            for each in committed.outcomes
        ]
        return committed


class KeepsOldJournals(Broken):
    """Ignores `next_journal`"""

    def on_advance(self, write):
        return replace(write, next_journal=None)


class DeletesSoftly(Broken):
    """Cancels a run in place of deleting it"""

    def on_delete(self, write):
        return Cancel(write.run_id, "soft", force=True)


class OneNamespace(Broken):
    """Writes every namespace into one"""

    def commit(self, batch):
        return super().commit(
            replace(batch, namespace=HERE if batch.namespace == "elsewhere" else batch.namespace)
        )


class ListsBackwards(Broken):
    """Gives lists in reverse"""

    def list_runs(self, namespace, query):
        return super().list_runs(namespace, query)[::-1]

    def ended_runs(self, *args):
        return super().ended_runs(*args)[::-1]


# Claims


class ClaimsWithoutALock(Racy):
    """Reads the due runs before it locks them"""

    def commit(self, batch):
        if batch.claim is None or not self.is_racing():
            return super().commit(batch)
        self.gap()
        due = self.list_runs(batch.namespace, RunQuery(limit=batch.claim.limit))
        super().commit(batch)
        return Committed([], Claimed(self.now(), runs=due))


class ClaimsFirst(Broken):
    """Claims before it applies the batch's writes"""

    def commit(self, batch):
        if batch.claim is None or not batch.writes:
            return super().commit(batch)
        claimed = super().commit(replace(batch, writes=[])).claimed
        return replace(super().commit(replace(batch, claim=None)), claimed=claimed)


class AnyVersion(Broken):
    """Hands out other versions of a workflow"""

    def on_claim(self, claim):
        return replace(claim, workflows={*claim.workflows, *((n, "2") for n, _ in claim.workflows)})


class WakesEarly(Broken):
    """Rounds wake times down to the second"""

    def on_start(self, write):
        return replace(write, wake_at=write.wake_at and write.wake_at // 1)


class NeverFrees(Broken):
    """Never frees a worker's runs"""

    def on_claim(self, claim):
        return replace(claim, reap=False, holding=None)

    def on_leave(self, write):
        return NOTHING


class ServesStrangers(Broken):
    """Makes a worker of whoever claims"""

    def commit(self, batch):
        committed = super().commit(batch)
        if committed.claimed is None or committed.claimed.registered:
            return committed
        join = Join(tuple(batch.claim.workflows), (), 30)
        return replace(committed, claimed=super().commit(replace(batch, writes=[join])).claimed)


class DropsFirstWrites(Broken):
    """Ignores the `first` of a start"""

    def on_start(self, write):
        return replace(write, first=None)


class BlockedIsSuspended(Broken):
    """Stores a blocked run as suspended"""

    def on_advance(self, write):
        if write.summary is None or write.summary.status is not Status.BLOCKED:
            return write
        return replace(write, summary=replace(write.summary, status=Status.SUSPENDED))


class NoNews(Broken):
    """Gives no `News`"""

    def commit(self, batch):
        return replace(super().commit(batch), news=News())


# Mail and ties


class DeliversCopies(Broken):
    """Does not look at a letter's id"""

    _ids = itertools.count()

    def on_send(self, write):
        return replace(write, letter=Letter(str(-next(self._ids)), write.letter.body))

    def transact(self, namespace, sender, run_id, epoch, work):
        def with_a_new_id(connection):
            return self.on_send(Send(run_id, work(connection))).letter

        return super().transact(namespace, sender, run_id, epoch, with_a_new_id)


class ConsumesTooMuch(Broken):
    """Consumes one letter too many"""

    def on_advance(self, write):
        return replace(write, mail_consumed=write.mail_consumed and write.mail_consumed + 1)


class ParksBlindly(Broken):
    """Parks a run without counting its mail"""

    def on_advance(self, write):
        return replace(write, release=write.release and Release(write.release.wake_at, 10**6))


class ForgetsFollowers(Broken):
    """Does not store followers"""

    def on_start(self, write):
        return replace(write, follower=None)

    def on_follow(self, write):
        return NOTHING


class AlwaysForces(Broken):
    """Cancels by force, whatever was asked"""

    def on_cancel(self, write):
        return replace(write, force=True)

    def on_abandon(self, write):
        return Cancel(write.run_id, "abandoned", force=True)


class NoSingletons(Broken):
    """Ignores singleton keys"""

    def on_start(self, write):
        return replace(write, singleton=None)


# Notes


class Collates(Broken):
    """Reads notes in a dictionary's order, and up to and with `stop`"""

    def read_notes(self, namespace, topic, start, stop, limit):
        notes = super().read_notes(namespace, topic, start, stop + "\x01", limit)
        return sorted(notes, key=lambda note: note[0].casefold())


class EditsWithoutALock(Racy):
    """Lets an edit read notes without locking them"""

    def on_edit(self, write):
        if not self.is_racing():
            return write
        notes = SimpleNamespace(get=lambda topic, keys: {}, put=lambda *note: None)
        value = write.change(SimpleNamespace(notes=notes))
        self.gap()
        return Edit(lambda desk: (write.change(desk), value)[1])


class EditsSeeThePast(Broken):
    """Answers an edit's reads from before its batch"""

    _one_at_a_time = threading.Lock()

    def commit(self, batch):
        with self._one_at_a_time:
            return self._commit(batch)

    def _commit(self, batch):
        before = dict(self.read_notes(batch.namespace, "topic", "", "z", 99))
        statuses = {run.id: run.status for run in self.list_runs(batch.namespace, RunQuery())}

        def in_the_past(write):
            def change(desk):
                notes = SimpleNamespace(put=desk.notes.put, remove=desk.notes.remove)
                notes.scan = desk.notes.scan
                notes.get = lambda topic, keys: {key: before[key] for key in keys if key in before}
                past = SimpleNamespace(now=desk.now, apply=desk.apply, status_of=statuses.get)
                past.notes = notes
                return write.change(past)

            return replace(write, change=change) if isinstance(write, Edit) else write

        return super().commit(replace(batch, writes=[in_the_past(each) for each in batch.writes]))


# Users' transactions, and the store as a whole


class LendsAPlainConnection(Broken):
    """Lends a plain connection, in autocommit mode"""

    in_a_file = True

    def transact(self, namespace, sender, run_id, epoch, work):
        if self.get_runs(namespace, [run_id])[0].epoch != epoch:
            return False
        with contextlib.closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            try:
                letter = work(connection)
            except Exception as error:
                raise TransactionFailed(error) from error
        batch = Batch(namespace, sender, [Send(run_id, letter)])
        return self.commit(batch).outcomes == [Verdict.APPLIED]


class InsertEndsTheTransaction(Broken):
    """Commits after an insert, or rolls back if the id is taken"""

    in_a_file = True

    def insert(self, connection, namespace, start):
        outcome = super().insert(connection, namespace, start)
        connection.execute("COMMIT" if outcome is Verdict.APPLIED else "ROLLBACK")
        return outcome


class Deaf(Broken):
    """Never calls a watcher"""

    def watch(self, sender, on_change):
        return lambda: None


class LeaksItsErrors(Broken):
    """Lets its driver's errors out once it is closed"""

    def _opened(self, connection):
        if connection is None:
            raise sqlite3.ProgrammingError("Cannot operate on a closed database.")
        return connection


class StartsAfresh(Broken):
    """Empties its tables when it is opened again"""

    in_a_file = True

    def open(self):
        super().open()
        if not hasattr(self, "_was_opened"):
            self._was_opened = True
            runs = [run for space in (HERE, "default") for run in self.list_runs(space, RunQuery())]
            for space in (HERE, "default"):
                self.commit(Batch(space, "", [Delete(run.id) for run in runs]))
