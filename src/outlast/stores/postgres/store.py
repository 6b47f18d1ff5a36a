"""`PostgresStore`: opens the database, and hands each operation to the part that does it."""

import os
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError, StoreUnavailableError
from outlast._model.limits import check_count
from outlast._model.mail import Letter
from outlast._model.status import Status
from outlast.stores.contents import Contents
from outlast.stores.contract import (
    Batch,
    Committed,
    LoadedRun,
    Outcome,
    RunQuery,
    Sent,
    Start,
    StateStore,
    StoredRun,
    WorkerRecord,
)
from outlast.stores.forks import opened_by_parent
from outlast.stores.postgres import inserting, notes, reads, schema, surveys
from outlast.stores.postgres.address import Address
from outlast.stores.postgres.batches import Batches
from outlast.stores.postgres.clock import SERVER_TIME, Clock
from outlast.stores.postgres.contact import Contact
from outlast.stores.postgres.contents import PostgresContents
from outlast.stores.postgres.errors import NotConnected, at_opening
from outlast.stores.postgres.link import Link
from outlast.stores.postgres.pool import Pool
from outlast.stores.postgres.statements import command
from outlast.stores.postgres.transacting import Transactor
from outlast.stores.postgres.transaction import Transaction
from outlast.stores.postgres.watcher import Watcher
from outlast.stores.sqlite.store import Setup, check_setup

T = TypeVar("T")

_TIME = command(f"SELECT {SERVER_TIME}")


class _Parts(NamedTuple):
    pool: Pool
    watcher: Watcher
    batches: Batches
    transactor: Transactor


