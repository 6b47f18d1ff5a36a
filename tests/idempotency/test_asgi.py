"""`IdempotencyMiddleware` around FastAPI, and at the level of ASGI's messages."""

import asyncio
import contextlib
import itertools
from typing import Annotated, Any

import anyio
import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Request
from fastapi.responses import FileResponse, StreamingResponse

from outlast.idempotency import (
    HandlerError,
    IdempotencyMiddleware,
    MemoryIdempotencyStore,
    current_request,
    request_connection,
)
from tests.idempotency.support import (
    GONE,
    ID,
    WHOLE,
    add_note,
    ann,
    call_asgi,
    client_of,
    marks,
    notes,
    post,
    wrapped,
)

KEY = {"Idempotency-Key": "k"}


async def test_every_kind_of_fastapi_handler_shares_the_commit(store):
    api = FastAPI()
    api.add_middleware(IdempotencyMiddleware, store=store, owner=ann)

    @api.middleware("http")
    async def outermost(request, call_next):
        return await call_next(request)

    @api.post("/async")
    async def on_the_loop(note: dict):
        await current_request().run(add_note, note["text"])
        return {"share": 1 / note["parts"]}

    @api.post("/thread")
    def on_a_thread(note: dict):
        add_note(current_request().connection(), note["text"])
        return {"share": 1 / note["parts"]}

    @api.post("/dependency")
    def with_a_dependency(note: dict, db: Annotated[Any, Depends(request_connection)]):
        add_note(db, note["text"])
        return {"share": 1 / note["parts"]}

    paths = ["/async", "/thread", "/dependency"]
    async with client_of(api) as client:
        for path in paths:
            key = {"Idempotency-Key": path}
            with pytest.raises(ZeroDivisionError):
                await client.post(path, json={"text": "undone", "parts": 0}, headers=key)
            for headers, expected in [(key, "200 stored"), (key, "200 replayed"), ({}, "200")]:
                answer = await client.post(path, json={"text": path, "parts": 2}, headers=headers)
                assert (marks(answer), answer.json()) == (expected, {"share": 0.5})
    assert await notes(store) == [path for path in paths for _ in range(2)]


async def test_more_requests_than_threads_get_through(sqlite):
    api = FastAPI()

    @api.post("/")
    def create(db: Annotated[Any, Depends(request_connection)]) -> int:
        add_note(db)
        return 1

    anyio.to_thread.current_default_thread_limiter().total_tokens = 2
    async with client_of(wrapped(api, sqlite)) as client:
        calls = [client.post("/", headers={"Idempotency-Key": str(n)}) for n in range(12)]
        assert list(map(marks, await asyncio.gather(*calls))) == ["200 stored"] * 12


async def test_a_stream_leaves_whole_after_the_commit_even_if_the_client_has_gone(memory):
    api, states = FastAPI(), []

    @api.post("/")
    async def stream(request: Request):
        async def chunks():
            for chunk in "abc":
                await current_request().run(add_note, chunk)
                if not await request.is_disconnected():
                    yield chunk

        return StreamingResponse(chunks())

    async def look():
        states.append((await memory.read(ID)).record.state)

    first, copy = (
        await call_asgi(wrapped(api, memory), on_send=look),
        await call_asgi(wrapped(api, memory)),
    )
    assert (first[1]["body"], copy[1]["body"], states) == (b"abc", b"abc", ["completed"] * 2)
    assert await notes(memory) == ["a", "b", "c"]


async def test_a_stream_that_breaks_or_never_ends_is_rolled_back(memory):
    api, sources = FastAPI(), [itertools.repeat("x" * 40), (str(1 / n) for n in (1, 0))]

    @api.post("/")
    async def stream():
        await current_request().run(add_note)
        return StreamingResponse(sources.pop(0))

    app = wrapped(api, memory, max_answer_bytes=100)
    start, body = await call_asgi(app)
    assert (start["status"], b"too large" in body["body"]) == (500, True)
    # An older Starlette raises it in a group.
    with pytest.RaisesGroup(ZeroDivisionError, allow_unwrapped=True):
        await call_asgi(app, on_send=pytest.fail)
    assert (await notes(memory), (await memory.read(ID)).record) == ([], None)


