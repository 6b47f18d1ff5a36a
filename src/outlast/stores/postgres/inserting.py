"""`insert`: a run that is started by the caller's own transaction, on their connection."""

import contextlib
from collections.abc import Awaitable, Iterator
from typing import Any

import psycopg
from psycopg.rows import tuple_row

from outlast._model.errors import InvalidOptionError
from outlast.stores.contract import Batch, Outcome, Start, Verdict
from outlast.stores.planning import Plan
from outlast.stores.postgres import reads, writes
from outlast.stores.postgres.address import Address
from outlast.stores.postgres.errors import (
    CONFLICTS,
    OUTCOME_UNKNOWN,
    Lost,
    Refused,
    explain,
    one_line,
)
from outlast.stores.postgres.schema import NAME, name_of
from outlast.stores.postgres.statements import Row, command, restored
from outlast.stores.postgres.tables import NEXT_KEY
from outlast.stores.postgres.transaction import DURABLY
from outlast.stores.postgres.unread import UnreadTables

_IDLE = psycopg.pq.TransactionStatus.IDLE

# One statement, so that it is whole even on a connection that commits each.
_INSERT = command(
    f"""WITH run AS ({writes.insert_runs(NEXT_KEY)} ON CONFLICT ({NAME}) DO NOTHING RETURNING *),
        input AS (INSERT INTO @outlast_inputs SELECT key, $21::text FROM run),
        tags AS (INSERT INTO @outlast_tags SELECT DISTINCT key, unnest(tags) FROM run),
        pages AS (
            INSERT INTO @outlast_journal SELECT key, place - 1, entries
            FROM run, unnest($22::text[]) WITH ORDINALITY c(entries, place)),
        mail AS (
            INSERT INTO @outlast_mail (run, sent_at, id, body, number) SELECT key, created_at, c.*
            FROM run, unnest($23::text[], $24::text[]) WITH ORDINALITY c)
    SELECT pg_notify($25::text, ''), set_config('synchronous_commit', {DURABLY}, true) FROM run"""
)


def insert(
    connection: Any, address: Address, namespace: str, start: Start, now: float
) -> Outcome | Awaitable[Outcome]:
    if not isinstance(connection, psycopg.Connection | psycopg.AsyncConnection):
        kind = type(connection)
        raise InvalidOptionError(
            f"connection is a {kind.__module__}.{kind.__qualname__}. Give a psycopg Connection or "
            "AsyncConnection. From SQLAlchemy, give connection.connection.driver_connection. From "
            "Django, give django.db.connection.connection, inside transaction.atomic()."
        )
    plan = Plan(Batch(namespace, "", [start]), UnreadTables(), now)
    ids, bodies = [each for _, each in plan.mail], [body for _, body in plan.mail.values()]
    owned = (start.input, list(start.pages), ids, bodies, address.channel)
    insertion = _INSERT.with_values(address.schema, [*writes.new_runs(plan, namespace), *owned])
    lookup = reads.RUNS.with_values(address.schema, [[name_of(namespace, start.run_id)]])
    if isinstance(connection, psycopg.AsyncConnection):
        return _insert_async(connection, address, insertion, lookup)
    # A cursor of the plain kind, whatever the connection's factories would make.
    with (
        _explained(connection, address),
        psycopg.Cursor(connection, row_factory=tuple_row) as cursor,
    ):
        if cursor.execute(insertion, prepare=False).fetchall():
            return Verdict.APPLIED
        return _taken(cursor.execute(lookup, prepare=False).fetchall())


async def _insert_async(
    connection: psycopg.AsyncConnection[Any], address: Address, insertion: str, lookup: str
) -> Outcome:
    with _explained(connection, address):
        async with psycopg.AsyncCursor(connection, row_factory=tuple_row) as cursor:
            await cursor.execute(insertion, prepare=False)
            if await cursor.fetchall():
                return Verdict.APPLIED
            await cursor.execute(lookup, prepare=False)
            return _taken(await cursor.fetchall())


def _taken(rows: list[Row]) -> Outcome:
    return reads.run_from(restored(rows[0])) if rows else Verdict.DUPLICATE


@contextlib.contextmanager
def _explained(connection: psycopg.BaseConnection[Any], address: Address) -> Iterator[None]:
    commits = connection.autocommit and connection.pgconn.transaction_status == _IDLE
    try:
        yield
    except UnicodeEncodeError:
        raise InvalidOptionError(
            f"The connection's client_encoding, {connection.info.encoding}, cannot carry this "
            "run's text. Connect with client_encoding=UTF8."
        ) from None
    except psycopg.Error as error:
        if error.sqlstate in CONFLICTS:
            raise  # it is the caller's transaction, and theirs to try again
        reason = one_line(str(error))
        if connection.closed or (error.sqlstate or "").startswith(OUTCOME_UNKNOWN):
            raise explain(Lost(reason, in_doubt=commits), address.where) from None
        raise explain(Refused(error.sqlstate or "", reason), address.where) from None
