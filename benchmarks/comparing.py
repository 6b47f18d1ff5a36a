"""Takes the engines in turn, round after round. One that cannot run is noted as missing."""

import os
import platform
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.databases import Databases, on_postgres, on_sqlite
from benchmarks.installing import install, versions_of
from benchmarks.lineup import BARE, ENGINES, NO_STORE, OUTLAST, OWN_STORE, STORES, Entrant
from benchmarks.processes import ROOT, CannotRunError, Installed, last_line, take_figure
from benchmarks.results import Figure, Missing, Results
from benchmarks.temporal_server import TemporalServer
from tests.support.servers import NotInstalledError

_OPENERS = {"sqlite": on_sqlite, "postgres": on_postgres}
# The servers of tests/support report a failure to start with `assert`.
_NO_SERVER = (NotInstalledError, AssertionError, OSError)


def compare(
    results: Results, folder: Path | None, install: Callable[[Entrant], Installed] = install
) -> Iterator[Figure | Missing]:
    """Fills `results` in, and yields each addition."""
    with ExitStack() as stack:
        results.versions["Machine"] = _machine()
        databases, installed = {}, {}
        for store in results.stores:
            try:
                databases[store] = stack.enter_context(_OPENERS[store](folder))
                results.versions[STORES[store]] = databases[store].name.partition(" ")[2]
            except _NO_SERVER as error:
                for engine in results.engines:
                    if store in ENGINES[engine].stores:
                        yield _noted(results, Missing(engine, last_line(str(error)), store))
        for engine in results.engines:
            entrant = ENGINES[engine]
            try:
                ready = install(entrant)
                if entrant.is_peer or engine == OUTLAST:
                    results.versions[entrant.title] = versions_of(entrant, ready)
                installed[engine] = ready
            except CannotRunError as error:
                yield _noted(results, Missing(engine, str(error)))

        for number in range(1, results.rounds + 1):
            for store, workload, engine in _turns(results, number, [*databases], [*installed]):
                try:
                    if engine == BARE:
                        value = databases[store].bare_commits_per_s()
                    else:
                        ready = installed[engine]
                        with _place(databases.get(store), store, workload, ready, folder) as place:
                            value = take_figure(ENGINES[engine], ready, workload, place)
                except CannotRunError as error:
                    yield _noted(results, Missing(engine, str(error), store, workload))
                else:
                    yield _noted(results, Figure(store, workload, engine, number, value))


def _noted(results: Results, news: Figure | Missing) -> Figure | Missing:
    (results.figures if isinstance(news, Figure) else results.missing).append(news)
    return news


def _turns(
    results: Results, number: int, stores: list[str], engines: list[str]
) -> Iterator[tuple[str, str, str]]:
    """A round's measurements. One that is in both stores' tables is taken once."""
    spent = {(each.store, each.workload, each.engine) for each in results.missing}
    for workload in results.workloads:
        for store in stores:
            if workload == "chain":
                yield store, workload, BARE  # Outlast's turn is next
            for engine in engines:
                entrant = ENGINES[engine]
                where = entrant.store_for(store, workload)
                if where is None or workload not in entrant.workloads:
                    continue
                turn = (where, workload, engine)
                if turn not in spent and number <= (entrant.most_rounds(workload) or number):
                    spent.add(turn)
                    yield turn


@contextmanager
def _place(
    databases: Databases | None, store: str, workload: str, ready: Installed, folder: Path | None
) -> Iterator[list[str]]:
    """An empty store, as `take_figure` wants it."""
    with ExitStack() as stack:
        if databases is not None:
            yield [stack.enter_context(databases.fresh())]
        elif store == NO_STORE or workload == "testcase":  # which starts its own servers
            yield [""]
        else:
            assert store == OWN_STORE
            home = tempfile.TemporaryDirectory(prefix=".bench-", dir=(folder or ROOT).resolve())
            try:
                server = stack.enter_context(TemporalServer(ready, Path(stack.enter_context(home))))
            except _NO_SERVER as error:
                raise CannotRunError(f"its server did not start: {last_line(str(error))}") from None
            yield [server.url, str(server.pid)]


def _machine() -> str:
    words = (
        f"{os.cpu_count()} cores, {platform.system()} on {platform.machine()}, "
        f"Python {platform.python_version()}"
    )
    try:
        command = ["git", "describe", "--always", "--dirty"]
        commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return words
    return f"{words}; this project at commit {commit}" if commit else words
