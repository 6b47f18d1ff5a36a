"""`transact`: the user's SQL and the letter that records it, in one transaction."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from outlast._model.errors import StoreUnavailableError, WorkflowCodeError
from outlast._model.mail import Letter
from outlast.stores.contract import Batch, Send, TransactionFailed, Verdict
from outlast.stores.planning import Plan
from outlast.stores.postgres import writes
from outlast.stores.postgres.batches import Batches, pause_after_conflict
from outlast.stores.postgres.errors import CONFLICTS, IDLE_TOO_LONG, Lost, Refused, explain
from outlast.stores.postgres.guard import GuardedConnection, GuardedCursor
from outlast.stores.postgres.link import Link
from outlast.stores.postgres.locks import Wanted
from outlast.stores.postgres.pool import roll_back
from outlast.stores.postgres.schema import NAME, name_of
from outlast.stores.postgres.statements import Statement, command
from outlast.stores.postgres.tables import PostgresTables
from outlast.stores.postgres.transaction import Transaction, milliseconds

_MOST_TRIES = 50

# None of these takes a snapshot, so the user's first statement may choose the isolation level.
_BEGIN = command("BEGIN")
_MARK = command("SET LOCAL outlast.transacting = 'yes'")
_LIMIT_IDLING = command("SET LOCAL idle_in_transaction_session_timeout = $1")
_WHAT_BECAME_OF_IT = """SELECT current_setting('outlast.transacting', true) = 'yes',
    current_setting('transaction_read_only') <> current_setting('default_transaction_read_only')
    AND current_setting('transaction_read_only')::boolean AND NOT pg_is_in_recovery()"""
_OWN_ROLE = command("SET LOCAL role TO DEFAULT")
_OWN_ENCODING = command("SET LOCAL client_encoding = 'UTF8'")
_FORGET = command("DISCARD ALL")
_HOLDER = Statement(f"SELECT owner, epoch FROM @outlast_runs WHERE {NAME} = $1::text")


class _TryAgain(Exception):
    def __init__(self, *, idled: bool = False) -> None:
        self.idled = idled


class Transactor:
    """Its connections are its own, since user code must meet the server's usual settings."""

    def __init__(self, batches: Batches, most: int) -> None:
        self._batches = batches
        self._pool = batches.pool
        self._turns = threading.Semaphore(most)
        self._lock = threading.Lock()
        self._at_rest: list[Link] = []

    def transact(
        self, namespace: str, sender: str, run_id: str, epoch: int, work: Callable[[Any], Letter]
    ) -> bool:
        def is_stale() -> bool:
            name = name_of(namespace, run_id)
            return self._pool.read(lambda each: each.only(_HOLDER, name)) != [(sender, epoch)]

        # A paused worker must not keep the user's rows from its successor for longer than a lease.
        idle_s = self._batches.lease_s(sender)
        for tries in range(_MOST_TRIES):
            try:
                with self._link() as link:
                    letter = _do(link, work, idle_s)
                    batch = Batch(namespace, sender, [Send(run_id, letter)])
                    return self._record(Transaction(link), batch, run_id, epoch)
            except TransactionFailed:
                if is_stale():  # then it may have failed on what its successor wrote
                    return False
                raise
            except _TryAgain as again:
                idled = again.idled
            except Refused as error:
                idled = error.code == IDLE_TOO_LONG
                if not idled and error.code not in CONFLICTS:
                    raise explain(error, self._pool.address.where) from None
            except Lost as error:
                if not error.in_doubt and is_stale():
                    return False
                raise explain(error, self._pool.address.where) from None
            if is_stale():
                return False
            if idled:  # and still the owner, so it was slow and not paused
                idle_s *= 4
            pause_after_conflict(tries)
        raise StoreUnavailableError(f'A transaction of run "{run_id}" keeps colliding with others.')

    def close(self) -> None:
        with self._lock:
            at_rest, self._at_rest = self._at_rest, []
        for link in at_rest:
            link.close()

    def _record(self, transaction: Transaction, batch: Batch, run_id: str, epoch: int) -> bool:
        self._pool.require_open()
        if transaction.link.connection.pgconn.parameter_status(b"client_encoding") != b"UTF8":
            transaction.ask(_OWN_ENCODING)  # alone, since a message is decoded before it runs
        transaction.queue(_OWN_ROLE)
        transaction.queue(_LIMIT_IDLING, milliseconds(self._batches.lease_s(batch.sender)))
        transaction.apply_settings()
        tables = PostgresTables(transaction, batch.namespace, batch.writes, Wanted())
        transaction.send()
        if [(head.owner, head.epoch) for head in tables.heads([run_id])] != [(batch.sender, epoch)]:
            return False
        plan = Plan(batch, tables, self._batches.clock.now())
        if plan.outcomes != [Verdict.APPLIED]:
            return False
        writes.update(transaction, plan, tables, self._batches.clock)
        transaction.commit()
        self._batches.announce(None)  # the sender too, whose worker has mail to read
        return True

    @contextlib.contextmanager
    def _link(self) -> Iterator[Link]:
        with self._turns:
            self._pool.require_open()
            link = self._take()
            try:
                yield link
            finally:
                link.broken |= link.connection.closed
                roll_back(link)
                if link.is_direct and not link.broken:
                    try:
                        link.ask(_FORGET)
                    except (Refused, Lost):
                        link.broken = True
                with self._lock:
                    if link.broken or self._pool.closed.is_set():
                        link.close()
                    else:
                        self._at_rest.append(link)

    def _take(self) -> Link:
        with self._lock:
            while self._at_rest:
                link = self._at_rest.pop()
                if not link.was_hung_up():
                    return link
                link.close()
        pool = self._pool
        return Link(pool.address, pool.timeout_s, pool.closed, GuardedConnection)


