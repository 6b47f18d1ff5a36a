"""A real store behind a wrapper that counts commits, holds them up and makes them fail."""

import dataclasses
import threading
import time

from outlast import CommitUnknownError, StoreError, StoreFullError, StoreUnavailableError
from outlast.stores import StateStore
from outlast.stores.contract import Advance, Start
from outlast.stores.urls import store_at
from tests.support.waiting import PATIENCE_S

_REFUSALS = {"unavailable": StoreUnavailableError, "full": StoreFullError, "refused": StoreError}
UNKNOWN_OUTCOMES = ("landed", "not landed", "landing late")
FAULTS = (*_REFUSALS, *UNKNOWN_OUTCOMES)


def advances_in(batch):
    writes = (each.first if isinstance(each, Start) else each for each in batch.writes)
    return [each for each in writes if isinstance(each, Advance)]


def pages_in(batch):
    return "\n".join(each.page or "" for each in advances_in(batch))


def holds_a_result(batch):
    return '"kind":"result"' in pages_in(batch)


class FaultyStore(StateStore):
    """`choose(batch)` runs on the committing thread, and gives one of `FAULTS` or None."""

    def __init__(self, url, *, setup="always", clock=None):
        self.inner = store_at(url, setup=setup, clock=clock or time.time, virtual=clock is not None)
        self.choose = lambda batch: None
        self.batches = []  # that were committed
        self.faults = []
        self.readable = True
        self.loads = 0
        self.late_by = 1  # commits
        self._late = []

    def fail_once(self, fault, when):
        def choose(batch):
            if when(batch):
                self.heal()
                return fault
            return None

        self.choose = choose

    def hold_once(self, when):
        """Stop the first such batch before its commit. Gives the events "held" and "go on"."""
        held, go_on = threading.Event(), threading.Event()

        def choose(batch):
            if when(batch):
                self.heal()
                held.set()
                go_on.wait(PATIENCE_S)

        self.choose = choose
        return held, go_on

    def heal(self):
        self.choose = lambda batch: None

    def commit(self, batch):
        fault = self.choose(batch)
        if fault is None:
            committed = self.inner.commit(batch)
            self.batches.append(batch)
            self._land_late_batches()
            return committed
        self.faults.append(fault)
        if fault in _REFUSALS:
            raise _REFUSALS[fault](f"injected: {fault}.")
        if fault == "landed":
            self.inner.commit(batch)
        elif fault == "landing late":
            # A transaction that is slow to commit has already chosen the runs that it frees.
            claim = batch.claim and dataclasses.replace(batch.claim, holding=None)
            self._late.append((len(self.batches), dataclasses.replace(batch, claim=claim)))
        raise CommitUnknownError(f"injected: {fault}.")

    def _land_late_batches(self):
        while self._late and self._late[0][0] + self.late_by <= len(self.batches):
            self.inner.commit(self._late.pop(0)[1])

    def load(self, namespace, run_id):
        self.loads += 1
        if not self.readable:
            raise StoreUnavailableError("injected: unreadable.")
        return self.inner.load(namespace, run_id)

    def open(self):
        self.inner.open()

    def close(self):
        self.inner.close()

    def now(self):
        return self.inner.now()

    def heartbeat(self, worker_id, lease_s):
        return self.inner.heartbeat(worker_id, lease_s)

    def get_runs(self, namespace, run_ids):
        return self.inner.get_runs(namespace, run_ids)

    def list_runs(self, namespace, query):
        return self.inner.list_runs(namespace, query)

    def live_workers(self, namespace):
        return self.inner.live_workers(namespace)

    def ended_runs(self, *args):
        return self.inner.ended_runs(*args)

    def read_notes(self, *args):
        return self.inner.read_notes(*args)

    def transact(self, *args):
        return self.inner.transact(*args)

    def insert(self, *args):
        return self.inner.insert(*args)

    def watch(self, sender, on_change):
        return self.inner.watch(sender, on_change)
