"""How remote steps reach their handlers. `outlast.transports.contract` has what a backend needs."""

from outlast.transports.contract import Transport
from outlast.transports.memory import MemoryTransport

__all__ = ["MemoryTransport", "Transport"]
