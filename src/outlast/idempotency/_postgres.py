"""The idempotency store in PostgreSQL.

Renewals have a table of their own: a change to the record would make the commit of a handler at
REPEATABLE READ fail. They also have a connection of their own, which handlers cannot use up.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import outlast.stores.postgres  # noqa: F401  (it says what to install if psycopg is missing)
from outlast._model.durations import Duration, to_seconds
from outlast._model.limits import check_count, check_name
from outlast.idempotency import _rows
from outlast.idempotency._current import Claim, beginning_for
from outlast.idempotency._postgres_lines import (
    LentPostgres,
    Line,
    Lines,
    Step,
    evict,
    marking,
    send,
)
from outlast.idempotency.contract import (
    PURGED_PER_CLAIM,
    HandlerError,
    IdempotencyStore,
    RecordId,
    Rule,
    Seen,
    Transaction,
)
from outlast.stores.postgres.address import Address
from outlast.stores.postgres.errors import Lost, Refused, explain
from outlast.stores.postgres.link import Link
from outlast.stores.postgres.pool import roll_back
from outlast.stores.postgres.statements import Row, command
from outlast.stores.versions import check_version

T = TypeVar("T")

_LINES_FOR_RECORDS = 3
_CANCEL_PATIENCE_S = 5.0
_ABORTED = "25P02"

_TABLES = (
    """CREATE TABLE @outlast_idempotency (
        owner text COLLATE "C" NOT NULL, key text COLLATE "C" NOT NULL, state text NOT NULL,
        fingerprint text NOT NULL, token text NOT NULL, renewed_at float8 NOT NULL,
        lease_s float8 NOT NULL, expires_at float8 NOT NULL, subject text COLLATE "C",
        status integer, headers text, body bytea, PRIMARY KEY (owner, key)
    )""",
    "CREATE INDEX ON @outlast_idempotency (expires_at)",
    "CREATE INDEX ON @outlast_idempotency (subject) WHERE subject IS NOT NULL",
    """CREATE TABLE @outlast_idempotency_renewals
        (token text PRIMARY KEY, at float8 NOT NULL, until float8 NOT NULL)""",
    "CREATE INDEX ON @outlast_idempotency_renewals (until)",
    f"CREATE TABLE @outlast_idempotency_schema AS SELECT {_rows.VERSION} AS version",
)
_CONTENTS = command(
    """SELECT EXISTS (SELECT FROM pg_class
        WHERE relnamespace = n.oid AND relname = 'outlast_idempotency_schema')
    FROM pg_namespace n WHERE nspname = $1::text"""
)
_VERSION = command("SELECT version FROM @outlast_idempotency_schema")

_BEGIN = command("BEGIN ISOLATION LEVEL READ COMMITTED")
_COMMIT = command("COMMIT")
# A process that is paused between its lock and its commit must not hold the key for ever.
_SETTINGS = command(
    """SELECT set_config('idle_in_transaction_session_timeout', '10s', true),
        set_config('extra_float_digits', '3', true),
        CASE current_setting('synchronous_commit')
            WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"""
)
# None takes a snapshot, so the handler's first statement may choose the isolation level.
_LEND = (
    (command("BEGIN"),),
    (command("SET LOCAL outlast.answering = 'yes'"),),
    # Or a machine that vanishes would keep its handlers' rows locked for hours.
    (command("SET LOCAL tcp_keepalives_idle = 10"),),
    (command("SET LOCAL tcp_keepalives_interval = 2"),),
)
_END_WITH_CLIENT = command("SET LOCAL client_connection_check_interval = '1s'")
_IS_THE_SAME = command("SELECT current_setting('outlast.answering', true) = 'yes'")
# Deferred constraints are checked now, as the handler's role, and with the record not yet locked.
_TAKE_BACK = (command("SET CONSTRAINTS ALL IMMEDIATE"),), (command("SET LOCAL role TO DEFAULT"),)
_FORGET = command("DISCARD ALL")

_NOW = "coalesce($1::float8, extract(epoch FROM clock_timestamp())::float8)"
_TIME = command(f"SELECT {_NOW}")
# A row lock would not do for a record that does not exist yet.
_LOCK = command("SELECT pg_advisory_xact_lock($1::bigint)")
_SELECT = f"""SELECT {_rows.COLUMNS},
        (SELECT at FROM @outlast_idempotency_renewals n WHERE n.token = r.token)
    FROM @outlast_idempotency r WHERE owner = $1::text AND key = $2::text"""
_READ = command(_SELECT)
_READ_LOCKED = command(f"{_SELECT} FOR UPDATE OF r")
_PUT = command(
    f"""INSERT INTO @outlast_idempotency (owner, key, {_rows.COLUMNS})
    VALUES ($1::text, $2::text, $3::text, $4::text, $5::text, $6::float8, $7::float8, $8::float8,
        $9::text, $10::integer, $11::text, decode($12::text, 'hex'))
    ON CONFLICT (owner, key) DO UPDATE
    SET ({_rows.COLUMNS}) = (excluded.{_rows.COLUMNS.replace(", ", ", excluded.")})"""
)
_REMOVE = command("DELETE FROM @outlast_idempotency WHERE owner = $1::text AND key = $2::text")
_TOMBSTONE = command(
    f"UPDATE @outlast_idempotency SET {_rows.ERASE} WHERE subject = ANY ($1::text[])"
)
_PURGE = command(
    """DELETE FROM @outlast_idempotency WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM @outlast_idempotency r WHERE expires_at <= $1::float8
            AND NOT (state = 'claimed' AND EXISTS (SELECT FROM @outlast_idempotency_renewals n
                WHERE n.token = r.token AND until > $1::float8))
        ORDER BY expires_at LIMIT $2::integer FOR UPDATE SKIP LOCKED)) RETURNING 1"""
)
_RENEW = command(
    f"""INSERT INTO @outlast_idempotency_renewals
    SELECT $2::text, now, now + $3::float8 FROM (SELECT {_NOW} AS now) clock
    ON CONFLICT (token) DO UPDATE SET at = excluded.at, until = excluded.until"""
)
_FORGET_RENEWALS = command(
    f"""DELETE FROM @outlast_idempotency_renewals WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM @outlast_idempotency_renewals WHERE until < (SELECT {_NOW})
        LIMIT 100 FOR UPDATE SKIP LOCKED))"""
)


class PostgresIdempotencyStore(IdempotencyStore):
    """Records in a schema of your database, `outlast` unless the URL or `schema` names another.

    Up to `max_transactions` handlers have one at once, and others wait up to `timeout`. Four more
    connections serve claims, replays and renewals. The time is the server's, or `clock`'s.
    """

    def __init__(
        self,
        url: str,
        *,
        schema: str | None = None,
        max_transactions: int = 10,
        timeout: Duration = 30,
        clock: Callable[[], float] | None = None,
    ) -> None:
        check_count(max_transactions, "max_transactions", 1_000)
        self._address = Address(url, schema)
        self._clock = clock
        self._timeout_s = to_seconds(timeout, "timeout")
        self._is_prepared = False
        self._for_handlers, self._for_records, self._for_renewals = (
            Lines(count, self._connect, self._address, self._timeout_s)
            for count in (max_transactions, _LINES_FOR_RECORDS, 1)
        )

    def local_time(self) -> float:
        return (self._clock or time.time)()

    async def read(self, id: RecordId) -> Seen:
        return await self._for_records.do(
            lambda link: _seen(*send(link, (_READ, *id), (_TIME, self._given_time())))
        )

    async def update(self, id: RecordId, rule: Rule) -> Seen:
        return await self._for_records.do(lambda link: self._apply(link, [(_BEGIN,)], id, rule))

    async def renew(self, token: str, lease_s: float) -> None:
        now = self._given_time()
        steps: list[Step] = [(_BEGIN,), (_RENEW, now, token, lease_s), (_FORGET_RENEWALS, now)]
        await self._for_renewals.do(lambda link: send(link, *steps, (_COMMIT,)))

    async def begin(self) -> Transaction:
        line = await self._for_handlers.take()
        transaction = _PostgresTransaction(self, line)
        try:
            await line.clerk.do(lambda: line.attempt(transaction.open))
        except BaseException:
            transaction.drop()
            raise
        return transaction

    async def purge(self, limit: int = 1_000) -> int:
        check_count(limit, "limit")

        def purge(link: Link) -> int:
            [(now,)] = link.ask(_TIME, self._given_time())
            return len(send(link, (_BEGIN,), (_PURGE, now, limit), (_COMMIT,))[1])

        return await self._for_records.do(purge)

    def mark_deleted(self, connection: Any, subject: str) -> None:
        """As `current_request().deleted(subject)`, on a sync psycopg connection of your own."""
        schema = self._address.schema
        tombstone = _TOMBSTONE.with_values(schema, [[check_name(subject, "subject")]])
        has_table = f"""SELECT WHERE to_regclass('"{schema}".outlast_idempotency') IS NOT NULL"""
        if connection.execute(has_table).rowcount:
            versions = connection.execute(_VERSION.with_values(schema, []))
            versions.row_factory = lambda _: tuple  # whatever the connection's rows are
            check_version(versions.fetchall(), _rows.VERSION, _rows.WHAT, self._address.where)
            connection.execute(tombstone)

    def close(self) -> None:
        for lines in (self._for_handlers, self._for_records, self._for_renewals):
            lines.close()

    def _given_time(self) -> float | None:
        return self._clock() if self._clock else None

    def _apply(self, link: Link, first: Sequence[Step], id: RecordId, rule: Rule) -> Seen:
        lock = (_LOCK, self._address.lock_key("idempotency", *id))
        looking: list[Step] = [(_SETTINGS,), lock, (_READ_LOCKED, *id), (_TIME, self._given_time())]
        before, now = _seen(*send(link, *first, *looking)[-2:])
        after = rule(before, now)
        writes: list[Step] = []
        if after is None:
            writes.append((_REMOVE, *id))
        elif after is not before:
            *fields, body = _rows.to_row(after)
            if after.state == "claimed":
                writes.append((_PURGE, now, PURGED_PER_CLAIM))
            values: tuple[object, ...] = (*id, *fields, None if body is None else body.hex())
            writes.append((_PUT, *values))
        _commit(link, *writes)
        if before and after and before.state == "claimed" and before.token != after.token:
            evict(link, Claim(id, before.token))
        return Seen(after, now)

    def _connect(self) -> Link:
        link = Link(self._address, max(self._timeout_s, _CANCEL_PATIENCE_S), threading.Event())
        try:
            if not self._is_prepared:
                self._prepare(link)
        except BaseException:
            link.close()
            raise
        return link

    def _prepare(self, link: Link) -> None:
        address = self._address
        if link.ask(_CONTENTS, address.schema) != [(True,)]:
            # The engine's own lock, since either may be the one to create the schema.
            lock = (_LOCK, address.lock_key("migration"))
            found = send(link, (_BEGIN,), (_SETTINGS,), lock, (_CONTENTS, address.schema))[-1]
            statements = [] if found else [f'CREATE SCHEMA "{address.schema}"']
            if found != [(True,)]:
                statements += _TABLES
            send(link, *[(command(each),) for each in statements], (_COMMIT,))
        check_version(link.ask(_VERSION), _rows.VERSION, _rows.WHAT, address.where)
        self._is_prepared = True


def _seen(rows: list[Row], times: list[Row]) -> Seen:
    record = _rows.from_row(rows[0][:-1]) if rows else None
    if record is not None and record.state == "claimed" and rows[0][-1] is not None:
        record = replace(record, renewed_at=rows[0][-1])
    return Seen(record, times[0][0])


def _commit(link: Link, *writes: Step) -> None:
    try:
        send(link, *writes, (_COMMIT,))
    except Lost as error:
        error.in_doubt = True
        raise


class _PostgresTransaction(Transaction):
    def __init__(self, store: PostgresIdempotencyStore, line: Line) -> None:
        self._store = store
        self._line = line
        self._link: Link | None = None
        self._is_over = False

    def open(self, link: Link) -> None:
        steps: list[Step] = [*_LEND, *([(_END_WITH_CLIENT,)] if link.can_check_client else [])]
        if claim := beginning_for.get():
            steps.append(marking(link, claim))
        send(link, *steps)
        self.connection, self._link = LentPostgres(link), link

    async def run(self, work: Callable[[Any], T]) -> T:
        return await self._line.clerk.do(lambda: work(self.connection))

    async def commit(
        self, change: tuple[RecordId, Rule] | None = None, deleted: Sequence[str] = ()
    ) -> None:
        try:
            await self._line.clerk.do(lambda: self._commit(change, deleted))
        finally:
            self.drop()

    async def rollback(self) -> None:
        if not self._is_over:
            try:
                await self._line.clerk.do(self._close)
            finally:
                self.drop()

    def drop(self) -> None:
        if not self._is_over:
            self._is_over = True
            self._line.clerk.do_later(self._close)
            self._store._for_handlers.give_back(self._line)

    def _commit(self, change: tuple[RecordId, Rule] | None, deleted: Sequence[str]) -> None:
        link = self._link
        assert link is not None
        if not self.connection._take_back(_CANCEL_PATIENCE_S):
            link.broken = True
            raise HandlerError("A statement was still running when the answer was ready.")
        try:
            if link.broken or link.connection.closed:
                raise Lost("it broke during a request")
            if send(link, (_IS_THE_SAME,), *_TAKE_BACK)[0] != [(True,)]:
                raise HandlerError(
                    "The handler ended its transaction, so what it committed is there without a "
                    "stored answer. Leave out COMMIT, ROLLBACK and RESET ALL."
                )
            tombstones: list[Step] = [(_TOMBSTONE, list(deleted))] if deleted else []
            if change is None:
                _commit(link, (_SETTINGS,), *tombstones)
            else:
                self._store._apply(link, tombstones, *change)
        except (Refused, Lost) as error:
            if isinstance(error, Refused) and error.code == _ABORTED:
                raise HandlerError(
                    "A statement failed, and the handler went on. PostgreSQL cannot commit after "
                    "that. Put what may fail inside `with connection.transaction():`."
                ) from None
            raise explain(error, self._store._address.where) from None

    def _close(self) -> None:
        link, self._link = self._link, None
        if link is None:
            return
        if not self.connection._take_back(_CANCEL_PATIENCE_S) or link.connection.closed:
            link.broken = True
        roll_back(link)
        if link.is_direct and not link.broken:
            with contextlib.suppress(Refused, Lost):
                link.ask(_FORGET)
                return
            link.broken = True
        if link.broken:
            self._line.hang_up()
