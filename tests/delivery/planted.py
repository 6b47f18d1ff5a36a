"""Deliberate bugs. Each patches the real code, for as long as its `MonkeyPatch` lasts."""

import asyncio
import contextlib
from collections import defaultdict
from dataclasses import replace

import pytest

from outlast.idempotency import _sqlite as server_store
from outlast.idempotency import rules as server_rules
from outlast.idempotency._sqlite_desk import Desk
from outlast.outbox import Outcome, State, rules
from outlast.outbox._file import File
from outlast.outbox._sending import Sender
from outlast.outbox._sql_store import SqlOutboxStore

BUGS = {}


def bug(name):
    return lambda plant: BUGS.setdefault(name, plant)


@contextlib.contextmanager
def planted(name):
    with pytest.MonkeyPatch.context() as patch:
        BUGS[name](patch)
        yield


@bug("1. A new key on every retry")
def new_key(patch):
    real = rules.wire_headers
    patch.setattr(
        rules, "wire_headers", lambda item: real(replace(item, key=f"{item.key}-{item.token}"))
    )


@bug("2. The server forgets completed keys")
def forgetting(patch):
    real = server_rules.complete
    patch.setattr(server_rules, "complete", lambda *args, **more: real(*args, **more) and None)


def cancelling_in(state, patch):
    real = rules.cancel

    def cancel(item):
        return (None, Outcome.CANCELLED) if item and item.state is state else real(item)

    patch.setattr(rules, "cancel", cancel)


@bug("3. Cancel is allowed after an attempt has started")
def cancel_while_sending(patch):
    cancelling_in(State.SENDING, patch)


@bug("4. Cancel is allowed on an item that went back to waiting")
def cancel_while_waiting(patch):
    cancelling_in(State.WAITING, patch)


@bug("5. Completion is not guarded by the claim's token")
def unguarded(patch):
    real = server_rules.complete

    def complete(record, now, *, token, **more):
        return real(
            record and replace(record, state="claimed", token=token), now, token=token, **more
        )

    patch.setattr(server_rules, "complete", complete)


def outbox_update_in_two(patch, lock_of):
    real = SqlOutboxStore.update

    async def update(store, key, rule, content=b""):
        async with lock_of(store):
            outcome = rule(await store.get(key))
            return await real(store, key, lambda _: outcome, content)

    patch.setattr(SqlOutboxStore, "update", update)


def server_update_in_two(patch, lock_of):
    real = server_store._Sqlite.update

    async def update(store, id, rule):
        async with lock_of(store):
            record = rule(*await store.read(id))
            return await real(store, id, lambda *_: record)

    patch.setattr(server_store._Sqlite, "update", update)


@bug("6. The outbox's store reads and writes in separate transactions")
def outbox_apart(patch):
    outbox_update_in_two(patch, lambda _: contextlib.nullcontext())


@bug("6. The server's store does so")
def server_apart(patch):
    server_update_in_two(patch, lambda _: contextlib.nullcontext())


@bug("7. Two handles on the outbox's store do not exclude each other")
def outbox_handles(patch):
    outbox_update_in_two(patch, defaultdict(asyncio.Lock).__getitem__)


@bug("7. Two on the server's store do not")
def server_handles(patch):
    server_update_in_two(patch, defaultdict(asyncio.Lock).__getitem__)


@bug("8. The outbox's connection is not reopened once it was closed from outside")
def outbox_connection(patch):
    real = File._connection
    patch.setattr(File, "_connection", lambda file: file._open[1] if file._open else real(file))


@bug("8. The server's is not")
def server_connection(patch):
    real = Desk._open

    def open_once(desk, uri, *args):
        return desk.connections.get(uri) or real(desk, uri, *args)

    patch.setattr(Desk, "_open", open_once)


@bug("9. Background flush reports success while items still wait")
def early_success(patch):
    real = Sender.run

    def run(sender, on_report):
        return real(sender, lambda report: on_report(replace(report, waiting=0)))

    patch.setattr(Sender, "run", run)
