"""A scripted server behind an httpx transport, and tests on virtual time."""

import asyncio
import contextlib
import functools
import inspect
import sqlite3

import httpx

from outlast import StoreError
from outlast.outbox import MemoryOutboxStore, Outbox
from outlast.outbox._settings import Chance
from outlast.testing._virtual_loop import VirtualLoop

API = "https://api.test/v1"
START = 1_900_000_000.0
DAY = 86_400


class Server:
    """`answer` is a status, a response, an error, or a function of the request that gives one."""

    def __init__(self, answer=201):
        self.answer = answer
        self.requests = []

    @property
    def keys(self):
        return [key_of(request) for request in self.requests]

    def __call__(self, request):
        self.requests.append(request)
        answer = self.answer(request) if callable(self.answer) else self.answer
        return self._later(answer) if inspect.isawaitable(answer) else _response(answer)

    async def _later(self, answer):
        return _response(await answer)

    def client(self, kind=httpx.AsyncClient, **options):
        return kind(transport=httpx.MockTransport(self), **{"base_url": API, **options})


def _response(answer):
    if isinstance(answer, Exception):
        raise answer
    return httpx.Response(answer) if isinstance(answer, int) else answer


def key_of(request):
    return request.headers["idempotency-key"].strip('"')


def slowly(seconds, answer=201):
    return lambda _: asyncio.sleep(seconds, answer)


def jitter(share):
    return Chance(jitter=lambda: share)


class World:
    """Outboxes on one store, a server, and a wall clock that follows the loop's and can be set."""

    def __init__(self):
        self.server = Server()
        self.store = MemoryOutboxStore()
        self.offset = START

    def now(self):
        return self.offset + asyncio.get_running_loop().time()

    def outbox(self, **options):
        defaults = {"client": self.server.client(), "clock": self.now, "_chance": jitter(0)}
        return Outbox(self.store, **{**defaults, **options})


async def write(outbox, *keys, **options):
    return [await outbox.write("POST", "/notes", json=key, key=key, **options) for key in keys]


@contextlib.asynccontextmanager
async def running(outbox):
    """Gives the list of its reports."""
    reports = []
    task = asyncio.create_task(outbox.run(reports.append))
    await asyncio.sleep(0)
    try:
        yield reports
    finally:
        await outbox.close()
        await task


async def cancel(task):
    task.cancel()
    await asyncio.wait([task])


async def kill(world, task):
    """It has no last word with the store."""

    async def refuse(*_):
        raise StoreError("Its process has died.")

    world.store.update = refuse
    await cancel(task)
    del world.store.update


def sql(file, statement):
    with contextlib.closing(sqlite3.connect(file)) as db, db:
        return db.execute(statement).fetchall()


def in_virtual_time(test):
    """Sleeps take no time. A wait for a thread or a socket fails."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        with asyncio.Runner(loop_factory=VirtualLoop) as runner:
            runner.run(test(*args, **kwargs))

    return run


def watch_connections(monkeypatch, prepare=lambda db: None):
    """The list of the SQLite connections that are made from now on."""
    made, connect = [], sqlite3.connect

    def watched(*args, **options):
        made.append(db := connect(*args, **options))
        prepare(db)
        return db

    monkeypatch.setattr(sqlite3, "connect", watched)
    return made
