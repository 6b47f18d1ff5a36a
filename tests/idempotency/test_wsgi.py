"""`IdempotencyWsgiMiddleware` around Flask, and at the level of WSGI's calls."""

import asyncio
import contextlib
import inspect
import io
import itertools
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import flask
import pytest

from outlast.idempotency import (
    IdempotencyMiddleware,
    IdempotencyWsgiMiddleware,
    current_request,
)
from tests.idempotency.support import (
    ID,
    add_note,
    marks,
    notes,
)
from tests.support.waiting import PATIENCE_S

KEY = {"Idempotency-Key": "k"}


@pytest.fixture
def wrap():
    with contextlib.ExitStack() as stack:

        def wrap(app, store, owner=lambda _: "ann", **options):
            middleware = IdempotencyWsgiMiddleware(app, store=store, owner=owner, **options)
            return stack.enter_context(contextlib.closing(middleware))

        yield wrap


def call(app, body=b"", key="k", on_start=lambda: None, **environ):
    environ = {"REQUEST_METHOD": "POST", "CONTENT_LENGTH": str(len(body)), **environ}
    environ |= {"QUERY_STRING": "", **({"HTTP_IDEMPOTENCY_KEY": key} if key else {})}
    environ.setdefault("wsgi.input", io.BytesIO(body))
    setup_testing_defaults(environ)
    statuses, chunks = [], []

    def start_response(status, headers):
        on_start()
        statuses.append(int(status[:3]))
        return chunks.append

    with contextlib.closing(validator(app)(environ, start_response)) as iterable:
        chunks.extend(iterable)
    return *statuses, b"".join(chunks)


def test_flask_views_share_the_commit(store, wrap):
    site = flask.Flask(__name__)
    site.wsgi_app = wrap(site.wsgi_app, store)

    @site.post("/sync")
    def plain():
        add_note(current_request().connection(), "sync")
        return {"share": 1 / flask.request.json}

    @site.post("/async")
    async def on_a_loop():
        await current_request().run(add_note, "async")
        return {"share": 1 / flask.request.json}

    def post(path, parts, key):
        headers = {"Idempotency-Key": key} if key else {}
        with site.test_client().post(path, json=parts, headers=headers) as answer:
            return marks(answer), answer.get_json(silent=True)

    for path in ("/sync", "/async"):
        assert [post(path, 0, key)[0] for key in (path, None)] == ["500", "500"]
        for key, expected in [(path, "200 stored"), (path, "200 replayed"), (None, "200")]:
            assert post(path, 2, key) == (expected, {"share": 0.5})
    with ThreadPoolExecutor(30) as pool:
        copies = list(pool.map(lambda _: post("/sync", 2, "crowd")[0], range(30)))
    assert copies.count("200 stored") == 1
    assert asyncio.run(notes(store)) == ["sync", "sync", "async", "async", "sync"]


def test_a_claim_is_renewed_while_the_app_blocks(memory, clock, wrap, monkeypatch):
    renewed, renew = threading.Event(), memory.renew

    async def announce(*args):
        await renew(*args)
        renewed.set()

    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [str(renewed.wait(30)).encode()]

    monkeypatch.setattr(memory, "renew", announce)
    assert call(wrap(app, memory, lease="20ms")) == (200, b"True")


@pytest.mark.parametrize("key", ["k", None])
def test_a_lazy_app_is_committed_before_its_answer_starts_and_then_closed(sqlite, wrap, key):
    events = []

    class Lazy:
        def __init__(self, environ, start_response):
            self.environ, self.start_response = environ, start_response

        def __iter__(self):
            add_note(current_request().connection())
            self.start_response("201 Created", [("Content-Type", "text/plain")])(b"a")
            yield self.environ["wsgi.input"].read(1)
            yield b"c"

        def close(self):
            events.append("closed")

    def owner(environ):
        return environ["wsgi.input"].read(1).decode()

    def look():
        events.extend(asyncio.run(notes(sqlite)))

    assert call(wrap(Lazy, sqlite, owner), b"b", key, on_start=look) == (201, b"abc")
    assert events == ["hi", "closed"]


def test_a_stream_that_breaks_or_never_ends_is_rolled_back(memory, wrap):
    sources = [itertools.repeat(b"x" * 40), (b"x" * (1 // n) for n in (1, 0))]

    def app(environ, start_response):
        add_note(current_request().connection())
        start_response("200 OK", [])
        return sources.pop(0)

    middleware = wrap(app, memory, max_answer_bytes=100)
    assert call(middleware)[0] == 500
    with pytest.raises(ZeroDivisionError):
        call(middleware, on_start=pytest.fail)
    assert (asyncio.run(notes(memory)), asyncio.run(memory.read(ID)).record) == ([], None)


def test_bodies_that_are_too_large_or_cut_off_never_reach_the_app(memory, wrap):
    app, source = wrap(pytest.fail, memory, max_body_bytes=5), io.BytesIO(b"x" * 100)
    assert call(app, **{"wsgi.input": source, "CONTENT_LENGTH": "100"})[0] == 413
    assert source.tell() == 0
    chunked = {"wsgi.input": source, "CONTENT_LENGTH": "", "HTTP_TRANSFER_ENCODING": "chunked"}
    assert call(app, **chunked)[0] == 400
    assert call(app, **chunked, **{"wsgi.input_terminated": True})[0] == 413
    assert source.tell() == 6
    assert call(app, b"abc", CONTENT_LENGTH="4")[0] == 400


def test_it_has_the_members_and_options_of_its_asgi_twin(memory):
    def surface(kind):
        app = kind(None, store=memory, owner=str)
        return [name for name in dir(app) if not name.startswith("_")], inspect.signature(kind)

    assert surface(IdempotencyWsgiMiddleware) == surface(IdempotencyMiddleware)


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
