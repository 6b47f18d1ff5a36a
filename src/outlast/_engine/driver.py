"""Takes one claimed run from its claim to its release: load, feed, write, begin effects.

It decides what happens next. `feed`, `scribe` and `effects` do the work.
"""

import asyncio
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING

from outlast._engine import loading, standing
from outlast._engine.alarm import ClockAlarm
from outlast._engine.effects import Effects
from outlast._engine.facilities import Facilities
from outlast._engine.feed import Feed
from outlast._engine.fetching import Prefetch
from outlast._engine.requests import Requester
from outlast._engine.runtime import Alarm
from outlast._engine.scribe import Scribe
from outlast._engine.trials import Suspicion
from outlast._model.detail import blocked_detail, read_detail
from outlast._model.errors import (
    CommitUnknownError,
    InvalidInputError,
    InvalidOptionError,
    StoreError,
    StoreFullError,
    StoreUnavailableError,
)
from outlast._model.failures import record_failure
from outlast._model.journal import to_pages
from outlast._model.mail import Mail
from outlast._model.status import TERMINAL, Status
from outlast._workflow import faults
from outlast._workflow.body import Body, started_event
from outlast._workflow.definition import Definition
from outlast._workflow.faults import Fault
from outlast.stores.contract import (
    ANY_VERSION,
    Advance,
    Outcome,
    Release,
    StoredRun,
    Summary,
    Verdict,
)

if TYPE_CHECKING:
    from outlast._engine.worker import Worker

logger = logging.getLogger("outlast")


