"""Commits a batch in two round trips: one locks and reads, the other writes and commits."""

import random
import time
from collections.abc import Callable

from outlast._model.errors import StoreError, StoreUnavailableError
from outlast.stores.contract import Batch, Claimed, Committed, Join, Leave, Start, Verdict
from outlast.stores.planning import Plan
from outlast.stores.postgres import freeing, mailboxes, reads, writes
from outlast.stores.postgres.bookmarks import SERVER_LIFE, Bookmarks
from outlast.stores.postgres.claims import Claiming
from outlast.stores.postgres.clock import SERVER_TIME, Clock
from outlast.stores.postgres.errors import (
    CONFLICTS,
    LOCK_TIMEOUT,
    UNIQUE_VIOLATION,
    Lost,
    Refused,
    explain,
)
from outlast.stores.postgres.flights import Flight
from outlast.stores.postgres.link import Link
from outlast.stores.postgres.locks import StartAgain, Wanted
from outlast.stores.postgres.pool import Pool
from outlast.stores.postgres.schema import ID_INDEX, name_of
from outlast.stores.postgres.shortcuts import Shortcut, Shortcuts
from outlast.stores.postgres.statements import Row, Statement
from outlast.stores.postgres.tables import PostgresTables
from outlast.stores.postgres.transaction import Transaction, milliseconds
from outlast.stores.postgres.workers import Workers

_LEASE_RANGE_S = (1.0, 60.0)  # for how long a paused process may hold its locks
_LEASE_OF_A_CLIENT_S = 10.0
# A batch that meets an uncommitted run of the same id is halved again and again by the engine.
# Only the first try waits long.
_ID_WAIT_S = 2.0
_ID_WAIT_AGAIN_S = 0.1

# The sender's lock makes a batch wait for an earlier one whose outcome was unknown. The timeouts
# end a transaction whose process has stopped talking, or has stopped reading.
_OPEN = Statement(
    """SELECT set_config('idle_in_transaction_session_timeout', $2::text, true),
        CASE WHEN version() LIKE '%linux%' THEN set_config('tcp_user_timeout', $2::text, true) END,
        pg_advisory_xact_lock($1::bigint)"""
)
_TIME = Statement(f"SELECT {SERVER_TIME}, {SERVER_LIFE}")


def pause_after_conflict(tries: int) -> None:
    time.sleep(random.SystemRandom().uniform(0, min(0.001 * 2**tries, 0.2)))


class Batches:
    def __init__(self, pool: Pool, clock: Clock, announce: Callable[[str | None], None]) -> None:
        self.pool = pool
        self.clock = clock
        self.workers = Workers(clock, pool.life_lock)
        self.announce = announce
        self.bookmarks = Bookmarks()
        self._shortcuts = Shortcuts(clock, announce)
        self._leases_s: dict[str, float] = {}
        self._impatient_until = 0.0

    def lease_s(self, sender: str) -> float:
        least, most = _LEASE_RANGE_S
        return min(max(self._leases_s.get(sender, _LEASE_OF_A_CLIENT_S), least), most)

    def may_judge(self) -> bool:
        """Whether a lapsed lease or a free lock says anything about its worker."""
        return self.pool.contact.is_steady(max(list(self._leases_s.values()), default=0.0))

    def id_wait_s(self) -> float:
        return _ID_WAIT_AGAIN_S if time.monotonic() < self._impatient_until else _ID_WAIT_S

    def commit(self, batch: Batch) -> Committed:
        if (shortcut := self._shortcuts.find(batch)) is None:
            return self._commit_in_two_trips(batch)
        return self._fly(batch, shortcut, self.pool.take()).finish()

    def send(self, batch: Batch) -> Flight | None:
        shortcut = self._shortcuts.find(batch)
        if shortcut is None or (link := self.pool.take_at_rest()) is None:
            return None
        return self._fly(batch, shortcut, link)

    def _fly(self, batch: Batch, shortcut: Shortcut, link: Link) -> Flight:
        return Flight(self.pool, link, shortcut, lambda: self._commit_in_two_trips(batch))

    def _commit_in_two_trips(self, batch: Batch) -> Committed:
        wanted = Wanted()

        def attempt(transaction: Transaction) -> Committed:
            return _Attempt(self, transaction, batch, wanted).commit()

        for write in batch.writes:
            if isinstance(write, Join):
                self._leases_s[batch.sender] = write.lease_s
            elif isinstance(write, Leave):
                self._leases_s.pop(batch.sender, None)
        where, give_up_at = self.pool.address.where, time.monotonic() + self.pool.timeout_s
        conflicts = 0
        while time.monotonic() < give_up_at:
            try:
                return self.pool.attempt(attempt)
            except StartAgain:
                pass
            except Lost as error:
                raise explain(error, where) from None
            except Refused as error:
                if error.code in CONFLICTS:
                    conflicts += 1
                    pause_after_conflict(conflicts)
                elif error.code == LOCK_TIMEOUT and error.statement is writes.INSERT_RUNS:
                    raise self._id_is_held() from None
                elif (error.code, error.constraint) != (UNIQUE_VIOLATION, ID_INDEX):
                    raise explain(error, where) from None
        raise StoreUnavailableError(f"A write to {where} keeps colliding with others.")

    def _id_is_held(self) -> StoreError:
        """Not a passing error, so that the engine sets this write apart and goes on."""
        self._impatient_until = time.monotonic() + _ID_WAIT_S
        return StoreError(
            "A transaction that is still open has started a run with the same id. Commit it or "
            "roll it back, and try again."
        )


