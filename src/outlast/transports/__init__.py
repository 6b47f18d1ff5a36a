"""How work reaches workers. `outlast.transports.contract` has what a new backend needs."""

from typing import TYPE_CHECKING

from outlast._model.lazy import lazy_exports
from outlast.transports.contract import Transport
from outlast.transports.database import DatabaseTransport
from outlast.transports.memory import MemoryTransport

if TYPE_CHECKING:
    from outlast.transports.redis import RedisTransport

__all__ = ["DatabaseTransport", "MemoryTransport", "RedisTransport", "Transport"]

if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__, __dir__ = lazy_exports(__name__, {"RedisTransport": ".redis"})
