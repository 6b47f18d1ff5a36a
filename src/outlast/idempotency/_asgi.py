"""`IdempotencyMiddleware`: the flow, between an ASGI server and its app."""

import asyncio
import contextlib
import inspect
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any, TypeAlias

from outlast.idempotency import rules
from outlast.idempotency._current import handling
from outlast.idempotency._flow import Attempt, identify
from outlast.idempotency._middleware import Gathered, Middleware
from outlast.idempotency.contract import Answer, HandlerError, Headers, Request

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]


class _Overruled(OSError):
    """Stops the app as a lost client would, so that no background task follows undone work."""


class IdempotencyMiddleware(Middleware[Callable[[Any, Any, Any], Awaitable[None]]]):
    """Makes an ASGI app carry out each request with an `Idempotency-Key` once.

    `owner(scope)`, which may be async, says whose key it is. Give `url` or `store`.
    """

    _awaits_owner = True

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            await self._serve(scope, receive, send)
        elif scope["type"] == "lifespan":
            await self.app(scope, receive, self._closing_at_shutdown(send))
        else:
            await self.app(scope, receive, send)

    async def _serve(self, scope: Message, receive: Receive, send: Send) -> None:
        headers = _decoded(scope["headers"])
        key = self._screen(scope["method"], headers, scope)
        if isinstance(key, Answer):
            return await _send(key, send)
        if key is None:
            attempt = self._flow.without_key(headers, asyncio.get_running_loop())
            return await self._run(_Passage(attempt, receive, send), scope)
        owner = self._owner(scope)
        id = identify(await owner if inspect.isawaitable(owner) else owner, key)
        if isinstance(id, Answer):
            return await _send(id, send)
        if (body := await _read(receive, self._settings.max_body_bytes)) is None:
            return None
        query = scope.get("query_string", b"").decode("latin-1")
        request = Request(scope["method"], scope["path"], query, headers, body)
        admitted = await self._flow.admit(request, id)
        if isinstance(admitted, Answer):
            return await _send(admitted, send)
        # These would let the app answer in ways that cannot be stored, such as by a file's path.
        offered = (scope.get("extensions") or {}).items()
        scope["extensions"] = {
            name: each for name, each in offered if not name.startswith("http.response.")
        }
        limit, outer = self._settings.max_answer_bytes, scope.get("app")

        def hides_breaks() -> bool:
            mounted = scope.get("app")  # Starlette notes each app there that the request enters
            return _hides_breaks(self.app) or (mounted is not outer and _hides_breaks(mounted))

        return await self._run(_Holding(admitted, receive, send, body, limit, hides_breaks), scope)

    async def _run(self, passage: "_Passage", scope: Message) -> None:
        attempt = passage.attempt
        try:
            with handling(attempt.request):
                await self.app(scope, passage.receive, passage.send)
            await passage.after_return()
        except BaseException as error:
            if instead := await attempt.abandon(error):
                await _send(instead, passage.to_client)
            elif not (attempt.is_overruled and isinstance(error, Exception)):
                raise
        else:
            await attempt.abandon()  # in case it returned with its answer unfinished

    def _closing_at_shutdown(self, send: Send) -> Send:
        async def closing(message: Message) -> None:
            if message["type"].startswith("lifespan.shutdown."):
                await asyncio.to_thread(self.close)
            await send(message)

        return closing


class _Passage:
    """For a request without a key: its transaction ends before its answer starts."""

    def __init__(self, attempt: Attempt, receive: Receive, send: Send) -> None:
        self.attempt = attempt
        self.from_client = receive
        self.to_client = send

    async def receive(self) -> Message:
        return await self.from_client()

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start" and not self.attempt.work.is_over:
            answer = await self.attempt.finish(Answer(message["status"]))
            if self.attempt.is_overruled:
                await _send(answer, self.to_client)
        if self.attempt.is_overruled:
            raise _Overruled
        await self.to_client(message)

    async def after_return(self) -> None:
        """The app has returned without an error."""


class _Holding(_Passage):
    """For a request with a key: its answer is held back until it is whole and committed."""

    def __init__(
        self,
        attempt: Attempt,
        receive: Receive,
        send: Send,
        body: bytes,
        limit: int,
        hides_breaks: Callable[[], bool],
    ) -> None:
        super().__init__(attempt, receive, send)
        self._unread: bytes | None = body
        self._start: Message = {}
        self._body = Gathered(limit)
        self._answered = asyncio.Event()
        self._hides_breaks = hides_breaks
        self._unconfirmed: Answer | None = None

    async def receive(self) -> Message:
        if self._unread is not None:
            body, self._unread = self._unread, None
            return {"type": "http.request", "body": body, "more_body": False}
        # An app that heard of a disconnect could cut its answer short, and that would be stored.
        await self._answered.wait()
        return await self.from_client()

    async def send(self, message: Message) -> None:
        if self.attempt.work.is_over:
            raise _Overruled
        if message["type"] == "http.response.start":
            if self._start:
                raise HandlerError("The app began a second answer, so its work was rolled back.")
            self._start = message
        elif message["type"] == "http.response.body":
            self._body.add(message.get("body", b""))
            if not (message.get("more_body") and self._body.room):
                headers = _decoded(self._start.get("headers", ()))
                answer = Answer(self._start["status"], headers, bytes(self._body))
                if self._body.room and _may_be_cut_short(answer) and self._hides_breaks():
                    self._unconfirmed = answer
                else:
                    await self._finish(answer)

    async def after_return(self) -> None:
        if self._unconfirmed is not None:
            await self._finish(self._unconfirmed)

    async def _finish(self, answer: Answer) -> None:
        try:
            answer = await self.attempt.finish(answer)
            # Some servers raise if the client has gone. That would skip background tasks for good.
            with contextlib.suppress(OSError):
                await _send(answer, self.to_client)
        finally:
            self._answered.set()
        if self.attempt.is_overruled:
            raise _Overruled


def _may_be_cut_short(answer: Answer) -> bool:
    has_body = answer.status not in (204, 304)
    return has_body and rules.declared_length(answer.headers) != len(answer.body)


def _hides_breaks(app: object) -> bool:
    """Whether Starlette's `BaseHTTPMiddleware` is among its layers.

    That ends a broken stream as if it were whole, and raises the error only afterwards.
    """
    seen = set()
    while app is not None and id(app) not in seen:
        if hasattr(app, "dispatch_func"):
            return True
        seen.add(id(app))
        app = getattr(app, "middleware_stack", None) or getattr(app, "app", None)
    return False


async def _read(receive: Receive, limit: int) -> bytes | None:
    """None if the client left. It stops one byte past the limit."""
    body = Gathered(limit)
    while (message := await receive())["type"] == "http.request":
        body.add(message.get("body", b""))
        if not (message.get("more_body") and body.room):
            return bytes(body)
    return None


async def _send(answer: Answer, send: Send) -> None:
    headers = [(name.encode("latin-1"), value.encode("latin-1")) for name, value in answer.headers]
    await send({"type": "http.response.start", "status": answer.status, "headers": headers})
    await send({"type": "http.response.body", "body": answer.body})


def _decoded(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name.decode("latin-1").lower(), value.decode("latin-1")) for name, value in headers]
