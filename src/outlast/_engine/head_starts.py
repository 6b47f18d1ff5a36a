"""Has a worker begin the runs that its own engine starts, in the commit that creates them.

A body has no effects, so its first turn can run before the run exists. That saves a claim and a
commit. If the id turns out to be taken, the turn is dropped with all that it logged.
"""

from typing import TYPE_CHECKING

from outlast._engine.committer import Request, Writer
from outlast._engine.driver import Driver
from outlast._engine.facilities import Facilities
from outlast._model.errors import CommitUnknownError, StoreError, StoreUnavailableError
from outlast._model.status import Status
from outlast._model.ties import NO_TIES, Ties
from outlast._workflow.held_logs import HeldLogs
from outlast.stores.contract import ANY_VERSION, Outcome, Start, StoredRun, Verdict, Write

if TYPE_CHECKING:
    from outlast._engine.worker import Worker


def give_head_starts(
    worker: "Worker", facilities: Facilities, writers: list[Writer], writes: list[Write]
) -> None:
    """Changes the batch in place, unless that could let a run overtake one of higher priority."""
    if facilities.committer.report_ready or facilities.committer.porter is not None:
        return  # a queue shares the runs out, or their payloads must first be put away
    starts = {place: write for place, write in enumerate(writes) if isinstance(write, Start)}
    if not starts or len({start.priority for start in starts.values()}) > 1:
        return
    if len(starts) > worker.spare_room(writes, len(starts)):
        return
    now = facilities.now()
    for place, start in starts.items():
        if start.wake_at is not None:
            continue
        is_plain = isinstance(writers[place], Request) and _is_plain(start)
        if not is_plain or (driver := worker.admit_unborn(_as_claimed(start, now))) is None:
            return  # the claim takes this one and the rest, in their order
        logs = HeldLogs()
        try:
            with logs:
                driver.begin()
                first = driver.take_write()
        except BaseException:  # Ctrl-C: the start itself still goes
            driver.abandon()
            raise
        finally:
            facilities.committer.withdraw(driver)
        if first is None:
            driver.abandon()
        else:
            writers[place] = _HeadStart(worker, facilities, writers[place], driver, logs)
            writes[place] = start.with_first(first)


def _is_plain(start: Start) -> bool:
    has_past = start.letters or start.pages or start.parent is not None
    return not (has_past or start.singleton is not None or start.version == ANY_VERSION)


def _as_claimed(start: Start, now: float) -> StoredRun:
    return StoredRun(
        id=start.run_id,
        workflow=start.workflow,
        version=start.version,
        status=Status.RUNNING,
        priority=start.priority,
        tags=start.tags,
        created_at=now,
        updated_at=now,
        epoch=1,
        wake_at=None,
        has_mail=False,
        has_journal=False,
        detail=None,
        input=start.input,
        ties=NO_TIES if start.origin is None else Ties(origin=start.origin),
    )


class _HeadStart:
    """Writes for the caller and for the driver. If that fails, it asks for the plain start."""

    def __init__(
        self,
        worker: "Worker",
        facilities: Facilities,
        caller: Writer,
        driver: Driver,
        logs: HeldLogs,
    ) -> None:
        self._worker = worker
        self._facilities = facilities
        self._caller = caller
        self._driver: Driver | None = driver
        self._logs = logs

    def take_write(self) -> Write | None:
        return self._caller.take_write()

    def written(self, outcome: Outcome | StoreError) -> None:
        driver, self._driver = self._driver, None
        if driver is None:
            self._caller.written(outcome)
        elif outcome is Verdict.APPLIED:
            self._caller.written(outcome)
            try:
                self._logs.release()  # before anything that follows from the turn is logged
            finally:
                driver.written(outcome, after_caller=True)
        else:
            driver.abandon()
            is_final = isinstance(outcome, StoredRun | CommitUnknownError | StoreUnavailableError)
            if is_final or self._facilities.committer.is_closed:
                self._caller.written(outcome)
            else:
                self._facilities.committer.enqueue(self)
            if isinstance(outcome, CommitUnknownError):
                self._worker.poll(audit=True)  # the run may be this worker's, with no driver
                self._logs.release()  # and its replay would be silent
