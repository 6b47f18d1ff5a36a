"""How work reaches workers. `outlast.transports.contract` has what a new backend needs."""

from typing import TYPE_CHECKING

from outlast.transports.contract import Transport
from outlast.transports.database import DatabaseTransport
from outlast.transports.memory import MemoryTransport

if TYPE_CHECKING:
    from outlast.transports.redis import RedisTransport

__all__ = ["DatabaseTransport", "MemoryTransport", "RedisTransport", "Transport"]

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name != "RedisTransport":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from outlast.transports.redis import RedisTransport

        return RedisTransport
