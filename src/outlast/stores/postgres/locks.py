"""The locks of a transaction, taken in an order that leaves no room for a deadlock.

The order is: the sender, the topics by their keys, the runs by their names, and last, in the
message that commits, the mailboxes by their keys. A topic or a run that only turns up later is
tried without waiting. If someone else has it, the transaction starts again and takes it in order.
"""

import zlib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from outlast.stores.postgres.schema import NAME
from outlast.stores.postgres.statements import Row, Statement
from outlast.stores.postgres.transaction import Transaction

# Topics share locks, because the server's table of them is small and serves every application.
_TOPIC_LOCKS = 1024

CHANGING = """status, version, updated_at, owner, epoch, ready, wake_at, mail_count, mail_consumed,
    crashes, detail, result, ties"""
_HEADS = f"""
    SELECT {NAME}, key, id, workflow, priority, parent, {CHANGING} FROM @outlast_runs
    WHERE {NAME} = ANY($1::text[]) ORDER BY {NAME} FOR UPDATE"""
_LOCK_RUNS = Statement(_HEADS)
_TRY_RUNS = Statement(f"{_HEADS} SKIP LOCKED")
_EXISTING = Statement(f"SELECT {NAME} FROM @outlast_runs WHERE {NAME} = ANY($1::text[])")
_LOCK_KEYS = Statement("SELECT count(pg_advisory_xact_lock(key)) FROM unnest($1::bigint[]) key")
TRY_KEYS = Statement("SELECT pg_try_advisory_xact_lock(key) FROM unnest($1::bigint[]) key")


class StartAgain(Exception):
    """A lock was wanted out of its turn, and someone else has it."""


@dataclass(slots=True)
class Wanted:
    """It grows from one attempt at a transaction to the next."""

    topics: set[str] = field(default_factory=set)
    runs: set[str] = field(default_factory=set)  # by name


class Locks:
    def __init__(self, transaction: Transaction, namespace: str, wanted: Wanted) -> None:
        """The wanted locks are held once the transaction has been sent."""
        self._transaction = transaction
        self._namespace = namespace
        self._wanted = wanted
        self._topic_keys = set(map(self._key_of, wanted.topics))
        if self._topic_keys:
            transaction.queue(_LOCK_KEYS, sorted(self._topic_keys))
        self._first_rows = transaction.queue(_LOCK_RUNS, list(wanted.runs)) if wanted.runs else []
        self._rows: dict[str, Row] = {}

    def topic(self, topic: str) -> None:
        if topic in self._wanted.topics:
            return
        self._wanted.topics.add(topic)
        if (key := self._key_of(topic)) not in self._topic_keys:
            if self._transaction.ask(TRY_KEYS, [key]) != [(True,)]:
                raise StartAgain
            self._topic_keys.add(key)

    def runs(self, names: Collection[str]) -> list[Row]:
        """The rows of those that exist, as they were when they were locked."""
        self._keep(self._first_rows)
        self._first_rows = []
        if late := [name for name in names if name not in self._wanted.runs]:
            self._wanted.runs.update(late)
            locked = self._transaction.queue(_TRY_RUNS, late)
            existing = self._transaction.ask(_EXISTING, late)
            self._keep(locked)
            if any(name not in self._rows for (name,) in existing):
                raise StartAgain
        return [self._rows[name] for name in names if name in self._rows]

    def _keep(self, rows: Iterable[Row]) -> None:
        self._rows.update((row[0], row[1:]) for row in rows)

    def _key_of(self, topic: str) -> int:
        share = zlib.crc32(topic.encode(errors="surrogatepass")) % _TOPIC_LOCKS
        return self._transaction.link.address.lock_key("topic", self._namespace, str(share))