async def test_a_file_is_stored_as_its_bytes(memory, tmp_path):
    (tmp_path / "receipt").write_bytes(b"paid")
    app = wrapped(FileResponse(tmp_path / "receipt"), memory)
    await call_asgi(app, extensions={"http.response.pathsend": {}})
    assert (await memory.read(ID)).record.answer.body == b"paid"


async def test_background_tasks_follow_the_answer_once_and_outside_its_transaction(memory):
    api, events = FastAPI(), []

    async def afterwards(db):
        events.append("background")
        with pytest.raises(HandlerError, match="background task"):
            add_note(db)
        with pytest.raises(HandlerError, match="background task"):
            await current_request().run(add_note)
        raise ZeroDivisionError

    @api.post("/")
    async def create(tasks: BackgroundTasks):
        await current_request().run(add_note)
        tasks.add_task(afterwards, await request_connection())

    async def note_sending():
        events.append("sent")

    with pytest.raises(ZeroDivisionError):
        await call_asgi(wrapped(api, memory), on_send=note_sending)
    assert (await call_asgi(wrapped(api, memory)))[0]["status"] == 200
    assert (events, await notes(memory)) == (["sent", "sent", "background"], ["hi"])


async def test_no_background_task_follows_a_commit_that_failed(memory, clock):
    api, ran = FastAPI(), []

    @api.post("/")
    async def create(tasks: BackgroundTasks):
        tasks.add_task(ran.append, "background")
        clock.advance(601)
        await post(memory, request={"path": "/", "body": b"{}"})

    start, _ = await call_asgi(wrapped(api, memory, lease=600))
    assert (start["status"], ran) == (409, [])


async def test_a_client_that_leaves_in_mid_request_claims_nothing(memory):
    assert await call_asgi(wrapped(pytest.fail, memory), [{**WHOLE, "more_body": True}, GONE]) == []
    assert (await memory.read(ID)).record is None


async def test_an_app_that_never_answers_frees_its_key(memory):
    async def silent(scope, receive, send):
        await current_request().run(add_note)

    assert await call_asgi(wrapped(silent, memory)) == []
    assert (await notes(memory), (await memory.read(ID)).record) == ([], None)


async def test_a_large_body_is_refused_before_all_of_it_is_read(memory):
    app = wrapped(pytest.fail, memory, max_body_bytes=5)
    declared = await call_asgi(app, incoming=[], headers=[(b"content-length", b"6")])
    endless = await call_asgi(app, incoming=[{**WHOLE, "more_body": True}] * 3)
    assert [sent[0]["status"] for sent in (declared, endless)] == [413, 413]


async def test_routes_can_require_a_key_or_be_skipped(memory):
    def at(path):
        return lambda scope: scope["path"] == path

    async with client_of(wrapped(FastAPI(), memory, required=at("/a"), skip=at("/b"))) as client:
        malformed = {"Idempotency-Key": "a b"}
        cases = [("/a", {}), ("/c", {}), ("/c", malformed), ("/b", malformed)]
        answers = [await client.post(path, headers=headers) for path, headers in cases]
    assert list(map(marks, answers)) == ["400", "404", "400", "404"]


async def test_shutdown_closes_the_store_that_the_middleware_made(tmp_path):
    app = IdempotencyMiddleware(FastAPI(), url=tmp_path / "app.db", owner=ann)
    await call_asgi(app)
    assert (tmp_path / "app.db-wal").exists()
    events = asyncio.Queue()
    for name in ("startup", "shutdown"):
        events.put_nowait({"type": f"lifespan.{name}"})
    await app({"type": "lifespan"}, events.get, asyncio.Queue().put)
    assert not (tmp_path / "app.db-wal").exists()


async def test_a_routers_redirect_is_not_stored_so_the_request_can_follow_it(memory):
    api = FastAPI()

    @api.post("/notes")
    async def create():
        await current_request().run(add_note)

    async with client_of(wrapped(api, memory)) as client:
        answer = await client.post("/notes/", headers=KEY, follow_redirects=True)
    assert [marks(each) for each in (*answer.history, answer)] == ["307", "200 stored"]
    assert await notes(memory) == ["hi"]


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
