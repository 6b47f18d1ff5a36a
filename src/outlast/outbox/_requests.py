"""Turns the arguments of `write` into the bytes that every attempt sends, or refuses them."""

import hashlib
import json
import re
import secrets
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

from outlast._model.errors import InvalidInputError, InvalidOptionError
from outlast._model.extras import missing_extra
from outlast._model.limits import MAX_PAYLOAD_BYTES, check_name

if TYPE_CHECKING:
    import httpx

AnyClient: TypeAlias = "httpx.AsyncClient | httpx.Client"

MAX_URL_CHARS = 16 * 1024
MAX_HEADER_CHARS = 32 * 1024

# Not every token: one for a page or for a sync is no credential.
_CREDENTIAL = (
    r"password|secret|(api|access|secret|subscription)[-_]?key"
    r"|(access|api|auth|bearer|[cx]srf|private|refresh|security|session)[-_]?token"
)
CREDENTIAL_HEADER = re.compile(rf"(?i)(authorization|cookie|{_CREDENTIAL})$")
_CREDENTIAL_PARAM = re.compile(rf"(?i)^token$|({_CREDENTIAL})$")
_NOT_THE_WRITERS = ("host", "content-length", "transfer-encoding", "written-at")
_MULTIPART = "multipart/form-data; boundary="
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_VISIBLE = re.compile(r"([!-~]([ -~]*[!-~])?)?")
_WAY_OUT = (
    "and the outbox stores none. Give it to the httpx client, as auth=, headers=, cookies= "
    "or params=, which adds it at each attempt."
)


class Request(NamedTuple):
    method: str
    url: str
    relative: bool
    headers: dict[str, str]
    content: bytes


def import_httpx() -> ModuleType:
    try:
        import httpx
    except ImportError as error:
        raise missing_extra("To write and send, the outbox", "http", error) from None
    return httpx


def check_client(client: object, blocking: bool) -> None:
    httpx = import_httpx()
    if not isinstance(client, httpx.Client if blocking else httpx.AsyncClient):
        raise InvalidOptionError(
            f"The client is a {type(client).__name__}. Give Outbox an httpx.AsyncClient, or "
            "SyncOutbox an httpx.Client."
        )
    if client.base_url.query:
        raise InvalidOptionError(
            "The client's base_url has a query, so no path can be joined to it. Give the query to "
            "the client as params=."
        )


def check_key(key: object) -> str:
    text = check_name(key, "key")
    if not _VISIBLE.fullmatch(text):
        raise InvalidOptionError(
            f"Invalid key {text!r}: it travels in a header. Use ASCII, with no space at either end."
        )
    return text


def digest_of(request: Request, order_key: str | None) -> str:
    method, url, relative, headers, content = request
    target = url.split("/", 3)[3:] if relative else url
    head = json.dumps([method, target, sorted(headers.items()), order_key])
    digest = hashlib.sha256(head.encode())
    digest.update(content)
    return digest.hexdigest()


def freeze(
    client: "AnyClient | None",
    method: str,
    url: "str | httpx.URL",
    headers: Mapping[str, str] | None,
    params: Any,
    body: dict[str, Any],
    attempted: bool,
) -> Request:
    """Encoded by httpx, so that it equals a request that the client has sent directly.

    No message repeats the URL or a header's value, since either may hold a secret.
    """
    httpx = import_httpx()
    if not (isinstance(method, str) and len(method) <= 32 and _TOKEN.fullmatch(method)):
        raise InvalidOptionError('The method is malformed. Give one such as "POST", then the URL.')
    own_headers = _checked_headers({} if headers is None else headers)
    _check_body(body)
    boundary = _add_boundary(own_headers, attempted) if body["files"] else None
    build = httpx.Request if client is None else client.build_request
    try:
        given = httpx.URL(url)
        if given.userinfo:
            raise InvalidOptionError(f"The URL holds a login. That is a credential, {_WAY_OUT}")
        built = build(method, given, headers=own_headers, params=params, **body)
        if client is not None and client.params:  # which may be credentials, so are added later
            bare = built.url.copy_with(query=given.query or None)
            built.url = httpx.Request(method, bare, params=params).url
        content = _read(cast(Iterable[bytes], built.stream))
    except (InvalidOptionError, InvalidInputError):
        raise
    except httpx.InvalidURL:
        raise InvalidOptionError("The URL is malformed. Check it, and escape its parts.") from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise InvalidInputError(
            f"The request cannot be encoded: {error!s:.200}. Give values that httpx takes."
        ) from None
    if built.url.scheme not in ("http", "https") or not built.url.host:
        raise InvalidOptionError(
            "The URL names no server. Begin it with https://, or give the client a base_url."
        )
    for name in filter(_CREDENTIAL_PARAM.search, built.url.params):
        raise InvalidOptionError(f'The query\'s "{name}" holds a credential, {_WAY_OUT}')
    if not 0 < (built.url.port or 80) < 65536:
        raise InvalidOptionError("The URL's port is out of range. Give 1 to 65535.")
    whole = str(built.url.copy_with(userinfo=b"", fragment=None, raw_path=built.url.raw_path))
    _check_size("URL", len(whole), MAX_URL_CHARS)
    if "content-type" in built.headers:
        own_headers["content-type"] = built.headers["content-type"]
    if boundary is not None:
        # One that follows from the parts, so that the same write again is the same request.
        lasting = hashlib.sha256(content.replace(boundary.encode(), b"")).hexdigest()[:32]
        content = content.replace(boundary.encode(), lasting.encode())
        own_headers["content-type"] = _MULTIPART + lasting
    return Request(built.method, whole, given.is_relative_url, own_headers, content)


