"""The options that `handle_idempotent` and both middlewares share, checked once."""

import inspect
import os
import secrets
import time
from collections.abc import Callable
from typing import TypedDict

from outlast._model.durations import Duration, to_seconds
from outlast._model.errors import InvalidOptionError
from outlast._model.limits import check_count
from outlast.idempotency import rules
from outlast.idempotency._sqlite import MemoryIdempotencyStore, SqliteIdempotencyStore
from outlast.idempotency.contract import IdempotencyStore
from outlast.stores.sqlite import SqliteStore
from outlast.stores.urls import store_at

_DEFAULT_BYTES = 16 * 1024 * 1024
_MOST_BYTES = 128 * 1024 * 1024


class Options(TypedDict, total=False):
    retention: Duration
    lease: Duration
    wait: Duration
    max_body_bytes: int
    max_answer_bytes: int
    store_if: Callable[[int], bool]


class Settings:
    def __init__(self, options: Options, new_token: Callable[[], str] | None = None) -> None:
        if unknown := sorted(options.keys() - Options.__optional_keys__):
            known = ", ".join(Options.__annotations__)
            raise InvalidOptionError(f"There is no option {unknown[0]}. Choose from {known}.")
        self.retention_s = _above_zero(options.get("retention", 30 * 86_400), "retention")
        self.lease_s = _above_zero(options.get("lease", 10), "lease")
        self.wait_s = to_seconds(options.get("wait", 1), "wait")
        self.max_body_bytes = options.get("max_body_bytes", _DEFAULT_BYTES)
        self.max_answer_bytes = options.get("max_answer_bytes", _DEFAULT_BYTES)
        self.store_if = options.get("store_if", rules.succeeded)
        self.new_token = new_token or secrets.token_hex
        check_count(self.max_body_bytes, "max_body_bytes", 16 * _MOST_BYTES)
        check_count(self.max_answer_bytes, "max_answer_bytes", _MOST_BYTES)
        check_function(self.store_if, "store_if")


def _above_zero(value: Duration, what: str) -> float:
    if not (seconds := to_seconds(value, what)):
        raise InvalidOptionError(f"{what} is zero, so a copy of a request would run. Give more.")
    return seconds


def check_function(value: object, what: str, *, may_be_async: bool = False) -> None:
    if not callable(value):
        raise InvalidOptionError(f"{what} is a {type(value).__name__}. Give a function.")
    is_async = any(map(inspect.iscoroutinefunction, (value, type(value).__call__)))
    if is_async and not may_be_async:  # what it gave would always count as true
        raise InvalidOptionError(f"{what} is async. Give a plain function.")


def choose_store(
    url: str | os.PathLike[str] | None, store: IdempotencyStore | None
) -> IdempotencyStore:
    if url is None and isinstance(store, IdempotencyStore):
        return store
    if url is None or store is not None:
        raise InvalidOptionError("Give either a database's url= or an IdempotencyStore as store=.")
    # Never opened. It reads the URL, so that one means here what it means to an engine.
    named = store_at(url, setup="never", clock=time.time)
    if isinstance(named, SqliteStore):
        return SqliteIdempotencyStore(named.path) if named.path else MemoryIdempotencyStore()
    from outlast.idempotency._postgres import PostgresIdempotencyStore

    return PostgresIdempotencyStore(os.fspath(url))