def _do(link: Link, work: Callable[[Any], Letter], idle_s: float) -> Letter:
    connection = link.connection
    assert isinstance(connection, GuardedConnection)
    transaction = Transaction(link)
    began = time.monotonic()
    transaction.queue(_BEGIN)
    transaction.queue(_MARK)
    transaction.end_with_client()
    transaction.ask(_LIMIT_IDLING, milliseconds(idle_s))
    connection.cursor_factory, connection.row_factory = GuardedCursor, tuple_row
    connection.is_lent, connection.met_conflict = True, False
    try:
        letter = work(connection)
        _check_fit_to_commit(connection)
    except BaseException as error:
        codes = {getattr(each, "sqlstate", None) for each in _chain(error)}
        if connection.closed:
            if time.monotonic() - began > idle_s:  # the server's reason does not always arrive
                raise _TryAgain(idled=True) from None
            raise Lost("it broke during a transaction") from None
        if connection.met_conflict or codes.intersection(CONFLICTS):
            raise _TryAgain from None
        raise TransactionFailed(error) from None
    finally:
        connection.is_lent = False
    return letter


def _chain(error: BaseException | None) -> Iterator[psycopg.Error]:
    seen: set[int] = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, psycopg.Error):
            yield error
        error = error.__cause__ or error.__context__


def _check_fit_to_commit(connection: GuardedConnection) -> None:
    # Constraints now and not at the commit: under the user's settings, with the run not yet locked.
    with psycopg.Cursor(connection, row_factory=tuple_row) as cursor:
        cursor.execute(f"{_WHAT_BECAME_OF_IT}; SET CONSTRAINTS ALL IMMEDIATE", prepare=False)
        [(is_the_same, is_read_only)] = cursor.fetchall()
    if not is_the_same:
        raise WorkflowCodeError(
            "A transaction's function ended its transaction, so what it wrote may be there without "
            "a record. Return to commit, or raise to roll back."
        )
    if is_read_only:
        raise WorkflowCodeError(
            "A transaction's function made it READ ONLY, so its record cannot be written. Leave "
            "that out, or read in a step."
        )