def _add_boundary(headers: dict[str, str], attempted: bool) -> str | None:
    """None if the writer has chosen one."""
    if re.match(r"multipart/form-data.*;\s*boundary=.", headers.get("content-type", "")):
        return None
    if attempted or "content-type" in headers:
        raise InvalidOptionError(
            "With files=, a request that was attempted or has a Content-Type needs its boundary. "
            f'Give every try the header "Content-Type: {_MULTIPART}...", with one random text.'
        )
    boundary = secrets.token_hex(16)
    headers["content-type"] = _MULTIPART + boundary
    return boundary


def _read(stream: Iterable[bytes]) -> bytes:
    """No further than the limit, since a file may be of any length."""
    chunks, size = [], 0
    for chunk in stream:
        chunks.append(chunk)
        _check_size("content", size := size + len(chunk), MAX_PAYLOAD_BYTES)
    return b"".join(chunks)


def _checked_headers(headers: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(headers, Mapping):
        raise InvalidOptionError(f"headers is a {type(headers).__name__}. Give a dict of text.")
    checked: dict[str, str] = {}
    for name, value in headers.items():
        if not (isinstance(name, str) and _TOKEN.fullmatch(name)):
            raise InvalidOptionError("A header's name is malformed. Use letters, digits and -.")
        what, lower = f'The header "{name:.80}"', name.lower()
        if CREDENTIAL_HEADER.search(name):
            raise InvalidOptionError(f"{what} holds a credential, {_WAY_OUT}")
        if lower == "idempotency-key":
            raise InvalidOptionError(f"{what} is the outbox's to set. Give key= instead.")
        if lower in _NOT_THE_WRITERS:
            raise InvalidOptionError(f"{what} is the outbox's to set. Leave it out.")
        if not isinstance(value, str):
            raise InvalidOptionError(f"{what} is a {type(value).__name__}. Give a str.")
        if not _VISIBLE.fullmatch(value):
            raise InvalidOptionError(
                f"{what} is malformed. Use printable ASCII, with no space at either end."
            )
        checked[lower] = f"{checked[lower]}, {value}" if lower in checked else value
    size = sum(len(name) + len(value) for name, value in checked.items())
    _check_size("header block", size, MAX_HEADER_CHARS)
    return checked


def _check_body(body: dict[str, Any]) -> None:
    given = [name for name, value in body.items() if value is not None]
    if len(given) > 1 and set(given) != {"data", "files"}:
        raise InvalidOptionError(f"The request has {' and '.join(given)}. Give one of them.")
    if not isinstance(content := body["content"], bytes | str | None):
        raise InvalidInputError(
            f"content is a {type(content).__name__}. Give bytes or a str; read a file first."
        )
    if not isinstance(data := body["data"], Mapping | None):
        raise InvalidInputError(f"data is a {type(data).__name__}. Give a dict, or use content=.")


def _check_size(what: str, size: int, most: int) -> None:
    if size > most:
        raise InvalidInputError(
            f"The request's {what} has at least {size:,} bytes, and the limit is {most:,}. "
            "Nothing was written. Split it, or send a reference to it."
        )