class _Attempt:
    def __init__(
        self, batches: Batches, transaction: Transaction, batch: Batch, wanted: Wanted
    ) -> None:
        """Lock and read."""
        self._batches = batches
        self._transaction = transaction
        self._batch = batch
        claim, sender, clock = batch.claim, batch.sender, batches.clock
        given_time = clock.given()
        barrier = [] if claim is None else mailboxes.await_senders(transaction, sender)
        transaction.begin()
        sender_lock = transaction.link.address.lock_key("sender", sender)
        transaction.queue(_OPEN, sender_lock, milliseconds(batches.lease_s(sender)))
        self._tables = PostgresTables(transaction, batch.namespace, batch.writes, wanted, sender)
        self._leaves = any(isinstance(write, Leave) for write in batch.writes)
        audits = claim is not None and claim.holding is not None
        owned = freeing.owned_by(transaction, [sender]) if audits or self._leaves else []
        reaps = claim is not None and claim.reap
        self._suspects = batches.workers.suspects(transaction, sender) if reaps else []
        asked_at = time.monotonic()
        [(server_time, self._server_life)] = transaction.ask(_TIME, sender)
        clock.observe(server_time, asked_at)
        self._now: float = server_time if given_time is None else clock.now()
        self._as_of: float = barrier[0][0] if barrier and given_time is None else self._now
        self._owned = {name for (name,) in owned}

    def commit(self) -> Committed:
        batches, transaction, batch = self._batches, self._transaction, self._batch
        plan = Plan(batch, self._tables, self._now)
        cornered, strays = self._lock_runs_to_free()

        # From here on nothing is sent before the commit.
        self._carry_out(plan)
        taken = {
            index: write.run_id
            for index, write in enumerate(batch.writes)
            if plan.outcomes[index] is Verdict.DUPLICATE and isinstance(write, Start)
        }
        names = [name_of(batch.namespace, run_id) for run_id in taken.values()]
        existing = transaction.queue(reads.RUNS, names) if names else []
        changes = freeing.Freeing(transaction, batch)
        joins_or_leaves = self._join_and_leave(changes)
        read_claimed = self._claim(changes, plan, cornered, strays)
        transaction.commit()

        stored = {run.id: run for run in map(reads.run_from, existing)}
        for index, run_id in taken.items():
            plan.outcomes[index] = stored.get(run_id, Verdict.DUPLICATE)
        news, made_due = plan.news(with_ready=batch.report_ready), changes.made_due()
        if batch.report_ready:
            news.ready += made_due
        claimed = read_claimed()
        # A full claim may have locked more runs than it took, and so hidden them from others.
        left_some = claimed is not None and claimed.runs and claimed.more
        wrote = plan.created or plan.changed or plan.deleted or self._tables.notes.changed
        if wrote or made_due or joins_or_leaves or cornered or left_some:
            batches.announce(batch.sender)
        return Committed(plan.outcomes, claimed, news)

    def _lock_runs_to_free(self) -> tuple[list[Row], list[str]]:
        """Gives the workers to reap, and the sender's runs that it does not know it has."""
        batch, locks = self._batch, self._tables.locks
        strays: list[str] = []
        if batch.claim is not None and batch.claim.holding is not None:
            held = (name_of(batch.namespace, run_id) for run_id in batch.claim.holding)
            strays = list(self._owned.difference(held))
        locks.runs(self._owned if self._leaves else strays)
        gone = [row for row in self._suspects if row[2]]
        if gone and self._batches.may_judge():
            return freeing.corner(self._transaction, locks, gone), strays
        return [], strays

    def _carry_out(self, plan: Plan) -> None:
        transaction, namespace = self._transaction, self._batch.namespace
        self._tables.notes.queue_changes()
        writes.remove(transaction, plan, namespace)
        if plan.created:
            writes.create_runs(transaction, plan, namespace, self._batches.id_wait_s())
        writes.update(transaction, plan, self._tables, self._batches.clock)

    def _join_and_leave(self, changes: freeing.Freeing) -> bool:
        own = [write for write in self._batch.writes if isinstance(write, Join | Leave)]
        for write in own:
            if isinstance(write, Join):
                self._batches.workers.join(self._transaction, self._batch, write)
                changes.unblock(write.new_workflows)
            else:
                changes.leave()
        return bool(own)

    def _claim(
        self, changes: freeing.Freeing, plan: Plan, cornered: list[Row], strays: list[str]
    ) -> Callable[[], Claimed | None]:
        batch, claim = self._batch, self._batch.claim
        if claim is None:
            return lambda: None
        if unsighted := [row[0] for row in self._suspects if not row[2]]:
            self._batches.workers.reprieve(self._transaction, unsighted)
        if cornered:
            changes.reap(cornered)
        if strays:
            changes.free_strays(strays)
        lost: list[str] = []
        if claim.holding is not None:
            let_go = {h.id for h in (*plan.changed, *plan.deleted) if h.owner != batch.sender}
            lost = [
                run_id
                for run_id in claim.holding
                if run_id in let_go or name_of(batch.namespace, run_id) not in self._owned
            ]
        bookmarks = self._batches.bookmarks
        asker = batch.sender, batch.namespace, frozenset(claim.workflows)
        bookmark = bookmarks.find(asker, self._server_life)
        claiming = Claiming(self._transaction, batch, claim, self._now, bookmark)
        changes.count_as_due(claiming.woken)

        def once_committed() -> Claimed:
            bookmarks.keep(asker, claiming.next_bookmark())
            return claiming.claimed(self._as_of, lost)

        return once_committed
