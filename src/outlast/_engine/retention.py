"""Evicts the runs that ended long enough ago, and forgets old events.

A worker first claims a run with a note that the run owns. That keeps other workers from handing it
to `on_evict` as well, spaces out the tries if that fails, and tells the run from a later one that
has the same id. The deletion is fenced by the run's epoch, which a `retry` moves.
"""

import asyncio
import inspect
import json
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from functools import partial

from outlast._engine import events, threads, views
from outlast._engine.facilities import Facilities
from outlast._model.carrying import kept_command
from outlast._model.errors import HistoryError
from outlast._model.history import RunHistory
from outlast._model.journal import Command, Event, from_pages, to_json
from outlast._model.status import Status
from outlast._workflow.steps import is_async
from outlast.stores.contract import Delete, Desk, Edit, Edited, LoadedRun, StoredRun

TOPIC = "evictions"  # by run: who has claimed it, until when, and for which try

_RUNS_PER_BATCH = 200
_HOOKS_AT_ONCE = 16
_EVENTS_PER_BATCH = 200
_HOOK_TIMEOUT_S = 60.0
_FIRST_CLAIM_S = 120.0  # it doubles with each try
_LONGEST_CLAIM_S = 3600.0
_REVISIT_S = 60.0
_REVISIT_PER_RUN_S = 0.05  # so that runs which stay cost a steady trickle of reads at most
_SLOWEST_COMMIT_S = 300.0
_BEGINNING = (float("-inf"), "")

Place = tuple[float, str]  # when a run ended, and its id


@dataclass(slots=True)
class _Sweep:
    """A pass over the ended runs, oldest first, for the statuses that share an age."""

    age_s: float
    statuses: set[Status]
    place: Place = _BEGINNING
    revisit_from: Place = _BEGINNING
    revisit_at: float = float("-inf")


class Retention:
    next_at: float | None = None  # no run waits for it

    def __init__(self, facilities: Facilities, is_stopping: Callable[[], bool]) -> None:
        self.on_deleted: Callable[[], None] = lambda: None
        ages_s = facilities.settings.retention_s
        self._facilities = facilities
        self._is_stopping = is_stopping
        self._hook = facilities.settings.on_evict
        self._threads = facilities.runtime.threads("outlast-evict", _HOOKS_AT_ONCE)
        self._sweeps = [
            _Sweep(age_s, {status for status in ages_s if ages_s[status] == age_s})
            for age_s in sorted(set(ages_s.values()))
        ]
        self._is_wanted = False
        self._is_at_work = False

    def look(self) -> None:
        self._is_wanted = True
        if not self._is_at_work:
            self._is_at_work = True
            self._facilities.spawn(self._work())

    def close(self) -> None:
        self._threads.close()

    async def _work(self) -> None:
        try:
            while self._is_wanted and not self._is_stopping():
                self._is_wanted = False
                await self._expire_events()
                for sweep in self._sweeps:
                    await self._go_on(sweep)
        except Exception as error:
            self._facilities.complain("Old runs are kept for now.", error)
        finally:
            self._is_at_work = False

    async def _expire_events(self) -> None:
        facilities, topic = self._facilities, events.AGES_TOPIC
        before = facilities.now() - self._sweeps[-1].age_s
        expire = partial(events.expire, before=before, limit=_EVENTS_PER_BATCH)
        while not self._is_stopping():
            if not await facilities.read_notes(topic, *events.ages_before(before), 1):
                return
            await facilities.edit(expire, topic)
            self.on_deleted()

    # Choosing runs

    async def _go_on(self, sweep: _Sweep) -> None:
        """Mostly from where it stopped, and now and then from the first run that had to stay."""
        now = self._facilities.now()
        before = round(now - sweep.age_s + 1e-6, 6)  # a run of just that age is old enough
        is_revisit = now >= sweep.revisit_at
        place = min(sweep.place, sweep.revisit_from) if is_revisit else sweep.place
        # A run shows only once its ending has committed, which may be well after its time.
        revisit_from = (before - _SLOWEST_COMMIT_S, "") if is_revisit else sweep.revisit_from
        needed: dict[str, set[str] | None] = {}
        passed = 0
        while not self._is_stopping() and (page := await self._page(place, before)):
            old = [run for run in page if run.status in sweep.statuses]
            free = [run for run in old if not await self._is_needed(run, needed)]
            gone = await self._evict(free, partial(self._page, place, before)) if free else set()
            if gone:
                self.on_deleted()
            revisit_from = min(
                [revisit_from, *((r.updated_at, "") for r in old if r.id not in gone)]
            )
            place, passed = _place_of(page[-1]), passed + len(page) - len(gone)
        sweep.place, sweep.revisit_from = place, revisit_from
        if is_revisit:
            sweep.revisit_at = now + max(_REVISIT_S, passed * _REVISIT_PER_RUN_S)

    async def _page(self, after: Place, before: float) -> list[StoredRun]:
        facilities = self._facilities
        limit = _RUNS_PER_BATCH if self._hook is None else _HOOKS_AT_ONCE
        read = partial(facilities.store.ended_runs, facilities.namespace, after, before, limit)
        return await facilities.ask(read)

    async def _is_needed(self, run: StoredRun, needed: dict[str, set[str] | None]) -> bool:
        """Whether its parent would start it a second time if it were gone."""
        if run.parent is None:
            return False
        if run.parent not in needed:
            if len(needed) >= _RUNS_PER_BATCH:
                del needed[next(iter(needed))]
            needed[run.parent] = _children_needed_by(await self._load(run.parent))
        return (children := needed[run.parent]) is None or run.id in children

    async def _load(self, run_id: str) -> LoadedRun | None:
        facilities = self._facilities
        return await facilities.ask(partial(facilities.store.load, facilities.namespace, run_id))

    # Evicting them

    async def _evict(
        self, runs: list[StoredRun], read_again: Callable[[], Awaitable[list[StoredRun]]]
    ) -> set[str]:
        token = self._facilities.runtime.token()
        if not (claimed := await self._edit(_claim, runs, token)):
            return set()
        # What was claimed may be a new run under an old id.
        places = set(map(_place_of, await read_again()))
        runs = [run for run in runs if run.id in claimed and _place_of(run) in places]
        if self._hook is not None:
            handed = await asyncio.gather(*map(self._hand_over, runs))
            runs = [run for run, is_handed in zip(runs, handed, strict=True) if is_handed]
        return await self._edit(_delete, runs, token) if runs else set()

    async def _edit(
        self,
        rule: Callable[[Desk, Sequence[StoredRun], str], set[str]],
        runs: Sequence[StoredRun],
        token: str,
    ) -> set[str]:
        edit = Edit(lambda desk: rule(desk, runs, token), [TOPIC], runs=[run.id for run in runs])
        outcome = await self._facilities.committer.write(edit)
        assert isinstance(outcome, Edited)
        return set(outcome.value)

    async def _hand_over(self, run: StoredRun) -> bool:
        try:
            loaded = await self._load(run.id)
            if loaded is None or loaded.run.epoch != run.epoch:
                return False
            history = await self._facilities.fetcher.history(views.history_of(loaded))
            async with asyncio.timeout(_HOOK_TIMEOUT_S):
                await self._call_hook(history)
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) is not None and task.cancelling():
                raise
            error.add_note(f'The run is "{run.id}".')
            self._facilities.complain("on_evict failed, so a run is kept for another try.", error)
            return False
        return True

    async def _call_hook(self, history: RunHistory) -> None:
        assert self._hook is not None
        if is_async(self._hook):
            result = self._hook(history)
        else:
            call = partial(self._facilities.context.copy().run, self._hook, history)
            result = await threads.call(self._threads, call)
        if inspect.isawaitable(result):
            await result


