"""Carries out each request with an `Idempotency-Key` once: its effect and answer share a commit.

`outlast.idempotency.contract` has what a new store needs.
"""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports
from outlast.idempotency._asgi import IdempotencyMiddleware
from outlast.idempotency._current import CurrentRequest, current_request, request_connection
from outlast.idempotency._direct import handle_idempotent
from outlast.idempotency._orms import django_atomic, sqlalchemy_session
from outlast.idempotency._sqlite import MemoryIdempotencyStore, SqliteIdempotencyStore
from outlast.idempotency._wsgi import IdempotencyWsgiMiddleware
from outlast.idempotency.contract import Answer, HandlerError, IdempotencyStore, Request

if TYPE_CHECKING:
    from outlast.idempotency._postgres import PostgresIdempotencyStore

__all__ = [
    "Answer",
    "CurrentRequest",
    "HandlerError",
    "IdempotencyMiddleware",
    "IdempotencyStore",
    "IdempotencyWsgiMiddleware",
    "MemoryIdempotencyStore",
    "PostgresIdempotencyStore",
    "Request",
    "SqliteIdempotencyStore",
    "current_request",
    "django_atomic",
    "handle_idempotent",
    "request_connection",
    "sqlalchemy_session",
]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, {"PostgresIdempotencyStore": "._postgres"})
