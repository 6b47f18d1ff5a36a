"""`IdempotencyWsgiMiddleware`: the flow, between a WSGI server and its app.

The app runs on the server's thread. The flow runs on an event loop in a thread of its own, where
claims are renewed however long the app blocks.
"""

import asyncio
import contextlib
import io
import os
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future
from http.client import responses
from itertools import chain
from typing import Any, TypeVar
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from outlast.idempotency import rules
from outlast.idempotency._current import handling
from outlast.idempotency._flow import Attempt, identify
from outlast.idempotency._middleware import Gathered, Middleware
from outlast.idempotency.contract import Answer, HandlerError, Headers, Request

T = TypeVar("T")

_CHUNK_BYTES = 65_536
_HEADERS_READ = {
    "HTTP_IDEMPOTENCY_KEY": "idempotency-key",
    "HTTP_WRITTEN_AT": "written-at",
    "CONTENT_LENGTH": "content-length",
}


class _LoopThread:
    """Begun by the first request of each process, since a server may fork after loading the app."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: tuple[int, asyncio.AbstractEventLoop, threading.Thread] | None = None

    def loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._running is None or self._running[0] != os.getpid():
                loop = asyncio.new_event_loop()
                thread = threading.Thread(target=loop.run_forever, name="outlast-wsgi", daemon=True)
                thread.start()
                self._running = os.getpid(), loop, thread
            return self._running[1]

    def start(self, coroutine: Coroutine[Any, Any, T]) -> Future[T]:
        return asyncio.run_coroutine_threadsafe(coroutine, self.loop())

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return self.start(coroutine).result()

    def close(self) -> None:
        with self._lock:
            running, self._running = self._running, None
        if running is not None and running[0] == os.getpid():
            _, loop, thread = running
            asyncio.run_coroutine_threadsafe(loop.shutdown_default_executor(), loop).result()
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()


class IdempotencyWsgiMiddleware(Middleware[WSGIApplication]):
    """Makes a WSGI app carry out each request with an `Idempotency-Key` once.

    `owner(environ)` says whose key it is. Give `url` or `store`.
    """

    def _prepare(self) -> None:
        self._thread = _LoopThread()

    def close(self) -> None:
        """End the middleware's thread, and close the store if it was made from `url`."""
        self._thread.close()
        super().close()

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        headers = [(name, environ[each]) for each, name in _HEADERS_READ.items() if each in environ]
        key = self._screen(environ["REQUEST_METHOD"], headers, environ)
        admitted: Attempt | Answer
        if key is None:
            admitted = self._flow.without_key(headers, self._thread.loop())
        else:
            admitted = key if isinstance(key, Answer) else self._admit(environ, headers, key)
        if isinstance(admitted, Answer):
            return _send(admitted, start_response)
        reply = _Reply(self._settings.max_answer_bytes if key else None)
        try:
            with handling(admitted.request):
                answer = reply.take(self.app(environ, reply.start))
            if not admitted.end_if_idle():
                answer = self._thread.run(admitted.finish(answer))
            if key or admitted.is_overruled:
                return _Closing(_send(answer, start_response), reply.close)
            return reply.pass_on(start_response)
        except BaseException as error:
            with contextlib.closing(reply):
                instead = self._thread.run(admitted.abandon(error))
            if instead is None:
                raise
            return _send(instead, start_response)

    def _admit(self, environ: WSGIEnvironment, headers: Headers, key: str) -> Attempt | Answer:
        body = _read(environ, rules.declared_length(headers), self._settings.max_body_bytes)
        if body is None:
            return rules.BODY_INCOMPLETE
        environ["CONTENT_LENGTH"], environ["wsgi.input"] = str(len(body)), io.BytesIO(body)
        id = identify(self._owner(environ), key)
        if isinstance(id, Answer):
            return id
        environ["wsgi.input"] = io.BytesIO(body)  # again, since `owner` may have read a form
        raw_path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
        path = raw_path.encode("latin-1").decode(errors="surrogateescape")
        query = environ.get("QUERY_STRING", "")
        request = Request(environ["REQUEST_METHOD"], path, query, headers, body)
        admission = self._thread.start(self._flow.admit(request, id))
        try:
            return admission.result()
        except BaseException:  # such as a timeout, by a signal or from gevent
            admission.add_done_callback(self._abandon)
            raise

    def _abandon(self, admission: Future[Attempt | Answer]) -> None:
        """A claim that nobody came for would be renewed for ever."""
        if admission.exception() is None and isinstance(attempt := admission.result(), Attempt):
            self._thread.start(attempt.abandon())


class _Reply:
    """What an app answers. With a `limit` all of it is taken, and without one only its start."""

    def __init__(self, limit: int | None) -> None:
        self._body = None if limit is None else Gathered(limit)
        self._start: tuple[str, list[tuple[str, str]]] | None = None
        self._early: list[bytes] = []
        self._iterable: Iterable[bytes] = ()
        self._rest: Iterator[bytes] | None = None
        self._write: Callable[[bytes], object] = self._early.append
        self._to_server: StartResponse | None = None
        if self._body is not None:
            self._write = self._body.add

    def start(
        self, status: str, headers: list[tuple[str, str]], exc_info: Any = None, /
    ) -> Callable[[bytes], object]:
        if self._to_server is not None:
            return self._to_server(status, headers, exc_info)
        if exc_info and self._body is not None and bytes(self._body):
            raise exc_info[1]  # as a server does once a part of the answer is out
        self._start = status, headers
        return lambda chunk: self._write(chunk)

    def take(self, iterable: Iterable[bytes]) -> Answer:
        self._iterable = iterable
        if self._wants_more():
            self._rest = iter(iterable)
            for chunk in self._rest:
                self._write(chunk)
                if not self._wants_more():
                    break
        if self._start is None:
            raise HandlerError("The WSGI app returned without calling start_response.")
        status, headers = self._start
        return Answer(int(status[:3]), headers, b"" if self._body is None else bytes(self._body))

    def pass_on(self, start_response: StartResponse) -> Iterable[bytes]:
        assert self._start is not None
        self._to_server, self._write = start_response, start_response(*self._start)
        if self._rest is None and not self._early:
            return self._iterable  # itself, so that the server still knows its own file wrapper
        return _Closing(chain(self._early, self._rest or self._iterable), self.close)

    def close(self) -> None:
        if close := getattr(self._iterable, "close", None):
            close()

    def _wants_more(self) -> bool:
        return self._start is None if self._body is None else self._body.room > 0


class _Closing:
    def __init__(self, chunks: Iterable[bytes], close: Callable[[], None]) -> None:
        self._chunks = chunks
        self.close = close

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._chunks)


def _read(environ: WSGIEnvironment, length: int | None, limit: int) -> bytes | None:
    """None if the body is cut off, or the server cannot tell where it ends."""
    if length is None and not environ.get("wsgi.input_terminated"):
        is_unknown = environ.get("CONTENT_LENGTH") or environ.get("HTTP_TRANSFER_ENCODING")
        return None if is_unknown else b""
    body = Gathered(limit if length is None else length - 1)
    while body.room and (chunk := environ["wsgi.input"].read(min(body.room, _CHUNK_BYTES))):
        body.add(chunk)
    return None if length is not None and body.room else bytes(body)


def _send(answer: Answer, start_response: StartResponse) -> list[bytes]:
    phrase = responses.get(answer.status, "Unknown")
    start_response(f"{answer.status} {phrase}", list(answer.headers))
    return [answer.body]
