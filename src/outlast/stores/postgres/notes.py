"""The statements on notes. Changes are gathered, and go out with the next read or the commit."""

from collections.abc import Sequence

from outlast.stores.postgres.address import digest
from outlast.stores.postgres.locks import Locks
from outlast.stores.postgres.statements import Row, Statement, columns
from outlast.stores.postgres.transaction import Transaction

SCAN = Statement(
    """SELECT key, body FROM @outlast_notes
    WHERE shelf = $1::uuid AND key >= $2::text AND key < $3::text ORDER BY key LIMIT $4::bigint"""
)
_GET = Statement(
    """SELECT wanted, body FROM unnest($2::text[]) wanted, LATERAL (
        SELECT body FROM @outlast_notes WHERE shelf = $1::uuid AND key = wanted LIMIT 1) n"""
)
_PUT = Statement(
    """INSERT INTO @outlast_notes (namespace, shelf, key, topic, body, owner)
    SELECT $1::text, * FROM unnest($2::uuid[], $3::text[], $4::text[], $5::text[], $6::text[])
    ON CONFLICT (shelf, key) DO UPDATE SET body = excluded.body, owner = excluded.owner"""
)
_REMOVE = Statement(
    """DELETE FROM @outlast_notes WHERE ctid = ANY(ARRAY(
        SELECT (SELECT ctid FROM @outlast_notes WHERE shelf = c.shelf AND key = c.key)
        FROM unnest($1::uuid[], $2::text[]) c(shelf, key))) RETURNING true"""
)


def shelf_of(namespace: str, topic: str) -> str:
    return digest(namespace, topic, size=16).hex()


class PostgresNotes:
    def __init__(self, transaction: Transaction, namespace: str, locks: Locks) -> None:
        self._transaction = transaction
        self._namespace = namespace
        self._locks = locks
        self._changes: dict[tuple[str, str], tuple[str, str | None] | None] = {}
        self._has_put = False
        self._removals: list[list[Row]] = []

    @property
    def changed(self) -> bool:
        """Once committed."""
        return self._has_put or any(self._removals)

    def get(self, topic: str, keys: Sequence[str]) -> dict[str, str]:
        return dict(self._read(_GET, topic, list(keys)))

    def scan(self, topic: str, start: str, stop: str, limit: int) -> list[tuple[str, str]]:
        return self._read(SCAN, topic, start, stop, limit)

    def put(self, topic: str, key: str, body: str, owner: str | None = None) -> None:
        self._changes[topic, key] = body, owner

    def remove(self, topic: str, keys: Sequence[str]) -> None:
        self._changes.update(dict.fromkeys((topic, key) for key in keys))

    def queue_changes(self) -> None:
        changes, self._changes = sorted(self._changes.items()), {}
        put, removed = [], []
        for (topic, key), note in changes:
            shelf = shelf_of(self._namespace, topic)
            if note is None:
                removed.append((shelf, key))
            else:
                put.append((shelf, key, topic, *note))
        if removed:
            self._removals.append(self._transaction.queue(_REMOVE, *columns(removed)))
        if put:
            self._has_put = True
            self._transaction.queue(_PUT, self._namespace, *columns(put))

    def _read(self, statement: Statement, topic: str, *values: object) -> list[tuple[str, str]]:
        self._locks.topic(topic)
        self.queue_changes()
        return self._transaction.ask(statement, shelf_of(self._namespace, topic), *values)
