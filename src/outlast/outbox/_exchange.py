"""One request over an httpx client, and what may be kept of its answer."""

import asyncio
import base64
import contextlib
import errno
import os
import re
import socket
import ssl
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from urllib.parse import quote_plus

import httpx

from outlast.outbox import rules
from outlast.outbox._items import Item, KeptAnswer
from outlast.outbox._requests import CREDENTIAL_HEADER, AnyClient

MAX_ANSWER_BYTES = 1024 * 1024
MAX_ERROR_BYTES = 16 * 1024

_NO_SECRET = re.compile(
    r"host|accept.*|content-.*|connection|user-agent|idempotency-key|written-at"
)
_NOT_KEPT = re.compile(r".*authentication-info|content-(encoding|length)|transfer-encoding")
# Shorter ones would be found by chance. A good answer is data, so it takes more to alter it.
_SHORTEST_SECRET_IN_AN_ERROR = 4
_SHORTEST_SECRET = 12
_SECRET_PARAM = re.compile(r"(?i)key|token|secret|pass|sig|auth")


class KeyReplaced(Exception):
    """The request went out under a key of the client's making, so a repeat could act twice."""


async def exchange(
    client: AnyClient, item: Item, content: bytes, timeout_s: float
) -> KeptAnswer | str:
    """The answer, or in words why there was none."""
    heard, wire = _Heard(), rules.wire_headers(item)
    try:
        request = _request(client, item, wire, content)
    except Exception as error:
        return _in_words(error)
    outcome = await _outcome(client, request, item, heard, timeout_s)
    key = wire["Idempotency-Key"].strip('"')
    is_sent = not isinstance(outcome, str) and rules.judge(outcome) == "sent"
    if not is_sent and key not in request.headers.get("idempotency-key", key):
        raise KeyReplaced(
            "The client replaced its Idempotency-Key, so the server may have it and would not know "
            "a repeat. Have the client's hooks and auth leave that header alone."
        )
    return outcome


async def _outcome(
    client: AnyClient, request: httpx.Request, item: Item, heard: "_Heard", timeout_s: float
) -> KeptAnswer | str:
    silence = "the client's auth ended on a request of its own"
    try:
        async with asyncio.timeout(timeout_s):
            if isinstance(client, httpx.AsyncClient):
                await _send(client, request, heard)
            else:
                await asyncio.wrap_future(_send_on_a_thread(client, request, heard))
    except httpx.HTTPStatusError as error:  # from a hook of the client's
        silence, heard.response = _in_words(error), error.response
        with contextlib.suppress(httpx.ResponseNotRead):
            heard.whole = heard.add(error.response.content)
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) is None or task.cancelling():
            raise
        silence = _in_words(error)  # of something that the client awaited
    except Exception as error:
        silence = _in_words(error)
    finally:
        heard.is_awaited = False
    # Once the status has come, the server's verdict stands, whatever befalls the rest.
    if heard.response is None or not _answers(heard.response, request):
        return silence
    return heard.answer(item)


def _answers(response: httpx.Response, request: httpx.Request) -> bool:
    """The answer to another request, as for a token, says nothing of this one."""
    try:
        asked = response.request
    except RuntimeError:
        return False
    key = asked.headers.get("idempotency-key")
    is_under_its_key = key is not None and key == request.headers.get("idempotency-key")
    return is_under_its_key or (asked.method, asked.url) == (request.method, request.url)


def _request(client: AnyClient, item: Item, wire: dict[str, str], content: bytes) -> httpx.Request:
    url, base = httpx.URL(item.url), client.base_url
    if item.relative and base.host:
        url = base.copy_with(raw_path=url.raw_path)
    if client.params:
        url = url.copy_with(params=client.params.merge(url.params))
    headers = {**item.headers, **wire}
    request = client.build_request(item.method, url, headers=headers, content=content)
    request.url = url  # httpx would put the client's params in place of the item's
    return request