def _place_of(run: StoredRun) -> Place:
    return run.updated_at, run.id


def _children_needed_by(parent: LoadedRun | None) -> set[str] | None:
    """Those whose outcomes its journal lacks. None for all, since it may yet be retried."""
    if parent is None or parent.run.status is Status.COMPLETED:
        return set()
    if parent.run.status.terminal:
        return None
    awaited: dict[int, str] = {}
    to_come: set[str] = set()  # that a retry has cut off, and that the body has yet to reach
    try:
        for entry in from_pages(parent.pages):
            if isinstance(entry, Command) and entry.kind in ("child", "start_child"):
                awaited[entry.n] = entry.key or ""
                to_come.discard(awaited[entry.n])
            elif not isinstance(entry, Event):
                continue
            elif entry.kind in ("result", "failure", "cancelled"):
                awaited.pop(entry.n, None)
            elif entry.kind == "kept" and entry.value is None:
                to_come.add(kept_command(entry).key or "")
            elif entry.kind == "resumed":
                renamed = (entry.data or {}).get("keys", {})
                awaited = {n: renamed.get(str(n), key) for n, key in awaited.items()}
    except HistoryError:
        return None
    return {*awaited.values(), *to_come}


def _claims_on(desk: Desk, runs: Sequence[StoredRun]) -> dict[str, tuple[str, float, int]]:
    found = desk.notes.get(TOPIC, [run.id for run in runs])
    return {run_id: tuple(json.loads(body)) for run_id, body in found.items()}


def _claim(desk: Desk, runs: Sequence[StoredRun], token: str) -> set[str]:
    claims, claimed = _claims_on(desk, runs), set()
    for run in runs:
        holder, until, tries = claims.get(run.id, (token, 0.0, 0))
        if (holder == token or until <= desk.now) and desk.status_of(run.id) is run.status:
            until = desk.now + min(_FIRST_CLAIM_S * 2 ** min(tries, 10), _LONGEST_CLAIM_S)
            desk.notes.put(TOPIC, run.id, to_json([token, until, tries + 1]), run.id)
            claimed.add(run.id)
    return claimed


def _delete(desk: Desk, runs: Sequence[StoredRun], token: str) -> set[str]:
    claims = _claims_on(desk, runs)
    own = [run for run in runs if run.id in claims and claims[run.id][0] == token]
    desk.apply([Delete(run.id, run.epoch) for run in own])
    return {run.id for run in own if desk.status_of(run.id) is None}
