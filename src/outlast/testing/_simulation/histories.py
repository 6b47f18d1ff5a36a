"""The checks of every history that a round has left: it is well formed, and it replays."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from outlast._engine import views
from outlast._model.detail import read_detail
from outlast._model.errors import BlobError
from outlast._model.history import RunHistory
from outlast._model.journal import Command, Entry, Event, from_pages
from outlast._model.status import Status
from outlast.stores.contract import LoadedRun
from outlast.testing._patience import Watch
from outlast.testing._rehearsal import Rehearsal, blockage_as_problem
from outlast.testing._simulation.audit import FINAL, BrokenGuarantee
from outlast.testing._simulation.cluster import Cluster
from outlast.testing._simulation.database import Row

__tracebackhide__ = True

_ALWAYS_UP_TO_PAGES = 16


class Histories:
    """With a `watch`, each is also replayed under other clocks and luck."""

    def __init__(self, cluster: Cluster, watch: Callable[[], Watch] | None) -> None:
        self._cluster = cluster
        self._watch = watch
        self._seen: dict[str, Row] = {}
        self._replayed: set[tuple[str | None, ...]] = set()
        self._pages_replayed: dict[str, int] = {}

    async def replay_new(self) -> None:
        """While the scenario's patches and fakes are in place. A long run, once it has doubled."""
        database = self._cluster.database
        seen, self._seen = self._seen, database.rows
        for row in self._seen.values():
            if row == seen.get(row.id) or (loaded := database.loaded(row.id)) is None:
                continue
            has_doubled = (pages := len(loaded.pages)) >= 2 * self._pages_replayed.get(row.id, 0)
            if row.has_ended or has_doubled or pages <= _ALWAYS_UP_TO_PAGES:
                with contextlib.suppress(BlobError):  # that is for `check_all` to judge
                    await self._replay(loaded, views.history_of(loaded))

    def all(self) -> list[LoadedRun]:
        database = self._cluster.database
        return [*self._cluster.auditor.replaced, *filter(None, map(database.loaded, database.rows))]

    async def check_all(self) -> int:
        """Gives their number."""
        for loaded in (histories := self.all()):
            await self._check(loaded)
        return len(histories)

    def remote_steps(self) -> set[str]:
        entries = (entry for loaded in self.all() for entry in from_pages(loaded.pages))
        return {entry.name or "" for entry in entries if entry.kind == "remote_step"}

    async def _check(self, loaded: LoadedRun) -> None:
        cluster, run, history = self._cluster, loaded.run, views.history_of(loaded)
        problems = [*_repeats(history._journal)]
        if run.ties.generation == 1 and run.id in cluster.database.rows:
            sent_at = cluster.database.signals_sent_at(run.id)
            problems += _overtaken(history._journal, sent_at)
        if problems:
            raise BrokenGuarantee(f'In run "{run.id}", {problems[0]}.')
        try:
            await self._replay(loaded, history)
        except BlobError as error:
            # The blobs of one that was replaced may rightly have gone with it.
            if not any(loaded is each for each in cluster.auditor.replaced):
                raise BrokenGuarantee(str(error)) from None
        definition = cluster.registry.find(run.workflow, run.version)
        if definition is not None and run.status is Status.BLOCKED:
            reason = read_detail(run.detail).blocked_reason
            if (problem := blockage_as_problem(run.id, definition, reason)) is not None:
                raise AssertionError(problem)

    async def _replay(self, loaded: LoadedRun, history: RunHistory) -> None:
        run, watch = loaded.run, self._watch
        definition = self._cluster.registry.find(run.workflow, run.version)
        if definition is None or not history._journal:
            return
        history = await self._cluster.fetcher.history(history)
        if (content := (run.id, run.result, *loaded.pages)) in self._replayed:
            return
        self._replayed.add(content)
        self._pages_replayed[run.id] = len(loaded.pages)
        rehearsal = Rehearsal(definition, history)
        problem = await (rehearsal.plain_problem() if watch is None else rehearsal.problem(watch))
        if problem is not None:
            raise AssertionError(problem)


def _repeats(journal: Sequence[Entry]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for entry in journal:
        if isinstance(entry, Command):
            seen[f"command {entry.n} was recorded"] += 1
        elif entry.kind == "resumed":
            seen.clear()  # what was cut off comes again
        elif entry.kind in (*FINAL, "due", "event"):
            seen[f"command {entry.n} was answered"] += 1
        elif entry.kind == "signal" and entry.n > 0:
            seen[f'the signal "{entry.name}" (mail {entry.n}) was consumed'] += 1
    return (f"{what} {count} times" for what, count in seen.items() if count > 1)


def _overtaken(journal: Sequence[Entry], sent_at: Mapping[int, float]) -> Iterator[str]:
    deadlines = {e.n: e.until for e in journal if isinstance(e, Command) and e.until is not None}
    passed = 0.0
    for entry in journal:
        if entry.kind in ("resumed", "carried"):
            return  # a fork's signals were sent to its source
        if isinstance(entry, Event) and entry.kind == "due":
            passed = max(passed, deadline := deadlines.get(entry.n, 0.0))
            if entry.at < deadline:
                yield f"timer {entry.n} fired early"
        elif entry.kind == "signal" and sent_at.get(entry.n, passed) < passed:
            yield f'a timer beat the signal "{entry.name}", which was sent before it was due'
