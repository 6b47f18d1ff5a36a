"""What the ASGI and the WSGI middleware share: their options, and the gathering of bodies."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar, Unpack

from outlast.idempotency import rules
from outlast.idempotency._flow import Flow, screen
from outlast.idempotency._settings import Options, Settings, check_function, choose_store
from outlast.idempotency.contract import Answer, Headers, IdempotencyStore

App = TypeVar("App")


class Middleware(Generic[App]):
    _awaits_owner = False

    def __init__(
        self,
        app: App,
        *,
        owner: Callable[[Any], Any],
        url: str | os.PathLike[str] | None = None,
        store: IdempotencyStore | None = None,
        required: bool | Callable[[Any], bool] = False,
        skip: Callable[[Any], bool] = lambda _: False,
        _new_token: Callable[[], str] | None = None,  # for a simulation, which must repeat
        **options: Unpack[Options],
    ) -> None:
        check_function(owner, "owner", may_be_async=self._awaits_owner)
        check_function(skip, "skip")
        if not isinstance(required, bool):
            check_function(required, "required")
        self.app = app
        self.store = choose_store(url, store)
        self._owns_store = store is None
        self._owner = owner
        self._required = required
        self._skip = skip
        self._settings = Settings(options, _new_token)
        self._flow = Flow(self.store, self._settings)
        self._prepare()

    def _prepare(self) -> None:
        """For what a subclass needs besides."""

    def close(self) -> None:
        """Close the store, if it was made from `url`."""
        if self._owns_store:
            self.store.close()

    def _screen(self, method: str, headers: Headers, scope: Any) -> str | Answer | None:
        if method in rules.SAFE_METHODS or self._skip(scope):
            return None
        required = self._required(scope) if callable(self._required) else self._required
        key = screen(method, headers, required)
        limit = self._settings.max_body_bytes
        if isinstance(key, str) and (rules.declared_length(headers) or 0) > limit:
            return rules.body_too_large(limit)
        return key


class Gathered:
    """Bytes up to a limit, and one more to show that it was passed."""

    def __init__(self, limit: int) -> None:
        self._bytes = bytearray()
        self._limit = limit

    @property
    def room(self) -> int:
        return self._limit + 1 - len(self._bytes)

    def add(self, chunk: bytes) -> None:
        self._bytes += chunk[: self.room]

    def __bytes__(self) -> bytes:
        return bytes(self._bytes)
