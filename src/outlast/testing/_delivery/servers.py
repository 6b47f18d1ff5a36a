"""What may stand at the far end of the network: an ASGI app, or a function of a request."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, cast

import httpx

from outlast._model.errors import InvalidOptionError

App: TypeAlias = Callable[[Any, Any, Any], Awaitable[None]]
Handler: TypeAlias = Callable[[httpx.Request], httpx.Response | Awaitable[httpx.Response]]


def as_app(server: App | Handler) -> App:
    if _takes(server, 1):
        return _serving(cast(Handler, server))
    if _takes(server, 3):
        return cast(App, server)
    raise InvalidOptionError(
        f"The server is {server!r:.60}. Give an ASGI app, or a function that takes an "
        "httpx.Request and returns an httpx.Response."
    )


def _takes(server: Any, count: int) -> bool:
    """Exactly, so that a wrapper with `*args` is not taken for a function of a request."""
    try:
        signature = inspect.signature(server)
        signature.bind(*range(count))
    except (TypeError, ValueError):
        return False
    takes_any = any(each.kind is each.VAR_POSITIONAL for each in signature.parameters.values())
    return count == 3 or not takes_any


def _serving(handler: Handler) -> App:
    async def app(scope: Any, receive: Any, send: Any) -> None:
        body, more = b"", True
        while more:
            message = await receive()
            body, more = body + message.get("body", b""), message.get("more_body", False)
        host, port = scope["server"]
        target = scope["raw_path"] + (b"?" + query if (query := scope["query_string"]) else b"")
        url = httpx.URL(scheme=scope["scheme"], host=host, port=port, raw_path=target)
        given = handler(httpx.Request(scope["method"], url, headers=scope["headers"], content=body))
        response = await given if inspect.isawaitable(given) else given
        if not isinstance(response, httpx.Response):
            raise TypeError(f"The handler returned {response!r:.60}. Return an httpx.Response.")
        content = await response.aread()  # which has undone any encoding
        unfit = (b"content-encoding", b"content-length", b"transfer-encoding")
        headers = [pair for pair in response.headers.raw if pair[0].lower() not in unfit]
        await send(
            {"type": "http.response.start", "status": response.status_code, "headers": headers}
        )
        await send({"type": "http.response.body", "body": content})

    return app
