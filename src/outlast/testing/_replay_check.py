"""Decides when each run of a test is replayed, and fails the test if a replay differs."""

from outlast._engine import views
from outlast._model.detail import read_detail
from outlast._model.errors import StoreError
from outlast._model.history import RunHistory
from outlast._model.journal import Event
from outlast._model.limits import printable
from outlast._model.status import Status
from outlast.stores.contract import StoredRun
from outlast.testing._rehearsal import (
    Rehearsal,
    blockage_as_problem,
)
from outlast.testing._reports import has_stopped
from outlast.testing._tested_engine import EngineUnderTest

__tracebackhide__ = True

_ALWAYS_UP_TO_MOVES = 16


class ReplayCheck:
    """A long run is replayed whenever it has doubled, so that all its replays cost about two."""

    def __init__(self, engine: EngineUnderTest) -> None:
        self._engine = engine
        self._runtime = engine.runtime
        self._moves_seen = 0
        self._owed: dict[str, None] = {}
        self._replayed_at: dict[str, int] = {}
        self._reported: set[str] = set()

    async def check(self, *, final: bool = False) -> None:
        moved = self._runtime.moved_since(self._moves_seen)
        self._moves_seen = self._runtime.moves
        self._owed.update(dict.fromkeys(each for each in moved if each not in self._reported))
        for run in await self._engine.rows(list(self._owed) if final else moved):
            if run.id in self._owed and (final or self._is_due(run)):
                del self._owed[run.id]
                self._replayed_at[run.id] = self._runtime.moves_of[run.id]
                if (problem := await self._problem_of(run.id)) is not None:
                    self._reported.add(run.id)
                    raise AssertionError(printable(problem))

    def _is_due(self, run: StoredRun) -> bool:
        moves = self._runtime.moves_of[run.id]
        has_doubled = moves >= 2 * self._replayed_at.get(run.id, 0)
        return has_stopped(run) or has_doubled or moves <= _ALWAYS_UP_TO_MOVES

    async def _problem_of(self, run_id: str) -> str | None:
        if (loaded := await self._engine.load(run_id)) is None:
            return None
        try:
            run, history = loaded.run, await self._engine.fetcher.history(views.history_of(loaded))
        except StoreError:
            return None  # the test has taken a blob away
        definition = self._engine.definition_for(run)
        reason = read_detail(run.detail).blocked_reason if run.status is Status.BLOCKED else None
        if definition is None or (reason and history._journal and not self._began_here(history)):
            return None  # other code recorded it: the test is of a deploy

        async def explain() -> str:
            return f'The replay of run "{run_id}" did not end.'

        if history._journal:
            patience = self._engine.patience
            problem = await Rehearsal(definition, history).problem(lambda: patience.watch(explain))
            if problem is not None:
                return problem
        return blockage_as_problem(run_id, definition, reason)

    def _began_here(self, history: RunHistory) -> bool:
        return any(
            self._runtime.made((entry.data or {})["nonce"])
            for entry in history._journal
            if isinstance(entry, Event) and entry.kind == "started"
        )
