"""Ways in which a write was once lost or doubled, or a request got stuck."""

import asyncio
import contextlib
import sqlite3
from concurrent.futures import Future

import anyio
import flask
import psycopg
import pytest
from fastapi import BackgroundTasks, FastAPI
from fastapi.responses import StreamingResponse

from outlast import InvalidInputError, InvalidOptionError
from outlast.idempotency import (
    Answer,
    HandlerError,
    IdempotencyWsgiMiddleware,
    MemoryIdempotencyStore,
    PostgresIdempotencyStore,
    SqliteIdempotencyStore,
    current_request,
)
from tests.idempotency.support import (
    ID,
    Held,
    add_note,
    ann,
    answering,
    call_asgi,
    client_of,
    create_notes,
    marks,
    notes,
    post,
    renewal,
    wrapped,
)
from tests.support.postgres import Relay
from tests.support.waiting import PATIENCE_S, until

KEY = {"Idempotency-Key": "k"}


async def test_a_routers_redirect_is_not_stored_so_the_request_can_follow_it(memory):
    api = FastAPI()

    @api.post("/notes")
    async def create():
        await current_request().run(add_note)

    async with client_of(wrapped(api, memory)) as client:
        answer = await client.post("/notes/", headers=KEY, follow_redirects=True)
    assert [marks(each) for each in (*answer.history, answer)] == ["307", "200 stored"]
    assert await notes(memory) == ["hi"]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
async def test_a_redirect_that_moves_the_request_is_stored_only_with_work(memory, status):
    async def only_redirect(_):
        return Answer(status)

    idle = await post(memory, only_redirect, store_if=lambda _: True)
    assert marks(idle) == (f"{status} stored" if status in (302, 303) else str(status))
    assert marks(await post(memory, answering(Answer(status)), "other")) == f"{status} stored"


async def test_store_if_cannot_undo_the_work_of_an_answer_that_reports_success(memory):
    for key, status in [("a", 201), ("b", 303), (None, 200)]:
        await post(memory, answering(Answer(status)), key, store_if=lambda code: code == 402)
    assert await notes(memory) == ["hi"] * 3