class PostgresStore(StateStore):
    """A store in one schema of a PostgreSQL database, which any number of machines may share.

    `schema` is `outlast`, unless it is given here or as `?schema=` in the URL. `setup` says when to
    add Outlast's tables: `"always"`; `"if-empty"`, only to a schema that has no others; or
    `"never"`, which does not migrate old ones either. `timeout` is how long the server may take to
    answer. `max_transactions` bounds the connections for `ctx.transaction`. `clock` takes the place
    of the database's, for tests.
    """

    def __init__(
        self,
        url: str,
        *,
        schema: str | None = None,
        setup: Setup = "always",
        timeout: Duration = 30,
        max_transactions: int = 8,
        clock: Callable[[], float] | None = None,
    ) -> None:
        self._address = Address(url, schema)
        self.schema = self._address.schema
        check_setup(setup)
        self._setup = setup
        self._timeout_s = to_seconds(timeout, "timeout")
        if self._timeout_s < 0.1:
            raise InvalidOptionError("timeout is too short to be kept. Give 100ms or more.")
        check_count(max_transactions, "max_transactions")
        self._max_transactions = max_transactions
        self._clock = Clock(clock)
        self._begin_in_this_process()

    def _begin_in_this_process(self) -> None:
        self._pid = os.getpid()
        self._listeners: dict[str, Callable[[], None]] = {}
        self._opening = threading.Lock()
        self._pool: Pool | None = None  # from before the parts, so that `close` can stop an `open`
        self._parts: _Parts | None = None

    def __repr__(self) -> str:
        return f'<PostgresStore: schema "{self.schema}" of {self._address.where}>'

    def __str__(self) -> str:
        return f'the schema "{self.schema}" of {self._address.where}'

    def _leave_the_parents(self) -> None:
        """A forked child has none of its threads, and must not keep its workers' lock alive."""
        if self._pid != os.getpid():
            self._parents = self._pool, self._parts  # psycopg warns of any that it sees collected
            self._begin_in_this_process()

    def open(self) -> None:
        self._leave_the_parents()
        with self._opening:
            if self._parts is not None:
                return
            contact = Contact(minds_silence=self._clock.given() is None)
            pool = self._pool = Pool(self._address, self._timeout_s, contact)
            try:
                pool.run(self._prepare)
            except BaseException as error:
                pool.close()
                if isinstance(error, NotConnected):
                    raise at_opening(error) from None
                raise
            contact.begin()
            watcher = Watcher(pool, self._clock, self._listeners)
            batches = Batches(pool, self._clock, watcher.announce)
            self._parts = _Parts(
                pool, watcher, batches, Transactor(batches, self._max_transactions)
            )
            if pool.closed.is_set():
                self.close()
                pool.require_open()

    def _prepare(self, transaction: Transaction) -> None:
        schema.prepare(transaction, self._setup)
        asked_at = time.monotonic()
        self._clock.observe(transaction.ask(_TIME)[0][0], asked_at)

    def close(self) -> None:
        self._leave_the_parents()
        parts, self._parts = self._parts, None
        self._listeners.clear()
        if parts is not None:
            parts.watcher.close()
        if self._pool is not None:
            self._pool.close()
        if parts is not None:
            parts.transactor.close()

    def now(self) -> float:
        return self._clock.now()

    def commit(self, batch: Batch) -> Committed:
        return self._opened().batches.commit(batch)

    def send(self, batch: Batch) -> Sent | None:
        # A subclass that has a `commit` of its own expects every batch there.
        is_plain = getattr(self.commit, "__func__", None) is PostgresStore.commit
        if not is_plain or self._parts is None or self._pid != os.getpid():
            return None
        return self._parts.batches.send(batch)

    def heartbeat(self, worker_id: str, lease_s: float) -> bool:
        workers = self._opened().batches.workers
        return self._read(lambda transaction: workers.renew(transaction, worker_id, lease_s))

    def load(self, namespace: str, run_id: str) -> LoadedRun | None:
        return self._read(lambda transaction: reads.load(transaction, namespace, run_id))

    def get_runs(self, namespace: str, run_ids: Sequence[str]) -> list[StoredRun]:
        return self._read(lambda transaction: reads.get_runs(transaction, namespace, run_ids))

    def list_runs(self, namespace: str, query: RunQuery) -> list[StoredRun]:
        return self._read(lambda transaction: reads.list_runs(transaction, namespace, query))

    def live_workers(self, namespace: str) -> list[WorkerRecord]:
        batches = self._opened().batches
        return self._read(
            lambda each: batches.workers.live(each, namespace, judge=batches.may_judge())
        )

    def ended_runs(
        self, namespace: str, after: tuple[float, str], before: float, limit: int
    ) -> list[StoredRun]:
        return self._read(lambda each: reads.ended_runs(each, namespace, after, before, limit))

    def scan_runs(
        self, namespace: str, query: RunQuery, reach: int
    ) -> tuple[list[StoredRun], str | None]:
        return self._read(lambda each: surveys.scan_runs(each, namespace, query, reach))

    def find_runs(self, namespace: str, prefix: str, limit: int) -> list[StoredRun]:
        return self._read(lambda each: surveys.find_runs(each, namespace, prefix, limit))

    def count_runs(self, namespace: str, status: Status, limit: int) -> int:
        return self._read(lambda each: surveys.count_runs(each, namespace, status, limit))

    def count_ended(
        self, namespace: str, since: float, period_s: float, limit: int
    ) -> dict[tuple[int, Status], int]:
        return self._read(lambda each: surveys.count_ended(each, namespace, since, period_s, limit))

    def read_notes(
        self, namespace: str, topic: str, start: str, stop: str, limit: int
    ) -> list[tuple[str, str]]:
        shelf = notes.shelf_of(namespace, topic)
        return self._read(lambda each: each.only(notes.SCAN, shelf, start, stop, limit))

    def watch(self, sender: str, on_change: Callable[[], None]) -> Callable[[], None]:
        self._listeners[sender] = on_change

        def stop() -> None:
            self._listeners.pop(sender, None)

        return stop

    def contents(self, *, to_fill: bool = False) -> Contents:
        return PostgresContents(self._opened().pool, self._clock, to_fill=to_fill)

    def transact(
        self, namespace: str, sender: str, run_id: str, epoch: int, work: Callable[[Any], Letter]
    ) -> bool:
        return self._opened().transactor.transact(namespace, sender, run_id, epoch, work)

    def insert(self, connection: Any, namespace: str, start: Start) -> Outcome | Awaitable[Outcome]:
        return inserting.insert(connection, self._address, namespace, start, self.now())

    def _execute(self, statement: str, parameters: Sequence[object]) -> list[tuple[Any, ...]]:
        """For a test's own tables, with the server's usual settings, as a transaction has them."""
        link = Link(self._address, self._timeout_s, self._opened().pool.closed)
        try:
            cursor = link.connection.execute(statement.encode(), parameters or None)
            return [] if cursor.description is None else cursor.fetchall()
        finally:
            link.close()

    def _read(self, work: Callable[[Transaction], T]) -> T:
        return self._opened().pool.read(work)

    def _opened(self) -> _Parts:
        if (parts := self._parts) is None:
            raise StoreUnavailableError(f"The store in {self._address.where} is not open.")
        if self._pid != os.getpid():
            raise opened_by_parent(self._address.where)
        return parts
