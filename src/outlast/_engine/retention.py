"""Evicts the runs that ended long enough ago, and forgets old events.

A worker first claims a run with a note that the run owns. That keeps other workers from handing it
to `on_evict` as well, spaces out the tries if that fails, and tells the run from a later one that
has the same id. The deletion is fenced by the run's epoch, which a `retry` moves.

Pages of runs follow each other through those stages, so that each commit can claim one page and
delete another. A page grows to twice the runs that a commit can end.
"""

import asyncio
import inspect
import json
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from outlast._engine import events, threads, views
from outlast._engine.committer import MAX_WRITES_PER_BATCH
from outlast._engine.facilities import Facilities
from outlast._engine.retention_parents import Parents
from outlast._engine.retention_turns import Turns
from outlast._model.history import RunHistory
from outlast._model.journal import to_json
from outlast._model.status import Status
from outlast._workflow.steps import is_async
from outlast.stores.contract import Delete, Desk, Edit, Edited, LoadedRun, StoredRun

TOPIC = "evictions"  # by run: who has claimed it, until when, and for which try

_FIRST_PAGE = 256  # it doubles while pages come back full
_LARGEST_PAGE = 2 * MAX_WRITES_PER_BATCH
_PAGES_AT_ONCE = 8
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
Read = Callable[[], Awaitable[list[StoredRun]]]
Rule = Callable[[Desk, Sequence[StoredRun], str], set[str]]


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
        self._parents = Parents(facilities.store, facilities.namespace)
        self._parents_thread = facilities.runtime.threads("outlast-parents", 1)
        self._claims, self._deletions = Turns(facilities.committer), Turns(facilities.committer)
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
        self._parents_thread.close()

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
        passed = 0
        async with aclosing(self._pages_done(sweep, place, before)) as pages:
            async for staying, last in pages:
                old = ((run.updated_at, "") for run in staying if run.status in sweep.statuses)
                revisit_from = min([revisit_from, *old])
                place, passed = last, passed + len(staying)
        sweep.place, sweep.revisit_from = place, revisit_from
        if is_revisit:
            sweep.revisit_at = now + max(_REVISIT_S, passed * _REVISIT_PER_RUN_S)

    async def _pages_done(
        self, sweep: _Sweep, after: Place, before: float
    ) -> AsyncGenerator[tuple[list[StoredRun], Place], None]:
        """For each page in order, the runs that stay and the place of its last."""
        # A claim must outlast the calls of the hook, so with one nothing is claimed ahead.
        limit, largest, at_once = (
            (_FIRST_PAGE, _LARGEST_PAGE, _PAGES_AT_ONCE)
            if self._hook is None
            else (_HOOKS_AT_ONCE, _HOOKS_AT_ONCE, 1)
        )
        under_way = deque[tuple[asyncio.Task[list[StoredRun]], Place]]()
        has_more = True
        try:
            while (has_more := has_more and not self._is_stopping()) or under_way:
                if not has_more or len(under_way) == at_once:
                    task, last = under_way.popleft()
                    yield await task, last
                    continue
                read = partial(self._page, after, before, limit)
                if page := await read():
                    after = _place_of(page[-1])
                    under_way.append((self._facilities.spawn(self._thin(sweep, page, read)), after))
                has_more, limit = len(page) == limit, min(2 * limit, largest)
        finally:
            # Cancelled, they would leave their runs claimed.
            await asyncio.gather(*(task for task, _ in under_way), return_exceptions=True)

    async def _page(self, after: Place, before: float, limit: int) -> list[StoredRun]:
        facilities = self._facilities
        read = partial(facilities.store.ended_runs, facilities.namespace, after, before, limit)
        return await facilities.ask(read)

    async def _thin(self, sweep: _Sweep, page: list[StoredRun], read: Read) -> list[StoredRun]:
        """Gives the runs that stay."""
        free = [run for run in page if run.status in sweep.statuses]
        if any(run.parent is not None for run in free):
            choose = partial(self._parents.unneeded, free, self._facilities.now())
            free = await threads.call(self._parents_thread, choose)
        gone = await self._evict(free, read) if free else set()
        if gone:
            self.on_deleted()
        return [run for run in page if run.id not in gone]

    async def _load(self, run_id: str) -> LoadedRun | None:
        facilities = self._facilities
        return await facilities.ask(partial(facilities.store.load, facilities.namespace, run_id))

    # Evicting them

    async def _evict(self, runs: list[StoredRun], read_again: Read) -> set[str]:
        token = self._facilities.runtime.token()
        if not (claimed := await _edit(self._claims, _claim, runs, token)):
            return set()
        # What was claimed may be a new run under an old id.
        places = set(map(_place_of, await read_again()))
        runs = [run for run in runs if run.id in claimed and _place_of(run) in places]
        if self._hook is not None:
            handed = await asyncio.gather(*map(self._hand_over, runs))
            runs = [run for run, is_handed in zip(runs, handed, strict=True) if is_handed]
        return await _edit(self._deletions, _delete, runs, token) if runs else set()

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


async def _edit(turns: Turns, rule: Rule, runs: Sequence[StoredRun], token: str) -> set[str]:
    edit = Edit(lambda desk: rule(desk, runs, token), [TOPIC], runs=[run.id for run in runs])
    outcome = await turns.write(edit)
    assert isinstance(outcome, Edited)
    return set(outcome.value)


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
