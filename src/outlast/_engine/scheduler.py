"""Starts one run for each tick of a schedule, however many workers there are.

A note for each scheduled workflow says whose schedule counts and how far it has got. The note
moves, by compare-and-set, in the transaction that starts the runs.
"""

import asyncio
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from itertools import dropwhile

from outlast._engine.alarm import ClockAlarm
from outlast._engine.facilities import Facilities
from outlast._engine.registry import Registry
from outlast._model.errors import InvalidInputError, InvalidOptionError
from outlast._model.event_matching import digest
from outlast._model.journal import to_json
from outlast._workflow.definition import Definition, version_order
from outlast._workflow.schedules import MAX_BACKLOG, Schedule, to_ms, utc_time
from outlast.stores.contract import Desk, Edit, Edited, Start, Verdict, WorkerRecord
from outlast.stores.footprint import topics_in
from outlast.stores.notes import LAST_KEY, after

TOPIC = "schedules"  # by workflow: its `_Cursor`

_REVIEW_S = 10.0
_ABANDONED_AFTER_S = 300.0  # longer than a restart of the workers whose schedule counts
_NOTES_PER_READ = 1_000
_NAME_CHARS_IN_ID = 200

logger = logging.getLogger("outlast")


@dataclass(frozen=True, slots=True)
class _Cursor:
    version: str
    rule: str | None  # None once the schedule has been removed
    worker: str  # one that has this version and this rule
    done_ms: int  # no tick up to here gets another run
    runs: Sequence[str] = ()  # its latest, oldest first, that may not have ended


@dataclass(slots=True)
class _Duty:
    """One workflow's schedule, or its lack of one, as this worker has it."""

    definition: Definition
    since: float  # if its rule comes to count, then from here
    review_at: float | None
    tick_at: float | None = None
    is_new: bool = True
    held_up_by: str | None = None

    def is_due(self, now: float) -> bool:
        times = (self.review_at, self.tick_at)
        return self.is_new or any(each is not None and each <= now for each in times)


class Scheduler:
    def __init__(
        self, facilities: Facilities, registry: Registry, is_stopping: Callable[[], bool]
    ) -> None:
        self.on_start: Callable[[str], None] = lambda run_id: None
        self._facilities = facilities
        self._registry = registry
        self._is_stopping = is_stopping
        self._duties: dict[str, _Duty] = {}
        self._alarm = ClockAlarm(facilities, self.look)
        self._is_at_work = False

    @property
    def next_ticks(self) -> dict[str, float]:
        """By workflow."""
        return {name: d.tick_at for name, d in self._duties.items() if d.tick_at is not None}

    @property
    def next_at(self) -> float | None:
        return min(self.next_ticks.values(), default=None)

    def look(self) -> None:
        now = self._facilities.now()
        for definition in self._registry.newest():
            duty = self._duties.get(definition.name)
            if duty is None or duty.definition is not definition:
                self._duties[definition.name] = _Duty(definition, now, None)
        if self._is_at_work:
            return
        if self._due():
            self._is_at_work = True
            self._facilities.spawn(self._work())
        elif not self._is_stopping():
            self._alarm.set(self.next_at)

    def close(self) -> None:
        self._alarm.set(None)

    def _due(self) -> list[_Duty]:
        now = self._facilities.now()
        return [] if self._is_stopping() else [d for d in self._duties.values() if d.is_due(now)]

    async def _work(self) -> None:
        facilities = self._facilities
        try:
            while due := self._due():
                notes, workers = await self._read_notes(), list[WorkerRecord]()
                if notes or any(duty.definition.schedule for duty in due):
                    read = partial(facilities.store.live_workers, facilities.namespace)
                    workers = await facilities.ask(read)
                # Together, so that they share a commit and none can hold up another.
                tries = [self._attend(d, notes.get(d.definition.name), workers) for d in due]
                for error in filter(None, await asyncio.gather(*tries, return_exceptions=True)):
                    raise error
        except Exception as error:
            facilities.complain("Schedules are waiting.", error)  # for the next look
        else:
            self._alarm.set(None if self._is_stopping() else self.next_at)
        finally:
            self._is_at_work = False

    async def _read_notes(self) -> dict[str, str]:
        notes, start = dict[str, str](), ""
        while True:
            page = await self._facilities.read_notes(TOPIC, start, LAST_KEY, _NOTES_PER_READ)
            notes.update(page)
            if len(page) < _NOTES_PER_READ:
                return notes
            start = after(page[-1][0])

    async def _attend(self, duty: _Duty, note: str | None, workers: list[WorkerRecord]) -> None:
        """The duty stays due if another worker has changed the note meanwhile."""
        now, definition, own_id = self._facilities.now(), duty.definition, self._facilities.id
        schedule, stored = definition.schedule, _read(note)
        living = {own_id, *(each.id for each in workers)}
        if schedule is None and stored is None:
            duty.is_new, duty.review_at = False, None
            return
        if _has_newer(workers, definition):
            duty.since = now
        elif (cursor := self._own_cursor(duty, stored, living, now)) is not None:
            ticks: list[int] = []
            if schedule is not None and schedule._next(cursor.done_ms) <= to_ms(now):
                ticks = schedule._owed(cursor.done_ms, to_ms(now))
                cursor = replace(cursor, done_ms=to_ms(now))
            if cursor != stored and not await self._write(duty, note, cursor, ticks):
                return
            duty.since = now
        elif stored is not None and stored.worker in living:
            duty.since = now
        duty.is_new, duty.review_at = False, now + _REVIEW_S
        duty.tick_at = None if schedule is None else schedule._next(to_ms(now)) / 1000

    def _own_cursor(
        self, duty: _Duty, stored: _Cursor | None, living: set[str], now: float
    ) -> _Cursor | None:
        """None while the schedule of other code counts."""
        version, schedule = duty.definition.version, duty.definition.schedule
        rule = None if schedule is None else schedule._rule
        own = _Cursor(version, rule, self._facilities.id, to_ms(duty.since))
        if stored is None:
            return own
        if (stored.version, stored.rule) == (version, rule):
            return stored if stored.worker in living else replace(stored, worker=own.worker)
        # Within a version, the code that came last wins. An older version is a rollback only once
        # the newer one has stayed away.
        is_newer = (version_order(version), duty.is_new) > (version_order(stored.version), False)
        is_abandoned = stored.worker not in living and now - duty.since >= _ABANDONED_AFTER_S
        if not (is_newer or is_abandoned):
            return None
        done_ms = stored.done_ms if stored.rule == rule else max(stored.done_ms, own.done_ms)
        return replace(own, done_ms=done_ms, runs=stored.runs)

    async def _write(
        self, duty: _Duty, note: str | None, cursor: _Cursor, ticks: list[int]
    ) -> bool:
        definition, schedule = duty.definition, duty.definition.schedule
        starts = [_start_of(definition, schedule, tick) for tick in ticks] if schedule else []
        edit = Edit(
            partial(_move, definition=definition, note=note, cursor=cursor, starts=starts),
            [TOPIC, *topics_in(starts)],
            runs=[*cursor.runs, *(start.run_id for start in starts)],
        )
        outcome = await self._facilities.committer.write(edit)
        assert isinstance(outcome, Edited)
        if outcome.value is None:
            return False
        started, held_up_by = outcome.value
        for run_id in started:
            self.on_start(run_id)
        if held_up_by not in (None, duty.held_up_by):
            duty.held_up_by = held_up_by
            logger.warning(
                'Workflow "%s" skips ticks until run "%s" has ended.',
                definition.name,
                held_up_by,
                extra={"run_id": held_up_by},
            )
        return True


