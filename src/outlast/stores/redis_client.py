"""A connection to Redis whose calls end in bounded time, with errors that keep the password out."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

from outlast._model.errors import InvalidOptionError, OutlastError, StoreUnavailableError
from outlast._model.extras import missing_extra
from outlast.stores.passwords import has_stray_password

if TYPE_CHECKING:
    from redis.asyncio import Redis

Argument: TypeAlias = str | int | float

TIMEOUT_S = 5.0
_MAX_CONNECTIONS = 32
_FORMS = (
    "Give redis://[[user]:password@]host[:port][/db], the same with rediss://, or unix:///path, "
    "and percent-encode any punctuation in the password."
)


class RedisClient:
    """It connects on first use, on each event loop that uses it, and again after `close`.

    Replies are Redis's own, in RESP2: text, integers, lists and None. A call raises
    `InvalidOptionError` if the credentials are refused and `StoreUnavailableError` for any other
    failure, after which the command may or may not have run.
    """

    def __init__(self, url: str, *, timeout_s: float = TIMEOUT_S) -> None:
        try:
            from redis.asyncio.connection import parse_url
        except ImportError as error:
            raise missing_extra("Redis", "redis", error) from None
        self._options = _options_in(url, parse_url)
        self._timeout_s = timeout_s
        self._clients: dict[asyncio.AbstractEventLoop, tuple[Redis, asyncio.Semaphore]] = {}
        host, port = self._options.get("host"), self._options.get("port", 6379)
        self.address: str = self._options.get("path") or f"{host}:{port}"

    def __repr__(self) -> str:
        return f"<RedisClient {self.address}>"

    async def call(self, *command: Argument, blocks_s: float = 0.0) -> Any:
        """One command. `blocks_s` is how long it asks the server to wait."""
        return await self._guarded(lambda client: _execute(client, command), blocks_s)

    async def script(self, source: str, keys: Sequence[str], args: Sequence[Argument]) -> Any:
        """Run Lua atomically. The source is sent only if the server does not know it."""
        from redis.exceptions import NoScriptError

        digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest()

        async def run(client: "Redis") -> Any:
            try:
                return await _execute(client, ("EVALSHA", digest, len(keys), *keys, *args))
            except NoScriptError:
                return await _execute(client, ("EVAL", source, len(keys), *keys, *args))

        return await self._guarded(run, 0.0)

    async def close(self) -> None:
        """Let go of this event loop's connections."""
        from redis.exceptions import RedisError

        if (found := self._clients.pop(asyncio.get_running_loop(), None)) is not None:
            try:
                async with asyncio.timeout(self._timeout_s):
                    await found[0].connection_pool.disconnect()
            except (RedisError, OSError):
                return  # they are broken already

    async def _guarded(self, work: Callable[["Redis"], Awaitable[Any]], blocks_s: float) -> Any:
        from redis import exceptions

        limit_s = self._timeout_s + blocks_s
        failure: OutlastError
        try:
            client, turns = self._client()
            async with asyncio.timeout(limit_s), turns:
                return await work(client)
        except (exceptions.AuthenticationError, exceptions.NoPermissionError) as error:
            failure = InvalidOptionError(
                f"Redis at {self.address} refused the credentials: {_cause(error)}. "
                "Check the user and the password in its URL."
            )
        except (TimeoutError, exceptions.TimeoutError):
            failure = StoreUnavailableError(
                f"Redis at {self.address} did not answer within {limit_s:g} seconds."
            )
        except (exceptions.ConnectionError, OSError) as error:
            failure = StoreUnavailableError(
                f"Cannot reach Redis at {self.address}: {_cause(error)}. "
                "Check that it runs, and its URL."
            )
        except exceptions.RedisError as error:
            failure = StoreUnavailableError(
                f"Redis at {self.address} refused a command: {_cause(error)}."
            )
        raise failure  # outside the handler, so that no traceback shows the original

    def _client(self) -> "tuple[Redis, asyncio.Semaphore]":
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            from redis.asyncio import ConnectionPool, Redis
            from redis.asyncio.retry import Retry
            from redis.backoff import NoBackoff

            options: dict[str, Any] = {
                "max_connections": _MAX_CONNECTIONS,
                **self._options,
                "socket_timeout": None,  # `_guarded` bounds each call as a whole
                "retry": Retry(NoBackoff(), 0),
                "protocol": 2,
                "decode_responses": True,
            }
            options.pop("timeout", None)
            client = Redis(connection_pool=ConnectionPool(**options))
            client.response_callbacks.clear()  # their shapes differ between releases of redis-py
            # Not the blocking pool, which in redis-py 5.0 deadlocks when it fails to connect.
            self._clients[loop] = client, asyncio.Semaphore(options["max_connections"])
        return self._clients[loop]


def _cause(error: Exception) -> str:
    """Without the arguments that Redis repeats of a command that it does not know, such as AUTH.

    To blank out the password instead would give away one that is a word of the message.
    """
    return str(error).partition(", with args")[0].rstrip(".") or type(error).__name__


async def _execute(client: "Redis", command: Sequence[Argument]) -> Any:
    return await client.execute_command(*command)  # type: ignore[no-untyped-call]


def _options_in(url: object, parse_url: Callable[[str], Any]) -> dict[str, Any]:
    """No message repeats any part of a URL that is malformed: that part may be the password."""
    from redis.asyncio import Connection

    if not isinstance(url, str):
        raise InvalidOptionError(f"The Redis URL is a {type(url).__name__}. {_FORMS}")
    try:
        parts, options = urlsplit(url.strip()), dict(parse_url(url.strip()))
        if parts.scheme == "unix":
            sound = bool(options.get("path"))
        else:
            sound = bool(options.get("host") and re.fullmatch(r"(/\d*)?", parts.path))
        sound = sound and "@" not in parts.path + parts.query and not parts.fragment
        login = parts.netloc.rpartition("@")[0]
        sound = sound and not has_stray_password(options) and ",password=" not in login.lower()
        # A connection that is never opened, to learn now whether redis-py knows every option.
        of_the_pool = ("connection_class", "max_connections", "timeout")
        options.get("connection_class", Connection)(
            **{name: value for name, value in options.items() if name not in of_the_pool}
        )
    except Exception:
        sound = False
    if not sound:
        raise InvalidOptionError(f"The Redis URL is malformed. {_FORMS}")
    return options
