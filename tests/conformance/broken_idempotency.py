"""Idempotency stores with one deliberate fault each, as wrappers around the memory store."""

import asyncio
import contextlib
import sqlite3
from dataclasses import replace
from types import SimpleNamespace

from outlast import StoreUnavailableError
from outlast.idempotency import IdempotencyStore, MemoryIdempotencyStore
from outlast.idempotency.contract import RecordId, Seen, Transaction
from outlast.testing.conformance import IdempotencyStoreConformance

BROKEN = {}


def broken(fault):
    def register(kind):
        BROKEN[fault] = kind
        return kind

    return register


def close_sqlite_connections(store):
    for desk in (store._reader, store._writer):
        for connection in desk.connections.values():
            connection.close()


class OnMemory(IdempotencyStoreConformance):
    shared = None

    def new_store(self, clock):
        self.shared = self.shared or MemoryIdempotencyStore(clock=clock.now)
        return self.shared

    def cut_connections(self, store):
        close_sqlite_connections(self.shared)


class Wrapped(IdempotencyStore):
    """One handle, which passes everything on. Transactions come back through it too."""

    def __init__(self, inner):
        self.inner = inner

    async def read(self, id):
        return await self.inner.read(id)

    async def update(self, id, rule):
        return await self.inner.update(id, rule)

    async def renew(self, token, lease_s):
        await self.inner.renew(token, lease_s)

    async def begin(self):
        return WrappedTransaction(self, await self.inner.begin())

    async def purge(self, limit=1_000):
        return await self.inner.purge(limit)

    def close(self):
        self.inner.close()

    def lend(self, connection):
        return connection

    async def commit(self, transaction, change, deleted):
        await transaction.commit(change, deleted)

    async def rollback(self, transaction):
        await transaction.rollback()


class WrappedTransaction(Transaction):
    def __init__(self, store, inner):
        self.store, self.inner, self.connection = store, inner, store.lend(inner.connection)

    async def run(self, work):
        return await self.inner.run(lambda _: work(self.connection))

    async def commit(self, change=None, deleted=()):
        await self.store.commit(self.inner, change, deleted)

    async def rollback(self):
        await self.store.rollback(self.inner)


@broken("Completed keys are forgotten")
class Forgetful(Wrapped):
    async def commit(self, transaction, change, deleted):
        def forget(record, now):
            change[1](record, now)

        await transaction.commit(change and (change[0], forget), deleted)


@broken("Completion is not guarded by the token")
class Unguarded(Wrapped):
    async def commit(self, transaction, change, deleted):
        def as_holder(record, now):
            own = {"state": "claimed", "token": change[1].keywords["token"]}
            return change[1](record and replace(record, **own), now)

        await transaction.commit(change and (change[0], as_holder), deleted)


@broken("Reads and writes are in separate transactions")
class Separate(Wrapped):
    async def update(self, id, rule):
        await asyncio.sleep(0)
        record, now = await self.inner.read(id)
        await asyncio.sleep(0)
        after = rule(record, now)
        if after is record:
            return Seen(record, now)
        return await self.inner.update(id, lambda *_: after)


@broken("Two handles do not exclude each other")
class LockedPerHandle(Separate):
    def __init__(self, inner):
        super().__init__(inner)
        self.lock = asyncio.Lock()

    async def update(self, id, rule):
        async with self.lock:
            return await super().update(id, rule)


@broken("Separate transactions, and no guard either")
class Careless(Separate, Unguarded):
    pass


@broken("A closed connection is not reopened")
class StaysClosed(Wrapped):
    async def read(self, id):
        try:
            for connection in self.inner._reader.connections.values():
                connection.cursor()
        except sqlite3.ProgrammingError as error:
            raise StoreUnavailableError(str(error)) from None
        return await super().read(id)


@broken("The handler's writes commit before the answer")
class TwoCommits(Wrapped):
    async def commit(self, transaction, change, deleted):
        await transaction.commit(None, deleted)
        if change:
            await self.inner.update(*change)


@broken("A rollback commits")
class KeepsAll(Wrapped):
    async def rollback(self, transaction):
        with contextlib.suppress(StoreUnavailableError):
            await transaction.commit()


@broken("A handler's commit() is taken without a word")
class Permissive(Wrapped):
    def lend(self, connection):
        return SimpleNamespace(execute=connection.execute, commit=lambda: None)


@broken("Every transaction is lent the same connection")
class Pooled(Wrapped):
    def lend(self, connection):
        self.connection = connection
        return self

    def __getattr__(self, name):
        return getattr(self.connection, name)


@broken("A cancelled begin keeps the lock")
class Leaky(Wrapped):
    has_leaked = False

    async def begin(self):
        if self.has_leaked:
            raise StoreUnavailableError("A transaction that nobody has holds the lock.")
        try:
            return await super().begin()
        except asyncio.CancelledError:
            self.has_leaked = True
            raise


@broken("Renewals are dropped")
class NeverRenews(Wrapped):
    async def renew(self, token, lease_s):
        pass


@broken("Renewals wait for the write lock")
class RenewsInLine(Wrapped):
    async def renew(self, token, lease_s):
        async with asyncio.timeout(0):  # so that a wait fails at once
            await self.inner.transact(lambda _: None)
        await super().renew(token, lease_s)


@broken("Reads tell the time in whole seconds")
class Coarse(Wrapped):
    async def read(self, id):
        record, now = await super().read(id)
        return Seen(record, float(int(now)))


@broken("Repeated headers are merged")
class MergesHeaders(Wrapped):
    async def read(self, id):
        record, now = await super().read(id)
        if record and record.answer:
            headers = tuple(dict(record.answer.headers).items())
            record = replace(record, answer=replace(record.answer, headers=headers))
        return Seen(record, now)


@broken("Keys ignore case")
class FoldsCase(Wrapped):
    async def read(self, id):
        return await super().read(RecordId(id.owner, id.key.lower()))

    async def update(self, id, rule):
        return await super().update(RecordId(id.owner, id.key.lower()), rule)


@broken("A released key stays claimed")
class NeverRemoves(Wrapped):
    async def update(self, id, rule):
        return await super().update(id, lambda record, now: rule(record, now) or record)


@broken("Tombstones are dropped")
class NoTombstones(Wrapped):
    async def commit(self, transaction, change, deleted):
        await transaction.commit(change)


@broken("Purges have no bound")
class PurgesAll(Wrapped):
    async def purge(self, limit=1_000):
        return await super().purge()

    async def update(self, id, rule):
        seen = await super().update(id, rule)
        if seen.record and seen.record.state == "claimed":
            await self.purge()
        return seen
