"""What each case works with: an open store, its clock, two workers, and short words for writes."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any, TypeVar

from outlast.stores.contract import (
    Advance,
    Batch,
    Claim,
    Claimed,
    Committed,
    Desk,
    Edit,
    Edited,
    Join,
    LoadedRun,
    Outcome,
    Release,
    RunQuery,
    Start,
    StateStore,
    Status,
    StoredRun,
    Summary,
    Verdict,
    Write,
)
from outlast.stores.notes import LAST_KEY
from outlast.testing._clock import MutableClock
from outlast.testing.conformance._skipping import skipping_if_unavailable

T = TypeVar("T")

HERE, ELSEWHERE = "here", "elsewhere"  # namespaces
JOB = (("job", "1"),)
LEASE_S = 30.0
SUSPENDED = Summary(Status.SUSPENDED, "1")
BLOCKED = Summary(Status.BLOCKED, "1")
APPLIED, STALE, DUPLICATE = Verdict.APPLIED, Verdict.STALE, Verdict.DUPLICATE
NOT_FOUND, FINISHED = Verdict.NOT_FOUND, Verdict.FINISHED

_START_TIME = 1_900_000_000.123456  # too fine for a 32-bit float, or for milliseconds


class Hooks:
    """What a subclass of the kit supplies."""

    supports_transactions = True
    """False for a store that goes without `transact` and `insert`."""

    supports_tag_filter = True
    """False for a store that cannot list runs by tag."""

    patience_s = 30.0
    """How long a case waits for something that should happen."""

    def new_store(self, clock: Callable[[], float]) -> AbstractContextManager[StateStore]:
        """A fresh, empty store that tells the time by `clock`. Leaving the context cleans up.

        The kit opens and closes it. Raise `StateStoreUnavailableError` if there is no server.
        """
        raise NotImplementedError(f"{type(self).__name__} must define new_store(self, clock).")

    def reopen(self, store: Any, clock: Callable[[], float]) -> StateStore | None:
        """Another store object on the same data, or None if that lives only as long as `store`."""
        raise NotImplementedError(f"{type(self).__name__} must define reopen(self, store, clock).")

    def connect(self, store: Any) -> Any:
        """An application's connection to the store's database, or None if there can be none.

        It is not in autocommit mode, and has `commit`, `rollback` and `close`.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define connect(self, store), or set "
            "supports_transactions = False."
        )

    def execute(self, connection: Any, statement: str) -> Sequence[Sequence[Any]]:
        """Run SQL on such a connection, or on the one that `transact` lends, and give its rows."""
        cursor = connection.cursor()
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else []


def start(run_id: str, **options: Any) -> Start:
    return Start(run_id=run_id, **{"workflow": "job", "version": "1", "input": "null", **options})


def advance(run: StoredRun, **options: Any) -> Advance:
    return Advance(run_id=run.id, epoch=run.epoch, **options)


def park(run: StoredRun, wake_at: float | None = None, mail_known: int = 0, **more: Any) -> Advance:
    return advance(run, **{"summary": SUSPENDED, "release": Release(wake_at, mail_known), **more})


def end(
    run: StoredRun, status: Status = Status.COMPLETED, result: str = "1", **more: Any
) -> Advance:
    return advance(run, summary=Summary(status, "1", None, result), **more)


def ids(runs: Sequence[Any]) -> list[str]:
    return [run.id for run in runs]


class Bench:
    """Workers "a" and "b" have joined. Unless told otherwise, "a" writes and "b" competes."""

    def __init__(self, hooks: Hooks, store: StateStore, clock: MutableClock) -> None:
        self.hooks = hooks
        self.store = store
        self.clock = clock
        self.cleanup = contextlib.ExitStack()

    def commit(
        self, *writes: Write, by: str = "a", namespace: str = HERE, **options: Any
    ) -> Committed:
        return self.store.commit(Batch(namespace, by, writes, **options))

    def write(self, *writes: Write, by: str = "a", namespace: str = HERE) -> list[Outcome]:
        return self.commit(*writes, by=by, namespace=namespace).outcomes

    def join(self, worker: str, namespace: str = HERE) -> None:
        self.write(Join(JOB, (), LEASE_S), by=worker, namespace=namespace)

    def claim(self, by: str = "a", namespace: str = HERE, **options: Any) -> Claimed:
        claim = Claim(**{"workflows": JOB, "limit": 100, **options})
        claimed = self.commit(by=by, namespace=namespace, claim=claim).claimed
        assert claimed is not None
        return claimed

    def due(self, **options: Any) -> list[str]:
        """The ids of the runs that "b" gets, and from then on owns."""
        return ids(self.claim("b", **options).runs)

    def take(self, run_id: str) -> StoredRun:
        (run,) = self.claim(only=[run_id]).runs
        return run

    def own(self, run_id: str, **options: Any) -> StoredRun:
        self.write(start(run_id, **options))
        return self.take(run_id)

    def load(self, run_id: str) -> LoadedRun:
        loaded = self.store.load(HERE, run_id)
        assert loaded is not None
        return loaded

    def run(self, run_id: str) -> StoredRun:
        return self.load(run_id).run

    def mail(self, run_id: str) -> list[str]:
        return [mail.body for mail in self.load(run_id).mail]

    def listed(self, **filters: Any) -> list[str]:
        return ids(self.store.list_runs(HERE, RunQuery(**filters)))

    def edit(self, change: Callable[[Desk], Any], by: str = "a", namespace: str = HERE) -> Any:
        (outcome,) = self.write(Edit(change, ["topic"]), by=by, namespace=namespace)
        assert isinstance(outcome, Edited)
        return outcome.value

    def notes(self, topic: str = "topic", namespace: str = HERE) -> list[tuple[str, str]]:
        return self.store.read_notes(namespace, topic, "", LAST_KEY, 1_000)

    def after(self, seconds: float) -> float:
        return round(self.clock.now() + seconds, 6)

    def together(self, *calls: Callable[[], T]) -> list[T]:
        """Make the calls at one moment, each on its own thread."""
        line = threading.Barrier(len(calls))

        def run(call: Callable[[], T]) -> T:
            line.wait(self.hooks.patience_s)
            return call()

        with ThreadPoolExecutor(len(calls)) as pool:
            return list(pool.map(run, calls))

    def reopened(self) -> StateStore | None:
        """A second store on the same data, not yet open."""
        other = self.hooks.reopen(self.store, self.clock.now)
        if other is not None:
            assert other is not self.store, "reopen must give another object"
            self.cleanup.callback(other.close)
        return other


def case(check: Callable[[Bench], None]) -> Callable[[Hooks], None]:
    """Make a test method of a function of a bench."""

    def test(self: Hooks) -> None:
        with _bench_for(self) as bench:
            check(bench)

    # Not functools.wraps, or pytest would take the bench for a fixture.
    test.__name__, test.__doc__ = check.__name__, check.__doc__
    return test


@contextlib.contextmanager
def _bench_for(hooks: Hooks) -> Iterator[Bench]:
    clock = MutableClock(_START_TIME)
    with contextlib.ExitStack() as stack:
        with skipping_if_unavailable(type(hooks)):
            factory = hooks.new_store(clock.now)
            store = factory.__enter__()
        # It is not told of a failure, so its cleanup runs as a fixture's does, with no `finally`.
        stack.callback(factory.__exit__, None, None, None)
        stack.callback(store.close)
        store.open()
        bench = Bench(hooks, store, clock)
        stack.enter_context(bench.cleanup)
        bench.join("a")
        bench.join("b")
        yield bench