def _move(
    desk: Desk, definition: Definition, note: str | None, cursor: _Cursor, starts: list[Start]
) -> tuple[list[str], str | None] | None:
    """The runs that it started, and the one for whose sake it skipped any. None if it was late."""
    name, schedule = definition.name, definition.schedule
    if desk.notes.get(TOPIC, [name]).get(name) != note:
        return None

    def has_ended(run_id: str) -> bool:
        return (status := desk.status_of(run_id)) is None or status.terminal

    runs = list(dropwhile(has_ended, cursor.runs))
    overlap = None if schedule is None else schedule.overlap
    room = len(starts)
    if runs and overlap != "allow":
        room = MAX_BACKLOG - len(runs) if overlap == "queue" else 0
    verdicts = desk.apply(starts[:room])
    started = [s.run_id for s, v in zip(starts, verdicts, strict=False) if v is Verdict.APPLIED]
    latest = [*runs, *started][-1 if overlap == "allow" else 0 :]
    desk.notes.put(TOPIC, name, to_json(astuple(replace(cursor, runs=latest))))
    return started, runs[0] if room < len(starts) else None


def _start_of(definition: Definition, schedule: Schedule, tick_ms: int) -> Start:
    name, takes_time = definition.name, definition.input_parameter is not None
    text = definition.encode_input(schedule._time_of(tick_ms) if takes_time else None)
    try:
        singleton = definition.singleton_key(text)
    except (InvalidInputError, InvalidOptionError):
        singleton = None  # the run's own worker fails it so
    if schedule.overlap == "queue" or (schedule.overlap, schedule.missed) == ("skip", "all"):
        singleton = singleton or f"{name}/"  # no input gives an empty key
    if len(name) > _NAME_CHARS_IN_ID:
        name = f"{name[:_NAME_CHARS_IN_ID]}-{digest(name)[:16]}"
    fraction = f".{tick_ms % 1000:03d}" if tick_ms % 1000 else ""
    return Start(
        run_id=f"{name}-{utc_time(tick_ms):%Y%m%dT%H%M%S}{fraction}Z",
        workflow=definition.name,
        version=definition.version,
        input=text,
        tags=definition.tags,
        singleton=singleton,
    )


def _has_newer(workers: list[WorkerRecord], definition: Definition) -> bool:
    versions = (v for each in workers for name, v in each.workflows if name == definition.name)
    return any(version_order(each) > version_order(definition.version) for each in versions)


def _read(note: str | None) -> _Cursor | None:
    """A damaged note counts as none, so that the schedule begins afresh."""
    try:
        version, rule, worker, done_ms, runs = json.loads(note or "")
        return _Cursor(str(version), rule, str(worker), int(done_ms), [str(each) for each in runs])
    except (ValueError, TypeError):
        return None