@pytest.mark.parametrize("layout", ["one layer", "two layers", "mounted", "with a length"])
async def test_a_broken_stream_is_rolled_back_although_an_http_middleware_ends_it(memory, layout):
    api, parts = FastAPI(), [0, 1]
    for _ in range(2 if layout == "two layers" else 1):
        api.middleware("http")(lambda request, call_next: call_next(request))

    @api.post("/")
    async def stream():
        async def chunks():
            await current_request().run(add_note, "debit")
            yield "a"
            yield str(1 // parts.pop(0))
            await current_request().run(add_note, "credit")

        length = {"content-length": "2"} if layout == "with a length" else {}
        return StreamingResponse(chunks(), headers=length)

    site = FastAPI()
    site.mount("/", api)
    app = wrapped(site if layout == "mounted" else api, memory)
    with pytest.raises(ZeroDivisionError):
        await call_asgi(app)
    assert await notes(memory) == []
    assert (await call_asgi(app))[1]["body"] == b"a1"
    assert await notes(memory) == ["debit", "credit"]


async def test_an_answer_that_starts_twice_is_not_pieced_together(memory):
    async def app(scope, receive, send):
        await current_request().run(add_note)
        for more in (True, False):
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": b"x", "more_body": more})

    with pytest.raises(HandlerError, match="second answer"):
        await call_asgi(wrapped(app, memory))
    assert await notes(memory) == []


async def test_background_tasks_follow_a_commit_whose_client_has_gone(memory):
    api, ran = FastAPI(), []

    @api.post("/")
    async def create(tasks: BackgroundTasks):
        tasks.add_task(ran.append, "receipt")

    async def gone():
        raise BrokenPipeError

    with contextlib.suppress(BrokenPipeError):
        await call_asgi(wrapped(api, memory), on_send=gone)
    await call_asgi(wrapped(api, memory))
    assert ran == ["receipt"]


@pytest.mark.parametrize("option", ["skip", "required", "store_if"])
def test_an_async_function_is_refused_where_it_would_always_count_as_true(memory, option):
    with pytest.raises(InvalidOptionError, match=f"{option} is async"):
        wrapped(None, memory, **{option: ann})


def test_an_async_owner_is_refused_under_wsgi_and_so_is_text_as_required(memory):
    with pytest.raises(InvalidOptionError, match="owner is async"):
        IdempotencyWsgiMiddleware(None, store=memory, owner=ann)
    with pytest.raises(InvalidOptionError, match="required is a str"):
        wrapped(None, memory, required="false")


@pytest.mark.parametrize("headers", [[(b"idempotency-key", b"k")], KEY, iter(KEY.items())])
async def test_headers_in_which_the_key_would_be_missed_are_refused(memory, headers):
    with pytest.raises(InvalidInputError, match="pairs of str"):
        await post(memory, request={"headers": headers})


@pytest.mark.parametrize("answer", [None, Answer(201, body="text"), Answer(201, {"ab": "c"})])
async def test_an_answer_that_could_not_be_replayed_is_refused(memory, answer):
    with pytest.raises(HandlerError, match="must return an Answer"):
        await post(memory, answering(answer))
    assert (await notes(memory), (await memory.read(ID)).record) == ([], None)


async def test_more_sync_handlers_than_threads_can_wait_for_their_connection():
    api, threads = FastAPI(), anyio.to_thread.current_default_thread_limiter()

    @api.post("/")
    def create() -> int:  # FastAPI needs a thread again, to check the result against the type
        add_note(current_request().connection())
        return 1

    threads.total_tokens = 2
    store = MemoryIdempotencyStore(timeout=5)
    await store.transact(lambda db: db.execute("CREATE TABLE notes (text)"))
    async with client_of(wrapped(api, store)) as client:
        answers = await asyncio.gather(*(client.post("/") for _ in range(8)))
    assert (list(map(marks, answers)), threads.total_tokens) == (["200"] * 8, 2)


async def test_threads_that_wait_for_their_connection_have_a_limit(memory, monkeypatch):
    async def handler(request):
        await asyncio.to_thread(request.connection)
        return Answer(201)

    monkeypatch.setattr("outlast.idempotency._waiting.MOST_WAITING_THREADS", 1)
    holder = Held(writes_first=True)
    held = await holder.start(memory)
    crowd = [asyncio.create_task(post(memory, handler, None)) for _ in range(2)]
    await asyncio.wait(crowd, return_when=asyncio.FIRST_COMPLETED)
    holder.go.set()
    assert sorted(map(marks, await asyncio.gather(held, *crowd))) == ["201", "201 stored", "503"]


async def test_a_takeover_frees_the_rows_that_a_paused_holder_has_locked(postgres, clock):
    def writing(id, before_answering):
        def insert(db):
            db.execute(f"SET LOCAL lock_timeout = '5s'; INSERT INTO notes VALUES ({id}, 'hi')")

        async def handler(request):
            await request.run(insert)
            await before_answering()
            return Answer(201)

        return handler

    all_there = asyncio.Barrier(3)
    old, bystander = (
        asyncio.create_task(post(postgres, writing(id, all_there.wait), key, lease=600))
        for id, key in [(1, "k"), (2, "other")]
    )
    await until(lambda: all_there.n_waiting == 2)
    clock.advance(601)
    try:
        assert marks(await post(postgres, writing(1, lambda: asyncio.sleep(0)))) == "201 stored"
    finally:
        await all_there.wait()
    assert (marks(await old), marks(await bystander)) == ("409 in-progress", "201 stored")
    assert await notes(postgres) == ["hi", "hi"]


async def test_no_kind_of_cursor_can_end_the_transaction(postgres):
    def try_to_end(db):
        add_note(db)
        for cursor in (db.cursor(), psycopg.Cursor(db), psycopg.ClientCursor(db)):
            for way in (
                lambda cursor: cursor.execute("SELECT 1; COMMIT"),
                lambda cursor: cursor.executemany(psycopg.sql.SQL("END"), [()]),
                lambda cursor: list(cursor.stream(b"ROLLBACK")),
                lambda cursor: cursor.copy("COMMIT").__enter__(),
            ):
                with pytest.raises(HandlerError, match="answer to commit"):
                    way(cursor)
            assert cursor.execute("SELECT 'commit'").fetchone() == ("commit",)

    async def handler(request):
        await request.run(try_to_end)
        return Answer(400)

    await post(postgres, handler)
    assert await notes(postgres) == []


async def test_a_claim_that_is_being_renewed_is_not_purged(store, clock):
    held = Held(writes_first=False)
    slow = await held.start(store, lease="40ms", retention=1)
    await renewal(store, clock)
    await post(store, key="another")
    assert await store.purge() == 0
    held.go.set()
    assert marks(await slow) == "201 stored"


async def test_a_rivals_first_use_of_the_renewals_fails_no_commit(tmp_path):
    path = tmp_path / "app.db"
    with contextlib.closing(sqlite3.connect(path)) as db:
        create_notes(db)
    with (
        contextlib.closing(SqliteIdempotencyStore(path, timeout="20ms")) as store,
        contextlib.closing(sqlite3.connect(f"{path}-renewals", timeout=0)) as rival,
    ):

        async def handler(request):
            await request.run(add_note)
            rival.execute("BEGIN EXCLUSIVE")  # as another process does that sets the file up
            return Answer(201)

        assert marks(await post(store, handler)) == "201 stored"


async def test_damaged_renewals_are_named_and_not_blamed_on_the_database(sqlite, caplog):
    sqlite.close()
    sqlite.path.with_name("app.db-renewals").write_text("not a database" * 50)
    assert marks(await post(sqlite)) == "503"
    assert "-renewals" in caplog.text
    assert "delete" in caplog.text


async def test_a_request_without_a_key_is_not_told_that_resending_is_safe(postgres, postgres_url):
    async def handler(request):
        await request.connect()
        return Answer(201)

    with (
        Relay(postgres_url) as relay,
        contextlib.closing(PostgresIdempotencyStore(relay.url)) as far,
    ):
        relay.once("COMMIT", "cut after")
        answer = await post(far, handler, key=None)
    assert (answer.status, dict(answer.headers).get("retry-after")) == (500, None)
    assert b"safe" not in answer.body


def test_a_wsgi_thread_that_is_interrupted_while_it_claims_leaves_the_key_free(memory, monkeypatch):
    site, result = flask.Flask(__name__), Future.result
    site.post("/")(lambda: "made")
    site.wsgi_app = IdempotencyWsgiMiddleware(
        site.wsgi_app, store=memory, owner=lambda _: "ann", wait=PATIENCE_S / 10
    )

    def interrupted(future):
        monkeypatch.undo()
        result(future)
        raise KeyboardInterrupt  # as a timeout by a signal, or gevent's, would

    with contextlib.closing(site.wsgi_app):
        monkeypatch.setattr(Future, "result", interrupted)
        with pytest.raises(KeyboardInterrupt):
            site.test_client().post("/", headers=KEY)
        with site.test_client().post("/", headers=KEY) as answer:
            assert marks(answer) == "200 stored"