class Driver:
    """Every method runs in a plain callback of the host loop, as the body requires."""

    def __init__(
        self, worker: "Worker", facilities: Facilities, run: StoredRun, definition: Definition
    ) -> None:
        self.run = run
        self.loading = True
        requester = Requester(facilities, worker.registry, run)
        self.effects = Effects(facilities, worker.limiter, requester, run, definition, self.advance)
        self._worker = worker
        self._facilities = facilities
        self._definition = definition
        self._prefetch = Prefetch(facilities, run.id, self._fetched)
        self._feed = Feed(facilities, run, self.effects, requester, self._prefetch)
        self._load_task: asyncio.Task[tuple[Body, int] | None] | None = None
        self._body: Body | None = None  # None while loading, and once halted
        self._fault: Fault | None = None
        self._verdict: Summary | None = None  # an ending that no code of the run brings about
        self._singleton = run.ties.singleton
        self._version = run.version  # of a run started by name alone, open until its body starts
        self._scribe = Scribe(facilities, run, self._feed, self.effects, self._ask_to_write)
        self._suspicion = Suspicion(run.crashes)
        self._alarm = ClockAlarm(facilities, self.advance)
        self._linger: Alarm | None = None
        self._park = False
        self._draining = False
        self._cut_off = False
        self._gone = False

    # Loading

    def begin(self) -> None:
        if self._gone or not self.loading or not self._has_input():
            return
        if self._singleton is None and self._definition.singleton and self._must_queue_up():
            self._halt(None)
            self.advance()
        elif self.run.has_journal or self._definition.is_class:
            load = loading.load(self._facilities, self.run, self._definition)
            self._load_task = self._facilities.loop.create_task(load)
            self._load_task.add_done_callback(self._loaded)
        else:
            definition = self._definition
            self._take_up(Body(self.run.id, definition, definition.target, self.run.input or ""))

    def _has_input(self) -> bool:
        """A run with a journal gets it as it is loaded."""
        if self.run.has_journal:
            return True
        try:
            text = self._prefetch.take(self.run.input or "")
        except Exception as error:
            self._halt_for(error)
            self.advance()
            return False
        self.run.input = text or self.run.input
        return text is not None

    def _fetched(self) -> None:
        if self.loading:
            self.begin()
        else:
            self.advance()

    def _must_queue_up(self) -> bool:
        """Whoever started the run could not work out its singleton key."""
        if self.run.has_journal:
            return False
        try:
            loading.check_input(self.run, self._definition)
            self._singleton = self._definition.singleton_key(self.run.input or "null")
        except (InvalidInputError, InvalidOptionError) as error:
            self._refuse(error)
        return self._singleton is not None or self._verdict is not None

    def _refuse(self, error: Exception) -> None:
        # It keeps its version open, so that a retry has its input checked again.
        self._verdict = standing.failed(Status.FAILED, record_failure(error), self.run.version)

    def condemn(self) -> None:
        self._verdict = standing.dead(self.run)
        logger.error("%s", read_detail(self._verdict.detail).error, extra={"run_id": self.run.id})
        self._halt(None)
        self.advance()

    def _loaded(self, task: asyncio.Task[tuple[Body, int] | None]) -> None:
        error = None if task.cancelled() else task.exception()
        if not task.cancelled() and error is None and (loaded := task.result()) is not None:
            body, self._scribe.page_number = loaded
            if self.loading:
                self._take_up(body)
            else:
                body.close()
            return
        if self._gone:
            return
        if isinstance(error, Exception):
            self._halt(error if isinstance(error, Fault) else faults.unreadable(self.run.id, error))
        else:
            self._halt(None)
        self.advance()

    def _take_up(self, body: Body) -> None:
        self._body, self.loading, self._version = body, False, self._definition.version
        body.has_blobs = self._facilities.settings.blobs is not None
        self.effects.nonce, self._suspicion.answers = body.nonce, body.answers
        self._scribe.open_run()
        try:
            if body.turn_index < 0:
                self._start(body)
            elif doubt := loading.note_steps_in_doubt(body, self.run, self._facilities.now()):
                self._feed.turn(body, doubt)
        except InvalidInputError as error:
            self._refuse(error)
            self._halt(None)
        except BaseException as error:
            self._halt_for(error)
        self.advance()

    def _start(self, body: Body) -> None:
        runtime = self._facilities.runtime
        self._feed.timer_fired = self.run.wake_at is not None  # its delay has passed
        if self.run.version == ANY_VERSION and not self.run.has_journal:
            loading.check_input(self.run, self._definition)
        now, timeout_s = self._facilities.now(), self._definition.timeout_s
        self._feed.turn(body, started_event(now, runtime.token(), runtime.token(), timeout_s))

    # Running

    def receive(self, mail: Iterable[Mail]) -> bool:
        """Whether any of it is new."""
        known = self._feed.mail_known
        if not self._scribe.has_taken_last:
            self._feed.add_mail(mail)
        return self._feed.mail_known > known

    @property
    def mail_in_hand(self) -> int:
        """The number of its last letter, while it has some to read and is keeping the run."""
        is_reading = self._feed.has_mail and not self._scribe.has_taken_last
        return self._feed.mail_known if is_reading else 0

    def advance(self) -> None:
        """Feed the body whatever has come, and ask to write."""
        if self._gone:
            self._worker.straggler_changed(self)
            return
        if self.loading or self._scribe.has_taken_last:
            return
        self._worker.wake(self)
        if self.effects.has_mailed_itself:
            # The letter is read first, or it would be left over and keep the run from parking.
            self.effects.has_mailed_itself = False
            self._worker.advance_after_poll(self)
            return
        if (call := self.effects.disturbed) is not None:
            self.effects.disturbed = None
            if self._worker.disturbed_before(self.run.id, call.n):
                self._halt(standing.keeps_being_cancelled(self.run.id, call.name))
        if (body := self._body) is not None:
            turns = body.turn_index
            try:
                self._feed.run(body, self._worker.mail_as_of)
            except BaseException as error:
                self._halt_for(error)
            if self._prefetch.is_under_way and self._is_stopping():
                self._halt(None)  # so that the outcomes behind that letter go as mail
            if body.turn_index != turns:
                self._park = False
            if self._feed.timer_fired:
                self._feed.timer_fired = False
                self._worker.note_resumed(self.run.id)
            if self._feed.needs_poll:
                self._worker.advance_after_poll(self)
        self._set_alarm()
        self._ask_to_write()

    def is_due(self, now: float) -> bool:
        return self._alarm.when is not None and self._alarm.when <= now

    def park(self) -> None:
        """Leave memory if there is nothing to do."""
        self._park = True
        self.advance()

    def _set_alarm(self) -> None:
        body = self._body
        earliest = None if body is None or self._is_held_up() else body.calls.earliest()
        self._alarm.set(None if earliest is None else earliest[0])

    def _is_held_up(self) -> bool:
        """By a poll or a blob, whose arrival advances the run. No timer can fire before."""
        return self._feed.needs_poll or self._prefetch.is_under_way

    # Stopping

    def drain(self) -> None:
        """Record the steps in flight, begin no more, and give the run up."""
        self._draining = True
        self.effects.stop()
        if self.loading:
            self._halt(None)
        self.advance()

    def _is_stopping(self) -> bool:
        return self._worker.draining or self._draining or self.effects.interrupted

    def cut_off(self) -> None:
        """Give the run up now. Its steps in flight will run again, as after a crash."""
        self.effects.cut_off()
        self._cut_off = True
        self._scribe.hurry()
        self.advance()

    def abandon(self) -> None:
        """The run is no longer this worker's: write nothing more."""
        if self._gone:
            return
        self._halt(None)
        self._gone = True
        self.effects.cut_off()
        self._scribe.close()
        self._set_alarm()
        self._stop_lingering()
        self._worker.forget(self)
        # With no cycles left it is freed at once, and costs the garbage collector nothing.
        del self._scribe.ask_to_write, self._alarm.on_ring, self._prefetch.on_done
        self.effects.let_go()

    def _halt_for(self, error: BaseException) -> None:
        if isinstance(error, Fault):
            self._halt(error)
        elif isinstance(error, Exception):
            self._halt(faults.code_error(self.run.id, self._definition, error))
        else:
            # Ctrl-C struck in the middle of a turn. Only a replay can tell where the body stands.
            self._halt(None)
            self._ask_to_write()
            raise error

    def _halt(self, fault: Fault | None) -> None:
        """Drop the body. Steps in flight finish, and their outcomes wait in the run's mail."""
        self.loading = False
        self.effects.stop()
        self._feed.needs_poll = False
        self._prefetch.cancel()
        if self._load_task is not None:
            self._load_task.cancel()
        if fault is not None and self._fault is None:
            self._fault = fault
            if read_detail(self.run.detail).blocked_reason != str(fault):
                logger.warning("%s", fault, exc_info=fault.__cause__, extra={"run_id": self.run.id})
        body, self._body = self._body, None
        if body is not None:
            body.close()

    # Writing

    def _ask_to_write(self) -> None:
        self._facilities.committer.enqueue(self)

    def take_write(self) -> Advance | None:
        scribe = self._scribe
        if self._gone or scribe.is_pausing:
            return None
        if scribe.under_way is not None:
            return scribe.under_way
        letters = scribe.outcomes_as_mail() if self._body is None else ()
        self._feed.take_emitted()
        summary, release = self._standing()
        if (write := scribe.take(summary, release, letters)) is None:
            self._carry_on()
            return None
        self._suspicion.weigh(write, summary.status, self._body, self.effects)
        if scribe.has_taken_last:
            self._complete_last(write, summary)
        return write

    def _complete_last(self, write: Advance, summary: Summary) -> None:
        body = self._body
        if summary.status in TERMINAL:
            write.tells = [follower.run_id for follower in self.run.ties.followers]
        if summary.status in TERMINAL or self._singleton != self.run.ties.singleton:
            write.singleton = self._singleton
        if body is not None and summary.version == ANY_VERSION and body.ending is not None:
            entries = body.next_journal(body.ending.next_input or "null")
            write.page, write.next_journal = None, to_pages(entries)
            write.crashes = 0

    def _standing(self) -> tuple[Summary, Release | None]:
        body, effects, feed = self._body, self.effects, self._feed
        version, is_busy = self._version, effects.in_flight
        in_flight = (is_busy or self._scribe.salvage.has_more) and not self._cut_off
        if body is not None and body.ending and not (is_busy or body.calls.by_number):
            goes_on = body.ending.next_input is not None
            release = Release(self._facilities.now(), feed.mail_known) if goes_on else None
            return standing.ended(body.ending, version), release
        if self._verdict is not None:
            return self._verdict, None
        is_going_on = body is not None and not (self._is_stopping() or self._is_held_up())
        if self._fault is None and (in_flight or (is_going_on and effects.holds_local_step)):
            return standing.running(version), None

        now = self._facilities.now()
        if self._fault is not None:
            since = read_detail(self._scribe.summary.detail).blocked_since or now
            blocked = Summary(Status.BLOCKED, version, blocked_detail(str(self._fault), since))
            retry = Release(standing.blocked_retry_at(since, now), feed.mail_known)
            return blocked, None if in_flight else retry
        stopping = self._is_stopping()
        has_work = effects.in_flight or effects.interrupted or effects.has_held or feed.has_events
        if body is None or (stopping and has_work):
            # One that only stood in line stays suspended, which says that no step has begun.
            summary = self._scribe.summary
            has_moved = body is None or effects.in_flight or effects.has_held or feed.has_events
            if has_moved or summary.status is not Status.SUSPENDED:
                summary = Summary(Status.PENDING, version)
            return summary, Release(now, feed.mail_known)
        if feed.needs_poll and self._scribe.summary.status is Status.SUSPENDED:
            return self._scribe.summary, None  # no commit just to say that a timer is about to fire
        if self._prefetch.is_under_way and self._scribe.summary.status is Status.BLOCKED:
            return self._scribe.summary, None  # this may be the blob that it is blocked for
        if effects.has_local_work or feed.has_events:
            return standing.running(version), None

        if (gate := effects.gate) is not None:
            gate.rest()
        suspended = standing.suspended(body, version, gate)
        if effects.has_held or effects.dispatches:
            return suspended, None
        soon = self._alarm.when is not None and self._alarm.when - now <= standing.SHORT_WAIT_S
        if not (stopping or self._park) and (soon or standing.linger_s(body, gate)):
            return suspended, None
        return suspended, Release(standing.wake_at(body, now, gate), feed.mail_known)

    def written(self, outcome: Outcome | StoreError, *, after_caller: bool = False) -> None:
        """`after_caller` lets whoever started the run go on first: they may close the engine."""
        if self._gone or (write := self._scribe.under_way) is None:
            return
        if isinstance(outcome, StoreError):
            self._write_failed(outcome)
            return
        if outcome is not Verdict.APPLIED:
            logger.info(
                'Run "%s" has moved to another worker.', self.run.id, extra={"run_id": self.run.id}
            )
            self.abandon()
            return
        self._worker.note_written(self.run.id, self._scribe.stored(write).steps)
        if write.crashes == 0 and self._suspicion.clear():
            self._worker.trials.cleared(self)
        summary = self._scribe.summary
        if summary.status in TERMINAL:
            run = self.run
            run.status, run.version = summary.status, summary.version
            run.detail, run.result = summary.detail, summary.result
            self._worker.note_ended(run)
        elif write.summary or write.mail_consumed:
            self._worker.waiters.reached(self.run.id, summary.status)
        if self._scribe.has_taken_last:
            self.abandon()
        elif after_caller:
            self._facilities.loop.call_soon(self._carry_on_unless_overtaken)
        else:
            self._carry_on()

    def _carry_on_unless_overtaken(self) -> None:
        if not self._gone and self._scribe.under_way is None:
            if self._worker.draining:
                self.effects.stop()
            self._carry_on()

    def _carry_on(self) -> None:
        """All that the body has done is durable, or a newer write is on its way."""
        effects = self.effects
        effects.release()
        if self._feed.has_events and not self._is_held_up() and self._body is not None:
            self.advance()
        elif not (effects.in_flight or effects.dispatches or self._feed.has_events):
            behind = self._feed.unwritten.lines or self._feed.unwritten.then or effects.has_held
            if self._scribe.summary.status is Status.SUSPENDED and not behind:
                self._rest()
            else:
                self._ask_to_write()

    def _rest(self) -> None:
        self._stop_lingering()
        if self._body is not None:
            linger_s = max(
                standing.linger_s(self._body, self.effects.gate), 2 * standing.SHORT_WAIT_S
            )
            self._linger = self._facilities.runtime.set_alarm(linger_s, self.park)
        self._worker.rest(self)

    def _stop_lingering(self) -> None:
        if self._linger is not None:
            self._linger.cancel()
            self._linger = None

    def _write_failed(self, error: StoreError) -> None:
        self._worker.note_store_error(error)
        if isinstance(error, StoreFullError):
            self._worker.waiters.fail(self.run.id, error)
        elif not isinstance(error, StoreUnavailableError):
            # The write may still land, or never can. Either way memory no longer matches the
            # journal: keep the steps' outcomes as mail, and let a new epoch load what is true.
            if isinstance(error, CommitUnknownError):
                self._halt(None)
            else:
                self._halt(faults.unwritable(self.run.id, error))
                if self._scribe.has_long_failed:  # it cannot even be marked as blocked
                    self._worker.waiters.fail(self.run.id, error)
            self._scribe.discard(error)
        self._scribe.pause()
