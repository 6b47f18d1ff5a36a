"""Blobs in a table of a PostgreSQL schema, which may be the one that holds an engine's runs."""

import base64
import hashlib
from functools import partial

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError, StoreError
from outlast.blobs.crew import NoWayBack
from outlast.blobs.threaded import ThreadedBlobStore
from outlast.stores.postgres.address import Address
from outlast.stores.postgres.contact import Contact
from outlast.stores.postgres.errors import NotConnected, at_opening
from outlast.stores.postgres.pool import Pool
from outlast.stores.postgres.statements import Statement, command
from outlast.stores.postgres.transaction import BEGIN_SNAPSHOT, Transaction, milliseconds
from outlast.stores.versions import check_version

_VERSION = 1
# A value is rows of this size and one that is shorter, which keeps each statement and copy small.
_PART_BYTES = 1024 * 1024
_THREADS = 4  # for reads, and as many for writes; each may have a connection

_TABLES = (
    # By its key's SHA-256, since a long key would not fit into a row of an index.
    """CREATE TABLE @outlast_blobs (
        digest bytea NOT NULL,
        part integer NOT NULL,
        key bytea NOT NULL,
        data bytea NOT NULL,
        PRIMARY KEY (digest, part)
    )""",
    "CREATE TABLE @outlast_blobs_schema (version integer PRIMARY KEY)",
    f"INSERT INTO @outlast_blobs_schema VALUES ({_VERSION})",
)
_HAS_TABLES = command(
    """SELECT EXISTS (
        SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'outlast_blobs_schema'
    ) FROM pg_namespace n WHERE nspname = $1::text"""
)
_VERSIONS = command("SELECT version FROM @outlast_blobs_schema")
_TAKE_TURN = command("SELECT pg_advisory_xact_lock($1::bigint)")
_LIMIT_PAUSES = command("SELECT set_config('idle_in_transaction_session_timeout', $1::text, true)")
_READ = Statement(
    """SELECT data FROM @outlast_blobs
    WHERE digest = decode($1::text, 'base64') AND part = $2::integer"""
)
_INSERT = Statement(
    """INSERT INTO @outlast_blobs VALUES (
        decode($1::text, 'base64'), $2::integer,
        decode($3::text, 'base64'), decode($4::text, 'base64')
    )"""
)
_DELETE = Statement("DELETE FROM @outlast_blobs WHERE digest = decode($1::text, 'base64')")


class PostgresBlobStore(ThreadedBlobStore):
    """Blobs that any number of machines may share. The first write creates the tables.

    `schema` is `outlast`, unless it is given here or as `?schema=` in the URL. `timeout` is how
    long the server may take to answer.
    """

    def __init__(self, url: str, *, schema: str | None = None, timeout: Duration = 30) -> None:
        self._address = Address(url, schema)
        self.schema = self._address.schema
        timeout_s = to_seconds(timeout, "timeout")
        if timeout_s < 0.1:
            raise InvalidOptionError("timeout is too short to be kept. Give 100ms or more.")
        super().__init__(partial(_Table, self._address, timeout_s), _THREADS)

    def __repr__(self) -> str:
        return f'<PostgresBlobStore: schema "{self.schema}" of {self._address.where}>'


class _Table:
    def __init__(self, address: Address, timeout_s: float) -> None:
        self._address = address
        self._where = f'The schema "{address.schema}" of {address.where}'
        self._pool = Pool(address, timeout_s, Contact(minds_silence=False))
        self._has_connected = False
        self._has_tables = False

    def read(self, key: bytes) -> bytes | None:
        digest = _digest(key)

        def select(transaction: Transaction) -> bytes | None:
            versions = transaction.queue(_VERSIONS)
            rows = transaction.ask(_READ, digest, 0)
            self._check(versions)
            if not rows or len(rows[0][0]) < _PART_BYTES:
                return rows[0][0] if rows else None
            transaction.begin(BEGIN_SNAPSHOT)  # anew, so that all parts are of one value
            parts: list[bytes] = []
            while rows := transaction.ask(_READ, digest, len(parts)):
                parts.append(rows[0][0])
            if parts and len(parts[-1]) == _PART_BYTES:
                raise StoreError(f"{self._where} has lost a part of a blob. Restore a backup.")
            return b"".join(parts) if parts else None

        return self._pool.read(select) if self._find_tables() else None

    def write(self, key: bytes, data: bytes, no_way_back: NoWayBack) -> None:
        if not self._find_tables():
            self._pool.read(self._create_tables)  # which is safe to repeat
        self._replace(key, data, no_way_back)

    def delete(self, key: bytes, no_way_back: NoWayBack) -> None:
        if self._find_tables():
            self._replace(key, None, no_way_back)

    def close(self) -> None:
        self._pool.close()

    def _replace(self, key: bytes, data: bytes | None, no_way_back: NoWayBack) -> None:
        digest = _digest(key)

        def work(transaction: Transaction) -> None:
            # Under the key's lock, and committed only after an answer. So a change whose caller
            # gave up cannot take effect after a later one, however long the network held it.
            self._begin(transaction, "blob", digest)
            versions = transaction.queue(_VERSIONS)
            transaction.queue(_DELETE, digest)
            if data is None:
                transaction.send()
            else:
                for number, start in enumerate(range(0, len(data) + 1, _PART_BYTES)):
                    part = data[start : start + _PART_BYTES]
                    transaction.ask(_INSERT, digest, number, _text(key), _text(part))
            self._check(versions)
            no_way_back()
            transaction.commit()

        self._pool.run(work)

    def _begin(self, transaction: Transaction, *lock: str) -> None:
        transaction.begin()
        transaction.queue(_LIMIT_PAUSES, milliseconds(self._pool.timeout_s))
        transaction.queue(_TAKE_TURN, self._address.lock_key(*lock))

    def _find_tables(self) -> bool:
        if not self._has_tables:
            try:
                found = self._pool.read(lambda each: each.ask(_HAS_TABLES, self._address.schema))
            except NotConnected as error:
                raise (error if self._has_connected else at_opening(error)) from None
            self._has_connected = True
            self._has_tables |= found == [(True,)]
        return self._has_tables

    def _create_tables(self, transaction: Transaction) -> None:
        # The state store's lock, since it too may be creating the schema.
        self._begin(transaction, "migration")
        found = transaction.ask(_HAS_TABLES, self._address.schema)
        if not found:
            transaction.queue(command(f'CREATE SCHEMA "{self._address.schema}"'))
        if found != [(True,)]:
            for statement in _TABLES:
                transaction.queue(command(statement))
        transaction.commit()

    def _check(self, versions: list[tuple[object, ...]]) -> None:
        check_version(versions, _VERSION, "blobs", self._where)


def _digest(key: bytes) -> str:
    return _text(hashlib.sha256(key).digest())


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()
