"""Claims runs, keeps a driver for each, holds the lease, and drains."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator, Sequence

from outlast._engine.alarm import ClockAlarm
from outlast._engine.driver import Driver
from outlast._engine.facilities import Facilities
from outlast._engine.limiter import Limiter
from outlast._engine.membership import Membership
from outlast._engine.registry import Registry
from outlast._engine.run_log import log_ending
from outlast._engine.trials import Trials
from outlast._engine.waiters import Waiters
from outlast._model.errors import EngineClosedError, StoreError
from outlast._model.timeline import StepRecord
from outlast.stores.contract import Advance, Claim, Claimed, Leave, News, Start, StoredRun, Write

_RUNS_PER_CLAIM = 256
_LAST_WRITES_S = 5.0  # how long a drain waits for a store that does not answer
_DISTURBANCES_REMEMBERED = 10_000

logger = logging.getLogger("outlast")


class Worker:
    def __init__(self, facilities: Facilities, registry: Registry, waiters: Waiters) -> None:
        self.drivers: dict[str, Driver] = {}
        self.waiters = waiters
        self.draining = False
        self.mail_as_of = 0.0
        self.membership = Membership(facilities, registry)
        self.limiter = Limiter(facilities, registry, self.note_resumed, self._reap)
        self.trials = Trials(facilities, self.drivers)
        self._facilities = facilities
        self.registry = registry
        self._resting: dict[Driver, None] = {}  # in memory with nothing to do, oldest first
        self._stragglers: dict[str, Driver] = {}  # given up, with a step's code still running
        self._awaiting_poll: dict[Driver, None] = {}
        self._with_mail: dict[str, Driver] = {}  # that may have some still to read
        self._mail_known: dict[str, int] = {}  # as the last claim said
        self._poll_wanted = False
        self._reap_wanted = False
        self._audit_wanted = False
        self._backlog = False
        self._claims_taken = 0
        self._claims_done = 0
        self._claim_error: StoreError | None = None
        self._next_wake = ClockAlarm(facilities, self.poll)
        self._conditions: dict[asyncio.Future[None], Callable[[], object]] = {}
        self._resume_logs: dict[object, dict[str, None]] = {}
        self._disturbed: set[tuple[str, int]] = set()
        self._steps_cut_off = False
        self._farewell = asyncio.Lock()
        self._closed = False
        facilities.committer.claimant = self
        waiters.held_here = self.drivers

    # Claiming

    def poll(self, *, reap: bool = False, audit: bool = False) -> None:
        """Look for due runs and new mail with the next commit."""
        self._poll_wanted = True
        self._reap_wanted |= reap
        self._audit_wanted |= audit
        self._facilities.committer.flush_soon()

    def room(self) -> int:
        if self.draining or self.trials.wants_solitude:
            return 0
        return self._facilities.settings.max_runs - len(self.drivers) + len(self._resting)

    def spare_room(self, writes: Sequence[Write], starts: int) -> int:
        """For runs that have stood in no queue: what is left once the queues have been served."""
        if self._backlog or self._audit_wanted or not self.membership.has_joined:
            return 0
        others = (write for write in writes if not isinstance(write, Start))
        may_find_more = self._poll_wanted or (starts < len(writes) and any(map(_may_stir, others)))
        return self.room() - may_find_more * _RUNS_PER_CLAIM

    def admit_unborn(self, run: StoredRun) -> Driver | None:
        """A driver for a run that the store does not have yet, if it could begin at once."""
        definition = self.registry.find(run.workflow, run.version)
        if definition is None or definition.is_class or definition.singleton:
            return None
        if run.id in self.drivers or run.id in self._stragglers:
            return None
        return self._admit(run)

    def take_claim(self, writes: Sequence[Write]) -> Claim | None:
        # The claim rides on the commit that makes a run due, which saves a commit of its own.
        if not (self._poll_wanted or any(map(_may_stir, writes))):
            return None
        self._with_mail = {id: each for id, each in self._with_mail.items() if each.mail_in_hand}
        self._mail_known = {id: each.mail_in_hand for id, each in self._with_mail.items()}
        claim = Claim(
            workflows=self.registry.keys(),
            limit=max(0, min(self.room(), _RUNS_PER_CLAIM)),
            only=self._facilities.settings.only_runs,
            descendants=self._facilities.settings.only_runs is not None,
            reap=self._reap_wanted,
            # Frees what a claim with an unknown outcome may have given this worker.
            holding=list(self.drivers) if self._audit_wanted else None,
            mail_known=self._mail_known,
        )
        self._poll_wanted = self._reap_wanted = self._audit_wanted = False
        self._claims_taken += 1
        return claim

    def batch_done(self, claimed: Claimed | StoreError | None, news: News) -> None:
        if self._closed:
            return
        self._drop(news.ended)
        if claimed is None and news.stirred:
            self.poll()
        if claimed is not None:
            self._claims_done = self._claims_taken
            self._claim_error = claimed if isinstance(claimed, StoreError) else None
        if isinstance(claimed, StoreError):
            self._backlog = False  # the slow poll tries again
            self.note_store_error(claimed)
        elif claimed is not None:
            self._take(claimed)
        if self._backlog and self.room() > 0:
            self.poll()
        for future, condition in self._conditions.items():
            if not future.done() and condition():
                future.set_result(None)

    def _take(self, claimed: Claimed) -> None:
        self._backlog = claimed.more
        self._facilities.pulse.answered()
        if not claimed.registered:
            for driver in list(self.drivers.values()):
                driver.abandon()
            if not self.draining:
                self.membership.rejoin()
            return
        self._drop(claimed.lost)
        self.mail_as_of = round(claimed.as_of, 6)  # as deadlines are, or one could stay just ahead
        self._next_wake.set(claimed.next_wake_at)
        awaiting, self._awaiting_poll = self._awaiting_poll, {}
        new = [self._admit(run) for run in claimed.runs]
        for run_id, mail in claimed.mail.items():
            if (owner := self.drivers.get(run_id)) is not None and owner.receive(mail):
                awaiting[owner] = None
                self._with_mail[run_id] = owner
        for driver in awaiting:
            driver.advance()
        for driver in new:
            # One that was lost and has come back lacks the mail that its old driver had.
            if self.draining or driver.run.id in self._mail_known:
                driver.drain()
            elif driver.run.id not in self._stragglers:
                self.trials.begin(driver)

    def _drop(self, run_ids: Sequence[str]) -> None:
        """Stop the steps of runs that were ended or taken behind this worker's back."""
        for run_id in run_ids:
            if (driver := self.drivers.get(run_id)) is not None:
                driver.abandon()

    def _admit(self, run: StoredRun) -> Driver:
        if run.id in self.drivers:
            self.drivers[run.id].abandon()  # it was lost, and has come back under a new epoch
        definition = self.registry.find(run.workflow, run.version)
        assert definition is not None, "the store gave a run that was not asked for"
        driver = self.drivers[run.id] = Driver(self, self._facilities, run, definition)
        return driver

    # What drivers report

    def advance_after_poll(self, driver: Driver) -> None:
        if driver not in self._awaiting_poll:
            self._awaiting_poll[driver] = None
            self.poll()

    def wake(self, driver: Driver) -> None:
        self._resting.pop(driver, None)

    def rest(self, driver: Driver) -> None:
        self._resting[driver] = None
        if len(self._resting) > self._facilities.settings.max_runs:
            next(iter(self._resting)).park()

    def forget(self, driver: Driver) -> None:
        run_id = driver.run.id
        del self.drivers[run_id]
        self._resting.pop(driver, None)
        self._awaiting_poll.pop(driver, None)
        self._with_mail.pop(run_id, None)
        if driver.effects.attempts:
            self._stragglers[run_id] = driver
        self.waiters.check(run_id)
        self.trials.cleared(driver)

    def straggler_changed(self, driver: Driver) -> None:
        """A run that comes back waits for its old threads, so that no step overlaps itself here."""
        run_id = driver.run.id
        if not driver.effects.attempts and self._stragglers.get(run_id) is driver:
            del self._stragglers[run_id]
            if run_id in self.drivers:
                self.trials.begin(self.drivers[run_id])

    def disturbed_before(self, run_id: str, step_number: int) -> bool:
        """A closing loop cancels a step's task once. One that cancels itself does so each time."""
        if (run_id, step_number) in self._disturbed:
            return True
        if len(self._disturbed) >= _DISTURBANCES_REMEMBERED:
            self._disturbed.clear()
        self._disturbed.add((run_id, step_number))
        return False

    def note_resumed(self, run_id: str) -> None:
        for log in self._resume_logs.values():
            log[run_id] = None

    def note_written(self, run_id: str, steps: Sequence[StepRecord]) -> None:
        self._facilities.runtime.run_advanced(run_id)
        self.waiters.changed(run_id)
        if (on_step := self._facilities.settings.on_step) is not None:
            for step in steps:
                try:
                    on_step(run_id, step)
                except Exception:
                    logger.exception("on_step failed.", extra={"run_id": run_id})

    def note_ended(self, run: StoredRun) -> None:
        log_ending(run)
        if (observer := self._facilities.observer) is not None:
            observer.run_ended(run)
        self.waiters.ended(run)

    def note_store_error(self, error: StoreError) -> None:
        self._facilities.pulse.failed(error)
        self._facilities.complain("The worker will keep trying to write.", error)

    # Waiting for the worker

    async def _until(self, condition: Callable[[], object]) -> None:
        """Every change in a worker ends in a batch, so conditions are checked after each."""
        if self._closed:
            return
        future: asyncio.Future[None] = self._facilities.loop.create_future()
        self._conditions[future] = condition
        self._facilities.committer.flush_soon()
        try:
            await future
        finally:
            del self._conditions[future]

    async def _reap(self) -> bool:
        """Take their runs from the workers that are gone. False if the store did not answer."""
        claims_before = self._claims_taken
        self.poll(reap=True)
        await self._until(lambda: self._claims_done > claims_before)
        return self._claims_done > claims_before and self._claim_error is None

    def is_quiet(self) -> bool:
        """Whether only time or mail can make anything happen."""
        facilities = self._facilities
        is_idle = facilities.committer.idle and not facilities.chores
        return is_idle and len(self._resting) == len(self.drivers)

    async def until_quiet(self) -> None:
        await self._until(self.is_quiet)

    @property
    def is_resuming(self) -> bool:
        return bool(self._resume_logs)

    @contextlib.contextmanager
    def noting_resumed(self) -> Iterator[dict[str, None]]:
        """Collects the ids of the runs that time wakes: by a timer, or by room under a rate."""
        resumed = self._resume_logs[key := object()] = dict[str, None]()
        try:
            yield resumed
        finally:
            del self._resume_logs[key]

    async def resume_due_timers(self) -> list[str]:
        now, claims_before = self._facilities.now(), self._claims_taken
        for driver in self.drivers.values():
            if driver.is_due(now):
                self.advance_after_poll(driver)
        self.poll(reap=True)

        def all_taken_up() -> bool:
            # With no room and nothing to write, the rest would wait for steps of any length.
            is_full = self.room() <= 0 and self._facilities.committer.idle
            more = self._backlog and not is_full
            return self._claims_done > claims_before and (
                self._claim_error is not None
                or self.draining
                or not (more or any(each.loading for each in self.drivers.values()))
            )

        with self.noting_resumed() as resumed:
            await self._until(all_taken_up)
        if self._claim_error is not None:
            raise self._claim_error
        return list(resumed)

    # Stopping

    async def drain(self, timeout_s: float | None, beside: Awaitable[object] | None = None) -> bool:
        """Whether every step in flight was recorded in time. It leaves once `beside` is done."""
        self.draining = True
        if not await self._stop_runs(Driver.drain, timeout_s):
            self._steps_cut_off |= any(each.effects.attempts for each in self.drivers.values())
            await self._stop_runs(Driver.cut_off, _LAST_WRITES_S)
            self._steps_cut_off |= bool(self.drivers)
        if beside is not None:
            await beside
        async with self._farewell:  # so that a second caller does not close the store under it
            if self.membership.stop():
                # If this fails, the lock or the lease frees the runs.
                with contextlib.suppress(StoreError, TimeoutError, EngineClosedError):
                    async with asyncio.timeout(_LAST_WRITES_S):
                        await self._facilities.committer.write(Leave())
        return not self._steps_cut_off

    async def _stop_runs(self, stop: Callable[[Driver], None], timeout_s: float | None) -> bool:
        told = False

        def stop_all() -> None:
            nonlocal told
            told = True
            self._facilities.committer.flush_soon()
            for driver in list(self.drivers.values()):
                stop(driver)

        def stopped() -> bool:
            # A run that is cut off gets one try at its last write.
            remaining = stop is Driver.drain and self.drivers
            return told and not remaining and self._facilities.committer.idle

        self._facilities.loop.call_soon(stop_all)
        try:
            async with asyncio.timeout(timeout_s):
                await self._until(stopped)
        except TimeoutError:
            return False
        return True

    def close(self) -> None:
        """Drop everything, writing nothing. Call it from a plain callback."""
        self.draining = self._closed = True
        self._steps_cut_off |= bool(self.drivers)
        self.membership.stop()
        self._next_wake.set(None)
        self.trials.close()
        for driver in list(self.drivers.values()):
            driver.abandon()
        for future in self._conditions:
            if not future.done():
                future.set_result(None)


def _may_stir(write: Write) -> bool:
    """Whether it may send mail, set a timer or make a run due."""
    if isinstance(write, Start) and write.first is not None:
        write = write.first
    return not isinstance(write, Advance) or bool(write.release or write.then or write.tells)
