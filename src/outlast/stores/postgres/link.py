"""One connection, which sends several statements at a time and never waits without bound."""

import contextlib
import os
import selectors
import threading
import time
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from outlast.stores.postgres.address import Address
from outlast.stores.postgres.errors import (
    IDLE_TOO_LONG,
    OUTCOME_UNKNOWN,
    READ_ONLY,
    TOO_LARGE,
    Lost,
    Refused,
    not_connected,
    one_line,
)
from outlast.stores.postgres.statements import Row, Statement, command, literal, restored

_LOOK_UP_EVERY_S = 0.1  # from a wait, to see whether the store has closed
_LARGEST_MESSAGE = 500_000_000  # at 1 GB the server hangs up, which would look like an outage
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)
_BACKEND = command("SELECT pg_backend_pid(), version() LIKE '%linux%'")
_CHECKS_CLIENTS_SINCE_VERSION = 14_00_00


class Call(NamedTuple):
    statement: Statement
    values: Sequence[object]
    rows: list[Row]  # filled by the answer


class Link:
    """For one thread at a time."""

    def __init__(
        self,
        address: Address,
        timeout_s: float,
        closed: threading.Event,
        kind: type[psycopg.Connection[Any]] = psycopg.Connection,
    ) -> None:
        self.address = address
        self.timeout_s = timeout_s
        self.keeps_state = False  # whether settings, prepared statements and locks may stay on it
        self.broken = False
        self.connection = _connect(kind, address)
        self._closed = closed
        self._wire = self.connection.pgconn
        self.socket = self._wire.socket
        self._selector = _Selector()
        self._selector.register(self.socket, selectors.EVENT_READ)
        self._loader = Transformer(self.connection)
        self._prepared: set[Statement] = set()
        self._expected: list[Call | Statement] = []
        self._results: list[pq.abc.PGresult] = []
        self._is_cut_short = False
        _open_links.add(self)
        try:
            [(backend, is_linux)] = self.ask(_BACKEND)
        except BaseException:
            self.close()
            raise
        # A pooler makes up the process id that it greets with, since it has none to give.
        self.is_direct: bool = backend == self._wire.backend_pid
        self.can_check_client: bool = (
            is_linux and self._wire.server_version >= _CHECKS_CLIENTS_SINCE_VERSION
        )

    @property
    def in_transaction(self) -> bool:
        return self._wire.transaction_status != pq.TransactionStatus.IDLE

    def was_hung_up(self) -> bool:
        """Nothing else is said to a connection at rest."""
        return self.broken or bool(self._selector.select(0))

    def ask(self, statement: Statement, *values: object) -> list[Row]:
        call = Call(statement, values, [])
        self.exchange([call])
        return call.rows

    def exchange(self, calls: Sequence[Call]) -> None:
        """One round trip. Raises `Refused` or `Lost`."""
        self.send(calls)
        self.receive()

    def send(self, calls: Sequence[Call]) -> None:
        """It does not block. What the socket has no room for goes in `receive`."""
        schema = self.address.schema
        texts: list[str] = []
        expected: list[Call | Statement] = []
        for call in calls:
            statement = call.statement
            if statement.name is None or not self.keeps_state:
                texts.append(statement.with_values(schema, call.values))
            else:
                if statement not in self._prepared and statement not in expected:
                    texts.append(f"PREPARE {statement.name} AS {statement.sql(schema)}")
                    expected.append(statement)
                values = f"({','.join(map(literal, call.values))})" if call.values else ""
                texts.append(f"EXECUTE {statement.name}{values}")
            expected.append(call)
        message = ";".join(texts).encode()
        if len(message) > _LARGEST_MESSAGE:
            raise Refused(TOO_LARGE, f"it has {len(message):,} bytes, which is too many")
        self._expected, self._results = expected, []
        self.broken = True  # until the whole answer is in
        try:
            self._wire.send_query(message)
        except psycopg.OperationalError as error:
            raise Lost(str(error)) from None

    def has_sent_all(self) -> bool:
        try:
            return not self._wire.flush()
        except psycopg.OperationalError:
            return False  # `receive` meets it too

    def is_answered(self) -> bool:
        """Whether `receive` would return or raise at once. It does not block."""
        try:
            self._wire.consume_input()
            return self._take_results()
        except psycopg.OperationalError as error:
            self._require_last_words(error)
            self._is_cut_short = True
            return True

    def receive(self) -> None:
        if not self._is_cut_short:
            self._await_results()
        results, expected, self._results, self._expected = self._results, self._expected, [], []
        for result, asked in zip(results, expected, strict=False):
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise self._fault(result, asked.statement if isinstance(asked, Call) else asked)
            if not isinstance(asked, Call):
                self._prepared.add(asked)
            elif count := result.ntuples:
                self._loader.set_pgresult(result)
                asked.rows.extend(map(restored, self._loader.load_rows(0, count, tuple)))
                self._loader.set_pgresult(None)

    def read_input(self) -> None:
        try:
            self._wire.consume_input()
        except psycopg.OperationalError as error:
            self.broken = True
            raise Lost(str(error)) from None

    def take_notifications(self) -> list[bytes]:
        return [each.extra for each in iter(self._wire.notifies, None)]

    def close(self) -> None:
        self.broken = True
        _open_links.discard(self)
        psycopg.Connection.close(self.connection)

    def _await_results(self) -> None:
        wire = self._wire
        try:
            if wire.flush():
                self._send_the_rest()
            while not self._take_results():
                self._wait()
                wire.consume_input()
        except psycopg.OperationalError as error:
            self._require_last_words(error)
        else:
            self.broken = wire.status != pq.ConnStatus.OK

    def _take_results(self) -> bool:
        """Whether they are all in."""
        while not self._wire.is_busy():
            if (result := self._wire.get_result()) is None:
                return True
            self._results.append(result)
        return False

    def _require_last_words(self, error: psycopg.OperationalError) -> None:
        """A server that hangs up may first say why."""
        if not self._results or self._results[-1].status != pq.ExecStatus.FATAL_ERROR:
            raise Lost(str(error)) from None

    def _send_the_rest(self) -> None:
        self._selector.modify(self.socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while self._wire.flush():
            self._wait()
            self._wire.consume_input()
        self._selector.modify(self.socket, selectors.EVENT_READ)

    def _wait(self) -> None:
        began = time.monotonic()
        while not self._selector.select(_LOOK_UP_EVERY_S):
            if self._closed.is_set():
                raise Lost("the store was closed", silent=True)
            if time.monotonic() - began > self.timeout_s:
                raise Lost(f"no answer within {self.timeout_s:g} s", silent=True)

    def _fault(self, result: pq.abc.PGresult, statement: Statement) -> Refused | Lost:
        def field(name: pq.DiagnosticField) -> str:
            return (result.error_field(name) or b"").decode(errors="replace")

        code = field(pq.DiagnosticField.SQLSTATE)
        reason = one_line(field(pq.DiagnosticField.MESSAGE_PRIMARY) or "the connection broke")
        self.broken |= code.startswith(OUTCOME_UNKNOWN)
        if self.broken and code != IDLE_TOO_LONG:
            return Lost(reason)
        # After a failover this may be the old primary, and a new connection may find the new one.
        self.broken |= code == READ_ONLY
        return Refused(code, reason, statement, field(pq.DiagnosticField.CONSTRAINT_NAME))


def _connect(kind: type[psycopg.Connection[Any]], address: Address) -> psycopg.Connection[Any]:
    try:
        return kind.connect(autocommit=True, prepare_threshold=None, **address.parameters)  # type: ignore[arg-type]
    except (psycopg.Error, OSError, ValueError) as error:
        reason = str(error)
    # Out here it has no `__context__`. psycopg's error carries the connection, password and all.
    raise not_connected(reason, address.where)


def _let_go_in_child() -> None:
    """A forked child must neither speak on its parent's connections nor keep their locks alive."""
    for link in list(_open_links):
        link.broken = True
        with contextlib.suppress(OSError, psycopg.Error), open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), link.connection.fileno(), inheritable=False)


_open_links: weakref.WeakSet[Link] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_child)