async def _send(client: httpx.AsyncClient, request: httpx.Request, heard: "_Heard") -> None:
    heard.response = response = await client.send(request, stream=True, follow_redirects=False)
    async with contextlib.aclosing(response):
        async for chunk in response.aiter_bytes():
            if not heard.add(chunk):
                return
    heard.whole = True


def _send_on_a_thread(
    client: httpx.Client, request: httpx.Request, heard: "_Heard"
) -> Future[None]:
    """A daemon, and no pool's: a blocking call cannot be cancelled, and must not delay an exit."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def send() -> None:
        try:
            heard.response = response = client.send(request, stream=True, follow_redirects=False)
            with contextlib.closing(response):
                heard.whole = all(map(heard.add, response.iter_bytes()))
        except BaseException as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    threading.Thread(target=send, name="outlast-outbox-request", daemon=True).start()
    return done


class _Heard:
    """An answer, as far as it has come."""

    def __init__(self) -> None:
        self.response: httpx.Response | None = None
        self.whole = False
        self.is_awaited = True
        self._content = bytearray()

    def add(self, chunk: bytes) -> bool:
        """Whether more is wanted."""
        self._content += chunk
        return self.is_awaited and len(self._content) <= MAX_ANSWER_BYTES

    def answer(self, item: Item) -> KeptAnswer:
        response = self.response
        assert response is not None
        good = response.is_success
        shortest = _SHORTEST_SECRET if good else _SHORTEST_SECRET_IN_AN_ERROR
        found = {each for each in _secrets(response.request, item, good) if len(each) >= shortest}
        secrets = sorted(found, key=lambda each: (-len(each), each))

        def masked(text: bytes) -> bytes:
            for secret in secrets:
                text = text.replace(secret.encode(), b"***")
            return text

        headers = {
            # What the rules read must stay as it came.
            name: value if _is_for_the_rules(name) else masked(value.encode()).decode()
            for name, value in response.headers.items()
            if not (CREDENTIAL_HEADER.search(name) or _NOT_KEPT.fullmatch(name))
        }
        content, most = masked(bytes(self._content)), MAX_ANSWER_BYTES if good else MAX_ERROR_BYTES
        truncated = len(content) > most or not self.whole
        return KeptAnswer(response.status_code, headers, content[:most], truncated)


def _is_for_the_rules(header: str) -> bool:
    return header in ("retry-after", "date") or header.startswith("idempotent-")


def _secrets(request: httpx.Request, item: Item, only_certain: bool) -> Iterator[str]:
    """What the client added to the request, in the pieces in which a server might quote it."""
    own = httpx.URL(item.url).params
    for name, value in request.url.params.multi_items():
        if name not in own and (not only_certain or _SECRET_PARAM.search(name)):
            yield from (value, quote_plus(value))
    for name, value in request.headers.multi_items():
        if name in item.headers or _NO_SECRET.fullmatch(name):
            continue
        if only_certain and not CREDENTIAL_HEADER.search(name):
            continue
        yield value
        scheme, _, rest = value.partition(" ")
        if name == "cookie":
            yield from (pair.partition("=")[2] for pair in value.split(";"))
        else:
            yield rest
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                yield base64.b64decode(rest).decode().partition(":")[2]


def _in_words(error: BaseException) -> str:
    """Never its message, which may quote a header, a proxy's URL or whatever an auth flow held."""
    kind, cause = type(error).__name__, error
    for _ in range(10):
        if isinstance(cause, ssl.SSLError):
            return f"{kind} (TLS: {getattr(cause, 'reason', None) or 'failed'})"
        if isinstance(cause, socket.gaierror):
            return f"{kind} (the host's name was not found)"
        if isinstance(cause, OSError) and cause.errno and cause.errno in errno.errorcode:
            return f"{kind} ({os.strerror(cause.errno)})"
        if (earlier := cause.__cause__ or cause.__context__) is None:
            break
        cause = earlier
    return kind
