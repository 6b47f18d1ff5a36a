"""The checks of every history that a round has left: it is well formed, and it replays."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from outlast._engine import views
from outlast._model.detail import read_detail
from outlast._model.history import RunHistory
from outlast._model.journal import Command, Entry, Event
from outlast._model.references import BlobError
from outlast._model.status import Status
from outlast.stores.contract import LoadedRun
from outlast.testing._patience import Watch
from outlast.testing._rehearsal import Rehearsal, blockage_as_problem
from outlast.testing._simulation.audit import FINAL, BrokenGuarantee
from outlast.testing._simulation.cluster import Cluster

__tracebackhide__ = True


async def check_histories(cluster: Cluster, watch: Callable[[], Watch] | None) -> int:
    """Gives their number. With a `watch`, each is also replayed under other clocks and luck."""
    database = cluster.database
    current = list(filter(None, map(database.loaded, database.rows)))
    for loaded in (*cluster.auditor.replaced, *current):
        await _check(cluster, loaded, watch)
    return len(cluster.auditor.replaced) + len(current)


async def _check(cluster: Cluster, loaded: LoadedRun, watch: Callable[[], Watch] | None) -> None:
    run, history = loaded.run, views.history_of(loaded)
    problems = [*_repeats(history._journal)]
    if run.ties.generation == 1 and run.id in cluster.database.rows:
        sent_at = cluster.database.signals_sent_at(run.id)
        problems += _overtaken(history._journal, sent_at)
    if problems:
        raise BrokenGuarantee(f'In run "{run.id}", {problems[0]}.')
    if (definition := cluster.registry.find(run.workflow, run.version)) is None:
        return
    problem = None
    if history._journal and (whole := await _with_blobs(cluster, loaded, history)) is not None:
        rehearsal = Rehearsal(definition, whole)
        problem = await (rehearsal.plain_problem() if watch is None else rehearsal.problem(watch))
    if problem is None and run.status is Status.BLOCKED:
        problem = blockage_as_problem(run.id, definition, read_detail(run.detail).blocked_reason)
    if problem is not None:
        raise AssertionError(problem)


async def _with_blobs(
    cluster: Cluster, loaded: LoadedRun, history: RunHistory
) -> RunHistory | None:
    try:
        return await cluster.fetcher.history(history)
    except BlobError as error:
        if any(loaded is each for each in cluster.auditor.replaced):
            return None  # its blobs may rightly have gone with it
        raise BrokenGuarantee(str(error)) from None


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
