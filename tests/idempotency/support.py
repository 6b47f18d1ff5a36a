"""What the idempotency tests share."""

import asyncio
import contextlib
import sqlite3

import httpx

from outlast.idempotency import Answer, IdempotencyMiddleware, Request, handle_idempotent
from outlast.idempotency.contract import RecordId
from tests.support.services import connect, split_schema, with_schema
from tests.support.waiting import until

ID = RecordId("ann", "k")
WHOLE = {"type": "http.request", "body": b"{}"}
GONE = {"type": "http.disconnect"}


def own_schema(url):
    """The URL, changed so that a handler's bare table names are those of its schema."""
    server, schema = split_schema(url)
    settings = f"options=-csearch_path%3D{schema}&application_name={schema}"
    return with_schema(f"{server}{'&' if '?' in server else '?'}{settings}", schema)


def cut_postgres_connections(url):
    """End the sessions that were made with `own_schema(url)`, and wait until they are gone."""
    sessions = "FROM pg_stat_activity WHERE starts_with(application_name, %s)"
    name = [split_schema(url)[1]]
    with connect(url, autocommit=True) as db:
        assert db.execute(f"SELECT pg_terminate_backend(pid) {sessions}", name).rowcount
        while db.execute(f"SELECT pg_sleep(0.002) {sessions}", name).rowcount:
            pass


def add_note(db, text="hi"):
    mark = "?" if isinstance(db, sqlite3.Connection) else "%s"
    db.execute(f"INSERT INTO notes (text) VALUES ({mark})", [text])


def create_notes(db):
    key = "integer" if isinstance(db, sqlite3.Connection) else "serial"
    db.execute(f"CREATE TABLE notes (id {key} PRIMARY KEY, text text)")


async def notes(store):
    query = "SELECT text FROM notes ORDER BY id"
    return await store.transact(lambda db: [text for (text,) in db.execute(query)])


def with_notes(store):
    """The store, with a table of notes, to be closed by `with`."""
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(store.transact(create_notes))
    return contextlib.closing(store)


async def write_note(request):
    await request.run(add_note)
    return Answer(201, body=b"made")


def answering(answer):
    async def handler(request):
        await request.run(add_note)
        return answer

    return handler


def post(store, handler=write_note, key="k", *, owner="ann", request=None, headers=(), **options):
    headers = [*headers, *([] if key is None else [("Idempotency-Key", key)])]
    fields = {"method": "POST", "path": "/notes", "headers": headers, **(request or {})}
    return handle_idempotent(Request(**fields), handler, store=store, owner=owner, **options)


def marks(answer):
    """The status, and which of `stored`, `replayed` and `in-progress` the answer says."""
    headers = {name.lower(): value for name, value in dict(answer.headers).items()}
    found = [name for name in headers if name.startswith("idempotent-") and headers[name] == "true"]
    status = answer.status if isinstance(answer, Answer) else answer.status_code
    return " ".join([str(status), *(name.removeprefix("idempotent-") for name in found)])


class Held:
    """A handler that stops half way, before or after its write, until `go` is set."""

    def __init__(self, *, writes_first):
        self.writes_first = writes_first
        self.arrived, self.go = asyncio.Event(), asyncio.Event()

    async def __call__(self, request):
        if self.writes_first:
            await request.run(add_note, "held")
        self.arrived.set()
        await self.go.wait()
        if not self.writes_first:
            await request.run(add_note, "held")
        return Answer(201, body=b"held")

    async def start(self, store, **options):
        task = asyncio.create_task(post(store, self, **options))
        await self.arrived.wait()
        return task


async def renewal(store, clock, key="k"):
    """Move the clock, and wait for the claim to be renewed at the new time."""
    clock.advance(100)

    async def is_renewed():
        return (await store.read(RecordId("ann", key))).record.renewed_at == clock.now()

    await until(is_renewed, "a renewal")


async def ann(scope):
    return "ann"


def wrapped(api, store, **options):
    return IdempotencyMiddleware(api, store=store, owner=ann, **options)


def client_of(app):
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")


async def call_asgi(app, incoming=(WHOLE, GONE), headers=(), on_send=None, **scope):
    """Gives the messages that the app sent."""
    incoming, sent = iter(incoming), []

    async def receive():
        return next(incoming)

    async def send(message):
        if on_send:
            await on_send()
        sent.append(message)

    headers = [(b"idempotency-key", b"k"), *headers]
    scope |= {"type": "http", "method": "POST", "path": "/", "query_string": b""}
    await app({**scope, "headers": headers}, receive, send)
    return sent
